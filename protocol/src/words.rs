//! Closed sets of words in requests and replies.

use std::fmt;
use std::str::FromStr;

/// A word that is not in its set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be one of: {}", .0.join(", "))]
pub struct UnknownWord(&'static [&'static str]);

macro_rules! words {
    ($($(#[doc = $doc:literal])+ $name:ident {
        $($(#[doc = $variant_doc:literal])* $variant:ident = $word:literal,)+
    })+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[doc = $variant_doc])* $variant,)+
        }

        impl $name {
            /// In the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn word(self) -> &'static str {
                [$($word),+][self as usize]
            }
        }

        impl FromStr for $name {
            type Err = UnknownWord;

            fn from_str(text: &str) -> Result<Self, UnknownWord> {
                let found = Self::ALL.iter().find(|known| known.word().eq_ignore_ascii_case(text));
                found.copied().ok_or(UnknownWord(&[$($word),+]))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.word())
            }
        }
    )+};
}

// Stored data holds the discriminants, so new words go last.
words! {
    /// Whether a user's likes count.
    Standing {
        Normal = "normal",
        /// The user may like, and sees those likes, but they do not count.
        Held = "held",
        /// The user's likes do not count, and new ones are refused.
        Banned = "banned",
    }

    /// What an event tells of.
    Action {
        Like = "like",
        Unlike = "unlike",
        /// A like stopped counting, because of its user's standing.
        Hide = "hide",
        /// A like counts again.
        Show = "show",
        /// A record was removed.
        Purge = "purge",
        Standing = "standing",
        Flag = "flag",
    }

    /// What `GROUP` is to do.
    GroupOrder {
        Status = "status",
        Add = "add",
        Remove = "remove",
        Transfer = "transfer",
    }

    /// An abuse rule, by its name in the config file.
    Rule {
        UserLikes = "user_likes_per_minute",
        SourceUsers = "source_users_per_target",
        TargetLikes = "target_likes_per_minute",
    }
}
