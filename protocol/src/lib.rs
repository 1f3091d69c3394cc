//! What Plaudit's server and its clients say to each other.
//!
//! Every command is one row of the table in [`command`]. Both encodings, [`binary`] and [`resp`],
//! carry a request or a reply as a flat run of [`Atom`]s, so the table is all they share.
//! Nothing here does IO.

mod argument;
mod atom;
pub mod binary;
pub mod command;
mod cursor;
mod decoder;
mod error;
mod id;
pub mod limits;
pub mod reference;
mod replies;
pub mod resp;
mod value;
mod words;

pub use argument::{Limit, Scope, Switch, Time};
pub use atom::Atom;
pub use command::{Class, Command, Request};
pub use cursor::{After, Cursor, EventCursor};
pub use decoder::{Decoded, Decoder};
pub use error::{Code, FrameError, Refusal, quoted};
pub use id::{Id, Kind};
pub use replies::{Dialect, Replies};
pub use value::Value;
pub use words::{Action, GroupOrder, Rule, Standing, UnknownWord};
