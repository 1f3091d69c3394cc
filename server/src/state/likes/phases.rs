//! Applies a run of votes in phases, each parallel over shards: names, users, targets.

use super::targets::{HOT_LIKES, Swap};
use super::{Change, Pair, Record};
use crate::memory::{Lookup, Row};
use crate::state::State;
use crate::state::kinds::{KindNumber, Kinds};
use crate::state::shards::{Place, Shard, Shards};
use crate::stored::Vote;

/// How many votes ahead memory is prefetched: enough to hide a miss, few enough to stay cached.
const AHEAD: usize = 8;

/// One vote on its way through the phases.
#[derive(Debug)]
pub struct Ballot<'a> {
    pub vote: &'a Vote<'a>,
    /// The vote's position in its run.
    pub position: u32,
    pub change: Change,
    /// The target's count just after this vote.
    pub count: u32,
    lookups: [Lookup; 2],
    user: Place,
    target: Place,
    in_bucket: i32,
}

impl<'a> Ballot<'a> {
    #[inline(always)]
    pub fn new(vote: &'a Vote<'a>, kind: KindNumber, position: u32) -> Self {
        Self {
            vote,
            position,
            change: Change { pair: Pair { kind, ..Pair::default() }, ..Change::default() },
            count: 0,
            lookups: Default::default(),
            user: Place::default(),
            target: Place::default(),
            in_bucket: 0,
        }
    }
}

impl Change {
    /// What the change does to the target's list, if anything.
    #[inline(always)]
    fn swap(&self) -> Option<Swap> {
        let row = |record| Record::liked_at(record).map(|value| Row { value, id: self.pair.user });
        Some(Swap { old: row(self.old), new: row(self.new) }).filter(|swap| swap.old != swap.new)
    }
}

impl State {
    /// Fills in each ballot's change and count, as if the votes were cast one after another.
    pub(in crate::state) fn cast(&mut self, ballots: &mut [Ballot<'_>], now: u64) {
        let Self { kinds, shards, .. } = self;
        shards.share(ballots, |ballots| look_up(kinds, ballots));
        for ballot in &mut *ballots {
            let pair = &mut ballot.change.pair;
            let names = &mut kinds[pair.kind];
            pair.user = names.users.intern(ballot.lookups[0], ballot.vote.user);
            pair.target = names.targets.intern(ballot.lookups[1], ballot.vote.target);
            (ballot.user, ballot.target) = (shards.place(pair.user), shards.place(pair.target));
        }
        shards.phase(ballots, |b| b.user.shard, |shard, ballots| change_users(shard, ballots, now));
        shards.phase(ballots, |b| b.target.shard, |shard, ballots| change_targets(shard, ballots));
        for Ballot { change: Change { pair, .. }, count, .. } in &*ballots {
            shards.deal_if_hot(pair.kind, pair.target, *count);
        }
    }
}

fn look_up(kinds: &Kinds, ballots: &mut [Ballot<'_>]) {
    for group in ballots.chunks_mut(4 * AHEAD) {
        for Ballot { vote, change, lookups, .. } in &mut *group {
            let names = &kinds[change.pair.kind];
            *lookups = [names.users.begin(vote.user), names.targets.begin(vote.target)];
        }
        for Ballot { change, lookups, .. } in &mut *group {
            let names = &kinds[change.pair.kind];
            names.users.narrow(&mut lookups[0]);
            names.targets.narrow(&mut lookups[1]);
        }
        for Ballot { vote, change, lookups, .. } in &*group {
            let names = &kinds[change.pair.kind];
            names.users.approach(lookups[0], vote.user);
            names.targets.approach(lookups[1], vote.target);
        }
        for Ballot { vote, change, lookups, .. } in &mut *group {
            let names = &kinds[change.pair.kind];
            names.users.finish(&mut lookups[0], vote.user);
            names.targets.finish(&mut lookups[1], vote.target);
        }
    }
}

/// Runs three steps over the ballots, the first two ahead of the last so that they can prefetch.
#[inline(always)]
fn pipeline(
    shard: &mut Shard,
    ballots: &mut [&mut Ballot<'_>],
    far: impl Fn(&mut Shard, &Ballot<'_>),
    near: impl Fn(&mut Shard, &Ballot<'_>),
    work: impl Fn(&mut Shard, &mut Ballot<'_>),
) {
    ballots.iter().take(2 * AHEAD).for_each(|ballot| far(shard, ballot));
    ballots.iter().take(AHEAD).for_each(|ballot| near(shard, ballot));
    for position in 0..ballots.len() {
        if let Some(ballot) = ballots.get(position + 2 * AHEAD) {
            far(shard, ballot);
        }
        if let Some(ballot) = ballots.get(position + AHEAD) {
            near(shard, ballot);
        }
        work(shard, ballots[position]);
    }
}

#[inline(never)]
fn change_users(shard: &mut Shard, ballots: &mut [&mut Ballot<'_>], now: u64) {
    pipeline(
        shard,
        ballots,
        |shard, ballot| {
            shard.part(ballot.change.pair.kind).1.users.prefetch_heads(ballot.user.list)
        },
        |shard, Ballot { vote, change: Change { pair, .. }, user, .. }| {
            let (arena, part) = shard.part(pair.kind);
            let like = Row { value: vote.at.unwrap_or(now), id: pair.target };
            part.users.prefetch_record(arena, user.list, like);
        },
        |shard, Ballot { vote, change, user, in_bucket, .. }| {
            let (arena, part) = shard.part(change.pair.kind);
            change.old = part.users.record(arena, user.list, change.pair.target);
            change.new = Some(Record::after_vote(change.old, vote.liked, vote.at, now));
            *in_bucket = shard.change_user(user.list, change);
        },
    );
}

#[inline(never)]
fn change_targets(shard: &mut Shard, ballots: &mut [&mut Ballot<'_>]) {
    pipeline(
        shard,
        ballots,
        |shard, Ballot { change, target, .. }| {
            shard.part(change.pair.kind).1.targets.timelines.prefetch_head(target.list);
        },
        |shard, Ballot { change, target, .. }| {
            if let Some(row) = change.swap().and_then(|swap| swap.old.or(swap.new)) {
                let (arena, part) = shard.part(change.pair.kind);
                part.targets.timelines.prefetch_rows(arena, target.list, row, false);
            }
        },
        |shard, ballot| {
            ballot.count =
                shard.change_target(ballot.target.list, &ballot.change, ballot.in_bucket);
        },
    );
}

impl Shard {
    /// The half of a change that falls to the user's shard. Returns the change in a bucket's count.
    #[inline(always)]
    fn change_user(&mut self, list: u32, change: &Change) -> i32 {
        let (arena, part) = self.part(change.pair.kind);
        part.users.replace(arena, list, change.pair.target, change.old, change.new);
        let in_bucket = |swap| part.targets.swap_in_bucket(arena, change.pair.target, list, swap);
        change.swap().map_or(0, in_bucket)
    }

    /// The half that falls to the target's shard. Returns the target's count.
    #[inline(always)]
    fn change_target(&mut self, list: u32, change: &Change, in_bucket: i32) -> u32 {
        let (arena, part) = self.part(change.pair.kind);
        match change.swap() {
            Some(swap) => part.targets.swap_at_home(arena, list, swap, in_bucket),
            None => part.targets.count(list),
        }
    }
}

impl Shards {
    /// Makes one change by itself. The rows of `change.old` need not all be there.
    pub(in crate::state) fn change(&mut self, change: &Change) {
        let Pair { kind, user, target } = change.pair;
        let (user, place) = (self.place(user), self.place(target));
        let in_bucket = self[user.shard as usize].change_user(user.list, change);
        let count = self[place.shard as usize].change_target(place.list, change, in_bucket);
        self.deal_if_hot(kind, target, count);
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
    fn deal_if_hot(&mut self, kind: KindNumber, target: u32, count: u32) {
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
