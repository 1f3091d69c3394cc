//! What an operator sees, and the files that ship for them.

use std::net::TcpListener;

use crate::docs::page;
use crate::harness::http::get;
use crate::harness::{Server, Shape, eventually};

#[test]
fn metrics_count_what_happened() {
    let server = Server::start("--http 127.0.0.1:0");
    server.connect().pipeline(&["LIKE post 1 ann", "LIKE post 1 bo", "NONSENSE", "SNAPSHOT"]);
    server.ask("FEED post ann 1");
    let metrics = get(&server.http_address(), "/metrics");
    for line in [
        "plaudit_commands_total{command=\"LIKE\"} 2\n",
        "plaudit_refusals_total{cause=\"ERR\"} 1\n",
        "plaudit_fsync_duration_seconds_count 1\n",
        "plaudit_write_duration_seconds_count 1\n",
        "plaudit_read_duration_seconds_count 1\n",
        "plaudit_events_total 2\n",
        "plaudit_snapshot_index 1\n",
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    assert!(metrics.contains("plaudit_write_duration_seconds_bucket{le=\"+Inf\"} 1\n"));
    let info = server.ask("INFO commandstats errorstats latency");
    let field = |name| info.text().lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert_eq!([field("cmdstat_like:"), field("errorstat_ERR:")], ["calls=2", "count=1"]);
    let syncs = field("fsync_duration_seconds:0.000025=");
    assert!(syncs.matches("=1,").count() == 1 && syncs.ends_with(",13.1072=0,inf=0"), "{syncs}");
    assert!(get(&server.http_address(), "/readyz").starts_with("HTTP/1.1 200"));
    assert!(get(&server.http_address(), "/other").starts_with("HTTP/1.1 404"));
}

#[test]
fn all_metrics_are_documented_and_the_alerts_name_real_ones() {
    // A group of one, since members have metrics of their own.
    let mut server = Server::start("");
    server.ask("LIKE post 1 bo");
    server.restart("--http 127.0.0.1:0 --node-id 1 --peers 1=127.0.0.1:7420");
    server.connect().pipeline(&["LIKE post 1 ann", "NONSENSE"]);
    let metrics = get(&server.http_address(), "/metrics");
    let docs = std::fs::read_to_string(page("docs/monitoring.md")).unwrap();
    for name in
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE plaudit_")?.split(' ').next())
    {
        assert!(docs.contains(&format!("`{name}")), "{name} is not documented");
    }
    let rules = std::fs::read_to_string(page("deploy/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    words
        .filter(|word| word.starts_with("plaudit_"))
        .for_each(|name| assert!(metrics.contains(name), "{name}"));
}

#[test]
fn while_loading_the_server_is_healthy_but_not_ready() {
    let mut server = Server::start("");
    server.stop();
    // Opening a pipe that nobody writes to holds up recovery for as long as we like.
    let snapshot = server.dir().join("snapshots/00000000000000000001.snap");
    assert!(std::process::Command::new("mkfifo").arg(snapshot).status().unwrap().success());
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [listen, http] = ports.map(|port| port.local_addr().unwrap().to_string());
    let mut loading =
        server.serve_command(&format!("--listen {listen} --http {http}")).spawn().unwrap();
    eventually("HTTP is up", || get(&http, "/healthz").starts_with("HTTP/1.1 200"));
    let (ready, metrics) = (get(&http, "/readyz"), get(&http, "/metrics"));
    server.address = listen;
    let replies = server.connect().pipeline(&["LIKE post 1 ann", "INFO"]);
    loading.kill().unwrap();
    loading.wait().unwrap();
    assert!(ready.starts_with("HTTP/1.1 503") && metrics.contains("plaudit_ready 0"));
    assert!(
        replies[0].to_string().starts_with("(error) LOADING")
            && replies[1].text().contains("loading:1")
    );
}

#[test]
fn logs_can_be_json() {
    let server = Server::start("--log-format json");
    let lines: Vec<serde_json::Value> =
        server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&lines[1]["message"], &lines[1]["entries"]), (&"data loaded".into(), &0.into()));
}

#[test]
fn the_example_config_has_every_setting_and_starts_a_server() {
    let example = std::fs::read_to_string(page("deploy/plaudit.toml")).unwrap();
    // With data, so that it can be a group of one.
    let mut server = Server::start("");
    server.ask("LIKE post 1 ann");
    let help = crate::command_line::success(server.tool("serve --help"));
    let docs = std::fs::read_to_string(page("docs/operations.md")).unwrap();
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    for key in flags.filter(|&flag| flag != "config").map(|flag| flag.replace('-', "_")) {
        assert!(
            example.contains(&format!("#{key} = ")) && docs.contains(&format!("`{key}`")),
            "{key}"
        );
    }
    // Settings are the comments without a space.
    let settings = example
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|line| !line.starts_with([' ', 't']));
    std::fs::write(server.home().join("plaudit.toml"), settings.collect::<Vec<_>>().join("\n"))
        .unwrap();
    server.restart("--config plaudit.toml");
    assert_eq!(server.ask("AUTH web change-me-too").text(), "OK");
}
