//! Integers, names and ids as stored bytes.

use plaudit_protocol::{Id, Kind};

/// Bytes that pass their checksum but were not written by this version's encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its contents are not in a form that this program writes")]
pub struct Malformed;

/// Bytes in a stored time.
pub(super) const TIME_BYTES: usize = 6;

/// Bits of a tag byte that describe the kind, target and user after it.
const HAS_KIND: u8 = 1 << 5;
const TEXT_TARGET: u8 = 1 << 6;
const TEXT_USER: u8 = 1 << 7;

pub trait Put {
    /// The low `width` bytes of `value`, least significant first.
    fn put_uint(&mut self, value: u64, width: usize);
    /// A length byte and up to 255 bytes.
    fn put_text(&mut self, text: &[u8]);
    /// A length of four bytes, and that many.
    fn put_blob(&mut self, bytes: &[u8]);
    /// An id that says its own form: a text, or a zero byte and a number.
    fn put_id(&mut self, id: Id<'_>);
    /// A tag byte with `code` in its low five bits, then the kind unless it is `last_kind` again,
    /// the target and any user.
    fn put_subject(
        &mut self,
        code: u8,
        last_kind: &mut Vec<u8>,
        kind: Kind<'_>,
        target: Id<'_>,
        user: Option<Id<'_>>,
    );
}

impl Put for Vec<u8> {
    #[inline(always)]
    fn put_uint(&mut self, value: u64, width: usize) {
        // A copy of fixed length is a single store.
        self.extend_from_slice(&value.to_le_bytes());
        self.truncate(self.len() - 8 + width);
    }

    #[inline]
    fn put_text(&mut self, text: &[u8]) {
        self.push(text.len() as u8);
        self.extend_from_slice(text);
    }

    #[inline]
    fn put_blob(&mut self, bytes: &[u8]) {
        self.put_uint(bytes.len() as u64, 4);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_id(&mut self, id: Id<'_>) {
        match id {
            Id::Number(number) => {
                self.push(0);
                self.put_uint(number, 8);
            }
            Id::Text(text) => self.put_text(text),
        }
    }

    #[inline(always)]
    fn put_subject(
        &mut self,
        code: u8,
        last_kind: &mut Vec<u8>,
        kind: Kind<'_>,
        target: Id<'_>,
        user: Option<Id<'_>>,
    ) {
        let if_text = |id, bit| if let Some(Id::Text(_)) = id { bit } else { 0 };
        let tag = code | if_text(Some(target), TEXT_TARGET) | if_text(user, TEXT_USER);
        if kind == Kind(last_kind) {
            self.push(tag);
        } else {
            self.push(tag | HAS_KIND);
            self.put_text(kind.0);
            kind.0.clone_into(last_kind);
        }
        for id in [Some(target), user] {
            match id {
                Some(Id::Number(number)) => self.put_uint(number, 8),
                Some(Id::Text(text)) => self.put_text(text),
                None => {}
            }
        }
    }
}

/// Reads what [`Put`] writes.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    #[inline(always)]
    pub fn uint(&mut self, width: usize) -> Result<u64, Malformed> {
        match (self.0.first_chunk(), width) {
            (_, 9..) => Err(Malformed),
            (Some(word), 1..) => {
                self.0 = &self.0[width..];
                Ok(u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * width))
            }
            _ => Ok(self.bytes(width)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))),
        }
    }

    #[inline(always)]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        Ok(self.uint(4)? as u32)
    }

    #[inline(always)]
    pub fn text(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.byte()?;
        self.bytes(length.into())
    }

    #[inline]
    pub fn id(&mut self) -> Result<Id<'a>, Malformed> {
        match self.text()? {
            [] => self.uint(8).map(Id::Number),
            text => Ok(Id::Text(text)),
        }
    }

    pub fn flag(&mut self) -> Result<bool, Malformed> {
        self.one_of(&[false, true])
    }

    /// The item whose position is the next byte.
    pub fn one_of<T: Copy>(&mut self, items: &[T]) -> Result<T, Malformed> {
        items.get(usize::from(self.byte()?)).copied().ok_or(Malformed)
    }

    pub fn kind(&mut self) -> Result<Kind<'a>, Malformed> {
        Some(Kind(self.text()?)).filter(|kind| !kind.0.is_empty()).ok_or(Malformed)
    }

    #[inline]
    pub fn blob(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()?;
        self.bytes(length as usize)
    }

    pub fn u128(&mut self) -> Result<u128, Malformed> {
        self.words().map(|[low, high]| u128::from(high) << 64 | u128::from(low))
    }

    pub fn words<const N: usize>(&mut self) -> Result<[u64; N], Malformed> {
        let words = self.bytes(8 * N)?.as_chunks().0;
        Ok(std::array::from_fn(|position| u64::from_le_bytes(words[position])))
    }

    /// Whether a subject's kind follows its tag.
    #[inline(always)]
    pub fn has_kind(tag: u8) -> bool {
        tag & HAS_KIND != 0
    }

    /// Reads a subject after its tag, up to the user: the code, the kind and the target.
    #[inline(always)]
    pub fn subject(
        &mut self,
        tag: u8,
        last_kind: &mut Kind<'a>,
    ) -> Result<(u8, Kind<'a>, Id<'a>), Malformed> {
        if Self::has_kind(tag) {
            *last_kind = Kind(self.text()?);
        }
        let target = self.bare_id(tag & TEXT_TARGET != 0)?;
        if last_kind.0.is_empty() {
            Err(Malformed)
        } else {
            Ok((tag & (HAS_KIND - 1), *last_kind, target))
        }
    }

    #[inline(always)]
    pub fn user(&mut self, tag: u8) -> Result<Id<'a>, Malformed> {
        self.bare_id(tag & TEXT_USER != 0)
    }

    #[inline(always)]
    fn bare_id(&mut self, is_text: bool) -> Result<Id<'a>, Malformed> {
        if !is_text {
            return self.uint(8).map(Id::Number);
        }
        Some(self.text()?).filter(|text| !text.is_empty()).map(Id::Text).ok_or(Malformed)
    }

    /// Bytes needed for `value`.
    #[inline(always)]
    pub fn width_of(value: u64) -> usize {
        (u64::BITS - value.leading_zeros()).div_ceil(8) as usize
    }
}
