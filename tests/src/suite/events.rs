//! The history: order, cursors, waiting, ageing and the archive.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use plaudit_client::{After, Client, EventOptions};
use plaudit_protocol::Value;

use crate::harness::{Server, Shape, eventually};

fn likes(server: &Server, users: std::ops::Range<u64>) {
    server.connect().each(users, |user| format!("LIKE post {} {user}", user % 10));
}

fn users(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event.at(5).text().parse().unwrap()).collect()
}

fn latest(server: &Server) -> String {
    server.ask("EVENTS AFTER now").at(0).text().into()
}

fn is_gone(server: &Server, cursor: &str) -> bool {
    server.ask(&format!("EVENTS AFTER {cursor}")).to_string().starts_with("(error) GONE")
}

#[test]
fn the_history_has_no_gap_or_repeat_across_kills_and_snapshots() {
    let (mut server, mut seen, mut cursors) = (Server::stopped(), Vec::new(), vec!["0".to_owned()]);
    for life in 0..5 {
        server.restart("--replay-size 0");
        likes(&server, life * 20_000..life * 20_000 + 15_000);
        if life % 2 == 1 {
            server.ask("SNAPSHOT");
        }
        likes(&server, life * 20_000 + 15_000..(life + 1) * 20_000);
        seen.extend(server.connect().events(&format!("AFTER {}", cursors[life as usize])));
        cursors.push(seen.last().unwrap().at(0).text().into());
        assert_eq!(latest(&server), cursors[life as usize + 1]);
    }
    server.restart("");
    assert!(users(&seen).into_iter().eq(0..100_000));
    assert!(server.connect().events("") == seen);
    assert!(users(&server.connect().events("TARGET 3")).into_iter().eq((3..100_000).step_by(10)));
    assert_eq!(users(&server.connect().events("KIND post USER 99999")), [99_999]);
    let stored: u64 =
        server.files("events").iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(stored < 24 * 100_000, "{stored}");
}

#[test]
fn a_cursor_into_discarded_history_is_gone_and_an_earlier_one_is_not() {
    let mut server = Server::start("");
    likes(&server, 0..10);
    let (kept, index) = (latest(&server), server.info("log_index"));
    assert!(server.tool("backup backup").status.success());
    likes(&server, 10..20);
    let lost = latest(&server);
    server.stop();
    for rebuild in [
        "restore backup --dir data".into(),
        format!("wal replay --dir old --into data --until-index {index}"),
    ] {
        std::fs::rename(
            server.dir(),
            server.home().join(if rebuild.starts_with('r') { "old" } else { "other" }),
        )
        .unwrap();
        assert!(server.tool(&rebuild).status.success());
        server.restart("");
        assert!(is_gone(&server, &lost));
        likes(&server, 100..130);
        assert!(is_gone(&server, &lost));
        assert!(users(&server.connect().events(&format!("AFTER {kept}"))).into_iter().eq(100..130));
        server.stop();
    }
}

#[test]
fn a_blocked_call_gets_the_next_match_and_holds_back_no_earlier_reply() {
    let mut server = Server::start("");
    let mut waiting = server.connect();
    let started = Instant::now();
    assert_eq!(waiting.ask("EVENTS BLOCK 50").to_string(), r#"["0", []]"#);
    assert!(started.elapsed() >= Duration::from_millis(50));
    waiting
        .send(&["LIKE post 1 1", "EVENTS AFTER 0 BLOCK 0 USER 3", "EVENTS AFTER now BLOCK 0"])
        .unwrap();
    assert_eq!(waiting.receive().unwrap().to_string(), "[1, 1, 1]");
    likes(&server, 2..3);
    likes(&server, 3..4);
    assert_eq!(users(waiting.receive().unwrap().at(1).items()), [3]);

    let mut leaving = server.connect();
    leaving.send(&["EVENTS AFTER now BLOCK 0"]).unwrap();
    drop(leaving);
    eventually("the connection is freed", || server.info("connected_clients") == 2);
    server.stop();
    assert_eq!(waiting.receive().unwrap().at(1).items(), []);
}

#[test]
fn old_events_are_read_from_the_archive_and_backed_up() {
    let flags = "--history-archive archive --history-archive-after 1s";
    let mut server = Server::start(flags);
    likes(&server, 0..50_000);
    let (all, bytes) = (server.connect().events(""), |files: Vec<std::path::PathBuf>| -> u64 {
        files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    });
    eventually("all is archived", || {
        server.files("events").len() == 1 && bytes(server.files("events")) < 200
    });
    let archived = server.files(server.files("../archive")[0].to_str().unwrap());
    assert!((1..50_000 * 8).contains(&bytes(archived)));
    server.restart(flags);
    likes(&server, 50_000..50_001);
    assert!(server.connect().events("")[..50_000] == all);

    assert!(server.tool("backup backup").status.success());
    server.stop();
    assert!(server.tool("wal verify --dir data").status.success());
    std::fs::remove_dir_all(server.dir()).unwrap();
    assert!(server.tool("restore backup --dir data").status.success());
    server.restart("");
    assert!(users(&server.connect().events("")).into_iter().eq(0..50_001));
}

#[test]
fn events_past_an_age_are_removed_and_their_cursors_are_gone() {
    let mut server = Server::start("--history-age 1s");
    likes(&server, 0..5);
    let early = latest(&server);
    likes(&server, 5..10);
    let last = latest(&server);
    eventually("they are removed", || is_gone(&server, &early));
    eventually("all are removed", || server.ask("EVENTS").at(1).items().is_empty());
    server.restart("");
    likes(&server, 10..12);
    assert!(is_gone(&server, &early) && is_gone(&server, "0"));
    assert_eq!(users(&server.connect().events(&format!("AFTER {last}"))), [10, 11]);
    assert_eq!(users(&server.connect().events("")), [10, 11]);
}

#[test]
fn events_past_a_size_are_removed_oldest_first() {
    let server = Server::start("--history-size 9MiB");
    server.connect().each(0..70_000, |user| format!("LIKE post {user:0>250} {user}"));
    // Once all are in files that fit, no further removal can overtake the reader.
    server.ask("SNAPSHOT");
    let size = |file: &std::path::PathBuf| file.metadata().map_or(0, |it| it.len());
    eventually("they are removed", || {
        server.files("events").iter().map(size).sum::<u64>() <= 9 << 20
    });
    assert!(is_gone(&server, "0"));
    let kept = users(&server.connect().events(""));
    assert!(kept.len() > 1_000 && kept.iter().copied().eq(kept[0]..70_000));
}

#[test]
fn damage_in_the_history_is_an_error_and_never_other_events() {
    let mut server = Server::start("");
    (0..3).for_each(|batch| {
        likes(&server, batch * 100..batch * 100 + 100);
        server.ask("SNAPSHOT");
    });
    let file = &server.files("events")[0];
    let mut bytes = std::fs::read(file).unwrap();
    bytes[200] ^= 1;
    std::fs::write(file, bytes).unwrap();
    assert!(server.ask("EVENTS").to_string().starts_with("(error) ERR the disk failed"));
    server.kill();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_clients_stream_follows_through_a_restart() {
    let mut server = Server::start("");
    likes(&server, 0..3_000);
    let client = Client::connect(&server.address).await.unwrap();
    let past: Vec<_> =
        client.events(EventOptions::default()).await.unwrap().try_collect().await.unwrap();
    assert_eq!((past.len(), past[7].created), (3_000, Some(past[7].time)));
    let events = client
        .follow(EventOptions { after: Some(After::Now), ..EventOptions::default() })
        .await
        .unwrap();
    likes(&server, 3_000..3_500);
    server.restart(&format!("--listen {}", server.address));
    likes(&server, 3_500..4_000);
    let followed = events.take(1_000).map_ok(|event| event.user.unwrap().to_string());
    let followed: Vec<_> = followed.try_collect().await.unwrap();
    assert!(followed.into_iter().eq((3_000..4_000).map(|user| user.to_string())));
}

/// A stopped server in whose snapshot the first target has the wrong liker.
fn damaged_server() -> Server {
    use plaudit::store::Store;
    let mut server = Server::start("");
    server.connect().pipeline(&["LIKE post 1 ann AT 5", "LIKE post 2 bo AT 5", "SNAPSHOT"]);
    server.stop();
    {
        let (Store { snapshots, .. }, _lock) = Store::lock(&server.dir()).unwrap();
        let mut reader = snapshots.open(snapshots.list().unwrap()[0]).unwrap();
        let mut writer = snapshots.begin(reader.identity()).unwrap();
        while let Some(mut chunk) = reader.next_chunk().unwrap().map(<[u8]>::to_vec) {
            // In the chunk of likers, the first row's user becomes the other one.
            if chunk[0] == 4 {
                chunk[16] ^= 1;
            }
            writer.push(&chunk).unwrap();
        }
        writer.finish(reader.last().unwrap()).unwrap();
    }
    server
}

#[test]
fn the_audit_command_finds_damage_from_before_a_restart_and_then_fails() {
    let mut server = damaged_server();
    server.restart("");
    assert!(crate::command_line::failure(server.tool("audit")).contains("found damage"));
    assert!(server.tool("audit --full").status.success());
}

#[test]
fn the_timer_audits_and_damage_in_a_snapshot_is_repaired_for_good() {
    let mut server = damaged_server();
    server.restart("--audit-interval 0s");
    assert_eq!(server.ask("LIKERS post 1").to_string(), r#"[1, nil, [["bo", 5]]]"#);
    server.ask("LIKE post 1 cy AT 9");
    server.restart("--audit-interval 100ms");
    eventually("it is repaired", || server.info("audit_repaired_total") == 1);
    assert!(server.log().contains(r#"the audit repaired kind post, target "1""#));
    eventually("the audit has ended", || server.info("snapshot_index") == server.info("log_index"));
    server.restart("");
    assert_eq!(server.ask("LIKERS post 1").to_string(), r#"[2, nil, [["cy", 9], ["ann", 5]]]"#);
    assert_eq!(server.ask("AUDIT FULL").to_string(), "[2, 0]");
}
