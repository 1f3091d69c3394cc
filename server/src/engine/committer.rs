//! Group commit: joins the waiting batches into one entry, and applies it once it is durable.
//!
//! A sync costs as much processor time as hundreds of likes, so the aim is few, full entries.
//! Replies leave while the rest of their entry is still being applied; the callers' next requests
//! are then in time for the next entry. Only when much is waiting does that entry go to the disk
//! while this one is applied.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use plaudit_protocol::Refusal;
use plaudit_wal::LogId;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::archivist::Archive;
use super::batch::Source;
use super::log_thread::LogHandle;
use super::{Batch, Shared, Stopped};
use crate::machine::unix_millis;
use crate::state::{Outcome, State};
use crate::stored::{Op, Stamp, read_entry};

/// An entry takes no further batch at this weight. Reads wait while an entry is applied, and this
/// keeps that to about a millisecond.
const ENTRY_WEIGHT: usize = 8192;

const GATHER_ROUNDS: usize = 8;

#[derive(Debug)]
pub struct Job {
    pub batch: Batch,
    pub done: oneshot::Sender<Batch>,
}

struct Committer {
    shared: Arc<Shared>,
    queue: mpsc::UnboundedReceiver<Job>,
    log: LogHandle,
    archive: Archive,
    /// The store's uptime when this process began to serve, and that moment.
    started: (u64, Instant),
}

pub async fn run(
    shared: Arc<Shared>,
    queue: mpsc::UnboundedReceiver<Job>,
    log: LogHandle,
    archive: Archive,
    stop: CancellationToken,
) {
    let started = (shared.machine.read().state.stamp.uptime, Instant::now());
    let mut committer = Committer { shared, queue, log, archive, started };
    // If the log has failed, dropping the jobs closes their connections.
    if committer.commit_until(stop).await.is_ok() {
        committer.archive.events(committer.shared.machine.write().state.events.take_block());
    }
}

impl Committer {
    async fn commit_until(&mut self, stop: CancellationToken) -> Result<(), Stopped> {
        let mut stopped = std::pin::pin!(stop.cancelled());
        loop {
            let first = tokio::select! {
                biased;
                () = &mut stopped => return Ok(()),
                job = self.queue.recv() => job.ok_or(Stopped)?,
            };
            self.gather().await;
            let mut at_disk = self.begin(first).await?;
            while !at_disk.is_empty() {
                let logged = self.log.finish().await?;
                let is_busy = self.shared.stats.waiting_weight.get() >= ENTRY_WEIGHT as u64 / 2;
                let next = match is_busy && !stop.is_cancelled() {
                    true if let Ok(job) = self.queue.try_recv() => self.begin(job).await,
                    _ => Ok(Vec::new()),
                };
                match logged {
                    (payload, Ok(id)) => self.apply(at_disk, &payload, id).await,
                    (_, Err(refusal)) => self.refuse(at_disk, refusal),
                }
                at_disk = next?;
            }
        }
    }

    /// Lets connections whose requests have already arrived join the entry. It never waits for
    /// more to arrive.
    async fn gather(&self) {
        for _ in 0..GATHER_ROUNDS {
            let waiting = self.queue.len();
            tokio::task::yield_now().await;
            if self.queue.len() == waiting {
                break;
            }
        }
    }

    /// Sends an entry of the waiting jobs to the disk, and returns the jobs.
    async fn begin(&mut self, first: Job) -> Result<Vec<Job>, Stopped> {
        let mut weight = first.batch.weight();
        let mut jobs = vec![first];
        let admitted = self.archive.admit_writes().await;
        while weight < ENTRY_WEIGHT
            && let Ok(job) = self.queue.try_recv()
        {
            weight += job.batch.weight();
            jobs.push(job);
        }
        self.shared.stats.waiting_weight.subtract(weight as u64);
        if let Err(refusal) = admitted {
            self.refuse(jobs, refusal);
            return Ok(Vec::new());
        }
        let stamp = Stamp {
            time: unix_millis(),
            uptime: self.started.0 + self.started.1.elapsed().as_millis() as u64,
            max_tokens: self.shared.options.max_tokens,
        };
        let bytes: usize = jobs.iter().map(|job| job.batch.op_bytes().len()).sum();
        let mut payload = Vec::with_capacity(size_of::<Stamp>() + bytes);
        stamp.put(&mut payload);
        jobs.iter().for_each(|job| payload.extend_from_slice(job.batch.op_bytes()));
        self.log.begin(payload)?;
        Ok(jobs)
    }

    async fn apply(&self, mut jobs: Vec<Job>, payload: &[u8], id: LogId) {
        let _whole_entry = self.shared.turn.lock().await;
        let (stamp, ops) = read_entry(payload).expect("an entry that was just encoded");
        let mut ops = &ops[..];
        while !jobs.is_empty() {
            {
                let machine = &mut *self.shared.machine.write();
                let (mut stops, mut writes) = (VecDeque::new(), 0);
                let enough = machine.state.efficient_run(ops.len());
                let in_slice = |job: &&Job| {
                    let is_in = writes < enough;
                    if is_in {
                        stops.extend(job.batch.read_positions().map(|position| writes + position));
                        writes += job.batch.writes();
                    }
                    is_in
                };
                let slice = jobs.iter().take_while(in_slice).count();
                let (state, outcomes) = (&mut machine.state, Vec::with_capacity(writes));
                let ops = ops.split_off(..writes).unwrap_or_default();
                let mut source = Applying { state, stamp, ops, stops, outcomes, given: 0 };
                jobs.drain(..slice).for_each(|job| job.answer(&mut source));
                if jobs.is_empty() {
                    machine.applied = id;
                    self.archive.events(machine.state.events.take_full_block());
                    self.shared.stats.log_bytes_since_snapshot.add(payload.len() as u64);
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn refuse(&self, jobs: Vec<Job>, refusal: Refusal) {
        let mut source = Refusing(&self.shared.machine.read().state, refusal);
        jobs.into_iter().for_each(|job| job.answer(&mut source));
    }
}

impl Job {
    fn answer(mut self, source: &mut impl Source) {
        self.batch.answer(source);
        // The connection may have closed.
        let _ = self.done.send(self.batch);
    }
}

/// Applies an entry in runs that are as long as the reads within it allow.
struct Applying<'a> {
    state: &'a mut State,
    stamp: Stamp,
    ops: &'a [Op<'a>],
    /// The positions among `ops` at which a read needs the state.
    stops: VecDeque<usize>,
    outcomes: Vec<Outcome>,
    given: usize,
}

impl Source for Applying<'_> {
    #[inline]
    fn outcomes(&mut self, writes: usize) -> Result<&[Outcome], &Refusal> {
        let (wanted, applied) = (self.given..self.given + writes, self.outcomes.len());
        if applied < wanted.end {
            while self.stops.pop_front_if(|stop| *stop < wanted.end).is_some() {}
            let end = self.stops.front().copied().unwrap_or(self.ops.len());
            self.state.apply(self.stamp, &self.ops[applied..end], &mut self.outcomes);
        }
        self.given = wanted.end;
        Ok(&self.outcomes[wanted])
    }

    fn state(&self) -> &State {
        self.state
    }
}

struct Refusing<'a>(&'a State, Refusal);

impl Source for Refusing<'_> {
    fn outcomes(&mut self, _: usize) -> Result<&[Outcome], &Refusal> {
        Err(&self.1)
    }

    fn state(&self) -> &State {
        self.0
    }
}
