//! Writes the sample data directories.

use std::fs;
use std::path::Path;

use plaudit::state::snapshot::Saver;
use plaudit::state::{Parallelism, Scan};
use plaudit::store::Store;
use plaudit::stored::Op;
use plaudit_protocol::Value;
use plaudit_wal::scan;

use super::{FAR_OFF, copy_contents, copy_of, start};
use crate::harness::{Server, Shape, eventually};

/// A story's viewer is remembered whenever the tests run, and a clip's expires at once.
const LONE: &str = r#"kinds.story.view_window = "500years"
kinds.clip.view_window = "1ms"
rules.source_users_per_target = 1
"#;

/// A group of one calls nobody, so the address is only stored.
const MEMBER: &str = "node_id = 1\npeers = [\"1=node.invalid:7420\"]\n";

const ARCHIVED: &str = "history_archive = \"archive\"\nhistory_archive_after = \"2s\"\n";

pub fn write_directories(samples: &Path) {
    for (name, settings) in [("lone", LONE.into()), ("member", [LONE, MEMBER].concat())] {
        // Only a server that has data may found a group of one.
        let mut server = started_with(LONE);
        ask_all(&server, "BUMP plays 0");
        server.stop();
        fs::write(server.home().join("plaudit.toml"), settings).unwrap();
        start(&mut server);
        write_everything(&mut server);
        snapshot_amid_writes(&server.dir());
        keep(&server, &samples.join(name));
    }
    let mut server = started_with(ARCHIVED);
    ask_all(&server, "LIKE post 1 ann AT 1000\nLIKE post intro 7 AT 2000\nSNAPSHOT");
    let archive = fs::read_dir(server.home().join("archive")).unwrap().next().unwrap().unwrap();
    let first = server.files("events").remove(0);
    eventually("the events are in the archive", || {
        archive.path().join(first.file_name().unwrap()).exists() && !first.exists()
    });
    write_replies(&server, "DIGEST");
    server.stop();
    keep(&server, &samples.join("archived"));
}

fn started_with(settings: &str) -> Server {
    let mut server = Server::stopped();
    fs::write(server.home().join("plaudit.toml"), settings).unwrap();
    start(&mut server);
    server
}

fn keep(server: &Server, sample: &Path) {
    _ = fs::remove_dir_all(sample);
    fs::create_dir(sample).unwrap();
    copy_contents(server.home(), sample);
}

/// Gives each line with its reply, which must not be an error.
fn ask_all(server: &Server, lines: &str) -> String {
    let mut connection = server.connect();
    let ask = |line| match connection.ask(line) {
        Value::Error(error) => panic!("{line}: {error}"),
        reply => format!("{line} -> {reply}\n"),
    };
    lines.lines().map(ask).collect()
}

fn write_everything(server: &mut Server) {
    ask_all(server, &include_str!("writes.txt").replace("<far off>", &FAR_OFF.to_string()));
    // Four registers in every three bytes, each with a rank of 1.
    let registers = r"\x41\x10\x04".repeat(4096);
    ask_all(server, &format!("LOADCOUNT video 3 30000 VIEWS \"{registers}\""));
    // More than the first slice of a job takes.
    server.connect().each(0..300, |target| format!("BUMP doomed {target}"));
    eventually("both flags are up and the hold is over", || {
        server.ask("FLAGS").at(0).int() == 2 && server.ask("STANDING cy").text() == "normal"
    });
    eventually("the clip's viewer is freed", || has_logged_an_expiry(server));
    server.stop();

    // In a second epoch.
    start(server);
    let flag = server.ask("FLAGS").at(2).at(0).at(0).to_string();
    ask_all(server, &format!("DISMISS {flag}\nBUMP brief 1\nSNAPSHOT"));
    ask_all(server, "LIKE post 1 gus\nUNLIKE post 1 ann\nBUMP plays 1\nVIEW video 1 gus");
    ask_all(server, "PURGE KIND brief");
    ask_all(server, "PURGE USER gone\nPURGE TARGET post 9\nPURGE KIND doomed");
    write_replies(server, include_str!("questions.txt"));
    server.stop();
}

fn has_logged_an_expiry(server: &Server) -> bool {
    // The server has the lock on its own directory.
    let copy = copy_of(server.home());
    let (store, _lock) = Store::lock_existing(&copy.dir()).unwrap();
    let (tail, mut found) = (scan::survey(&store.wal, 1..=u64::MAX).tail.unwrap(), false);
    let read = scan::read(&store.wal, 1..=tail.last.index, |entry| {
        found |= store.decode(entry)?.is_some_and(|(_, ops)| ops.contains(&Op::Expire));
        Ok::<_, plaudit_wal::Error>(())
    });
    read.is_ok() && found
}

/// Notes every event, and the replies to `questions`, which must change nothing.
fn write_replies(server: &Server, questions: &str) {
    let (mut lines, mut after) = (String::new(), String::new());
    for event in server.connect().events("") {
        lines += &format!("EVENTS {after}LIMIT 1 CREATED\n");
        after = format!("AFTER {} ", event.at(0).text());
    }
    lines += &format!("EVENTS {after}LIMIT 1\n{questions}");
    fs::write(server.home().join("replies.txt"), ask_all(server, &lines)).unwrap();
}

/// Adds a second snapshot, with a slice after each entry from the first up to the start of a job.
/// A server would finish one of so little data in a single slice, and so store no changes.
fn snapshot_amid_writes(dir: &Path) {
    let (store, _lock) = Store::lock_existing(dir).unwrap();
    let first = store.snapshots.list().unwrap()[0];
    let base = store.load_snapshot(first, &Parallelism::NONE).unwrap();
    let (mut state, mut last) = (base.state, base.last);
    let mut saver = Saver::new(&state);
    loop {
        let journal = state.take_journal();
        assert!(saver.advance(&state, &journal));
        if state.jobs.len() > 0 {
            break;
        }
        let read = scan::read(&store.wal, last.index + 1..=last.index + 1, |entry| {
            last = entry.id;
            if let Some((stamp, ops)) = store.decode(entry)? {
                state.apply(stamp, &ops, &mut Vec::new());
            }
            Ok::<_, plaudit_wal::Error>(())
        });
        read.unwrap();
    }
    saver.finish(&state);
    let mut writer = store.snapshots.begin(base.identity).unwrap();
    saver.chunks.iter().for_each(|chunk| writer.push(chunk).unwrap());
    writer.finish(last).unwrap();
}
