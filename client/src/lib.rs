//! The client for Plaudit, an in-memory like server.
//!
//! ```no_run
//! # async fn example() -> plaudit_client::Result<()> {
//! let client = plaudit_client::Client::connect("127.0.0.1:7420").await?;
//! let vote = client.like("post", 42, "ann").await?;
//! let feed = client.feed("post", "ann", [42, 43]).await?;
//! assert_eq!((feed[0].count, feed[0].liked), (vote.count, true));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`] is a cheap handle on one connection. Calls from all its clones and tasks are
//! pipelined together, and take effect in the order in which they were made. When the connection
//! is lost the client reconnects and resends what is unanswered, and each write takes effect once.

pub mod blocking;
mod buffer;
mod cache;
mod call;
mod client;
mod error;
mod events;
mod group;
mod link;
mod moderation;
mod options;
mod reply;
mod transfer;

pub use buffer::BumpBuffer;
pub use cache::CacheOptions;
pub use call::Call;
pub use client::{BumpOptions, Client, Items, PageOptions, VoteOptions};
pub use error::{Cause, Error, Result};
pub use events::{Event, EventOptions, EventPage, Events};
pub use group::{GroupMember, GroupStatus};
pub use moderation::{Flag, Hot, Listing, UserStanding};
pub use options::{Options, Tls, Transport};
pub use plaudit_protocol::{
    Action, After, Code, Cursor, EventCursor, Id, Refusal, Request, Scope, Standing, Value,
};
pub use reply::{
    Backup, BackupFile, Blob, FeedItem, KindSummary, ListItem, OwnedId, Page, Record, Views, Vote,
};
pub use transfer::{Audit, Export, LoadedRecord, Row, Status};
