use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::machine::cores;
use crate::rules::Rules;
use crate::settings::{Options, Settings};
use crate::store::Store;

/// Connections that the kernel may queue, as after a restart when every client comes at once.
const BACKLOG: u32 = 4096;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "PLAUDIT_PASSWORD sets the admin password, and PLAUDIT_CLUSTER_SECRET what the nodes of a group know each other by."
)]
pub struct Arguments {
    /// TOML file with settings; flags and the environment win over it
    #[arg(long, env = "PLAUDIT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    // The usual soft limit of 1,024 files is for old programs; where this fails, it stays.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let file = arguments.config.as_deref().map(Options::read).transpose()?;
    let settings = arguments.options.resolve(file.unwrap_or_default())?;
    super::start_logging(settings.log_format);
    // A panic may leave the state half changed, and the log can rebuild it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let (store, lock) = Store::lock(&settings.dir)?;
    if let Err(error) = store.make_private() {
        tracing::warn!(%error, "cannot close the data directory to other users; what is in it is private");
    }
    let runtime = super::runtime(cores())?;
    let outcome = runtime.block_on(serve(settings, arguments.config, store));
    // An interrupted recovery may still be running, so the lock stays until the process ends.
    runtime.shutdown_background();
    std::mem::forget(lock);
    outcome
}

async fn serve(settings: Settings, config: Option<PathBuf>, store: Store) -> anyhow::Result<()> {
    let stop = super::stop_on_signal()?;
    let rules = Arc::new(Rules::new(settings.rules.clone()));
    tokio::spawn(reload(signal(SignalKind::hangup())?, config, rules.clone()));
    // With this handled, a limit on file size is a full disk instead of the end of the process.
    let _too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let listener = listen(settings.listen)?;
    let http = settings
        .http
        .map(listen)
        .transpose()
        .context("the console needs another --http, or `off`")?;
    crate::server::run(settings, rules, store, listener, http, stop).await
}

async fn reload(
    mut hangups: tokio::signal::unix::Signal,
    config: Option<PathBuf>,
    rules: Arc<Rules>,
) {
    while hangups.recv().await.is_some() {
        match config.as_deref().context("there is no --config file").and_then(Options::read) {
            Ok(file) => {
                rules.replace(file.rule_book());
                tracing::info!("rules reloaded");
            }
            Err(error) => tracing::error!("the rules stay as they were: {error:#}"),
        }
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this, so one whose machine has vanished is closed in the end.
    socket.set_keepalive(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(BACKLOG));
    listener.with_context(|| format!("cannot listen on {address}"))
}
