//! Importing from SQL tables.

use plaudit::sql::Dialect;

use super::contents;
use crate::command_line::{failure, success};
use crate::harness::{SQL_PASSWORD, Server, SqlServer};

fn shards_are_imported(dialect: Dialect) {
    let (server, mut database) = (Server::start(""), SqlServer::start(dialect));
    let date = if dialect == Dialect::Postgres { "TIMESTAMP" } else { "DATETIME" };
    let mut urls = String::new();
    for (user, status) in [("007", 1), ("7", 0)] {
        database.fresh_database();
        urls += &format!("{} ", database.url());
        for shard in 0..2 {
            database.run(&format!(
                "CREATE TABLE likes_{shard} (target_type INT, target_id BIGINT, \
                 user_id VARCHAR(9), status INT, create_time {date}, update_time {date}); \
                 INSERT INTO likes_{shard} VALUES ({shard}, 9007199254740993, '{user}', {status}, \
                 '1970-01-02 00:00:00', '2023-11-14 22:13:20')"
            ));
        }
    }
    let import = format!("import {urls} --table likes_0,likes_1 --target-types a=0,b=1");
    assert!(success(server.tool(&import)).contains(" 4 loaded"));
    assert!(success(server.tool(&import)).contains(" 0 loaded"));
    let expected = ["a,#,007,1", "a,#,7,0", "b,#,007,1", "b,#,7,0"]
        .map(|row| format!("record,{row},86400000,1700000000000").replace('#', "9007199254740993"));
    assert_eq!(contents(&server), expected);

    database.run(
        "INSERT INTO likes_0 VALUES (5, 1, 'a', 1, '2020-01-01', '2020-01-01'), \
         (0, 2, '', 1, '2020-01-01', '2020-01-01'), (0, 3, 'a', 1, '2020-01-01', '2020-01-01')",
    );
    let message = failure(server.tool(&import));
    for cause in ["names no kind", r#"likes_0, a "2", user "": the user is missing"#] {
        assert!(message.contains(cause) && !message.contains(SQL_PASSWORD), "{message}");
    }
    assert_eq!(server.ask("COUNTS a 2 3").to_string(), "[0, 1]");

    other_names_are_understood(&database, date);
    if dialect == Dialect::MySql {
        let (server, url) = (Server::start(""), database.url() + "?timezone=%2B08:00");
        success(server.tool(&format!("import {url} --table likes_1 --target-types b=1")));
        assert_eq!(contents(&server), ["record,b,9007199254740993,7,0,57600000,1699971200000"]);
    }
}

fn other_names_are_understood(database: &SqlServer, date: &str) {
    let quote = if database.dialect == Dialect::MySql { '`' } else { '"' };
    database.run(&format!(
        "CREATE TABLE votes ({quote}Order{quote} INT, {quote}user{quote} INT, liked BOOLEAN, \
         created_at {date}, seen {date}); \
         INSERT INTO votes VALUES (1, 7, false, '1970-01-02', '1970-01-03'), \
         (2, 7, true, '1970-01-02', NULL), (3, 7, true, NULL, NULL)"
    ));
    let (server, import) = (Server::start(""), format!("import {} --table votes", database.url()));
    let message = failure(server.tool(&import));
    assert!(message.contains("votes: no column is the target"), "{message}");
    let import = import + " --kind k --columns target=order,time=seen";
    assert!(failure(server.tool(&import)).contains("--allow-empty-times"));
    success(server.tool(&(import + " --allow-empty-times")));
    let expected = [
        "record,k,1,7,0,86400000,172800000",
        "record,k,2,7,1,86400000,86400000",
        "record,k,3,7,1,0,0",
    ];
    assert_eq!(contents(&server), expected);
}

#[test]
fn sqlite() {
    shards_are_imported(Dialect::Sqlite);
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb() {
    shards_are_imported(Dialect::MySql);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgresql() {
    shards_are_imported(Dialect::Postgres);
}
