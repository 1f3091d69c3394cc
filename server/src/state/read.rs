//! Questions about the state. Asking about something unknown stores nothing.

use plaudit_protocol::{Cursor, Id, Kind};

use super::kinds::KindNumber;
use super::{Record, State};
use crate::memory::{Lookup, Names, Row};

/// Ids that are looked up together, so that their cache misses overlap.
const GROUP: usize = 32;

/// Sorts after every row.
const NEWEST: Row = Row { value: u64::MAX, id: u32::MAX };

/// Whose list a page is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    User,
    Target,
}

#[derive(Debug, Default)]
pub struct Page<'a> {
    pub total: u32,
    pub next: Option<Cursor>,
    rows: Vec<Row>,
    names: Option<&'a Names>,
}

impl<'a> Page<'a> {
    /// Each item's id and time, newest first.
    #[inline]
    pub fn items(&self) -> impl ExactSizeIterator<Item = (Id<'a>, u64)> {
        let name = |number| self.names.map_or(Id::Number(0), |names| names.name(number));
        self.rows.iter().map(move |row| (name(row.id), row.value))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct KindSummary<'a> {
    pub name: Kind<'a>,
    pub targets: u64,
    pub total: u64,
}

/// Finds the numbers of `ids` a group at a time. `likely` hears of each probable number early.
#[inline(always)]
fn look_up(names: &Names, ids: &[Id<'_>], likely: impl Fn(u32), mut found: impl FnMut(&[Lookup])) {
    for ids in ids.chunks(GROUP) {
        let lookups = &mut [Lookup::default(); GROUP][..ids.len()];
        for (lookup, &id) in lookups.iter_mut().zip(ids) {
            *lookup = names.begin(id);
        }
        for lookup in &mut *lookups {
            names.narrow(lookup);
            lookup.number.map(&likely);
        }
        lookups.iter().zip(ids).for_each(|(lookup, &id)| names.approach(*lookup, id));
        lookups.iter_mut().zip(ids).for_each(|(lookup, &id)| names.finish(lookup, id));
        found(lookups);
    }
}

impl State {
    #[inline(always)]
    fn count(&self, kind: KindNumber, target: u32) -> u32 {
        let (_, part, list) = self.shards.home(kind, target);
        part.targets.count(list)
    }

    /// Calls `answer` with each target's count and whether `user`, if any, likes it.
    #[inline(always)]
    pub fn feed(
        &self,
        kind: Kind<'_>,
        user: Option<Id<'_>>,
        targets: &[Id<'_>],
        mut answer: impl FnMut(u32, bool),
    ) {
        let Some(kind) = self.kinds.find(kind) else {
            return targets.iter().for_each(|_| answer(0, false));
        };
        let names = &self.kinds[kind];
        let user = user.and_then(|user| names.users.find(user));
        let user = user.map(|user| self.shards.home(kind, user));
        if let Some((arena, part, list)) = user {
            part.users.prefetch_record(arena, list, Row::default());
        }
        let likely = |target| {
            let (_, home, list) = self.shards.home(kind, target);
            home.targets.timelines.prefetch_head(list);
            if let Some((arena, part, list)) = user
                && part.users.timelines.is_long(list)
            {
                part.users.prefetch_notes(arena, list, target);
            }
        };
        look_up(&names.targets, targets, likely, |lookups| {
            for lookup in lookups {
                let Some(target) = lookup.number else {
                    answer(0, false);
                    continue;
                };
                let liked =
                    user.is_some_and(|(arena, part, list)| part.users.likes(arena, list, target));
                answer(self.count(kind, target), liked);
            }
        });
    }

    /// Calls `answer` with whether each user likes the target.
    pub fn are_likers(
        &self,
        kind: Kind<'_>,
        target: Id<'_>,
        users: &[Id<'_>],
        mut answer: impl FnMut(bool),
    ) {
        let Some((kind, target)) = self.find(kind, Side::Target, target) else {
            return users.iter().for_each(|_| answer(false));
        };
        let likely = |user| {
            let (_, part, list) = self.shards.home(kind, user);
            part.users.prefetch_heads(list);
        };
        let likes = |user| {
            let (arena, part, list) = self.shards.home(kind, user);
            let in_bucket = part.targets.bucket_has(target, list);
            in_bucket.unwrap_or_else(|| part.users.likes(arena, list, target))
        };
        look_up(&self.kinds[kind].users, users, likely, |lookups| {
            lookups.iter().for_each(|lookup| answer(lookup.number.is_some_and(likes)));
        });
    }

    #[inline]
    fn find(&self, kind: Kind<'_>, side: Side, id: Id<'_>) -> Option<(KindNumber, u32)> {
        let kind = self.kinds.find(kind)?;
        Some((kind, self.kinds[kind].of(side).find(id)?))
    }

    pub fn record(&self, kind: Kind<'_>, target: Id<'_>, user: Id<'_>) -> Option<Record> {
        let (kind, target) = self.find(kind, Side::Target, target)?;
        let (arena, part, list) = self.shards.home(kind, self.kinds[kind].users.find(user)?);
        part.users.record(arena, list, target)
    }

    /// Up to `limit` items of a user's or a target's list.
    pub fn page(
        &self,
        kind: Kind<'_>,
        side: Side,
        id: Id<'_>,
        cursor: Cursor,
        limit: usize,
    ) -> Page<'_> {
        let Some((kind, number)) = self.find(kind, side, id) else { return Page::default() };
        let before = match cursor {
            Cursor::Start => NEWEST,
            Cursor::After { time, rank } => Row { value: time, id: rank },
        };
        let (arena, part, list) = self.shards.home(kind, number);
        let (timelines, names) = match side {
            Side::User => (&part.users.timelines, &self.kinds[kind].targets),
            Side::Target => (&part.targets.timelines, &self.kinds[kind].users),
        };
        // One more than asked for tells whether anything follows.
        let mut rows = Vec::with_capacity(limit + 1);
        if timelines.is_elsewhere(list) {
            for shard in &*self.shards {
                if let Some((timelines, list)) =
                    shard.kinds[usize::from(kind)].targets.bucket(number)
                {
                    timelines.page(&shard.arena, list, before, limit + 1, &mut rows);
                }
            }
            // This sort merges the runs that it finds.
            rows.sort_by(|a, b| b.cmp(a));
        } else {
            timelines.page(arena, list, before, limit + 1, &mut rows);
        }
        let more = rows.len() > limit;
        rows.truncate(limit);
        rows.iter().for_each(|row| names.prefetch_name(row.id));
        rows.iter().for_each(|row| names.prefetch_text(row.id));
        let last = rows.last().filter(|_| more);
        let next = last.map(|row| Cursor::After { time: row.value, rank: row.id });
        Page { total: timelines.len(list), next, rows, names: Some(names) }
    }

    /// The kinds, by name.
    pub fn summaries(&self) -> Vec<KindSummary<'_>> {
        let summary = |kind: KindNumber| {
            let parts = || self.shards.iter().map(|shard| &shard.kinds[usize::from(kind)].targets);
            KindSummary {
                name: Kind(&self.kinds[kind].name),
                targets: parts().map(|part| part.liked_targets).sum(),
                total: parts().map(|part| part.total).sum(),
            }
        };
        self.kinds.by_name().map(summary).collect()
    }
}
