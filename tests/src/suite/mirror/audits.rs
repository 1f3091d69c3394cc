//! Comparing and fixing.

use fastrand::Rng;

use super::rig::{Rig, churn};
use super::team_tables::{create, insert_count, insert_record};
use crate::harness::meanwhile;

pub fn damage_is_listed_and_fixed(rig: &mut Rig) {
    for target in 1..=6 {
        rig.ask(&[&format!("LIKE post {target} ann AT 5")]);
    }
    rig.succeeds("mirror URL --once");
    rig.sql.run(
        "DELETE FROM like_record WHERE target_id = '1'; \
         UPDATE like_record SET status = 9 WHERE target_id = '2'; \
         UPDATE like_record SET create_time = 4 WHERE target_id = '3'; \
         UPDATE content_counter SET like_count = 8 WHERE target_id = '4'; \
         DELETE FROM content_counter WHERE target_id = '5'; \
         INSERT INTO like_record VALUES ('post', '6', 'bo', 1, 7, 7); \
         INSERT INTO content_counter VALUES ('post', '7', 3, 7)",
    );
    // Damage is found behind a mirror's lag too.
    rig.ask(&["LIKE post 4 cy"]);
    let ours = "Plaudit has status 1, created 5, updated 5; the database has";
    let listed = format!(
        "like_record post \"6\" \"bo\": Plaudit has nothing; the database has status 1, created 7, updated 7\n\
         like_record post \"1\" \"ann\": {ours} nothing\n\
         like_record post \"2\" \"ann\": {ours} status 9, created 5, updated 5\n\
         like_record post \"3\" \"ann\": {ours} status 1, created 4, updated 5\n\
         content_counter post \"7\": Plaudit has nothing; the database has count 3\n\
         content_counter post \"4\": Plaudit has count 2; the database has count 9\n\
         content_counter post \"5\": Plaudit has count 1; the database has nothing\n\
         records: 7, counters: 6, differences: 7\n"
    );
    rig.fails("audit --against URL", &listed);
    rig.fails("audit --against URL --fix", "fixed: 5");
    rig.fails("audit --against URL", "differences: 2");
    rig.succeeds("audit --against URL --fix --delete-unknown");
    rig.succeeds("audit --against URL");
    rig.assert_mirrored();
}

pub fn lag_and_live_writes_raise_no_alarm(rig: &mut Rig) {
    let mut random = Rng::with_seed(3);
    churn(&rig.server.address, &mut random, 2000);
    rig.succeeds("mirror URL --once");
    churn(&rig.server.address, &mut random, 2000);
    rig.under_writes(4, || {
        rig.succeeds("audit --against URL");
        let _mirror = rig.start_mirror();
        for _ in 0..6 {
            rig.succeeds("audit --against URL");
        }
    });
}

pub fn fixing_beside_a_running_mirror_is_exact(rig: &mut Rig) {
    churn(&rig.server.address, &mut Rng::with_seed(5), 2000);
    rig.succeeds("mirror URL --once");
    for round in 0..3 {
        rig.sql.run(
            "UPDATE content_counter SET like_count = like_count + 100; \
             DELETE FROM like_record WHERE user_id LIKE 'u1%'",
        );
        let _mirror = rig.start_mirror();
        rig.under_writes(round, || _ = rig.succeeds("audit --against URL --fix --delete-unknown"));
        rig.await_mirror();
        rig.assert_mirrored();
    }
}

pub fn an_applications_tables_are_compared_during_dual_writes(rig: &mut Rig) {
    const AUDIT: &str = "audit --against URL --target-types post=1 --settle 1s";
    create(rig, "SMALLINT", "BIGINT");
    rig.sql
        .run(&(insert_record("(1, 2, 1, 1)") + &insert_count("(1, 1, 0), (1, 2, 1), (1, 3, 0)")));
    rig.ask(&["LIKE post 2 1", "UNLIKE post 2 2", "LIKE follow 1 1"]);
    let (shared, mut user) = (&*rig, 0);
    let dual_write = || {
        user += 1;
        let to_server = || shared.ask(&[&format!("LIKE post 1 {user}")]);
        let count = "UPDATE content_counter SET like_count = like_count + 1 WHERE target_id = 1";
        let to_database =
            || shared.sql.run(&(insert_record(&format!("(1, 1, {user}, 1)")) + count));
        let halves: [&dyn Fn(); 2] = [&to_server, &to_database];
        halves[user % 2]();
        halves[1 - user % 2]();
    };
    meanwhile(dual_write, || {
        assert!(rig.succeeds(AUDIT).contains("lacks it: kind follow"));
        rig.ask(&["LIKE post 2 3"]);
        rig.sql
            .run("UPDATE content_counter SET like_count = like_count + 9000 WHERE target_id = 1");
        let printed = rig.fails(AUDIT, "differences: 3");
        assert!(printed.contains("like_record post \"2\" \"3\""), "{printed}");
    });
    rig.fails(&format!("{AUDIT} --fix"), "only a database that the mirror owns");
}

pub fn an_applications_times_are_compared(rig: &mut Rig) {
    const AUDIT: &str = "audit --against URL --target-types post=1 --settle 0s";
    create(rig, "SMALLINT", "BIGINT");
    rig.sql.run(&(insert_record("(1, 1, 1, 1), (1, 1, 2, 1)") + &insert_count("(1, 1, 2)")));
    rig.sql.run("UPDATE like_record SET update_time = '2023-11-14 22:13:20'");
    rig.ask(&["LIKE post 1 1 AT 1700000000001", "LIKE post 1 2 AT 1700003600000"]);
    assert!(rig.succeeds(AUDIT).contains("which --times lists: 1\n"));
    let printed = rig.fails(&format!("{AUDIT} --times"), "differences: 1\n");
    assert!(printed.contains("like_record post \"1\" \"2\""), "{printed}");
}
