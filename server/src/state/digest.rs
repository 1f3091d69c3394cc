//! A fingerprint of the data: the sum of its parts' hashes, so their order does not matter.

use std::fmt;

use plaudit_protocol::Id;
use siphasher::sip128::SipHasher13;

use super::kinds::{KindNames, KindNumber};
use super::likes::{Change, Pair};
use super::moderation::standing_of;
use super::tallies::{SPARSE_COUPONS, TallyChange};
use super::{Journal, KindType, Record, Scan, Side, State};
use crate::stored::Put;

/// Records per slice: about a tenth of a millisecond.
const SLICE: usize = 2048;

#[derive(Debug)]
pub struct Digest {
    /// By kind, so that one which is purged can be dropped.
    sums: Vec<Sums>,
    /// The first pair that is not summed yet. In a kind of tallies, `user` stands for the target.
    next: Pair,
    /// Each kind's users, or its tallies' targets, at the start. Later ones are known wholly from the journal.
    users: Vec<u32>,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    rows: u128,
    sketches: u64,
}

impl Sums {
    fn add(&mut self, other: Sums) {
        self.rows = self.rows.wrapping_add(other.rows);
        self.sketches = self.sketches.wrapping_add(other.sketches);
    }
}

impl Digest {
    pub fn new(state: &State) -> Self {
        let users = (0..state.kinds.len()).map(|kind| state.kinds[kind].owners().len()).collect();
        Self { sums: Vec::new(), next: Pair::default(), users, scratch: Vec::new() }
    }

    /// The digest of a state that nothing is changing.
    pub fn of(state: &State) -> Self {
        let mut digest = Self::new(state);
        while !digest.advance(state, &Journal::default()) {}
        digest
    }

    fn hash(
        &mut self,
        names: &KindNames,
        [target, user]: [Id<'_>; 2],
        record: Option<Record>,
    ) -> u128 {
        let Some(record) = record else { return 0 };
        let bytes = &mut self.scratch;
        bytes.clear();
        bytes.put_text(&names.name);
        bytes.put_id(target);
        bytes.put_id(user);
        bytes.push(record.liked().into());
        bytes.put_uint(record.created, 8);
        bytes.put_uint(record.updated, 8);
        SipHasher13::new().hash(bytes).as_u128()
    }

    /// Accounts for a target's value going from `old` to `new`, and its sketch's fingerprint
    /// growing by `step`.
    fn add_tally(
        &mut self,
        state: &State,
        kind: KindNumber,
        target: Id<'_>,
        values: [i64; 2],
        step: u64,
    ) {
        let names = &state.kinds[kind];
        // When a standing ends depends on the server's clock.
        let is_standing = names.kind_type == KindType::Standings;
        let [old, new] =
            values.map(|value| if is_standing { standing_of(value) as i64 } else { value });
        let bytes = &mut self.scratch;
        bytes.clear();
        bytes.put_text(&names.name);
        bytes.put_id(target);
        let hash = |value: i64| SipHasher13::new_with_keys(value as u64, 1).hash(bytes).as_u128();
        let [old, new] = [old, new].map(|value| if value == 0 { 0 } else { hash(value) });
        let sketches = if step == 0 { 0 } else { step.wrapping_mul(hash(0) as u64 | 1) };
        self.sums[usize::from(kind)].add(Sums { rows: new.wrapping_sub(old), sketches });
    }

    fn add_rows(&mut self, kind: KindNumber, rows: u128) {
        self.sums[usize::from(kind)].add(Sums { rows, sketches: 0 });
    }

    fn is_ahead(&self, pair: Pair) -> bool {
        pair >= self.next && self.users.get(usize::from(pair.kind)).is_some_and(|&n| pair.user < n)
    }
}

impl Scan for Digest {
    fn advance(&mut self, state: &State, journal: &Journal) -> bool {
        self.sums.resize(state.kinds.len().into(), Sums::default());
        for kind in journal.replaced.keys().map(|&kind| usize::from(kind)) {
            self.sums[kind] = Sums::default();
            if let Some(users) = self.users.get_mut(kind) {
                *users = 0;
            }
        }
        for (position, &Change { pair, old, new }) in journal.lasting_changes() {
            if !self.is_ahead(pair) {
                let id = |side, number| journal.id_at(state, (pair.kind, side, number), position);
                let (names, ids) = (
                    &state.kinds[pair.kind],
                    [id(Side::Target, pair.target), id(Side::User, pair.user)],
                );
                let step = self.hash(names, ids, new).wrapping_sub(self.hash(names, ids, old));
                self.add_rows(pair.kind, step);
            }
        }
        for (position, &TallyChange { kind, target, old, new, fingerprint_step, .. }) in
            journal.lasting_tallies()
        {
            if !self.is_ahead(Pair { kind, user: target, target: 0 }) {
                let id = journal.id_at(state, (kind, Side::Target, target), position);
                self.add_tally(state, kind, id, [old, new], fingerprint_step);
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
            let names = &state.kinds[kind];
            if names.kind_type != KindType::Likes {
                self.add_tally(
                    state,
                    kind,
                    names.targets.name(user),
                    [0, part.tallies.value(list)],
                    part.tallies.fingerprint(arena, list),
                );
                self.next.user += 1;
                work += 1 + part.tallies.uniques(list).min(SPARSE_COUPONS.into()) as usize / 4;
                continue;
            }
            let (records, next) = part.users.records(arena, list, target);
            records.iter().for_each(|(target, _)| names.targets.prefetch_name(*target));
            work += 1 + records.len();
            for (target, record) in records {
                let hash = self.hash(
                    names,
                    [names.targets.name(target), names.users.name(user)],
                    Some(record),
                );
                self.add_rows(kind, hash);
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
        let mut total = Sums::default();
        self.sums.iter().for_each(|&sums| total.add(sums));
        write!(f, "{:032x}", total.rows ^ u128::from(total.sketches))
    }
}
