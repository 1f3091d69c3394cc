//! Merges bumps of the same counter.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use plaudit_protocol::Id;

use crate::{Call, Client, Error, OwnedId, Result};

/// With this many counters waiting, they are sent at once.
const MAX_COUNTERS: usize = 10_000;

/// Holds bumps for a short time, and sends one for each counter.
///
/// If the process dies, the bumps of the last `window` and any still unanswered are lost. End with
/// [`close`](Self::close): dropping the buffer sends what it holds, but does not wait.
#[derive(Debug)]
pub struct BumpBuffer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    client: Client,
    held: Mutex<Held>,
    /// The first failure that nobody has been told of. Locked while replies are awaited.
    failure: tokio::sync::Mutex<Option<Error>>,
}

#[derive(Debug, Default)]
struct Held {
    sums: HashMap<(String, OwnedId), i64>,
    sent: Vec<Call<i64>>,
}

impl Held {
    fn send(&mut self, client: &Client) {
        self.sent
            .extend(self.sums.drain().map(|((kind, target), by)| client.bump(&kind, &target, by)));
    }
}

impl BumpBuffer {
    /// Must be called within a runtime.
    pub fn new(client: &Client, window: Duration) -> Self {
        let shared = Arc::new(Shared {
            client: client.clone(),
            held: Mutex::default(),
            failure: Default::default(),
        });
        let weak = Arc::downgrade(&shared);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(window).await;
                let Some(shared) = weak.upgrade() else { break };
                drop(shared.flush().await);
            }
        });
        Self(shared)
    }

    pub fn bump<'a>(&self, kind: &str, target: impl Into<Id<'a>>, by: i64) {
        let (key, mut held) = ((kind.to_owned(), target.into().into()), self.0.held.lock());
        let sum = held.sums.get(&key).map_or(Some(by), |sum| sum.checked_add(by));
        if sum.is_none() {
            held.send(&self.0.client);
        }
        held.sums.insert(key, sum.unwrap_or(by));
        if held.sums.len() >= MAX_COUNTERS {
            held.send(&self.0.client);
        }
    }

    /// Sends what is held and waits for all replies. Gives the first failure since the last flush.
    pub async fn flush(&self) -> Result<()> {
        self.0.flush().await.take().map_or(Ok(()), Err)
    }

    pub async fn close(self) -> Result<()> {
        self.flush().await
    }
}

impl Shared {
    async fn flush(&self) -> tokio::sync::MutexGuard<'_, Option<Error>> {
        self.held.lock().send(&self.client);
        let mut failure = self.failure.lock().await;
        let sent = std::mem::take(&mut self.held.lock().sent);
        for call in sent {
            if let Err(error) = call.await {
                failure.get_or_insert(error);
            }
        }
        failure
    }
}

impl Drop for BumpBuffer {
    fn drop(&mut self) {
        self.0.held.lock().send(&self.0.client);
    }
}
