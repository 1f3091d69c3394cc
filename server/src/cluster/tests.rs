//! Openraft's own suites, on the real log and the real engine.

use std::io;
use std::sync::Arc;

use clap::{Args, FromArgMatches};
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::{EntryPayload, StorageError};
use plaudit_protocol::{Id, Kind};
use plaudit_wal::Identity;
use tempfile::TempDir;

use super::log::LogStore;
use super::machine::Machine;
use super::types::{Entry, Leader, LogId, Payload, Types};
use crate::engine::Engine;
use crate::quota::Quota;
use crate::settings::Options;
use crate::state::Parallelism;
use crate::store::{Member, Store};
use crate::stored::{How, Op, OpWriter, Stamp, Tally};

const KIND: Kind<'_> = Kind(b"stock");

struct Builder;

/// Ends the engine's threads.
struct Guard(#[expect(dead_code, reason = "it is held until the test ends")] TempDir, Engine);

impl Drop for Guard {
    fn drop(&mut self) {
        self.1.fail("the test is over");
    }
}

impl StoreBuilder<Types, LogStore, Machine, Guard> for Builder {
    async fn build(&self) -> Result<(Guard, LogStore, Machine), StorageError<Types>> {
        let home = tempfile::tempdir().unwrap();
        let (store, _) = Store::lock(&home.path().join("data")).unwrap();
        store.adopt(Identity { cluster: 1, group: 0 }).unwrap();
        let flags = Options::augment_args(clap::Command::new("serve")).get_matches_from(["serve"]);
        let options =
            Options::from_arg_matches(&flags).unwrap().resolve(Options::default()).unwrap().engine;
        let recovered = store.recover(&Parallelism::NONE).unwrap();
        let (engine, workers, log, ..) =
            Engine::start_member(store, recovered, options, Arc::new(Quota::new(u64::MAX)));
        tokio::spawn(async move { (workers.failed().await, workers.stop().await) });
        let log = LogStore::open(log, Member::default(), engine.clone()).unwrap();
        Ok((Guard(home, engine.clone()), log.clone(), Machine::new(engine, log)))
    }
}

impl ApplicationStoreBuilder<Types, LogStore, Machine, Guard> for Builder {
    type State = i64;

    /// Whether each bump is taken depends on all before it.
    fn entries(&self) -> Vec<Entry> {
        let entry = |(index, by)| {
            let (mut payload, mut ops) = (Vec::new(), OpWriter::default());
            ops.push(&Op::Tally(Tally {
                kind: KIND,
                target: Id::Number(1),
                how: How::Bump { by, floor: Some(0) },
                token: None,
            }));
            Stamp::default().put(&mut payload);
            payload.extend(ops.bytes());
            Entry {
                log_id: LogId::new(Leader { term: 1, node_id: 1 }, index),
                payload: EntryPayload::Normal(Payload(payload.into())),
            }
        };
        (0..).zip([5, -3, -3, 10, -12, -1, 7]).map(entry).collect()
    }

    fn expected_responses(&self) -> Vec<()> {
        vec![(); 7]
    }

    fn expected_state(&self) -> i64 {
        7
    }

    async fn read_state(&self, machine: &mut Machine) -> io::Result<i64> {
        Ok(machine.engine.inspect(|state, _| state.summaries()[0].total))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_storage_suite_passes() {
    Suite::test_all(Builder).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_application_suite_passes() {
    ApplicationSuite::test_all(&Builder).await.unwrap();
}
