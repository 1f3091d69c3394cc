//! Which votes would make new likes if they were applied now, for the rules to go by.

use std::collections::{HashMap, HashSet};

use plaudit_protocol::Id;

use super::apply::is_banned;
use super::expiring::Key;
use super::{KindType, Record, State, tokens};
use crate::stored::{Op, Vote};

/// What a series of votes would have done so far.
#[derive(Debug, Default)]
pub struct Forecast<'a> {
    /// By kind, target and user.
    records: HashMap<(&'a [u8], Id<'a>, Id<'a>), Record>,
    tokens: HashSet<Key>,
}

impl<'a> Forecast<'a> {
    /// Adds a vote to the series, and says whether it would be a new like.
    pub fn add(&mut self, state: &State, vote: &Vote<'a>, now: u64) -> bool {
        let token = token_of(vote);
        if state.ignores(vote, token) || token.is_some_and(|token| !self.tokens.insert(token)) {
            return false;
        }
        let (Vote { kind, target, user, .. }, records) = (*vote, &mut self.records);
        let key = (kind.0, target, user);
        let old = records.get(&key).copied().or_else(|| state.record(kind, target, user));
        records.insert(key, Record::after_vote(old, vote, now, false));
        Record::is_new_like(old, vote)
    }
}

fn token_of(vote: &Vote<'_>) -> Option<Key> {
    tokens::key(&Op::Vote(*vote), &mut Vec::new())
}

impl State {
    /// Whether the vote by itself would be a new like.
    pub fn makes_new_like(&self, vote: &Vote<'_>) -> bool {
        Record::is_new_like(self.record(vote.kind, vote.target, vote.user), vote)
            && !self.ignores(vote, token_of(vote))
    }

    /// Whether the vote would be refused, or answered from its token.
    fn ignores(&self, vote: &Vote<'_>, token: Option<Key>) -> bool {
        is_banned(vote, self.standing(vote.user))
            || self.kind_type(vote.kind).is_some_and(|kind_type| kind_type != KindType::Likes)
            || token.is_some_and(|token| self.find_token(token).is_some())
    }
}
