use std::fmt;
use std::sync::Arc;

use plaudit_protocol::{Code, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the call, which changed nothing.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The call never left this process.
    #[error("not sent: {0}")]
    NotSent(Cause),
    /// The call was sent, and whether it took effect is unknown.
    #[error("outcome unknown: {0}")]
    Unanswered(Cause),
    #[error("the server's reply is not what this client expects")]
    UnexpectedReply,
}

impl Error {
    /// Whether a write that failed with this error may have taken effect all the same.
    pub fn may_have_happened(&self) -> bool {
        matches!(self, Error::Unanswered(_) | Error::UnexpectedReply)
    }

    /// Whether the server is away, busy or full, so that the same call may succeed later.
    pub fn is_outage(&self) -> bool {
        match self {
            Error::Refused(refusal) => matches!(
                refusal.code,
                Code::Loading | Code::TryAgain | Code::DiskFull | Code::OutOfMemory
            ),
            Error::NotSent(_) | Error::Unanswered(_) => true,
            Error::UnexpectedReply => false,
        }
    }
}

/// Why a call failed, in words.
#[derive(Clone, Debug)]
pub struct Cause(Arc<str>);

impl Cause {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
