//! The data, and what each operation does to it.
//!
//! Nothing here does IO or reads a clock. What [`State::apply`] returns depends only on the state
//! and the entry, never on the shard count, a hash seed or how an entry is cut into runs, so
//! serving and recovery share it.

mod apply;
mod clients;
mod digest;
mod expiring;
mod kinds;
mod likes;
mod outcome;
mod read;
mod shards;
pub mod snapshot;
mod tallies;
mod tokens;

use crate::stored::{EventWriter, Stamp};
pub use apply::Growth;
use clients::{Clients, Numbering};
pub use digest::Digest;
use expiring::Expiring;
pub use expiring::MAX_ITEMS as MAX_TOKENS;
use kinds::Kinds;
pub use kinds::{KindType, MAX_KINDS};
use likes::Change;
pub use likes::Record;
pub use outcome::Outcome;
pub use read::{KindSummary, Page, Side};
pub use shards::Parallelism;
use shards::Shards;
use tallies::TallyChange;

#[derive(Debug)]
pub struct State {
    kinds: Kinds,
    shards: Shards,
    tokens: Expiring,
    clients: Clients,
    /// Means something only within an entry.
    numbering: Numbering,
    /// Milliseconds, for view windows. It runs while the server is down, and never steps back.
    clock: u64,
    /// About the highest number that any user or target has.
    most_names: u32,
    /// That of the latest entry.
    pub stamp: Stamp,
    /// The events not yet handed to the history.
    pub events: EventWriter,
    /// While a [`Scan`] runs: the changes that it has yet to hear of.
    journal: Option<Journal>,
}

/// What happened between two slices of a scan.
#[derive(Debug, Default)]
pub struct Journal {
    changes: Vec<Change>,
    tallies: Vec<TallyChange>,
    clients: Vec<u128>,
    ops: usize,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.ops == 0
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
    pub fn new(parallelism: Parallelism) -> Self {
        Self {
            kinds: Kinds::default(),
            shards: Shards::new(parallelism),
            tokens: Expiring::default(),
            clients: Clients::default(),
            numbering: Numbering::default(),
            clock: 0,
            most_names: 0,
            stamp: Stamp::default(),
            events: EventWriter::default(),
            journal: None,
        }
    }

    /// Hands over what was noted for the running scan, and keeps noting.
    pub fn take_journal(&mut self) -> Journal {
        self.journal.replace(Journal::default()).unwrap_or_default()
    }

    pub fn stop_journal(&mut self) {
        self.journal = None;
    }

    /// Of so many waiting operations, how few can be applied together at full speed.
    pub fn efficient_run(&self, waiting: usize) -> usize {
        if self.shards.is_parallel(waiting) { waiting } else { 256 }
    }

    /// How many tokens, clients and recent views are remembered.
    pub fn remembered(&self) -> [usize; 3] {
        let views = (0..self.kinds.len()).map(|kind| self.kinds[kind].viewers.len());
        [self.tokens.len(), self.clients.len(), views.sum()]
    }
}

#[cfg(test)]
mod tests;
