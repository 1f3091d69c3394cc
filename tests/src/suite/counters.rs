//! Counters and views beyond what a transcript can say.

use crate::access::with_config;
use crate::harness::{Server, Shape, eventually};

#[test]
fn sketches_are_close_and_the_same_in_any_order_shard_count_or_restart() {
    let sizes = [3, 1_536, 1_537, 60_000];
    let views = |(target, size): (usize, i64)| {
        (0..size).map(move |user| format!("VIEW video {target} u{user}"))
    };
    let mut lines: Vec<_> = sizes.into_iter().enumerate().flat_map(views).collect();
    let (mut first, second) = (Server::start("--shards 1"), Server::start("--shards 3"));
    second.connect().pipeline(&lines);
    fastrand::Rng::with_seed(1).shuffle(&mut lines);
    for (shards, part) in (2..).zip(lines.chunks(16_000)) {
        first.ask("SNAPSHOT");
        first.connect().pipeline(part);
        first.restart(&format!("--shards {shards}"));
    }
    let uniques = first.ask("UNIQUES video 0 1 2 3");
    assert_eq!(
        (&uniques, first.ask("DIGEST")),
        (&second.ask("UNIQUES video 0 1 2 3"), second.ask("DIGEST"))
    );
    for (estimate, size) in uniques.items().iter().zip(sizes) {
        assert!((estimate.int() - size).abs() <= size * 3 / 100, "{estimate} for {size}");
    }
    // The same totals with another viewer differ.
    first.ask("VIEW video 0 u0");
    second.ask("VIEW video 0 someone");
    assert_ne!(first.ask("DIGEST"), second.ask("DIGEST"));
}

#[test]
fn a_view_window_drops_repeats_survives_restarts_and_replays_the_same_without_its_config() {
    let mut server =
        with_config("[kinds.video]\nview_window = \"30m\"\n[kinds.clip]\nview_window = \"1s\"\n");
    let ask = |server: &Server, line| server.ask(line).to_string();
    assert_eq!([ask(&server, "VIEW video 1 ann"), ask(&server, "VIEW video 1 ann")], ["[1, 1]"; 2]);
    server.ask("SNAPSHOT");
    assert_eq!(
        [ask(&server, "VIEW video 1 bo"), ask(&server, "VIEW video 2 ann")],
        ["[2, 2]", "[1, 1]"]
    );
    server.restart("--config plaudit.toml");
    assert_eq!([ask(&server, "VIEW video 1 ann"), ask(&server, "VIEW video 1 bo")], ["[2, 2]"; 2]);

    server.connect().each(0..50_000, |user| format!("VIEW clip 1 {user}"));
    eventually("the short window's memory is freed", || server.info("recent_views") == 3);
    assert_eq!(server.ask("VIEW clip 1 0").at(0).int(), 50_001);

    server.restart("");
    assert_eq!(
        [ask(&server, "COUNTS video 1 2"), ask(&server, "VIEW video 1 ann")],
        ["[2, 1]", "[3, 2]"]
    );
}

#[test]
fn a_snapshot_taken_during_bumps_restores_each_exactly_once() {
    let mut server = Server::start("--shards 2");
    let (mut writer, mut side) = (server.connect(), server.connect());
    for _ in 0..6 {
        side.send(&["SNAPSHOT"]).unwrap();
        writer.each(0..40_000, |target| format!("BUMP plays {target} BY {}", target * target));
    }
    (0..6).for_each(|_| assert_eq!(side.receive().unwrap().text(), "OK"));
    server.restart("--shards 3");
    let values = server.connect().each(0..40_000, |target| format!("COUNTS plays {target}"));
    assert!(values.iter().zip(0..).all(|(value, target)| value.at(0).int() == 6 * target * target));
}

#[test]
fn a_changed_window_applies_to_the_views_that_are_still_remembered() {
    let mut server = with_config("[kinds.video]\nview_window = \"30days\"");
    server.ask("VIEW video 1 ann");
    std::fs::write(server.home().join("plaudit.toml"), "[kinds.video]\nview_window = \"50ms\"")
        .unwrap();
    server.restart("--config plaudit.toml");
    server.connect().each(0..200, |user| format!("VIEW video 2 {user}"));
    eventually("all are freed", || server.info("recent_views") == 0);
    assert_eq!(server.ask("VIEW video 1 ann").to_string(), "[2, 1]");
}
