//! Up to about a thousand rows, packed as tightly as their spread allows.
//!
//! ```text
//! | base: 6 bytes | low 16 bits of each id -> | free | <- the rest of each row, `width` bytes |
//! ```
//!
//! The rest of a row is its value less the base, above the high bits of its id. Keeping the low
//! bits together lets a search for an id test 32 rows per cache line.

use wide::u16x16;

use super::arena::{Arena, CLASS_BYTES, class_for};
use super::prefetch::prefetch;

/// Bits in a row's value.
pub const VALUE_BITS: u32 = 48;

pub(super) const MAX_ROWS: usize = (1 << 10) - 1;
const BASE_BYTES: usize = 6;
const LOW_BYTES: usize = 2;
const CACHE_LINE: usize = 64;

/// Rows order by value, then id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub value: u64,
    pub id: u32,
}

/// A block's place and shape, in the low 62 bits. From the lowest: rows (10), width (4), high id
/// bits (5), size class (6), address in units of 8 bytes. Zero is the empty block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Block(pub u64);

impl Block {
    fn new(address: usize, class: usize, high_bits: u32, width: usize, len: usize) -> Self {
        Self(
            ((address / 8) << 25 | class << 19 | (high_bits as usize) << 14 | width << 10 | len)
                as u64,
        )
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.0 as usize & MAX_ROWS
    }

    #[inline(always)]
    fn width(self) -> usize {
        (self.0 >> 10 & 0xF) as usize
    }

    #[inline(always)]
    fn high_bits(self) -> u32 {
        (self.0 >> 14 & 0x1F) as u32
    }

    #[inline(always)]
    fn class(self) -> usize {
        (self.0 >> 19 & 0x3F) as usize
    }

    #[inline(always)]
    fn address(self) -> usize {
        (self.0 >> 25) as usize * 8
    }

    #[inline(always)]
    fn size(self) -> usize {
        CLASS_BYTES[self.class()]
    }

    #[inline(always)]
    fn bytes_for(self, len: usize) -> usize {
        BASE_BYTES + len * (LOW_BYTES + self.width())
    }

    #[inline(always)]
    pub fn rows(self, arena: &Arena) -> Rows<'_> {
        let bytes = if self.len() == 0 { &[0; 8] } else { arena.onward(self.address()) };
        Rows { bytes, block: self, base: load(bytes, 8) & ((1 << VALUE_BITS) - 1) }
    }

    /// Prefetches what an append touches; with `search`, also what a search for an id does.
    #[inline(always)]
    pub fn prefetch(self, arena: &Arena, search: bool) {
        if self.len() > 0 {
            let bytes = arena.onward(self.address());
            let lows_end = BASE_BYTES + self.len() * LOW_BYTES;
            prefetch(&bytes[0]);
            prefetch(&bytes[lows_end]);
            prefetch(&bytes[self.size() - self.len() * self.width()]);
            if search {
                (CACHE_LINE..lows_end).step_by(CACHE_LINE).for_each(|at| prefetch(&bytes[at]));
            }
        }
    }

    /// Packs rows in the order given. Spare range goes mostly to the side of the latest row.
    pub fn pack(arena: &mut Arena, rows: &[Row], latest: Row) -> Block {
        if rows.is_empty() {
            return Block::default();
        }
        let (least, most, ids) = rows.iter().fold((u64::MAX, 0, 0), |(least, most, ids), row| {
            (row.value.min(least), row.value.max(most), ids | row.id)
        });
        let (span, high_bits) = (most - least, bits((ids >> 16).into()));
        // Always some spare range, or a spreading list would be repacked at every insert.
        let width = (high_bits + bits(span + span / 4)).div_ceil(8).clamp(1, 8);
        let spare = (u64::MAX >> (64 - width * 8) >> high_bits) - span;
        let below = if latest.value == least && span > 0 { spare - spare / 8 } else { spare / 8 };
        let base = least.saturating_sub(below);

        let shape = Block::new(0, 0, high_bits, width as usize, rows.len());
        let class = class_for(shape.bytes_for(rows.len()));
        let block = Block::new(arena.allocate(class), class, high_bits, shape.width(), rows.len());
        let bytes = arena.onward_mut(block.address());
        // Each store also clobbers the bytes below its row, all of which are written later.
        for (position, row) in rows.iter().enumerate() {
            let end = block.size() - position * block.width();
            let rest = block.rest(*row, base) << (64 - width * 8);
            bytes[end - 8..end].copy_from_slice(&rest.to_le_bytes());
        }
        bytes[..BASE_BYTES].copy_from_slice(&base.to_le_bytes()[..BASE_BYTES]);
        for (low, row) in bytes[BASE_BYTES..].as_chunks_mut().0.iter_mut().zip(rows) {
            *low = (row.id as u16).to_le_bytes();
        }
        block
    }

    #[inline(always)]
    fn rest(self, row: Row, base: u64) -> u64 {
        (row.value - base) << self.high_bits() | u64::from(row.id >> 16)
    }

    #[inline]
    pub fn free(self, arena: &mut Arena) {
        if self.len() > 0 {
            arena.free(self.address(), self.class());
        }
    }

    /// Inserts a row before `position` in a block that is not full.
    #[inline(always)]
    pub fn insert(mut self, arena: &mut Arena, position: usize, row: Row) -> Block {
        let (len, width, base) = (self.len(), self.width(), self.rows(arena).base);
        let fits = row.value >= base
            && bits((row.id >> 16).into()) <= self.high_bits()
            && bits(row.value - base) + self.high_bits() <= width as u32 * 8;
        if len == 0 || !fits {
            return self.repack_with(arena, position, row);
        }
        if self.bytes_for(len + 1) > self.size() {
            self = self.moved(arena, class_for(self.bytes_for(len + 1)));
        }
        let (size, bytes) = (self.size(), arena.onward_mut(self.address()));
        let (low, end) = (BASE_BYTES + position * LOW_BYTES, size - position * width);
        if position < len {
            bytes.copy_within(low..BASE_BYTES + len * LOW_BYTES, low + LOW_BYTES);
            bytes.copy_within(size - len * width..end, size - (len + 1) * width);
        }
        let shift = 64 - width as u32 * 8;
        let word = self.rest(row, base) << shift | load(bytes, end) & ((1 << shift) - 1);
        bytes[end - 8..end].copy_from_slice(&word.to_le_bytes());
        bytes[low..low + LOW_BYTES].copy_from_slice(&(row.id as u16).to_le_bytes());
        Block(self.0 + 1)
    }

    #[inline(never)]
    fn repack_with(self, arena: &mut Arena, position: usize, row: Row) -> Block {
        if self.len() == 0 {
            return Block::pack(arena, &[row], row);
        }
        let mut rows = Vec::with_capacity(self.len() + 1);
        rows.extend(self.rows(arena).iter());
        rows.insert(position, row);
        self.free(arena);
        Block::pack(arena, &rows, row)
    }

    pub fn remove(self, arena: &mut Arena, position: usize) -> Block {
        let (len, width, size) = (self.len(), self.width(), self.size());
        if len == 1 {
            self.free(arena);
            return Block::default();
        }
        let bytes = arena.onward_mut(self.address());
        let low = BASE_BYTES + position * LOW_BYTES;
        bytes.copy_within(low + LOW_BYTES..BASE_BYTES + len * LOW_BYTES, low);
        bytes.copy_within(
            size - len * width..size - (position + 1) * width,
            size - (len - 1) * width,
        );
        let shorter = Block(self.0 - 1);
        // Some slack stays, or toggling one like would move the block every time.
        match class_for(self.bytes_for(len + len / 4)) {
            class if class < self.class() => shorter.moved(arena, class),
            _ => shorter,
        }
    }

    /// Moves the block if its page is draining.
    #[inline]
    pub fn relocated(self, arena: &mut Arena) -> Block {
        let moves = self.len() > 0 && arena.is_draining(self.address());
        if moves { self.moved(arena, self.class()) } else { self }
    }

    #[inline(never)]
    fn moved(self, arena: &mut Arena, class: usize) -> Block {
        let (len, width) = (self.len(), self.width());
        let moved = Block::new(arena.allocate(class), class, self.high_bits(), width, len);
        let rests = |block: Block| block.address() + block.size() - len * width;
        arena.copy(self.address(), moved.address(), BASE_BYTES + len * LOW_BYTES);
        arena.copy(rests(self), rests(moved), len * width);
        self.free(arena);
        moved
    }
}

/// A block's rows, for reading.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rows<'a> {
    bytes: &'a [u8],
    block: Block,
    base: u64,
}

impl Rows<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.block.len()
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Row {
        let (width, high_bits) = (self.block.width(), self.block.high_bits());
        let rest = load(self.bytes, self.block.size() - position * width) >> (64 - width * 8);
        let low = &self.bytes[BASE_BYTES + position * LOW_BYTES..][..LOW_BYTES];
        let high = (rest & ((1 << high_bits) - 1)) as u32;
        let id = high << 16 | u32::from(u16::from_le_bytes([low[0], low[1]]));
        Row { value: self.base + (rest >> high_bits), id }
    }

    #[inline(always)]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Row> {
        (0..self.len()).map(move |position| self.get(position))
    }

    /// In sorted rows, how many come before `row`. Most rows go at the end, so that is tried first.
    #[inline(always)]
    pub fn count_before(&self, row: Row) -> usize {
        let (mut low, mut high) = (0, self.len());
        if high == 0 || self.get(high - 1) < row {
            return high;
        }
        // Rows of the same instant land near the end, so look there before halving.
        if high > 8 && self.get(high - 4) < row {
            low = high - 3;
        }
        high -= 1;
        while low < high {
            let middle = (low + high) / 2;
            (low, high) = if self.get(middle) < row { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// Calls `found` with the position of each row that has this id, and the row.
    #[inline(always)]
    pub fn search(&self, id: u32, mut found: impl FnMut(usize, Row)) {
        const LANES: usize = 16;
        let wanted = u16x16::splat(id as u16);
        for start in (0..self.len()).step_by(LANES) {
            let lows =
                self.bytes[BASE_BYTES + start * LOW_BYTES..][..LANES * LOW_BYTES].as_chunks().0;
            let lows =
                u16x16::from_array(std::array::from_fn(|lane| u16::from_le_bytes(lows[lane])));
            let mut hits = lows.simd_eq(wanted).to_bitmask();
            while hits != 0 {
                let position = start + hits.trailing_zeros() as usize;
                hits &= hits - 1;
                if position < self.len() && self.get(position).id == id {
                    found(position, self.get(position));
                }
            }
        }
    }
}

/// The eight bytes that end at `end`.
#[inline(always)]
fn load(bytes: &[u8], end: usize) -> u64 {
    u64::from_le_bytes(bytes[end - 8..end].try_into().expect("the range is eight bytes long"))
}

#[inline(always)]
fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
