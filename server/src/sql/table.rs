//! What the database's catalog says about a table.

use anyhow::{Context, Result, ensure};

use super::column::Column;
use super::layout::{Layout, TimeUnit};
use super::{Database, Dialect};

pub const RECORD_KEY: &[&str] = &["target_type", "target_id", "user_id"];
pub const COUNTER_KEY: &[&str] = &["target_type", "target_id"];
pub const RECORD_TIMES: [&str; 2] = ["create_time", "update_time"];

#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    /// The name as statements spell it.
    pub quoted: String,
    pub columns: Vec<Column>,
}

impl Table {
    pub async fn find(database: &mut Database, name: &str) -> Result<Option<Self>> {
        ensure!(
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c)),
            "{name:?} is not the name of a table"
        );
        let dialect = database.dialect;
        let catalog = match dialect {
            Dialect::MySql => {
                "SELECT column_name, column_type, IF(data_type = 'varbinary' OR data_type = 'varchar' \
                 AND collation_name IN ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin'), 'bytewise', '') \
                 FROM information_schema.columns \
                 WHERE table_schema = DATABASE() AND table_name = ?"
            }
            Dialect::Postgres => {
                "SELECT attname::text, format_type(atttypid, atttypmod), \
                 CASE WHEN atttypid IN ('text'::regtype, 'varchar'::regtype) \
                 AND collisdeterministic THEN 'bytewise' END \
                 FROM pg_attribute LEFT JOIN pg_collation ON pg_collation.oid = attcollation \
                 WHERE attrelid = to_regclass(quote_ident(?)) AND attnum > 0 AND NOT attisdropped"
            }
            Dialect::Sqlite => {
                "SELECT name, type, iif((type LIKE 'text' OR type LIKE '%char%') AND NOT EXISTS \
                 (SELECT 1 FROM sqlite_master WHERE sql LIKE '%collate%'), 'bytewise', '') \
                 FROM pragma_table_info(?)"
            }
        };
        let mut columns = Vec::new();
        for row in database.query(catalog, &[name]).await? {
            let cell = |position: usize| row[position].as_deref().unwrap_or_default();
            columns.push(Column::new(dialect, cell(0), cell(1), cell(2) == "bytewise"));
        }
        let table = Self { name: name.into(), quoted: dialect.quote(name), columns };
        Ok((!table.columns.is_empty()).then_some(table))
    }

    pub async fn open(database: &mut Database, name: &str) -> Result<Self> {
        let table = Self::find(database, name).await?;
        table.with_context(|| format!("the database has no table {name}"))
    }

    pub fn optional(&self, column: &str) -> Option<&Column> {
        self.columns.iter().find(|known| known.name == column)
    }

    pub fn column(&self, column: &str) -> Result<&Column> {
        self.optional(column).with_context(|| format!("{} has no column {column}", self.name))
    }

    pub fn columns(&self, names: &[&str]) -> Result<Vec<&Column>> {
        names.iter().map(|name| self.column(name)).collect()
    }

    pub async fn is_empty(&self, database: &mut Database) -> Result<bool> {
        Ok(database.value(&format!("SELECT '' FROM {} LIMIT 1", self.quoted), &[]).await?.is_none())
    }

    /// The expressions that give these columns as text.
    pub fn read(&self, columns: &[&str]) -> Result<String> {
        Ok(self.columns(columns)?.into_iter().map(Column::read).collect::<Vec<_>>().join(", "))
    }

    /// The query for a table of records: their key, status and two times.
    pub fn select_records(&self, unit: TimeUnit) -> Result<String> {
        // A table without statuses holds only likes.
        let status = self.optional("status").map_or("'1'".into(), Column::read);
        let [created, updated] = RECORD_TIMES
            .map(|name| self.optional(name).map_or("NULL".into(), |time| time.read_time(unit)));
        let key = self.read(RECORD_KEY)?;
        Ok(format!("SELECT {key}, {status}, {created}, {updated} FROM {}", self.quoted))
    }

    /// Checks that `layout` suits this table of records, and gives the unit of its times.
    pub async fn settle(&self, database: &mut Database, layout: &Layout) -> Result<TimeUnit> {
        layout.check()?;
        ensure!(
            !self.column("target_type")?.is_integer() || !layout.target_types.is_empty(),
            "{}.target_type holds numbers: say which kind each one is, as in \
             --target-types post=1,comment=2",
            self.name
        );
        let wide =
            RECORD_TIMES.iter().filter_map(|name| self.optional(name)).rfind(|c| c.is_wide());
        let (None, Some(Column { source: name, .. })) = (layout.time_unit, wide) else {
            return Ok(layout.time_unit.unwrap_or(TimeUnit::Milliseconds));
        };
        let sample = format!(
            "SELECT {} FROM (SELECT {name} AS moment FROM {} WHERE {name} > 0 LIMIT 1000) AS sample",
            database.dialect.text("MAX(moment)"),
            self.quoted
        );
        let latest = database.value(&sample, &[]).await?.and_then(|time| time.parse::<u64>().ok());
        // As seconds these are the years 1973 to 5138; as milliseconds, none is after 1973.
        let seconds = latest.is_some_and(|time| (100_000_000..100_000_000_000).contains(&time));
        Ok(if seconds { TimeUnit::Seconds } else { TimeUnit::Milliseconds })
    }
}
