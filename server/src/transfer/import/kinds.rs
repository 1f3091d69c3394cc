//! Notices a kind that is probably another one mistyped, since it would silently become a new kind.

use std::collections::{HashMap, HashSet};

use super::columns::folded;

/// More than a server can have.
const REMEMBERED: usize = 8_192;

#[derive(Debug, Default)]
pub struct Kinds {
    /// Most rows have the kind of the row before.
    latest: String,
    seen: HashSet<String>,
    first_spellings: HashMap<String, String>,
}

impl Kinds {
    /// When a kind first comes, gives an earlier one that differs only in case or punctuation.
    #[inline]
    pub fn look_alike(&mut self, kind: &str) -> Option<String> {
        if self.latest == kind {
            return None;
        }
        kind.clone_into(&mut self.latest);
        if self.seen.contains(kind) || self.seen.len() == REMEMBERED {
            return None;
        }
        self.seen.insert(kind.into());
        let first = self.first_spellings.entry(folded(kind)).or_insert_with(|| kind.into());
        (first != kind).then(|| first.clone())
    }
}
