//! The types that arguments have, and the rule that each must meet.

use std::{fmt, net::IpAddr};

use crate::atom::Atom;
use crate::id::{Id, Kind};
use crate::limits::{DEFAULT_PAGE_ITEMS, ID_BYTES, KIND_BYTES, LIST_ITEMS};
use crate::{After, Cursor, GroupOrder, Standing};

/// Where an encoded request goes.
pub(crate) trait Sink {
    fn atom(&mut self, atom: Atom<'_>);
    /// Announces the option at `position` among its command's options.
    fn option(&mut self, position: usize, word: &'static str);
}

/// Why an argument was refused; it reads on from the argument's name.
pub(crate) type Cause = String;

#[cold]
fn must_be(rule: impl fmt::Display, found: Atom<'_>) -> Cause {
    format!("must be {rule}, not {}", found.shown())
}

/// A type that takes one atom.
pub(crate) trait Scalar<'a>: Sized {
    const INTEGER: bool = false;
    fn parse(atom: Atom<'a>) -> Result<Self, Cause>;
    fn emit(&self, sink: &mut impl Sink);
}

/// How many atoms an argument takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Once,
    Optional,
    Many,
    /// As many as the first says.
    Phrase,
}

/// A type that can stand at a position in a command.
pub(crate) trait Argument<'a>: Sized {
    const INTEGER: bool;
    const REPEAT: Repeat;
    fn take(atoms: &mut impl Iterator<Item = Atom<'a>>) -> Result<Self, Cause>;
    fn give(&self, sink: &mut impl Sink);
}

impl<'a, T: Scalar<'a>> Argument<'a> for T {
    const INTEGER: bool = T::INTEGER;
    const REPEAT: Repeat = Repeat::Once;

    #[inline(always)]
    fn take(atoms: &mut impl Iterator<Item = Atom<'a>>) -> Result<Self, Cause> {
        T::parse(atoms.next().ok_or("is missing")?)
    }

    fn give(&self, sink: &mut impl Sink) {
        self.emit(sink);
    }
}

impl<'a, T: Scalar<'a>> Argument<'a> for Option<T> {
    const INTEGER: bool = T::INTEGER;
    const REPEAT: Repeat = Repeat::Optional;

    fn take(atoms: &mut impl Iterator<Item = Atom<'a>>) -> Result<Self, Cause> {
        atoms.next().map(T::parse).transpose()
    }

    fn give(&self, sink: &mut impl Sink) {
        self.iter().for_each(|item| item.emit(sink));
    }
}

impl<'a, T: Scalar<'a>> Argument<'a> for Vec<T> {
    const INTEGER: bool = T::INTEGER;
    const REPEAT: Repeat = Repeat::Many;

    #[inline]
    fn take(atoms: &mut impl Iterator<Item = Atom<'a>>) -> Result<Self, Cause> {
        let mut items = Vec::with_capacity(atoms.size_hint().0.min(LIST_ITEMS));
        for atom in atoms {
            if items.len() == LIST_ITEMS {
                return Err(format!("takes at most {LIST_ITEMS} items"));
            }
            let item = T::parse(atom);
            items.push(item.map_err(|cause| format!("(item {}) {cause}", items.len() + 1))?);
        }
        Ok(items)
    }

    fn give(&self, sink: &mut impl Sink) {
        self.iter().for_each(|item| item.emit(sink));
    }
}

impl<'a> Scalar<'a> for &'a [u8] {
    #[inline(always)]
    fn parse(atom: Atom<'a>) -> Result<Self, Cause> {
        match atom {
            Atom::Bytes(bytes) => Ok(bytes),
            _ => Err(must_be("a string", atom)),
        }
    }

    fn emit(&self, sink: &mut impl Sink) {
        sink.atom(Atom::Bytes(self));
    }
}

impl<'a> Scalar<'a> for Kind<'a> {
    #[inline(always)]
    fn parse(atom: Atom<'a>) -> Result<Self, Cause> {
        static ALLOWED: [bool; 256] = {
            let (mut allowed, mut byte) = ([false; 256], 0u8);
            while byte.is_ascii() {
                allowed[byte as usize] =
                    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b':' | b'-');
                byte += 1;
            }
            allowed
        };
        let allowed = |&byte: &u8| ALLOWED[usize::from(byte)];
        match atom {
            Atom::Bytes(name)
                if (1..=KIND_BYTES).contains(&name.len()) && name.iter().all(allowed) =>
            {
                Ok(Kind(name))
            }
            _ => Err(must_be(format_args!("1 to {KIND_BYTES} of A-Z a-z 0-9 _ . : -"), atom)),
        }
    }

    fn emit(&self, sink: &mut impl Sink) {
        sink.atom(Atom::Bytes(self.0));
    }
}

impl<'a> Scalar<'a> for Id<'a> {
    #[inline(always)]
    fn parse(atom: Atom<'a>) -> Result<Self, Cause> {
        let id = match atom {
            Atom::Decimal(number) => Id::Number(number),
            _ => <&[u8]>::parse(atom)?.into(),
        };
        if let Id::Text(text) = id {
            check_text(text)?;
        }
        Ok(id)
    }

    fn emit(&self, sink: &mut impl Sink) {
        sink.atom(self.atom());
    }
}

impl Kind<'_> {
    /// Whether a server would take this name.
    pub fn is_valid(self) -> bool {
        Kind::parse(Atom::Bytes(self.0)).is_ok()
    }
}

impl Id<'_> {
    /// Whether a server would take this id.
    pub fn is_valid(self) -> bool {
        Id::parse(self.atom()).is_ok()
    }
}

fn check_text(text: &[u8]) -> Result<(), Cause> {
    if !(1..=ID_BYTES).contains(&text.len()) {
        return Err(format!("must be 1 to {ID_BYTES} bytes long, not {}", text.len()));
    }
    // No early exit, so the common case compiles to vector compares.
    if text.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte)) {
        return Ok(());
    }
    match str::from_utf8(text) {
        Ok(valid) if !valid.contains(char::is_control) => Ok(()),
        Ok(_) => Err(must_be("free of control characters", Atom::Bytes(text))),
        Err(_) => Err(must_be("UTF-8", Atom::Bytes(text))),
    }
}

impl Scalar<'_> for u64 {
    const INTEGER: bool = true;

    fn parse(atom: Atom<'_>) -> Result<Self, Cause> {
        atom.unsigned().ok_or_else(|| must_be("a whole number, 0 or more", atom))
    }

    fn emit(&self, sink: &mut impl Sink) {
        sink.atom(i64::try_from(*self).map_or(Atom::Decimal(*self), Atom::Integer));
    }
}

impl Scalar<'_> for i64 {
    const INTEGER: bool = true;

    fn parse(atom: Atom<'_>) -> Result<Self, Cause> {
        let number = match atom {
            Atom::Integer(number) => Some(number),
            _ => atom.text().and_then(|text| str::from_utf8(&text).ok()?.parse().ok()),
        };
        number.ok_or_else(|| must_be("a whole number that fits 64 bits with its sign", atom))
    }

    fn emit(&self, sink: &mut impl Sink) {
        sink.atom(Atom::Integer(*self));
    }
}

/// Unix milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub u64);

impl Scalar<'_> for Time {
    const INTEGER: bool = true;

    #[inline]
    fn parse(atom: Atom<'_>) -> Result<Self, Cause> {
        atom.unsigned().map(Time).ok_or_else(|| must_be("whole Unix milliseconds, 0 or more", atom))
    }

    fn emit(&self, sink: &mut impl Sink) {
        self.0.emit(sink);
    }
}

/// The size of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit(pub u32);

impl Limit {
    #[inline]
    pub fn items(self) -> usize {
        self.0 as usize
    }
}

impl Default for Limit {
    fn default() -> Self {
        Limit(DEFAULT_PAGE_ITEMS as u32)
    }
}

impl Scalar<'_> for Limit {
    const INTEGER: bool = true;

    fn parse(atom: Atom<'_>) -> Result<Self, Cause> {
        match atom.unsigned() {
            Some(limit) if (1..=LIST_ITEMS as u64).contains(&limit) => Ok(Limit(limit as u32)),
            _ => Err(must_be(format_args!("a whole number from 1 to {LIST_ITEMS}"), atom)),
        }
    }

    fn emit(&self, sink: &mut impl Sink) {
        sink.atom(Atom::Integer(self.0.into()));
    }
}

/// An option that is only its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch;

impl<'a> Argument<'a> for Switch {
    const INTEGER: bool = false;
    const REPEAT: Repeat = Repeat::Optional;

    fn take(_: &mut impl Iterator<Item = Atom<'a>>) -> Result<Self, Cause> {
        Ok(Switch)
    }

    fn give(&self, _: &mut impl Sink) {}
}

/// What a purge removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    User(Id<'a>),
    Target(Kind<'a>, Id<'a>),
    Kind(Kind<'a>),
}

impl<'a> Argument<'a> for Scope<'a> {
    const INTEGER: bool = false;
    const REPEAT: Repeat = Repeat::Phrase;

    fn take(atoms: &mut impl Iterator<Item = Atom<'a>>) -> Result<Self, Cause> {
        let word = <&[u8]>::take(atoms)?;
        let part = |name: &'static str| move |cause| format!("is wrong: {name} {cause}");
        Ok(match &word.to_ascii_uppercase()[..] {
            b"USER" => Scope::User(Id::take(atoms).map_err(part("user"))?),
            b"TARGET" => Scope::Target(
                Kind::take(atoms).map_err(part("kind"))?,
                Id::take(atoms).map_err(part("target"))?,
            ),
            b"KIND" => Scope::Kind(Kind::take(atoms).map_err(part("kind"))?),
            _ => return Err(format!("is expected, not {}", crate::quoted(word))),
        })
    }

    fn give(&self, sink: &mut impl Sink) {
        let (word, kind, id) = match *self {
            Scope::User(user) => ("USER", None, Some(user)),
            Scope::Target(kind, target) => ("TARGET", Some(kind), Some(target)),
            Scope::Kind(kind) => ("KIND", Some(kind), None),
        };
        word.as_bytes().emit(sink);
        kind.give(sink);
        id.give(sink);
    }
}

/// Arguments that travel as the text which `FromStr` reads and `Display` writes.
macro_rules! spelled_out {
    ($($type:ty: $rule:literal,)+) => {$(
        impl Scalar<'_> for $type {
            fn parse(atom: Atom<'_>) -> Result<Self, Cause> {
                let parsed = atom.text().and_then(|text| str::from_utf8(&text).ok()?.parse().ok());
                parsed.ok_or_else(|| must_be($rule, atom))
            }

            fn emit(&self, sink: &mut impl Sink) {
                sink.atom(Atom::Bytes(self.to_string().as_bytes()));
            }
        }
    )+};
}

spelled_out! {
    Cursor: "0 or the `next` of an earlier page",
    After: "now, or the cursor of an event",
    Standing: "normal, held or banned",
    GroupOrder: "STATUS, ADD, REMOVE or TRANSFER",
    IpAddr: "an IPv4 or IPv6 address",
}
