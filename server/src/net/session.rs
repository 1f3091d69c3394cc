//! What one connection's requests mean, apart from how their bytes move.

use std::sync::atomic::Ordering::Relaxed;

use plaudit_protocol::limits::FUTURE_MILLIS;
use plaudit_protocol::{
    Class, Code, Decoded, Decoder, Dialect, FrameError, Refusal, Request, Time, binary,
};

use super::Service;
use super::transaction::Transaction;
use crate::engine::{Batch, Stopped};
use crate::machine::unix_millis;
use crate::stored::{Op, Vote};

/// A turn ends at this much queued work or this many bytes of replies, so that one connection
/// never keeps the others waiting for long.
const TURN_WEIGHT: usize = 4096;
const TURN_BYTES: usize = 256 << 10;

/// Why a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// No whole request is left.
    Starved,
    Full,
    /// Later requests wait until this is done.
    Errand(Errand),
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Digest,
    Snapshot,
}

pub struct Session<'a> {
    pub batch: Batch,
    pub(super) service: &'a Service,
    pub(super) id: u64,
    pub(super) name: Option<Vec<u8>>,
    pub(super) signed_in: bool,
    pub(super) transaction: Option<Transaction>,
    decoder: Decoder,
}

impl<'a> Session<'a> {
    pub fn new(service: &'a Service, id: u64) -> Self {
        Self {
            batch: Batch::default(),
            service,
            id,
            name: None,
            signed_in: service.settings.password.is_none(),
            transaction: None,
            decoder: Decoder::default(),
        }
    }

    /// Takes one turn's requests from `input`; returns how many bytes they were.
    pub fn consume(&mut self, input: &[u8]) -> (usize, Pause) {
        // Requests borrow from the decoder while they change the rest of the session.
        let mut decoder = std::mem::take(&mut self.decoder);
        let full_at = self.batch.replies.bytes.len() + TURN_BYTES;
        let (mut consumed, mut commands, now) = (0, 0, unix_millis());
        let pause = loop {
            let batch = &mut self.batch;
            if batch.weight() >= TURN_WEIGHT
                || batch.replies.bytes.len() + batch.queued_bytes() >= full_at
            {
                break Pause::Full;
            }
            let (decoded, length) = match decoder.decode(&input[consumed..]) {
                Ok(Some(frame)) => frame,
                Ok(None) => break Pause::Starved,
                Err(FrameError::Http) => break Pause::Close,
                Err(error) => {
                    batch.direct().refuse(&Refusal::err(error));
                    break Pause::Close;
                }
            };
            consumed += length;
            commands += 1;
            match &decoded {
                Decoded::Request(request) => match self.handle(request, now) {
                    Ok(None) => {}
                    Ok(Some(pause)) => break pause,
                    Err(refusal) => self.refuse(&refusal),
                },
                Decoded::Refused(refusal) => self.refuse(refusal),
                Decoded::Greeting => {
                    batch.replies.bytes.extend_from_slice(&binary::GREETING);
                    batch.switch(Dialect::Binary);
                }
                Decoded::Blank => {}
            }
        };
        self.decoder = decoder;
        self.service.commands.fetch_add(commands, Relaxed);
        (consumed, pause)
    }

    /// Does what the turn left waiting, after which all its requests have replies.
    pub async fn settle(&mut self, pause: Pause) -> Result<(), Stopped> {
        // Nothing is queued while the data is loading.
        let Some(engine) = self.service.engine.get() else { return Ok(()) };
        if !self.batch.is_empty() {
            engine.run(&mut self.batch).await?;
        }
        let replies = &mut self.batch.replies;
        match pause {
            Pause::Errand(Errand::Digest) => replies.text(engine.digest().await?),
            Pause::Errand(Errand::Snapshot) => match engine.snapshot().await? {
                Ok(()) => replies.status("OK"),
                Err(refusal) => replies.refuse(&refusal),
            },
            Pause::Starved | Pause::Full | Pause::Close => {}
        }
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, refusal: &Refusal) {
        if let Some(transaction) = &mut self.transaction {
            transaction.spoil();
        }
        self.batch.direct().refuse(refusal);
    }

    /// The one gate that every request passes.
    #[inline(always)]
    fn handle(&mut self, request: &Request<'_>, now: u64) -> Result<Option<Pause>, Refusal> {
        let class = request.command().spec().class;
        if !self.signed_in && class != Class::Greeting {
            return Err(Refusal::new(Code::NoAuth, "Authentication required."));
        }
        let engine = self.service.engine.get();
        let engine =
            || engine.ok_or_else(|| Refusal::new(Code::Loading, "Plaudit is loading its data"));
        match (class, request) {
            (Class::Write, _) => {
                let op = engine().and_then(|_| admit(request, now))?;
                match &mut self.transaction {
                    None => self.batch.push_write(&op),
                    Some(open) => open.queue(&mut self.batch, |inner| inner.push_write(&op))?,
                }
            }
            (Class::Read, _) | (_, Request::Ping { .. } | Request::Echo { .. }) => {
                let engine = engine()?;
                match &mut self.transaction {
                    None if self.batch.is_empty() => engine.read(request, &mut self.batch.replies),
                    None => self.batch.push_read(request),
                    Some(open) => open.queue(&mut self.batch, |inner| inner.push_read(request))?,
                }
            }
            (_, Request::Multi {}) => engine().map(|_| self.begin_transaction())?,
            (_, Request::Exec {}) => self.end_transaction(true)?,
            (_, Request::Discard {}) => self.end_transaction(false)?,
            (_, Request::Quit {}) => {
                self.batch.direct().status("OK");
                return Ok(Some(Pause::Close));
            }
            _ if self.transaction.is_some() => {
                let name = request.command().spec().name;
                return Err(Refusal::err(format_args!("{name} cannot be part of a transaction")));
            }
            (_, Request::Digest {}) => {
                return engine().map(|_| Some(Pause::Errand(Errand::Digest)));
            }
            (_, Request::Snapshot {}) => {
                return engine().map(|_| Some(Pause::Errand(Errand::Snapshot)));
            }
            _ => self.keep_house(request)?,
        }
        Ok(None)
    }
}

/// Turns a write into what is logged, after the checks that need a clock.
#[inline(always)]
fn admit<'a>(request: &Request<'a>, now: u64) -> Result<Op<'a>, Refusal> {
    let (Request::Like { kind, target, user, at, token, .. }
    | Request::Unlike { kind, target, user, at, token, .. }) = *request
    else {
        unreachable!("{:?} is not a write", request.command())
    };
    let at = at.map(|Time(at)| at);
    if let Some(at) = at.filter(|&at| at > now + FUTURE_MILLIS) {
        let cause = "is more than five minutes ahead of the server's clock";
        return Err(Refusal::err(format_args!(
            "AT time {at} {cause}; times are Unix milliseconds"
        )));
    }
    let liked = matches!(request, Request::Like { .. });
    Ok(Op::Vote(Vote { kind, target, user, liked, at, token }))
}
