//! Who likes the targets of one kind, as far as one shard holds it.
//!
//! An ordinary target is one timeline in its home shard. A hot one is dealt into a bucket in every
//! shard, holding the likes of that shard's users, so all shards write it at once. Its home then
//! keeps only the sum of the buckets' counts.

use ahash::HashMap;
use roaring::RoaringBitmap;

use crate::memory::{Arena, ById, ByTime, Column, Lists, Relocate, Row};

/// A target turns hot at this many likes. A bitmap of fewer would cost more than their rows.
pub(super) const HOT_LIKES: u32 = 8192;

#[derive(Debug, Default)]
pub struct Targets {
    /// By the list number of a target that is at home here.
    pub timelines: Lists<ByTime>,
    /// Likewise: the users whose records are cancelled or hidden, so that a purge can find them.
    pub uncounted: Lists<ById>,
    /// By the number of each hot target, wherever it is at home.
    buckets: HashMap<u32, Bucket>,
    maybe_hot: Sieve,
    bucket_timelines: Lists<ByTime>,
    vacant_timelines: Vec<u32>,
    /// Of the targets at home here: how many have a count, and the sum of the counts.
    pub liked_targets: u64,
    pub total: u64,
}

#[derive(Debug)]
struct Bucket {
    timeline: u32,
    /// By the users' list numbers, which are dense within the shard.
    likers: RoaringBitmap,
}

/// Rules out most targets for less than a hash costs.
#[derive(Debug, Default)]
struct Sieve(Column<u64>);

impl Sieve {
    const WORDS: u32 = 256;

    fn add(&mut self, target: u32) {
        *self.0.get_mut(target / 64 % Self::WORDS) |= 1 << (target % 64);
    }

    #[inline(always)]
    fn has(&self, target: u32) -> bool {
        self.0.get(target / 64 % Self::WORDS) >> (target % 64) & 1 != 0
    }
}

/// The rows that leave and enter a target's list when one record changes.
#[derive(Clone, Copy, Debug)]
pub struct Swap {
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl Swap {
    /// Returns the change in the list's length.
    #[inline(always)]
    fn apply(self, lists: &mut Lists<ByTime>, arena: &mut Arena, list: u32) -> i32 {
        if let Some(row) = self.new {
            lists.insert(arena, list, row);
        }
        let removed = self.old.is_some_and(|row| lists.remove(arena, list, row));
        i32::from(self.new.is_some()) - i32::from(removed)
    }
}

impl Targets {
    pub fn tables(&mut self) -> [&mut dyn Relocate; 3] {
        [&mut self.timelines, &mut self.uncounted, &mut self.bucket_timelines]
    }

    /// How many records a target at home here has, counted or not.
    pub fn records(&self, list: u32) -> u32 {
        self.count(list).saturating_add(self.uncounted.len(list))
    }

    /// In the target's home: makes sure that a user is among its uncounted ones, or is not.
    #[inline(never)]
    pub fn set_uncounted(&mut self, arena: &mut Arena, list: u32, user: u32, is_uncounted: bool) {
        let row = Row { id: user, value: 0 };
        if !is_uncounted {
            self.uncounted.remove(arena, list, row);
        } else if !self.uncounted.contains(arena, list, row) {
            self.uncounted.insert(arena, list, row);
        }
    }

    #[inline(always)]
    pub fn count(&self, list: u32) -> u32 {
        self.timelines.len(list)
    }

    #[inline(always)]
    pub fn is_hot(&self, list: u32) -> bool {
        self.timelines.is_elsewhere(list)
    }

    /// In the user's shard: changes the bucket if the target is hot, and returns by how much.
    #[inline(always)]
    pub fn swap_in_bucket(
        &mut self,
        arena: &mut Arena,
        target: u32,
        user_list: u32,
        swap: Swap,
    ) -> i32 {
        if !self.maybe_hot.has(target) {
            return 0;
        }
        let Some(bucket) = self.buckets.get_mut(&target) else { return 0 };
        bucket.swap(&mut self.bucket_timelines, arena, user_list, swap)
    }

    /// [`swap_at_home`](Self::swap_at_home) for the usual case: a new like on an ordinary target.
    #[inline(always)]
    pub fn add_at_home(&mut self, arena: &mut Arena, list: u32, like: Row) -> u32 {
        let count = self.timelines.insert(arena, list, like);
        self.recount(count - 1, count);
        count
    }

    /// In the target's home: changes its list, or if it is hot its sum. Returns the new count.
    #[inline(never)]
    pub fn swap_at_home(
        &mut self,
        arena: &mut Arena,
        list: u32,
        swap: Swap,
        in_bucket: i32,
    ) -> u32 {
        let before = self.count(list);
        let after = if self.is_hot(list) {
            self.timelines.set_elsewhere(list, before.wrapping_add_signed(in_bucket));
            self.count(list)
        } else {
            before.wrapping_add_signed(swap.apply(&mut self.timelines, arena, list))
        };
        self.recount(before, after);
        after
    }

    #[inline(always)]
    fn recount(&mut self, before: u32, after: u32) {
        // Wrapping, so that damage lasts only until an audit.
        self.liked_targets =
            self.liked_targets.wrapping_add((after > 0).into()).wrapping_sub((before > 0).into());
        self.total = self.total.wrapping_add(after.into()).wrapping_sub(before.into());
    }

    /// In the target's home: sets the count from its list, or to its buckets' `sum` if it is hot.
    /// Says whether that changed it.
    pub fn correct_count(&mut self, list: u32, sum: u32) -> bool {
        let before = self.count(list);
        if self.is_hot(list) {
            self.timelines.set_elsewhere(list, sum);
        }
        let was_wrong = self.timelines.recount(list) | self.uncounted.recount(list);
        self.recount(before, self.count(list));
        was_wrong || before != self.count(list)
    }

    /// Sets a bucket's length and bitmap from its rows. Gives that length, and whether either was
    /// wrong. Each row is known to have its bit.
    pub fn correct_bucket(
        &mut self,
        arena: &Arena,
        target: u32,
        user_list: impl Fn(u32) -> u32,
    ) -> (u32, bool) {
        let Some(Bucket { timeline, likers }) = self.buckets.get_mut(&target) else {
            return (0, false);
        };
        let (was_wrong, rows) =
            (self.bucket_timelines.recount(*timeline), self.bucket_timelines.len(*timeline));
        if likers.len() == u64::from(rows) {
            return (rows, was_wrong);
        }
        *likers = self
            .bucket_timelines
            .to_vec(arena, *timeline)
            .iter()
            .map(|row| user_list(row.id))
            .collect();
        (rows, true)
    }

    /// Drops the bucket of a target that has no likes left.
    pub fn drop_bucket(&mut self, arena: &mut Arena, target: u32) {
        if let Some(Bucket { timeline, .. }) = self.buckets.remove(&target) {
            self.bucket_timelines.clear(arena, timeline);
            self.vacant_timelines.push(timeline);
        }
    }

    /// In the target's home: adds a stretch of its list. The caller deals a hot target's rows.
    pub fn extend_at_home(&mut self, arena: &mut Arena, list: u32, rows: &[Row]) {
        let before = self.count(list);
        if self.is_hot(list) {
            self.timelines.set_elsewhere(list, before + rows.len() as u32);
        } else {
            self.timelines.extend(arena, list, rows);
        }
        self.recount(before, self.count(list));
    }

    /// In the target's home: marks it hot and gives up its rows.
    pub fn turn_hot(&mut self, arena: &mut Arena, list: u32) -> Vec<Row> {
        let rows = self.timelines.to_vec(arena, list);
        self.timelines.clear(arena, list);
        self.timelines.set_elsewhere(list, rows.len() as u32);
        rows
    }

    /// Adds rows of this shard's users to a hot target's bucket, which is made if it is missing.
    pub fn extend_bucket(
        &mut self,
        arena: &mut Arena,
        target: u32,
        rows: &[Row],
        user_lists: &[u32],
    ) {
        self.maybe_hot.add(target);
        let unused = self.buckets.len() as u32;
        let bucket = self.buckets.entry(target);
        let bucket = bucket.or_insert_with(|| Bucket {
            timeline: self.vacant_timelines.pop().unwrap_or(unused),
            likers: RoaringBitmap::new(),
        });
        bucket.likers.extend(user_lists);
        self.bucket_timelines.extend(arena, bucket.timeline, rows);
    }

    /// This shard's part of a hot target's list.
    pub fn bucket(&self, target: u32) -> Option<(&Lists<ByTime>, u32)> {
        Some((&self.bucket_timelines, self.buckets.get(&target)?.timeline))
    }

    /// In the user's shard: whether the user likes the target, if the target is hot.
    pub fn bucket_has(&self, target: u32, user_list: u32) -> Option<bool> {
        Some(self.buckets.get(&target)?.likers.contains(user_list))
    }
}

impl Bucket {
    #[inline(never)]
    fn swap(
        &mut self,
        lists: &mut Lists<ByTime>,
        arena: &mut Arena,
        user_list: u32,
        swap: Swap,
    ) -> i32 {
        if swap.new.is_some() {
            self.likers.insert(user_list);
        } else {
            self.likers.remove(user_list);
        }
        swap.apply(lists, arena, self.timeline)
    }
}
