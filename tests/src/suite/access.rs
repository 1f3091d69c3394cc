//! Passwords, roles and TLS.

use std::os::unix::fs::PermissionsExt;

use plaudit_protocol::Dialect;

use crate::command_line::{failure, success};
use crate::harness::{Connection, Server};

const USERS: &str = r#"
password = "hunter-admin"
[users.feed]
password = "hunter-read"
role = "read"
[users.web]
password = "hunter-write"
role = "write"
"#;

pub fn with_config(config: &str) -> Server {
    let mut server = Server::stopped();
    std::fs::write(server.home().join("plaudit.toml"), config).unwrap();
    server.restart("--config plaudit.toml");
    server
}

/// A server with TLS and a password, and its certificate in `cert.pem`.
pub fn with_tls() -> Server {
    let mut server = Server::stopped();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(server.home().join("cert.pem"), made.cert.pem()).unwrap();
    std::fs::write(server.home().join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    let mut command =
        server.serve_command("--tls-cert cert.pem --tls-key key.pem --http 127.0.0.1:0");
    command.env("PLAUDIT_PASSWORD", "secret");
    server.launch(command).unwrap();
    server
}

#[test]
fn each_role_may_do_its_part_and_no_secret_is_shown() {
    let server = with_config(USERS);
    let steps = [
        ("PING", "(error) NOAUTH"),
        ("COUNTS post 1", "(error) NOAUTH"),
        ("INFO", "(error) NOAUTH"),
        ("HELLO 3", "(error) NOAUTH"),
        ("AUTH hunter-read", "(error) WRONGPASS"),
        ("AUTH nobody hunter-read", "(error) WRONGPASS"),
        ("AUTH feed hunter-read extra-hunter", "(error) ERR"),
        ("HELLO 3 AUTH feed hunter-read", "[\"server\""),
        ("COUNTS post 1", "[0]"),
        ("LIKE post 1 ann", "(error) NOPERM the read role may not run LIKE"),
        ("MULTI", "\"OK\""),
        ("LIKE post 1 ann", "(error) NOPERM"),
        ("EXEC", "(error) EXECABORT"),
        ("AUTH web hunter-write", "\"OK\""),
        ("LIKE post 2 ann", "[1, 1,"),
        ("SNAPSHOT", "(error) NOPERM"),
        ("BACKUP", "(error) NOPERM"),
        ("AUTH hunter-admin", "\"OK\""),
        ("SNAPSHOT", "\"OK\""),
        ("CONFIG GET *", "["),
        ("INFO", "\"# Server"),
    ];
    for dialect in [Dialect::Resp2, Dialect::Binary] {
        let replies =
            Connection::open(&server.address, dialect).pipeline(&steps.map(|(line, _)| line));
        for (reply, (line, expected)) in replies.iter().map(ToString::to_string).zip(steps) {
            assert!(reply.starts_with(expected) && !reply.contains("hunter"), "{line}: {reply}");
        }
    }
    assert!(!server.log().contains("hunter"));
}

#[test]
fn a_mistake_in_the_config_file_does_not_show_the_password() {
    let mut server = Server::stopped();
    for bad in [
        "password = 7654321",
        "password = \"7654321",
        "pasword = \"7654321\"",
        "password = x7654321",
        "users = \"7654321\"",
        "[users]\nweb = \"7654321\"",
    ] {
        std::fs::write(server.home().join("plaudit.toml"), bad).unwrap();
        let log = server.refusal("--config plaudit.toml");
        assert!(log.contains("plaudit.toml, line ") && !log.contains("7654321"), "{log}");
    }
}

#[test]
fn any_address_but_loopback_needs_a_password_or_an_opt_out() {
    let mut server = Server::stopped();
    for flags in ["--listen 0.0.0.0:0", "--http 0.0.0.0:0"] {
        assert!(server.refusal(flags).contains("--allow-no-password"));
        server.restart(&format!("{flags} --allow-no-password"));
        let mut command = server.serve_command(flags);
        command.env("PLAUDIT_PASSWORD", "secret");
        server.launch(command).unwrap();
    }
}

#[test]
fn tls_carries_both_protocols_and_checks_the_server() {
    let (server, other) = (with_tls(), with_tls());
    let run = |arguments: &str| {
        server.tool_command(arguments).env("PLAUDIT_PASSWORD", "secret").output().unwrap()
    };
    for protocol in ["resp", "binary"] {
        success(run(&format!(
            "bench viral --requests 9000 --tls-ca cert.pem --protocol {protocol} --kind {protocol}"
        )));
    }
    assert_eq!(success(run("cli --tls-ca cert.pem KINDS")).matches("9000").count(), 2);
    failure(run("cli PING"));
    let stranger = other.home().join("cert.pem");
    assert!(
        failure(run(&format!("cli --tls-ca {} PING", stranger.display()))).contains("certificate")
    );
}

#[test]
fn the_data_directory_is_private() {
    let mut server = Server::stopped();
    std::fs::create_dir(server.dir()).unwrap();
    server.restart("");
    server.connect().pipeline(&["LIKE post 1 ann", "SNAPSHOT"]);
    let inside = ["", "wal", "snapshots", "events"]
        .into_iter()
        .flat_map(|subdirectory| server.files(subdirectory));
    for path in inside.chain([server.dir()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}
