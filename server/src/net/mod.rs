//! Connections: bytes in, requests to the engine, replies out.

mod connection;
mod housekeeping;
mod info;
mod session;
mod transaction;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::settings::Settings;

/// How long accepting rests after an error, such as being out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How long connections get to finish when the server stops.
const FAREWELL: Duration = Duration::from_secs(2);

/// Connections wait this long for the data before they are told `LOADING`, so that a quick
/// restart causes no errors.
const LOADING_PATIENCE: Duration = Duration::from_secs(5);

/// What all connections share.
#[derive(Debug)]
pub struct Service {
    pub settings: Settings,
    engine: OnceLock<Engine>,
    loaded: CancellationToken,
    started: Instant,
    connections_open: AtomicU64,
    connections_accepted: AtomicU64,
    commands: AtomicU64,
}

impl Service {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            engine: OnceLock::new(),
            loaded: CancellationToken::new(),
            started: Instant::now(),
            connections_open: AtomicU64::new(0),
            connections_accepted: AtomicU64::new(0),
            commands: AtomicU64::new(0),
        }
    }

    /// Starts answering commands on the data.
    pub fn open(&self, engine: Engine) {
        self.engine.get_or_init(|| engine);
        self.loaded.cancel();
    }

    /// Serves connections until `stop`, then lets them finish the requests that they have begun.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let loaded = tokio::time::timeout(LOADING_PATIENCE, self.loaded.cancelled());
        stop.run_until_cancelled(loaded).await;
        let mut connections = JoinSet::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) => {
                    let (service, stop) = (self.clone(), stop.child_token());
                    let id = self.connections_accepted.fetch_add(1, Relaxed) + 1;
                    connections.spawn(async move {
                        service.connections_open.fetch_add(1, Relaxed);
                        let served = async {
                            stream.set_nodelay(true)?;
                            connection::serve(stream, &service, id, stop).await
                        };
                        if let Err(error) = served.await {
                            tracing::debug!(id, %error, "connection lost");
                        }
                        service.connections_open.fetch_sub(1, Relaxed);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        let _ = tokio::time::timeout(FAREWELL, connections.join_all()).await;
    }
}
