//! The two ways a request can fail: refused, or unreadable.

use std::fmt;

use crate::limits::REQUEST_BYTES;

macro_rules! codes {
    ($($(#[doc = $doc:literal])+ $variant:ident = $word:literal,)+) => {
        /// The first word of an error reply.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[doc = $doc])+ $variant,)+
        }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant),+];

            pub fn word(self) -> &'static str {
                match self { $(Code::$variant => $word,)+ }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Code::$variant => concat!($($doc),+).trim_ascii(),)+ }
            }
        }
    };
}

codes! {
    /// The request is malformed or past a limit. The message names the argument and the cause.
    Err = "ERR",
    /// The kind has another type than the command is for.
    WrongType = "WRONGTYPE",
    /// The result would overflow, or be below `MIN`.
    Range = "RANGE",
    /// The user is past a rule's limit. The next word is the milliseconds to wait.
    RateLimit = "RATELIMIT",
    /// The user is banned, and may not like.
    Banned = "BANNED",
    /// The events after a cursor are not kept, or the outcome of a resent write is no longer known.
    Gone = "GONE",
    /// The server is at its memory limit and the write would add data.
    OutOfMemory = "OOM",
    /// The disk is full. Writes resume by themselves when there is room.
    DiskFull = "DISKFULL",
    /// The server is still loading its data.
    Loading = "LOADING",
    /// A bound that time will relieve was reached, or the node reaches no majority. Send the request again later.
    TryAgain = "TRYAGAIN",
    /// The server needs a password first.
    NoAuth = "NOAUTH",
    /// The user name or the password is wrong.
    WrongPass = "WRONGPASS",
    /// The user's role does not allow the command.
    NoPerm = "NOPERM",
    /// `HELLO` asked for a protocol version other than 2 or 3.
    NoProto = "NOPROTO",
    /// The transaction was dropped whole.
    ExecAbort = "EXECABORT",
}

/// An error reply. The command changed nothing and the connection stays usable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {message}", code.word())]
pub struct Refusal {
    pub code: Code,
    pub message: Box<str>,
}

impl Refusal {
    #[cold]
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string().into() }
    }

    /// A plain `ERR`.
    pub fn err(message: impl fmt::Display) -> Self {
        Self::new(Code::Err, message)
    }

    /// From a node that cannot tell what the rest of its group has done. Another node may do better.
    pub fn no_majority() -> Self {
        Self::new(Code::TryAgain, "this node is not in touch with a majority of its group")
    }

    /// For a cursor that does belong to this server's history. Any other `GONE` for a cursor
    /// means that the reader has seen writes which the server lacks.
    pub fn expired() -> Self {
        Self::new(Code::Gone, "the events after the cursor are no longer kept")
    }

    /// The reply to an `EXEC` that this refusal drops.
    pub fn aborting(&self) -> Self {
        Self::new(Code::ExecAbort, format_args!("Transaction discarded because of: {self}"))
    }

    /// Reads the text of an error reply. An unknown first word stays in the message.
    pub fn from_text(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let (word, message) = text.split_once(' ').unwrap_or((&text, ""));
        match Code::ALL.iter().find(|code| code.word() == word) {
            Some(&code) => Self::new(code, message),
            None => Self::err(text),
        }
    }
}

/// Bytes that are not a frame. Nothing after them can be trusted, so the connection closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("Protocol error: {0}")]
    Malformed(&'static str),
    #[error("Protocol error: a request is at most {REQUEST_BYTES} bytes")]
    TooLarge,
    /// Most likely a web page that was made to post to the port.
    #[error("Protocol error: this port does not speak HTTP")]
    Http,
}

/// Shows a caller's bytes inside a message: quoted, escaped to one line and cut short.
pub fn quoted(bytes: &[u8]) -> String {
    const SHOWN: usize = 48;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    format!("'{}{}'", text.escape_debug(), if bytes.len() > SHOWN { "..." } else { "" })
}
