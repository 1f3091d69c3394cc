use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A figure that one thread keeps and others look at.
#[derive(Debug, Default)]
pub struct Figure(AtomicU64);

impl Figure {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct Stats {
    /// The weight of the batches that are not in an entry yet.
    pub waiting_weight: Figure,
    pub log_syncs: Figure,
    pub log_bytes_since_snapshot: Figure,
    pub snapshot_index: Figure,
    pub snapshot_bytes: Figure,
    /// Bytes of events that are not yet written.
    pub history_backlog: Figure,
}
