//! HyperLogLog with 16,384 registers, for a standard error of 0.81%.
//!
//! It is not a library's because a sketch's stored form, fingerprint and estimate must all be the
//! same in any order of views, and the estimate is in every reply.

use plaudit_protocol::Id;
use siphasher::sip::SipHasher13;

const REGISTER_BITS: u32 = 14;
const REGISTERS: usize = 1 << REGISTER_BITS;

/// A coupon is this many bits of a hash, above the rank of the other 38.
const ADDRESS_BITS: u32 = 26;
const RANK_BITS: u32 = 6;
const MAX_RANK: usize = 64 - ADDRESS_BITS as usize + 1;

/// With more coupons than this, registers take less memory.
pub const SPARSE_COUPONS: u32 = 1536;

/// What a sketch keeps of a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coupon(pub u32);

impl Coupon {
    /// No user has a rank of zero, so these two can stand for changes to a whole sketch.
    pub const MAKE_DENSE: Coupon = Coupon(1 << RANK_BITS);
    pub const CLEAR: Coupon = Coupon(2 << RANK_BITS);

    /// The coupons that make an exported sketch, if the bytes are one.
    pub fn of_sketch(bytes: &[u8]) -> Option<Vec<Coupon>> {
        if bytes.len() == Dense::BYTES {
            return Some([Coupon::MAKE_DENSE].into_iter().chain(Dense::coupons(bytes)).collect());
        }
        let (words, []) = bytes.as_chunks() else { return None };
        let coupon = |word: &[u8; 4]| {
            let word = u32::from_le_bytes(*word);
            (1..=MAX_RANK as u32).contains(&(word % (1 << RANK_BITS))).then_some(Coupon(word))
        };
        words
            .iter()
            .map(coupon)
            .collect::<Option<_>>()
            .filter(|_| words.len() <= SPARSE_COUPONS as usize)
    }

    /// Stored sketches depend on this hash, so it must never change.
    #[inline]
    pub fn hash(user: Id<'_>) -> u64 {
        match user {
            Id::Number(number) => SipHasher13::new_with_keys(0, 0).hash(&number.to_le_bytes()),
            Id::Text(text) => SipHasher13::new_with_keys(0, 1).hash(text),
        }
    }

    #[inline]
    pub fn of(hash: u64) -> Self {
        let rank = (hash.trailing_zeros() + 1).min(MAX_RANK as u32);
        Self(((hash >> (64 - ADDRESS_BITS)) as u32) << RANK_BITS | rank)
    }

    fn register(self) -> usize {
        (self.0 >> (32 - REGISTER_BITS)) as usize
    }

    fn rank(self) -> u8 {
        (self.0 % (1 << RANK_BITS)).min(MAX_RANK as u32) as u8
    }

    pub(super) fn mixed(self) -> u64 {
        SipHasher13::new().hash(&self.0.to_le_bytes())
    }

    /// Stands for a register with a rank.
    fn for_register(register: usize, rank: u8) -> Self {
        Self((register as u32) << (32 - REGISTER_BITS) | u32::from(rank))
    }
}

#[derive(Debug)]
pub struct Dense {
    /// Four registers in every three bytes.
    registers: Box<[[u8; 3]]>,
    /// How many registers hold each rank.
    ranks: [u16; MAX_RANK + 1],
    fingerprint: u64,
    estimate: u64,
}

impl Default for Dense {
    fn default() -> Self {
        let ranks = std::array::from_fn(|rank| if rank == 0 { REGISTERS as u16 } else { 0 });
        Self { registers: vec![[0; 3]; REGISTERS / 4].into(), ranks, fingerprint: 0, estimate: 0 }
    }
}

impl Dense {
    pub const BYTES: usize = REGISTERS / 4 * 3;

    pub fn bytes(&self) -> &[u8] {
        self.registers.as_flattened()
    }

    /// A coupon for each stored register that is not empty.
    fn coupons(bytes: &[u8]) -> impl Iterator<Item = Coupon> {
        let ranks = bytes.as_chunks().0.iter().flat_map(|&[a, b, c]| {
            [0, 6, 12, 18].map(|shift| (u32::from_le_bytes([a, b, c, 0]) >> shift) as u8 & 63)
        });
        ranks
            .enumerate()
            .filter(|&(_, rank)| rank > 0)
            .map(|(register, rank)| Coupon::for_register(register, rank))
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut dense = Self::default();
        Self::coupons(bytes).for_each(|coupon| dense.raise(coupon));
        dense.settled()
    }

    /// Frees the registers of a sketch that is no longer used.
    pub(super) fn discard(&mut self) {
        self.registers = Box::default();
    }

    pub fn estimate(&self) -> u64 {
        self.estimate
    }

    pub(super) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Returns what this adds to the fingerprint.
    #[inline]
    pub(super) fn add(&mut self, coupon: Coupon) -> u64 {
        let before = self.fingerprint;
        self.raise(coupon);
        if self.fingerprint != before {
            self.estimate = estimate(&self.ranks);
        }
        self.fingerprint.wrapping_sub(before)
    }

    /// Adds a coupon without bringing the estimate up to date.
    #[inline]
    pub(super) fn raise(&mut self, coupon: Coupon) {
        let (register, rank) = (coupon.register(), coupon.rank());
        let (group, shift) = (&mut self.registers[register / 4], register % 4 * 6);
        let word = u32::from_le_bytes([group[0], group[1], group[2], 0]);
        let old = (word >> shift) as u8 & 63;
        if rank > old {
            group.copy_from_slice(&(word + (u32::from(rank - old) << shift)).to_le_bytes()[..3]);
            self.ranks[usize::from(old)] -= 1;
            self.ranks[usize::from(rank)] += 1;
            // A register counts for its rank times a number of its own.
            let weight = Coupon::for_register(register, 0).mixed() | 1;
            self.fingerprint =
                self.fingerprint.wrapping_add(weight.wrapping_mul((rank - old).into()));
        }
    }

    pub(super) fn settled(self) -> Self {
        Self { estimate: estimate(&self.ranks), ..self }
    }
}

/// Otmar Ertl's improved raw estimator, which needs no table of biases. Its correction for
/// saturated registers is left out: that matters past 10^14 users. It uses only operations that
/// give the same result on every machine.
fn estimate(ranks: &[u16; MAX_RANK + 1]) -> u64 {
    let registers = REGISTERS as f64;
    let occupied = ranks[1..].iter().rfold(0.0, |sum, &count| (sum + f64::from(count)) / 2.0);
    // x + x^2 + 2x^4 + 4x^8 + ..., for the share x of empty registers.
    let (mut power, mut weight) = (f64::from(ranks[0]) / registers, 1.0);
    let mut empty = power;
    while power > 1e-20 && weight < 1e9 {
        power *= power;
        empty += power * weight;
        weight *= 2.0;
    }
    (registers * registers / (2.0 * std::f64::consts::LN_2) / (occupied + registers * empty) + 0.5)
        as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_error_is_under_one_percent_at_every_size() {
        const TRIALS: u64 = 40;
        let sizes = [2_000, 10_000, 40_000, 80_000, 300_000];
        let mut squares = sizes.map(|_| 0.0);
        for trial in 0..TRIALS {
            let (mut dense, mut users) = (Dense::default(), 0);
            for (size, square) in sizes.into_iter().zip(&mut squares) {
                (users..size).for_each(|user| {
                    _ = dense.add(Coupon::of(Coupon::hash(Id::Number(trial << 32 | user))))
                });
                users = size;
                *square += (dense.estimate() as f64 / size as f64 - 1.0).powi(2);
            }
            let copy = Dense::from_bytes(dense.bytes());
            assert_eq!((copy.estimate, copy.fingerprint), (dense.estimate, dense.fingerprint));
        }
        let errors = squares.map(|square| (square / TRIALS as f64).sqrt());
        assert!(errors.iter().all(|&error| error < 0.01), "{errors:?}");
    }

    #[test]
    fn the_hash_is_what_stored_sketches_were_made_with() {
        assert_eq!(
            [Id::Number(42), Id::Text(b"ann")].map(Coupon::hash),
            [0x7B3E_724B_36EB_DF51, 0xB86F_EFD4_1DDD_3CD1]
        );
    }
}
