//! The writing end of `events/`.
//!
//! Replay regenerates every event after a snapshot, so blocks need to be durable only by the time
//! that a snapshot is. Recovery keeps the blocks that are sound and makes the rest again.

use std::collections::VecDeque;

use plaudit_wal::{Entry, Error, Identity, Log, LogOptions, Result, SegmentDir, scan};

use super::Store;
use super::recover::check_identity;
use crate::stored::{BlockHeader, Fields};

/// Syncing as the history grows keeps the log's own syncs from queueing behind one huge flush.
const SYNC_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub struct History {
    log: Log,
    /// Blocks that wait, in order, for room on the disk.
    waiting: VecDeque<Vec<u8>>,
    unsynced_bytes: usize,
}

impl History {
    /// Opens the history for a replay of the log up to `last_index`, from a state that has made
    /// `events` events. Also returns the last log entry whose events it has.
    pub(super) fn open(
        store: &Store,
        identity: Identity,
        events: u64,
        last_index: u64,
    ) -> Result<(Self, u64)> {
        let segments = store.events.clone();
        let options = LogOptions { padding_bytes: 0, ..store.log_options };
        let (log, through) = match last_block(&segments, last_index)? {
            Some((block, header)) if header.events.end >= events => {
                let tail = scan::survey(&segments, block..=block).sound()?;
                check_identity(&segments.path(tail.segment), tail.identity(), identity)?;
                (Log::resume(segments, options, &tail)?, header.through)
            }
            Some((_, header)) => {
                let cause = format!(
                    "events {} to {events} are damaged or gone; restore them, or move the directory away to start the history afresh",
                    header.events.end + 1
                );
                return Err(Error::Missing { dir: segments.dir, cause });
            }
            None => {
                if events > 0 {
                    tracing::warn!(events, "earlier events are gone; the history starts afresh");
                }
                (Log::create(segments, options, identity, 1)?, 0)
            }
        };
        Ok((Self { log, waiting: VecDeque::new(), unsynced_bytes: 0 }, through))
    }

    pub fn push(&mut self, block: Vec<u8>) {
        self.waiting.push_back(block);
    }

    /// Writes the waiting blocks, telling `written` of each one's size. After an error the rest
    /// go on waiting.
    pub fn write(&mut self, mut written: impl FnMut(usize)) -> Result<()> {
        while let Some(block) = self.waiting.front() {
            self.log.append([Entry::data(self.log.last().index + 1, block)])?;
            self.unsynced_bytes += block.len();
            written(block.len());
            self.waiting.pop_front();
        }
        Ok(())
    }

    pub fn sync_if_due(&mut self) -> Result<()> {
        if self.unsynced_bytes >= SYNC_BYTES { self.sync() } else { Ok(()) }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(Vec::len).sum()
    }

    pub fn sync(&mut self) -> Result<()> {
        self.unsynced_bytes = 0;
        self.log.sync().inspect(|()| self.log.uncache())
    }

    pub fn is_poisoned(&self) -> bool {
        self.log.is_poisoned()
    }
}

/// The index and header of the last sound block that ends by log entry `last_index`.
fn last_block(segments: &SegmentDir, last_index: u64) -> Result<Option<(u64, BlockHeader)>> {
    for first in segments.list()?.into_iter().rev() {
        let header = |entry: Entry<'_>| {
            Some((entry.id.index, BlockHeader::read(&mut Fields(entry.payload)).ok()?))
        };
        let segment = segments.map(first)?;
        let blocks = segment.entries().map_while(header);
        if let Some(last) = blocks.take_while(|(_, header)| header.through <= last_index).last() {
            return Ok(Some(last));
        }
    }
    Ok(None)
}
