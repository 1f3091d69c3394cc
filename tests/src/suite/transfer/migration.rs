//! The migration guide's commands, run as they stand.

use std::process::Command;

use plaudit::sql::Dialect;

use super::redis::Redis;
use crate::command_line::success;
use crate::docs::page;
use crate::harness::{Server, SqlServer};

/// User 1002's unlike has reached only Plaudit, 1003's only MySQL, and 1004's like only Redis.
const OLD_TABLES: &str = "
    CREATE TABLE like_record (id BIGINT AUTO_INCREMENT PRIMARY KEY, target_type TINYINT NOT NULL,
        target_id BIGINT NOT NULL, user_id BIGINT NOT NULL, status TINYINT NOT NULL,
        create_time DATETIME(3) NOT NULL, update_time DATETIME(3) NOT NULL,
        UNIQUE (target_type, target_id, user_id), INDEX (user_id));
    CREATE TABLE content_counter (target_type TINYINT, target_id BIGINT, like_count BIGINT NOT NULL,
        update_time DATETIME NOT NULL, PRIMARY KEY (target_type, target_id));
    INSERT INTO like_record VALUES
        (1, 1, 42, 1001, 1, FROM_UNIXTIME(1600000000), FROM_UNIXTIME(1700000300)),
        (2, 1, 42, 1002, 1, FROM_UNIXTIME(1600000000), FROM_UNIXTIME(1600000000)),
        (3, 1, 42, 1003, 0, FROM_UNIXTIME(1600000000), FROM_UNIXTIME(1650000000.25)),
        (4, 2, 7, 1001, 1, FROM_UNIXTIME(1600000000), FROM_UNIXTIME(1600000000));
    INSERT INTO content_counter VALUES (1, 42, 9, NOW()), (2, 7, 1, NOW())";

#[test]
#[ignore = "needs MariaDB and Redis"]
fn the_guide_leads_there_and_back() {
    let (server, database) = (Server::start(""), SqlServer::start(Dialect::MySql));
    let mut redis = Redis::start();
    database.run(OLD_TABLES);
    redis.run(&["SADD like_users:1:42 1001 1003 1004", "SET like_count:1:42 8", "SET session 1"]);
    let program = server.tool_command("").get_program().to_owned();
    std::os::unix::fs::symlink(program, server.home().join("plaudit")).unwrap();
    let path = [server.home(), &page(".tools/redis/bin"), "/usr/bin".as_ref(), "/bin".as_ref()];
    let path = std::env::join_paths(path).unwrap();

    let guide = std::fs::read_to_string(page("docs/migration.md")).unwrap();
    let mut blocks = guide.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let settings = (blocks.next().unwrap())
        .replace("127.0.0.1:7420", &server.address)
        .replace("mysql://app@127.0.0.1:3306/shop", &database.url())
        .replace("redis://127.0.0.1:6379/0", &redis.url);
    for ours in [&server.address, &database.url(), &redis.url] {
        assert!(settings.contains(ours), "the guide's addresses have changed");
    }
    let mut step = || {
        let (mut shell, script) = (Command::new("bash"), settings.clone() + blocks.next().unwrap());
        shell.env_clear().env("PATH", &path).args(["-euo", "pipefail", "-c", &script]);
        success(shell.output().unwrap())
    };
    let likes = || database.rows("target_id, user_id", "like_record WHERE status = 1");
    let counts = || database.rows("target_id, like_count", "content_counter");

    let [_write_to_both, _from_mysql, _from_redis] = [step(), step(), step()];
    assert_eq!(server.ask("ISLIKER post 42 1001 1002 1003 1004").to_string(), "[1, 0, 0, 1]");
    let compared = step();
    for difference in ["\"1002\"", "\"1004\"", "content_counter post", "differences: 3"] {
        assert!(compared.contains(difference), "{compared}");
    }

    assert!(step().contains("differences: 0"), "cutting over");
    assert_eq!(likes(), ["42|1001", "42|1004", "7|1001"]);
    assert_eq!(counts(), ["42|2", "7|1"]);
    let backfilled = "like_record WHERE user_id = 1003";
    assert_eq!(database.rows("UNIX_TIMESTAMP(create_time)", backfilled), ["1600000000.000"]);

    let _delete_keys = step();
    assert_eq!(redis.ask::<Vec<String>>("KEYS *"), ["session"]);

    server.connect().pipeline(&["UNLIKE post 42 1001", "LIKE comment 7 1005"]);
    assert!(step().contains("differences: 0"), "rolling back");
    assert_eq!(likes(), ["42|1004", "7|1001", "7|1005"]);
    assert_eq!(counts(), ["42|1", "7|2"]);
    database.run("DROP TABLE plaudit_mirror");
    assert_eq!(blocks.next(), None);
}
