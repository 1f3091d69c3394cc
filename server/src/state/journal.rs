//! Scans, and what they are told of the changes between their slices.

use std::collections::BTreeMap;

use plaudit_protocol::Id;

use super::kinds::KindNumber;
use super::likes::Change;
use super::tallies::TallyChange;
use super::{Side, State};
use crate::stored::Fields;

/// A user's or a target's number.
pub(super) type Name = (KindNumber, Side, u32);

/// What happened between two slices of a scan.
#[derive(Debug, Default)]
pub struct Journal {
    pub(super) changes: Vec<Change>,
    pub(super) tallies: Vec<TallyChange>,
    pub(super) clients: Vec<u128>,
    /// The ids that lost their numbers, each with how many changes of its kind's type came before.
    pub(super) forgotten: BTreeMap<(Name, usize), Vec<u8>>,
    /// The kinds' numbers that were vacated or taken again, each with how many changes and how
    /// many tallies came before that last happened.
    pub(super) replaced: BTreeMap<KindNumber, [usize; 2]>,
    pub(super) ops: usize,
    /// An audit repaired something, which scans cannot follow, so this one has to start again.
    pub is_upset: bool,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.ops == 0
    }

    /// Notes that what is known of the kind with this number holds no longer.
    pub(super) fn replace(&mut self, kind: KindNumber) {
        self.replaced.insert(kind, [self.changes.len(), self.tallies.len()]);
        self.forgotten.retain(|&((of, ..), _), _| of != kind);
    }

    /// The changes to the kinds that are still there, with their positions.
    pub(super) fn lasting_changes(&self) -> impl Iterator<Item = (usize, &Change)> {
        self.changes.iter().enumerate().filter(|(position, change)| {
            self.replaced.get(&change.pair.kind).is_none_or(|[start, _]| position >= start)
        })
    }

    /// The same for tallies.
    pub(super) fn lasting_tallies(&self) -> impl Iterator<Item = (usize, &TallyChange)> {
        self.tallies.iter().enumerate().filter(|(position, change)| {
            self.replaced.get(&change.kind).is_none_or(|[_, start]| position >= start)
        })
    }

    /// The id that a number had at the change with this position.
    pub(super) fn id_at<'a>(&'a self, state: &'a State, name: Name, position: usize) -> Id<'a> {
        let (kind, side, number) = name;
        let mut later =
            self.forgotten.range((name, position.saturating_add(1))..=(name, usize::MAX));
        let forgotten = later.next().and_then(|(_, id)| Fields(id).id().ok());
        forgotten.unwrap_or_else(|| state.kinds[kind].of(side).name(number))
    }
}

/// Work on the whole state, done in short slices with writes in between. Its result is exact for
/// the instant of its last slice, because it is told of each change made meanwhile.
pub trait Scan {
    /// Does one slice, and says whether the result is complete. It may be kept so by more.
    fn advance(&mut self, state: &State, journal: &Journal) -> bool;
}

/// Two scans that end at the same instant.
impl<A: Scan, B: Scan> Scan for (A, B) {
    fn advance(&mut self, state: &State, journal: &Journal) -> bool {
        self.0.advance(state, journal) & self.1.advance(state, journal)
    }
}

impl<S: Scan> Scan for Option<S> {
    fn advance(&mut self, state: &State, journal: &Journal) -> bool {
        self.as_mut().is_none_or(|scan| scan.advance(state, journal))
    }
}

impl State {
    /// Hands over what was noted for the running scan, and keeps noting.
    pub fn take_journal(&mut self) -> Journal {
        self.journal.replace(Journal::default()).unwrap_or_default()
    }

    pub fn stop_journal(&mut self) {
        self.journal = None;
    }

    pub(super) fn upset_scan(&mut self) {
        self.journal.iter_mut().for_each(|journal| journal.is_upset = true);
    }
}
