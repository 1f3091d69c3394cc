//! The tables that the mirror makes, and what it needs of those that it finds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::ledger::LEDGER;
use super::table::{RECORD_TIMES, Table};
use super::{COUNTERS, Database, Dialect, RECORDS};

/// Lists the counters that were kept although the server has no record of their target.
pub const FOREIGN_COUNTERS: &str = "plaudit_foreign_counter";

/// Makes whichever tables are missing. With `numbered`, `target_type` is an integer.
pub async fn create(database: &mut Database, numbered: bool) -> Result<()> {
    let (id, options) = match database.dialect {
        Dialect::MySql => {
            // The plain `utf8mb4_bin` ignores trailing spaces.
            let collations = "SELECT collation_name FROM information_schema.collations \
                              WHERE collation_name IN ('utf8mb4_nopad_bin', 'utf8mb4_0900_bin')";
            let collation = database.value(collations, &[]).await?;
            let id = collation.map(|name| format!("VARCHAR(255) COLLATE {name}"));
            (id.unwrap_or("VARBINARY(255)".into()), "ENGINE = InnoDB ROW_FORMAT = DYNAMIC")
        }
        Dialect::Postgres => ("TEXT COLLATE \"C\"".into(), ""),
        Dialect::Sqlite => ("TEXT".to_owned(), "WITHOUT ROWID"),
    };
    let name = id.replace("255", "64");
    let target = |kind: &str| format!("target_type {kind} NOT NULL, target_id {id} NOT NULL");
    let key = target(if numbered { "BIGINT" } else { &name });
    let mut records = format!(
        "{key}, user_id {id} NOT NULL, status SMALLINT NOT NULL, create_time BIGINT NOT NULL, \
         update_time BIGINT NOT NULL, PRIMARY KEY (target_type, target_id, user_id)"
    );
    // MySQL commits after each of these statements, so the index has to be part of the first.
    let index = if database.dialect == Dialect::MySql {
        records += &format!(", INDEX {RECORDS}_user (user_id)");
        String::new()
    } else {
        format!("CREATE INDEX {RECORDS}_user ON {RECORDS} (user_id);")
    };
    let by_target = "PRIMARY KEY (target_type, target_id)";
    let counters =
        format!("{key}, like_count BIGINT NOT NULL, update_time BIGINT NOT NULL, {by_target}");
    let ledger = "id INTEGER PRIMARY KEY, event_cursor TEXT NOT NULL, lag_events BIGINT NOT NULL, \
                  caught_up_time BIGINT NOT NULL, update_time BIGINT NOT NULL, \
                  copying SMALLINT NOT NULL, adopted SMALLINT NOT NULL, \
                  target_types TEXT NOT NULL, time_unit_ms INTEGER NOT NULL";
    for (table, columns, index) in [
        (RECORDS, &*records, &*index),
        (COUNTERS, &counters, ""),
        (FOREIGN_COUNTERS, &format!("{}, {by_target}", target(&name)), ""),
        (LEDGER, ledger, ""),
    ] {
        if Table::find(database, table).await?.is_none() {
            let create =
                format!("BEGIN; CREATE TABLE {table} ({columns}) {options}; {index} COMMIT");
            database.run(&create).await?;
        }
    }
    if database.dialect == Dialect::Sqlite {
        // So that readers and the mirror do not wait for each other.
        database.run("PRAGMA journal_mode = WAL").await?;
    }
    Ok(())
}

/// Refuses a table in which a write could be doubled, merged with another or only half undone.
pub async fn check(
    database: &mut Database,
    table: &Table,
    key: &[&str],
    value: &str,
) -> Result<()> {
    let name = &table.name;
    table.columns(key)?;
    ensure!(table.column(value)?.is_integer(), "{name}.{value} must be an integer");
    for time in RECORD_TIMES.iter().filter_map(|time| table.optional(time)) {
        ensure!(time.takes_times(), "{name}.{} must be an integer or a timestamp", time.name);
    }
    let (keys, wanted) =
        (unique_keys(database, name).await?, key.iter().map(|&c| c.into()).collect());
    ensure!(
        keys.contains(&wanted) && keys.iter().all(|key| *key == wanted || !key.is_subset(&wanted)),
        "{name} needs a unique key on ({}), and none on only a part of that",
        key.join(", ")
    );
    if database.dialect == Dialect::MySql {
        let engine = "SELECT transactions FROM information_schema.tables \
                      JOIN information_schema.engines USING (engine) \
                      WHERE table_schema = DATABASE() AND table_name = ?";
        let transactions = database.value(engine, &[name]).await?;
        ensure!(transactions.as_deref() == Some("YES"), "{name} needs an engine with transactions");
    }
    Ok(())
}

async fn unique_keys(database: &mut Database, table: &str) -> Result<Vec<BTreeSet<String>>> {
    let catalog = match database.dialect {
        // A key on a column's prefix is not a key on the column.
        Dialect::MySql => {
            "SELECT index_name, CONCAT(column_name, IFNULL(sub_part, '')) \
             FROM information_schema.statistics \
             WHERE table_schema = DATABASE() AND table_name = ? AND non_unique = 0"
        }
        Dialect::Postgres => {
            "SELECT indexrelid::text, attname::text FROM pg_index \
             JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]) \
             WHERE indrelid = to_regclass(quote_ident(?)) AND indisunique AND indpred IS NULL"
        }
        Dialect::Sqlite => {
            "SELECT list.name, info.name \
             FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS info \
             WHERE list.\"unique\" AND NOT list.partial"
        }
    };
    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    for row in database.query(catalog, &[table]).await? {
        let column = row[1].as_deref().unwrap_or_default().to_lowercase();
        keys.entry(row[0].clone()).or_default().insert(column);
    }
    Ok(keys.into_values().collect())
}
