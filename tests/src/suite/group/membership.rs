//! How nodes come and go, and who is kept out.

use std::time::Duration;

use plaudit_protocol::Value;

use super::rig::Group;
use crate::command_line::{failure, success};
use crate::harness::{Shape, eventually, integers, meanwhile};

/// So that a node that was away needs a snapshot.
const SHORT_LOG: &str = "--replay-size 0";

fn like_many(group: &Group, node: u8, users: std::ops::Range<u64>) {
    group[node].connect().each(users, |user| format!("LIKE post {} {user}", user % 97));
}

/// Leaves every running node without the start of its log.
fn trim_logs(group: &Group, nodes: &[u8]) {
    for &node in nodes {
        let purged = || std::fs::read_to_string(group[node].dir().join("member.json")).unwrap();
        eventually("the log is trimmed", || {
            group[node].connect().pipeline(&["BUMP ticks 1", "SNAPSHOT"]);
            std::thread::sleep(Duration::from_millis(200));
            !purged().contains(r#""purged":[0,0,0]"#)
        });
    }
}

#[track_caller]
fn assert_one_history(group: &Group, nodes: [u8; 2], at_least: usize) {
    let [first, second] = nodes.map(|node| group[node].connect().events(""));
    assert!(first.len() >= at_least && first == second);
}

#[test]
fn nodes_are_added_under_load_and_removed_and_leadership_moves() {
    let mut group = Group::start(3, SHORT_LOG);
    like_many(&group, 1, 0..30_000);
    trim_logs(&group, &[1, 2, 3]);
    group.provide(4);
    group.restart(4);
    eventually("it says what it waits for", || group[4].log().contains("plaudit cluster add"));
    let mut users = (30_000..).step_by(200);
    let write = || users.next().into_iter().for_each(|user| like_many(&group, 2, user..user + 200));
    meanwhile(write, || {
        let status = success(group[3].tool(&format!("cluster add 4={}", group.address(4))));
        assert_eq!(status.matches("follower").count(), 3, "{status}");
    });
    assert!(group[4].log().contains("snapshot installed"));
    group.await_agreement();
    assert_one_history(&group, [1, 4], 30_000);

    success(group[1].tool("cluster transfer 4"));
    assert_eq!(group.leader(), 4);
    assert!(failure(group[1].tool("cluster remove 9")).contains("no node 9"));
    assert!(failure(group[1].tool("cluster transfer 9")).contains("no such"));
    group.kill(1);
    success(group[2].tool("cluster remove 1"));
    group.await_voters(&[2, 3, 4]);
    group.restart(4);
    group.kill(2);
    assert_eq!(group[3].ask("BUMP stock 1").int(), 1);
}

#[test]
fn the_leader_can_be_removed() {
    let mut group = Group::start(3, "");
    let leader = group.leader();
    success(group[leader].tool(&format!("cluster remove {leader}")));
    let staying = group.others(leader);
    assert_eq!(group[staying[0]].ask("BUMP stock 1").int(), 1);
    eventually("it no longer answers", || {
        matches!(group[leader].ask("COUNTS stock 1"), Value::Error(_))
    });
    group.stop(leader);
    group.await_voters(&staying);
    let follower = group.others(group.leader()).into_iter().find(|&node| node != leader).unwrap();
    success(group[group.leader()].tool(&format!("cluster remove {follower}")));
    eventually("it says so", || group[follower].log().contains("has been removed"));
}

#[test]
fn a_node_that_is_far_behind_catches_up_from_a_snapshot_and_restarts() {
    let mut group = Group::start(3, SHORT_LOG);
    let (leader, late) = (group.leader(), group.follower());
    like_many(&group, late, 0..5_000);
    group.kill(late);
    like_many(&group, leader, 5_000..25_000);
    trim_logs(&group, &group.others(late));
    for is_first_start in [true, false] {
        group.restart(late);
        group.await_agreement();
        assert_eq!(group[late].log().contains("snapshot installed"), is_first_start);
        assert_one_history(&group, [leader, late], 25_000);
        group[late].ask("BUMP stock 1");
    }
    group.stop(late);
    success(group[late].tool("wal verify --dir data"));
}

#[test]
fn a_lone_servers_directory_becomes_the_first_member() {
    let mut group = Group::stopped(3, "");
    group[2].restart("");
    like_many(&group, 2, 0..2_000);
    group[2].ask("SNAPSHOT");
    like_many(&group, 2, 2_000..3_000);
    let (digest, events) = (group[2].ask("DIGEST").to_string(), group[2].connect().events(""));
    group.start_all();
    assert_eq!(group.await_agreement(), digest);
    group.stop(2);
    assert_eq!(group[3].connect().events(""), events);

    assert!(group[2].refusal("").contains("--node-id"));
    success(group[2].tool("wal replay --dir data --into alone"));
    let alone = group[2].tool_command("serve --dir alone --listen 127.0.0.1:0 --http off");
    group[2].launch(alone).unwrap();
    assert_eq!(group[2].ask("DIGEST").to_string(), digest);
    assert_eq!(group[2].ask("BUMP stock 1").int(), 1);
}

#[test]
fn a_node_that_lost_its_disk_has_no_vote_until_it_has_the_data_again() {
    let mut group = Group::start(3, "");
    let leader = group.leader();
    let (wiped, late) = (group.others(leader)[0], group.others(leader)[1]);
    group.kill(late);
    assert_eq!(group[leader].ask("LIKE post 1 ann"), integers([1, 1, 1]));
    // Only the leader has the like now, and the other two must not go on without it.
    group.kill(leader);
    group.wipe(wiped);
    [wiped, late].into_iter().for_each(|node| group.restart(node));
    assert!(group[late].ask("COUNTS post 1").to_string().starts_with("(error) TRYAGAIN"));

    group.restart(leader);
    group.await_agreement();
    group.await_voters(&[1, 2, 3]);
    group.kill(leader);
    assert_eq!(group[wiped].ask("COUNTS post 1"), integers([1]));
}

#[test]
fn a_node_of_another_group_is_kept_out() {
    let (mut group, mut other) = (Group::start(3, ""), Group::start(3, ""));
    other[3].connect().each(0..50, |user| format!("LIKE post 1 {user}"));
    other.stop(3);
    group[1].ask("LIKE post 1 ann");
    group.wipe(3);
    let digest = group.await_agreement();
    std::fs::rename(other[3].dir(), group[3].dir()).unwrap();
    // So that it does not find its own group again.
    drop(other);
    group.restart(3);
    assert!(matches!(group[3].ask("LIKE post 1 bo"), Value::Error(_)));
    let refusal = failure(group[1].tool(&format!("cluster add 3={}", group.address(3))));
    assert!(refusal.contains("empty directory"), "{refusal}");
    group.kill(3);
    assert_eq!(group.await_agreement(), digest);
}

#[test]
fn peers_use_tls_and_need_the_secret() {
    let mut group = Group::stopped(3, "--tls-cert cert.pem --tls-key key.pem");
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let start = |group: &mut Group, node: u8, secret: &str| {
        std::fs::write(group[node].home().join("cert.pem"), made.cert.pem()).unwrap();
        std::fs::write(group[node].home().join("key.pem"), made.signing_key.serialize_pem())
            .unwrap();
        let mut command = group.command(node);
        command.env("PLAUDIT_CLUSTER_SECRET", secret);
        group.launch(node, command);
    };
    [(1, "ours"), (2, "ours"), (3, "theirs")]
        .into_iter()
        .for_each(|(node, secret)| start(&mut group, node, secret));
    eventually("the cause is logged", || {
        group[1].log().contains("secret or password is not this node's")
    });
    start(&mut group, 3, "ours");
    eventually("all are ready", || (1..=3).all(|node| group[node].log().contains("ready")));
    for node in 1..=3 {
        assert_eq!(
            success(group[node].tool("cli --tls-ca cert.pem BUMP stock 1")).trim(),
            node.to_string()
        );
    }
    assert!(!group[1].log().contains("ours"));
}

#[test]
fn an_empty_node_that_lists_only_itself_founds_nothing() {
    let mut group = Group::stopped(1, "");
    group.restart(1);
    eventually("it says why", || group[1].log().contains("lists no other node"));
    assert!(matches!(group[1].ask("LIKE post 1 ann"), Value::Error(_)));
}

#[test]
fn nodes_can_share_an_archive() {
    let mut group = Group::stopped(3, "");
    let archive = group[1].home().join("archive");
    group.flags = format!("--history-archive {} --history-archive-after 1s", archive.display());
    group.start_all();
    like_many(&group, 1, 0..4_000);
    eventually("each node has archived", || {
        let shelves = std::fs::read_dir(&archive).unwrap().map(|shelf| shelf.unwrap().path());
        shelves.filter(|shelf| shelf.read_dir().unwrap().next().is_some()).count() == 3
    });
    group.start_all();
    assert_one_history(&group, [1, 3], 4_000);
}
