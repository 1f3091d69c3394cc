//! One user's vote on one target, and the rule by which a write changes it.

use crate::memory::VALUE_BITS;
use crate::state::kinds::KindNumber;

/// Bits of a row's value that say what a note's time means.
pub(super) const NOTE_BITS: u32 = 3;

/// In the year 3084.
pub const MAX_TIME: u64 = (1 << (VALUE_BITS - NOTE_BITS)) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub status: Status,
    pub created: u64,
    pub updated: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Liked = 0,
    Cancelled = 1,
    /// Unliked without ever having been liked.
    NeverLiked = 2,
}

impl Status {
    pub fn from_code(code: u64) -> Option<Status> {
        [Status::Liked, Status::Cancelled, Status::NeverLiked].get(code as usize).copied()
    }
}

impl Record {
    #[inline(always)]
    pub fn liked(&self) -> bool {
        self.status == Status::Liked
    }

    /// The time of the like, if the record is one.
    #[inline(always)]
    pub(super) fn liked_at(record: Option<Record>) -> Option<u64> {
        record.filter(Record::liked).map(|record| record.updated)
    }

    /// What a like or an unlike, `at` the caller's time or else `now`, makes of the record.
    #[inline(always)]
    pub(in crate::state) fn after_vote(
        old: Option<Record>,
        liked: bool,
        at: Option<u64>,
        now: u64,
    ) -> Record {
        let at = at.map(|at| at.min(MAX_TIME));
        let Some(old) = old else {
            let time = at.unwrap_or(now);
            let status = if liked { Status::Liked } else { Status::NeverLiked };
            return Record { status, created: time, updated: time };
        };
        let updated = match at {
            None if liked != old.liked() => now.max(old.updated + 1).min(MAX_TIME),
            Some(at) if at > old.updated || (at == old.updated && !liked) => at,
            _ => return old,
        };
        let status = match old.status {
            _ if liked => Status::Liked,
            Status::NeverLiked => Status::NeverLiked,
            Status::Liked | Status::Cancelled => Status::Cancelled,
        };
        Record { status, updated, ..old }
    }
}

/// What a record is about. Pairs sort in the order in which a scan meets them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub kind: KindNumber,
    pub user: u32,
    pub target: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub pair: Pair,
    pub old: Option<Record>,
    pub new: Option<Record>,
}
