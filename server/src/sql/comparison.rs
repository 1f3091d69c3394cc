//! The server's data and a database's, side by side in a temporary file, so that any amount is
//! compared in bounded memory. Each side is a pair of tables like the mirror's, and can be moved
//! forward by events as the mirror's are.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use plaudit_client::{After, Client, EventCursor, EventOptions, Row};

use super::changes::{Changes, record_key};
use super::column::Resolution;
use super::difference::{Difference, Sort};
use super::layout::{TimeUnit, UNNAMED};
use super::source::name_row;
use super::statements::insert;
use super::table::{COUNTER_KEY, RECORD_KEY, RECORD_TIMES};
use super::tables::Tables;
use super::{COUNTERS, Database, Layout, RECORDS};
use crate::progress::Progress;

/// Rows held in memory at a time.
const PAGE: usize = 10_000;

/// The columns of one sort of row, and the names of its tables.
struct Shape {
    table: &'static str,
    key: &'static [&'static str],
    values: &'static [&'static str],
}

const SORTS: [Sort; 2] = [Sort::Record, Sort::Counter];

fn shape(sort: Sort) -> Shape {
    match sort {
        Sort::Record => {
            let values = &["status", "create_time", "update_time"];
            Shape { table: RECORDS, key: RECORD_KEY, values }
        }
        Sort::Counter => Shape { table: COUNTERS, key: COUNTER_KEY, values: &["like_count"] },
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Server,
    Database,
}

impl Side {
    fn prefix(self) -> &'static str {
        if self == Side::Server { "our_" } else { "their_" }
    }
}

/// Who writes the tables, which decides how closely they must agree.
#[derive(Clone, Copy, Debug)]
pub enum Writer {
    /// They must agree in everything that they can hold.
    Mirror,
    /// It may delete on unlike, and makes the two halves of a write up to `settle` apart.
    Application { settle: Duration },
}

impl Writer {
    /// The condition on our record `o` and their row `t`.
    fn record_differs(self, tables: &Tables) -> String {
        let apart = |name| {
            let Resolution { step, earliest } =
                tables.records.optional(name)?.resolution(tables.unit);
            let held = |side| format!("max({side}.{name} / {step} * {step}, {earliest})");
            Some((format!("abs({} - {})", held("t"), held("o")), step))
        };
        let mut differs = "t.status IS NOT o.status".to_owned();
        match self {
            Writer::Mirror => {
                for (apart, _) in RECORD_TIMES.into_iter().filter_map(apart) {
                    differs += &format!(" OR {apart} != 0");
                }
            }
            Writer::Application { settle } => {
                differs += " AND (t.status NOT NULL OR o.status != 0)";
                // A database rounds a time to its step. `created` depends on the order of a backfill.
                if let Some((apart, step)) = apart("update_time") {
                    let slack = settle.as_millis() + u128::from(step);
                    differs += &format!(" OR t.update_time != '' AND {apart} > {slack}");
                }
            }
        }
        differs
    }
}

pub struct Comparison {
    scratch: Database,
    /// The instant that the server's side shows.
    pub cursor: EventCursor,
    /// The kinds and the `target_type` numbers that were left out for want of a mapping.
    pub left_out: BTreeSet<String>,
}

impl Comparison {
    /// Starts with an export. With `only`, it leaves out the kinds that have no number there.
    pub async fn of_server(client: &Client, only: Option<&Layout>) -> Result<Self> {
        let mut scratch = Database::scratch().await?;
        for Shape { table, key, values } in SORTS.map(shape) {
            let (ids, key) = (key.join(" TEXT, ") + " TEXT", key.join(", "));
            let columns = format!("{ids}, {} INTEGER", values.join(" INTEGER, "));
            let sorted = format!("({columns}, PRIMARY KEY ({key})) WITHOUT ROWID");
            let create = format!(
                "CREATE TABLE our_{table} {sorted}; CREATE TABLE their_{table} {sorted}; \
                 CREATE TABLE unsorted_{table} ({columns}); CREATE TABLE wrong_{table} ({ids})"
            );
            scratch.run(&create).await?;
        }
        let export = client.export().await?;
        let mut comparison = Self { scratch, cursor: export.cursor, left_out: BTreeSet::new() };
        let mut progress = Progress::new("reading the server", export.page_count);
        let mut pages = export.pages.enumerate();
        while let Some((done, page)) = pages.next().await {
            let mut values = [Vec::new(), Vec::new()];
            for row in page? {
                let (sort, kind, rest) = match row {
                    Row::Record { kind, target, user, status, created, updated } => {
                        let ids = [target, user].map(|id| id.to_string());
                        let numbers = [status as u64, created, updated].map(|n| n.to_string());
                        (Sort::Record, kind, ids.into_iter().chain(numbers).collect())
                    }
                    Row::Likes { kind, target, count } => {
                        (Sort::Counter, kind, vec![target.to_string(), count.to_string()])
                    }
                    _ => continue,
                };
                if only.is_some_and(|layout| layout.target_type(&kind).is_none()) {
                    comparison.left_out.insert(format!("kind {kind}"));
                } else {
                    values[sort as usize].extend([kind].into_iter().chain(rest));
                }
            }
            for sort in SORTS {
                comparison.stage(sort, &values[sort as usize]).await?;
            }
            progress.set(done as u64);
        }
        comparison.sort_into(Side::Server).await?;
        Ok(comparison)
    }

    /// Reads the tables and ends the transaction that the caller has begun. Unless the tables are
    /// `wholly_ours`, it leaves out the rows whose `target_type` has no kind.
    pub async fn add_database(
        &mut self,
        database: &mut Database,
        tables: &Tables,
        wholly_ours: bool,
    ) -> Result<()> {
        let Tables { records, counters, layout, .. } = tables;
        let counts = counters.read(&["target_type", "target_id", "like_count"])?;
        for (sort, table, select) in [
            (Sort::Record, records, records.select_records(tables.unit)?),
            (Sort::Counter, counters, format!("SELECT {counts} FROM {}", counters.quoted)),
        ] {
            let key = shape(sort).key;
            let mut pages = database.stream(&select, &[]).try_chunks(PAGE);
            while let Some(page) = pages.try_next().await.map_err(|failed| failed.1)? {
                let mut values = Vec::new();
                for mut row in page {
                    let whole = row[..key.len()].iter().all(Option::is_some);
                    let target_type = (row[0].as_deref().filter(|_| whole)).with_context(|| {
                        format!("cannot compare {}", name_row(table, key, &row))
                    })?;
                    row[0] = Some(match layout.kind(target_type) {
                        Some(kind) => kind.into(),
                        None if wholly_ours => format!("{UNNAMED}{target_type}"),
                        None => {
                            self.left_out.insert(format!("target_type {target_type}"));
                            continue;
                        }
                    });
                    row[key.len()].get_or_insert("NULL".into());
                    values.extend(row.into_iter().map(Option::unwrap_or_default));
                }
                self.stage(sort, &values).await?;
            }
        }
        database.commit().await?;
        self.sort_into(Side::Database).await
    }

    async fn stage(&mut self, sort: Sort, rows: &[String]) -> Result<()> {
        let Shape { table, key, values } = shape(sort);
        let placeholders = vec!["?"; key.len() + values.len()];
        insert(&mut self.scratch, &format!("unsorted_{table}"), &placeholders, rows, "").await
    }

    /// Sorting first is many times quicker than filling a large tree at random.
    async fn sort_into(&mut self, side: Side) -> Result<()> {
        for Shape { table, key, values } in SORTS.map(shape) {
            let (side, key, value) = (side.prefix(), key.join(", "), values[0]);
            let fill = format!(
                "INSERT INTO {side}{table} SELECT * FROM unsorted_{table} WHERE true ORDER BY {key} \
                 ON CONFLICT DO UPDATE SET {value} = 'in several rows'; DELETE FROM unsorted_{table}"
            );
            self.scratch.run(&fill).await?;
        }
        Ok(())
    }

    /// Brings the server's side to `until`, if that is later.
    pub async fn advance_server(&mut self, client: &Client, until: EventCursor) -> Result<()> {
        self.cursor = self.advance(client, Side::Server, self.cursor, until).await?;
        Ok(())
    }

    /// Brings the earlier side to the later, given the instant that the database's shows.
    pub async fn align(&mut self, client: &Client, mirrored: EventCursor) -> Result<()> {
        self.advance_server(client, mirrored).await?;
        self.advance(client, Side::Database, mirrored, self.cursor).await.map(drop)
    }

    async fn advance(
        &mut self,
        client: &Client,
        side: Side,
        mut cursor: EventCursor,
        until: EventCursor,
    ) -> Result<EventCursor> {
        while cursor.number < until.number {
            let layout = Layout { time_unit: Some(TimeUnit::Milliseconds), ..Layout::default() };
            let tables = Tables::open(&mut self.scratch, side.prefix(), layout).await?;
            let (changes, next) = Changes::read(client, cursor, until).await?;
            tables.apply(&mut self.scratch, &changes).await?;
            cursor = next;
        }
        Ok(cursor)
    }

    pub async fn find_differences(&mut self, tables: &Tables, writer: Writer) -> Result<()> {
        let differs = writer.record_differs(tables);
        let (record, target) = (RECORD_KEY.join(", "), COUNTER_KEY.join(", "));
        let known = known_target("t");
        // Unknown rows come first: one may have to go before a row that the database confuses it
        // with can be written.
        let find = format!(
            "INSERT INTO wrong_{RECORDS} SELECT {record} FROM their_{RECORDS} \
               LEFT JOIN our_{RECORDS} AS o USING ({record}) WHERE o.status IS NULL; \
             INSERT INTO wrong_{RECORDS} SELECT {record} FROM our_{RECORDS} AS o \
               LEFT JOIN their_{RECORDS} AS t USING ({record}) WHERE {differs}; \
             INSERT INTO wrong_{COUNTERS} SELECT {target} FROM their_{COUNTERS} AS t \
               LEFT JOIN our_{COUNTERS} AS o USING ({target}) \
               WHERE o.like_count IS NULL AND (t.like_count != 0 OR NOT {known}); \
             INSERT INTO wrong_{COUNTERS} SELECT {target} FROM our_{COUNTERS} AS o \
               LEFT JOIN their_{COUNTERS} AS t USING ({target}) \
               WHERE ifnull(t.like_count, 0) != o.like_count"
        );
        self.scratch.run(&find).await
    }

    /// Drops the differences that the writes since the export could explain, in any order.
    pub async fn excuse_recent_writes(&mut self, client: &Client) -> Result<()> {
        let (record, target) = (RECORD_KEY.join(", "), COUNTER_KEY.join(", "));
        let ids = RECORD_KEY.join(" TEXT, ");
        self.scratch.run(&format!("CREATE TABLE recent ({ids} TEXT, delta INTEGER)")).await?;
        let options =
            EventOptions { after: Some(After::Cursor(self.cursor)), ..Default::default() };
        let mut pages = client.events(options).await?.try_chunks(PAGE);
        while let Some(page) = pages.try_next().await.map_err(|failed| failed.1)? {
            let rows = page.iter().filter_map(|event| {
                Some(record_key(event)?.into_iter().chain([event.delta?.to_string()]))
            });
            let values: Vec<_> = rows.flatten().collect();
            insert(&mut self.scratch, "recent", &["?"; 4], &values, "").await?;
        }
        let excuse = format!(
            "DELETE FROM wrong_{RECORDS} WHERE ({record}) IN (SELECT {record} FROM recent); \
             DELETE FROM wrong_{COUNTERS} WHERE ({target}) IN (SELECT {target} FROM \
               (SELECT {target}, sum(min(delta, 0)) AS losses, sum(max(delta, 0)) AS gains \
                FROM recent GROUP BY {target}) \
               LEFT JOIN our_{COUNTERS} AS o USING ({target}) \
               LEFT JOIN their_{COUNTERS} AS t USING ({target}) \
               WHERE ifnull(t.like_count, 0) - ifnull(o.like_count, 0) BETWEEN losses AND gains)"
        );
        self.scratch.run(&excuse).await
    }

    /// How many records and counters the server's side has.
    pub async fn sizes(&mut self) -> Result<[u64; 2]> {
        Ok([
            self.number("count(*)", "our_", RECORDS).await?,
            self.number("count(*)", "our_", COUNTERS).await?,
        ])
    }

    async fn number(&mut self, expression: &str, prefix: &str, table: &str) -> Result<u64> {
        let select = format!("SELECT {expression} FROM {prefix}{table}");
        Ok(self.scratch.value(&select, &[]).await?.map_or(Ok(0), |number| number.parse())?)
    }

    /// The pages of differences, to pass to `differences`.
    pub async fn pages(&mut self) -> Result<Vec<(Sort, u64)>> {
        let mut pages = Vec::new();
        for sort in SORTS {
            let rows = self.number("max(rowid)", "wrong_", shape(sort).table).await?;
            pages.extend((0..rows).step_by(PAGE).map(|after| (sort, after)));
        }
        Ok(pages)
    }

    /// The server's values are those at `cursor`, even if that has moved since they were found.
    pub async fn differences(&mut self, (sort, after): (Sort, u64)) -> Result<Vec<Difference>> {
        let Shape { table, key, values } = shape(sort);
        let of = |side| values.iter().map(|v| format!("{side}.{v}")).collect::<Vec<_>>().join(", ");
        let ours = match sort {
            Sort::Record => of("o"),
            Sort::Counter => format!("iif({}, ifnull(o.like_count, 0), NULL)", known_target("w")),
        };
        let (ids, theirs) = (key.join(", "), of("t"));
        let select = format!(
            "SELECT {ids}, {ours}, {theirs} FROM wrong_{table} AS w \
             LEFT JOIN our_{table} AS o USING ({ids}) LEFT JOIN their_{table} AS t USING ({ids}) \
             WHERE w.rowid > {after} AND w.rowid <= {after} + {PAGE}"
        );
        let mut differences = Vec::new();
        for mut row in self.scratch.query(&select, &[]).await? {
            let theirs = row.drain(key.len() + values.len()..).collect();
            let ours = row.drain(key.len()..).map(|number| number?.parse().ok()).collect();
            differences.push(Difference {
                sort,
                key: row.into_iter().flatten().collect(),
                ours,
                theirs,
            });
        }
        Ok(differences)
    }
}

/// The condition that the server has a record of the target in this table's row.
fn known_target(alias: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM our_{RECORDS} AS r \
         WHERE r.target_type = {alias}.target_type AND r.target_id = {alias}.target_id)"
    )
}
