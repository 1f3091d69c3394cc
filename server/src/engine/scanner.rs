//! Digests and snapshots: one at a time, in slices with other work in between.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plaudit_protocol::Refusal;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::archivist::Archive;
use super::{Machine, Shared, Stopped, disk_refusal};
use crate::state::snapshot::Saver;
use crate::state::{Digest, Scan, State};

/// How often the reasons for a snapshot are looked at.
const TICK: Duration = Duration::from_millis(250);

/// After a failed snapshot, the next waits this long unless it is asked for.
const RETRY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Errand {
    Digest(oneshot::Sender<String>),
    Snapshot(oneshot::Sender<Result<(), Refusal>>),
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
            // One scan answers everyone who asked before it began.
            let (mut errands, mut digests, mut snapshots) = (Vec::new(), Vec::new(), Vec::new());
            if tokio::time::timeout(TICK, queue.recv_many(&mut errands, usize::MAX)).await == Ok(0)
            {
                return Ok(());
            }
            for errand in errands {
                match errand {
                    Errand::Digest(done) => digests.push(done),
                    Errand::Snapshot(done) => snapshots.push(done),
                }
            }
            if !digests.is_empty() {
                let digest = self.digest().await;
                digests.into_iter().for_each(|done| _ = done.send(digest.clone()));
            }
            if !snapshots.is_empty() || self.snapshot_is_due() {
                let outcome = self.snapshot().await?;
                snapshots.into_iter().for_each(|done| _ = done.send(outcome.clone()));
            }
        }
    }

    fn snapshot_is_due(&self) -> bool {
        let Shared { options, stats, .. } = &*self.shared;
        let logged = stats.log_bytes_since_snapshot.get();
        // Never more snapshot than log is written, however large the data grows.
        let by_size = logged >= options.snapshot_log_bytes.max(stats.snapshot_bytes.get());
        let by_time = self.last_snapshot.elapsed() >= options.snapshot_interval;
        logged > 0
            && (by_size || by_time)
            && self.last_failure.is_none_or(|at| at.elapsed() >= RETRY)
    }

    fn begin<S>(&self, scan: fn(&State) -> S) -> S {
        let state = &mut self.shared.machine.write().state;
        state.take_journal();
        scan(state)
    }

    /// Does one slice, which readers do not wait for. After the last, calls `end` at that instant.
    async fn slice<S: Scan, T>(
        &self,
        scan: &mut S,
        end: impl FnOnce(&mut S, &mut Machine) -> T,
    ) -> Option<T> {
        tokio::task::yield_now().await;
        let (machine, _between_entries) = (&self.shared.machine, self.shared.turn.lock().await);
        let journal = machine.write().state.take_journal();
        let is_last = scan.advance(&machine.read().state, journal);
        is_last.then(|| {
            let machine = &mut *machine.write();
            machine.state.stop_journal();
            end(scan, machine)
        })
    }

    async fn digest(&self) -> String {
        let mut digest = self.begin(Digest::new);
        while self.slice(&mut digest, |_, _| ()).await.is_none() {}
        digest.to_string()
    }

    async fn snapshot(&mut self) -> Result<Result<(), Refusal>, Stopped> {
        let (started, stats) = (Instant::now(), &self.shared.stats);
        let mut saver = self.begin(Saver::new);
        let (last, logged) = loop {
            let end = self
                .slice(&mut saver, |saver, machine| {
                    self.archive.events(machine.take_events());
                    saver.finish(&machine.state);
                    (machine.applied, stats.log_bytes_since_snapshot.get())
                })
                .await;
            self.archive.snapshot_slice(std::mem::take(&mut saver.chunks)).await?;
            if let Some(end) = end {
                break end;
            }
        };
        let outcome = self.archive.finish_snapshot(last).await?;
        match &outcome {
            Ok(()) => {
                stats.log_bytes_since_snapshot.subtract(logged);
                (self.last_snapshot, self.last_failure) = (Instant::now(), None);
                let (bytes, millis) = (stats.snapshot_bytes.get(), started.elapsed().as_millis());
                tracing::info!(index = last.index, bytes, millis, "snapshot written");
            }
            Err(error) => {
                self.last_failure = Some(Instant::now());
                tracing::error!("snapshot failed: {error}");
            }
        }
        Ok(outcome.map_err(|error| disk_refusal(&error)))
    }
}
