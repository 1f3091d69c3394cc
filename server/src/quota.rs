//! The limit on memory, held against what the system says is resident.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use crate::machine::resident_bytes;
use crate::state::Growth;

/// Comfortably more bytes of memory than a logged byte can turn into.
const GROWTH_PER_LOGGED_BYTE: u64 = 32;

#[derive(Debug)]
pub struct Quota {
    pub limit: u64,
    /// What slow clients make the server hold is apart from the limit, so it costs no one a write.
    pub unsent_replies: Pool,
    pub queued_transactions: Pool,
    pub unfinished_requests: Pool,
    resident: AtomicU64,
    /// Resident, less the pools.
    counted: AtomicU64,
    bytes_until_measure: AtomicI64,
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        let pool = || Pool { limit: (limit / 32).clamp(4 << 20, 1 << 30), used: AtomicU64::new(0) };
        Self {
            limit,
            unsent_replies: pool(),
            queued_transactions: pool(),
            unfinished_requests: pool(),
            resident: AtomicU64::new(0),
            counted: AtomicU64::new(0),
            bytes_until_measure: AtomicI64::new(0),
        }
    }

    /// The most that a write may add at present.
    #[inline]
    pub fn allowed(&self) -> Growth {
        match self.counted.load(Relaxed).checked_sub(self.limit) {
            None => Growth::Data,
            // So that unlikes which carry tokens go on too.
            Some(excess) if excess < self.limit / 20 => Growth::Token,
            Some(_) => Growth::None,
        }
    }

    /// Measures the more often, the closer the limit is.
    pub fn logged(&self, bytes: usize) {
        if self.bytes_until_measure.fetch_sub(bytes as i64, Relaxed) <= bytes as i64 {
            self.measure();
        }
    }

    /// Returns the resident bytes. If the system will not say, the last figure stands.
    pub fn measure(&self) -> u64 {
        if let Some(resident) = resident_bytes() {
            let pooled = self.unsent_replies.used()
                + self.queued_transactions.used()
                + self.unfinished_requests.used();
            self.resident.store(resident, Relaxed);
            self.counted.store(resident.saturating_sub(pooled), Relaxed);
        }
        let headroom = self.limit.saturating_sub(self.counted.load(Relaxed)).max(self.limit / 64);
        self.bytes_until_measure.store((headroom / GROWTH_PER_LOGGED_BYTE) as i64, Relaxed);
        self.resident.load(Relaxed)
    }
}

/// Bytes that all connections share.
#[derive(Debug)]
pub struct Pool {
    pub limit: u64,
    used: AtomicU64,
}

impl Pool {
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn claim(&self) -> Claim<'_> {
        Claim { pool: self, bytes: 0 }
    }
}

/// One connection's part of a pool.
#[derive(Debug)]
pub struct Claim<'a> {
    pool: &'a Pool,
    bytes: u64,
}

impl Claim<'_> {
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes as u64 != self.bytes {
            self.pool.used.fetch_add((bytes as u64).wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes as u64;
        }
    }

    /// Whether this claim holds anything while the pool is overdrawn.
    #[inline]
    pub fn is_excessive(&self) -> bool {
        self.bytes > 0 && self.pool.used() > self.pool.limit
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}
