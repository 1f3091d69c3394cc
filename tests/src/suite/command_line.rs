//! The program's flags, files and output.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::harness::{Server, Shape};

#[track_caller]
pub fn success(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn failure(output: Output) -> String {
    assert!(!output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn cli_sends_one_command() {
    let server = Server::start("");
    assert_eq!(success(server.tool("cli like post 42 ann AT 5")), "[1, 1, 1]\n");
    assert_eq!(success(server.tool("cli USERLIKES post ann")), "[1, nil, [[\"42\", 5]]]\n");
    assert!(success(server.tool("cli help feed")).starts_with("FEED kind user [target ...]\n"));
    assert!(failure(server.tool("cli LIKE post 42 ann AT -5")).contains("AT time must be"));
}

#[test]
fn cli_reads_a_script_and_a_bad_line_drops_its_transaction() {
    let server = Server::start("");
    let mut command = server.tool_command("cli");
    let mut cli = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let script =
        "LIKE post 'a b' ann\n\nMULTI\nLIKE post 'a b' bo\nLIKE\nEXEC\nCOUNTS post \"a b\"\n";
    cli.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let output = cli.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"[1, 1, 1]\nOK\nQUEUED\n[1]\n");
    assert!(failure(output).contains("EXECABORT"));
}

#[test]
fn bench_makes_the_same_likes_over_both_protocols() {
    let server = Server::start("");
    for protocol in ["resp", "binary"] {
        let shape = format!("--requests 5000 --protocol {protocol} --kind {protocol} --ids uuids");
        for work in ["like --unlikes 0.3 --reads 0.1", "feed", "userlikes", "likers", "viral"] {
            assert!(
                success(server.tool(&format!("bench {work} {shape}")))
                    .starts_with("5000 requests in")
            );
        }
    }
    let kinds = server.ask("KINDS");
    assert_eq!(kinds.at(0).items()[1..], kinds.at(1).items()[1..]);
    assert!(kinds.at(0).at(3).int() > 6_000);
}

#[test]
fn completions_name_the_subcommands_and_their_flags() {
    let server = Server::stopped();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = success(server.tool(&format!("completions {shell}")));
        assert!(script.contains("replay") && script.contains("until-index"), "{shell}");
    }
    assert!(failure(server.tool("completions csh")).contains("possible values"));
}

#[test]
fn bash_completes_a_flag() {
    let script = success(Server::stopped().tool("completions bash"))
        + "COMP_WORDS=(plaudit serve --max-m) COMP_CWORD=2
           _plaudit plaudit --max-m serve
           echo \"${COMPREPLY[@]}\"";
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(script.as_bytes()).unwrap();
    assert_eq!(success(Command::new("bash").arg(file.path()).output().unwrap()), "--max-memory\n");
}

#[test]
fn a_flag_wins_over_the_environment_and_that_over_the_file() {
    let mut server = Server::stopped();
    let file =
        "shards = 3\nmax_tokens = 5\nsnapshot_log_size = \"1MiB\"\nsnapshot_interval = \"2m\"\n";
    std::fs::write(server.home().join("plaudit.toml"), file).unwrap();
    let mut command = server.serve_command("--config plaudit.toml --shards 5");
    command.env("PLAUDIT_SHARDS", "4").env("PLAUDIT_MAX_TOKENS", "6");
    server.launch(command).unwrap();
    let expected =
        r#"["save", "120 1", "shards", "5", "snapshot-log-size", "1048576", "max-tokens", "6"]"#;
    assert_eq!(server.ask("CONFIG GET s* max-tokens").to_string(), expected);
}

#[test]
fn a_bad_config_file_is_refused_with_its_line() {
    let mut server = Server::stopped();
    for bad in ["shard = 3", "shards = 0", "[kinds.'a b']", "snapshot_interval = \"soon\""] {
        std::fs::write(server.home().join("plaudit.toml"), format!("# Settings\n{bad}\n")).unwrap();
        let log = server.refusal("--config plaudit.toml");
        assert!(log.contains("plaudit.toml") && log.contains("line 2"), "{log}");
    }
}

#[test]
fn a_flag_after_the_command_is_not_sent_as_an_id() {
    let server = Server::start("");
    let message = failure(server.tool(&format!("cli COUNTS post 1 --addr {}", server.address)));
    assert!(message.contains("--addr must come before the command"), "{message}");
    assert_eq!(success(server.tool("cli COUNTS post -1 --x")), "[0, 0]\n");
    assert!(failure(server.tool("cli --addr localhost PING")).contains("a host and a port"));
}
