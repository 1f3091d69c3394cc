//! A table of likes, read for an import.

use anyhow::{Context, Result};
use futures_util::stream::{BoxStream, StreamExt};
use plaudit_client::Status;

use super::column::Column;
use super::database::Cells;
use super::ledger::Ledger;
use super::table::{RECORD_KEY, RECORD_TIMES, Table};
use super::{Database, Layout, RECORDS};

/// One row. The ids are as the table spells them, and may be ones that the server refuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRecord {
    /// Empty if the row does not say.
    pub kind: String,
    pub target: String,
    pub user: String,
    /// `Liked` if the table has no `status`.
    pub status: Status,
    /// Unix milliseconds, or `None` for NULL or if the table has no such column.
    pub created: Option<u64>,
    pub updated: Option<u64>,
}

/// Which of a table's columns holds what, by its position in [`SourceTable::column_names`].
#[derive(Clone, Copy, Debug)]
pub struct SourceColumns {
    pub kind: Option<usize>,
    pub target: Option<usize>,
    pub user: Option<usize>,
    pub status: Option<usize>,
    pub created: Option<usize>,
    pub updated: Option<usize>,
}

/// A table or a view with a row for each record.
pub struct SourceTable(Table);

impl SourceTable {
    pub async fn open(database: &mut Database, name: &str) -> Result<Self> {
        Table::open(database, name).await.map(Self)
    }

    pub fn column_names(&self) -> Vec<String> {
        self.0.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Streams the table as of one instant, in flat memory.
    ///
    /// An item's outer error is the database's and ends the stream. The inner one names a row that
    /// has a NULL id, an unknown status or an unmapped kind, and the stream goes on after it.
    pub async fn read<'a>(
        self,
        database: &'a mut Database,
        columns: SourceColumns,
        layout: &Layout,
    ) -> Result<BoxStream<'a, Result<Result<SourceRecord>>>> {
        let table = self.with_usual_names(database, columns);
        let ledger = if table.name == RECORDS { Ledger::find(database).await? } else { None };
        let layout = ledger.map_or(Ok(layout.clone()), |ledger| ledger.layout.extended(layout))?;
        let select = table.select_records(table.settle(database, &layout).await?)?;
        let records = database.stream(&select, &[]).map(move |row| {
            let row = row.with_context(|| format!("cannot read {}", table.name))?;
            Ok(record(&layout, &row).with_context(|| name_row(&table, RECORD_KEY, &row)))
        });
        Ok(records.boxed())
    }

    fn with_usual_names(self, database: &Database, columns: SourceColumns) -> Table {
        let SourceColumns { kind, target, user, status, created, updated } = columns;
        let names = RECORD_KEY.iter().chain(&["status"]).chain(&RECORD_TIMES);
        let named = names.zip([kind, target, user, status, created, updated]);
        let renamed = named.filter_map(|(name, at)| Some(self.0.columns[at?].renamed(name)));
        let no_kind = kind.is_none().then(|| Column::empty(database.dialect, "target_type"));
        Table { columns: renamed.chain(no_kind).collect(), ..self.0 }
    }
}

/// Names a row by its first cells, which are those of `key`.
pub(super) fn name_row(table: &Table, key: &[&str], row: &Cells) -> String {
    let cells = key.iter().zip(row).map(|(column, cell)| match cell {
        Some(value) => format!("{column} {value:?}"),
        None => format!("{column} NULL"),
    });
    format!("the row of {} with {}", table.name, cells.collect::<Vec<_>>().join(", "))
}

fn record(layout: &Layout, row: &Cells) -> Result<SourceRecord> {
    let cell = |position: usize, name: &str| {
        row[position].as_deref().with_context(|| format!("its {name} is NULL"))
    };
    let time = |position: usize| {
        let problem = || format!("its {} is not a time from 1970 on", RECORD_TIMES[position]);
        row[4 + position].as_deref().map(|time| time.parse().ok().with_context(problem)).transpose()
    };
    let (named, status) = (cell(0, "target_type")?, cell(3, "status")?);
    let kind = if named.is_empty() { Some(named) } else { layout.kind(named) };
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
