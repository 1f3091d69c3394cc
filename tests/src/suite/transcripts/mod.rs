//! Behaviour written as text: `COMMAND -> reply`, where `*` in the reply stands for anything.

use wildmatch::WildMatch;

use crate::harness::{Connection, DIALECTS, Server};

/// Runs a transcript on a fresh server in each dialect, pipelined and not.
#[track_caller]
pub fn check(transcript: &str) {
    let steps =
        transcript.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let steps: Vec<_> = steps.map(|line| line.split_once(" -> ").expect(line)).collect();
    let lines: Vec<_> = steps.iter().map(|(line, _)| line.trim()).collect();
    for (dialect, pipelined) in DIALECTS.into_iter().flat_map(|d| [(d, false), (d, true)]) {
        let server = Server::start("");
        let mut connection = Connection::open(&server.address, dialect);
        let together = if pipelined { lines.len() } else { 1 };
        let replies = lines.chunks(together).flat_map(|lines| connection.pipeline(lines));
        for (reply, (line, expected)) in replies.zip(&steps) {
            let matches = WildMatch::new(expected).matches(&reply.to_string());
            assert!(
                matches,
                "{line} gave {reply}, not {expected} ({dialect:?}, pipelined: {pipelined})"
            );
        }
    }
}

#[test]
fn likes() {
    check(include_str!("likes.txt"));
}

#[test]
fn counters_and_views() {
    check(include_str!("counters.txt"));
}

#[test]
fn moderation() {
    check(include_str!("moderation.txt"));
}

#[test]
fn loads_and_exports() {
    check(include_str!("loads.txt"));
}

#[test]
fn numbered_writes() {
    check(include_str!("numbered_writes.txt"));
}

#[test]
fn bad_arguments() {
    let long = "x".repeat(256);
    let transcript =
        include_str!("bad_arguments.txt").replace("<255>", &long[1..]).replace("<256>", &long);
    check(&transcript.replace("<1000>", &" 7".repeat(1000)).replace("<65>", &long[..65]));
}

#[test]
fn transactions() {
    check(include_str!("transactions.txt"));
}

#[test]
fn housekeeping() {
    check(include_str!("housekeeping.txt"));
}

#[test]
fn timestamped_writes_end_the_same_in_every_order() {
    let writes = [("LIKE", 5), ("UNLIKE", 5), ("LIKE", 9), ("UNLIKE", 9), ("UNLIKE", 2)];
    let mut transcript = String::new();
    for (user, order) in
        (0..5usize.pow(5)).map(|n| (n, [0, 1, 2, 3, 4].map(|d| n / 5usize.pow(d) % 5)))
    {
        if (0..5).all(|write| order.contains(&write)) {
            for (command, at) in order.map(|write| writes[write]) {
                transcript += &format!("{command} post 1 {user} AT {at} -> [*]\n");
            }
            transcript += &format!("RECORD post 1 {user} -> [0, ?, 9]\n");
        }
    }
    check(&(transcript + "LIKERS post 1 -> [0, nil, []]"));
}

#[test]
fn the_limit_on_kinds_refuses_only_new_ones() {
    let mut server = Server::start("");
    server.connect().each(0..4096, |kind| format!("LIKE k{kind} 1 ann"));
    server.ask("SNAPSHOT");
    server.restart("");
    let refusal = "(error) ERR kind is new, and there are already 4096 kinds";
    assert_eq!(server.ask("LIKE more 1 ann").to_string(), refusal);
    assert_eq!(server.ask("LIKE k4095 1 bo").to_string(), "[2, 1, 1]");
}

#[test]
fn at_the_limit_on_tokens_new_ones_are_refused_and_old_ones_kept_across_restarts() {
    let mut server = Server::start("--max-tokens 2");
    let lines = [
        "LIKE post 1 ann ID a",
        "SNAPSHOT",
        "LIKE post 1 bo ID b",
        "UNLIKE post 1 ann",
        "LIKE new 1 cy ID c",
    ];
    let refusal = server.connect().pipeline(&lines).pop().unwrap().to_string();
    assert!(refusal.starts_with("(error) TRYAGAIN ID token"), "{refusal}");
    // A larger limit must not turn the refused write into a like on replay.
    server.restart("--max-tokens 9");
    let replies = server.connect().pipeline(&[lines[0], lines[2], "KINDS"]);
    let replies: Vec<_> = replies.iter().map(ToString::to_string).collect();
    assert_eq!(replies, ["[1, 1, 1]", "[2, 1, 1]", r#"[["post", "likes", 1, 1]]"#]);
}
