//! The names of kinds, targets and users.

use std::fmt;

use crate::atom::{Atom, parse_digits};

/// A target, user, device or token.
///
/// Each string has one form: the shortest decimal spelling of a `u64` is a `Number`, and anything
/// else, `007` included, is `Text`. Build ids with `From` to keep it so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Id<'a> {
    Number(u64),
    Text(&'a [u8]),
}

impl<'a> Id<'a> {
    #[inline]
    pub fn atom(self) -> Atom<'a> {
        match self {
            Id::Number(number) => Atom::Decimal(number),
            Id::Text(text) => Atom::Bytes(text),
        }
    }
}

impl<'a> From<&'a [u8]> for Id<'a> {
    #[inline(always)]
    fn from(text: &'a [u8]) -> Self {
        match text {
            [b'0'] | [b'1'..=b'9', ..] => parse_digits(text).map_or(Id::Text(text), Id::Number),
            _ => Id::Text(text),
        }
    }
}

impl<'a> From<&'a str> for Id<'a> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

impl<'a> From<&'a String> for Id<'a> {
    fn from(text: &'a String) -> Self {
        text.as_bytes().into()
    }
}

impl From<u64> for Id<'_> {
    fn from(number: u64) -> Self {
        Id::Number(number)
    }
}

impl<'a, T: Copy + Into<Id<'a>>> From<&T> for Id<'a> {
    fn from(id: &T) -> Self {
        (*id).into()
    }
}

impl fmt::Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Id::Number(number) => number.fmt(f),
            Id::Text(text) => String::from_utf8_lossy(text).fmt(f),
        }
    }
}

/// The name of a family of targets, such as `post`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind<'a>(pub &'a [u8]);

impl<'a> From<&'a str> for Kind<'a> {
    fn from(name: &'a str) -> Self {
        Kind(name.as_bytes())
    }
}

impl fmt::Display for Kind<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shortest_spelling_of_a_u64_is_a_number() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = ["0", "00", "007", "+7", "-7", "7 ", "18446744073709551615"];
        let beyond = ["18446744073709551616", "28446744073709551616", "184467440737095516150"];
        let generated = (0..200_000).map(|_| {
            let digit = |random: &mut fastrand::Rng| match random.u8(..60) {
                0 => random.char(' '..='~'),
                _ => random.digit(10),
            };
            (0..random.usize(1..45)).map(|_| digit(&mut random)).collect::<String>()
        });
        for text in edges.into_iter().chain(beyond).map(String::from).chain(generated) {
            let number = text.parse::<u64>().ok().filter(|number| number.to_string() == text);
            assert_eq!(Id::from(&text), number.map_or(Id::Text(text.as_bytes()), Id::Number));
        }
    }
}
