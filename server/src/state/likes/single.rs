//! Work on one record or one target, across the shards that hold its parts.

use super::targets::HOT_LIKES;
use super::{Change, Pair, Record};
use crate::memory::Row;
use crate::state::kinds::KindNumber;
use crate::state::shards::{Place, Shards};

impl Shards {
    pub(in crate::state) fn record(&self, pair: Pair) -> Option<Record> {
        let (arena, part, list) = self.home(pair.kind, pair.user);
        part.users.record(arena, list, pair.target)
    }

    /// Makes one change by itself, and gives the target's count. The rows of `change.old` need not
    /// all be there.
    pub(in crate::state) fn change(&mut self, change: &Change) -> u32 {
        let (arena, part, list) = self.home_mut(change.pair.kind, change.pair.user);
        part.users.replace(arena, list, change.pair.target, change.old, change.new);
        self.project(change)
    }

    /// The target's part of a [`change`](Self::change).
    pub(in crate::state) fn project(&mut self, change: &Change) -> u32 {
        let Pair { kind, user, target } = change.pair;
        let (arena, part, list) = self.home_mut(kind, user);
        let in_bucket = part.change_bucket(arena, list, change);
        let (arena, part, list) = self.home_mut(kind, target);
        let count = part.change_home(arena, list, change, in_bucket);
        self.deal_if_hot(kind, target, count);
        count
    }

    /// Whether the target has all that it should of this record.
    pub(in crate::state) fn is_projected(
        &self,
        Pair { kind, user, target }: Pair,
        record: Record,
    ) -> bool {
        let (arena, part, list) = self.home(kind, target);
        let Some(value) = Record::counted_at(Some(record)) else {
            return part.targets.uncounted.contains(arena, list, Row { id: user, value: 0 });
        };
        let row = Row { id: user, value };
        if !part.targets.is_hot(list) {
            return part.targets.timelines.contains(arena, list, row);
        }
        let (arena, part, list) = self.home(kind, user);
        part.targets.bucket_has(target, list) == Some(true)
            && part
                .targets
                .bucket(target)
                .is_some_and(|(lists, list)| lists.contains(arena, list, row))
    }

    /// Sets a target's count and bitmaps from its rows, and says whether any was wrong.
    pub(in crate::state) fn recount(&mut self, kind: KindNumber, target: u32) -> bool {
        let (_, part, list) = self.home(kind, target);
        let (is_hot, shards) = (part.targets.is_hot(list), self.len() as u32);
        let (mut sum, mut was_wrong) = (0, false);
        for (arena, part) in self.iter_mut().take_while(|_| is_hot).map(|shard| shard.part(kind)) {
            let (rows, is_wrong) = part.targets.correct_bucket(arena, target, |user| user / shards);
            (sum, was_wrong) = (sum + rows, was_wrong | is_wrong);
        }
        self.home_mut(kind, target).1.targets.correct_count(list, sum) | was_wrong
    }

    /// Makes a target without likes an ordinary one.
    pub(in crate::state) fn cool(&mut self, kind: KindNumber, target: u32) {
        let (arena, part, list) = self.home_mut(kind, target);
        if part.targets.is_hot(list) {
            part.targets.timelines.clear(arena, list);
            for (arena, part) in self.iter_mut().map(|shard| shard.part(kind)) {
                part.targets.drop_bucket(arena, target);
            }
        }
    }

    /// Adds a stretch of a target's list from a snapshot.
    pub(in crate::state) fn load_likers(&mut self, kind: KindNumber, target: u32, rows: &[Row]) {
        let (arena, part, list) = self.home_mut(kind, target);
        part.targets.extend_at_home(arena, list, rows);
        if part.targets.is_hot(list) {
            self.deal(kind, target, rows);
        } else {
            let count = part.targets.count(list);
            self.deal_if_hot(kind, target, count);
        }
    }

    #[inline(always)]
    pub(super) fn deal_if_hot(&mut self, kind: KindNumber, target: u32, count: u32) {
        if count >= HOT_LIKES {
            let (arena, part, list) = self.home_mut(kind, target);
            if !part.targets.is_hot(list) {
                let rows = part.targets.turn_hot(arena, list);
                self.deal(kind, target, &rows);
            }
        }
    }

    #[inline(never)]
    fn deal(&mut self, kind: KindNumber, target: u32, rows: &[Row]) {
        let mut hands = vec![(Vec::new(), Vec::new()); self.len()];
        for &row in rows {
            let Place { shard, list } = self.place(row.id);
            let (rows, user_lists) = &mut hands[shard as usize];
            rows.push(row);
            user_lists.push(list);
        }
        for (shard, (rows, user_lists)) in self.iter_mut().zip(hands) {
            let (arena, part) = shard.part(kind);
            part.targets.extend_bucket(arena, target, &rows, &user_lists);
        }
    }
}
