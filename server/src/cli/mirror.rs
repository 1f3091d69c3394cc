//! `plaudit mirror`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::remote::Remote;
use crate::sql::{self, Database, DatabaseUrl, MirrorOptions};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a batch may take to finish after a signal. Dropping it is safe too.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// mysql://, postgres:// or sqlite://PATH; PLAUDIT_SQL_PASSWORD may give the password
    #[arg(default_value = "sqlite://plaudit-mirror.db")]
    url: String,
    #[command(flatten)]
    options: MirrorOptions,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(Arguments { url, options, remote }: Arguments) -> anyhow::Result<()> {
    let (url, once) = (url.parse()?, options.once);
    super::runtime(1)?.block_on(async {
        let stop = super::stop_on_signal()?;
        let overdue = async {
            stop.cancelled().await;
            sleep(GRACE).await;
        };
        tokio::select! {
            outcome = keep_mirroring(&url, options, &remote, &stop) => outcome,
            () = overdue => {
                ensure!(!once, "stopped before catching up");
                Ok(())
            }
        }
    })
}

/// Connects again after every outage. With `--once` it gives up within seconds, for scripts.
async fn keep_mirroring(
    url: &DatabaseUrl,
    mut options: MirrorOptions,
    remote: &Remote,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let session = async {
            let client = remote.connect().await?;
            let mut database = Database::open(url, true).await?;
            tracing::info!(database = %url, "connected");
            sql::mirror(&client, &mut database, &mut options, stop).await?;
            database.close().await
        };
        let Err(error) = session.await else { return Ok(()) };
        if started.elapsed() > 10 * LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        if !sql::is_outage(&error) || options.once && pause == LONGEST_PAUSE {
            return Err(error);
        }
        tracing::warn!("{error:#}; trying again");
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
