//! One connection to any of the three databases. Every value goes in and comes out as text, and
//! statements cast it, so the rest of the module has no generics and no driver's types.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, Row};

use super::DatabaseUrl;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A database that has sent nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(120);
/// Prepared statements that are kept. One for a thousand rows takes megabytes, and only those of
/// the greatest size repeat.
const STATEMENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    MySql,
    Postgres,
    Sqlite,
}

/// A row of a result.
pub type Cells = Vec<Option<String>>;

enum Driver {
    MySql(MySqlConnection),
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

pub struct Database {
    pub dialect: Dialect,
    driver: Driver,
}

impl Database {
    /// With `create`, a missing SQLite file is made.
    pub async fn open(url: &DatabaseUrl, create: bool) -> Result<Self> {
        let opening = async { patiently(CONNECT_TIMEOUT, Self::connect(url, create)).await? };
        opening.await.with_context(|| format!("cannot open {url}"))
    }

    async fn connect(url: &DatabaseUrl, create: bool) -> Result<Self> {
        let password = std::env::var("PLAUDIT_SQL_PASSWORD").ok();
        macro_rules! connect {
            ($options:ty) => {{
                let mut options = url.secret.parse::<$options>().map_err(Failure)?;
                if let Some(password) = &password {
                    options = options.password(password);
                }
                options
                    .statement_cache_capacity(STATEMENTS)
                    .disable_statement_logging()
                    .connect()
                    .await
                    .map_err(Failure)?
            }};
        }
        let (driver, setup) = match url.dialect {
            // Without strict mode, MySQL stores what fits of a value and calls that a success.
            Dialect::MySql => (
                Driver::MySql(connect!(MySqlConnectOptions)),
                "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
                 net_write_timeout = 600; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            ),
            Dialect::Postgres => (
                Driver::Postgres(connect!(PgConnectOptions)),
                "SET client_min_messages = warning; SET jit = off; \
                 SET idle_in_transaction_session_timeout = '60s'",
            ),
            Dialect::Sqlite => {
                let options = url.secret.parse::<SqliteConnectOptions>().map_err(Failure)?;
                return Self::sqlite(options.create_if_missing(create)).await;
            }
        };
        let mut database = Self { dialect: url.dialect, driver };
        database.run(setup).await?;
        Ok(database)
    }

    /// A SQLite database in a temporary file that has no name, so that no kill leaves it behind.
    pub(super) async fn scratch() -> Result<Self> {
        let options = SqliteConnectOptions::new().filename("").create_if_missing(true);
        Self::sqlite(options.pragma("journal_mode", "OFF")).await
    }

    async fn sqlite(options: SqliteConnectOptions) -> Result<Self> {
        let options = options
            .busy_timeout(SILENCE / 2)
            .statement_cache_capacity(STATEMENTS)
            .row_buffer_size(1024)
            .pragma("cache_size", "-32768")
            .disable_statement_logging();
        let driver = Driver::Sqlite(options.connect().await.map_err(Failure)?);
        Ok(Self { dialect: Dialect::Sqlite, driver })
    }

    /// Runs statements that have no values to bind.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        let (sql, limit) = (AssertSqlSafe(sql), self.patience());
        macro_rules! run {
            ($connection:expr) => {
                patiently(limit, $connection.execute(sql)).await?.map(drop)
            };
        }
        let outcome = match &mut self.driver {
            Driver::MySql(connection) => run!(connection),
            Driver::Postgres(connection) => run!(connection),
            Driver::Sqlite(connection) => run!(connection),
        };
        Ok(outcome.map_err(Failure)?)
    }

    /// Runs one statement with a value for each `?`. The columns that it gives must be text.
    pub fn stream(&mut self, sql: &str, values: &[&str]) -> BoxStream<'_, Result<Cells>> {
        // PostgreSQL would keep a plan that it made while the table was empty.
        let cached = self.dialect != Dialect::Postgres;
        macro_rules! fetch {
            ($connection:expr, $sql:expr) => {{
                let query = sqlx::query(AssertSqlSafe($sql)).persistent(cached);
                let rows = $connection.fetch(values.iter().fold(query, |q, value| q.bind(*value)));
                rows.map(|row| {
                    let row = row?;
                    (0..row.len()).map(|column| row.try_get_unchecked(column)).collect()
                })
                .boxed()
            }};
        }
        let limit = self.patience();
        let rows: BoxStream<'_, sqlx::Result<Cells>> = match &mut self.driver {
            Driver::MySql(connection) => fetch!(connection, sql),
            Driver::Postgres(connection) => fetch!(connection, numbered(sql)),
            Driver::Sqlite(connection) => fetch!(connection, sql),
        };
        let rows = stream::try_unfold(rows, move |mut rows| async move {
            let row = patiently(limit, rows.try_next()).await?.map_err(Failure)?;
            Ok(row.map(|row| (row, rows)))
        });
        rows.boxed()
    }

    /// Like `stream`, for a result that is small or empty.
    pub async fn query(&mut self, sql: &str, values: &[&str]) -> Result<Vec<Cells>> {
        self.stream(sql, values).try_collect().await
    }

    /// The first column of the first row.
    pub async fn value(&mut self, sql: &str, values: &[&str]) -> Result<Option<String>> {
        Ok(self.query(sql, values).await?.into_iter().flatten().next().flatten())
    }

    /// Starts a transaction that will write.
    pub(super) async fn begin(&mut self) -> Result<()> {
        self.run(if self.dialect == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await
    }

    /// Starts a transaction whose reads all see one instant.
    pub(super) async fn begin_snapshot(&mut self) -> Result<()> {
        let postgres = self.dialect == Dialect::Postgres;
        self.run(if postgres { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" }).await
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        self.run("COMMIT").await
    }

    /// Lets SQLite fold its log into the main file, and spares the others a complaint in theirs.
    pub async fn close(self) -> Result<()> {
        let outcome = match self.driver {
            Driver::MySql(connection) => connection.close().await,
            Driver::Postgres(connection) => connection.close().await,
            Driver::Sqlite(connection) => connection.close().await,
        };
        Ok(outcome.map_err(Failure)?)
    }

    /// SQLite has no network to vanish behind, and may sort for long before its first row.
    fn patience(&self) -> Duration {
        if self.dialect == Dialect::Sqlite { Duration::MAX } else { SILENCE }
    }
}

impl Dialect {
    /// A name as statements spell it, even if it is a word such as `user`.
    pub(super) fn quote(self, name: &str) -> String {
        let quote = if self == Dialect::MySql { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// The expression's value as text.
    pub fn text(self, expression: &str) -> String {
        format!("CAST({expression} AS {})", if self == Dialect::MySql { "CHAR" } else { "TEXT" })
    }
}

async fn patiently<T>(limit: Duration, work: impl Future<Output = T>) -> io::Result<T> {
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "the database does not answer");
    tokio::time::timeout(limit, work).await.map_err(timed_out)
}

/// PostgreSQL's spelling of placeholders.
fn numbered(sql: &str) -> String {
    let mut pieces = sql.split('?');
    let mut numbered = pieces.next().unwrap_or_default().to_owned();
    for (number, piece) in (1..).zip(pieces) {
        _ = write!(numbered, "${number}{piece}");
    }
    numbered
}

/// A driver's error without its source, which its message already holds.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub sqlx::Error);
