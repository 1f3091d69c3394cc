//! Runs the state behind the log: a write is batched, logged, synced and only then applied.
//!
//! ```text
//! connections -> committer -> log thread -> committer applies -> connections
//!                                                   |
//!           scanner (digests, snapshots) -----> archivist (thread: events, snapshots)
//! ```
//!
//! Reads take the lock on the caller's thread, between batches, and see only durable writes.

mod answer;
mod archivist;
mod auditor;
mod batch;
mod chores;
mod committer;
mod events;
mod log_thread;
mod scanner;
mod spool;
mod stats;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use plaudit_protocol::{Atom, Code, Refusal, Replies, Request, resp};
use plaudit_wal::LogId;
use tokio::sync::{Notify, OwnedRwLockReadGuard, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::machine::{millis_of, unix_millis};
use crate::quota::Quota;
use crate::state::{Growth, Outcome, State};
use crate::store::{Ageing, Backup, Recovered, Retention, Store};
use crate::stored::{Control, Op, Stamp};
pub use batch::{Batch, MAX_REPLY_BYTES};
use committer::Job;
pub use events::{Bookmark, EventQuery};
use scanner::{Errand, Scanned, Wish};
pub use spool::Spool;
pub use stats::{Figure, Stats, Timings};

/// A block of events, and their numbers.
type Block = (Range<u64>, Arc<Vec<u8>>);

#[derive(Clone, Copy, Debug)]
pub struct EngineOptions {
    /// A snapshot is taken this long after the last one, if anything changed.
    pub snapshot_interval: Duration,
    /// Or once this much is logged, or twice the last snapshot's size if that is more.
    pub snapshot_log_bytes: u64,
    pub max_tokens: u32,
    pub retention: Retention,
    pub ageing: Ageing,
    /// Zero for no audits unless they are asked for.
    pub audit_interval: Duration,
}

/// The engine has stopped, and the outcome of the request is unknown.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the engine has stopped")]
pub struct Stopped;

#[derive(Debug)]
struct Shared {
    machine: RwLock<Machine>,
    /// Held for a whole entry or a slice of a scan, so that a scan sees only whole entries.
    turn: tokio::sync::Mutex<()>,
    options: EngineOptions,
    /// The store's uptime when this process began to serve, and that moment.
    started: (u64, Instant),
    epoch: u64,
    /// The blocks that the state has given up and the disk does not have yet.
    unwritten: Mutex<VecDeque<Block>>,
    /// Told after each entry.
    applied: Notify,
    new_work: Notify,
    /// While this is read-locked, the history's segments stay where they are.
    history_pin: Arc<tokio::sync::RwLock<()>>,
    auditing: tokio::sync::Mutex<()>,
    stop: CancellationToken,
    store: Store,
    quota: Arc<Quota>,
    stats: Stats,
    failure: OnceLock<String>,
    failed: CancellationToken,
}

#[derive(Debug)]
struct Machine {
    state: State,
    /// The last entry that is in the state.
    applied: LogId,
}

impl Machine {
    /// Ends the block of events. Call this only between entries.
    fn take_events(&mut self) -> Option<Vec<u8>> {
        self.state.events.take_block(self.applied.index)
    }
}

impl Shared {
    fn stamp(&self) -> Stamp {
        let uptime = self.started.0 + self.started.1.elapsed().as_millis() as u64;
        Stamp {
            time: unix_millis(),
            uptime,
            max_tokens: self.options.max_tokens,
            epoch: self.epoch,
        }
    }

    /// Stops the engine rather than let it serve doubtful state.
    fn fail(&self, cause: impl ToString) {
        self.failure.get_or_init(|| cause.to_string());
        self.failed.cancel();
    }
}

#[derive(Clone, Debug)]
pub struct Engine {
    shared: Arc<Shared>,
    jobs: mpsc::UnboundedSender<Job>,
    errands: mpsc::UnboundedSender<Errand>,
}

/// The engine's tasks and threads.
#[derive(Debug)]
pub struct Workers {
    shared: Arc<Shared>,
    tasks: [JoinHandle<()>; 4],
}

impl Engine {
    /// Must be called within a runtime.
    pub fn start(
        store: Store,
        recovered: Recovered,
        options: EngineOptions,
        quota: Arc<Quota>,
    ) -> (Self, Workers) {
        let Recovered { state, log, history, snapshot_index, replayed_bytes } = recovered;
        let failed = CancellationToken::new();
        let stop = failed.child_token();
        let shared = Arc::new(Shared {
            epoch: fastrand::u64(1..1 << (8 * Stamp::EPOCH_BYTES)),
            unwritten: Mutex::default(),
            applied: Notify::new(),
            new_work: Notify::new(),
            history_pin: Arc::default(),
            auditing: tokio::sync::Mutex::default(),
            stop: stop.clone(),
            started: (state.stamp.uptime, Instant::now()),
            machine: RwLock::new(Machine { state, applied: log.last() }),
            turn: tokio::sync::Mutex::default(),
            options,
            store,
            quota,
            stats: Stats::default(),
            failure: OnceLock::new(),
            failed,
        });
        shared.stats.snapshot_index.set(snapshot_index);
        let snapshots = &shared.store.snapshots;
        shared.stats.snapshot_bytes.set(snapshots.size(snapshot_index).unwrap_or(0));
        shared
            .stats
            .snapshot_time
            .set(snapshots.taken_at(snapshot_index).map_or_else(|_| unix_millis(), millis_of));
        shared.quota.measure();
        shared.stats.log_bytes_since_snapshot.set(replayed_bytes);
        shared.stats.audit_time.set(unix_millis());
        // Each connection has at most one job or errand under way, which bounds both queues.
        let ((jobs, job_queue), (errands, errand_queue)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (archive, archivist) = archivist::spawn(shared.clone(), log.identity(), history);
        let (log, log_thread) = log_thread::spawn(shared.clone(), log);
        let tasks = [
            tokio::spawn(committer::run(
                shared.clone(),
                job_queue,
                log,
                archive.clone(),
                stop.clone(),
            )),
            tokio::spawn(scanner::run(shared.clone(), errand_queue, archive.clone(), stop.clone())),
            log_thread,
            archivist,
        ];
        let engine = Self { shared: shared.clone(), jobs, errands };
        let chores = [
            engine.clone().free_expired().boxed(),
            engine.clone().drive_jobs().boxed(),
            engine.clone().tidy().boxed(),
            engine.clone().age_history(archive).boxed(),
            engine.clone().audit_regularly().boxed(),
        ];
        chores
            .into_iter()
            .for_each(|chore| _ = tokio::spawn(stop.clone().run_until_cancelled_owned(chore)));
        (engine, Workers { shared, tasks })
    }

    pub fn stats(&self) -> &Stats {
        &self.shared.stats
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// Refuses operations that would add more than `allowed`, which is short of anything.
    pub fn check_growth(&self, ops: &[Op<'_>], allowed: Growth) -> Result<(), Refusal> {
        let state = &self.shared.machine.read().state;
        if ops.iter().all(|op| state.growth(op) <= allowed) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::OutOfMemory,
            "the server is at its max-memory, and this write would add data",
        ))
    }

    /// Looks at the state and the index of its last entry.
    pub fn inspect<T>(&self, look: impl FnOnce(&State, u64) -> T) -> T {
        let machine = self.shared.machine.read();
        look(&machine.state, machine.applied.index)
    }

    /// Answers a read at once.
    #[inline]
    pub fn read(&self, request: &Request<'_>, replies: &mut Replies) {
        answer::read(&self.shared.machine.read().state, request, replies);
    }

    /// Runs what is queued in the batch and appends the replies to its own.
    pub async fn run(&self, batch: &mut Batch) -> Result<(), Stopped> {
        if batch.writes() == 0 {
            batch.answer(&mut &self.shared.machine.read().state);
        } else {
            let (done, answered) = oneshot::channel();
            self.shared.stats.waiting_weight.add(batch.weight() as u64);
            self.jobs.send(Job { batch: std::mem::take(batch), done }).or(Err(Stopped))?;
            *batch = answered.await.or(Err(Stopped))?;
        }
        Ok(())
    }

    /// Logs operations in one entry, and gives their outcomes.
    pub async fn submit(&self, ops: &[Op<'_>]) -> Result<Result<Vec<Outcome>, Refusal>, Stopped> {
        let mut batch = Batch::default();
        batch.outcomes = Some(Vec::new());
        ops.iter().for_each(|op| batch.push_write(op));
        self.run(&mut batch).await?;
        let outcomes = batch.outcomes.filter(|outcomes| outcomes.len() == ops.len());
        Ok(outcomes.ok_or_else(|| match resp::read_atom(&batch.replies.bytes) {
            Ok(Some((Atom::Error(text), _))) => Refusal::from_text(text),
            _ => unreachable!("a write has an outcome or a refusal"),
        }))
    }

    /// Does something that a moderator asks for, to the end of its job.
    pub async fn control(&self, control: Control<'_>) -> Result<Result<i64, Refusal>, Stopped> {
        let ops = [Op::Control(control)];
        if let Err(refusal) = self.check_growth(&ops, self.shared.quota.allowed()) {
            return Ok(Err(refusal));
        }
        match self.submit(&ops).await?.map(|outcomes| outcomes[0]) {
            Ok(Outcome::Value(value)) => Ok(Ok(value)),
            Ok(Outcome::Working(job)) => {
                let ended = self
                    .until(|state| (!state.jobs.is_running(job)).then(|| state.jobs.result(job)));
                self.shared.stop.run_until_cancelled(ended).await.flatten().map(Ok).ok_or(Stopped)
            }
            refused => Ok(Err(refused.map_or_else(|refusal| refusal, answer::refusal))),
        }
    }

    /// Waits for entries until `look` finds something.
    async fn until<T>(&self, look: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let applied = self.shared.applied.notified();
            match self.inspect(|state, _| look(state)) {
                Some(found) => return found,
                None => applied.await,
            }
        }
    }

    /// Sets aside all data as of one instant.
    pub async fn export(&self) -> Result<Result<Spool, Refusal>, Stopped> {
        self.send_errand(Errand::Export).await
    }

    pub async fn digest(&self) -> Result<String, Stopped> {
        Ok(self.scan(Wish { digest: true, snapshot: false }).await?.digest)
    }

    /// Completes once a snapshot with every earlier write is on disk.
    pub async fn snapshot(&self) -> Result<Result<(), Refusal>, Stopped> {
        Ok(self.scan(Wish { digest: false, snapshot: true }).await?.snapshot.map(drop))
    }

    /// Takes a snapshot, and gives the files that a backup of it needs.
    pub async fn backup(&self) -> Result<Result<PinnedBackup, Refusal>, Stopped> {
        let _pin = self.shared.history_pin.clone().read_owned().await;
        let Scanned { digest, snapshot } = self.scan(Wish { digest: true, snapshot: true }).await?;
        let store = self.shared.store.clone();
        let list = move || {
            let backup = store.backup(snapshot?).map_err(|error| disk_refusal(&error))?;
            Ok(PinnedBackup { digest, backup, _pin })
        };
        tokio::task::spawn_blocking(list).await.or(Err(Stopped))
    }

    async fn scan(&self, wish: Wish) -> Result<Scanned, Stopped> {
        self.send_errand(|done| Errand::Scan(wish, done)).await
    }

    async fn send_errand<T>(
        &self,
        errand: impl FnOnce(oneshot::Sender<T>) -> Errand,
    ) -> Result<T, Stopped> {
        let (done, outcome) = oneshot::channel();
        self.errands.send(errand(done)).or(Err(Stopped))?;
        outcome.await.or(Err(Stopped))
    }
}

/// While this lives, its files do.
#[derive(Debug)]
pub struct PinnedBackup {
    pub digest: String,
    pub backup: Backup,
    _pin: OwnedRwLockReadGuard<()>,
}

impl Workers {
    /// Completes if the engine stops by itself.
    pub async fn failed(&self) {
        self.shared.failed.cancelled().await;
    }

    /// Finishes the writes under way and closes the files.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.shared.stop.cancel();
        for task in self.tasks {
            task.await?;
        }
        self.shared.failure.get().map_or(Ok(()), |cause| Err(anyhow::anyhow!("{cause}")))
    }
}

/// What a caller is told of a write that the disk would not take.
pub fn disk_refusal(error: &plaudit_wal::Error) -> Refusal {
    match error {
        _ if error.is_disk_full() => Refusal::new(Code::DiskFull, "the disk is full"),
        plaudit_wal::Error::Io { cause, .. } => {
            Refusal::err(format_args!("the disk failed: {cause}"))
        }
        _ => Refusal::err("the disk failed; the server's log has the cause"),
    }
}
