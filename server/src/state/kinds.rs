//! The kinds, each with the names of its users and targets.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use plaudit_protocol::Kind;

use super::Side;
use super::audit::Unaudited;
use super::expiring::Expiring;
use super::pulse::Pulse;
use crate::memory::{Names, Packing};

/// Every kind costs some memory in every shard, and `KINDS` lists them all.
pub const MAX_KINDS: usize = 4096;

pub type KindNumber = u16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KindType {
    #[default]
    Likes = 0,
    Counter = 1,
    Views = 2,
    /// The one kind without a name, which holds the standings.
    Standings = 3,
    /// The place of a kind that was purged.
    Vacant = 4,
}

impl KindType {
    pub const ALL: &[Self] =
        &[Self::Likes, Self::Counter, Self::Views, Self::Standings, Self::Vacant];

    pub fn name(self) -> &'static str {
        ["likes", "counter", "views", "standings", "vacant"][self as usize]
    }
}

#[derive(Debug, Default)]
pub struct KindNames {
    pub kind_type: KindType,
    /// Who viewed which target lately. An item's time is that of its view, and it expires once
    /// the window's start has passed that.
    pub viewers: Expiring,
    pub window: Window,
    pub name: Box<[u8]>,
    pub users: Names,
    pub targets: Names,
    pub pulse: Pulse,
    pub unaudited: Unaudited,
}

/// The view window that the kind's latest view was logged with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub length: u64,
    /// Where it started when its length last changed. What was out of it then stays out.
    pub earliest_start: u64,
}

impl Window {
    #[inline]
    pub fn start(self, clock: u64) -> u64 {
        clock.saturating_sub(self.length).max(self.earliest_start)
    }

    #[inline]
    pub fn with_length(self, length: u64, clock: u64) -> Self {
        if length == self.length {
            self
        } else {
            Self { length, earliest_start: self.start(clock).min(clock.saturating_sub(1)) }
        }
    }
}

impl KindNames {
    #[inline(always)]
    pub fn of(&self, side: Side) -> &Names {
        match side {
            Side::User => &self.users,
            Side::Target => &self.targets,
        }
    }

    /// Whom the kind's data is stored with: users for likes, otherwise targets.
    pub fn owners(&self) -> &Names {
        if self.kind_type == KindType::Likes { &self.users } else { &self.targets }
    }

    pub fn of_mut(&mut self, side: Side) -> &mut Names {
        match side {
            Side::User => &mut self.users,
            Side::Target => &mut self.targets,
        }
    }
}

/// A new kind takes the lowest number that is free.
#[derive(Debug, Default)]
pub struct Kinds {
    numbers: BTreeMap<Box<[u8]>, KindNumber>,
    list: Vec<KindNames>,
}

impl Kinds {
    pub fn len(&self) -> KindNumber {
        self.list.len() as KindNumber
    }

    #[inline]
    pub fn find(&self, kind: Kind<'_>) -> Option<KindNumber> {
        self.numbers.get(kind.0).copied()
    }

    /// Like `find`, quickly if the name is the very one that `last` was found by.
    #[inline(always)]
    pub fn find_again<'a>(
        &self,
        kind: Kind<'a>,
        last: &mut Option<(Kind<'a>, KindNumber)>,
    ) -> Option<KindNumber> {
        if !last.is_some_and(|(name, _)| std::ptr::eq(name.0, kind.0)) {
            *last = Some((kind, self.find(kind)?));
        }
        last.map(|(_, number)| number)
    }

    pub fn is_full(&self) -> bool {
        self.numbers.len() >= MAX_KINDS
    }

    /// The number that the next kind will have.
    pub fn next_number(&self) -> KindNumber {
        (0..self.len()).find(|&kind| self[kind].kind_type == KindType::Vacant).unwrap_or(self.len())
    }

    /// Adds a kind that is not there, at a number that is vacant or the next after all others.
    pub fn add(&mut self, number: KindNumber, kind: Kind<'_>, kind_type: KindType) {
        self.numbers.extend((!kind.0.is_empty()).then(|| (kind.0.into(), number)));
        self.list.resize_with(self.list.len().max(usize::from(number) + 1), KindNames::default);
        let packing = if kind_type == KindType::Counter { Packing::TIGHT } else { Packing::ROOMY };
        let (users, targets) = (Names::new(packing), Names::new(packing));
        self[number] =
            KindNames { name: kind.0.into(), kind_type, users, targets, ..KindNames::default() };
    }

    pub fn vacate(&mut self, number: KindNumber) {
        self.numbers.remove(&self.list[usize::from(number)].name);
        self.add(number, Kind(b""), KindType::Vacant);
    }

    pub fn by_name(&self) -> impl Iterator<Item = KindNumber> {
        self.numbers.values().copied()
    }
}

impl Index<KindNumber> for Kinds {
    type Output = KindNames;

    #[inline(always)]
    fn index(&self, number: KindNumber) -> &KindNames {
        &self.list[usize::from(number)]
    }
}

impl IndexMut<KindNumber> for Kinds {
    #[inline(always)]
    fn index_mut(&mut self, number: KindNumber) -> &mut KindNames {
        &mut self.list[usize::from(number)]
    }
}
