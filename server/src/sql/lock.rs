//! The right to set a database up or copy to it, which takes many transactions. It belongs to a
//! connection or a process, so a kill frees it.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Database, Dialect};

const RETRY: Duration = Duration::from_millis(100);
/// MySQL's locks are the whole server's, and their names are short.
const MYSQL_NAME: &str = "CONCAT('plaudit ', CRC32(DATABASE()))";
const POSTGRES_NAME: &str = "hashtext('plaudit ' || current_schema())";

pub struct CopyLock(Option<File>);

impl CopyLock {
    pub async fn take(database: &mut Database) -> Result<Self> {
        let mut told = false;
        loop {
            if let Some(lock) = Self::try_take(database).await? {
                return Ok(lock);
            }
            tokio::time::sleep(RETRY).await;
            if !std::mem::replace(&mut told, true) {
                tracing::info!("waiting for another mirror's full copy");
            }
        }
    }

    async fn try_take(database: &mut Database) -> Result<Option<Self>> {
        let attempt = match database.dialect {
            Dialect::MySql => format!("SELECT CAST(GET_LOCK({MYSQL_NAME}, 0) AS CHAR)"),
            Dialect::Postgres => format!("SELECT pg_try_advisory_lock({POSTGRES_NAME})::int::text"),
            Dialect::Sqlite => return Self::try_file(database).await,
        };
        let taken = database.value(&attempt, &[]).await?.context("the URL names no database")?;
        Ok((taken == "1").then_some(Self(None)))
    }

    /// Not the database's own file: closing that would drop SQLite's locks on it.
    async fn try_file(database: &mut Database) -> Result<Option<Self>> {
        let path = database.value("SELECT nullif(file, '') FROM pragma_database_list", &[]).await?;
        let path = path.context("the database is not in a file")? + "-lock";
        let file = File::create(&path).with_context(|| format!("cannot create {path}"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(Some(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {path}")),
        }
    }

    pub async fn release(self, database: &mut Database) -> Result<()> {
        match (self.0, database.dialect) {
            (Some(file), _) => Ok(file.unlock()?),
            (_, Dialect::MySql) => database.run(&format!("DO RELEASE_LOCK({MYSQL_NAME})")).await,
            _ => database.run(&format!("SELECT pg_advisory_unlock({POSTGRES_NAME})")).await,
        }
    }
}
