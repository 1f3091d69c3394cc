//! Typed replies.

use std::fmt;

use plaudit_protocol::binary::Atoms;
use plaudit_protocol::limits::LIST_ITEMS;
use plaudit_protocol::{Atom, Cursor, EventCursor, Id, Refusal, Standing, Value};

use crate::{Error, Result};

/// An id from a reply. A reference to it can be passed wherever an id is taken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OwnedId {
    Number(u64),
    Text(String),
}

impl<'a> From<&'a OwnedId> for Id<'a> {
    fn from(id: &'a OwnedId) -> Self {
        match id {
            OwnedId::Number(number) => Id::Number(*number),
            OwnedId::Text(text) => text.into(),
        }
    }
}

impl From<Id<'_>> for OwnedId {
    fn from(id: Id<'_>) -> Self {
        match id {
            Id::Number(number) => OwnedId::Number(number),
            Id::Text(_) => OwnedId::Text(id.to_string()),
        }
    }
}

impl fmt::Display for OwnedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Id::from(self).fmt(f)
    }
}

/// A reply's type. `head` is the value's first atom, and `rest` holds any others.
pub trait FromReply: Sized {
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self>;
}

#[inline]
pub(crate) fn read<T: FromReply>(body: &[u8]) -> Result<T> {
    let mut atoms = Atoms::new(body);
    match atoms.next() {
        Some(Atom::Error(text)) => Err(Refusal::from_text(text).into()),
        head => head.and_then(|head| T::from_reply(head, &mut atoms)).ok_or(Error::UnexpectedReply),
    }
}

#[inline]
fn next<T: FromReply>(atoms: &mut Atoms<'_>) -> Option<T> {
    T::from_reply(atoms.next()?, atoms)
}

/// Replies that are arrays of fixed length. A newer server may add items at the end.
macro_rules! records {
    ($($(#[$doc:meta])+ $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])+
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $crate::reply::FromReply for $name {
            #[inline]
            fn from_reply<'a>(
                head: plaudit_protocol::Atom<'a>,
                rest: &mut plaudit_protocol::binary::Atoms<'a>,
            ) -> Option<Self> {
                let mut items = $crate::reply::Items::of(head, rest)?;
                let record = Self { $($field: items.take()?),+ };
                items.finish(record)
            }
        }
    )+};
}

pub(crate) use records;

/// The items of an array of fixed length.
pub(crate) struct Items<'r, 'a> {
    remaining: u32,
    atoms: &'r mut Atoms<'a>,
}

impl<'r, 'a> Items<'r, 'a> {
    #[inline(always)]
    pub fn of(head: Atom<'a>, atoms: &'r mut Atoms<'a>) -> Option<Self> {
        let Atom::Array(remaining) = head else { return None };
        Some(Self { remaining, atoms })
    }

    #[inline(always)]
    pub fn take<T: FromReply>(&mut self) -> Option<T> {
        self.remaining = self.remaining.checked_sub(1)?;
        next(self.atoms)
    }

    /// Skips the items that a newer server has added.
    #[inline(always)]
    pub fn finish<T>(self, value: T) -> Option<T> {
        (0..self.remaining).try_for_each(|_| Value::from_atoms(self.atoms).map(drop))?;
        Some(value)
    }
}

records! {
    /// The state of a target just after a like or an unlike.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    Vote {
        count: u64,
        liked: bool,
        /// Whether `liked` flipped.
        changed: bool,
    }

    /// One target as one user sees it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    FeedItem {
        count: u64,
        liked: bool,
    }

    /// A target's totals just after a view.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    Views {
        views: i64,
        /// An estimate, with a standard error under 1%.
        uniques: u64,
    }

    /// One user's vote on one target. Times are Unix milliseconds.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    Record {
        liked: bool,
        created: u64,
        updated: u64,
    }

    /// Part of a list, newest first.
    #[derive(Clone, Debug, PartialEq, Eq)]
    Page {
        /// The length of the whole list.
        total: u64,
        /// Where the following page starts, if there is one.
        next: Option<Cursor>,
        items: Vec<ListItem>,
    }

    /// A liked target or a liking user, and the time of the like.
    #[derive(Clone, Debug, PartialEq, Eq)]
    ListItem {
        id: OwnedId,
        updated: u64,
    }

    /// What a backup consists of.
    #[derive(Clone, Debug, PartialEq, Eq)]
    Backup {
        digest: String,
        files: Vec<BackupFile>,
    }

    /// A file, by its path within the backup.
    #[derive(Clone, Debug, PartialEq, Eq)]
    BackupFile {
        path: String,
        bytes: u64,
    }

    /// The size of one kind.
    #[derive(Clone, Debug, PartialEq, Eq)]
    KindSummary {
        name: String,
        kind_type: String,
        /// Targets whose count is not zero.
        targets: u64,
        /// The sum of their counts.
        total: i64,
    }
}

/// Bytes that need not be text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl FromReply for Blob {
    fn from_reply<'a>(head: Atom<'a>, _: &mut Atoms<'a>) -> Option<Self> {
        Some(Blob(head.text()?.into_owned()))
    }
}

impl FromReply for i64 {
    #[inline]
    fn from_reply<'a>(head: Atom<'a>, _: &mut Atoms<'a>) -> Option<Self> {
        if let Atom::Integer(number) = head { Some(number) } else { None }
    }
}

impl FromReply for u64 {
    #[inline]
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        i64::from_reply(head, rest)?.try_into().ok()
    }
}

impl FromReply for bool {
    #[inline]
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        Some(i64::from_reply(head, rest)? != 0)
    }
}

impl FromReply for String {
    fn from_reply<'a>(head: Atom<'a>, _: &mut Atoms<'a>) -> Option<Self> {
        String::from_utf8(head.text()?.into_owned()).ok()
    }
}

impl FromReply for OwnedId {
    #[inline]
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        match head {
            Atom::Decimal(number) => Some(OwnedId::Number(number)),
            _ => String::from_reply(head, rest).map(OwnedId::Text),
        }
    }
}

macro_rules! spelled_out {
    ($($type:ty),+) => {$(
        impl FromReply for $type {
            fn from_reply<'a>(head: Atom<'a>, _: &mut Atoms<'a>) -> Option<Self> {
                str::from_utf8(&head.text()?).ok()?.parse().ok()
            }
        }
    )+};
}

spelled_out!(Cursor, EventCursor, Standing);

impl FromReply for () {
    fn from_reply<'a>(head: Atom<'a>, _: &mut Atoms<'a>) -> Option<Self> {
        matches!(head, Atom::Bytes(_)).then_some(())
    }
}

impl FromReply for Value {
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        Value::from_atoms(&mut std::iter::once(head).chain(rest))
    }
}

impl<T: FromReply> FromReply for Option<T> {
    #[inline]
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        if head == Atom::Nil { Some(None) } else { T::from_reply(head, rest).map(Some) }
    }
}

impl<T: FromReply> FromReply for Vec<T> {
    #[inline]
    fn from_reply<'a>(head: Atom<'a>, rest: &mut Atoms<'a>) -> Option<Self> {
        let Atom::Array(count) = head else { return None };
        let mut items = Vec::with_capacity(LIST_ITEMS.min(count as usize));
        for _ in 0..count {
            items.push(next(rest)?);
        }
        Some(items)
    }
}
