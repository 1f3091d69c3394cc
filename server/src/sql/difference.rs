//! One row on which the server and a database disagree.

use std::fmt;

use anyhow::{Context, Result};
use plaudit_client::Status;

use super::changes::{Changes, CountChange, Key, RecordChange};
use super::{COUNTERS, RECORDS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Record,
    Counter,
}

#[derive(Debug)]
pub struct Difference {
    pub sort: Sort,
    pub key: Key,
    /// A status and two times, or a count. `None` if the server has no such record or target.
    pub ours: Option<Vec<i64>>,
    /// The same from the database, where it may be anything.
    pub theirs: Option<Vec<String>>,
}

impl Difference {
    /// A count of 0 is right for any target that the server does not know.
    pub fn is_harmless(&self) -> bool {
        let zero = self.theirs.as_ref().is_some_and(|theirs| theirs[0] == "0");
        self.sort == Sort::Counter && self.ours.is_none() && zero
    }

    pub fn is_only_in_times(&self) -> bool {
        let sides = self.ours.as_ref().zip(self.theirs.as_ref());
        self.sort == Sort::Record
            && sides.is_some_and(|(ours, theirs)| theirs[0].parse() == Ok(ours[0]))
    }

    /// Adds the change that makes the database agree, or leaves a row that the server lacks.
    pub fn mend(self, changes: &mut Changes, delete_unknown: bool) -> Result<()> {
        let harmless = self.is_harmless();
        match (self.sort, self.ours.as_deref()) {
            (Sort::Record, Some(&[status, created, updated])) => {
                let status = Status::from_number(status).context("a status is unknown")?;
                let (created, updated) = (Some(created as u64), updated as u64);
                changes.records.insert(self.key, RecordChange::Put { status, created, updated });
            }
            (Sort::Record, _) if delete_unknown => {
                changes.records.insert(self.key, RecordChange::Delete);
            }
            (Sort::Counter, Some(&[count])) => {
                changes.counts.insert(self.key, CountChange::Set(count));
            }
            (Sort::Counter, _) if delete_unknown || !harmless => {
                let change = if delete_unknown { CountChange::Delete } else { CountChange::Disown };
                changes.counts.insert(self.key, change);
            }
            _ => {}
        }
        Ok(())
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, labels): (_, &[_]) = match self.sort {
            Sort::Record => (RECORDS, &["status", "created", "updated"]),
            Sort::Counter => (COUNTERS, &["count"]),
        };
        let side = |values: Option<Vec<String>>| {
            let Some(values) = values else { return "nothing".to_owned() };
            let named = labels.iter().zip(values).filter(|(_, value)| !value.is_empty());
            named.map(|(label, value)| format!("{label} {value}")).collect::<Vec<_>>().join(", ")
        };
        write!(f, "{table} {}", self.key[0])?;
        self.key[1..].iter().try_for_each(|id| write!(f, " {id:?}"))?;
        let ours = self.ours.as_ref().map(|values| values.iter().map(i64::to_string).collect());
        write!(f, ": Plaudit has {}; the database has {}", side(ours), side(self.theirs.clone()))
    }
}
