//! Plaudit's own encoding: a greeting each way, then length-prefixed frames of atoms.
//! `docs/protocol.md` gives every byte.

mod atoms;

use crate::argument::Sink;
use crate::{Atom, Command, FrameError, Refusal, Request};
pub use atoms::{Atoms, put_atom};

/// The highest version that this crate speaks.
pub const VERSION: u8 = 1;

/// The first byte starts no RESP request, so both encodings can share a port.
const MAGIC: [u8; 4] = *b"\xF7PLD";

/// The line feed makes a server that only speaks RESP answer instead of waiting.
pub const GREETING: [u8; 6] = [MAGIC[0], MAGIC[1], MAGIC[2], MAGIC[3], VERSION, b'\n'];

/// Bytes in the length that starts a frame.
pub const PREFIX_BYTES: usize = 4;

/// The highest version that the sender of a greeting speaks.
pub fn read_greeting(greeting: &[u8; GREETING.len()]) -> Result<u8, FrameError> {
    match greeting {
        [magic @ .., version @ 1..=u8::MAX, b'\n'] if *magic == MAGIC => Ok(*version),
        _ => Err(FrameError::Malformed("not a Plaudit greeting")),
    }
}

/// The length of the body that the frame at the start of `input` announces.
#[inline]
pub fn announced(input: &[u8]) -> Option<usize> {
    input.first_chunk().map(|prefix| u32::from_le_bytes(*prefix) as usize)
}

/// The body of the frame at the start of `input`, once all of it is there.
#[inline]
pub fn body(input: &[u8]) -> Option<&[u8]> {
    let length = announced(input)?;
    input[PREFIX_BYTES..].get(..length)
}

/// The bodies of the whole frames at the start of `input`.
#[inline]
pub fn bodies(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        body(input).inspect(|body| input = &input[PREFIX_BYTES + body.len()..])
    })
}

/// Starts a frame and returns where, for [`close_frame`].
#[inline]
pub(crate) fn open_frame(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; PREFIX_BYTES]);
    out.len() - PREFIX_BYTES
}

#[inline]
pub(crate) fn close_frame(out: &mut [u8], start: usize) {
    let length = (out.len() - start - PREFIX_BYTES) as u32;
    out[start..start + PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
}

/// Appends a request's frame.
#[inline]
pub fn put_request(out: &mut Vec<u8>, request: &Request<'_>) {
    struct Frame<'o>(&'o mut Vec<u8>);

    impl Sink for Frame<'_> {
        #[inline]
        fn atom(&mut self, atom: Atom<'_>) {
            put_atom(self.0, atom);
        }

        fn option(&mut self, position: usize, _: &'static str) {
            self.atom(Atom::Integer(position as i64));
        }
    }

    let start = open_frame(out);
    out.push(request.command() as u8);
    request.emit_arguments(&mut Frame(out));
    close_frame(out, start);
}

/// Reads back what [`put_request`] wrote of requests that were accepted before.
#[inline]
pub fn read_requests(frames: &[u8]) -> impl Iterator<Item = Request<'_>> {
    bodies(frames).map_while(|body| read_request(body).ok()?.ok())
}

/// Reads the body of a request's frame.
#[inline]
pub fn read_request(body: &[u8]) -> Result<Result<Request<'_>, Refusal>, FrameError> {
    let (&opcode, arguments) = body.split_first().ok_or(FrameError::Malformed("empty frame"))?;
    let mut atoms = Atoms::new(arguments);
    let request =
        Command::from_opcode(opcode).and_then(|command| Request::from_atoms(command, &mut atoms));
    if atoms.is_broken() {
        return Err(FrameError::Malformed("a value is cut short or has an unknown tag"));
    }
    Ok(request)
}
