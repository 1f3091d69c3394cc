//! The thread that writes events and snapshots. Doing both in one queue puts a snapshot on disk
//! only after the events before it.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;
use plaudit_protocol::Refusal;
use plaudit_wal::{Identity, LogId, Result, SnapshotWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinHandle;

use super::{Shared, Stopped, disk_refusal};
use crate::store::History;
use crate::stored::{BlockHeader, Fields};

/// With this many bytes of events unwritten, writes wait, or are refused if the disk is failing.
const BACKLOG_BYTES: u64 = 16 << 20;

/// Slices of a snapshot that may wait to be written, which bounds its extra memory.
const QUEUED_SLICES: usize = 3;

const RETRY: Duration = Duration::from_millis(200);

enum Task {
    Events(Arc<Vec<u8>>),
    Seal,
    Abandon,
    Slice(Vec<Vec<u8>>, OwnedSemaphorePermit),
    Finish(LogId, oneshot::Sender<Result<()>>),
}

#[derive(Clone)]
pub struct Archive {
    shared: Arc<Shared>,
    tasks: Sender<Task>,
    slices: Arc<Semaphore>,
    /// Why events cannot be written at present.
    trouble: Arc<Mutex<Option<Refusal>>>,
}

impl Archive {
    /// Call this with the state locked, so that blocks arrive in order.
    pub fn events(&self, block: Option<Vec<u8>>) {
        if let Some(block) = block.map(Arc::new) {
            self.shared.expect_write(&block);
            // If the thread has failed, replay regenerates the block.
            let _ = self.tasks.send(Task::Events(block));
        }
    }

    /// Like [`events`](Self::events), and then ends the history's segment.
    pub fn seal(&self, block: Option<Vec<u8>>) {
        self.events(block);
        let _ = self.tasks.send(Task::Seal);
    }

    /// Drops the snapshot being written, if any.
    pub fn abandon_snapshot(&self) {
        let _ = self.tasks.send(Task::Abandon);
    }

    pub async fn admit_writes(&self) -> Result<(), Refusal> {
        while self.shared.stats.history_backlog.get() > BACKLOG_BYTES {
            self.trouble.lock().clone().map_or(Ok(()), Err)?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// Adds chunks to the snapshot being written, or starts one.
    pub async fn snapshot_slice(&self, chunks: Vec<Vec<u8>>) -> Result<(), Stopped> {
        let permit = self.slices.clone().acquire_owned().await.or(Err(Stopped))?;
        self.tasks.send(Task::Slice(chunks, permit)).or(Err(Stopped))
    }

    pub async fn finish_snapshot(&self, last: LogId) -> Result<Result<()>, Stopped> {
        let (done, outcome) = oneshot::channel();
        self.tasks.send(Task::Finish(last, done)).or(Err(Stopped))?;
        outcome.await.or(Err(Stopped))
    }
}

impl Shared {
    fn expect_write(&self, block: &Arc<Vec<u8>>) {
        let header = BlockHeader::read(&mut Fields(block)).unwrap_or_default();
        self.unwritten.lock().push_back((header.events, block.clone()));
        self.stats.history_backlog.add(block.len() as u64);
    }
}

pub fn spawn(
    shared: Arc<Shared>,
    identity: Identity,
    history: History,
) -> (Archive, JoinHandle<()>) {
    let (tasks, inbox) = crossbeam_channel::unbounded();
    let slices = Arc::new(Semaphore::new(QUEUED_SLICES));
    let archive = Archive { shared: shared.clone(), tasks, slices, trouble: Arc::default() };
    history.waiting().for_each(|block| shared.expect_write(block));
    let trouble = archive.trouble.clone();
    let mut archivist = Archivist { shared, identity, history, snapshot: None, trouble };
    let work = move || {
        crate::machine::lower_thread_priority();
        while !archivist.history.is_poisoned() {
            let failing = archivist.write_events().is_err();
            match inbox.recv_timeout(if failing { RETRY } else { Duration::MAX }) {
                Ok(task) => archivist.take(task),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
    };
    (archive, tokio::task::spawn_blocking(work))
}

struct Archivist {
    shared: Arc<Shared>,
    identity: Identity,
    history: History,
    /// The snapshot under way, or why it is lost.
    snapshot: Option<Result<SnapshotWriter>>,
    trouble: Arc<Mutex<Option<Refusal>>>,
}

impl Archivist {
    fn take(&mut self, task: Task) {
        match task {
            Task::Events(block) => self.history.push(block),
            Task::Seal => {
                let sealed = self.history.seal();
                _ = self.note(sealed);
            }
            Task::Abandon => self.snapshot = None,
            Task::Slice(chunks, _permit) => {
                let extend = |mut writer: SnapshotWriter| {
                    chunks.iter().try_for_each(|chunk| writer.push(chunk)).map(|()| writer)
                };
                self.snapshot = Some(self.writer().and_then(extend));
            }
            Task::Finish(last, done) => _ = done.send(self.finish_snapshot(last)),
        }
    }

    fn writer(&mut self) -> Result<SnapshotWriter> {
        self.snapshot.take().unwrap_or_else(|| self.shared.store.snapshots.begin(self.identity))
    }

    fn write_events(&mut self) -> Result<()> {
        let outcome = self.history.write(|bytes| {
            self.shared.unwritten.lock().pop_front();
            self.shared.stats.history_backlog.subtract(bytes as u64);
        });
        let outcome = outcome.and_then(|()| self.history.sync_if_due());
        self.note(outcome)
    }

    /// Tells the rest of the engine how writing events is going.
    fn note(&self, outcome: Result<()>) -> Result<()> {
        let before =
            std::mem::replace(&mut *self.trouble.lock(), outcome.as_ref().err().map(disk_refusal));
        match &outcome {
            Err(error) if self.history.is_poisoned() => self.shared.fail(error),
            Err(error) if before.is_none() => tracing::error!("events wait in memory: {error}"),
            _ => {}
        }
        outcome
    }

    fn finish_snapshot(&mut self, last: LogId) -> Result<()> {
        let writer = self.writer()?;
        let synced = self.write_events().and_then(|()| self.history.sync());
        self.note(synced)?;
        self.shared.stats.snapshot_bytes.set(writer.finish(last)?);
        self.shared.stats.snapshot_index.set(last.index);
        if let Err(error) = self.shared.store.trim(self.shared.options.retention) {
            tracing::error!("cannot remove old files: {error}");
        }
        Ok(())
    }
}
