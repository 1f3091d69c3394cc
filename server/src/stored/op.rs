//! A log entry: a stamp, then operations.

use plaudit_protocol::{Id, Kind};

use super::{Fields, Malformed, Put};

/// Bytes in a stored time.
pub(super) const TIME_BYTES: usize = 6;

const UNLIKE: u8 = 1;
const HAS_TIME: u8 = 1 << 1;
const HAS_TOKEN: u8 = 1 << 2;
const VOTE_CODES: u8 = 8;

/// Everything outside the state that decides what an entry's operations do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Unix milliseconds.
    pub time: u64,
    /// Milliseconds that the store has been served for, over all its restarts.
    pub uptime: u64,
    pub max_tokens: u32,
}

impl Stamp {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_uint(self.time, TIME_BYTES);
        out.put_uint(self.uptime, TIME_BYTES);
        out.put_uint(self.max_tokens.into(), 4);
    }

    pub fn read(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        let (time, uptime) = (fields.uint(TIME_BYTES)?, fields.uint(TIME_BYTES)?);
        Ok(Self { time, uptime, max_tokens: fields.u32()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    Vote(Vote<'a>),
}

/// A like or an unlike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vote<'a> {
    pub kind: Kind<'a>,
    pub target: Id<'a>,
    pub user: Id<'a>,
    pub liked: bool,
    pub at: Option<u64>,
    pub token: Option<Id<'a>>,
}

/// Encoded operations. The bytes of several writers can be joined in any order.
#[derive(Debug, Default)]
pub struct OpWriter {
    bytes: Vec<u8>,
    last_kind: Vec<u8>,
}

impl OpWriter {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.last_kind.clear();
    }

    pub fn append(&mut self, other: &OpWriter) {
        self.bytes.extend_from_slice(&other.bytes);
        self.last_kind.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, op: &Op<'_>) {
        let Op::Vote(Vote { kind, target, user, liked, at, token }) = *op;
        let bit = |set: bool, bit: u8| if set { bit } else { 0 };
        let code =
            bit(!liked, UNLIKE) | bit(at.is_some(), HAS_TIME) | bit(token.is_some(), HAS_TOKEN);
        self.bytes.put_subject(code, &mut self.last_kind, kind, [target, user]);
        if let Some(at) = at {
            self.bytes.put_uint(at, TIME_BYTES);
        }
        if let Some(token) = token {
            self.bytes.put_id(token);
        }
    }
}

pub fn read_entry(payload: &[u8]) -> Result<(Stamp, Vec<Op<'_>>), Malformed> {
    let mut fields = Fields(payload);
    Ok((Stamp::read(&mut fields)?, read_ops(fields)?))
}

pub fn read_ops(mut fields: Fields<'_>) -> Result<Vec<Op<'_>>, Malformed> {
    /// A tag and two numeric ids.
    const TYPICAL_BYTES: usize = 17;
    let mut ops = Vec::with_capacity(fields.0.len() / TYPICAL_BYTES);
    let mut kind = Kind(&[]);
    while !fields.is_empty() {
        let (code, [target, user]) = fields.subject(&mut kind)?;
        if code >= VOTE_CODES || kind.0.is_empty() {
            return Err(Malformed);
        }
        let at = if code & HAS_TIME == 0 { None } else { Some(fields.uint(TIME_BYTES)?) };
        let token = if code & HAS_TOKEN == 0 { None } else { Some(fields.id()?) };
        ops.push(Op::Vote(Vote { kind, target, user, liked: code & UNLIKE == 0, at, token }));
    }
    Ok(ops)
}
