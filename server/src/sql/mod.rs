//! SQL databases: reading a table of likes, the mirror, and comparing a database with the server.
//! It reaches the server only through the client.
//!
//! To read a table, parse a [`DatabaseUrl`], flatten [`Layout`] into the command's arguments and
//! call [`read_records`].

mod column;
mod database;
mod layout;
mod source;
mod table;
mod url;

pub use database::{Database, Dialect};
pub use layout::Layout;
pub use source::{SourceRecord, read_records};
pub use url::DatabaseUrl;

/// The usual name of the table of records.
pub const RECORDS: &str = "like_record";
