//! SQL databases: reading a table of likes, the mirror, and comparing a database with the server.
//! It reaches the server only through the client.
//!
//! To read a table, parse a [`DatabaseUrl`], flatten [`Layout`] into the command's arguments and
//! open a [`SourceTable`].

mod audit;
mod changes;
mod column;
mod comparison;
mod database;
mod difference;
mod layout;
mod ledger;
mod lock;
mod mirror;
mod outage;
mod repair;
mod schema;
mod source;
mod statements;
mod table;
mod tables;
mod url;

pub use audit::{AuditOptions, audit};
pub use database::{Database, Dialect};
pub use layout::{Layout, TimeUnit};
pub use mirror::{MirrorOptions, mirror};
pub use outage::is_outage;
pub use source::{SourceColumns, SourceRecord, SourceTable};
pub use url::DatabaseUrl;

/// The usual name of the table of records.
pub const RECORDS: &str = "like_record";
const COUNTERS: &str = "content_counter";
