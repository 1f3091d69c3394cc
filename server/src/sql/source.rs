//! A table of likes, read for an import.

use anyhow::{Context, Result, anyhow};
use futures_util::stream::{BoxStream, StreamExt};
use plaudit_client::Status;

use super::database::Cells;
use super::ledger::Ledger;
use super::table::{RECORD_KEY, RECORD_TIMES, Table};
use super::{Database, Layout, RECORDS};

/// One row. The ids are as the table spells them, and may be ones that the server refuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRecord {
    pub kind: String,
    pub target: String,
    pub user: String,
    /// `Liked` if the table has no `status`.
    pub status: Status,
    /// Unix milliseconds, or `None` if the table has no `create_time`.
    pub created: Option<u64>,
    /// Likewise for `update_time`.
    pub updated: Option<u64>,
}

/// Streams a table shaped like `like_record` as of one instant, in flat memory, from a database
/// opened with [`Database::open`].
///
/// An item's outer error is the database's and ends the stream. The inner one names a row that has
/// a NULL, an unknown status or an unmapped `target_type`, and the stream goes on after it.
pub async fn read_records<'a>(
    database: &'a mut Database,
    table: &str,
    layout: &Layout,
) -> Result<BoxStream<'a, Result<Result<SourceRecord>>>> {
    let ledger = if table == RECORDS { Ledger::find(database).await? } else { None };
    let layout = ledger.map_or(Ok(layout.clone()), |ledger| ledger.layout.extended(layout))?;
    let table = Table::open(database, table).await?;
    let select = table.select_records(table.settle(database, &layout).await?)?;
    let records = database.stream(&select, &[]).map(move |row| {
        let row = row.with_context(|| format!("cannot read {}", table.name))?;
        Ok(record(&table, &layout, &row).with_context(|| name_row(&table, RECORD_KEY, &row)))
    });
    Ok(records.boxed())
}

/// Names a row by its first cells, which are those of `key`.
pub(super) fn name_row(table: &Table, key: &[&str], row: &Cells) -> String {
    let cells = key.iter().zip(row).map(|(column, cell)| match cell {
        Some(value) => format!("{column} {value:?}"),
        None => format!("{column} NULL"),
    });
    format!("the row of {} with {}", table.name, cells.collect::<Vec<_>>().join(", "))
}

fn record(table: &Table, layout: &Layout, row: &Cells) -> Result<SourceRecord> {
    let cell = |position: usize, name: &str| {
        row[position].as_deref().with_context(|| format!("its {name} is NULL"))
    };
    let time = |position: usize| {
        let name = RECORD_TIMES[position];
        let time = row[4 + position].as_deref().and_then(|time| time.parse().ok());
        let problem = || anyhow!("its {name} is NULL, or not a time from 1970 on");
        table.optional(name).map(|_| time.ok_or_else(problem)).transpose()
    };
    let (kind, status) = (layout.kind(cell(0, "target_type")?), cell(3, "status")?);
    Ok(SourceRecord {
        kind: kind.context("--target-types names no kind for its target_type")?.into(),
        target: cell(1, "target_id")?.into(),
        user: cell(2, "user_id")?.into(),
        status: (status.parse().ok().and_then(Status::from_number))
            .with_context(|| format!("its status is {status:?}, not 0, 1 or 2"))?,
        created: time(0)?,
        updated: time(1)?,
    })
}
