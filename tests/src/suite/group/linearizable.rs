//! Callers' histories under kills, pauses and partitions, put to a linearizability checker.
//!
//! `FAULTS` and `SEED` in the environment make a longer or another run.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use plaudit_client::Options;
use plaudit_client::blocking::Client;
use plaudit_protocol::Value;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use rustix::process::Signal;

use super::gate::Cut;
use super::rig::Group;
use crate::harness::{eventually, meanwhile};

/// Callers move on to the next target after so many calls, which keeps the search short.
const CALLS_PER_TARGET: u64 = 100;
const USERS: u8 = 4;

#[derive(Clone, Copy, Debug)]
enum Ask {
    Vote { user: u8, liked: bool },
    Feed { user: u8 },
    Bump(i64),
    Count,
}

#[derive(Clone, Debug)]
struct Call {
    target: u64,
    ask: Ask,
    /// `None` if the outcome is unknown.
    reply: Option<Vec<i64>>,
}

/// One target's likers as bits, and its counter.
#[derive(Clone, Debug)]
struct Target;

impl Model for Target {
    type State = (u8, i64);
    type Op = Call;
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for call in history {
            let is_on_counter = matches!(call.op.ask, Ask::Bump(_) | Ask::Count);
            parts.entry((call.op.target, is_on_counter)).or_default().push(call.clone());
        }
        parts.into_values().collect()
    }

    fn init() -> (u8, i64) {
        (0, 0)
    }

    fn step(&(likers, value): &(u8, i64), call: &Call) -> (bool, (u8, i64)) {
        let (expected, next) = match call.ask {
            Ask::Vote { user, liked } => {
                let next = likers & !(1 << user) | u8::from(liked) << user;
                (
                    vec![next.count_ones().into(), liked.into(), (next != likers).into()],
                    (next, value),
                )
            }
            Ask::Feed { user } => {
                (vec![likers.count_ones().into(), (likers >> user & 1).into()], (likers, value))
            }
            Ask::Bump(by) => (vec![value + by], (likers, value + by)),
            Ask::Count => (vec![value], (likers, value)),
        };
        (call.reply.as_ref().is_none_or(|reply| *reply == expected), next)
    }
}

fn check(history: &[Operation<Target>]) -> CheckResult {
    check_operations_timeout(history, Duration::from_secs(300))
}

struct History {
    started: Instant,
    made: AtomicU64,
    calls: Mutex<Vec<Operation<Target>>>,
}

impl History {
    /// Says whether the call was answered. One that was refused is left out, so it must have no effect.
    fn call(&self, client: &Client, target: u64, ask: Ask) -> bool {
        let now = || self.started.elapsed().as_nanos() as i64;
        let call_time = now();
        let outcome = client.wait(async {
            Ok::<Vec<i64>, plaudit_client::Error>(match ask {
                Ask::Vote { user, liked } => {
                    let user = u64::from(user);
                    let vote = if liked {
                        client.like("post", target, user)
                    } else {
                        client.unlike("post", target, user)
                    }
                    .await?;
                    vec![vote.count as i64, vote.liked.into(), vote.changed.into()]
                }
                Ask::Feed { user } => {
                    let item = client.feed("post", u64::from(user), [target]).await?[0];
                    vec![item.count as i64, item.liked.into()]
                }
                Ask::Bump(by) => vec![client.bump("stock", target, by).await?],
                Ask::Count => client.counts("stock", [target]).await?,
            })
        });
        let is_write = matches!(ask, Ask::Vote { .. } | Ask::Bump(_));
        let return_time = match &outcome {
            Ok(_) => now(),
            // It may take effect at any later time, or after everything, which is never.
            Err(error) if is_write && error.may_have_happened() => i64::MAX,
            Err(_) => return false,
        };
        let op = Call { target, ask, reply: outcome.ok() };
        self.calls.lock().unwrap().push(Operation {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
        return_time < i64::MAX
    }

    /// A caller of one node never sends a call twice; a caller of all of them does.
    fn caller(&self, addresses: String, mut random: Rng) -> impl FnMut() + Send {
        let (mut options, mut client) = (Options::default(), None);
        (options.reconnect, options.timeout) = (addresses.contains(','), Duration::from_secs(3));
        move || {
            client =
                client.take().or_else(|| Client::connect_with(&addresses, options.clone()).ok());
            let user = random.u8(..USERS);
            let asks = [
                Ask::Vote { user, liked: random.bool() },
                Ask::Feed { user },
                Ask::Bump(random.i64(1..1 << 30)),
                Ask::Count,
            ];
            client.take_if(|client| {
                let target = self.made.fetch_add(1, Relaxed) / CALLS_PER_TARGET;
                !self.call(client, target, random.choice(asks).unwrap())
            });
        }
    }
}

/// Does harm, lets it last for a while, and undoes it.
fn fault(group: &mut Group, random: &mut Rng) {
    let (all, leader) = (group.all(), group.leader());
    let node = if random.bool() { leader } else { random.choice(&all).copied().unwrap() };
    let (others, lasts) = (group.others(node), Duration::from_millis(random.u64(200..2_500)));
    let to_others = |cut: fn(u8, u8) -> Cut| others.iter().map(move |&other| cut(node, other));
    let (mut killed, kind) = (Vec::new(), random.u8(..13));
    match kind {
        0 | 1 => killed.push(node),
        2 => killed.extend(if random.bool() { all } else { vec![node, others[0]] }),
        3 | 4 => group[node].signal(Signal::STOP),
        5 | 6 => group.isolate(node),
        7 => group.network.set(to_others(Cut::Bytes)),
        8 => group.network.set(to_others(|node, other| Cut::Bytes(other, node))),
        9 => group.network.set(to_others(Cut::Calls)),
        10 => group.network.set(to_others(Cut::Bytes).take(1)),
        11 => {
            group.wipe(node);
            killed.push(node);
        }
        _ => {
            group.stop(node);
            killed.push(node);
        }
    }
    killed.iter().for_each(|&node| group.kill(node));
    std::thread::sleep(lasts);
    killed.into_iter().for_each(|node| group.restart(node));
    group[node].signal(Signal::CONT);
    group.network.set([]);
    if kind == 11 {
        // Or the next fault could take a second copy of the same writes.
        eventually("the node has the data again", || {
            !matches!(group[node].ask("KINDS"), Value::Error(_))
        });
        group.await_voters(&group.all());
    }
    std::thread::sleep(Duration::from_millis(random.u64(..500)));
}

fn run(size: u8) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (faults, mut random) =
        (setting("FAULTS", 6), Rng::with_seed(setting("SEED", 0) + u64::from(size)));
    // Nodes that were away for a second or two need a snapshot.
    let mut group = Group::start(size, "--snapshot-interval 1s --replay-size 0");
    let history = History { started: Instant::now(), made: 0.into(), calls: Mutex::default() };
    let mut addresses: Vec<_> = (1..=size).map(|node| group.address(node).to_owned()).collect();
    addresses.extend([addresses.clone(), vec![group.addresses(); 2]].concat());
    let callers: Vec<_> =
        addresses.into_iter().map(|address| history.caller(address, random.fork())).collect();
    let harm: Box<dyn FnOnce()> =
        Box::new(|| (0..faults).for_each(|_| fault(&mut group, &mut random)));
    callers.into_iter().fold(harm, |work, caller| Box::new(|| meanwhile(caller, work)))();

    // A write that was acknowledged and lost would contradict these.
    let client = group.client();
    for target in 0..=history.made.load(Relaxed) / CALLS_PER_TARGET {
        for ask in (0..USERS).map(|user| Ask::Feed { user }).chain([Ask::Count]) {
            eventually("a read is answered", || history.call(&client, target, ask));
        }
    }
    group.await_agreement();
    let mut calls = history.calls.into_inner().unwrap();
    let unknown = calls.iter().filter(|call| call.op.reply.is_none()).count();
    println!(
        "{size} nodes, {faults} faults, {} calls, {unknown} with an unknown outcome",
        calls.len()
    );
    assert!(calls.len() as u64 > 20 * faults);
    assert_eq!(check(&calls), CheckResult::Ok);

    // The same history, had the group lost one bump.
    let bump = |call: &Operation<Target>| match call.op {
        Call { target, ask: Ask::Bump(by), reply: Some(_) } => Some((target, by)),
        _ => None,
    };
    let (target, by) = calls.iter().find_map(bump).unwrap();
    calls.retain(|call| call.op.target == target);
    calls.last_mut().unwrap().op.reply.as_mut().unwrap()[0] -= by;
    assert_eq!(check(&calls), CheckResult::Illegal);
}

#[test]
fn three_nodes_stay_linearizable_under_faults() {
    run(3);
}

#[test]
fn five_nodes_stay_linearizable_under_faults() {
    run(5);
}

#[test]
fn the_checker_rejects_a_stale_read_but_not_a_concurrent_one() {
    let call = |(call_time, return_time), ask, reply: &[i64]| {
        let op = Call { target: 1, ask, reply: Some(reply.into()) };
        Operation { client_id: None, call_time, return_time, op, metadata: None }
    };
    let like = call((10, 20), Ask::Vote { user: 0, liked: true }, &[1, 1, 1]);
    let with_read = |times| check(&[like.clone(), call(times, Ask::Feed { user: 0 }, &[0, 0])]);
    assert_eq!(with_read((15, 30)), CheckResult::Ok);
    assert_eq!(with_read((25, 30)), CheckResult::Illegal);
}
