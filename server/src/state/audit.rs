//! Checks everything that is derived against the records, and repairs it from them.
//!
//! Each check is of one row at one instant, so writes between slices raise no false alarm. First
//! each record must have its rows; then each row must have its record.

use std::collections::BTreeSet;

use super::kinds::KindNumber;
use super::likes::{Change, Pair, Record, Status};
use super::read::NEWEST;
use super::shards::Shards;
use super::{KindType, Side, State};
use crate::memory::{Column, Row};

/// Rows per slice: about a quarter of a millisecond.
const SLICE: usize = 512;

/// The users and the targets of one kind that changed since they were last audited, a bit each.
#[derive(Debug, Default)]
pub struct Unaudited {
    waiting: [Column<u64>; 2],
    /// Those that the running audit has taken on. A snapshot has to keep them until it is through.
    taken: [Column<u64>; 2],
}

impl Unaudited {
    #[inline(always)]
    pub fn mark(&mut self, pair: Pair) {
        for (bits, number) in self.waiting.iter_mut().zip([pair.user, pair.target]) {
            *bits.get_mut(number / 64) |= 1 << (number % 64);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, pair: Pair) {
        self.waiting[0].prefetch(pair.user / 64);
        self.waiting[1].prefetch(pair.target / 64);
    }

    /// The marks of 64 users, and of 64 targets.
    pub fn word(&self, word: u32) -> [u64; 2] {
        [0, 1].map(|side| self.waiting[side].get(word) | self.taken[side].get(word))
    }

    pub fn load_word(&mut self, word: u32, marks: [u64; 2]) {
        self.waiting.iter_mut().zip(marks).for_each(|(bits, marks)| *bits.get_mut(word) = marks);
    }

    /// How many numbers from this one on are known not to be taken on.
    fn gap(&self, side: Side, number: u32) -> u32 {
        (self.taken[side as usize].get(number / 64) >> (number % 64))
            .trailing_zeros()
            .min(64 - number % 64)
    }
}

/// What a kind's totals should be, as far as a full audit has summed its targets.
#[derive(Debug)]
pub struct Sums {
    kind: KindNumber,
    /// The targets that are still to be summed.
    ahead: std::ops::Range<u32>,
    /// For each shard: the targets with a count, and the sum of the counts.
    shards: Vec<[u64; 2]>,
}

impl Sums {
    fn add(&mut self, shards: &Shards, target: u32, before: u32, after: u32) {
        let [targets, total] = &mut self.shards[shards.place(target).shard as usize];
        *targets = targets.wrapping_add((after > 0).into()).wrapping_sub((before > 0).into());
        *total = total.wrapping_add(after.into()).wrapping_sub(before.into());
    }

    #[inline(never)]
    pub fn follow(&mut self, shards: &Shards, pair: Pair, count: u32, delta: i8) {
        if pair.kind == self.kind && !self.ahead.contains(&pair.target) {
            self.add(shards, pair.target, count.wrapping_add_signed((-delta).into()), count);
        }
    }
}

/// One audit. Only one may run at a time.
#[derive(Debug, Default)]
pub struct Audit {
    is_full: bool,
    kind: KindNumber,
    pass: Option<Pass>,
    /// Targets.
    pub checked: u64,
    /// Targets, and with `None` kinds' totals.
    repaired: BTreeSet<(KindNumber, Option<u32>)>,
    /// Repairs in words, until the owner takes them.
    pub reports: Vec<String>,
}

/// A walk through one side of one kind.
#[derive(Debug)]
struct Pass {
    side: Side,
    numbers: std::ops::Range<u32>,
    step: Step,
}

/// A place within one user or target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Start,
    /// From this target among a user's records, or this user among a target's uncounted ones.
    ById(u32),
    /// Before this row of a timeline.
    ByTime(Row),
}

impl Audit {
    pub fn new(is_full: bool) -> Self {
        Self { is_full, ..Self::default() }
    }

    pub fn repaired(&self) -> u64 {
        self.repaired.len() as u64
    }

    /// Starts again as a full audit, keeping the repairs so far.
    pub fn widen(&mut self) {
        (self.is_full, self.kind, self.checked) = (true, 0, 0);
    }

    /// Does one slice, and says whether the audit is complete.
    pub fn advance(&mut self, state: &mut State) -> bool {
        let mut work = 0;
        while self.kind < state.kinds.len() {
            if work >= SLICE {
                return false;
            }
            let names = &mut state.kinds[self.kind];
            if names.kind_type != KindType::Likes {
                (self.kind, self.pass, state.audit_sums) = (self.kind + 1, None, None);
                continue;
            }
            let mut pass = self.pass.take().unwrap_or_else(|| {
                names.unaudited.taken = std::mem::take(&mut names.unaudited.waiting);
                Pass { side: Side::User, numbers: 0..names.users.len(), step: Step::Start }
            });
            let number = pass.numbers.start;
            if pass.numbers.is_empty() {
                self.pass = self.after(state, pass);
                continue;
            }
            let gap = if self.is_full { 0 } else { names.unaudited.gap(pass.side, number) };
            let next = match pass.side {
                _ if gap > 0 || !names.of(pass.side).has(number) => None,
                Side::User => self.check_user(state, number, pass.step, &mut work),
                Side::Target => self.check_target(state, number, pass.step, &mut work),
            };
            work += 1;
            pass.step = next.unwrap_or(Step::Start);
            if next.is_none() {
                pass.numbers.start = number.saturating_add(gap.max(1));
                if let Some(sums) = &mut state.audit_sums {
                    let (_, part, list) = state.shards.home(self.kind, number);
                    sums.add(&state.shards, number, 0, part.targets.count(list));
                    sums.ahead.start = number + 1;
                }
            }
            self.pass = Some(pass);
        }
        true
    }

    /// The pass that follows one that is over, within its kind.
    fn after(&mut self, state: &mut State, pass: Pass) -> Option<Pass> {
        let kind = self.kind;
        if pass.side == Side::User {
            let numbers = 0..state.kinds[kind].targets.len();
            let shards = vec![[0; 2]; state.shards.len()];
            state.audit_sums = self.is_full.then(|| Sums { kind, ahead: numbers.clone(), shards });
            return Some(Pass { side: Side::Target, numbers, ..pass });
        }
        for (shard, sums) in
            state.audit_sums.take().into_iter().flat_map(|sums| sums.shards).enumerate()
        {
            let targets = &mut state.shards[shard].part(kind).1.targets;
            if [targets.liked_targets, targets.total] != sums {
                [targets.liked_targets, targets.total] = sums;
                self.report(state, None, "its totals were wrong");
            }
        }
        state.kinds[kind].unaudited.taken = Default::default();
        self.kind += 1;
        None
    }

    fn report(&mut self, state: &mut State, target: Option<u32>, fault: &str) {
        // A snapshot under way may have copied the fault.
        state.upset_scan();
        if self.repaired.insert((self.kind, target)) {
            let names = &state.kinds[self.kind];
            let known = target.filter(|&target| names.targets.has(target));
            let target = known
                .map(|target| format!(", target {:?}", names.targets.name(target).to_string()));
            let kind = plaudit_protocol::Kind(&names.name);
            self.reports.push(format!("kind {kind}{}: {fault}", target.unwrap_or_default()));
        }
    }

    fn check_user(
        &mut self,
        state: &mut State,
        user: u32,
        step: Step,
        work: &mut usize,
    ) -> Option<Step> {
        let kind = self.kind;
        let (arena, part, list) = state.shards.home(kind, user);
        // A short timeline is the records themselves.
        let is_long = part.users.timelines.is_long(list);
        if let Step::ByTime(before) = step {
            let rows = state.rows(kind, Side::User, user, before, SLICE);
            *work += rows.len();
            for &row in &rows {
                let record = state.shards.record(Pair { kind, user, target: row.id });
                if Record::liked_at(record) != Some(row.value) {
                    let (arena, part, list) = state.shards.home_mut(kind, user);
                    part.users.timelines.remove(arena, list, row);
                    self.report(state, Some(row.id), "a user's list had a like without a record");
                }
            }
            return following(&rows, before);
        }
        let (records, next) =
            part.users.records(arena, list, if let Step::ById(from) = step { from } else { 0 });
        *work += records.len();
        for (target, record) in records {
            let (arena, part, list) = state.shards.home_mut(kind, user);
            if let Some(like) =
                Record::liked_at(Some(record)).map(|value| Row { value, id: target })
                && is_long
                && !part.users.timelines.contains(arena, list, like)
            {
                part.users.timelines.insert(arena, list, like);
                self.report(state, Some(target), "a user's list lacked a like");
            }
            self.complete(state, Pair { kind, user, target }, record);
        }
        let (_, part, list) = state.shards.home_mut(kind, user);
        if next.is_none() && part.users.timelines.recount(list) {
            self.report(state, None, "the length of a user's list was wrong");
        }
        next.map(Step::ById).or(is_long.then_some(Step::ByTime(NEWEST)))
    }

    /// Gives the target whatever it lacks of a record.
    fn complete(&mut self, state: &mut State, pair: Pair, record: Record) {
        if !state.shards.is_projected(pair, record) {
            state.shards.project(&Change { pair, old: Some(record), new: None });
            state.shards.project(&Change { pair, old: None, new: Some(record) });
            self.report(state, Some(pair.target), "it lacked a user's record");
        }
    }

    fn check_target(
        &mut self,
        state: &mut State,
        target: u32,
        step: Step,
        work: &mut usize,
    ) -> Option<Step> {
        let kind = self.kind;
        let (arena, part, list) = state.shards.home(kind, target);
        let (rows, status, next) = if let Step::ById(from) = step {
            let mut rows = Vec::new();
            let next = part.targets.uncounted.stretch(arena, list, from, &mut rows);
            (rows, Status::Cancelled, next.map(Step::ById))
        } else {
            let before = if let Step::ByTime(before) = step { before } else { NEWEST };
            let rows = state.rows(kind, Side::Target, target, before, SLICE);
            let next = following(&rows, before).unwrap_or(Step::ById(0));
            (rows, Status::Liked, Some(next))
        };
        *work += rows.len();
        for row in rows {
            let pair = Pair { kind, user: row.id, target };
            let (record, listed) =
                (state.shards.record(pair), Record { status, created: 0, updated: row.value });
            if record.is_none() || Record::counted_at(record) != Record::counted_at(Some(listed)) {
                state.shards.project(&Change { pair, old: Some(listed), new: None });
                self.report(state, Some(target), "it listed a like without a record");
                record.inspect(|&record| self.complete(state, pair, record));
            }
        }
        if next.is_none() {
            self.checked += 1;
            if state.shards.recount(kind, target) {
                self.report(state, Some(target), "its count or a bitmap was wrong");
            }
        }
        next
    }
}

/// Where a walk through a timeline goes on after these rows. It ends even if they are out of order.
fn following(rows: &[Row], before: Row) -> Option<Step> {
    rows.last()
        .filter(|&&last| rows.len() == SLICE && last < before)
        .map(|&last| Step::ByTime(last))
}
