//! The writing end of `events/`.
//!
//! Replay regenerates every event after a snapshot, so blocks need to be durable only by the time
//! that a snapshot is. Recovery cuts the history back to the snapshot that it loads.

use std::collections::VecDeque;

use plaudit_wal::{Entry, Identity, Log, LogOptions, Result, scan};

use super::Store;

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
    /// Opens the history so that the next block follows the first `blocks`.
    pub(super) fn open(store: &Store, identity: Identity, blocks: u64) -> Result<Self> {
        let (segments, options) =
            (store.events.clone(), LogOptions { padding_bytes: 0, ..store.log_options });
        let log = if segments.list()?.first().is_some_and(|&first| first <= blocks + 1) {
            let tail = scan::survey(&segments, blocks + 1..=blocks).sound()?;
            super::recover::check_identity(
                &segments.path(tail.segment),
                tail.identity(),
                identity,
            )?;
            Log::resume(segments, options, &tail)?
        } else {
            if blocks > 0 {
                tracing::warn!(dir = %segments.dir.display(), "earlier events were removed; history starts at the snapshot");
            }
            Log::create(segments, options, identity, blocks + 1)?
        };
        Ok(Self { log, waiting: VecDeque::new(), unsynced_bytes: 0 })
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
