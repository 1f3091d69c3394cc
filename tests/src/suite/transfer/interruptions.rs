//! Imports that meet live traffic and kills.

use std::io::Write;
use std::process::Stdio;

use super::{digest, import};
use crate::command_line::{failure, success};
use crate::harness::{Server, Shape, eventually};

const ROWS: u64 = 60_000;

fn file() -> String {
    let mut random = fastrand::Rng::with_seed(5);
    let rows = (0..ROWS).map(|n| format!("post,{},{n},{},{n}\n", n % 100, random.u8(..5).min(1)));
    "kind,target,user,status,time_ms\n".to_owned() + &rows.collect::<String>()
}

#[test]
fn an_import_never_undoes_live_writes() {
    let (busy, calm, file) = (Server::start(""), Server::start(""), file());
    let write = |n: u64| {
        let user = n * 7919 % ROWS;
        format!("{} post {} {user} AT {}", ["UNLIKE", "LIKE"][n as usize % 2], user % 100, ROWS + n)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| success(import(&busy, "", &file)));
        let mut connection = busy.connect();
        for start in (0..10_000).step_by(100) {
            connection.each(start..start + 100, write);
        }
    });
    success(import(&calm, "", &file));
    calm.connect().each(0..10_000, write);
    // `created` depends on which came first, and the lists show all but that.
    for target in 0..100 {
        let likers = format!("LIKERS post {target} LIMIT 1000");
        assert_eq!(busy.ask(&likers), calm.ask(&likers));
    }
}

#[test]
fn importing_again_completes_what_a_kill_cut_short() {
    let (whole, file) = (Server::start(""), file());
    success(import(&whole, "", &file));
    for kills_server in [true, false] {
        let mut server = Server::start("");
        let mut command = server.tool_command("import -");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut importer = command.spawn().unwrap();
        let (front, back) = file.as_bytes().split_at(file.len() / 2);
        importer.stdin.as_ref().unwrap().write_all(front).unwrap();
        eventually("rows arrive", || server.ask("COUNTS post 1").at(0).int() > 0);
        if kills_server {
            server.restart("");
            importer.stdin.as_ref().unwrap().write_all(back).ok();
        } else {
            importer.kill().unwrap();
        }
        let message = failure(importer.wait_with_output().unwrap());
        assert_eq!(message.contains("it is safe to import again"), kills_server, "{message}");
        assert_ne!(digest(&server), digest(&whole));
        success(import(&server, "", &file));
        assert_eq!(digest(&server), digest(&whole));
    }
}

#[test]
fn rules_and_bans_do_not_hold_an_import_back() {
    let server = crate::access::with_config("[rules]\nuser_likes_per_minute = 2");
    server.ask("SETSTANDING bo banned");
    let rows: String = (0..10).map(|target| format!("{target},ann\n{target},bo\n")).collect();
    success(import(&server, "--kind post", format!("target,user\n{rows}")));
    assert_eq!(server.ask("FEED post bo 9").to_string(), "[[1, 1]]");
}
