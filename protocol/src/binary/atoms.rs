//! Atoms as bytes. The top two bits of a tag give a type whose small value or length is the low six.

use crate::Atom;

const SMALL: u8 = 0x3F;
const SHORT_STRING: u8 = 0x40;
const SHORT_ARRAY: u8 = 0x80;
const NIL: u8 = 0xC0;
const UNSIGNED_32: u8 = 0xC1;
const SIGNED_64: u8 = 0xC2;
const DECIMAL: u8 = 0xC3;
const STRING: u8 = 0xC4;
const ARRAY: u8 = 0xC5;
const ERROR: u8 = 0xC6;

#[inline(always)]
pub fn put_atom(out: &mut Vec<u8>, atom: Atom<'_>) {
    #[inline(always)]
    fn tagged<const N: usize>(out: &mut Vec<u8>, tag: u8, value: [u8; N]) {
        out.push(tag);
        out.extend_from_slice(&value);
    }

    match atom {
        Atom::Integer(small @ 0..=0x3F) => out.push(small as u8),
        Atom::Integer(number) => match u32::try_from(number) {
            Ok(number) => tagged(out, UNSIGNED_32, number.to_le_bytes()),
            Err(_) => tagged(out, SIGNED_64, number.to_le_bytes()),
        },
        Atom::Decimal(number) => tagged(out, DECIMAL, number.to_le_bytes()),
        Atom::Nil => out.push(NIL),
        Atom::Array(small @ 0..=0x3F) => out.push(SHORT_ARRAY | small as u8),
        Atom::Array(items) => tagged(out, ARRAY, items.to_le_bytes()),
        Atom::Bytes(bytes) if bytes.len() <= SMALL.into() => {
            out.push(SHORT_STRING | bytes.len() as u8);
            out.extend_from_slice(bytes);
        }
        Atom::Bytes(bytes) | Atom::Error(bytes) => {
            let tag = if matches!(atom, Atom::Error(_)) { ERROR } else { STRING };
            tagged(out, tag, (bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(bytes);
        }
    }
}

/// The atoms in a frame's body. It ends early at bytes that are not an atom.
#[derive(Debug)]
pub struct Atoms<'a> {
    rest: &'a [u8],
    broken: bool,
}

impl<'a> Atoms<'a> {
    #[inline]
    pub fn new(body: &'a [u8]) -> Self {
        Self { rest: body, broken: false }
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn counted(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.fixed()?);
        self.rest.split_off(..length as usize)
    }

    #[inline(always)]
    fn after(&mut self, tag: u8) -> Option<Atom<'a>> {
        Some(match tag {
            ..SHORT_STRING => Atom::Integer(tag.into()),
            SHORT_STRING..SHORT_ARRAY => Atom::Bytes(self.rest.split_off(..(tag & SMALL).into())?),
            SHORT_ARRAY..NIL => Atom::Array((tag & SMALL).into()),
            NIL => Atom::Nil,
            UNSIGNED_32 => Atom::Integer(u32::from_le_bytes(self.fixed()?).into()),
            SIGNED_64 => Atom::Integer(i64::from_le_bytes(self.fixed()?)),
            DECIMAL => Atom::Decimal(u64::from_le_bytes(self.fixed()?)),
            STRING => Atom::Bytes(self.counted()?),
            ARRAY => Atom::Array(u32::from_le_bytes(self.fixed()?)),
            ERROR => Atom::Error(self.counted()?),
            _ => return None,
        })
    }
}

impl<'a> Iterator for Atoms<'a> {
    type Item = Atom<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Atom<'a>> {
        let tag = *self.rest.split_off_first()?;
        let atom = self.after(tag);
        if atom.is_none() {
            *self = Self { rest: &[], broken: true };
        }
        atom
    }

    /// Exact for a list of numeric ids, which is what a buffer gets sized for.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.rest.len() / (1 + size_of::<u64>()), Some(self.rest.len()))
    }
}
