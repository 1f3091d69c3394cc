//! Likes: the records, which live with their users, and the targets' lists and counts, which are
//! a projection of them.

mod phases;
mod record;
mod single;
mod targets;
mod users;

pub(super) use phases::Ballot;
pub use record::Record;
pub(super) use record::{Change, MAX_TIME, Pair, Status};
pub(super) use targets::Targets;
pub(super) use users::Users;
