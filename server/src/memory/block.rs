//! Up to about a thousand rows, packed as tightly as their spread allows.
//!
//! ```text
//! | base: 6 bytes | low 16 bits of each id -> | free | <- the rest of each row, `width` bytes |
//! ```
//!
//! The rest of a row is its value less the base, above the high bits of its id. Keeping the low
//! bits together lets a search for an id test 32 rows per cache line.

use std::hint::select_unpredictable;
use std::ops::Range;

use wide::u16x32;

use super::arena::{Arena, CLASS_BYTES, class_for};
use super::hints::prefetch;

/// Bits in a row's value.
pub const VALUE_BITS: u32 = 48;

pub(super) const MAX_ROWS: usize = (1 << 10) - 1;
const BASE_BYTES: usize = 6;
const BASE_MASK: u64 = (1 << VALUE_BITS) - 1;
const LOW_BYTES: usize = 2;
const CACHE_LINE: usize = 64;

/// A new list's later rows will differ by at least this much; the smallest class has the room.
const LEAST_SPAN_BITS: u32 = 11;

/// Ids that a search compares at once.
const LANES: usize = 32;

/// Rows order by value, then id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub value: u64,
    pub id: u32,
}

impl Row {
    /// Orders as the row does, and compares without a branch.
    #[inline(always)]
    fn key(self) -> u128 {
        u128::from(self.value) << 64 | u128::from(self.id)
    }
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
        // As long as the field is wide, which spares a bounds check.
        static SIZES: [u16; 64] = {
            let (mut sizes, mut class) = ([0; 64], 0);
            while class < CLASS_BYTES.len() {
                sizes[class] = CLASS_BYTES[class] as u16;
                class += 1;
            }
            sizes
        };
        SIZES[self.class()].into()
    }

    #[inline(always)]
    fn bytes_for(self, len: usize) -> usize {
        BASE_BYTES + len * (LOW_BYTES + self.width())
    }

    #[inline(always)]
    pub fn rows(self, arena: &Arena) -> Rows<'_> {
        let bytes = if self.len() == 0 { &[0; 8] } else { &arena.bytes[self.address()..] };
        Rows { bytes, block: self, base: load(bytes, 8) & BASE_MASK }
    }

    #[inline(always)]
    pub fn start(self, arena: &Arena) -> *const u8 {
        arena.bytes.as_ptr().wrapping_add(self.address())
    }

    /// Prefetches what an append touches; with `search`, also what a search for an id does.
    #[inline(always)]
    pub fn prefetch(self, arena: &Arena, search: bool) {
        let start = self.start(arena);
        let lows_end = BASE_BYTES + self.len() * LOW_BYTES;
        prefetch(start);
        prefetch(start.wrapping_add(lows_end));
        prefetch(start.wrapping_add(self.size().wrapping_sub(self.len() * self.width())));
        // A search reads up to a line past the last id.
        let mut line = CACHE_LINE;
        while search && line < lows_end + CACHE_LINE {
            prefetch(start.wrapping_add(line));
            prefetch(start.wrapping_add(line + CACHE_LINE));
            line += 2 * CACHE_LINE;
        }
    }

    /// Prefetches all of a sorted block if `row` belongs before its end, since an insert then
    /// searches it and moves much of it. Its last row should be in the cache.
    #[inline(always)]
    pub fn prefetch_if_late(self, arena: &Arena, row: Row) {
        if self.len() > 0 && self.rows(arena).get(self.len() - 1).value > row.value {
            let start = self.start(arena);
            (CACHE_LINE..self.size())
                .step_by(CACHE_LINE)
                .for_each(|line| prefetch(start.wrapping_add(line)));
        }
    }

    /// Prefetches the last few dozen rows.
    #[inline(always)]
    pub fn prefetch_end(self, arena: &Arena) {
        self.prefetch(arena, false);
        let (start, earlier) = (self.start(arena), self.len().saturating_sub(20));
        prefetch(start.wrapping_add(BASE_BYTES + earlier * LOW_BYTES));
        prefetch(start.wrapping_add(self.size().wrapping_sub(earlier * self.width() + 1)));
    }

    /// Packs rows in the order given. Spare range goes mostly to the side of the latest row.
    #[inline(always)]
    pub fn pack(arena: &mut Arena, rows: &[Row], latest: Row) -> Block {
        if rows.is_empty() {
            return Block::default();
        }
        let (least, most, ids) = rows.iter().fold((u64::MAX, 0, 0), |(least, most, ids), row| {
            (row.value.min(least), row.value.max(most), ids | row.id)
        });
        // Always some spare range, or a spreading list would be repacked at every insert.
        let (span, high_bits) = (most - least, bits((ids >> 16).into()));
        let span_bits = bits(span + span / 4).max(LEAST_SPAN_BITS);
        let width = (high_bits + span_bits).div_ceil(8).min(8);
        // Ids grow too, so they get a share of the bits that rounding up leaves over.
        let high_bits = (high_bits + (8 * width).saturating_sub(high_bits + span_bits) / 3).min(16);
        let spare = (u64::MAX >> (64 - width * 8) >> high_bits) - span;
        let below = if latest.value == least && span > 0 { spare - spare / 8 } else { spare / 8 };
        let base = least.saturating_sub(below);

        let shape = Block::new(0, 0, high_bits, width as usize, rows.len());
        let class = class_for(shape.bytes_for(rows.len()));
        let block = Block::new(arena.allocate(class), class, high_bits, shape.width(), rows.len());
        let bytes = &mut arena.bytes[block.address()..];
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

    /// The rest of a row, if this block's base and widths can hold it.
    #[inline(always)]
    fn try_rest(self, row: Row, base: u64) -> Option<u64> {
        let rest = row.value.checked_sub(base)? << self.high_bits() | u64::from(row.id >> 16);
        let excess =
            u64::from(row.id >> 16) >> self.high_bits() | rest >> 1 >> (8 * self.width() - 1);
        (excess == 0).then_some(rest)
    }

    /// Overwrites the row at `position` in the block's bytes.
    #[inline(always)]
    fn store(self, bytes: &mut [u8], position: usize, rest: u64, id: u32) {
        let (shift, end) = (64 - 8 * self.width(), bytes.len() - position * self.width());
        let word = rest << shift | load(bytes, end) & !(u64::MAX << shift);
        bytes[end - 8..end].copy_from_slice(&word.to_le_bytes());
        let low = BASE_BYTES + position * LOW_BYTES;
        bytes[low..low + LOW_BYTES].copy_from_slice(&(id as u16).to_le_bytes());
    }

    /// The usual insert, in few instructions: at the end, if the row belongs there and fits.
    #[inline(always)]
    pub fn append(self, arena: &mut Arena, row: Row, sorted: bool) -> Option<Block> {
        let (len, width, size) = (self.len(), self.width(), self.size());
        if len == 0 || self.bytes_for(len + 1) > size {
            return None;
        }
        let bytes = &mut arena.bytes[self.address()..self.address() + size];
        let rest = self.try_rest(row, load(bytes, 8) & BASE_MASK)?;
        if sorted && rest <= load(bytes, size - (len - 1) * width) >> (64 - 8 * width) {
            return None;
        }
        self.store(bytes, len, rest, row.id);
        Some(Block(self.0 + 1))
    }

    /// Inserts a row in a block that is not full: in its place if `sorted`, or else at the end.
    #[inline(never)]
    pub fn insert(mut self, arena: &mut Arena, row: Row, sorted: bool) -> Block {
        let (len, width, rows) = (self.len(), self.width(), self.rows(arena));
        if len == 0 {
            return Block::pack(arena, &[row], row);
        }
        let position = if sorted { rows.count_before(row) } else { len };
        let Some(rest) = self.try_rest(row, rows.base) else {
            return self.repack_with(arena, position, row);
        };
        if self.bytes_for(len + 1) > self.size() {
            self = self.moved(arena, class_for(self.bytes_for(len + 3 + len / 16)));
        }
        let size = self.size();
        let bytes = &mut arena.bytes[self.address()..self.address() + size];
        if position < len {
            let low = BASE_BYTES + position * LOW_BYTES;
            bytes.copy_within(low..BASE_BYTES + len * LOW_BYTES, low + LOW_BYTES);
            bytes
                .copy_within(size - len * width..size - position * width, size - (len + 1) * width);
        }
        self.store(bytes, position, rest, row.id);
        Block(self.0 + 1)
    }

    /// Splits sorted rows: the lower block, the upper's first row, and the upper. If `appended`
    /// goes near the end, so will later rows, and the lower block is left nearly full.
    pub fn split_sorted(self, arena: &mut Arena, appended: Option<Row>) -> (Block, Row, Block) {
        let (rows, len) = (self.rows(arena), self.len());
        // One row early, so that the new row and any that fall just before it go in the upper.
        let at = appended.map(|row| rows.count_before(row).saturating_sub(1));
        let at = at.filter(|&at| at > len - len / 8).unwrap_or(len / 2);
        let first = rows.get(at);
        let upper = self.copy(arena, at..len, class_for(self.bytes_for(len / 2 + 2)));
        (Block(self.0 - (len - at) as u64).shrunk(arena, at), first, upper)
    }

    /// Like [`split_sorted`](Self::split_sorted), in halves. Rows with the same id stay together.
    pub fn split_by_id(self, arena: &mut Arena) -> (Block, Row, Block) {
        let mut rows: Vec<Row> = self.rows(arena).iter().collect();
        let first = *rows.select_nth_unstable_by_key(self.len() / 2, |row| row.id).1;
        let (lower, upper): (Vec<Row>, Vec<Row>) = rows.iter().partition(|row| row.id < first.id);
        self.free(arena);
        (Block::pack(arena, &lower, first), first, Block::pack(arena, &upper, first))
    }

    #[inline(never)]
    fn repack_with(self, arena: &mut Arena, position: usize, row: Row) -> Block {
        let mut rows = std::mem::take(&mut arena.scratch);
        rows.clear();
        rows.extend(self.rows(arena).iter());
        rows.insert(position, row);
        self.free(arena);
        let block = Block::pack(arena, &rows, row);
        arena.scratch = rows;
        block
    }

    pub fn remove(self, arena: &mut Arena, position: usize) -> Block {
        let (len, width, size) = (self.len(), self.width(), self.size());
        if len == 1 {
            self.free(arena);
            return Block::default();
        }
        let bytes = &mut arena.bytes[self.address()..];
        let low = BASE_BYTES + position * LOW_BYTES;
        bytes.copy_within(low + LOW_BYTES..BASE_BYTES + len * LOW_BYTES, low);
        bytes.copy_within(
            size - len * width..size - (position + 1) * width,
            size - (len - 1) * width,
        );
        // Some slack stays, or toggling one like would move the block every time.
        Block(self.0 - 1).shrunk(arena, len + 3 + len / 4)
    }

    /// Moves the block if a smaller class has room for so many rows.
    fn shrunk(self, arena: &mut Arena, rows: usize) -> Block {
        match class_for(self.bytes_for(rows)) {
            class if class < self.class() => self.moved(arena, class),
            _ => self,
        }
    }

    /// Moves the block if its page is draining.
    #[inline]
    pub fn relocated(self, arena: &mut Arena) -> Block {
        let moves = self.len() > 0 && arena.is_draining(self.address());
        if moves { self.moved(arena, self.class()) } else { self }
    }

    #[inline(always)]
    fn moved(self, arena: &mut Arena, class: usize) -> Block {
        let moved = self.copy(arena, 0..self.len(), class);
        self.free(arena);
        moved
    }

    /// Makes a block with the same base and widths from some of the rows.
    #[inline(always)]
    fn copy(self, arena: &mut Arena, rows: Range<usize>, class: usize) -> Block {
        let (len, width) = (rows.len(), self.width());
        let copy = Block::new(arena.allocate(class), class, self.high_bits(), width, len);
        let (from, to, bytes) = (self.address(), copy.address(), &mut arena.bytes);
        bytes.copy_within(from..from + BASE_BYTES, to);
        let lows = from + BASE_BYTES + rows.start * LOW_BYTES;
        bytes.copy_within(lows..lows + len * LOW_BYTES, to + BASE_BYTES);
        let rests = from + self.size() - rows.end * width;
        bytes.copy_within(rests..rests + len * width, to + copy.size() - len * width);
        copy
    }
}

/// A block's rows, for reading.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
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
        (0..self.len()).map(
            #[inline(always)]
            move |position| self.get(position),
        )
    }

    /// In sorted rows, how many come before `row`. Most rows go at the end, so that is tried first.
    #[inline(always)]
    pub fn count_before(&self, row: Row) -> usize {
        let (mut low, high) = (0, self.len());
        if high == 0 || self.get(high - 1) < row {
            return high;
        }
        // Rows of the same instant land near the end, so look there before halving.
        if high > 8 && self.get(high - 4) < row {
            low = high - 3;
        }
        // The answer is among `places` from `low` on. Which half is as good as random.
        let mut places = high - low;
        while places > 1 {
            let (half, probe) = (places / 2, self.get(low + places / 2 - 1));
            low += select_unpredictable(probe.key() < row.key(), half, 0);
            places -= half;
        }
        low
    }

    /// The last row that has this id.
    #[inline(always)]
    pub fn find(&self, id: u32) -> Option<Row> {
        let mut found = None;
        self.search(id, |_, row| found = Some(row));
        found
    }

    /// Calls `found` with the position of each row that has this id, and the row.
    #[inline(always)]
    pub fn search(&self, id: u32, mut found: impl FnMut(usize, Row)) {
        let wanted = u16x32::splat(id as u16);
        let lows = &self.bytes[BASE_BYTES..][..self.len().next_multiple_of(LANES) * LOW_BYTES];
        for (chunk, lows) in
            lows.as_chunks::<LOW_BYTES>().0.as_chunks::<LANES>().0.iter().enumerate()
        {
            let lows =
                u16x32::from_array(std::array::from_fn(|lane| u16::from_le_bytes(lows[lane])));
            let equal = lows.simd_eq(wanted);
            if !equal.any() {
                continue;
            }
            let mut hits = equal.to_bitmask();
            while hits != 0 {
                let position = chunk * LANES + hits.trailing_zeros() as usize;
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
