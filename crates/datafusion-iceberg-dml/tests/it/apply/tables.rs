//! APPLY CHANGES beside what else happens to a table: rollbacks, renames, VACUUM and upkeep.

use std::collections::BTreeSet;

use iceberg_txn::Catalog;

use crate::lake::*;

pub(super) const COLUMNS: [&str; 2] = ["id INT, v STRING, n INT", "id INT, v STRING"];

pub(super) async fn with_table(columns: &str, properties: &str) -> Lake {
    let lake = Lake::new(MODES[1]).await;
    lake.sql(&format!("CREATE TABLE t ({columns}) TBLPROPERTIES ('comment' = ''{properties})"))
        .await;
    lake
}

/// An event whose `v` is `gone` deletes its row.
pub(super) fn apply(events: &str) -> String {
    format!(
        "APPLY CHANGES INTO t FROM (VALUES {events}) e (id, v, n)
        KEYS (id) APPLY AS DELETE WHEN v = 'gone' SEQUENCE BY n"
    )
}

pub(super) async fn rows(lake: &Lake) -> Vec<String> {
    lake.sql("SELECT id, v FROM t ORDER BY id").await
}

#[tokio::test(flavor = "multi_thread")]
async fn contradicting_events_are_shown_and_commit_nothing() {
    for columns in COLUMNS {
        let lake = with_table(columns, "").await;
        lake.sql(&apply("(1, 'a', 5), (2, 'gone', 5)")).await;
        let before = lake.listing();
        for (events, cause) in [
            (
                "(7, 'a', 1), (7, 'b', 1), (7, 'c', 2)",
                "key id = 7 and the sequence 1: an event has v = a, and an event has v = b",
            ),
            ("(1, 'b', 5)", "the table's row has v = a, and an event has v = b"),
            ("(1, 'gone', 5)", "an event deletes the row"),
            ("(2, 'b', 5)", "an earlier event deletes the row"),
            ("(7, 'b', NULL)", "an event has a NULL sequence: id = 7, v = b"),
            ("(NULL, 'b', 1)", "an event has a NULL key"),
        ] {
            let error =
                lake.error(&apply(&format!("(8, 'new', 1), (9, 'gone', 1), {events}"))).await;
            assert!(error.contains(cause), "{error}");
            assert_eq!(lake.listing(), before);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_can_be_applied_again_after_a_rollback_or_a_replacement() {
    for columns in COLUMNS {
        let lake = with_table(columns, "").await;
        lake.sql(&apply("(1, 'a', 1), (2, 'a', 1), (3, 'gone', 9)")).await;
        let good = lake.table("t").await.snapshot_id().unwrap();
        lake.sql(&apply("(1, 'wrong', 5), (2, 'gone', 5)")).await;
        lake.sql(&format!("CALL system.rollback_to_snapshot('t', {good})")).await;
        lake.sql(&apply("(1, 'b', 5), (2, 'b', 4), (3, 'late', 1)")).await;
        assert_eq!(rows(&lake).await, ["1 b", "2 b"]);

        lake.sql(&format!("CREATE OR REPLACE TABLE t ({columns})")).await;
        lake.sql(&apply("(1, 'c', 1), (3, 'c', 1)")).await;
        assert_eq!(rows(&lake).await, ["1 c", "3 c"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tombstones_follow_their_table() {
    let lake = with_table(COLUMNS[0], "").await;
    lake.sql(&apply("(1, 'gone', 5)")).await;
    lake.script("ALTER TABLE t RENAME TO u; CREATE TABLE t (id INT, v STRING, n INT)").await;
    lake.sql(&apply("(1, 'new', 1), (2, 'gone', 1)")).await;
    assert_eq!(rows(&lake).await, ["1 new"]);
    lake.script(
        "DROP TABLE t; ALTER TABLE u RENAME TO t; ALTER TABLE t ALTER COLUMN id TYPE BIGINT",
    )
    .await;
    lake.sql(&apply("(1, 'late', 1), (2, 'a', 1), (5000000000, 'gone', 1)")).await;
    assert_eq!(rows(&lake).await, ["2 a"]);
    let tables = lake.catalog.tables(&ident("t").namespace).await.unwrap();
    assert_eq!(BTreeSet::from_iter(tables), ["t", "t__tombstones"].map(ident).into());

    let by_other_key = apply("(1, 'a', 9)").replace("KEYS (id)", "KEYS (v)");
    assert!(lake.error(&by_other_key).await.contains("other keys"));
    lake.sql("DROP TABLE t__tombstones").await;
    assert!(
        lake.error(&apply("(1, 'late', 1)")).await.contains("tombstones of default.t are gone")
    );
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('apply-changes.tombstones')").await;
    lake.sql(&apply("(1, 'late', 1)")).await;
    assert_eq!(rows(&lake).await, ["1 late", "2 a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn vacuum_expires_tombstones_only_by_the_property() {
    let lake = with_table(COLUMNS[0], "").await;
    lake.sql(&apply("(1, 'gone', 5)")).await;
    let set = |age| {
        format!("ALTER TABLE t SET TBLPROPERTIES ('apply-changes.tombstone-max-age-ms' = '{age}')")
    };
    for (statement, left) in [("SELECT 1".into(), "1"), (set(3_600_000), "1"), (set(0), "0")] {
        lake.script(&format!("{statement}; VACUUM t RETAIN 0 HOURS")).await;
        assert_eq!(lake.sql("SELECT count(*) FROM t__tombstones").await, [left]);
    }
    assert_eq!(lake.sql("SELECT count(*) FROM t__tombstones.snapshots").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn upkeep_bounds_the_files_of_a_feed() {
    let properties =
        ", 'apply-changes.auto-upkeep' = 'true', 'history.expire.max-snapshot-age-ms' = '1',
        'write.metadata.previous-versions-max' = '5'";
    let lake = with_table(COLUMNS[0], properties).await;
    for n in 0..100 {
        lake.sql(&apply(&format!("({}, 'v{n}', {n}), ({}, 'new', {n})", n % 3, n + 3))).await;
    }
    assert_eq!(
        lake.sql("SELECT count(*), max(v) FROM t WHERE id < 3 OR v = 'new'").await,
        ["103 v99"]
    );
    let counts =
        "SELECT (SELECT count(*) FROM t.files) < 40, (SELECT count(*) FROM t.snapshots) < 20";
    assert_eq!(lake.sql(counts).await, ["true true"]);
    assert!(lake.listing().len() < 150, "{}", lake.listing().len());
}

#[tokio::test(flavor = "multi_thread")]
async fn upkeep_keeps_a_hundred_snapshots_unless_the_table_gives_them_an_age() {
    for (age, count) in [("", "101"), (", 'history.expire.max-snapshot-age-ms' = '9999999'", "103")]
    {
        let properties = format!(", 'apply-changes.auto-upkeep' = 'true'{age}");
        let lake = with_table(COLUMNS[0], &properties).await;
        // The 102nd commit starts an expiry, and a compaction after it.
        while lake.table("t").await.metadata().last_sequence_number() < 102 {
            let n = lake.table("t").await.metadata().last_sequence_number();
            lake.sql(&apply(&format!("({n}, 'v', {n})"))).await;
        }
        assert_eq!(lake.sql("SELECT count(*) FROM t.snapshots").await, [count]);
        assert_eq!(lake.sql("SELECT count(*) FROM t").await, ["97"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_latest_of_many_events_wins_whatever_the_types_of_key_and_sequence() {
    for (key, sequence) in [("id", "n"), ("name", "at"), ("name, id", "day, n"), ("id", "word")] {
        let lake =
            with_table("id INT, name STRING, n BIGINT, at TIMESTAMP, day INT, word STRING", "")
                .await;
        // Each of 20,000 keys has three events, far apart and in no order, around the sequence 0.
        lake.sql(&format!(
            "APPLY CHANGES INTO t FROM (
                SELECT id, CAST(id AS STRING) AS name, n, to_timestamp_micros(n) AS at, CAST(n / 2 AS INT) AS day,
                    chr(CAST(n + 66 AS INT)) AS word
                FROM (SELECT CAST(value % 20000 AS INT) AS id, value % 3 - 1 AS n FROM range(60000))
            ) KEYS ({key}) APPLY AS DELETE WHEN id % 10 = 0 AND n = 1 SEQUENCE BY {sequence}"
        ))
        .await;
        let found = lake.sql("SELECT count(*), count(DISTINCT id), min(n) FROM t").await;
        assert_eq!(found, ["18000 18000 1"], "{key} by {sequence}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_larger_than_the_memory_is_applied() {
    for clause in ["", "IGNORE NULL UPDATES"] {
        let lake = Lake::with_pool(MODES[1], 8 << 20).await;
        lake.sql("CREATE TABLE t (id BIGINT, v STRING)").await;
        lake.sql(&format!(
            "APPLY CHANGES INTO t FROM (
                SELECT value % 10000 AS id, lpad(CAST(value AS STRING), 400, '0') AS v, value AS n
                FROM range(30000)
            ) KEYS (id) {clause} APPLY AS DELETE WHEN n % 10 = 0 SEQUENCE BY n"
        ))
        .await;
        let wrong = "count(*) FILTER (WHERE CAST(v AS BIGINT) <> id + 20000)";
        assert_eq!(lake.sql(&format!("SELECT count(*), {wrong} FROM t")).await, ["9000 0"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changelog_keeps_a_mirror_equal_to_its_table() {
    for version in [2, 3] {
        let lake = with_table(COLUMNS[1], "").await;
        lake.sql(&format!(
            "CREATE TABLE s (id INT, v STRING) TBLPROPERTIES ('format-version' = '{version}')"
        ))
        .await;
        let mut start = "NULL".to_owned();
        for script in [
            "INSERT INTO s VALUES (1, 'a'), (2, 'b'), (3, 'c'); UPDATE s SET v = 'x' WHERE id = 1",
            "UPDATE s SET id = 4 WHERE id = 2; DELETE FROM s WHERE id = 3; OPTIMIZE s",
            "INSERT INTO s VALUES (3, 'again'); UPDATE s SET v = 'y' WHERE id < 4",
        ] {
            lake.script(script).await;
            lake.sql(&format!(
                "APPLY CHANGES INTO t FROM table_changes(s, {start}) KEYS (id)
                APPLY AS DELETE WHEN _change_type IN ('DELETE', 'UPDATE_BEFORE') SEQUENCE BY _change_sequence"
            ))
            .await;
            assert_eq!(rows(&lake).await, lake.sql("SELECT * FROM s ORDER BY id").await);
            start = lake.table("s").await.snapshot_id().unwrap().to_string();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_id_skips_a_replay() {
    let lake = with_table(COLUMNS[1], "").await;
    lake.script("SET iceberg.application_id = 'feed'; SET iceberg.batch_id = 1").await;
    let statement = apply("(1, 'a', 1)");
    assert!(lake.sql(&statement).await[0].ends_with("false"));
    assert!(lake.sql(&statement).await[0].ends_with("true"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_is_followed_before_its_snapshots_expire() {
    let lake = with_table(COLUMNS[1], "").await;
    lake.sql(&apply("(1, 'a', 1), (2, 'a', 1)")).await;
    let good = lake.table("t").await.snapshot_id().unwrap();
    lake.sql(&apply("(1, 'gone', 5), (2, 'b', 5)")).await;
    lake.sql(&format!("CALL system.rollback_to_snapshot('t', {good})")).await;
    lake.sql("CALL system.expire_snapshots('t', TIMESTAMP '2100-01-01 00:00:00')").await;
    lake.sql(&apply("(1, 'x', 3), (2, 'x', 3)")).await;
    assert_eq!(rows(&lake).await, ["1 x", "2 x"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_return_to_a_ref_is_refused_once_the_snapshots_since_have_expired() {
    for (kind, script) in [
        ("TAG", "CALL system.expire_snapshots('t', TIMESTAMP '2100-01-01 00:00:00')"),
        ("TAG", "CALL system.erase('t', 'id = 7')"),
        ("BRANCH", "INSERT INTO t.branch_good VALUES (8, 'a', 1); VACUUM t RETAIN 0 HOURS"),
    ] {
        let lake = with_table(COLUMNS[0], "").await;
        lake.sql(&apply("(1, 'a', 1), (7, 'a', 1)")).await;
        lake.sql(&format!("ALTER TABLE t CREATE {kind} good")).await;
        lake.sql(&apply("(1, 'gone', 9)")).await;
        lake.sql(&apply("(2, 'a', 1)")).await;
        lake.script(script).await;
        lake.sql("CALL system.set_current_snapshot(table => 't', ref => 'good')").await;
        let found = lake.try_sql(&apply("(1, 'b', 2)")).await;
        assert!(found.is_err_and(|it| it.to_string().contains("rolled back further")), "{script}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_is_followed_though_the_snapshots_before_it_have_expired() {
    for definition in ["(id INT, v STRING, n INT)", "AS SELECT * FROM t WHERE id = 2"] {
        let lake = with_table(COLUMNS[0], "").await;
        for events in ["(1, 'a', 1)", "(1, 'gone', 5)", "(2, 'a', 1)"] {
            lake.sql(&apply(events)).await;
        }
        lake.script(&format!("VACUUM t RETAIN 0 HOURS; CREATE OR REPLACE TABLE t {definition}"))
            .await;
        lake.sql(&apply("(1, 'b', 1)")).await;
        assert_eq!(lake.sql("SELECT v FROM t WHERE id = 1").await, ["b"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_between_the_loads_of_the_two_tables_is_no_rollback() {
    let lake = with_table(COLUMNS[0], "").await;
    lake.sql(&apply("(0, 'a', 1), (1, 'gone', 5)")).await;
    let (rival, is_done) = (lake.rival().await, std::sync::atomic::AtomicBool::new(false));
    let feed = async {
        for id in 2..40 {
            lake.sql(&apply(&format!("({id}, 'gone', 5), (-{id}, 'a', 1)"))).await;
        }
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
    };
    let upkeep = async {
        while !is_done.load(std::sync::atomic::Ordering::Relaxed) {
            rival.sql("CALL system.expire_snapshots('t')").await;
        }
    };
    tokio::join!(feed, upkeep);
    assert_eq!(lake.sql("SELECT count(*) FROM t__tombstones").await, ["39"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn upkeep_keeps_the_tombstones_for_any_rollback() {
    let properties =
        ", 'apply-changes.auto-upkeep' = 'true', 'history.expire.max-snapshot-age-ms' = '1',
        'history.expire.min-snapshots-to-keep' = '5'";
    let lake = with_table(COLUMNS[0], properties).await;
    for n in 0..97 {
        lake.sql(&apply(&format!("({n}, 'v', 1)"))).await;
        for absent in (0..3).filter(|_| n > 90) {
            lake.sql(&apply(&format!("(-{n}{absent}, 'gone', 5)"))).await;
        }
    }
    let snapshots = lake.sql("SELECT snapshot_id FROM t.snapshots ORDER BY committed_at").await;
    assert!(snapshots.len() < 10);
    lake.sql(&format!("CALL system.rollback_to_snapshot('t', {})", snapshots[0])).await;
    lake.sql(&apply("(-910, 'late', 1), (-950, 'back', 1)")).await;
    assert_eq!(lake.sql("SELECT id FROM t WHERE id < 0").await, ["-950"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_rolled_forward_again_takes_no_events() {
    for columns in COLUMNS {
        let lake = with_table(columns, "").await;
        lake.sql(&apply("(1, 'a', 1), (2, 'a', 1)")).await;
        let before = lake.table("t").await.snapshot_id().unwrap();
        lake.sql(&apply("(1, 'gone', 5)")).await;
        let after = lake.table("t").await.snapshot_id().unwrap();
        lake.sql(&format!("CALL system.rollback_to_snapshot('t', {before})")).await;
        lake.sql(&apply("(2, 'b', 2)")).await;
        lake.sql(&format!("CALL system.set_current_snapshot('t', {after})")).await;
        assert!(lake.error(&apply("(1, 'late', 3)")).await.contains("was undone and is back"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_sequence_is_refused_though_there_are_no_tombstones() {
    let lake = with_table(COLUMNS[0], "").await;
    lake.sql(&apply("(1, 'a', 9)")).await;
    let respelled = apply("(1, 'late', 2)").replace("BY n", "BY n + 0");
    assert!(lake.error(&respelled).await.contains("another sequence"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sequence_from_a_file_keeps_its_type() {
    let mut lake = with_table(COLUMNS[1], "").await;
    lake.context = lake.context.enable_url_table();
    let file = lake.directory.path().join("events.csv");
    let from_file = |lines: &str| {
        std::fs::write(&file, format!("id,v,n\n{lines}")).unwrap();
        format!("APPLY CHANGES INTO t FROM '{}' KEYS (id) SEQUENCE BY n", file.display())
    };
    let padded = "1,old,9\n1,new,10\n2,x,007\n";
    assert!(lake.error(&from_file(padded)).await.contains("may be text or a number"));
    for lines in ["1,first,1\n", "", padded] {
        lake.sql(&from_file(lines)).await;
    }
    assert_eq!(rows(&lake).await, ["1 new", "2 x"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn later_events_do_not_undo_an_update_or_a_delete() {
    let lake = with_table(COLUMNS[0], "").await;
    let partial = |events| apply(events).replace("(id) APPLY", "(id) IGNORE NULL UPDATES APPLY");
    lake.sql(&partial("(1, 'long', 1), (1, NULL, 2)")).await;
    lake.sql("UPDATE t SET v = 'redacted'").await;
    lake.sql(&partial("(1, NULL, 3)")).await;
    assert_eq!(rows(&lake).await, ["1 redacted"]);

    let lake = with_table("id INT, v STRING, __START_AT INT, __END_AT INT", "").await;
    let history = |events| apply(events) + " STORED AS SCD TYPE 2";
    let versions = async || lake.sql("SELECT v FROM t ORDER BY 1").await;
    lake.sql(&history("(1, 'a', 1), (1, 'a', 2), (1, 'b', 3)")).await;
    lake.sql("UPDATE t SET v = 'A' WHERE v = 'a'").await;
    lake.sql(&history("(1, 'c', 4)")).await;
    assert_eq!(versions().await, ["A", "b", "c"]);
    lake.sql("DELETE FROM t").await;
    lake.sql(&history("(1, 'd', 9)")).await;
    assert_eq!(versions().await, ["d"]);
}
