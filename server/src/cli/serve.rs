use std::path::PathBuf;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::machine::cores;
use crate::settings::{Options, Settings};
use crate::store::Store;

/// Connections that the kernel may queue, as after a restart when every client comes at once.
const BACKLOG: u32 = 4096;

#[derive(Debug, clap::Args)]
#[command(after_help = "PLAUDIT_PASSWORD sets the admin password.")]
pub struct Arguments {
    /// TOML file with settings; flags and the environment win over it
    #[arg(long, env = "PLAUDIT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let file = arguments.config.as_deref().map(Options::read).transpose()?;
    let settings = arguments.options.resolve(file.unwrap_or_default())?;
    // A panic may leave the state half changed, and the log can rebuild it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    // The usual soft limit of 1,024 files is for old programs; where this fails, it stays.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let (store, lock) = Store::lock(&settings.dir)?;
    let runtime = super::runtime(cores())?;
    let outcome = runtime.block_on(serve(settings, store));
    // An interrupted recovery may still be running, so the lock stays until the process ends.
    runtime.shutdown_background();
    std::mem::forget(lock);
    outcome
}

async fn serve(settings: Settings, store: Store) -> anyhow::Result<()> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    let address = settings.listen;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
    crate::server::run(settings, store, socket.listen(BACKLOG)?, stop).await
}
