//! The bundled client when the network and the server let it down.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use plaudit_client::{BumpOptions, Client, Code, Error, Options};
use rustix::process::Signal;

use crate::harness::{Proxy, Server};

/// One task's writes, on kinds of its own. Every reply must be what the writes before it imply.
async fn write_and_check(client: Client, task: u64, writes: usize) {
    let mut random = fastrand::Rng::with_seed(task);
    let [post, plays, video] = ["post", "plays", "video"].map(|kind| format!("{kind}{task}"));
    let (mut likers, mut counters, mut views) = (HashSet::new(), HashMap::new(), 0);
    for _ in 0..writes / 250 {
        let mut checks: Vec<BoxFuture<'_, ()>> = Vec::new();
        for _ in 0..250 {
            let id = random.u64(..5);
            let check = match random.u8(..5) {
                0 | 1 => {
                    let liked = random.bool();
                    let changed = if liked { likers.insert(id) } else { likers.remove(&id) };
                    let (call, count) =
                        (client.vote(&post, 1, id, liked, Default::default()), likers.len() as u64);
                    call.map(move |vote| {
                        assert_eq!(vote.map(|v| (v.count, v.changed)).unwrap(), (count, changed))
                    })
                    .boxed()
                }
                2 | 3 => {
                    let (by, value) = (random.i64(-3..4), counters.entry(id).or_insert(0));
                    let expected =
                        Some(*value + by).filter(|&new| new >= 0).inspect(|&new| *value = new);
                    let call = client.bump_with(
                        &plays,
                        id,
                        by,
                        BumpOptions { floor: Some(0), token: None },
                    );
                    let check = move |reply| match reply {
                        Err(Error::Refused(refusal)) => {
                            assert_eq!((refusal.code, expected), (Code::Range, None))
                        }
                        other => assert_eq!(Some(other.unwrap()), expected),
                    };
                    call.map(check).boxed()
                }
                _ => {
                    views += 1;
                    client
                        .view(&video, 1, id)
                        .map(move |reply| assert_eq!(reply.unwrap().views, views))
                        .boxed()
                }
            };
            // A call that is dropped still takes effect, and shifts no other's reply.
            checks.extend((random.u8(..20) > 0).then_some(check));
        }
        futures_util::future::join_all(checks).await;
    }
    assert_eq!(client.counts(&plays, 0..5).await.unwrap(), [0, 1, 2, 3, 4].map(|id| counters[&id]));
    assert_eq!(
        client.is_liker(&post, 1, 0..5).await.unwrap(),
        [0, 1, 2, 3, 4].map(|id| likers.contains(&id))
    );
    assert_eq!(client.counts(&video, [1]).await.unwrap(), [views]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_writes_through_faults_and_restarts_take_effect_once_and_in_order() {
    let mut server = Server::start("");
    let (proxy, mut options) = (Proxy::start(&server.address, 1), Options::default());
    options.timeout = Duration::from_secs(18);
    let client = loop {
        if let Ok(client) = Client::connect_with(&proxy.address, options.clone()).await {
            break client;
        }
    };
    let tasks: Vec<_> =
        (0..4).map(|task| tokio::spawn(write_and_check(client.clone(), task, 25_000))).collect();
    let mut restarts = 0;
    while !tasks.iter().all(|task| task.is_finished()) {
        std::thread::sleep(Duration::from_millis(10));
        if proxy.connections.load(Relaxed) > 6 * (restarts + 1) {
            if restarts % 2 == 0 {
                server.ask("SNAPSHOT");
            }
            restarts += 1;
            server.restart(&format!("--shards {}", 1 + restarts % 3));
            *proxy.upstream.lock().unwrap() = server.address.clone();
        }
    }
    futures_util::future::try_join_all(tasks).await.unwrap();
    println!("{} connections, {restarts} restarts", proxy.connections.load(Relaxed));
    assert!(restarts >= 3);
}

#[tokio::test]
async fn a_timeout_says_whether_the_write_may_have_happened() {
    let (mut server, mut options) = (Server::start(""), Options::default());
    options.timeout = Duration::from_millis(600);
    let client = Client::connect_with(&server.address, options).await.unwrap();
    server.signal(Signal::STOP);
    assert!(client.bump("plays", 1, 1).await.unwrap_err().may_have_happened());
    server.kill();
    client.ping().await.unwrap_err();
    let error = client.bump("plays", 1, 10).await.unwrap_err();
    assert!(!error.may_have_happened() && error.to_string().contains("cannot connect"), "{error}");

    server.restart(&format!("--listen {}", server.address));
    while client.ping().await.is_err() {}
    assert_eq!(client.bump("plays", 1, 100).await.unwrap(), 100);
}

#[test]
fn no_call_outlives_its_runtime_unanswered_or_its_blocking_client_unsent() {
    let server = Server::start("");
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let orphan = runtime().block_on(Client::connect(&server.address)).unwrap();
    assert!(matches!(runtime().block_on(orphan.ping()), Err(Error::NotSent(_))));

    let client = plaudit_client::blocking::Client::connect(&server.address).unwrap();
    assert!(matches!(
        client.wait(client.request(&plaudit_client::Request::Multi {})),
        Err(Error::NotSent(_))
    ));
    (0..50_000).for_each(|_| drop(client.bump("plays", 1, 1)));
    drop(client);
    crate::harness::eventually("the bumps arrive", || {
        server.ask("COUNTS plays 1").to_string() == "[50000]"
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn buffered_bumps_wait_out_an_outage() {
    let (mut server, mut options) = (Server::start(""), Options::default());
    options.timeout = Duration::from_millis(300);
    let client = Client::connect_with(&server.address, options).await.unwrap();
    server.kill();
    client.ping().await.unwrap_err();
    let buffer = plaudit_client::BumpBuffer::new(&client, Duration::from_millis(10));
    buffer.bump("plays", 1, 5);
    tokio::time::sleep(Duration::from_millis(800)).await;
    server.restart(&format!("--listen {}", server.address));
    crate::harness::eventually("the bump arrives", || {
        server.ask("COUNTS plays 1").to_string() == "[5]"
    });
}
