//! Fills a new data directory, from a backup or from part of another's log.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, ensure};
use plaudit_wal::disk::{Access, create_durable_dir};
use plaudit_wal::{Entry, EntryType, Identity, Log, SegmentDir, rebrand, scan};

use super::Store;
use super::history::last_block;
use super::verify::listed;
use crate::progress::Progress;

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

/// The last entry of a replay.
#[derive(Clone, Copy, Debug)]
pub enum Until {
    End,
    Index(u64),
    /// The entry before the first that was logged after this time.
    Time(u64),
}

impl Store {
    /// Makes `into` hold this store as it was at an earlier point; returns the last entry's index.
    pub fn replay_into(&self, into: &Path, until: Until) -> anyhow::Result<u64> {
        let is_early_enough = |&index: &u64| match (until, self.snapshot_totals(index)) {
            (_, Err(_)) => false,
            (Until::End, _) => true,
            (Until::Index(last), _) => index <= last,
            (Until::Time(time), Ok((stamp, _))) => stamp.time <= time,
        };
        let snapshot = listed(self.snapshots.list())?.into_iter().rev().find(is_early_enough);
        let (base, first) = (snapshot.unwrap_or(0), listed(self.wal.list())?.first().copied());
        ensure!(
            first.is_some_and(|first| first <= base + 1),
            "the log and snapshots that are kept do not go back that far"
        );
        let survey = scan::survey(&self.wal, base + 1..=u64::MAX);
        let sound = survey.tail.as_ref().map_or(0, |tail| tail.last.index).max(base);
        let last = match until {
            Until::End => None,
            Until::Index(index) => Some(index).filter(|&index| index <= sound),
            Until::Time(time) => {
                self.first_entry_after(time, base + 1..=sound)?.map(|index| index - 1)
            }
        };
        // Damage matters only if the replay has to go through it.
        let last = last.map_or_else(|| survey.sound().map(|_| sound), Ok)?;
        ensure!(
            !matches!(until, Until::Index(index) if index > last),
            "the log ends at entry {last}"
        );
        ensure!(
            last > 0,
            "that is before the first write, so nothing would be left; `wal inspect` shows the times"
        );

        let new = NewStore::create(into)?;
        if snapshot.is_some() {
            new.copy(&self.snapshots.path(base), &new.store.snapshots.path(base), &mut |_| ())?;
        }
        if let (Some(&oldest), Some((newest, _))) =
            (listed(self.events.list())?.first(), last_block(&self.events, last)?)
        {
            let options = self.unpadded();
            let mut history =
                Log::create(new.store.events.clone(), options, Identity::random(), oldest)?;
            copy_entries("copying the history", &self.events, newest, &mut history)?;
            history.close()?;
        }
        new.finish(base, |log| copy_entries("copying the log", &self.wal, last, log))?;
        Ok(last)
    }

    fn first_entry_after(
        &self,
        time: u64,
        indexes: std::ops::RangeInclusive<u64>,
    ) -> anyhow::Result<Option<u64>> {
        let mut found = None;
        scan::read(&self.wal, indexes, |entry| {
            if found.is_none() && self.decode(entry)?.is_some_and(|(stamp, _)| stamp.time > time) {
                found = Some(entry.id.index);
            }
            anyhow::Ok(())
        })?;
        Ok(found)
    }
}

fn copy_entries(
    label: &'static str,
    from: &SegmentDir,
    last: u64,
    to: &mut Log,
) -> anyhow::Result<()> {
    let base = to.last().index;
    let mut progress = Progress::new(label, last - base);
    scan::read(from, base + 1..=last, |entry| {
        progress.set(entry.id.index - base);
        // The copy is a lone server's, whatever the original was.
        let entry_type =
            if entry.entry_type == EntryType::Data { EntryType::Data } else { EntryType::Blank };
        Ok(to.append([Entry { entry_type, ..Entry::data(entry.id.index, entry.payload) }])?)
    })
}
