//! Merges bumps of the same counter.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, Shared};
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
pub struct BumpBuffer(Arc<Mutex<Held>>);

/// A kind and a target.
type Counter = (String, OwnedId);

#[derive(Debug)]
struct Held {
    client: Client,
    sums: HashMap<Counter, i64>,
    sent: VecDeque<(Counter, i64, Shared<Call<i64>>)>,
    /// The first failure that nobody has been told of.
    failure: Option<Error>,
}

impl Held {
    fn add(&mut self, counter: Counter, by: i64) {
        let sum = self.sums.get(&counter).map_or(Some(by), |sum| sum.checked_add(by));
        if sum.is_none() {
            self.send();
        }
        self.sums.insert(counter, sum.unwrap_or(by));
    }

    fn send(&mut self) {
        for (counter, by) in self.sums.drain() {
            let call = self.client.bump(&counter.0, &counter.1, by).shared();
            self.sent.push_back((counter, by, call));
        }
    }

    /// Takes the replies that have come. With `again`, a bump that never left is held again.
    fn reap(&mut self, again: bool) {
        let reply = |(.., call): &(_, _, Shared<Call<i64>>)| {
            tokio::task::coop::unconstrained(call.clone()).now_or_never()
        };
        while let Some(reply) = self.sent.front().and_then(reply) {
            match (self.sent.pop_front(), reply) {
                (Some((counter, by, _)), Err(Error::NotSent(_))) if again => self.add(counter, by),
                (_, Err(error)) => _ = self.failure.get_or_insert(error),
                (_, Ok(_)) => {}
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.send();
    }
}

impl BumpBuffer {
    /// Must be called within a runtime.
    pub fn new(client: &Client, window: Duration) -> Self {
        let held = Held {
            client: client.clone(),
            sums: HashMap::new(),
            sent: VecDeque::new(),
            failure: None,
        };
        let held = Arc::new(Mutex::new(held));
        let weak = Arc::downgrade(&held);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(window).await;
                let Some(held) = weak.upgrade() else { break };
                held.lock().reap(true);
                held.lock().send();
            }
        });
        Self(held)
    }

    pub fn bump<'a>(&self, kind: &str, target: impl Into<Id<'a>>, by: i64) {
        let mut held = self.0.lock();
        held.add((kind.to_owned(), target.into().into()), by);
        if held.sums.len() >= MAX_COUNTERS {
            held.reap(true);
            held.send();
        }
    }

    /// Sends what is held and waits for all replies. Gives the first failure since the last flush.
    /// Bumps that cannot be sent by then are given up.
    pub async fn flush(&self) -> Result<()> {
        let calls: Vec<_> = {
            let mut held = self.0.lock();
            held.reap(true);
            held.send();
            held.sent.iter().map(|(.., call)| call.clone()).collect()
        };
        let failure = futures_util::future::join_all(calls).await.into_iter().find_map(Result::err);
        let mut held = self.0.lock();
        held.reap(false);
        held.failure.take().or(failure).map_or(Ok(()), Err)
    }

    pub async fn close(self) -> Result<()> {
        self.flush().await
    }
}
