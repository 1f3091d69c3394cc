//! Group commit: joins the waiting batches into one entry, and applies each entry once it is
//! durable. The next entry is at the disk while this one is applied.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use plaudit_protocol::Refusal;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::archivist::Archive;
use super::batch::Source;
use super::log_thread::{LogHandle, Logged};
use super::{Batch, Shared, Stopped};
use crate::machine::unix_millis;
use crate::state::{Outcome, State};
use crate::stored::{Op, Stamp, read_entry};

/// An entry takes no further batch at this weight. Reads wait while an entry is applied, and this
/// keeps that to about a millisecond.
const ENTRY_WEIGHT: usize = 8192;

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
            let mut at_disk = self.begin(first).await?;
            while !at_disk.is_empty() {
                let logged = self.log.finish().await?;
                let next = match self.queue.try_recv() {
                    Ok(job) if !stop.is_cancelled() => self.begin(job).await,
                    _ => Ok(Vec::new()),
                };
                self.apply(at_disk, logged);
                at_disk = next?;
                if !at_disk.is_empty() {
                    // Lets the replies go out, even if the disk is already done again.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Sends an entry of the waiting jobs to the disk, and returns the jobs.
    async fn begin(&mut self, first: Job) -> Result<Vec<Job>, Stopped> {
        let mut weight = first.batch.weight();
        let mut jobs = vec![first];
        if let Err(refusal) = self.archive.admit_writes().await {
            self.apply(jobs, (Vec::new(), Err(refusal)));
            return Ok(Vec::new());
        }
        while weight < ENTRY_WEIGHT
            && let Ok(job) = self.queue.try_recv()
        {
            weight += job.batch.weight();
            jobs.push(job);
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

    fn apply(&mut self, mut jobs: Vec<Job>, (payload, verdict): Logged) {
        match verdict {
            Ok(id) => {
                let (stamp, ops) = read_entry(&payload).expect("an entry that was just encoded");
                let mut start = 0;
                let mut stops = VecDeque::new();
                for Job { batch, .. } in &jobs {
                    stops.extend(batch.read_positions().map(|position| start + position));
                    start += batch.writes();
                }
                let machine = &mut *self.shared.machine.write();
                let (state, outcomes) = (&mut machine.state, Vec::with_capacity(ops.len()));
                let mut source = Applying { state, stamp, ops: &ops, stops, outcomes, given: 0 };
                jobs.iter_mut().for_each(|job| job.batch.answer(&mut source));
                machine.applied = id;
                self.archive.events(machine.state.events.take_full_block());
                self.shared.stats.log_bytes_since_snapshot.add(payload.len() as u64);
            }
            Err(refusal) => {
                let mut source = Refusing(&self.shared.machine.read().state, refusal);
                jobs.iter_mut().for_each(|job| job.batch.answer(&mut source));
            }
        }
        for Job { batch, done } in jobs {
            // The connection may have closed.
            let _ = done.send(batch);
        }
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
