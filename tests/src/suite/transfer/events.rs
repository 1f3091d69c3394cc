//! `plaudit events`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::command_line::{failure, success};
use crate::harness::Server;

fn events(server: &Server, flags: &str) -> Vec<Value> {
    let lines = success(server.tool(&format!("events {flags}")));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn events_are_json_lines_and_can_be_filtered() {
    let server = Server::start("");
    let writes = ["LIKE post 18446744073709551615 007 AT 5", "LIKE video 1 7", "UNLIKE post 1 7"];
    server.connect().pipeline(&writes);
    let all = events(&server, "");
    let cursor = all[0]["cursor"].as_str().unwrap();
    let first = json!({"cursor": cursor, "time": 5, "action": "like", "kind": "post",
        "target": "18446744073709551615", "user": "007", "delta": 1, "first": 1, "detail": 1});
    assert_eq!((all.len(), &all[0]), (3, &first));
    assert_eq!(events(&server, &format!("--after {cursor}")), all[1..]);
    assert_eq!(events(&server, "--after now"), all[..0]);
    assert_eq!(events(&server, "--user 007"), all[..1]);
    assert_eq!(events(&server, "--kind post --target 1"), all[2..]);
}

#[test]
fn following_goes_on_through_kills_without_gap_or_repeat() {
    let mut server = Server::start("");
    server.ask("LIKE post before ann");
    let mut command = server.tool_command("events --follow --after now");
    let mut follower = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(follower.stderr.take().unwrap()).lines();
    assert!(log.next().unwrap().unwrap().contains("following"));
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let same_port = format!("--listen {}", server.address);
    for start in [0, 3_000, 6_000] {
        server.connect().each(start..start + 3_000, |n| format!("LIKE post {n} ann"));
        server.restart(&same_port);
        for target in start..start + 3_000 {
            let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            assert_eq!(event["target"], target.to_string());
        }
    }
    // Another history takes the place of the one that was followed.
    server.kill();
    std::fs::remove_dir_all(server.dir()).unwrap();
    server.restart(&same_port);
    assert!(lines.next().is_none());
    assert!(!follower.wait().unwrap().success());
    assert!(log.any(|line| line.unwrap().contains("GONE")));
    assert!(failure(server.tool("events --after 5-5")).contains("GONE"));
}
