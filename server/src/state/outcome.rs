use super::KindType;

/// The result of one operation. All but the first few are refusals, which changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Voted {
        count: u32,
        liked: bool,
        changed: bool,
    },
    Value(i64),
    Viewed {
        views: i64,
        uniques: u64,
    },
    /// The kind has this other type.
    WrongType(KindType),
    OutOfRange,
    TooManyKinds,
    TooManyNames,
    TooManyTokens,
    TooManyClients,
    /// A resent write that a later one has overtaken, so it never took effect.
    Overtaken,
    /// A resent write whose outcome is no longer remembered.
    Forgotten,
}

/// The outcomes without fields, by their codes from 16.
const PLAIN: [Outcome; 8] = [
    Outcome::Done,
    Outcome::OutOfRange,
    Outcome::TooManyKinds,
    Outcome::TooManyNames,
    Outcome::TooManyTokens,
    Outcome::TooManyClients,
    Outcome::Overtaken,
    Outcome::Forgotten,
];

impl Outcome {
    /// As tokens and clients remember it: a code in the first word's low byte.
    pub(super) fn pack(self) -> [u64; 2] {
        match self {
            Outcome::Voted { count, liked, changed } => {
                [u64::from(liked) << 9 | u64::from(changed) << 8, count.into()]
            }
            Outcome::Value(value) => [1, value as u64],
            Outcome::Viewed { views, uniques } => [2 | uniques << 8, views as u64],
            Outcome::WrongType(kind_type) => [3, kind_type as u64],
            plain => [16 + PLAIN.iter().position(|&known| known == plain).unwrap_or(0) as u64, 0],
        }
    }

    pub(super) fn unpack([first, second]: [u64; 2]) -> Self {
        let known = match first as u8 {
            0 => Some(Outcome::Voted {
                count: second as u32,
                liked: first >> 9 != 0,
                changed: first >> 8 & 1 != 0,
            }),
            1 => Some(Outcome::Value(second as i64)),
            2 => Some(Outcome::Viewed { views: second as i64, uniques: first >> 8 }),
            3 => KindType::from_code(second as u8).map(Outcome::WrongType),
            code => PLAIN.get(usize::from(code).wrapping_sub(16)).copied(),
        };
        known.unwrap_or(Outcome::Forgotten)
    }
}
