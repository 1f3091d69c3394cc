//! `plaudit wal`, `backup` and `restore`.

use std::path::Path;
use std::time::Duration;

use crate::command_line::{failure, success};
use crate::crashes::{edit, fill_a_segment, flip_middle};
use crate::harness::{Server, Shape, now};

/// Every file under a directory, with its bytes.
fn contents(dir: &Path) -> Vec<(String, Vec<u8>)> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        match std::fs::read(&path) {
            Ok(bytes) => found.push((path.display().to_string(), bytes)),
            Err(_) => found.extend(contents(&path)),
        }
    }
    found.sort();
    found
}

/// One entry for each user.
fn like(server: &Server, users: std::ops::Range<u32>) {
    let mut connection = server.connect();
    users.for_each(|user| _ = connection.ask(&format!("LIKE post 1 {user}")));
}

fn count(server: &Server) -> i64 {
    server.ask("COUNTS post 1").at(0).int()
}

#[test]
fn inspect_lists_files_and_entries_as_text_and_json() {
    let mut server = Server::start("");
    server.connect().pipeline(&["LIKE post 'a \"b' ann AT 5", "SNAPSHOT", "UNLIKE post 7 bo ID t"]);
    assert!(failure(server.tool("wal inspect --dir data")).contains("in use"));
    server.stop();
    let files = success(server.tool("wal inspect --dir data"));
    assert!(
        files.contains("2 entries from 1")
            && files.contains("up to entry 1")
            && files.contains("2 blocks"),
        "{files}"
    );
    let entries = success(server.tool("wal inspect --dir data --entries"));
    assert!(entries.contains("Z LIKE post \"a \\\"b\" ann AT 5\n2 20"), "{entries}");
    let json = success(server.tool("wal --dir data inspect --entries --from 2 --json"));
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["command"], serde_json::json!(["UNLIKE", "post", "7", "bo", "ID", "t"]));
    assert!(failure(server.tool("wal verify --dir typo")).contains("not a Plaudit data directory"));
    assert!(!server.home().join("typo").exists());
}

#[test]
fn verify_names_damage_in_any_file_and_repair_loses_no_write_that_it_can_keep() {
    for (subdirectory, position) in
        [("wal", 0), ("wal", 1), ("snapshots", 0), ("snapshots", 1), ("events", 0), ("events", 1)]
    {
        let mut server = Server::start("");
        like(&server, 0..5);
        server.ask("SNAPSHOT");
        fill_a_segment(&server, "a");
        server.ask("SNAPSHOT");
        like(&server, 5..9);
        let digest = server.ask("DIGEST");
        server.stop();
        assert!(success(server.tool("wal verify --dir data")).starts_with("sound"));
        assert_eq!(success(server.tool("wal repair --dir data")), "nothing needs repair\n");

        let file = server.files(subdirectory).remove(position);
        edit(&file, |bytes| bytes[100] ^= 1);
        let before = contents(&server.dir());
        let verdict = server.tool("wal verify --dir data");
        let named = format!("{} is damaged", file.strip_prefix(server.home()).unwrap().display());
        assert!(
            !verdict.status.success() && String::from_utf8_lossy(&verdict.stdout).contains(&named),
            "{verdict:?}"
        );
        assert!(contents(&server.dir()) == before);

        assert!(
            success(server.tool("wal repair --dir data --yes")).contains("would lose no write")
        );
        success(server.tool("wal verify --dir data"));
        server.restart("");
        assert_eq!(server.ask("DIGEST"), digest, "{named}");
    }
}

#[test]
fn repair_says_what_is_lost_needs_consent_and_keeps_what_it_cuts() {
    let mut server = Server::start("");
    like(&server, 0..21);
    server.stop();
    flip_middle(&server.files("wal")[0]);
    let before = contents(&server.dir());
    let refused = server.tool("wal repair --dir data");
    assert!(
        String::from_utf8_lossy(&refused.stdout).contains("would lose entries 11 to 21"),
        "{refused:?}"
    );
    assert!(failure(refused).contains("--yes") && contents(&server.dir()) == before);

    success(server.tool("wal repair --dir data --yes"));
    let after = contents(&server.dir());
    assert!(before.iter().filter(|(path, _)| path.ends_with(".log")).all(|(_, bytes)| {
        after.iter().any(|(path, kept)| path.contains("/cut-") && kept == bytes)
    }));
    server.restart("");
    like(&server, 100..101);
    assert_eq!((count(&server), server.info("events_total")), (11, 11));
    server.stop();
    success(server.tool("wal verify --dir data"));
}

#[test]
fn replay_goes_back_to_an_index_or_a_time_past_snapshots_and_damage() {
    let mut server = Server::start("");
    like(&server, 0..3);
    server.ask("SNAPSHOT");
    like(&server, 3..6);
    let (digest, good) = (server.ask("DIGEST"), now());
    std::thread::sleep(Duration::from_millis(5));
    for round in 1..5 {
        like(&server, 10 * round..10 * round + 5);
        server.ask("SNAPSHOT");
    }
    server.stop();
    assert!(
        failure(server.tool("wal replay --dir data --into far --until-index 99"))
            .contains("ends at entry 26")
    );
    assert!(
        failure(server.tool("wal replay --dir data --into . --until-index 2"))
            .contains("not empty")
    );
    assert!(
        failure(server.tool("wal replay --dir data --into none --until-time 2020-01-01T00:00Z"))
            .contains("before the first")
    );
    flip_middle(&server.files("wal")[0]);
    assert!(
        failure(server.tool("wal replay --dir data --into part --until-index 20"))
            .contains("is damaged")
    );
    for (until, likes) in [(format!("--until-time {good}"), 6), ("--until-index 2".into(), 2)] {
        let mut copy = Server::stopped();
        let report = success(
            server.tool(&format!("wal replay --dir data --into {} {until}", copy.dir().display())),
        );
        assert_eq!(report.contains(digest.text()), likes == 6);
        copy.restart("");
        assert_eq!((count(&copy), copy.info("events_total")), (likes, likes as u64));
        copy.stop();
        success(copy.tool("wal verify --dir data"));
    }
}

#[test]
fn a_backup_under_load_restores_to_its_digest_with_its_history() {
    let server = Server::start("");
    fill_a_segment(&server, "a");
    let mut load = server.tool_command("bench --requests 3000000 --connections 2").spawn().unwrap();
    let report = success(server.tool("backup saved"));
    load.kill().unwrap();
    load.wait().unwrap();
    assert!(failure(server.tool("backup saved")).contains("not empty"));

    let mut restored = Server::stopped();
    let restore = format!("restore {} --dir data", server.home().join("saved").display());
    success(restored.tool(&restore));
    let before = contents(&restored.dir());
    assert!(
        failure(restored.tool(&restore)).contains("not empty")
            && contents(&restored.dir()) == before
    );
    success(restored.tool("wal verify --dir data"));
    restored.restart("");
    assert!(report.contains(restored.ask("DIGEST").text()));
    assert!(restored.files("events").len() >= 2 && !restored.log().contains("afresh"));
}

#[test]
fn a_damaged_backup_restores_nothing() {
    let server = Server::start("");
    like(&server, 0..9);
    success(server.tool("backup saved"));
    let files = contents(&server.home().join("saved"));
    assert_eq!(files.len(), 3);
    for (path, bytes) in files {
        edit(path.as_ref(), |bytes| bytes[if path.ends_with("json") { 20 } else { 100 }] ^= 1);
        failure(server.tool("restore saved --dir restored"));
        assert!(!server.home().join("restored/snapshots").exists());
        std::fs::write(path, bytes).unwrap();
    }
    success(server.tool("restore saved --dir restored"));
}

#[test]
fn a_loss_at_the_end_of_the_log_is_noticed_and_owned_up_to_even_without_events() {
    let harms: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.iter_mut().rev().take(150).for_each(|byte| *byte = 0),
        |bytes| bytes.truncate(bytes.len() - 100),
        |bytes| bytes[45] ^= 1,
    ];
    for (harm, clean_stop) in harms.map(|harm| (harm, true)).into_iter().chain([(harms[2], false)])
    {
        let mut server = Server::start("");
        server.ask("SNAPSHOT");
        (0..5).for_each(|_| _ = server.ask("BUMP plays 1"));
        if clean_stop {
            server.stop()
        } else {
            server.kill()
        }
        edit(&server.files("wal")[0], harm);
        server.refusal("");
        failure(server.tool("wal verify --dir data"));
        let report = success(server.tool("wal repair --dir data --yes"));
        assert!(report.contains("every write"), "{report}");
        server.restart("");
    }
}

#[test]
fn files_of_the_original_do_not_pass_for_a_restored_directorys() {
    let server = Server::start("");
    like(&server, 0..2);
    success(server.tool("backup saved"));
    assert!(failure(server.tool("wal verify --dir saved")).contains("plaudit restore"));
    let mut restored = Server::stopped();
    success(
        restored.tool(&format!("restore {} --dir data", server.home().join("saved").display())),
    );
    std::fs::copy(&server.files("snapshots")[0], &restored.files("snapshots")[0]).unwrap();
    assert!(restored.refusal("").contains("another data directory"));
}
