//! Which failures time may cure.

use std::io;

use plaudit_client::Error;
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteError;

use super::database::Failure;

/// Whether the server or the database is away, busy or full, as opposed to refusing the work.
pub fn is_outage(error: &anyhow::Error) -> bool {
    if let Some(Failure(error)) = error.downcast_ref() {
        return match error {
            sqlx::Error::Database(error) => passes(&**error),
            other => matches!(other, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)),
        };
    }
    error.downcast_ref().is_some_and(Error::is_outage)
        || error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::TimedOut)
}

fn passes(error: &dyn DatabaseError) -> bool {
    let code = error.code().unwrap_or_default();
    if error.try_downcast_ref::<SqliteError>().is_some() {
        // Busy, locked, full.
        return code.parse().is_ok_and(|code: u32| matches!(code & 0xFF, 5 | 6 | 13));
    }
    // MySQL has no SQLSTATE for these: full (two ways), too many connections (three), a lock wait,
    // read-only (two), a failed commit, idle for too long.
    let numbers = [1021, 1114, 1040, 1203, 1226, 1205, 1290, 1836, 1180, 4031];
    // Connection, rollback, resources, shutdown, killed, read-only, idle, a lock wait.
    let states = ["08", "40", "53", "57", "70100", "25006", "25P03", "55P03"];
    error.try_downcast_ref().is_some_and(|e: &MySqlDatabaseError| numbers.contains(&e.number()))
        || states.iter().any(|state| code.starts_with(state))
}
