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

#[inline(always)]
pub(crate) fn parse_digits(digits: &[u8]) -> Option<u64> {
    // Most ids are this long. Without vector extensions the library takes three times as long.
    if let (17..=19, Some(first), Some((rest, low))) =
        (digits.len(), digits.first_chunk(), digits.split_last_chunk())
    {
        let value = |eight: &[u8; 8]| u64::from_le_bytes(*eight) ^ u64::from_le_bytes([b'0'; 8]);
        let parts =
            [value(first) << (8 * (24 - digits.len())), value(rest.last_chunk()?), value(low)];
        let over_nine =
            |part: u64| (part | part.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
        let [high, middle, low] =
            [eight_digits(parts[0]), eight_digits(parts[1]), eight_digits(parts[2])];
        let are_digits = over_nine(parts[0]) | over_nine(parts[1]) | over_nine(parts[2]) == 0;
        return are_digits.then(|| high * 10u64.pow(16) + middle * 10u64.pow(8) + low);
    }
    parse_other_digits(digits)
}

#[inline(never)]
fn parse_other_digits(digits: &[u8]) -> Option<u64> {
    atoi_simd::parse_pos::<u64, false>(digits).ok()
}

/// The number whose digits are the bytes, the first in the lowest: joins ones, pairs, then fours.
#[inline(always)]
fn eight_digits(bytes: u64) -> u64 {
    let pairs = (bytes.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}
