//! Writes replies in a connection's encoding, so that a command's reply is described once.

use crate::{Atom, Code, Id, Refusal, binary, resp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Resp2,
    Resp3,
    Binary,
}

/// A buffer of encoded replies. A reply ends when its last array has all its items.
#[derive(Debug, Default)]
pub struct Replies {
    pub dialect: Dialect,
    /// Take bytes from here only between replies.
    pub bytes: Vec<u8>,
    /// The code of each error written, until the owner takes them.
    pub refusals: Vec<Code>,
    frame_start: usize,
    /// Atoms that the open binary frame still needs.
    owed: u64,
}

impl Replies {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    #[inline(always)]
    pub fn atom(&mut self, atom: Atom<'_>) {
        match self.dialect {
            Dialect::Binary => self.framed(atom),
            Dialect::Resp3 if atom == Atom::Nil => self.bytes.extend_from_slice(b"_\r\n"),
            Dialect::Resp2 | Dialect::Resp3 => resp::put_atom(&mut self.bytes, atom),
        }
    }

    #[inline(always)]
    fn framed(&mut self, atom: Atom<'_>) {
        if self.owed == 0 {
            self.frame_start = binary::open_frame(&mut self.bytes);
            self.owed = 1;
        }
        binary::put_atom(&mut self.bytes, atom);
        if let Atom::Array(items) = atom {
            self.owed += u64::from(items);
        }
        self.owed -= 1;
        if self.owed == 0 {
            binary::close_frame(&mut self.bytes, self.frame_start);
        }
    }

    #[inline]
    pub fn integer(&mut self, number: impl Into<i64>) {
        self.atom(Atom::Integer(number.into()));
    }

    /// An array of integers.
    #[inline(always)]
    pub fn integers<const N: usize>(&mut self, numbers: [i64; N]) {
        // The usual reply is a count and some flags, and the flags can go in one copy.
        if self.dialect != Dialect::Binary
            && numbers[1..].iter().all(|number| (0..10).contains(number))
        {
            let mut rest = [*b":0\r\n"; N];
            rest.iter_mut()
                .zip(numbers)
                .for_each(|(text, number)| text[1] = b'0'.wrapping_add(number as u8));
            resp::put_header(&mut self.bytes, b'*', N as i64);
            resp::put_header(&mut self.bytes, b':', numbers[0]);
            return self.bytes.extend_from_slice(rest[1..].as_flattened());
        }
        self.atom(Atom::Array(N as u32));
        for number in numbers {
            self.atom(Atom::Integer(number));
        }
    }

    /// A count or a time. One that a signed integer cannot hold saturates.
    #[inline]
    pub fn unsigned(&mut self, number: u64) {
        self.integer(i64::try_from(number).unwrap_or(i64::MAX));
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) {
        self.atom(Atom::Bytes(text.as_ref()));
    }

    #[inline]
    pub fn id(&mut self, id: Id<'_>) {
        self.atom(id.atom());
    }

    pub fn nil(&mut self) {
        self.atom(Atom::Nil);
    }

    /// Starts an array; the next `items` values are its items.
    #[inline]
    pub fn array(&mut self, items: usize) {
        self.atom(Atom::Array(items as u32));
    }

    /// Starts a map, which outside RESP 3 is an array of keys and values.
    pub fn map(&mut self, pairs: usize) {
        match self.dialect {
            Dialect::Resp3 => resp::put_header(&mut self.bytes, b'%', pairs as i64),
            Dialect::Resp2 | Dialect::Binary => self.array(pairs * 2),
        }
    }

    /// A fixed word such as `OK`, which RESP tells apart from a string.
    pub fn status(&mut self, word: &'static str) {
        match self.dialect {
            Dialect::Binary => self.text(word),
            Dialect::Resp2 | Dialect::Resp3 => {
                resp::put_line(&mut self.bytes, b'+', word.as_bytes())
            }
        }
    }

    pub fn refuse(&mut self, refusal: &Refusal) {
        self.refusals.push(refusal.code);
        self.atom(Atom::Error(refusal.to_string().as_bytes()));
    }
}
