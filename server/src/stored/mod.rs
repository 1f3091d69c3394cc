//! What goes inside log entries and event blocks. These bytes are versioned with the files that
//! hold them, apart from the wire's; `docs/disk-format.md` describes them.

mod event;
mod fields;
mod op;

pub use event::{Action, BlockHeader, Event, EventWriter};
pub use fields::{Fields, Malformed, Put};
pub use op::{How, Numbers, Op, OpWriter, Stamp, Tally, Vote, read_entry, read_ops};
