//! Numbered lists of rows: one block while short, a directory of blocks once long.

use std::collections::VecDeque;
use std::fmt::Debug;

use super::block::{Block, MAX_ROWS, Rows};
use super::hints::prefetch;
use super::{Arena, Column, Row};

/// How a list arranges its rows.
pub trait Order {
    /// Decides which block of a long list a row belongs in.
    type Key: Copy + Ord + Default + Debug;
    /// Whether the rows within a block are sorted too.
    const SORTED: bool;
    /// A block of a long list is split at this many rows.
    const LEAF_ROWS: usize;
    fn key(row: Row) -> Self::Key;
}

/// Sorted by value, then id: a timeline.
#[derive(Debug, Default)]
pub struct ByTime;

impl Order for ByTime {
    type Key = Row;
    const SORTED: bool = true;
    const LEAF_ROWS: usize = 256;

    #[inline(always)]
    fn key(row: Row) -> Row {
        row
    }
}

/// Grouped by id, so that one small block holds all the rows of an id: a map.
#[derive(Debug, Default)]
pub struct ById;

impl Order for ById {
    type Key = u32;
    const SORTED: bool = false;
    const LEAF_ROWS: usize = 128;

    #[inline(always)]
    fn key(row: Row) -> u32 {
        row.id
    }
}

/// A list in one word, so that its length is a single load away.
#[derive(Clone, Copy, Debug, Default)]
struct Head(u64);

enum Shape {
    Short(Block),
    /// An index into `Lists::directories`.
    Long(usize),
    /// The rows are kept by someone else; only their number is here.
    Elsewhere,
}

impl Head {
    const LONG: u64 = 1 << 63;
    const ELSEWHERE: u64 = 1 << 62;

    #[inline(always)]
    fn shape(self) -> Shape {
        match self.0 {
            ..Self::ELSEWHERE => Shape::Short(Block(self.0)),
            Self::LONG.. => Shape::Long(((self.0 - Self::LONG) >> 32) as usize),
            _ => Shape::Elsewhere,
        }
    }

    #[inline(always)]
    fn len(self) -> u32 {
        if self.0 < Self::ELSEWHERE { Block(self.0).len() as u32 } else { self.0 as u32 }
    }
}

/// A block that holds the keys from `from` up to the next leaf's. The first leaf also holds all
/// lower keys. No leaf is empty.
#[derive(Debug)]
struct Leaf<K> {
    from: K,
    block: Block,
}

#[derive(Debug, Default)]
struct Directory<K>(VecDeque<Leaf<K>>);

impl<K: Ord + Copy> Directory<K> {
    #[inline(never)]
    fn block_of(&self, key: K) -> Block {
        self.0[self.leaf_of(key)].block
    }

    #[inline(always)]
    fn leaf_of(&self, key: K) -> usize {
        match self.0.back() {
            Some(last) if last.from <= key => self.0.len() - 1,
            _ => self.0.partition_point(|leaf| leaf.from <= key).saturating_sub(1),
        }
    }
}

/// Every list starts empty. The blocks live in an arena that the caller passes.
#[derive(Debug, Default)]
pub struct Lists<O: Order> {
    heads: Column<Head>,
    directories: Vec<Directory<O::Key>>,
    vacant_directories: Vec<usize>,
}

impl<O: Order> Lists<O> {
    /// A sorted list stays one block while a scan of it is cheaper than keeping an index.
    const SHORT_ROWS: usize = if O::SORTED { MAX_ROWS } else { O::LEAF_ROWS };

    #[inline(always)]
    pub fn len(&self, list: u32) -> u32 {
        self.heads.get(list).len()
    }

    /// Like `len(list) == 0`, and keeps a later first use of a higher list quick.
    #[inline(always)]
    pub fn reach_is_empty(&mut self, list: u32) -> bool {
        self.heads.get_mut(list).0 == 0
    }

    /// A long list stays long until it is empty.
    #[inline(always)]
    pub fn is_long(&self, list: u32) -> bool {
        matches!(self.heads.get(list).shape(), Shape::Long(_))
    }

    #[inline(always)]
    pub fn is_elsewhere(&self, list: u32) -> bool {
        matches!(self.heads.get(list).shape(), Shape::Elsewhere)
    }

    /// Records the length of a list that holds no rows here.
    #[inline]
    pub fn set_elsewhere(&mut self, list: u32, len: u32) {
        *self.heads.get_mut(list) = Head(Head::ELSEWHERE | u64::from(len));
    }

    #[inline(always)]
    fn block_of(&self, list: u32, key: O::Key) -> Block {
        match self.heads.get(list).shape() {
            Shape::Short(block) => block,
            Shape::Long(directory) => self.directories[directory].block_of(key),
            Shape::Elsewhere => Block::default(),
        }
    }

    #[inline(always)]
    pub fn prefetch_head(&self, list: u32) {
        self.heads.prefetch(list);
    }

    /// Prefetches the start of a short list, and something harmless for any other.
    #[inline(always)]
    pub fn prefetch_start(&self, arena: &Arena, list: u32) {
        prefetch(Block(self.heads.get(list).0).start(arena));
    }

    /// Prefetches for an insert of `row`; with `search`, for a search for its id too.
    #[inline(always)]
    pub fn prefetch_rows(&self, arena: &Arena, list: u32, row: Row, search: bool) {
        self.block_of(list, O::key(row)).prefetch(arena, search);
    }

    #[inline(always)]
    fn insert_in(arena: &mut Arena, block: Block, row: Row) -> Block {
        block.append(arena, row, O::SORTED).unwrap_or_else(|| block.insert(arena, row, O::SORTED))
    }

    /// Adds a row that is not in the list, and returns the list's length.
    #[inline(always)]
    pub fn insert(&mut self, arena: &mut Arena, list: u32, row: Row) -> u32 {
        let head = self.heads.get_mut(list);
        match head.shape() {
            Shape::Short(block) if block.len() < Self::SHORT_ROWS => {
                *head = Head(Self::insert_in(arena, block, row).0);
                block.len() as u32 + 1
            }
            _ => {
                self.insert_long(arena, list, row);
                self.len(list)
            }
        }
    }

    #[inline(never)]
    fn insert_long(&mut self, arena: &mut Arena, list: u32, row: Row) {
        let directory = self.lengthen(list, 1);
        let mut position = directory.leaf_of(O::key(row));
        while directory.0[position].block.len() >= O::LEAF_ROWS {
            let block = directory.0[position].block;
            let (lower, first, upper) = if O::SORTED {
                block.split_sorted(arena, (position + 1 == directory.0.len()).then_some(row))
            } else {
                block.split_by_id(arena)
            };
            let from = O::key(first);
            directory.0[position].block = lower;
            directory.0.insert(position + 1, Leaf { from, block: upper });
            position += usize::from(O::key(row) >= from);
        }
        let block = &mut directory.0[position].block;
        *block = Self::insert_in(arena, *block, row);
    }

    /// Makes the list long if it is not, and counts `rows` more in it.
    #[inline(always)]
    fn lengthen(&mut self, list: u32, rows: usize) -> &mut Directory<O::Key> {
        let head = self.heads.get_mut(list);
        let directory = match head.shape() {
            Shape::Long(directory) => directory,
            Shape::Short(block) => {
                let directory = self.vacant_directories.pop().unwrap_or_else(|| {
                    self.directories.push(Directory::default());
                    self.directories.len() - 1
                });
                self.directories[directory].0.push_back(Leaf { from: O::Key::default(), block });
                *head = Head(Head::LONG | (directory as u64) << 32 | block.len() as u64);
                directory
            }
            Shape::Elsewhere => unreachable!("rows go to where the list is kept"),
        };
        head.0 += rows as u64;
        &mut self.directories[directory]
    }

    fn position_in(arena: &Arena, block: Block, row: Row) -> Option<usize> {
        let (rows, mut found) = (block.rows(arena), None);
        if O::SORTED {
            return Some(rows.count_before(row))
                .filter(|&at| at < rows.len() && rows.get(at) == row);
        }
        rows.search(row.id, |position, same_id| {
            found = if same_id == row { Some(position) } else { found };
        });
        found
    }

    pub fn contains(&self, arena: &Arena, list: u32, row: Row) -> bool {
        Self::position_in(arena, self.block_of(list, O::key(row)), row).is_some()
    }

    /// Sets a long list's length from its blocks, and says whether that changed it.
    pub fn recount(&mut self, list: u32) -> bool {
        let Shape::Long(directory) = self.heads.get(list).shape() else { return false };
        let rows: usize = self.directories[directory].0.iter().map(|leaf| leaf.block.len()).sum();
        let head = self.heads.get_mut(list);
        std::mem::replace(head, Head(head.0 >> 32 << 32 | rows as u64)).len() != head.len()
    }

    /// Removes a row, and says whether it was there.
    pub fn remove(&mut self, arena: &mut Arena, list: u32, row: Row) -> bool {
        let block = self.block_of(list, O::key(row));
        let Some(position) = Self::position_in(arena, block, row) else { return false };
        let (block, head) = (block.remove(arena, position), self.heads.get_mut(list));
        let Shape::Long(number) = head.shape() else {
            *head = Head(block.0);
            return true;
        };
        let directory = &mut self.directories[number];
        let leaf = directory.leaf_of(O::key(row));
        directory.0[leaf].block = block;
        head.0 -= 1;
        if block.len() == 0 {
            directory.0.remove(leaf);
            match directory.0.front_mut() {
                Some(first) => first.from = O::Key::default(),
                None => self.clear(arena, list),
            }
        }
        true
    }

    pub fn clear(&mut self, arena: &mut Arena, list: u32) {
        match std::mem::take(self.heads.get_mut(list)).shape() {
            Shape::Short(block) => block.free(arena),
            Shape::Long(directory) => {
                let leaves = std::mem::take(&mut self.directories[directory]).0;
                leaves.iter().for_each(|leaf| leaf.block.free(arena));
                self.vacant_directories.push(directory);
            }
            Shape::Elsewhere => {}
        }
    }

    /// Appends to `out` the rows of one block, from key `from` on. Returns the key at which the
    /// following block starts, so a walk survives any change to the list between calls.
    pub fn stretch(
        &self,
        arena: &Arena,
        list: u32,
        from: O::Key,
        out: &mut Vec<Row>,
    ) -> Option<O::Key> {
        let rows = self.block_of(list, from).rows(arena).iter();
        if from == O::Key::default() {
            out.extend(rows);
        } else {
            out.extend(rows.filter(|row| O::key(*row) >= from));
        }
        let Shape::Long(directory) = self.heads.get(list).shape() else { return None };
        let directory = &self.directories[directory];
        directory.0.get(directory.leaf_of(from) + 1).map(|leaf| leaf.from)
    }

    /// Appends to `out` all the rows of a list that is known not to be huge.
    pub fn all(&self, arena: &Arena, list: u32, out: &mut Vec<Row>) {
        let mut from = Some(O::Key::default());
        while let Some(key) = from {
            from = self.stretch(arena, list, key, out);
        }
    }

    pub fn to_vec(&self, arena: &Arena, list: u32) -> Vec<Row> {
        let mut rows = Vec::new();
        self.all(arena, list, &mut rows);
        rows
    }

    /// Adds rows that are not in the list and are in its order.
    pub fn extend(&mut self, arena: &mut Arena, list: u32, rows: &[Row]) {
        let Some(&latest) = rows.last() else { return };
        if self.len(list) == 0 && rows.len() <= Self::SHORT_ROWS {
            *self.heads.get_mut(list) = Head(Block::pack(arena, rows, latest).0);
            return;
        }
        let last = self.block_of(list, O::key(latest)).rows(arena).iter().next_back();
        let is_after = |last: Row| last < rows[0] && self.is_last_block(list, O::key(last));
        if O::SORTED
            && self.len(list) as usize + rows.len() > MAX_ROWS
            && last.is_some_and(is_after)
        {
            let directory = self.lengthen(list, rows.len());
            for leaf in rows.chunks(O::LEAF_ROWS) {
                let block = Block::pack(arena, leaf, latest);
                directory.0.push_back(Leaf { from: O::key(leaf[0]), block });
            }
        } else {
            rows.iter().for_each(|&row| _ = self.insert(arena, list, row));
        }
    }

    fn is_last_block(&self, list: u32, key: O::Key) -> bool {
        let Shape::Long(directory) = self.heads.get(list).shape() else { return true };
        let directory = &self.directories[directory];
        directory.leaf_of(key) + 1 == directory.0.len()
    }
}

impl Lists<ByTime> {
    /// All the rows of a list that is short.
    #[inline(always)]
    pub fn short_rows<'a>(&self, arena: &'a Arena, list: u32) -> Option<Rows<'a>> {
        let Shape::Short(block) = self.heads.get(list).shape() else { return None };
        Some(block.rows(arena))
    }

    /// Adds the row if the list is short, stays so, and has no row with its id.
    #[inline(always)]
    pub fn insert_new_in_short(&mut self, arena: &mut Arena, list: u32, row: Row) -> bool {
        let head = self.heads.get_mut(list);
        let Shape::Short(block) = head.shape() else { return false };
        let is_new = block.len() < Self::SHORT_ROWS && block.rows(arena).find(row.id).is_none();
        if is_new {
            *head = Head(Self::insert_in(arena, block, row).0);
        }
        is_new
    }

    /// A step after [`prefetch_rows`](Self::prefetch_rows), for a row that may be out of order.
    #[inline(always)]
    pub fn prefetch_if_late(&self, arena: &Arena, list: u32, row: Row) {
        self.block_of(list, row).prefetch_if_late(arena, row);
    }

    /// Prefetches the newest rows of the block in which a page starts.
    #[inline(always)]
    pub fn prefetch_page(&self, arena: &Arena, list: u32, before: Row) {
        self.block_of(list, before).prefetch_end(arena);
    }

    /// Appends to `out` up to `limit` rows that sort before `before`, last first.
    #[inline]
    pub fn page(&self, arena: &Arena, list: u32, before: Row, limit: usize, out: &mut Vec<Row>) {
        let full = out.len() + limit;
        let mut take = |rows: Rows<'_>| {
            let end = rows.count_before(before);
            let start = end.saturating_sub(full - out.len());
            out.extend((start..end).rev().map(
                #[inline(always)]
                |position| rows.get(position),
            ));
            out.len() < full
        };
        match self.heads.get(list).shape() {
            Shape::Short(block) => drop(take(block.rows(arena))),
            Shape::Long(directory) => {
                let directory = &self.directories[directory];
                let mut leaves = directory.0.range(..=directory.leaf_of(before)).rev();
                leaves.all(|leaf| take(leaf.block.rows(arena)));
            }
            Shape::Elsewhere => {}
        }
    }
}

impl Lists<ById> {
    /// The `limit` rows with the lowest ids from `from` on, however the list is cut into blocks.
    pub fn first_rows(&self, arena: &Arena, list: u32, from: u32, limit: usize) -> Vec<Row> {
        let (mut rows, mut next) = (Vec::new(), Some(from));
        while let Some(from) = next.filter(|_| rows.len() < limit) {
            next = self.stretch(arena, list, from, &mut rows);
        }
        rows.sort_unstable_by_key(|row| row.id);
        rows.truncate(limit);
        rows
    }

    /// Calls `found` with the value of each row that has this id.
    #[inline(always)]
    pub fn search(&self, arena: &Arena, list: u32, id: u32, mut found: impl FnMut(u64)) {
        self.block_of(list, id).rows(arena).search(id, |_, row| found(row.value));
    }
}

/// Moves blocks off an arena's draining pages.
pub trait Relocate {
    /// Handles up to `count` lists from `start`; returns where to go on, unless that was all.
    fn relocate(&mut self, arena: &mut Arena, start: u32, count: u32) -> Option<u32>;

    fn clear_all(&mut self, arena: &mut Arena);
}

impl<O: Order> Relocate for Lists<O> {
    fn relocate(&mut self, arena: &mut Arena, start: u32, count: u32) -> Option<u32> {
        let end = self.heads.end().min(start.saturating_add(count));
        for list in start..end {
            match self.heads.get(list).shape() {
                Shape::Short(block) => match block.relocated(arena) {
                    moved if moved != block => *self.heads.get_mut(list) = Head(moved.0),
                    _ => {}
                },
                Shape::Long(directory) => {
                    for leaf in &mut self.directories[directory].0 {
                        leaf.block = leaf.block.relocated(arena);
                    }
                }
                Shape::Elsewhere => {}
            }
        }
        (end < self.heads.end()).then_some(end)
    }

    fn clear_all(&mut self, arena: &mut Arena) {
        (0..self.heads.end()).for_each(|list| self.clear(arena, list));
    }
}

#[cfg(test)]
mod tests;
