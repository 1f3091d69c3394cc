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

/// A request as it is typed, its name first.
pub fn words(request: &Request<'_>) -> Vec<Vec<u8>> {
    struct Words(Vec<Vec<u8>>);

    impl Sink for Words {
        fn atom(&mut self, atom: Atom<'_>) {
            self.0.push(atom.text().unwrap_or_default().into());
        }

        fn option(&mut self, _: usize, word: &'static str) {
            self.0.push(word.into());
        }
    }

    let mut words = Words(vec![request.command().spec().name.into()]);
    request.emit_arguments(&mut words);
    words.0
}

/// Appends a request as an array of strings.
pub fn put_request(out: &mut Vec<u8>, request: &Request<'_>) {
    let words = words(request);
    put_atom(out, Atom::Array(words.len() as u32));
    words.iter().for_each(|word| put_atom(out, Atom::Bytes(word)));
}
