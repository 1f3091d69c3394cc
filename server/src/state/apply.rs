//! Applies logged operations.

use plaudit_protocol::Kind;

use super::State;
use super::kinds::KindNumber;
use super::likes::{Ballot, Change, MAX_TIME, Record, Status};
use super::tokens::Tokens;
use crate::memory::Names;
use crate::stored::{Action, Event, Op, Stamp, Vote};

/// Operations that go through the phases together: few enough for their working set to stay cached.
const RUN: usize = 4096;

/// The result of one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Voted { count: u32, liked: bool, changed: bool },
    TooManyKinds,
    TooManyNames,
    TooManyTokens,
}

impl Outcome {
    /// As a token remembers it.
    fn pack(self) -> u64 {
        match self {
            Outcome::Voted { count, liked, changed } => {
                u64::from(count) << 2 | u64::from(liked) << 1 | u64::from(changed)
            }
            _ => unreachable!("a refused write keeps no token"),
        }
    }

    fn unpack(packed: u64) -> Self {
        Outcome::Voted {
            count: (packed >> 2) as u32,
            liked: packed & 2 != 0,
            changed: packed & 1 != 0,
        }
    }
}

/// How much an operation adds, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Growth {
    None,
    /// Only a token, which expires.
    Token,
    Data,
}

/// The positions in a run of the operations that carry tokens, with the tokens' serial numbers.
#[derive(Default)]
struct TokenUses {
    firsts: Vec<(usize, u64)>,
    repeats: Vec<(usize, u64)>,
    scratch: Vec<u8>,
}

impl State {
    /// Applies some or all of an entry's operations in order, and appends the outcome of each.
    pub fn apply(&mut self, stamp: Stamp, mut ops: &[Op<'_>], outcomes: &mut Vec<Outcome>) {
        self.stamp = stamp;
        self.tokens.expire(stamp.uptime, 2 * ops.len());
        if let Some(journal) = &mut self.journal {
            journal.ops += ops.len();
        }
        while !ops.is_empty() {
            let start = outcomes.len();
            // A run is admitted whole, so near the limit on names it is a single operation.
            let length = if self.most_names < Names::CAPACITY - 2 * RUN as u32 { RUN } else { 1 };
            let run = ops.split_off(..length.min(ops.len())).unwrap_or_default();
            outcomes.resize(start + run.len(), Outcome::TooManyKinds);
            self.apply_run(run, &mut outcomes[start..]);
        }
    }

    /// What the operation would add to the state if it were applied now.
    pub fn growth(&self, op: &Op<'_>) -> Growth {
        let Op::Vote(vote) = op;
        let key = Tokens::key(vote, &mut Vec::new());
        if key.is_some_and(|key| self.tokens.find(key, self.stamp.uptime).is_some()) {
            return Growth::None;
        }
        let becomes_liked = |old: Record| {
            Record::after_vote(Some(old), vote.liked, vote.at, 0).liked() && !old.liked()
        };
        match self.record(vote.kind, vote.target, vote.user).is_none_or(becomes_liked) {
            true => Growth::Data,
            false if key.is_some() => Growth::Token,
            false => Growth::None,
        }
    }

    fn apply_run(&mut self, ops: &[Op<'_>], outcomes: &mut [Outcome]) {
        let mut ballots = Vec::with_capacity(ops.len());
        let mut uses = TokenUses::default();
        let mut last_kind = (Kind(&[]), 0);
        for (position, Op::Vote(vote)) in ops.iter().enumerate() {
            // Operations that share a kind's name in the entry share it in memory too.
            if !std::ptr::eq(vote.kind.0, last_kind.0.0) || vote.token.is_some() {
                match self.admit(vote, position, &mut uses) {
                    Ok(Some(kind)) => last_kind = (vote.kind, kind),
                    Ok(None) => continue,
                    Err(refusal) => {
                        outcomes[position] = refusal;
                        continue;
                    }
                }
            }
            ballots.push(Ballot::new(vote, last_kind.1, position as u32));
        }
        self.cast(&mut ballots, self.stamp.time.min(MAX_TIME));
        for ballot in &ballots {
            outcomes[ballot.position as usize] = self.conclude(ballot);
        }
        for (position, serial) in uses.firsts {
            self.tokens.set_reply(serial, outcomes[position].pack());
        }
        for (position, serial) in uses.repeats {
            outcomes[position] = Outcome::unpack(self.tokens.get(serial).reply);
        }
    }

    /// Gives the number of the vote's kind, or `None` if the vote repeats a token.
    fn admit(
        &mut self,
        vote: &Vote<'_>,
        position: usize,
        uses: &mut TokenUses,
    ) -> Result<Option<KindNumber>, Outcome> {
        let Stamp { uptime, max_tokens, .. } = self.stamp;
        let key = Tokens::key(vote, &mut uses.scratch);
        if let Some(serial) = key.and_then(|key| self.tokens.find(key, uptime)) {
            uses.repeats.push((position, serial));
            return Ok(None);
        }
        let known = self.kinds.find(vote.kind);
        match known.map(|kind| &self.kinds[kind]) {
            None if self.kinds.is_full() => return Err(Outcome::TooManyKinds),
            Some(names)
                if !(names.users.has_room_for(vote.user)
                    && names.targets.has_room_for(vote.target)) =>
            {
                return Err(Outcome::TooManyNames);
            }
            _ => {}
        }
        if let Some(key) = key {
            let serial = self.tokens.add(key, uptime, max_tokens).ok_or(Outcome::TooManyTokens)?;
            uses.firsts.push((position, serial));
        }
        Ok(Some(known.unwrap_or_else(|| self.add_kind(vote.kind))))
    }

    pub(super) fn add_kind(&mut self, kind: Kind<'_>) -> KindNumber {
        self.shards.add_kind();
        self.kinds.add(kind)
    }

    /// Tells the history and any scan of the ballot's change.
    #[inline(always)]
    fn conclude(&mut self, ballot: &Ballot<'_>) -> Outcome {
        let Ballot { vote, change: change @ Change { pair, old, new }, count, .. } = ballot;
        let (was_liked, liked) = (old.is_some_and(|r| r.liked()), new.is_some_and(|r| r.liked()));
        if let Some(record) = new.filter(|_| old != new) {
            self.most_names = self.most_names.max(pair.user).max(pair.target);
            self.events.push(&Event {
                time: record.updated,
                action: if liked { Action::Like } else { Action::Unlike },
                kind: vote.kind,
                target: vote.target,
                user: vote.user,
                delta: i8::from(liked) - i8::from(was_liked),
                first: liked && old.is_none_or(|old| old.status == Status::NeverLiked),
            });
            if let Some(journal) = &mut self.journal {
                journal.changes.push(*change);
            }
        }
        Outcome::Voted { count: *count, liked, changed: liked != was_liked }
    }
}
