//! A sample of what a kind's targets gained lately. It is exact while traffic is light, and no
//! result that is stored depends on it.

use std::collections::VecDeque;

use ahash::HashMap;
use roaring::RoaringBitmap;

const PERIOD_MILLIS: u64 = 10_000;
/// The current period, and enough whole ones to cover a minute.
const PERIODS: u64 = 7;
/// A period that reaches this many samples keeps half of them, and samples half as often.
const SAMPLES: usize = 2048;

#[derive(Debug, Default)]
pub struct Pulse {
    periods: VecDeque<Period>,
    /// Gains to pass over before the next sample, unless the period ends first.
    skip: u32,
    period_end: u64,
    random: fastrand::Rng,
    /// Purged targets, whose samples are swept out together once one's number is sampled again.
    forgotten: RoaringBitmap,
}

#[derive(Debug)]
struct Period {
    start: u64,
    /// How many gains each sample stands for.
    weight: u32,
    samples: Vec<(u32, i64)>,
}

impl Pulse {
    #[inline(always)]
    pub fn add(&mut self, now: u64, target: u32, gain: i64) {
        if self.skip > 0 && now < self.period_end {
            self.skip -= 1;
        } else {
            self.sample(now, target, gain);
        }
    }

    #[inline(never)]
    fn sample(&mut self, now: u64, target: u32, gain: i64) {
        if self.forgotten.contains(target) {
            let forgotten = std::mem::take(&mut self.forgotten);
            for Period { samples, .. } in &mut self.periods {
                samples.retain(|&(target, _)| !forgotten.contains(target));
            }
        }
        let start = now - now % PERIOD_MILLIS;
        if self.periods.back().is_none_or(|period| period.start != start) {
            self.expire(now);
            self.periods.push_back(Period { start, weight: 1, samples: Vec::new() });
            self.period_end = start + PERIOD_MILLIS;
        }
        let Some(Period { weight, samples, .. }) = self.periods.back_mut() else { return };
        samples.push((target, gain));
        if samples.len() == SAMPLES {
            samples.retain(|_| self.random.bool());
            *weight *= 2;
        }
        // At random, so that no rhythm in the traffic is favoured.
        self.skip = self.random.u32(..2 * *weight - 1);
    }

    /// Keeps a target's gains from whichever takes its number.
    pub fn forget(&mut self, target: u32) {
        self.forgotten.insert(target);
    }

    pub fn expire(&mut self, now: u64) {
        self.periods.retain(|period| period.is_recent(now));
        if self.periods.is_empty() {
            self.forgotten.clear();
        }
    }

    /// Each target's gain, in no order.
    pub fn gains(&self, now: u64) -> impl Iterator<Item = (u32, i64)> + use<> {
        let mut gains = HashMap::<u32, i64>::default();
        for period in self.periods.iter().filter(|period| period.is_recent(now)) {
            for &(target, gain) in &period.samples {
                let sum = gains.entry(target).or_default();
                *sum = sum.saturating_add(gain.saturating_mul(period.weight.into()));
            }
        }
        gains.retain(|&target, _| !self.forgotten.contains(target));
        gains.into_iter()
    }
}

impl Period {
    fn is_recent(&self, now: u64) -> bool {
        (self.start..self.start + PERIODS * PERIOD_MILLIS).contains(&now)
    }
}
