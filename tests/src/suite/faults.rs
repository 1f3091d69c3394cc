//! Real processes on a machine that lets them down.
//!
//! The ignored tests need root or other programs; `tests/external.sh` runs them.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use plaudit_protocol::{Code, Value};
use rustix::process::{Resource, Rlimit, prlimit};

use crate::command_line::success;
use crate::crashes::fill_a_segment;
use crate::harness::{Server, Shape, eventually, now};

/// Likes until the disk is full, checks what goes on meanwhile, and frees room with `free`.
fn fill_up_and_recover(server: &mut Server, free: impl FnOnce(&Server)) {
    let (mut connection, mut likes) = (server.connect(), 0);
    for round in 0.. {
        let lines: Vec<_> = (0..200).map(|n| format!("LIKE post 1 {round}-{n:0>200}")).collect();
        let replies = connection.pipeline(&lines);
        likes += replies.iter().filter(|reply| matches!(reply, Value::Array(_))).count();
        if let Some(Value::Error(refusal)) = replies.last() {
            assert_eq!(refusal.code, Code::DiskFull);
            break;
        }
    }
    let lines: Vec<_> = (0..200).map(|n| format!("UNLIKE post 1 0-{n:0>200}")).collect();
    let lines = [
        &["MULTI".into()],
        &lines[..],
        &["COUNTS post 1".into(), "EXEC".into(), "COUNTS post 1".into()],
    ]
    .concat();
    let replies = connection.pipeline(&lines);
    assert!(replies[202].to_string().starts_with("(error) EXECABORT"), "{}", replies[202]);
    assert_eq!(replies[203].to_string(), format!("[{likes}]"));
    assert!(connection.ask("SNAPSHOT").to_string().starts_with("(error) DISKFULL"));

    free(server);
    eventually("writes resume", || matches!(connection.ask("LIKE post 1 later"), Value::Array(_)));
    assert_eq!(connection.ask("SNAPSHOT").text(), "OK");
    server.restart("");
    assert_eq!(server.ask("COUNTS post 1").to_string(), format!("[{}]", likes + 1));
    server.stop();
    success(server.tool("wal verify --dir data"));
}

#[test]
fn a_limit_on_file_size_is_a_full_disk_and_writes_resume_when_it_goes() {
    let mut server = Server::start("");
    let limit = |server: &Server, current| {
        prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };
    limit(&server, Some(1 << 20));
    fill_up_and_recover(&mut server, |server| limit(server, None));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_writes_serves_reads_and_resumes() {
    let mut server = Server::stopped();
    let home = server.home().to_owned();
    success(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=40m", "tmpfs"])
            .arg(&home)
            .output()
            .unwrap(),
    );
    std::fs::write(home.join("ballast"), vec![0; 32 << 20]).unwrap();
    server.restart("");
    fill_up_and_recover(&mut server, |_| std::fs::remove_file(home.join("ballast")).unwrap());
    success(Command::new("umount").arg(&home).output().unwrap());
}

#[test]
#[ignore = "needs strace"]
fn a_failed_fsync_stops_the_process_without_acknowledging() {
    let mut server = Server::start("");
    server.ask("LIKE post 1 first");
    server.stop();
    // Calls are counted per thread, and recovery makes fewer.
    let strace =
        "exec strace -f -o /dev/null -e trace=fdatasync -e inject=fdatasync:error=EIO:when=9";
    server.launch(server.serve_after(strace, "")).unwrap();
    let mut connection = server.connect();
    let mut like = |user| {
        connection.send(&[format!("LIKE post 1 {user}")]).ok().and_then(|()| connection.receive())
    };
    let replies: Vec<_> = (0..20).map_while(&mut like).collect();
    assert!(replies.len() < 9 && replies.iter().all(|reply| reply.at(2).int() == 1));
    assert!(!server.wait().success());
    server.restart("");
    assert!(server.ask("COUNTS post 1").at(0).int() > replies.len() as i64);
}

#[test]
#[ignore = "needs libfaketime"]
fn the_clock_may_step_an_hour_either_way() {
    let mut server = Server::stopped();
    let clock = server.home().join("clock");
    std::fs::write(&clock, "+0").unwrap();
    let script = "LD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketimeMT.so.1) exec";
    let mut command = server.serve_after(script, "--snapshot-interval 200ms");
    command
        .env("FAKETIME_TIMESTAMP_FILE", &clock)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    server.launch(command).unwrap();
    let first = server.ask("LIKE post 1 ann ID once");
    for hours in [1, -1] {
        std::fs::write(&clock, format!("{hours:+}h")).unwrap();
        server.ask(&format!("LIKE post {hours} bo"));
        let time = server.ask(&format!("RECORD post {hours} bo")).at(2).int();
        assert!((time - now() - hours * 3_600_000).abs() < 60_000);
        let replies = server.connect().pipeline(&[
            "UNLIKE post 1 ann",
            "LIKE post 1 ann",
            "LIKE post 1 ann ID once",
        ]);
        assert!(replies[0].at(2).int() == 1 && replies[1].at(2).int() == 1 && replies[2] == first);
        eventually("the timer takes a snapshot", || {
            server.info("snapshot_index") == server.info("log_index")
        });
    }
}

#[test]
fn short_of_file_descriptors_the_log_still_rotates_and_accept_does_not_spin() {
    let mut server = Server::stopped();
    server.launch(server.serve_after("ulimit -n 64; exec", "")).unwrap();
    let mut connection = server.connect();
    let crowd =
        || (0..100).map(|_| TcpStream::connect(&server.address).unwrap()).collect::<Vec<_>>();
    let first_crowd = crowd();
    assert_eq!(
        server.connect().receive().unwrap().to_string(),
        "(error) ERR max number of clients reached"
    );
    connection.each(0..20_000, |n| format!("LIKE post {n:0>250} {n:0>250}"));
    assert_eq!(connection.ask("SNAPSHOT").text(), "OK");
    assert_eq!(server.files("wal").len(), 2);

    // With none at all left, accepting fails.
    prlimit(Some(server.pid()), Resource::Nofile, Rlimit { current: Some(8), maximum: Some(64) })
        .unwrap();
    let second_crowd = crowd();
    std::thread::sleep(Duration::from_millis(500));
    assert!((1..30).contains(&server.log().matches("cannot accept").count()));
    prlimit(Some(server.pid()), Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) })
        .unwrap();
    drop((first_crowd, second_crowd));
    eventually("the crowd is gone", || {
        connection.ask("INFO").text().contains("connected_clients:1\r")
    });
}

#[test]
fn a_panic_on_any_thread_stops_the_process() {
    let mut server = Server::stopped();
    let mut command = server.serve_command("");
    command.env("TEST_PANIC_ON_FILE", "panic");
    server.launch(command).unwrap();
    server.ask("LIKE post 1 ann");
    std::fs::write(server.home().join("panic"), "").unwrap();
    assert!(!server.wait().success());
    server.restart("");
    assert_eq!(server.ask("COUNTS post 1").to_string(), "[1]");
}

#[test]
fn a_kill_during_recovery_is_harmless() {
    let mut server = Server::start("");
    fill_a_segment(&server, "a");
    let digest = server.ask("DIGEST");
    server.kill();
    for millis in (0..80).step_by(8) {
        let mut starting =
            server.serve_command("").stderr(std::process::Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(millis));
        starting.kill().unwrap();
        starting.wait().unwrap();
    }
    server.restart("");
    assert_eq!(server.ask("DIGEST"), digest);
}
