//! Reads entries from memory, or from the files for a node that is behind.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::RaftLogReader;
use plaudit_wal::{SegmentDir, SegmentReader};

use super::{Shared, Tail, weight};
use crate::cluster::types::{Entry, Types, Vote, from_stored};

/// A message to another node takes no further entry at this size.
const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Reader {
    shared: Arc<Shared>,
    place: Place,
}

/// Where the last read from the files ended, since the next mostly starts there.
#[derive(Debug, Default)]
pub struct Place {
    segment: Option<SegmentReader>,
    next: u64,
    /// How often the files had been changed.
    changes: u64,
}

impl Place {
    /// The entry must be synced.
    pub fn read(&mut self, segments: &SegmentDir, index: u64) -> anyhow::Result<Entry> {
        let mut is_fresh = false;
        loop {
            let Some(segment) = self.segment.as_mut().filter(|_| self.next <= index) else {
                let first = segments
                    .list()?
                    .into_iter()
                    .rfind(|&first| first <= index + 1)
                    .filter(|_| !is_fresh);
                let first = first
                    .ok_or_else(|| anyhow::anyhow!("entry {} is not in the log", index + 1))?;
                (self.segment, self.next, is_fresh) =
                    (Some(segments.reader(first)?), first - 1, true);
                continue;
            };
            if segment.next(0)?.is_none() {
                self.segment = None;
            } else if std::mem::replace(&mut self.next, segment.index() - 1) == index {
                let (id, entry_type, payload) = segment.entry()?;
                return Ok(from_stored(id, entry_type, payload)?);
            }
        }
    }
}

impl Tail {
    /// Those of the wanted entries that are only in the files, and the others.
    fn split(&self, wanted: &Range<u64>, most_bytes: usize) -> (Range<u64>, Vec<Entry>) {
        let (start, end, cached) =
            (wanted.start.max(self.first), wanted.end.min(self.end()), self.first_cached());
        let (mut bytes, places) = (0, start.max(cached)..end);
        let entries = places.map(|index| &self.cached[(index - cached) as usize]);
        let fits = |entry: &&Entry| {
            bytes += weight(entry);
            bytes - weight(entry) < most_bytes
        };
        (start..end.min(cached), entries.take_while(fits).cloned().collect())
    }
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, place: Place::default() }
    }

    async fn read(&mut self, wanted: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let (stored, cached) = self.shared.tail.lock().split(&wanted, most_bytes);
        if stored.is_empty() {
            return Ok(cached);
        }
        let (shared, mut place) = (self.shared.clone(), std::mem::take(&mut self.place));
        let read = move || {
            let changes = shared.files.read();
            if place.changes != *changes {
                place = Place { changes: *changes, ..Place::default() };
            }
            let (stored, cached) = shared.tail.lock().split(&wanted, most_bytes);
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for index in stored {
                let entry = place.read(&shared.store.wal, index)?;
                bytes += weight(&entry);
                entries.push(entry);
                if bytes >= most_bytes {
                    return Ok((entries, place));
                }
            }
            entries.extend(cached);
            anyhow::Ok((entries, place))
        };
        let entries;
        (entries, self.place) =
            tokio::task::spawn_blocking(read).await?.map_err(io::Error::other)?;
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MESSAGE_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.tail.lock().vote)
    }
}
