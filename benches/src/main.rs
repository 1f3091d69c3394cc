//! The codec, the state and the log, each by itself. `compare.py` measures the whole server.

mod codec;
mod log;
mod state;

use criterion::{criterion_group, criterion_main};
use plaudit_protocol::Id;

fn target(random: &mut fastrand::Rng) -> Id<'static> {
    plaudit_benches::target(random).into()
}

fn user(random: &mut fastrand::Rng) -> Id<'static> {
    plaudit_benches::user(random).into()
}

criterion_group!(parts, codec::bench, state::bench, log::bench);
criterion_main!(parts);
