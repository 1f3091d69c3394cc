//! Puts another node's snapshot and history in place of this directory's.
//!
//! They arrive in `incoming/`. Renaming that to `installing/` decides the matter, and every later
//! step can be repeated after a crash.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use plaudit_wal::disk::create_durable_dir;
use plaudit_wal::{Identity, Log, scan};

use super::recover::Base;
use super::verify::listed;
use super::{History, Store, history};
use crate::state::Parallelism;

pub(super) const INCOMING: &str = "incoming";
pub(super) const INSTALLING: &str = "installing";

fn remove_dir(dir: &Path) -> anyhow::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", dir.display())),
    }
}

impl Store {
    fn inner(&self, name: &str) -> Store {
        Store::new(self.wal.disk.clone(), &self.dir.join(name))
    }

    /// An empty place for the files to arrive in.
    pub fn incoming(&self) -> anyhow::Result<Store> {
        let incoming = self.inner(INCOMING);
        remove_dir(&incoming.dir)?;
        for dir in [&incoming.dir, &incoming.snapshots.dir, &incoming.events.dir] {
            create_durable_dir(&*self.wal.disk, dir)?;
        }
        Ok(incoming)
    }

    /// Checks the files that have arrived, and cuts the history at the snapshot.
    pub fn check_arrival(&self, index: u64, identity: Identity) -> anyhow::Result<()> {
        ensure!(self.snapshots.verify(index)? == identity, "the snapshot is another group's");
        history::cut_after(self, index)?;
        history::check(self, self.snapshot_totals(index)?.1, index)?;
        [&self.snapshots.dir, &self.events.dir]
            .iter()
            .try_for_each(|dir| Ok(self.wal.disk.sync_dir(dir)?))
    }

    pub fn install(
        &self,
        source: &Store,
        index: u64,
        parallelism: &Parallelism,
    ) -> anyhow::Result<(Base, History)> {
        // First, since its blocks are numbered as those of the history that is about to go.
        if let Some(archive) = &self.archive {
            archive.list()?.into_iter().try_for_each(|first| archive.remove(first))?;
        }
        self.rename(&source.dir, &self.inner(INSTALLING).dir)?;
        self.finish_install()?;
        let base = self.load_snapshot(index, parallelism)?;
        let events = base.state.events.events;
        let (history, _) =
            History::open(self, base.identity, events, history::check(self, events, index)?)?;
        Ok((base, history))
    }

    fn finish_install(&self) -> anyhow::Result<()> {
        let installing = self.inner(INSTALLING);
        for (from, to) in [
            (&installing.snapshots.dir, &self.snapshots.dir),
            (&installing.events.dir, &self.events.dir),
        ] {
            if from.exists() {
                remove_dir(to)?;
                self.rename(from, to)?;
            }
        }
        remove_dir(&installing.dir)
    }

    /// Before a member's recovery: finishes an installation that a crash interrupted. `purged` is
    /// the last entry that the log was meant to lose.
    pub fn settle_install(&self, identity: Identity, purged: u64) -> anyhow::Result<()> {
        remove_dir(&self.inner(INCOMING).dir)?;
        self.finish_install()?;
        let Some(&snapshot) = listed(self.snapshots.list())?.last() else { return Ok(()) };
        let is_behind = match self.wal.list()?.last() {
            Some(&newest) => scan::survey(&self.wal, newest..=u64::MAX)
                .sound()
                .is_ok_and(|tail| tail.last.index < snapshot),
            None => purged == snapshot,
        };
        if is_behind {
            Log::create(self.wal.clone(), self.log_options, identity, snapshot + 1)?;
        }
        Ok(())
    }

    /// Whether anything was ever written.
    pub fn has_data(&self) -> anyhow::Result<bool> {
        let Some(&newest) = listed(self.wal.list())?.last() else {
            return Ok(!listed(self.snapshots.list())?.is_empty());
        };
        Ok(newest > 1 || scan::survey(&self.wal, 1..=u64::MAX).sound()?.last.index > 0)
    }

    /// Makes a directory without data a group's.
    pub fn adopt(&self, identity: Identity) -> anyhow::Result<()> {
        [&self.snapshots.dir, &self.events.dir].iter().try_for_each(|dir| remove_dir(dir))?;
        create_durable_dir(&*self.wal.disk, &self.wal.dir)?;
        Ok(Log::create(self.wal.clone(), self.log_options, identity, 1).map(drop)?)
    }
}
