use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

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

/// Seconds, in buckets that double from 25 microseconds to 13 seconds.
#[derive(Clone, Debug)]
pub struct Timings(pub Histogram);

impl Default for Timings {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(25e-6, 2.0, 20)))
    }
}

impl Timings {
    pub fn observe(&self, started: Instant) {
        self.0.observe(started.elapsed().as_secs_f64());
    }
}

#[derive(Debug, Default)]
pub struct Stats {
    /// The weight of the batches that are not in an entry yet.
    pub waiting_weight: Figure,
    pub log_syncs: Timings,
    /// 1 while the log cannot be written.
    pub log_refusing: Figure,
    pub log_bytes_since_snapshot: Figure,
    pub snapshot_index: Figure,
    pub snapshot_bytes: Figure,
    /// When the last snapshot was taken, or the server started if there is none.
    pub snapshot_time: Figure,
    pub snapshot_failures: Figure,
    /// Bytes of events that are not yet written.
    pub history_backlog: Figure,
    pub history_failures: Figure,
    pub audit_checks: Figure,
    pub audit_repairs: Figure,
    /// When the last audit ended, or the server started.
    pub audit_time: Figure,
}
