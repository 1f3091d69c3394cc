use std::io;

use plaudit_protocol::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the call, which changed nothing.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    /// A write may or may not have happened.
    #[error("the connection closed before the reply came")]
    Disconnected,
    #[error("the server's reply is not what this client expects")]
    UnexpectedReply,
}
