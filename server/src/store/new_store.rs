//! A data directory being filled, from a backup or from part of another's log.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use plaudit_wal::disk::{Access, create_durable_dir};
use plaudit_wal::{Identity, Log, rebrand};

use super::{PIECE_BYTES, Store};

/// A directory that was empty and is being filled. No server starts on it until it is finished,
/// and dropped before that it is emptied again.
#[derive(Debug)]
pub struct NewStore {
    pub store: Store,
    finished: bool,
    _lock: File,
}

impl NewStore {
    pub fn create(dir: &Path) -> anyhow::Result<Self> {
        let (store, lock) = Store::lock(dir)?;
        let is_empty = store.wal.disk.list(dir)?.iter().all(|name| name == "lost+found");
        ensure!(is_empty, "{} is not empty, and nothing in it will be overwritten", dir.display());
        store.make_private()?;
        for dir in [&store.unfinished_wal().dir, &store.snapshots.dir, &store.events.dir] {
            create_durable_dir(&*store.wal.disk, dir)?;
        }
        Ok(Self { store, finished: false, _lock: lock })
    }

    /// Writes a file from the pieces that `read` gives for each offset.
    pub fn write(
        &self,
        path: &Path,
        bytes: u64,
        mut read: impl FnMut(u64) -> anyhow::Result<Vec<u8>>,
    ) -> anyhow::Result<()> {
        let context = || format!("cannot write {}", path.display());
        let file = self.store.wal.disk.open(path, Access::Create).with_context(context)?;
        let mut offset = 0;
        while offset < bytes {
            let piece = read(offset)?;
            ensure!(!piece.is_empty(), "the source of {} ends early", path.display());
            file.write_at(&piece, offset).with_context(context)?;
            offset += piece.len() as u64;
        }
        file.sync().with_context(context)?;
        self.store.wal.disk.sync_dir(path.parent().unwrap_or(path)).with_context(context)
    }

    pub(super) fn copy(
        &self,
        from: &Path,
        to: &Path,
        progress: &mut dyn FnMut(u64),
    ) -> anyhow::Result<()> {
        let source = File::open(from).with_context(|| format!("cannot open {}", from.display()))?;
        self.write(to, source.metadata()?.len(), |offset| {
            progress(offset);
            let mut piece = Vec::new();
            (&source).take(PIECE_BYTES).read_to_end(&mut piece)?;
            Ok(piece)
        })
    }

    /// Gives the directory a log that goes on after entry `base`, filled by `fill`.
    pub(super) fn finish(
        mut self,
        base: u64,
        fill: impl FnOnce(&mut Log) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Its writes will part from the original's, whose files must then never pass for its own.
        let (Store { snapshots, events, .. }, identity) = (&self.store, Identity::random());
        let copies = snapshots.list()?.into_iter().map(|index| snapshots.path(index));
        for path in copies.chain(events.list()?.into_iter().map(|first| events.path(first))) {
            rebrand(&*events.disk, &path, identity)?;
        }
        let options = self.store.unpadded();
        let mut log = Log::create(self.store.unfinished_wal(), options, identity, base + 1)?;
        fill(&mut log)?;
        log.close()?;
        self.store.adopt_unfinished_wal()?;
        self.finished = true;
        Ok(())
    }

    /// Leaves the directory without a log, as a backup is.
    pub(super) fn finish_without_log(mut self) -> anyhow::Result<()> {
        fs::remove_dir(self.store.unfinished_wal().dir)?;
        self.store.wal.disk.sync_dir(&self.store.dir)?;
        self.finished = true;
        Ok(())
    }
}

impl Drop for NewStore {
    fn drop(&mut self) {
        if !self.finished {
            for dir in [
                &self.store.events.dir,
                &self.store.snapshots.dir,
                &self.store.unfinished_wal().dir,
            ] {
                // The error that brought us here is the one to report.
                let _ = fs::remove_dir_all(dir);
            }
        }
    }
}
