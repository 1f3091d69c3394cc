//! A block of events: a header, then each in turn.

use std::ops::Range;

use plaudit_protocol::{Id, Kind};

use super::{Fields, Malformed, Put};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Like = 0,
    Unlike = 1,
}

/// One change to one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    pub time: u64,
    pub action: Action,
    pub kind: Kind<'a>,
    pub target: Id<'a>,
    pub user: Id<'a>,
    /// The effect on the count: -1, 0 or 1.
    pub delta: i8,
    /// Whether this is the pair's first like ever.
    pub first: bool,
}

/// What a block covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockHeader {
    /// The numbers of its events. The first event ever is number 0.
    pub events: Range<u64>,
    /// The log entry with which it ends.
    pub through: u64,
}

impl BlockHeader {
    const BYTES: usize = 24;

    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self { events: fields.uint(8)?..fields.uint(8)?, through: fields.uint(8)? })
    }
}

/// Gathers events into a block that can be read without any other.
#[derive(Debug, Default)]
pub struct EventWriter {
    block: Vec<u8>,
    last_kind: Vec<u8>,
    last_time: u64,
    /// Events ever written, which is also the number of the next.
    pub events: u64,
    /// Only count them: they are being replayed, and the history has them already.
    pub muted: bool,
}

impl EventWriter {
    /// A block is worth taking at this size: large enough to make its write cheap per event.
    const BLOCK_BYTES: usize = 128 << 10;

    #[inline(always)]
    pub fn push(&mut self, event: &Event<'_>) {
        let Event { time, action, kind, target, user, delta, first } = *event;
        self.events += 1;
        if self.muted {
            return;
        }
        if self.block.is_empty() {
            self.block.reserve(Self::BLOCK_BYTES * 3 / 2);
            self.block.put_uint(self.events - 1, 8);
            self.block.resize(BlockHeader::BYTES, 0);
        }
        self.block.put_subject(action as u8, &mut self.last_kind, kind, target, Some(user));
        let step = time as i64 - self.last_time as i64;
        let zigzag = (step << 1 ^ step >> 63) as u64;
        let width = Fields::width_of(zigzag);
        self.block.push(width as u8 | ((delta + 1) as u8) << 3 | u8::from(first) << 5);
        self.block.put_uint(zigzag, width);
        self.last_time = time;
    }

    pub fn take_full_block(&mut self, through: u64) -> Option<Vec<u8>> {
        if self.block.len() < Self::BLOCK_BYTES { None } else { self.take_block(through) }
    }

    /// Ends the block, unless it is empty, just after the log entry `through`.
    pub fn take_block(&mut self, through: u64) -> Option<Vec<u8>> {
        if self.block.is_empty() {
            return None;
        }
        self.last_kind.clear();
        self.last_time = 0;
        self.block[8..BlockHeader::BYTES]
            .copy_from_slice([self.events, through].map(u64::to_le_bytes).as_flattened());
        Some(std::mem::take(&mut self.block))
    }
}
