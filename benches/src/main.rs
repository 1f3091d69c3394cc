//! The codec, the state and the log, each by itself. `compare.py` measures the whole server.

mod codec;
mod log;
mod state;

use criterion::{criterion_group, criterion_main};
use plaudit_protocol::Id;

/// A sparse 19-digit id, one of `ids`, the low ranks far more often than the high.
fn skewed_id(random: &mut fastrand::Rng, ids: u32, power: i32) -> Id<'static> {
    let rank = (random.f64().powi(power) * f64::from(ids)) as u64;
    Id::Number(fastrand::Rng::with_seed(rank).u64(10u64.pow(18)..10u64.pow(19)))
}

fn target(random: &mut fastrand::Rng) -> Id<'static> {
    skewed_id(random, 1_000_000, 5)
}

fn user(random: &mut fastrand::Rng) -> Id<'static> {
    skewed_id(random, 200_000, 2)
}

criterion_group!(parts, codec::bench, state::bench, log::bench);
criterion_main!(parts);
