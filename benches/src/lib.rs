//! Sparse 19-digit ids, the low ranks far more often than the high.

use fastrand::Rng;

fn skewed_id(random: &mut Rng, ids: u32, power: i32) -> u64 {
    let rank = (random.f64().powi(power) * f64::from(ids)) as u64;
    Rng::with_seed(rank).u64(10u64.pow(18)..10u64.pow(19))
}

pub fn target(random: &mut Rng) -> u64 {
    skewed_id(random, 1_000_000, 5)
}

pub fn user(random: &mut Rng) -> u64 {
    skewed_id(random, 200_000, 2)
}
