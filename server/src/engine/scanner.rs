//! Digests and snapshots: one at a time, in slices with other work in between.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plaudit_protocol::Refusal;
use plaudit_wal::LogId;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::archivist::Archive;
use super::{Shared, Stopped, disk_refusal};
use crate::machine::unix_millis;
use crate::state::snapshot::Saver;
use crate::state::{Digest, Scan};

/// How often the reasons for a snapshot, and memory, are looked at.
const TICK: Duration = Duration::from_millis(250);

/// A scan rests this long whenever it finds that writes are flowing, so that they keep their pace.
const REST: Duration = Duration::from_micros(500);

/// After a failed snapshot, the next waits this long unless it is asked for.
const RETRY: Duration = Duration::from_secs(30);

pub type Errand = (Wish, oneshot::Sender<Scanned>);

#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub digest: bool,
    pub snapshot: bool,
}

/// What was wished for, all from one instant.
#[derive(Clone, Debug)]
pub struct Scanned {
    pub digest: String,
    /// Its index.
    pub snapshot: Result<u64, Refusal>,
}

struct Scanner {
    shared: Arc<Shared>,
    archive: Archive,
    last_snapshot: Instant,
    last_failure: Option<Instant>,
}

pub async fn run(
    shared: Arc<Shared>,
    queue: mpsc::UnboundedReceiver<Errand>,
    archive: Archive,
    stop: CancellationToken,
) {
    let scanner = Scanner { shared, archive, last_snapshot: Instant::now(), last_failure: None };
    stop.run_until_cancelled(scanner.serve(queue)).await;
}

impl Scanner {
    async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Errand>) -> Result<(), Stopped> {
        loop {
            let mut errands = Vec::new();
            if tokio::time::timeout(TICK, queue.recv_many(&mut errands, usize::MAX)).await == Ok(0)
            {
                return Ok(());
            }
            self.shared.quota.measure();
            // One scan answers everyone who asked before it began.
            let digest = errands.iter().any(|(wish, _)| wish.digest);
            let snapshot = errands.iter().any(|(wish, _)| wish.snapshot) || self.snapshot_is_due();
            if digest || snapshot {
                let scanned = self.scan(Wish { digest, snapshot }).await?;
                errands.into_iter().for_each(|(_, done)| _ = done.send(scanned.clone()));
            }
        }
    }

    fn snapshot_is_due(&self) -> bool {
        let Shared { options, stats, .. } = &*self.shared;
        let logged = stats.log_bytes_since_snapshot.get();
        // So snapshots stay a small part of what is written, however large the data grows.
        let by_size = logged >= options.snapshot_log_bytes.max(2 * stats.snapshot_bytes.get());
        let by_time = self.last_snapshot.elapsed() >= options.snapshot_interval;
        logged > 0
            && (by_size || by_time)
            && self.last_failure.is_none_or(|at| at.elapsed() >= RETRY)
    }

    async fn scan(&mut self, wish: Wish) -> Result<Scanned, Stopped> {
        let (started, Shared { machine, turn, stats, .. }) = (Instant::now(), &*self.shared);
        let mut scans = {
            let state = &mut machine.write().state;
            state.take_journal();
            (wish.digest.then(|| Digest::new(state)), wish.snapshot.then(|| Saver::new(state)))
        };
        let mut is_busy = false;
        let (last, logged) = loop {
            if is_busy {
                tokio::time::sleep(REST).await
            } else {
                tokio::task::yield_now().await
            }
            let between_entries = turn.lock().await;
            let journal = machine.write().state.take_journal();
            // Not twice running, or under a steady load it would do little but rest.
            is_busy = !is_busy && !journal.is_empty();
            // Readers do not wait for the slice itself.
            let is_last = scans.advance(&machine.read().state, &journal);
            let end = is_last.then(|| {
                let machine = &mut *machine.write();
                machine.state.stop_journal();
                if let Some(saver) = &mut scans.1 {
                    self.archive.events(machine.take_events());
                    saver.finish(&machine.state);
                }
                (machine.applied, stats.log_bytes_since_snapshot.get())
            });
            drop(between_entries);
            if let Some(saver) = &mut scans.1 {
                self.archive.snapshot_slice(std::mem::take(&mut saver.chunks)).await?;
            }
            if let Some(end) = end {
                break end;
            }
        };
        let digest = scans.0.map(|digest| digest.to_string()).unwrap_or_default();
        let snapshot =
            if wish.snapshot { self.finish_snapshot(last, logged, started).await? } else { Ok(()) };
        Ok(Scanned { digest, snapshot: snapshot.map(|()| last.index) })
    }

    async fn finish_snapshot(
        &mut self,
        last: LogId,
        logged: u64,
        started: Instant,
    ) -> Result<Result<(), Refusal>, Stopped> {
        let (outcome, stats) = (self.archive.finish_snapshot(last).await?, &self.shared.stats);
        match &outcome {
            Ok(()) => {
                stats.log_bytes_since_snapshot.subtract(logged);
                stats.snapshot_time.set(unix_millis());
                (self.last_snapshot, self.last_failure) = (Instant::now(), None);
                let (bytes, millis) =
                    (stats.snapshot_bytes.get(), started.elapsed().as_millis() as u64);
                tracing::info!(index = last.index, bytes, millis, "snapshot written");
            }
            Err(error) => {
                stats.snapshot_failures.add(1);
                self.last_failure = Some(Instant::now());
                tracing::error!(%error, "snapshot failed");
            }
        }
        Ok(outcome.map_err(|error| disk_refusal(&error)))
    }
}
