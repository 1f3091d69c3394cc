use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput};
use fastrand::Rng;
use plaudit::state::{Parallelism, Side, State};
use plaudit::stored::{Op, Stamp, Vote};
use plaudit_protocol::{Cursor, Kind};

use crate::{target, user};

const KIND: Kind<'_> = Kind(b"post");
const ENTRY: usize = 1024;

fn likes(random: &mut Rng) -> Vec<Op<'static>> {
    let like = |target, user| Vote {
        kind: KIND,
        target,
        user,
        liked: true,
        at: None,
        token: None,
        import: None,
    };
    (0..ENTRY).map(|_| Op::Vote(like(target(random), user(random)))).collect()
}

fn apply(state: &mut State, ops: &[Op<'_>]) {
    state.apply(Stamp { time: state.stamp.time + 1, ..Stamp::default() }, ops, &mut Vec::new());
    state.events.take_full_block(0);
}

pub fn bench(criterion: &mut Criterion) {
    let random = &mut Rng::with_seed(1);
    let mut state = State::new(Parallelism::NONE);
    (0..5_000).for_each(|_| apply(&mut state, &likes(random)));

    let mut group = criterion.benchmark_group("state");
    group.bench_function("feed of 20", |bencher| {
        bencher.iter_batched(
            || (user(random), [(); 20].map(|()| target(random))),
            |(user, targets)| {
                state.feed(KIND, Some(user), &targets, |count, liked| _ = black_box((count, liked)))
            },
            BatchSize::SmallInput,
        );
    });
    group.bench_function("first page", |bencher| {
        bencher.iter_batched(
            || user(random),
            |user| {
                state.page(KIND, Side::User, user, Cursor::Start, 20).items().map(black_box).count()
            },
            BatchSize::SmallInput,
        );
    });
    group.throughput(Throughput::Elements(ENTRY as u64));
    group.bench_function("like", |bencher| {
        bencher.iter_batched(
            || likes(random),
            |ops| apply(&mut state, &ops),
            BatchSize::LargeInput,
        );
    });
}
