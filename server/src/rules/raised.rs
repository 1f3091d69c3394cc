//! The flags that findings went into, so that a subject starts afresh once its flag is closed.
//!
//! The state is what tells of that, since another node of a group may have closed it.

use std::collections::BTreeSet;

use plaudit_protocol::Rule;

use super::Rules;
use crate::engine::Engine;

#[derive(Debug, Default)]
pub(super) struct Raised {
    /// Each flag's id, with a rule and a key of its subject.
    flags: BTreeSet<(u64, Rule, u64)>,
    /// How many flags the state had closed when all of these were seen to be open.
    closed: Option<u64>,
}

impl Rules {
    pub(super) fn note_flag(&self, id: u64, rule: Rule, key: u64) {
        let mut raised = self.raised.lock();
        if raised.flags.insert((id, rule, key)) {
            raised.closed = None;
        }
    }

    /// Forgets all that was counted against the subjects whose flags were dismissed or purged.
    pub(super) fn forget_closed(&self, now: u32, engine: &Engine) {
        // Held throughout, so that nobody counts a later like that is then forgotten too.
        let Raised { flags, closed } = &mut *self.raised.lock();
        if flags.is_empty() {
            return;
        }
        let gone: Vec<_> = engine.inspect(|state, _| {
            if closed.replace(state.flags.closed()) == *closed {
                return Vec::new();
            }
            flags.extract_if(.., |&(id, ..)| !state.flags.is_open(id)).collect()
        });
        for (_, rule, key) in gone {
            self.findings.lock().remove(&(rule, key));
            match rule {
                Rule::UserLikes => self.users.part(key).forget(key, now),
                Rule::SourceUsers => self.sources.lock().part_mut(key).forget(key, now),
                Rule::TargetLikes => self.targets.lock().part_mut(key).forget(key, now),
            }
        }
    }
}
