//! An empty file whose name says how far the log reached at the last clean stop. Kept apart from
//! the log, it shows a loss that takes the log's own closing mark with it.

use plaudit_wal::disk::Access;
use plaudit_wal::{Error, Result};

use super::Store;

pub(super) const PREFIX: &str = "stopped-at-";

impl Store {
    fn stop_marks(&self) -> Result<Vec<u64>> {
        let names =
            self.wal.disk.list(&self.dir).map_err(|cause| self.mark_failed("list", cause))?;
        Ok(names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok()).collect())
    }

    /// The log held this entry once, or 0.
    pub(super) fn stopped_at(&self) -> Result<u64> {
        Ok(self.stop_marks()?.into_iter().max().unwrap_or(0))
    }

    pub(super) fn check_stop_mark(&self, last_index: u64) -> Result<()> {
        match self.stopped_at()? {
            index if index <= last_index => Ok(()),
            index => {
                let cause = format!(
                    "it ends at entry {last_index}, but had entry {index} when the server stopped"
                );
                Err(Error::Missing { dir: self.wal.dir.clone(), cause })
            }
        }
    }

    pub fn mark_stop(&self, last_index: u64) -> Result<()> {
        let (disk, path) = (&self.wal.disk, |index| self.dir.join(format!("{PREFIX}{index}")));
        let others = self.stop_marks()?.into_iter().filter(|&index| index != last_index);
        let mark = || {
            disk.open(&path(last_index), Access::Create)?;
            others.into_iter().try_for_each(|index| disk.remove(&path(index)))?;
            disk.sync_dir(&self.dir)
        };
        mark().map_err(|cause| self.mark_failed("write to", cause))
    }

    fn mark_failed(&self, action: &'static str, cause: std::io::Error) -> Error {
        Error::Io { action, path: self.dir.clone(), cause }
    }
}
