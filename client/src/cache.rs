//! Recent counts. An entry is a share in the fetch that brings its count, so callers who miss
//! together wait for one request, and a fetch cannot refill an entry that a write has removed.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared, TryFutureExt};
use lru::LruCache;
use parking_lot::Mutex;
use plaudit_protocol::limits::LIST_ITEMS;
use plaudit_protocol::{Id, Kind, Request};

use crate::{Call, Error, OwnedId, Result};

#[derive(Clone, Copy, Debug)]
pub struct CacheOptions {
    /// The most counts kept; the least recently used go first. 100,000.
    pub capacity: NonZeroUsize,
    /// How long a count is served without asking again. One second.
    pub ttl: Duration,
    /// How old a count may be and still be served while one caller refreshes it. Five seconds.
    pub max_age: Duration,
}

impl Default for CacheOptions {
    fn default() -> Self {
        let capacity = const { NonZeroUsize::new(100_000).unwrap() };
        Self { capacity, ttl: Duration::from_secs(1), max_age: Duration::from_secs(5) }
    }
}

/// A kind and a target.
type Key = (Box<[u8]>, OwnedId);

type Fetch = Shared<BoxFuture<'static, Result<Arc<[i64]>>>>;

#[derive(Debug)]
struct Entry {
    /// With when it was asked for.
    known: Option<(i64, Instant)>,
    /// With the count's position in the reply, and when it was asked for.
    coming: Option<(Fetch, usize, Instant)>,
}

#[derive(Debug)]
pub(crate) struct Cache {
    options: CacheOptions,
    entries: Mutex<LruCache<Key, Entry>>,
}

enum Source {
    Known(i64),
    /// A position in another caller's fetch, or with `None` in this caller's.
    Coming(Option<Fetch>, usize),
}

fn key(kind: Kind<'_>, target: Id<'_>) -> Key {
    (kind.0.into(), target.into())
}

impl Cache {
    pub fn new(options: CacheOptions) -> Self {
        Self { options, entries: Mutex::new(LruCache::new(options.capacity)) }
    }

    pub fn forget_written(&self, request: &Request<'_>) {
        match *request {
            Request::Like { kind, target, .. }
            | Request::Unlike { kind, target, .. }
            | Request::Bump { kind, target, .. }
            | Request::View { kind, target, .. }
            | Request::SetCount { kind, target, .. }
            | Request::LoadRecord { kind, target, .. }
            | Request::LoadCount { kind, target, .. } => {
                _ = self.entries.lock().pop(&key(kind, target))
            }
            Request::SetStanding { .. } | Request::Purge { .. } => self.entries.lock().clear(),
            _ => {}
        }
    }

    pub async fn counts(
        &self,
        kind: &str,
        targets: &[Id<'_>],
        fetch: impl Fn(&[Id<'_>]) -> Call<Vec<i64>>,
    ) -> Result<Vec<i64>> {
        // Others may come to share this caller's fetch, so it must be one that can succeed.
        if targets.len() > LIST_ITEMS || !targets.iter().all(|target| target.is_valid()) {
            return fetch(targets).await;
        }
        let (sources, own) = self.plan(kind.into(), targets, fetch);
        let mut counts = Vec::with_capacity(targets.len());
        for source in sources {
            counts.push(match source {
                Source::Known(count) => count,
                Source::Coming(fetch, position) => {
                    let fetched = fetch.or(own.clone()).ok_or(Error::UnexpectedReply)?.await?;
                    *fetched.get(position).ok_or(Error::UnexpectedReply)?
                }
            });
        }
        Ok(counts)
    }

    /// Says where each count will come from, and sends one request for all that need asking.
    fn plan(
        &self,
        kind: Kind<'_>,
        targets: &[Id<'_>],
        fetch: impl Fn(&[Id<'_>]) -> Call<Vec<i64>>,
    ) -> (Vec<Source>, Option<Fetch>) {
        let CacheOptions { ttl, max_age, .. } = self.options;
        let (mut entries, mut missing) = (self.entries.lock(), Vec::new());
        let now = Instant::now();
        let source = |&target| {
            let entry = entries
                .get_or_insert_mut(key(kind, target), || Entry { known: None, coming: None });
            let is_recent = |(.., asked): &(_, _, Instant)| now - *asked < max_age.max(ttl);
            if let Some((fetch, position, asked)) = entry.coming.take().filter(is_recent) {
                match fetch.clone().now_or_never() {
                    Some(fetched) => {
                        entry.known = fetched
                            .ok()
                            .and_then(|all| Some((*all.get(position)?, asked)))
                            .or(entry.known)
                    }
                    None => entry.coming = Some((fetch, position, asked)),
                }
            }
            let allowed = if entry.coming.is_some() { max_age.max(ttl) } else { ttl };
            match (entry.known, &entry.coming) {
                (Some((count, asked)), _) if now - asked < allowed => Source::Known(count),
                (_, Some((fetch, position, _))) => Source::Coming(Some(fetch.clone()), *position),
                _ => {
                    missing.push(target);
                    Source::Coming(None, missing.len() - 1)
                }
            }
        };
        let sources = targets.iter().map(source).collect();
        let own = (!missing.is_empty()).then(|| fetch(&missing).map_ok(Arc::from).boxed().shared());
        for (position, &target) in missing.iter().enumerate() {
            if let Some(entry) = entries.peek_mut(&key(kind, target)) {
                entry.coming = own.clone().map(|fetch| (fetch, position, now));
            }
        }
        (sources, own)
    }
}
