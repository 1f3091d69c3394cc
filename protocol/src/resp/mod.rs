//! RESP 2 and 3, the encoding that Redis clients speak.

mod atoms;
mod inline;
mod parser;

use crate::argument::Sink;
use crate::{Atom, Command, Refusal, Request};
pub use atoms::{put_atom, read_atom};
pub(crate) use atoms::{put_header, put_line};
pub use inline::split_words;
pub(crate) use parser::Parser;

/// Checks a command given as words, its name first.
#[inline(always)]
pub fn read_request<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Result<Request<'a>, Refusal> {
    let command = Command::from_name(words.next().unwrap_or_default())?;
    Request::from_atoms(command, &mut words.map(Atom::Bytes))
}

/// Appends a request as an array of strings.
pub fn put_request(out: &mut Vec<u8>, request: &Request<'_>) {
    struct Words(Vec<u8>, u32);

    impl Sink for Words {
        fn atom(&mut self, atom: Atom<'_>) {
            put_atom(&mut self.0, Atom::Bytes(&atom.text().unwrap_or_default()));
            self.1 += 1;
        }

        fn option(&mut self, _: usize, word: &'static str) {
            self.atom(Atom::Bytes(word.as_bytes()));
        }
    }

    let mut words = Words(Vec::new(), 0);
    words.atom(Atom::Bytes(request.command().spec().name.as_bytes()));
    request.emit_arguments(&mut words);
    put_atom(out, Atom::Array(words.1));
    out.extend_from_slice(&words.0);
}
