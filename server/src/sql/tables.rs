//! A table of records and a table of counters, and how changes are written to them.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use plaudit_client::Status;

use super::changes::{Changes, CountChange, Key, RecordChange};
use super::layout::TimeUnit;
use super::ledger::now;
use super::schema::FOREIGN_COUNTERS;
use super::statements::{Existing, Keyed, ROWS, Written, cells, insert};
use super::table::{COUNTER_KEY, RECORD_KEY, RECORD_TIMES, Table};
use super::{COUNTERS, Database, Layout, RECORDS};

pub struct Tables {
    pub records: Table,
    pub counters: Table,
    foreign_counters: Option<Table>,
    pub layout: Layout,
    pub unit: TimeUnit,
}

impl Tables {
    /// `prefix` goes before the usual names.
    pub async fn open(database: &mut Database, prefix: &str, layout: Layout) -> Result<Self> {
        let records = Table::open(database, &format!("{prefix}{RECORDS}")).await?;
        Ok(Self {
            counters: Table::open(database, &format!("{prefix}{COUNTERS}")).await?,
            foreign_counters: Table::find(database, FOREIGN_COUNTERS).await?,
            unit: records.settle(database, &layout).await?,
            records,
            layout,
        })
    }

    /// The caller holds the transaction, and must not commit it after an error.
    pub async fn apply(&self, database: &mut Database, changes: &Changes) -> Result<()> {
        self.apply_records(database, changes).await?;
        self.apply_counts(database, changes).await?;
        let (records, counters) = (&self.records.quoted, &self.counters.quoted);
        let emptied = format!(
            "DELETE FROM {counters} WHERE like_count = 0 AND NOT EXISTS (SELECT 1 FROM {records} \
             WHERE {records}.target_type = {counters}.target_type \
             AND {records}.target_id = {counters}.target_id) AND"
        );
        self.keyed_counters().change(database, &emptied, self.spell(changes.purged.iter())).await
    }

    async fn apply_records(&self, database: &mut Database, changes: &Changes) -> Result<()> {
        let records = Keyed { table: &self.records, key: RECORD_KEY };
        let keys = |wanted| {
            self.spell(changes.records.iter().filter(|(_, c)| **c == wanted).map(|(key, _)| key))
        };
        records.delete(database, keys(RecordChange::Delete)).await?;
        // Naming the time keeps an ON UPDATE clause from moving it.
        let time =
            self.records.optional("update_time").map_or("", |_| ", update_time = update_time");
        for status in [Status::Liked, Status::Uncounted] {
            let update =
                format!("UPDATE {} SET status = {}{time} WHERE", self.records.quoted, status as u8);
            records.change(database, &update, keys(RecordChange::Restate(status))).await?;
        }
        for (made, existing) in [(true, Existing::Replaced), (false, Existing::Kept)] {
            let written = written(&self.records, "status", Existing::Replaced, existing)?;
            let puts = changes.records.iter().filter_map(|(key, change)| match *change {
                RecordChange::Put { status, created, updated } if created.is_some() == made => {
                    Some((key, status as i64, [created.unwrap_or(updated), updated]))
                }
                _ => None,
            });
            self.upsert(database, &records, &written, puts.collect()).await?;
        }
        Ok(())
    }

    async fn apply_counts(&self, database: &mut Database, changes: &Changes) -> Result<()> {
        let counts = changes.counts.iter().filter(|(_, change)| **change != CountChange::Add(0));
        let mut were_foreign = HashSet::new();
        if let Some(table) = &self.foreign_counters
            && !table.is_empty(database).await?
        {
            let foreign = Keyed { table, key: COUNTER_KEY };
            let keys = self.spell(counts.clone().map(|(key, _)| key));
            were_foreign = foreign.matching(database, &keys).await?;
            let listed = keys.into_iter().filter(|key| were_foreign.contains(&cells(key)));
            foreign.delete(database, listed.collect()).await?;
        }
        let is_foreign = |key| {
            !were_foreign.is_empty()
                && self.spell_one(key).is_some_and(|key| were_foreign.contains(&cells(&key)))
        };
        let (mut added, mut set, mut deleted, mut disowned) = (vec![], vec![], vec![], vec![]);
        let (mut lowered, times) = (BTreeMap::<_, Vec<_>>::new(), [now(); 2]);
        for (key, change) in counts {
            match *change {
                CountChange::Add(delta @ ..0) => {
                    lowered.entry(-delta).or_default().extend(self.spell_one(key));
                }
                CountChange::Add(delta) if !is_foreign(key) => added.push((key, delta, times)),
                CountChange::Add(count) | CountChange::Set(count) => set.push((key, count, times)),
                CountChange::Delete => deleted.extend(self.spell_one(key)),
                CountChange::Disown => disowned.extend(self.spell_one(key).into_iter().flatten()),
            }
        }
        insert(database, FOREIGN_COUNTERS, &["?"; 2], &disowned, "").await?;
        self.keyed_counters().delete(database, deleted).await?;
        for (loss, keys) in lowered {
            self.lower(database, loss, keys).await?;
        }
        for (rows, count) in [(added, Existing::AddedTo), (set, Existing::Replaced)] {
            let written = written(&self.counters, "like_count", count, Existing::Kept)?;
            self.upsert(database, &self.keyed_counters(), &written, rows).await?;
        }
        Ok(())
    }

    /// Not an upsert, because UNSIGNED and CHECK refuse the negative row that one would offer.
    async fn lower(&self, database: &mut Database, loss: i64, keys: Vec<Vec<&str>>) -> Result<()> {
        let time = self.counters.optional("update_time").map_or(String::new(), |column| {
            let now = column.time_value(now(), self.unit);
            format!(", update_time = {}", column.time_placeholder().replace('?', &now))
        });
        // A counter that someone has lowered by hand must not stop the mirror.
        let update = format!(
            "UPDATE {} SET like_count = \
             CASE WHEN like_count > {loss} THEN like_count - {loss} ELSE 0 END{time} WHERE",
            self.counters.quoted
        );
        self.keyed_counters().change(database, &update, keys).await
    }

    fn keyed_counters(&self) -> Keyed<'_> {
        Keyed { table: &self.counters, key: COUNTER_KEY }
    }

    /// A key as the tables spell it, or `None` if its kind has no number.
    fn spell_one<'a>(&'a self, key: &'a Key) -> Option<Vec<&'a str>> {
        let target_type = self.layout.target_type(&key[0])?;
        Some([target_type].into_iter().chain(key[1..].iter().map(String::as_str)).collect())
    }

    /// For rows that are looked up: a kind without a number has none.
    fn spell<'a>(&'a self, keys: impl Iterator<Item = &'a Key>) -> Vec<Vec<&'a str>> {
        keys.filter_map(|key| self.spell_one(key)).collect()
    }

    /// Each row is a key, and the number and times for the columns of [`written`].
    async fn upsert(
        &self,
        database: &mut Database,
        keyed: &Keyed<'_>,
        written: &[Written<'_>],
        rows: Vec<(&Key, i64, [u64; 2])>,
    ) -> Result<()> {
        let columns = RECORD_TIMES.map(|name| keyed.table.optional(name));
        for rows in rows.chunks(ROWS) {
            let mut values = Vec::new();
            for &(key, number, times) in rows {
                let spelled = self.spell_one(key).with_context(|| {
                    format!("the kind {0} has no number: add --target-types {0}=NUMBER", key[0])
                })?;
                values.extend(spelled.into_iter().map(String::from).chain([number.to_string()]));
                for (column, time) in columns.into_iter().zip(times) {
                    values.extend(column.map(|column| column.time_value(time, self.unit)));
                }
            }
            keyed.upsert(database, written, &values).await?;
        }
        Ok(())
    }
}

/// The column that holds a row's number, and those of the two times that the table has.
fn written<'a>(
    table: &Table,
    name: &'a str,
    existing: Existing,
    created: Existing,
) -> Result<Vec<Written<'a>>> {
    let number = Written { name, placeholder: table.column(name)?.placeholder(), existing };
    let times = RECORD_TIMES.into_iter().zip([created, Existing::Replaced]);
    let times = times.filter_map(|(name, existing)| {
        Some(Written { name, placeholder: table.optional(name)?.time_placeholder(), existing })
    });
    Ok([number].into_iter().chain(times).collect())
}
