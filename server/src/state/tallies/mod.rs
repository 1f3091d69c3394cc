//! Counters and views. Each target's number and sketch live whole in its shard.

mod apply;
mod sketch;

use std::collections::BTreeMap;

pub use apply::TallyChange;
pub use sketch::{Coupon, Dense, SPARSE_COUPONS};

use crate::memory::{Arena, ById, Column, Lists, Row};

/// In place of a value that needs more than 32 bits.
const LARGE: i32 = i32::MIN;

/// One shard's part of a kind of counters or views.
#[derive(Debug, Default)]
pub struct Tallies {
    values: Column<i32>,
    large_values: BTreeMap<u32, i64>,
    /// A sparse sketch's coupons. A dense one's list is elsewhere, with its index as the length.
    pub coupons: Lists<ById>,
    dense: Vec<Dense>,
    vacant_dense: Vec<u32>,
    /// How many values are not zero, and their sum.
    pub nonzero: u64,
    pub total: i128,
}

impl Tallies {
    #[inline(always)]
    pub fn prefetch(&self, list: u32) {
        self.values.prefetch(list);
    }

    #[inline(always)]
    pub fn value(&self, list: u32) -> i64 {
        match self.values.get(list) {
            LARGE => self.large_values.get(&list).copied().unwrap_or_default(),
            small => small.into(),
        }
    }

    /// Returns the old value.
    #[inline(always)]
    pub fn set(&mut self, list: u32, value: i64) -> i64 {
        let (old, small) = (self.value(list), i32::try_from(value).unwrap_or(LARGE));
        if std::mem::replace(self.values.get_mut(list), small) == LARGE {
            self.large_values.remove(&list);
        }
        if small == LARGE {
            self.large_values.insert(list, value);
        }
        self.nonzero = self.nonzero + u64::from(value != 0) - u64::from(old != 0);
        self.total += i128::from(value) - i128::from(old);
        old
    }

    #[inline]
    pub fn dense(&self, list: u32) -> Option<&Dense> {
        self.coupons.is_elsewhere(list).then(|| &self.dense[self.coupons.len(list) as usize])
    }

    /// A sparse sketch's coupons hardly ever collide, so their number is its estimate.
    #[inline]
    pub fn uniques(&self, list: u32) -> u64 {
        self.dense(list).map_or(self.coupons.len(list).into(), Dense::estimate)
    }

    /// Whether adding the coupon would take no memory.
    #[inline]
    pub fn has_room_for(&self, arena: &Arena, list: u32, coupon: Coupon) -> bool {
        let mut is_there = self.coupons.is_elsewhere(list);
        self.coupons.search(arena, list, coupon.0, |_| is_there = true);
        is_there
    }

    /// Returns what this adds to the sketch's fingerprint.
    #[inline]
    pub fn add(&mut self, arena: &mut Arena, list: u32, coupon: Coupon) -> u64 {
        if coupon == Coupon::CLEAR {
            let before = self.fingerprint(arena, list);
            self.clear_sketch(arena, list);
            return before.wrapping_neg();
        }
        if self.coupons.is_elsewhere(list) {
            return self.dense[self.coupons.len(list) as usize].add(coupon);
        }
        if self.has_room_for(arena, list, coupon) {
            return 0;
        }
        if coupon != Coupon::MAKE_DENSE && self.coupons.len(list) < SPARSE_COUPONS {
            self.coupons.insert(arena, list, Row { id: coupon.0, value: 0 });
            return coupon.mixed();
        }
        let (before, mut dense) = (self.fingerprint(arena, list), Dense::default());
        self.coupons.to_vec(arena, list).iter().for_each(|row| dense.raise(Coupon(row.id)));
        dense.raise(coupon);
        self.set_dense(arena, list, dense.settled());
        self.fingerprint(arena, list).wrapping_sub(before)
    }

    fn clear_sketch(&mut self, arena: &mut Arena, list: u32) {
        if self.coupons.is_elsewhere(list) {
            self.vacant_dense.push(self.coupons.len(list));
            self.dense[self.coupons.len(list) as usize].discard();
        }
        // A counter has no list, and must not be given one.
        if self.coupons.is_elsewhere(list) || self.coupons.len(list) > 0 {
            self.coupons.clear(arena, list);
        }
    }

    pub fn set_dense(&mut self, arena: &mut Arena, list: u32, dense: Dense) {
        self.clear_sketch(arena, list);
        let place = self.vacant_dense.pop().unwrap_or(self.dense.len() as u32);
        self.coupons.set_elsewhere(list, place);
        match self.dense.get_mut(place as usize) {
            Some(vacant) => *vacant = dense,
            None => self.dense.push(dense),
        }
    }

    /// A sketch as it is exported: its registers, or its coupons in order.
    pub fn sketch(&self, arena: &Arena, list: u32) -> Vec<u8> {
        let coupons = self.coupons.first_rows(arena, list, 0, usize::MAX);
        let sparse = coupons.iter().flat_map(|row| row.id.to_le_bytes());
        self.dense(list).map_or_else(|| sparse.collect(), |dense| dense.bytes().to_vec())
    }

    /// A number that depends only on what the target's sketch holds.
    pub fn fingerprint(&self, arena: &Arena, list: u32) -> u64 {
        let coupons =
            self.coupons.to_vec(arena, list).into_iter().map(|row| Coupon(row.id).mixed());
        self.dense(list).map_or(coupons.fold(0, u64::wrapping_add), Dense::fingerprint)
    }
}
