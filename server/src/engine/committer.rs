//! Group commit: joins the waiting batches into one entry, and applies it once it is durable.
//!
//! A sync costs as much processor time as hundreds of likes, so the aim is few, full entries.
//! Replies leave while the rest of their entry is still being applied; the callers' next requests
//! are then in time for the next entry, which goes to the disk during the last part of this one.

use std::collections::VecDeque;
use std::sync::Arc;

use plaudit_protocol::Refusal;
use plaudit_wal::LogId;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::archivist::Archive;
use super::batch::Source;
use super::log_thread::LogHandle;
use super::{Batch, Shared, Stopped};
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
}

pub async fn run(
    shared: Arc<Shared>,
    queue: mpsc::UnboundedReceiver<Job>,
    log: LogHandle,
    archive: Archive,
    stop: CancellationToken,
) {
    let mut committer = Committer { shared, queue, log, archive };
    // If the log has failed, dropping the jobs closes their connections.
    if committer.commit_until(stop).await.is_ok() {
        committer.archive.events(committer.shared.machine.write().take_events());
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
                at_disk = match self.log.finish().await? {
                    (payload, Ok(id)) => self.apply(at_disk, &payload, id, &stop).await?,
                    (_, Err(refusal)) => self.refuse(at_disk, refusal),
                };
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
            return Ok(self.refuse(jobs, refusal));
        }
        let stamp = self.shared.stamp();
        let bytes: usize = jobs.iter().map(|job| job.batch.op_bytes().len()).sum();
        let mut payload = Vec::with_capacity(size_of::<Stamp>() + bytes);
        stamp.put(&mut payload);
        jobs.iter().for_each(|job| payload.extend_from_slice(job.batch.op_bytes()));
        self.log.begin(payload)?;
        Ok(jobs)
    }

    /// Applies a durable entry. Returns the jobs of the next, if that went to the disk meanwhile.
    async fn apply(
        &mut self,
        mut jobs: Vec<Job>,
        payload: &[u8],
        id: LogId,
        stop: &CancellationToken,
    ) -> Result<Vec<Job>, Stopped> {
        let shared = self.shared.clone();
        let _whole_entry = shared.turn.lock().await;
        let (stamp, ops) = read_entry(payload).expect("an entry that was just encoded");
        let (mut ops, mut next) = (&ops[..], Vec::new());
        while !jobs.is_empty() {
            let worth_a_sync = (2 * ops.len()).clamp(ENTRY_WEIGHT / 16, ENTRY_WEIGHT / 2);
            if next.is_empty()
                && shared.stats.waiting_weight.get() >= worth_a_sync as u64
                && !stop.is_cancelled()
                && let Ok(job) = self.queue.try_recv()
            {
                next = self.begin(job).await?;
            }
            apply_slice(&mut shared.machine.write().state, stamp, &mut ops, &mut jobs);
            if !jobs.is_empty() {
                tokio::task::yield_now().await;
            }
        }
        let machine = &mut *shared.machine.write();
        machine.applied = id;
        self.archive.events(machine.state.events.take_full_block(id.index));
        shared.stats.log_bytes_since_snapshot.add(payload.len() as u64);
        shared.quota.logged(payload.len());
        shared.applied.notify_waiters();
        if machine.state.next_work(stamp) == Some(0) {
            shared.new_work.notify_one();
        }
        Ok(next)
    }

    /// Answers jobs that will not be logged; none is left at the disk.
    fn refuse(&self, jobs: Vec<Job>, refusal: Refusal) -> Vec<Job> {
        let mut source = Refusing(&self.shared.machine.read().state, refusal);
        jobs.into_iter().for_each(|job| job.answer(&mut source));
        Vec::new()
    }
}

/// Applies and answers the first few of an entry's remaining jobs.
fn apply_slice(state: &mut State, stamp: Stamp, ops: &mut &[Op<'_>], jobs: &mut Vec<Job>) {
    let enough = state.efficient_run(ops.len());
    let (mut stops, mut writes, mut taken) = (VecDeque::new(), 0, 0);
    while let Some(Job { batch, .. }) = jobs.get(taken).filter(|_| writes < enough) {
        stops.extend(batch.read_positions().map(|position| writes + position));
        (writes, taken) = (writes + batch.writes(), taken + 1);
    }
    let (ops, outcomes) = (ops.split_off(..writes).unwrap_or_default(), Vec::with_capacity(writes));
    let mut source = Applying { state, stamp, ops, stops, outcomes, given: 0 };
    jobs.drain(..taken).for_each(|job| job.answer(&mut source));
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
