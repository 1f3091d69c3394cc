//! A server and a database, and the ways to check one against the other.

use std::fs::File;
use std::path::PathBuf;
use std::process::Child;

use fastrand::Rng;
use futures_util::TryStreamExt;
use plaudit_client::{Client, Row};
use plaudit_protocol::Dialect;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Connection, SQL_PASSWORD, Server, Shape, SqlServer, eventually, meanwhile};

pub const RECORD: &str = "target_type, target_id, user_id, status, create_time, update_time";
pub const COUNTER: &str = "target_type, target_id, like_count";

pub struct Rig<'a> {
    pub server: Server,
    pub sql: &'a mut SqlServer,
}

/// A mirror's process, which is killed when this is dropped.
pub struct Mirror {
    child: Child,
    log: PathBuf,
}

impl<'a> Rig<'a> {
    pub fn new(sql: &'a mut SqlServer) -> Self {
        Self { server: Server::start(""), sql }
    }

    pub fn ask(&self, lines: &[&str]) {
        let mut connection = self.server.connect();
        for line in lines {
            let reply = connection.ask(line);
            assert!(!matches!(reply, plaudit_protocol::Value::Error(_)), "{line}: {reply}");
        }
    }

    /// Kills the server and starts it where a mirror expects it.
    pub fn restart_server(&mut self, flags: &str) {
        self.server.restart(&format!("--listen {} {flags}", self.server.address));
    }

    /// Runs a subcommand in which `URL` stands for the database's, and gives all that it printed.
    #[track_caller]
    fn outcome(&self, arguments: &str, success: bool) -> String {
        let output = self.server.tool(&arguments.replace("URL", &self.sql.url()));
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!printed.contains(SQL_PASSWORD), "{printed}");
        assert_eq!(output.status.code(), Some((!success).into()), "{arguments}:\n{printed}");
        printed
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> String {
        self.outcome(arguments, true)
    }

    #[track_caller]
    pub fn fails(&self, arguments: &str, saying: &str) -> String {
        let printed = self.outcome(arguments, false);
        assert!(printed.contains(saying), "{arguments}:\n{printed}");
        printed
    }

    pub fn start_mirror(&self) -> Mirror {
        let (file, log) =
            tempfile::NamedTempFile::new_in(self.server.home()).unwrap().keep().unwrap();
        let mut command = self.server.tool_command(&format!("mirror {}", self.sql.url()));
        Mirror { child: command.stderr::<File>(file).spawn().unwrap(), log }
    }

    pub fn records(&self) -> Vec<String> {
        self.sql.rows(RECORD, "like_record")
    }

    pub fn counts(&self) -> Vec<String> {
        self.sql.rows(COUNTER, "content_counter WHERE like_count != 0")
    }

    /// What `records` and `counts` should be, from an export.
    fn expected(&self) -> (Vec<String>, Vec<String>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let rows = runtime.block_on(async {
            let client = Client::connect(&self.server.address).await.unwrap();
            client.export().await.unwrap().pages.try_concat().await.unwrap()
        });
        let (mut records, mut counts) = (Vec::new(), Vec::new());
        for row in rows {
            match row {
                Row::Record { kind, target, user, status, created, updated } => records
                    .push(format!("{kind}|{target}|{user}|{}|{created}|{updated}", status as u8)),
                Row::Likes { kind, target, count } => {
                    counts.push(format!("{kind}|{target}|{count}"))
                }
                _ => {}
            }
        }
        records.sort();
        counts.sort();
        (records, counts)
    }

    #[track_caller]
    pub fn assert_mirrored(&self) {
        let (records, counts) = self.expected();
        assert!(!records.is_empty());
        for (found, expected) in [(self.records(), records), (self.counts(), counts)] {
            assert_eq!(found.iter().zip(&expected).find(|(a, b)| a != b), None);
            assert_eq!(found.len(), expected.len());
        }
    }

    /// Waits until a running mirror has recorded that it has every event.
    #[track_caller]
    pub fn await_mirror(&self) {
        let caught_up = [format!("{}|0", self.server.ask("EVENTS AFTER now").at(0).text())];
        eventually("the mirror has caught up", || {
            self.sql.rows("event_cursor, lag_events", "plaudit_mirror WHERE copying = 0")
                == caught_up
        });
    }

    /// Runs `work` while random writes flow.
    pub fn under_writes(&self, seed: u64, work: impl FnOnce()) {
        let address = &self.server.address;
        let mut random = Rng::with_seed(seed);
        meanwhile(|| churn(address, &mut random, 100), work);
    }
}

/// Random writes of every sort, on few enough ids that they meet.
pub fn churn(address: &str, random: &mut Rng, writes: usize) {
    let mut write = || {
        let (target, user) = (random.u8(..30), random.u8(..60));
        let kind = random.choice(["post", "video:fav"]).unwrap();
        match random.u16(..1000) {
            0..500 => format!("LIKE {kind} {target} u{user}"),
            500..750 => format!("UNLIKE {kind} {target} u{user}"),
            750..980 => format!("LIKE {kind} {target} u{user} AT {}", random.u32(..)),
            980..985 => format!("SETSTANDING u{user} held"),
            985..996 => format!("SETSTANDING u{user} normal"),
            996..998 => format!("PURGE USER u{user}"),
            _ => format!("PURGE TARGET {kind} {target}"),
        }
    };
    let lines: Vec<_> = (0..writes).map(|_| write()).collect();
    Connection::open(address, Dialect::Resp2).pipeline(&lines);
}

impl Mirror {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    /// Waits for it to exit by itself, and gives whether that was a success.
    pub fn wait(&mut self) -> bool {
        eventually("the mirror exits", || self.child.try_wait().unwrap().is_some());
        assert!(!self.log().contains(SQL_PASSWORD));
        self.child.wait().unwrap().success()
    }

    #[track_caller]
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.wait());
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("the mirror's log:\n{}", self.log());
        }
    }
}
