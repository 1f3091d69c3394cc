//! The pieces that requests and replies are made of, in either encoding.

use std::borrow::Cow;

use crate::error::quoted;

/// One value, or the head of an array whose items follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom<'a> {
    Integer(i64),
    Bytes(&'a [u8]),
    /// A string that is this number in decimal: how numeric ids travel without being spelled out.
    Decimal(u64),
    Nil,
    Array(u32),
    Error(&'a [u8]),
}

impl<'a> Atom<'a> {
    /// The string that the atom is or spells.
    pub fn text(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Atom::Bytes(bytes) => Some(bytes.into()),
            Atom::Decimal(number) => Some(number.to_string().into_bytes().into()),
            Atom::Integer(number) => Some(number.to_string().into_bytes().into()),
            Atom::Nil | Atom::Array(_) | Atom::Error(_) => None,
        }
    }

    /// The whole number, 0 or more, that the atom is or spells.
    #[inline]
    pub(crate) fn unsigned(self) -> Option<u64> {
        match self {
            Atom::Bytes(digits) => parse_digits(digits),
            Atom::Decimal(number) => Some(number),
            Atom::Integer(number) => number.try_into().ok(),
            Atom::Nil | Atom::Array(_) | Atom::Error(_) => None,
        }
    }

    pub(crate) fn shown(self) -> String {
        self.text().map_or_else(|| "a value of another type".into(), |text| quoted(&text))
    }
}

#[inline]
pub(crate) fn parse_digits(digits: &[u8]) -> Option<u64> {
    atoi_simd::parse_pos::<u64, false>(digits).ok()
}
