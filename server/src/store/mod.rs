//! A data directory: the log, the snapshots and the history of events, and how they fit together.

mod history;
mod recover;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use plaudit_wal::disk::{self, RealDisk};
use plaudit_wal::{Disk, LogOptions, Result, SegmentDir, Snapshots};

pub use history::History;
pub use recover::Recovered;

#[derive(Clone, Debug)]
pub struct Store {
    pub wal: SegmentDir,
    pub events: SegmentDir,
    pub snapshots: Snapshots,
    pub log_options: LogOptions,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        Self {
            wal: SegmentDir { disk: disk.clone(), dir: dir.join("wal") },
            events: SegmentDir { disk: disk.clone(), dir: dir.join("events") },
            snapshots: Snapshots { disk, dir: dir.join("snapshots") },
            // Small enough that trimming frees space promptly; a rotation costs about four syncs.
            log_options: LogOptions { segment_bytes: 16 << 20, padding_bytes: 256 << 10 },
        }
    }

    /// Opens a directory on the real disk, making it if need be. No other process can open it
    /// while the returned file is open.
    pub fn lock(dir: &Path) -> anyhow::Result<(Self, File)> {
        disk::create_durable_dir(&RealDisk, dir)?;
        let lock = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok((Self::new(Arc::new(RealDisk), dir), lock)),
            Err(TryLockError::WouldBlock) => {
                bail!("{} is in use by another Plaudit process", dir.display())
            }
            Err(error) => Err(error).with_context(|| format!("cannot lock {}", dir.display())),
        }
    }

    /// Keeps two snapshots and the log after the older, so that either can start the server.
    pub fn trim(&self) -> Result<()> {
        if let [ref expired @ .., older, _] = self.snapshots.list()?[..] {
            expired.iter().try_for_each(|&index| self.snapshots.remove(index))?;
            self.wal.drop_before(older + 1)?;
        }
        Ok(())
    }
}
