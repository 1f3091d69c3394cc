//! A lone server's group commit: logs an entry, and applies it once it is durable.
//!
//! A sync costs as much processor time as hundreds of likes, so the aim is few, full entries.
//! Replies leave while the rest of their entry is still being applied; the callers' next requests
//! are then in time for the next entry, which goes to the disk during the last part of this one.

use plaudit_wal::LogId;

use super::applier::Applier;
use super::intake::{ENTRY_WEIGHT, Intake, Job, entry_of};
use super::log_thread::LogHandle;
use super::{Engine, Stopped};

struct Committer {
    engine: Engine,
    intake: Intake,
    log: LogHandle,
}

pub async fn run(intake: Intake, log: LogHandle) {
    // If the log has failed, dropping the jobs closes their connections.
    _ = Committer { engine: intake.engine.clone(), intake, log }.commit().await;
}

impl Committer {
    async fn commit(&mut self) -> Result<(), Stopped> {
        let stop = self.engine.shared.stop.clone();
        let mut stopped = std::pin::pin!(stop.cancelled());
        loop {
            let jobs = tokio::select! {
                biased;
                () = &mut stopped => return Ok(()),
                jobs = self.intake.next() => jobs?,
            };
            let mut at_disk = self.begin(jobs)?;
            while !at_disk.is_empty() {
                match self.log.finish().await? {
                    (payload, Ok(id)) => at_disk = self.apply(at_disk, &payload, id).await?,
                    (_, Err(refusal)) => self.engine.refuse(std::mem::take(&mut at_disk), refusal),
                }
            }
        }
    }

    /// Sends an entry of the jobs to the disk, and returns them.
    fn begin(&self, jobs: Vec<Job>) -> Result<Vec<Job>, Stopped> {
        if !jobs.is_empty() {
            self.log.begin(entry_of(Some(self.engine.stamp()), &jobs))?;
        }
        Ok(jobs)
    }

    /// Applies a durable entry. Returns the jobs of the next, if that went to the disk meanwhile.
    async fn apply(
        &mut self,
        jobs: Vec<Job>,
        payload: &[u8],
        id: LogId,
    ) -> Result<Vec<Job>, Stopped> {
        let (engine, mut next) = (self.engine.clone(), Vec::new());
        let mut applier =
            Applier::begin(&engine, payload, jobs).await.expect("an entry that was just encoded");
        loop {
            let worth_a_sync = (4 * applier.remaining()).clamp(ENTRY_WEIGHT / 8, ENTRY_WEIGHT / 2);
            if next.is_empty()
                && engine.stats().waiting_weight.get() >= worth_a_sync as u64
                && !engine.shared.stop.is_cancelled()
                && let Ok(job) = self.intake.queue.try_recv()
            {
                let jobs = self.intake.fill(job).await;
                next = self.begin(jobs)?;
            }
            if !applier.slice(id).await {
                return Ok(next);
            }
        }
    }
}
