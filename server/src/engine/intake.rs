//! Joins the batches that wait into entries.

use plaudit_protocol::Refusal;
use tokio::sync::{mpsc, oneshot};

use super::batch::Source;
use super::{Batch, Engine, Stopped};
use crate::state::{Outcome, State};
use crate::stored::Stamp;

/// An entry takes no further batch at this weight. Reads wait while an entry is applied, and this
/// keeps that to about a millisecond.
pub(super) const ENTRY_WEIGHT: usize = 8192;
const GATHER_ROUNDS: usize = 8;

/// Dropping one closes its connection.
#[derive(Debug)]
pub struct Job {
    pub(super) batch: Batch,
    pub(super) done: oneshot::Sender<Batch>,
}

impl Job {
    pub(super) fn answer(mut self, source: &mut impl Source) {
        self.batch.answer(source);
        // The connection may have closed.
        let _ = self.done.send(self.batch);
    }
}

#[derive(Debug)]
pub struct Intake {
    pub(super) engine: Engine,
    pub(super) queue: mpsc::UnboundedReceiver<Job>,
}

impl Intake {
    /// Waits for the jobs of the next entry. There are none if they had to be refused.
    pub async fn next(&mut self) -> Result<Vec<Job>, Stopped> {
        let first = self.queue.recv().await.ok_or(Stopped)?;
        // Connections whose requests have already arrived may join. It never waits for more.
        for _ in 0..GATHER_ROUNDS {
            let waiting = self.queue.len();
            tokio::task::yield_now().await;
            if self.queue.len() == waiting {
                break;
            }
        }
        Ok(self.fill(first).await)
    }

    pub(super) async fn fill(&mut self, first: Job) -> Vec<Job> {
        let mut weight = first.batch.weight();
        let mut jobs = vec![first];
        let admitted = self.engine.archive.admit_writes().await;
        while weight < ENTRY_WEIGHT
            && let Ok(job) = self.queue.try_recv()
        {
            weight += job.batch.weight();
            jobs.push(job);
        }
        self.engine.stats().waiting_weight.subtract(weight as u64);
        if let Err(refusal) = admitted {
            self.engine.refuse(std::mem::take(&mut jobs), refusal);
        }
        jobs
    }
}

/// The jobs' operations, after the stamp if one is given.
pub fn entry_of(stamp: Option<Stamp>, jobs: &[Job]) -> Vec<u8> {
    let bytes: usize = jobs.iter().map(|job| job.batch.op_bytes().len()).sum();
    let mut payload = Vec::with_capacity(size_of::<Stamp>() + bytes);
    stamp.inspect(|stamp| stamp.put(&mut payload));
    jobs.iter().for_each(|job| payload.extend_from_slice(job.batch.op_bytes()));
    payload
}

impl Engine {
    /// Answers jobs that will not be logged.
    pub fn refuse(&self, jobs: Vec<Job>, refusal: Refusal) {
        let state = &self.shared.machine.read().state;
        // A member's state may be behind, unless an entry shows otherwise.
        let mut source = Refusing { state, refusal, reads_too: self.is_member() };
        jobs.into_iter().for_each(|job| job.answer(&mut source));
    }
}

pub(super) struct Refusing<'a> {
    pub state: &'a State,
    pub refusal: Refusal,
    pub reads_too: bool,
}

impl Source for Refusing<'_> {
    fn outcomes(&mut self, _: usize) -> Result<&[Outcome], &Refusal> {
        Err(&self.refusal)
    }

    fn state(&self) -> &State {
        self.state
    }

    fn refusal_of_reads(&self) -> Option<&Refusal> {
        self.reads_too.then_some(&self.refusal)
    }
}
