//! What purges and unlikes leave behind, and what takes their place.

use fastrand::Rng;
use plaudit_protocol::{Id, Kind, Scope};

use super::moderation::{apply, exported, like};
use super::{digest, load, scan, shards};
use crate::state::snapshot::Saver;
use crate::state::*;
use crate::stored::*;

const POST: Kind<'_> = Kind(b"post");

fn purge(state: &mut State, scope: Scope<'_>) {
    apply(&mut [state], &[Op::Control(Control::Purge(scope))]);
    while state.jobs.len() > 0 {
        apply(&mut [state], &[Op::Control(Control::Work)]);
    }
}

fn tally<'a>(kind: Kind<'a>, target: u64, how: How<'a>) -> Op<'a> {
    Op::Tally(Tally { kind, target: Id::Number(target), how, token: None })
}

fn view(kind: Kind<'_>, target: u64, user: u64) -> Op<'_> {
    tally(kind, target, How::View { user: Id::Number(user), window: 3_600_000 })
}

fn reloaded(state: &mut State, between: impl FnMut(&mut State)) -> State {
    let mut saver = scan(state, Saver::new, between);
    saver.finish(state);
    load(&saver.chunks, 2).unwrap()
}

fn arena_bytes(state: &State) -> usize {
    state.shards.iter().map(|shard| shard.arena.used_bytes()).sum()
}

/// Writes to a kind, as far as it is of a type that is picked at random.
fn fill(states: &mut [&mut State], kind: Kind<'_>, random: &mut Rng, writes: u64) {
    let kind_type = random.u8(..3);
    let op = |_| match (kind_type, random.u64(..writes), random.u64(..9)) {
        (0, user, target) => {
            let vote = like(kind, Id::Number(target), Id::Number(user));
            Op::Vote(Vote { liked: random.bool(), ..vote })
        }
        (1, target, user) => view(kind, target, user),
        (_, target, _) => tally(kind, target, How::Bump { by: 1, floor: None }),
    };
    apply(states, &Vec::from_iter((0..writes).map(op)));
}

#[test]
fn scans_finish_and_are_exact_while_kinds_come_and_go() {
    const KINDS: [Kind<'_>; 3] = [Kind(b"a"), Kind(b"b"), Kind(b"c")];
    for seed in 0..12 {
        let (mut random, mut state) =
            (Rng::with_seed(seed), State::new(shards(1 + seed as u32 % 3)));
        let restock = |state: &mut State| {
            for kind in [KINDS[0], POST, KINDS[1]] {
                fill(&mut [state], kind, &mut random.clone(), 12_000);
            }
        };
        let mut chance = Rng::with_seed(!seed);
        let mut churn = |state: &mut State| {
            for _ in 0..chance.u8(1..4) {
                purge(state, Scope::Kind(KINDS[chance.usize(..3)]));
                fill(&mut [state], KINDS[chance.usize(..3)], &mut chance, 40);
            }
        };
        restock(&mut state);
        assert_eq!(scan(&mut state, Digest::new, &mut churn).to_string(), digest(&state));
        restock(&mut state);
        let busy = exported(scan(&mut state, Exporter::new, &mut churn));
        assert!(busy == exported(scan(&mut state, Exporter::new, |_| ())), "seed {seed}");
        restock(&mut state);
        let mut slices = 0;
        let mut loaded = reloaded(&mut state, |state| {
            slices += 1;
            if slices > seed / 4 {
                churn(state);
            }
        });
        assert!(busy.len() > 1_000 && loaded.summaries() == state.summaries(), "seed {seed}");
        for kind in KINDS.repeat(3) {
            fill(&mut [&mut state, &mut loaded], kind, &mut random, 40);
        }
        assert_eq!(digest(&loaded), digest(&state), "seed {seed}");
    }
}

#[test]
fn a_snapshot_loads_whose_largest_kind_went_before_its_names_were_written() {
    let mut state = State::new(shards(1));
    let vote = |n| Op::Vote(like(POST, Id::Number(n), Id::Number(1)));
    apply(&mut [&mut state], &Vec::from_iter((0..100_000).map(vote)));
    purge(&mut state, Scope::User(Id::Number(1)));
    let mut slices = 0;
    let loaded = reloaded(&mut state, |state| {
        slices += 1;
        if slices == 2 {
            purge(state, Scope::Kind(POST));
        }
    });
    assert_eq!(loaded.summaries(), []);
}

#[test]
fn a_purged_targets_number_is_used_again_without_its_recent_views() {
    let mut state = State::new(shards(1));
    for target in (0..30).map(|round| round / 2) {
        let ops = [view(POST, target, 1), view(POST, target, 2), view(POST, target, 1)];
        let mut loaded = reloaded(&mut state, |_| ());
        let outcomes = apply(&mut [&mut state, &mut loaded], &ops);
        assert_eq!(outcomes[1..], [Outcome::Viewed { views: 2, uniques: 2 }; 2]);
        assert_eq!(apply(&mut [&mut reloaded(&mut state, |_| ())], &ops[..1]), outcomes[2..]);
        purge(&mut state, Scope::Target(POST, Id::Number(target)));
    }
    assert_eq!(state.kinds[0].targets.len(), 1);
}

#[test]
fn a_purged_targets_gain_does_not_pass_to_the_next_with_its_number() {
    let mut state = State::new(shards(1));
    let bump = |target, by| tally(POST, target, How::Bump { by, floor: None });
    apply(&mut [&mut state], &[bump(1, 500), bump(2, 600), bump(3, 7)]);
    [1, 2]
        .into_iter()
        .for_each(|target| purge(&mut state, Scope::Target(POST, Id::Number(target))));
    apply(&mut [&mut state], &[tally(POST, 4, How::Set(9))]);
    assert_eq!(state.hottest(POST, state.stamp.time, 9), [(Id::Number(3), 7)]);
    apply(&mut [&mut state], &[bump(5, 1)]);
    assert_eq!(state.hottest(POST, state.stamp.time, 9), [(Id::Number(3), 7), (Id::Number(5), 1)]);
}

#[test]
fn liking_and_unliking_the_same_pairs_takes_no_more_memory_as_it_goes_on() {
    let (mut state, mut random) = (State::new(shards(2)), Rng::with_seed(1));
    // A hot target, a long timeline and many short lists.
    let hot = (0..9_000).map(|user| (0, user));
    let long = (1..3_000).map(|target| (target, 0));
    let mut pairs = Vec::from_iter(hot.chain(long).chain((1..3_000).map(|n| (1 + n % 99, n))));
    let mut churn = |rounds| {
        let sizes = (0..rounds).map(|round| {
            random.shuffle(&mut pairs);
            let vote = |&(target, user)| {
                let vote = like(POST, Id::Number(target), Id::Number(user));
                Op::Vote(Vote { liked: round % 4 == 0 || random.bool(), ..vote })
            };
            for ops in Vec::from_iter(pairs.iter().map(vote)).chunks(500) {
                apply(&mut [&mut state], ops);
            }
            arena_bytes(&state)
        });
        sizes.max().unwrap()
    };
    let (early, late) = (churn(12), churn(60));
    assert!(late <= early * 5 / 4, "{early} bytes, then {late}");
    assert_eq!([state.kinds[0].users.len(), state.kinds[0].targets.len()], [9_000, 3_000]);
}
