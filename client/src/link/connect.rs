//! Finds a server to talk to: the only one, or a group's leader.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use plaudit_protocol::{Request, binary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::{LEAST_PATIENCE, READ_BYTES, Shared, not_sent};
use crate::{Result, Transport, reply};

/// How often a client of several nodes asks whether its own still leads.
const LEADER_INTERVAL: Duration = Duration::from_secs(1);

impl Shared {
    fn follows_leader(&self) -> bool {
        self.options.reconnect && self.addresses.len() > 1
    }

    /// Gives a connection that is signed in to a server with its data loaded.
    pub(super) async fn connect(&self, patience: Duration) -> Result<Box<dyn Transport>> {
        let (count, mut outcome) = (self.addresses.len(), Err(not_sent("there is no address")));
        // A node that hangs must leave time for the others.
        let patience =
            if count > 1 { LEAST_PATIENCE.max(patience / 3 / count as u32) } else { patience };
        for _ in 0..count {
            let address = &self.addresses[self.attempts.fetch_add(1, Relaxed) % count];
            outcome = self.connect_to(address, patience).await;
            if outcome.is_ok() {
                break;
            }
        }
        // Any node will do if the leader cannot be reached.
        match outcome? {
            (stream, Some(leader)) => {
                Ok(self.connect_to(&leader, patience).await.map_or(stream, |(stream, _)| stream))
            }
            (stream, None) => Ok(stream),
        }
    }

    /// Completes with a connection to the leader, once that is another node than the present one.
    pub(super) async fn better_connection(&self) -> Box<dyn Transport> {
        if !self.follows_leader() {
            return std::future::pending().await;
        }
        loop {
            sleep(LEADER_INTERVAL).await;
            if let Ok(Ok(body)) = self.submit(&Request::Leader {}).await
                && let Ok(Some(leader)) = reply::read::<Option<String>>(&body)
                && let Ok((stream, None)) = self.connect_to(&leader, LEAST_PATIENCE).await
                && self.queue.lock().may_move()
            {
                return stream;
            }
        }
    }

    /// Also gives the leader's address, if that is wanted and is another node's.
    async fn connect_to(
        &self,
        address: &str,
        patience: Duration,
    ) -> Result<(Box<dyn Transport>, Option<String>)> {
        let options = &self.options;
        let user = options.user.as_deref().unwrap_or("default").as_bytes();
        let auth = options
            .password
            .as_ref()
            .map(|password| Request::Auth { first: user, second: Some(password.as_bytes()) });
        let ping = options.reconnect.then_some(Request::Ping { message: None });
        let requests: Vec<_> = [auth, ping, self.follows_leader().then_some(Request::Leader {})]
            .into_iter()
            .flatten()
            .collect();
        let handshake = async {
            let (mut stream, mut out) = (options.dial(address).await?, binary::GREETING.to_vec());
            requests.iter().for_each(|request| binary::put_request(&mut out, request));
            stream.write_all(&out).await?;
            stream.flush().await?;
            let (mut greeting, mut last) = ([0; binary::GREETING.len()], None);
            stream.read_exact(&mut greeting).await?;
            if binary::read_greeting(&greeting).is_err() {
                return Err(io::Error::other("the server is full, wants TLS or is not Plaudit"));
            }
            for _ in &requests {
                let mut body = vec![0; READ_BYTES.min(stream.read_u32_le().await? as usize)];
                stream.read_exact(&mut body).await?;
                match reply::read::<Option<String>>(&body) {
                    Ok(text) => last = text,
                    Err(error) => return Ok(Err(error)),
                }
            }
            Ok(Ok((stream, last.filter(|_| self.follows_leader()))))
        };
        let outcome =
            timeout(patience, handshake).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.map_err(|error| not_sent(format_args!("cannot connect: {error}")))?
    }
}
