//! A fingerprint of the records: the sum of their hashes, so their order does not matter.

use std::fmt;

use siphasher::sip128::SipHasher13;

use super::likes::{Change, Pair};
use super::{Journal, Record, Scan, State};
use crate::stored::Put;

/// Records per slice: about a tenth of a millisecond.
const SLICE: usize = 2048;

#[derive(Debug)]
pub struct Digest {
    sum: u128,
    /// The first pair that is not summed yet.
    next: Pair,
    /// Each kind's users at the start. Later ones are known wholly from the journal.
    users: Vec<u32>,
    scratch: Vec<u8>,
}

impl Digest {
    pub fn new(state: &State) -> Self {
        let users = (0..state.kinds.len()).map(|kind| state.kinds[kind].users.len()).collect();
        Self { sum: 0, next: Pair::default(), users, scratch: Vec::new() }
    }

    /// The digest of a state that nothing is changing.
    pub fn of(state: &State) -> Self {
        let mut digest = Self::new(state);
        while !digest.advance(state, &Journal::default()) {}
        digest
    }

    fn hash(&mut self, state: &State, pair: Pair, record: Option<Record>) -> u128 {
        let Some(record) = record else { return 0 };
        let (names, bytes) = (&state.kinds[pair.kind], &mut self.scratch);
        bytes.clear();
        bytes.put_text(&names.name);
        bytes.put_id(names.targets.name(pair.target));
        bytes.put_id(names.users.name(pair.user));
        bytes.push(record.liked().into());
        bytes.put_uint(record.created, 8);
        bytes.put_uint(record.updated, 8);
        SipHasher13::new().hash(bytes).as_u128()
    }

    fn is_ahead(&self, pair: Pair) -> bool {
        pair >= self.next && self.users.get(usize::from(pair.kind)).is_some_and(|&n| pair.user < n)
    }
}

impl Scan for Digest {
    fn advance(&mut self, state: &State, journal: &Journal) -> bool {
        for &Change { pair, old, new } in &journal.changes {
            if !self.is_ahead(pair) {
                let step = self.hash(state, pair, new).wrapping_sub(self.hash(state, pair, old));
                self.sum = self.sum.wrapping_add(step);
            }
        }
        let mut work = 0;
        while usize::from(self.next.kind) < self.users.len() {
            let Pair { kind, user, target } = self.next;
            if work >= SLICE + journal.ops {
                return false;
            }
            if !self.is_ahead(self.next) {
                self.next = Pair { kind: kind + 1, user: 0, target: 0 };
                continue;
            }
            let (arena, part, list) = state.shards.home(kind, user);
            let (records, next) = part.users.records(arena, list, target);
            records.iter().for_each(|(target, _)| state.kinds[kind].targets.prefetch_name(*target));
            work += 1 + records.len();
            for (target, record) in records {
                let hash = self.hash(state, Pair { kind, user, target }, Some(record));
                self.sum = self.sum.wrapping_add(hash);
            }
            self.next = match next {
                Some(target) => Pair { kind, user, target },
                None => Pair { kind, user: user + 1, target: 0 },
            };
        }
        true
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.sum)
    }
}
