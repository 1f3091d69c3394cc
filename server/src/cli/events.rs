//! `plaudit events`.

use std::io::{self, BufWriter, Write, stdout};
use std::time::Duration;

use anyhow::Context;
use futures_util::TryStreamExt;
use plaudit_client::{After, Client, Event, EventOptions, Id, OwnedId, Value};
use serde::Serialize;

use super::remote::Remote;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
#[command(mut_arg("user", |user| user.long("sign-in-as")))]
pub struct Arguments {
    /// Keep printing events as they happen, also across restarts of the server
    #[arg(long, short)]
    follow: bool,
    /// Start after this event, or at the present, instead of with the oldest kept
    #[arg(long, value_name = "CURSOR|now", value_parser = after)]
    after: Option<After>,
    /// Only the events of this kind
    #[arg(long)]
    kind: Option<String>,
    /// Only the events of this target
    #[arg(long, allow_negative_numbers = true)]
    target: Option<String>,
    /// Only the events of this user
    #[arg(long = "user", value_name = "USER", allow_negative_numbers = true)]
    of_user: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

fn after(text: &str) -> anyhow::Result<After> {
    text.parse().ok().context("must be an event's cursor, or now")
}

#[derive(Serialize)]
struct Line<'a> {
    cursor: String,
    time: u64,
    action: &'a str,
    kind: Option<&'a str>,
    target: Option<String>,
    user: Option<String>,
    delta: Option<i64>,
    first: Option<u8>,
    detail: serde_json::Value,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { follow: is_following, after, kind, target, of_user, remote } = arguments;
    let [target, user] = [target, of_user].map(|id| id.map(|id| Id::from(&id).into()));
    let options = EventOptions { after, kind, target, user };
    let out = &mut BufWriter::with_capacity(64 << 10, stdout().lock());
    super::runtime(1)?.block_on(async {
        let client = remote.connect_with(remote.options()?).await?;
        if is_following {
            return follow(&client, options, out).await;
        }
        let mut events = client.events(options).await?;
        while let Some(event) = events.try_next().await? {
            print(&event, out)?;
        }
        Ok(out.flush()?)
    })
}

/// Goes by pages, whose cursor moves on even while a filter lets no event through.
async fn follow(
    client: &Client,
    mut options: EventOptions,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    if options.after == Some(After::Now) {
        options.after = Some(After::Cursor(client.latest_cursor().await?));
    }
    tracing::info!(after = options.after.map(tracing::field::display), "following");
    loop {
        match client.event_page(&options, true).await {
            Ok(page) => {
                page.events.iter().try_for_each(|event| print(event, out))?;
                out.flush()?;
                options.after = Some(After::Cursor(page.next));
            }
            Err(error) if error.is_outage() => {
                tracing::warn!(%error, "waiting for the server");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn print(event: &Event, out: &mut impl Write) -> io::Result<()> {
    let line = Line {
        cursor: event.cursor.text(),
        time: event.time,
        action: &event.action,
        kind: event.kind.as_deref(),
        target: event.target.as_ref().map(OwnedId::to_string),
        user: event.user.as_ref().map(OwnedId::to_string),
        delta: event.delta,
        first: event.first.map(u8::from),
        detail: match &event.detail {
            Value::Nil => serde_json::Value::Null,
            Value::Integer(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            other => other.to_string().into(),
        },
    };
    serde_json::to_writer(&mut *out, &line)?;
    out.write_all(b"\n")
}
