//! The mirror's own row. Whoever writes to the tables locks it first, so the tables always show
//! the instant that its cursor names.

use std::time::SystemTime;

use anyhow::{Context, Result};
use plaudit_client::EventCursor;

use super::layout::TimeUnit;
use super::table::Table;
use super::{Database, Dialect, Layout};

pub const LEDGER: &str = "plaudit_mirror";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ledger {
    pub cursor: EventCursor,
    /// The tables do not show that instant yet, because a full copy has not finished.
    pub copying: bool,
    /// The tables had rows before the mirror came, so one that it does not know may be wanted.
    pub adopted: bool,
    pub layout: Layout,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Ledger {
    /// `None` if no mirror owns the database.
    pub async fn find(database: &mut Database) -> Result<Option<Self>> {
        if Table::find(database, LEDGER).await?.is_none() {
            return Ok(None);
        }
        Self::select(database, "").await
    }

    pub async fn read(database: &mut Database) -> Result<Self> {
        Self::select(database, "").await?.with_context(missing)
    }

    /// Starts a transaction, and keeps other writers out until it ends.
    pub async fn lock(database: &mut Database) -> Result<Self> {
        database.begin().await?;
        let locking = if database.dialect == Dialect::Sqlite { "" } else { "FOR UPDATE" };
        Self::select(database, locking).await?.with_context(missing)
    }

    async fn select(database: &mut Database, locking: &str) -> Result<Option<Self>> {
        let numbers = ["copying", "adopted", "time_unit_ms"].map(|n| database.dialect.text(n));
        let select = format!(
            "SELECT event_cursor, target_types, {} FROM {LEDGER} WHERE id = 1 {locking}",
            numbers.join(", ")
        );
        let Some(row) = database.query(&select, &[]).await?.pop() else { return Ok(None) };
        let cell = |position: usize| row[position].as_deref().unwrap_or_default();
        let unit = if cell(4) == "1" { TimeUnit::Milliseconds } else { TimeUnit::Seconds };
        Ok(Some(Self {
            cursor: cell(0).parse().with_context(|| format!("{LEDGER} has a damaged cursor"))?,
            layout: Layout::parse(cell(1), unit)?,
            copying: cell(2) != "0",
            adopted: cell(3) != "0",
        }))
    }

    /// Makes the row if there is none, and else records new kinds and the need for a copy.
    pub async fn claim(&self, database: &mut Database) -> Result<()> {
        let unit = self.layout.time_unit.unwrap_or(TimeUnit::Milliseconds) as u64;
        let adopted = u8::from(self.adopted);
        let statement = match Self::select(database, "").await? {
            None => {
                format!("INSERT INTO {LEDGER} VALUES (1, '0', 0, 0, 0, 1, {adopted}, ?, {unit})")
            }
            Some(_) if self.copying => format!("UPDATE {LEDGER} SET target_types = ?, copying = 1"),
            Some(_) => format!("UPDATE {LEDGER} SET target_types = ?"),
        };
        database.query(&statement, &[&self.layout.mapping()]).await.map(drop)
    }

    /// Records where the tables are, and how many events that is behind the server.
    pub async fn advance(
        database: &mut Database,
        cursor: EventCursor,
        copying: bool,
        lag: u64,
    ) -> Result<()> {
        let (now, caught_up) = (now(), lag == 0 && !copying);
        let update = format!(
            "UPDATE {LEDGER} SET event_cursor = '{cursor}', copying = {}, lag_events = {lag}, \
             update_time = {now}, caught_up_time = {} WHERE id = 1",
            u8::from(copying),
            if caught_up { now.to_string() } else { "caught_up_time".into() }
        );
        database.run(&update).await
    }
}

fn missing() -> String {
    format!("the row in {LEDGER} has been deleted")
}
