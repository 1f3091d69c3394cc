//! Many connections at once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plaudit_protocol::Value;

use crate::harness::{Connection, DIALECTS, Server, Shape};

/// Runs `work` on `count` connections at once, and joins what they give.
fn at_once(
    server: &Server,
    count: u64,
    work: impl Fn(u64, &mut Connection) -> Vec<Value> + Sync,
) -> Vec<Value> {
    let (address, work) = (&server.address, &work);
    std::thread::scope(|scope| {
        let spawn = |number: u64| {
            let mut connection = Connection::open(address, DIALECTS[number as usize % 3]);
            scope.spawn(move || work(number, &mut connection))
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn users_liking_one_target_get_each_count_once() {
    for shards in [1, 4] {
        let server = Server::start(&format!("--shards {shards}"));
        let replies = at_once(&server, 16, |number, connection| {
            let round =
                |round| connection.each(0..500, |n| format!("LIKE post 1 {number}-{round}-{n}"));
            (0..4).flat_map(round).collect()
        });
        let mut counts: Vec<_> = replies.iter().map(|reply| reply.at(0).int()).collect();
        counts.sort_unstable();
        assert!(counts.into_iter().eq(1..=32_000));
    }
}

#[test]
fn identical_writes_at_once_take_effect_once() {
    let server = Server::start("");
    server.ask("LIKE post 1 bo");
    for (line, count, events) in [("LIKE post 1 ann", 2, 2), ("UNLIKE post 1 ann", 1, 3)] {
        let replies = at_once(&server, 32, |_, connection| vec![connection.ask(line)]);
        assert!(replies.iter().all(|reply| reply.at(0).int() == count));
        assert_eq!(replies.iter().map(|reply| reply.at(2).int()).sum::<i64>(), 1);
        assert_eq!(server.info("events_total"), events);
    }
}

#[test]
fn no_reader_sees_half_a_transaction() {
    let (server, done) = (Server::start("--shards 3"), AtomicBool::new(false));
    at_once(&server, 3, |number, connection| {
        if number == 0 {
            for user in 0..300 {
                let [first, second] = ["a", "b"].map(|target| format!("LIKE post {target} {user}"));
                connection.pipeline(&["MULTI", &first, "PING", &second, "EXEC"]);
            }
            done.store(true, Relaxed);
        }
        while !done.load(Relaxed) {
            let counts = connection.ask("COUNTS post a b");
            assert_eq!(counts.at(0), counts.at(1));
        }
        Vec::new()
    });
}

#[test]
fn a_walk_gives_each_unchanged_item_once_across_writes_restarts_and_shard_counts() {
    let mut server = Server::start("--shards 1");
    server.connect().each(0..9_000, |user| format!("LIKE post 1 {user} AT {}", user % 3));
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for page_number in 0.. {
        let page = server.ask(&format!("LIKERS post 1 LIMIT 1000 CURSOR {cursor}"));
        for user in
            page.at(2).items().iter().filter_map(|item| item.at(0).text().parse::<u32>().ok())
        {
            assert!(seen.insert(user));
        }
        let Value::Text(next) = page.at(1) else { break };
        cursor = next.clone();
        let command = if page_number % 3 == 2 { "UNLIKE" } else { "LIKE" };
        server
            .connect()
            .each(0..300, |n| format!("{command} post 1 new{n} AT {}", (n + page_number) % 4));
        if page_number % 2 == 0 {
            server.ask("SNAPSHOT");
        }
        server.restart(&format!("--shards {}", 1 + page_number % 5));
    }
    assert!(seen.into_iter().eq(0..9_000));
}
