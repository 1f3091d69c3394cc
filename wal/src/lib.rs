//! Plaudit's durable storage: a segmented, checksummed [`Log`] of opaque entries, and
//! [`Snapshots`] of opaque chunks, both on a [`Disk`].
//!
//! [`scan`] only reads. Only recovery and [`Log::cut_after`] shorten a log.
//! `docs/disk-format.md` gives every byte.

pub mod disk;
mod error;
mod format;
mod log;
mod reader;
mod rebrand;
mod recover;
pub mod scan;
mod segment;
mod snapshot;

pub use disk::Disk;
pub use error::{Error, Result};
pub use format::{Entry, EntryType, Identity, LogId};
pub use log::{Log, LogOptions};
pub use reader::SegmentReader;
pub use rebrand::rebrand;
pub use segment::{Segment, SegmentDir};
pub use snapshot::{SnapshotReader, SnapshotWriter, Snapshots};
