//! Kills, stops and damaged files.

use std::path::Path;
use std::time::Duration;

use plaudit_protocol::Value;
use rustix::process::Signal;

use crate::harness::{Server, Shape, eventually};

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}

pub fn flip_middle(path: &Path) {
    edit(path, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0x10;
    });
}

/// Logs a little over one segment, in likes of 500 bytes.
pub fn fill_a_segment(server: &Server, tag: &str) {
    server
        .connect()
        .each(0..17_500, |number| format!("LIKE post {tag}{:0>250} {number:0>250}", number % 9));
}

#[test]
fn kills_under_load_lose_no_acknowledged_write_and_split_no_transaction() {
    let mut server = Server::stopped();
    let mut acknowledged = Vec::new();
    for life in 0..10 {
        // Snapshots run all the time, so that some kills land in them.
        server.restart(&format!("--shards {} --snapshot-log-size 1KB", 1 + life % 3));
        let writers: Vec<_> = (0..4)
            .map(|writer| {
                let (mut connection, target) = (server.connect(), format!("{life}-{writer}"));
                std::thread::spawn(move || {
                    for round in 0.. {
                        let likes =
                            (0..50).map(|n| format!("LIKE post {target} {}", round * 50 + n));
                        let lines: Vec<_> = ["MULTI".into()]
                            .into_iter()
                            .chain(likes)
                            .chain(["EXEC".into()])
                            .collect();
                        if connection.send(&lines).is_err()
                            || lines.iter().any(|_| connection.receive().is_none())
                        {
                            return (target, round * 50);
                        }
                    }
                    unreachable!()
                })
            })
            .collect();
        std::thread::sleep(Duration::from_millis(100 + 37 * life));
        server.kill();
        acknowledged.extend(writers.into_iter().map(|writer| writer.join().unwrap()));
    }
    server.restart("");
    let mut total = 0;
    for (target, likes) in acknowledged {
        let count = server.ask(&format!("COUNTS post {target}")).at(0).int();
        assert!(
            count == likes || count == likes + 50,
            "{target}: {likes} acknowledged, {count} kept"
        );
        total += count;
    }
    assert!(total > 0);
    assert_eq!(server.info("events_total"), total as u64);
}

#[test]
fn both_stop_signals_end_the_server_cleanly() {
    let mut server = Server::stopped();
    for (count, signal) in [(1, Signal::TERM), (2, Signal::INT)] {
        server.restart("");
        let mut idle = server.connect();
        assert_eq!(idle.ask(&format!("LIKE post 1 {count}")).at(0).int(), count);
        server.signal(signal);
        assert_eq!(idle.receive(), None);
        assert!(server.wait().success());
    }
}

#[test]
fn a_torn_tail_is_cut_and_writing_goes_on() {
    let mut server = Server::start("");
    for (user, tail) in [(1, &[0xAB; 29][..]), (2, &[0; 5000])] {
        assert_eq!(server.ask(&format!("LIKE post 1 {user}")).at(0).int(), user);
        server.stop();
        edit(&server.files("wal")[0], |bytes| bytes.extend(tail));
        server.restart("");
    }
    assert_eq!(server.ask("LIKE post 1 3").at(0).int(), 3);
}

#[test]
fn damage_before_the_tail_refuses_to_start_and_changes_nothing() {
    let mut server = Server::start("");
    (0..20).for_each(|user| _ = server.ask(&format!("LIKE post 1 {user}")));
    server.stop();
    let segment = server.files("wal").remove(0);
    flip_middle(&segment);
    let before = std::fs::read(&segment).unwrap();
    let log = server.refusal("");
    assert!(log.contains(&format!("{} is damaged at offset", segment.display())), "{log}");
    assert_eq!(std::fs::read(&segment).unwrap(), before);
    flip_middle(&segment);
    server.restart("");
    assert_eq!(server.ask("COUNTS post 1").to_string(), "[20]");
}

#[test]
fn snapshots_come_by_time_and_by_size_and_only_after_changes() {
    for flags in ["--snapshot-interval 100ms", "--snapshot-log-size 10KB"] {
        let server = Server::start(flags);
        server.connect().each(0..1000, |user| format!("LIKE post 1 {user}"));
        eventually("a snapshot is taken", || !server.files("snapshots").is_empty());
    }
    let idle = Server::start("--snapshot-interval 1ms");
    std::thread::sleep(Duration::from_millis(600));
    assert_eq!(idle.files("snapshots").len(), 0);
}

#[test]
fn the_log_is_trimmed_behind_the_older_snapshot_which_stands_in_for_a_damaged_newer_one() {
    let mut server = Server::start("--replay-size 0");
    for tag in ["a", "b", "c"] {
        fill_a_segment(&server, tag);
        assert_eq!(server.ask("SNAPSHOT"), Value::Text("OK".into()));
    }
    server.ask("LIKE post last ann");
    let (digest, events) = (server.ask("DIGEST"), server.info("events_total"));
    let snapshots = server.files("snapshots");
    assert_eq!((snapshots.len(), server.files("wal").len()), (2, 2));

    server.kill();
    snapshots.iter().for_each(|snapshot| flip_middle(snapshot));
    assert!(server.refusal("").contains(&format!("{} is damaged", snapshots[1].display())));
    flip_middle(&snapshots[0]);
    server.restart("");
    assert_eq!((server.ask("DIGEST"), server.info("events_total")), (digest, events));
}

#[test]
fn a_removed_log_is_never_taken_for_an_empty_store() {
    let mut server = Server::start("");
    server.ask("LIKE post 1 ann");
    server.stop();
    std::fs::remove_dir_all(server.dir().join("wal")).unwrap();
    assert!(server.refusal("").contains("no segment holds entry 1"));
}

#[test]
fn a_second_process_on_the_directory_exits_with_a_message() {
    let server = Server::start("");
    let second = server.serve_command("").output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains("in use by another Plaudit process"));
    assert_eq!(server.ask("LIKE post 1 ann").to_string(), "[1, 1, 1]");
}

#[test]
fn after_a_clean_stop_any_loss_at_the_end_of_the_log_is_noticed() {
    // The last entry lies before the 41 bytes of the closing mark.
    let flip_last_entry =
        |path: &Path| edit(path, |bytes| *bytes.iter_mut().nth_back(45).unwrap() ^= 1);
    let cut_short = |path: &Path| edit(path, |bytes| bytes.truncate(bytes.len() / 2));
    let harms: [&dyn Fn(&Path); 3] =
        [&flip_last_entry, &cut_short, &|path| std::fs::remove_file(path).unwrap()];
    for harm in harms {
        let mut server = Server::start("");
        fill_a_segment(&server, "a");
        server.ask("LIKE post 1 ann");
        server.stop();
        harm(server.files("wal").last().unwrap());
        assert!(server.refusal("").contains("plaudit wal repair"));
    }
}

#[test]
fn damaged_history_is_refused_unless_the_log_can_make_it_again() {
    let mut server = Server::start("");
    server.connect().each(0..100, |user| format!("LIKE post 1 {user}"));
    server.stop();
    flip_middle(&server.files("events")[0]);
    server.restart("");
    server.ask("SNAPSHOT");
    server.stop();
    let segment = server.files("events").remove(0);
    flip_middle(&segment);
    assert!(server.refusal("").contains(&format!("{} is damaged at offset 48", segment.display())));
}
