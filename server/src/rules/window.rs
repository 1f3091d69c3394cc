//! What happened in the last minute, by key.
//!
//! Adding is an append and one counter. Keys share counters, so a counter only bounds a key's
//! items; they are looked at once it reaches a limit. Counters are added when sharing wastes work,
//! which keeps them few enough to stay cached while nobody is near a limit.

use std::collections::VecDeque;

use ahash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use crate::memory::prefetch;

pub const MILLIS: u32 = 60_000;
/// Each has a lock of its own, and grows by itself.
const PARTS: usize = 64;
const LEAST_CELLS: usize = 16;
const AHEAD_BYTES: usize = 128;
/// In place of the key of an item that was removed.
const REMOVED: u64 = 0;

#[derive(Debug)]
pub struct Window<T: Copy>(Box<[Mutex<Part<T>>; PARTS]>);

#[derive(Debug)]
pub struct Part<T: Copy> {
    items: VecDeque<Item<T>>,
    /// The serial number of the first item. They wrap.
    first: u32,
    cells: Vec<Cell>,
    /// Other keys' items that were looked at since the cells were made.
    wasted: usize,
    /// Keys that their rule has something to remember about, until these times.
    marks: HashMap<u64, u32>,
}

/// Packed, since fresh memory for these is much of what the rules cost.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
struct Item<T: Copy> {
    key: u64,
    time: u32,
    /// The serial number of the cell's item before this, if its count reaches that far.
    previous: u32,
    detail: T,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cell {
    count: u32,
    last: u32,
}

/// What to do after looking at an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    GoOn,
    Remove,
    RemoveAndStop,
}

#[inline(always)]
fn part_of(key: u64) -> usize {
    (key >> 56) as usize % PARTS
}

/// The milliseconds from `now` until `time`, if that is still to come. Times wrap.
fn until(time: u32, now: u32) -> Option<u32> {
    Some(time.wrapping_sub(now)).filter(|&wait| wait as i32 > 0)
}

impl<T: Copy> Default for Window<T> {
    fn default() -> Self {
        let cells = || vec![Cell::default(); LEAST_CELLS];
        let part = || Part {
            items: VecDeque::new(),
            first: 0,
            cells: cells(),
            wasted: 0,
            marks: HashMap::default(),
        };
        Self(Box::new(std::array::from_fn(|_| Mutex::new(part()))))
    }
}

impl<T: Copy> Window<T> {
    /// Keys are hashes, and never zero.
    #[inline(always)]
    pub fn part(&self, key: u64) -> MutexGuard<'_, Part<T>> {
        self.0[part_of(key)].lock()
    }

    /// For a caller that has locked the whole window, which is cheaper for many keys.
    #[inline(always)]
    pub fn part_mut(&mut self, key: u64) -> &mut Part<T> {
        self.0[part_of(key)].get_mut()
    }

    pub fn clear_marks(&self) {
        self.0.iter().for_each(|part| part.lock().marks.clear());
    }

    /// Frees what is too old, and gives how many items are left.
    pub fn expire(&self, now: u32) -> usize {
        self.0.iter().map(|part| part.lock().expire(now)).sum()
    }
}

impl<T: Copy> Part<T> {
    #[inline(always)]
    fn cell_of(&self, key: u64) -> usize {
        (key >> 8) as usize & (self.cells.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, key: u64) {
        prefetch(&self.cells[self.cell_of(key)]);
    }

    /// At least as many as the key has items.
    #[inline(always)]
    pub fn bound(&self, key: u64) -> u32 {
        self.cells[self.cell_of(key)].count
    }

    #[inline(always)]
    pub fn add(&mut self, key: u64, time: u32, detail: T) {
        let previous = self.link(key, self.items.len());
        let item: *const _ = self.items.push_back_mut(Item { key, time, previous, detail });
        // The processor cannot follow so many parts' ends by itself.
        prefetch(item.wrapping_byte_add(AHEAD_BYTES));
    }

    #[inline(always)]
    fn link(&mut self, key: u64, position: usize) -> u32 {
        let (cell, serial) = (self.cell_of(key), self.first.wrapping_add(position as u32));
        self.cells[cell].count += 1;
        std::mem::replace(&mut self.cells[cell].last, serial)
    }

    /// Shows `look` the milliseconds that each of a key's items has left, and its detail, latest
    /// first.
    pub fn visit(&mut self, key: u64, now: u32, mut look: impl FnMut(u32, T) -> Then) {
        let cell = self.cell_of(key);
        let (Cell { count, last: mut serial }, mut later) = (self.cells[cell], None::<usize>);
        for _ in 0..count {
            let position = serial.wrapping_sub(self.first) as usize;
            let item = self.items[position];
            let left = until(item.time.wrapping_add(MILLIS), now).filter(|_| item.key == key);
            self.wasted += usize::from(item.key != key);
            let then = left.map_or(Then::GoOn, |left| look(left.min(MILLIS), item.detail));
            serial = item.previous;
            if then == Then::GoOn {
                later = Some(position);
                continue;
            }
            *later.map_or(&mut self.cells[cell].last, |later| &mut self.items[later].previous) =
                item.previous;
            self.cells[cell].count -= 1;
            self.items[position].key = REMOVED;
            if then == Then::RemoveAndStop {
                break;
            }
        }
        while self.items.pop_back_if(|item| item.key == REMOVED).is_some() {}
        // A step of a walk misses the cache, and so costs as much as relinking many items.
        if self.wasted > self.items.len() / 32 && self.cells.len() < 2 * self.items.len() {
            self.relink(2 * self.cells.len());
        }
    }

    fn relink(&mut self, cells: usize) {
        (self.cells, self.wasted) = (vec![Cell::default(); cells], 0);
        let mut items = std::mem::take(&mut self.items);
        items.retain(|item| item.key != REMOVED);
        items
            .iter_mut()
            .enumerate()
            .for_each(|(position, item)| item.previous = self.link(item.key, position));
        self.items = items;
    }

    /// The milliseconds for which the key stays marked.
    #[inline(always)]
    pub fn mark_of(&self, key: u64, now: u32) -> Option<u32> {
        if self.marks.is_empty() { None } else { until(*self.marks.get(&key)?, now) }
    }

    pub fn mark(&mut self, key: u64, now: u32, millis: u32) {
        self.marks.insert(key, now.wrapping_add(millis));
    }

    /// Removes the key's items and its mark.
    pub fn forget(&mut self, key: u64, now: u32) {
        self.visit(key, now, |_, _| Then::Remove);
        self.marks.remove(&key);
    }

    fn expire(&mut self, now: u32) -> usize {
        let is_old = |item: &mut Item<T>| until(item.time.wrapping_add(MILLIS), now).is_none();
        while let Some(item) = self.items.pop_front_if(is_old) {
            let cell = self.cell_of(item.key);
            self.cells[cell].count -= u32::from(item.key != REMOVED);
            self.first = self.first.wrapping_add(1);
        }
        if self.cells.len() > LEAST_CELLS.max(8 * self.items.len()) {
            self.relink(self.items.len().next_power_of_two().max(LEAST_CELLS));
        }
        if self.items.capacity() > 4 * self.items.len() {
            self.items.shrink_to(2 * self.items.len());
        }
        self.marks.retain(|_, &mut time| until(time, now).is_some());
        self.marks.shrink_to(4 * self.marks.len());
        self.items.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_exactly_its_items_of_the_last_minute() {
        let (window, mut model) = (Window::default(), Vec::<(u64, u32, u32)>::new());
        let (mut random, mut now) = (fastrand::Rng::with_seed(1), u32::MAX - 200_000);
        for step in 0..30_000 {
            now = now.wrapping_add(if step % 7_000 == 0 { 50_000 } else { random.u32(..30) });
            let key = random.u64(1..300).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 7;
            model.retain(|&(_, time, _)| now.wrapping_sub(time) < MILLIS);
            if random.u8(..4) > 0 {
                window.part(key).add(key, now, step);
                model.push((key, now, step));
                continue;
            }
            let ours = model.iter().rev().filter(|item| item.0 == key);
            let expected: Vec<_> =
                ours.map(|&(_, time, step)| (MILLIS - now.wrapping_sub(time), step)).collect();
            assert!(window.part(key).bound(key) as usize >= expected.len());
            let (mut seen, removed) = (Vec::new(), random.u32(..5));
            window.part(key).visit(key, now, |left, step| {
                seen.push((left, step));
                if step % 9 == removed { Then::Remove } else { Then::GoOn }
            });
            assert_eq!(seen, expected);
            model.retain(|item| item.0 != key || item.2 % 9 != removed);
            if random.u8(..20) == 0 {
                assert!(window.expire(now) >= model.len());
            }
        }
        assert_eq!(window.expire(now.wrapping_add(MILLIS)), 0);
    }
}
