//! Runs the console's commands as a client of this same process, so that they pass the one gate.

use std::sync::Arc;

use hyper::StatusCode;
use plaudit_protocol::{Request, Value, binary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::CONNECTIONS;
use super::routes::Rejection;
use crate::net::Service;

/// Both lanes together fill half of the port's connections.
const LANE_WIDTH: usize = CONNECTIONS as usize / 4;
const PIPE_BYTES: usize = 64 << 10;
/// Several times the largest page that the console asks for.
const REPLY_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// These are soon over, so more of them wait their turn.
    Reads,
    /// These may take minutes, so more of them are refused: waiting, they would shut probes out.
    Jobs,
}

pub struct Relay {
    service: Arc<Service>,
    stop: CancellationToken,
    reads: Arc<Semaphore>,
    jobs: Arc<Semaphore>,
}

impl Relay {
    pub fn new(service: Arc<Service>, stop: CancellationToken) -> Self {
        let [reads, jobs] = [LANE_WIDTH; 2].map(Semaphore::new).map(Arc::new);
        Self { service, stop, reads, jobs }
    }

    /// Gives the replies in order: fewer than the requests only if the server is stopping.
    pub async fn run<'a>(
        &self,
        lane: Lane,
        requests: impl Iterator<Item = &'a Request<'a>>,
    ) -> Result<Vec<Value>, Rejection> {
        let mut frames = binary::GREETING.to_vec();
        requests.for_each(|request| binary::put_request(&mut frames, request));
        let place = match lane {
            Lane::Reads => self.reads.clone().acquire_owned().await.ok(),
            Lane::Jobs => self.jobs.clone().try_acquire_owned().ok(),
        };
        let busy = "other bans, audits or snapshots are under way; try again when one is done";
        let place = place.ok_or((StatusCode::TOO_MANY_REQUESTS, busy))?;
        let exchange = exchange(self.service.clone(), frames, self.stop.child_token());
        // A task of its own, so that closing the page does not leave a ban half done.
        let output = tokio::spawn(async move { (exchange.await, place).0 }).await;
        let output = output.unwrap_or_default();
        if output.len() as u64 >= REPLY_BYTES {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, "the replies are over 4 MiB"));
        }
        let bodies = binary::bodies(output.strip_prefix(&binary::GREETING).unwrap_or_default());
        Ok(bodies.map_while(|body| Value::from_atoms(&mut binary::Atoms::new(body))).collect())
    }
}

/// All that a connection answers to `input`. A failure shows as replies that are missing.
async fn exchange(service: Arc<Service>, input: Vec<u8>, stop: CancellationToken) -> Vec<u8> {
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    let mut output = Vec::new();
    let client = async {
        let (reader, mut writer) = tokio::io::split(near);
        let mut reader = reader.take(REPLY_BYTES);
        let sending = async {
            let _ = writer.write_all(&input).await;
            let _ = writer.shutdown().await;
            std::future::pending().await
        };
        tokio::select! { () = sending => {}, _ = reader.read_to_end(&mut output) => {} }
    };
    let _ = tokio::join!(client, service.serve_local(far, stop));
    output
}
