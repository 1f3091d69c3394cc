//! Tables that were there before the mirror.

use plaudit::sql::Dialect;

use super::rig::{COUNTER, Rig};

/// Makes both tables as an application might have them, with ids of the given type.
pub fn create(rig: &Rig, target_type: &str, id: &str) {
    let (serial, count, created, updated) = match rig.sql.dialect {
        Dialect::MySql => (
            "BIGINT AUTO_INCREMENT",
            "INT UNSIGNED",
            "DATETIME",
            "TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP",
        ),
        Dialect::Postgres => ("BIGSERIAL", "INTEGER", "TIMESTAMP(0)", "TIMESTAMPTZ"),
        Dialect::Sqlite => ("INTEGER", "INTEGER", "DATETIME", "TIMESTAMP"),
    };
    let key = format!("id {serial} PRIMARY KEY, target_type {target_type}, target_id {id}");
    rig.sql.run(&format!(
        "CREATE TABLE like_record ({key}, user_id {id}, status SMALLINT, create_time {created}, \
           update_time {updated}, UNIQUE (user_id, target_type, target_id)); \
         CREATE TABLE content_counter ({key}, like_count {count} CHECK (like_count >= 0), \
           share_count INTEGER DEFAULT 5, update_time INTEGER, UNIQUE (target_type, target_id))"
    ));
}

pub fn insert_record(values: &str) -> String {
    format!("INSERT INTO like_record (target_type, target_id, user_id, status) VALUES {values};")
}

pub fn insert_count(values: &str) -> String {
    format!("INSERT INTO content_counter ({COUNTER}) VALUES {values};")
}

pub fn integer_tables_are_adopted_only_when_asked(rig: &mut Rig) {
    const BIG: u64 = (1 << 62) + 1;
    create(rig, "SMALLINT", "BIGINT");
    rig.sql.run(&insert_record("(1, 1, 1, 0), (1, 9, 9, 1), (7, 1, 1, 1)"));
    rig.sql.run(&insert_count("(1, 9, 1), (7, 1, 1)"));
    rig.ask(&["LIKE post 1 1 AT 1700000000999", "LIKE post 1 2 AT 0"]);
    rig.ask(&[&format!("LIKE post 1 {BIG}"), &format!("LIKE post 1 {}", BIG + 1)]);
    rig.fails("mirror URL --once --target-types post=1", "--adopt");
    rig.fails("mirror URL --once --adopt", "--target-types");
    rig.fails("mirror URL --once --adopt --target-types post=1,clip=1", "conflict");
    rig.succeeds("mirror URL --once --adopt --target-types post=1");
    assert_eq!(rig.counts(), ["1|1|4", "1|9|1", "7|1|1"]);
    let created = rig.sql.rows("create_time", "like_record WHERE target_type = 1 AND user_id = 1");
    assert!(created[0].starts_with("2023-11-14 22:13:20"), "{created:?}");
    rig.fails("audit --against URL", "differences: 2");

    // A row that is imported after all is not counted twice.
    rig.ask(&[
        "LIKE post 9 9",
        "SETSTANDING 1 held",
        &format!("PURGE USER {BIG}"),
        "LIKE clip 1 2",
    ]);
    rig.fails("mirror URL --once", "--target-types clip=NUMBER");
    rig.fails("mirror URL --once --target-types post=2", "conflict");
    rig.ask(&["PURGE KIND clip"]);
    rig.succeeds("mirror URL --once");
    assert_eq!(rig.counts(), ["1|1|2", "1|9|1", "7|1|1"]);
    assert!(rig.succeeds("audit --against URL").contains("lacks it: target_type 7"));

    rig.ask(&["LIKE clip 1 2"]);
    rig.succeeds("mirror URL --once --target-types clip=2");
    rig.succeeds("audit --against URL --fix --delete-unknown");
    assert_eq!(rig.counts(), ["1|1|2", "1|9|1", "2|1|1", "7|1|1"]);
    assert_eq!(rig.sql.rows("share_count", "content_counter"), ["5"; 4]);
}

pub fn an_id_that_a_column_would_change_stops_the_mirror(rig: &mut Rig) {
    create(rig, "VARCHAR(10)", "BIGINT");
    rig.ask(&["LIKE post 1 7"]);
    rig.succeeds("mirror URL --once");
    for id in ["007", "+7", "7.0", "ann", "9223372036854775808"] {
        rig.ask(&[&format!("UNLIKE post 1 {id}")]);
        rig.fails("mirror URL --once", &format!("cannot hold \"{id}\" exactly"));
        rig.ask(&[&format!("PURGE USER {id}")]);
        rig.succeeds("mirror URL --once");
        assert_eq!(rig.sql.rows("user_id, status", "like_record"), ["7|1"]);
    }
}

pub fn ids_that_a_collation_merges_stop_the_mirror(rig: &mut Rig) {
    let (id, twins): (_, &[_]) = match rig.sql.dialect {
        Dialect::MySql => ("VARCHAR(20) COLLATE utf8mb4_general_ci", &["Ann", "ann ", "änn"]),
        Dialect::Postgres => ("CHAR(20)", &["ann "]),
        Dialect::Sqlite => ("TEXT COLLATE NOCASE", &["Ann"]),
    };
    create(rig, "VARCHAR(10)", id);
    rig.ask(&["LIKE post ann ann"]);
    rig.succeeds("mirror URL --once");
    for twin in twins {
        for (write, undo) in [
            (format!("UNLIKE post ann \"{twin}\""), format!("PURGE USER \"{twin}\"")),
            (format!("LIKE post \"{twin}\" bo"), "PURGE USER bo".into()),
        ] {
            rig.ask(&[&write]);
            rig.fails("mirror URL --once", "byte for byte");
            rig.ask(&[&undo]);
            rig.succeeds("mirror URL --once");
            assert_eq!(rig.sql.rows("user_id, status", "like_record"), ["ann|1"]);
            assert_eq!(rig.counts(), ["post|ann|1"]);
        }
    }
}

pub fn a_table_without_its_unique_key_is_refused(rig: &mut Rig) {
    let key = "target_type VARCHAR(9), target_id INTEGER";
    rig.sql.run(&format!(
        "CREATE TABLE like_record ({key}, user_id INTEGER, status INTEGER); \
         CREATE TABLE content_counter ({key}, like_count INTEGER)"
    ));
    rig.fails("mirror URL --once", "needs a unique key on (target_type, target_id, user_id)");
    rig.ask(&["LIKE post 1 1"]);
    rig.sql.run(&insert_record("('post', 1, 1, 1), ('post', 1, 1, 1)"));
    rig.fails("audit --against URL --settle 0s", "status in several rows");
}

pub fn integer_times_keep_their_unit(rig: &mut Rig) {
    let (key, unique) = ("target_type VARCHAR(9), target_id INTEGER", "target_type, target_id");
    rig.sql.run(&format!(
        "CREATE TABLE like_record ({key}, user_id INTEGER, status INTEGER, update_time BIGINT, \
           UNIQUE ({unique}, user_id)); \
         CREATE TABLE content_counter ({key}, like_count INTEGER, UNIQUE ({unique})); \
         INSERT INTO like_record VALUES ('post', 1, 1, 0, 1600000000)"
    ));
    rig.ask(&["LIKE post 1 1 AT 1700000000999"]);
    rig.succeeds("mirror URL --once --adopt");
    assert_eq!(rig.sql.rows("update_time", "like_record"), ["1700000000"]);
    // The unit is remembered when no value is left to suggest it.
    rig.ask(&["PURGE USER 1"]);
    rig.succeeds("mirror URL --once");
    rig.ask(&["LIKE post 1 2 AT 5999"]);
    rig.fails("mirror URL --once --time-unit ms", "another --time-unit");
    rig.succeeds("mirror URL --once");
    assert_eq!(rig.sql.rows("update_time", "like_record"), ["5"]);
    rig.succeeds("audit --against URL");
}
