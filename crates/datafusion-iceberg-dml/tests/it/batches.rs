//! Each step of a batch runs once, unless it is rolled back.

use crate::lake::*;

const DELETE: &str = "DELETE FROM t WHERE id > 1";
const INSERT: &str = "INSERT INTO t VALUES (3, 'c')";
const ROWS: &str = "SELECT id FROM t ORDER BY id";

/// A new session, as after a crash, that loads batch 1.
async fn loader(lake: &Lake) -> Lake {
    let loader = lake.rival().await;
    loader.script("SET iceberg.application_id = loader; SET iceberg.batch_id = 1").await;
    loader
}

async fn roll_back(lake: &Lake, to: Option<i64>) {
    lake.sql(&format!("CALL system.set_current_snapshot('t', {})", to.unwrap())).await;
}

/// Leaves the snapshots' summaries as the first release wrote them.
fn remove_batch_names(lake: &Lake) {
    for file in lake.listing().iter().filter(|it| it.extension().is_some_and(|it| it == "json")) {
        let json = std::fs::read_to_string(file).unwrap();
        std::fs::write(file, json.replace("\"committed-batch\"", "\"other\"")).unwrap();
    }
}

#[tokio::test]
async fn the_statements_of_a_batch_run_once_each_across_crashes() {
    let lake = with_rows(MODES[0]).await;
    assert_eq!(loader(&lake).await.sql(DELETE).await, ["1 false"]);
    for inserted in ["1 false", "0 true"] {
        let again = loader(&lake).await;
        assert_eq!(again.sql(DELETE).await, ["0 true"]);
        if inserted == "1 false" {
            again.error("INSERT INTO t SELECT 1 / (value - value), 'x' FROM range(1)").await;
        }
        assert_eq!(again.sql(INSERT).await, [inserted]);
        assert_eq!(
            again.sql(&format!("-- A retry.\n{};", INSERT.replace(", ", ","))).await,
            ["0 true"]
        );
        assert_eq!(lake.sql(ROWS).await, ["1", "3"]);
    }
}

#[tokio::test]
async fn a_batch_that_was_rolled_back_loads_again() {
    for upkeep in ["SELECT 1", "ALTER TABLE t CREATE BRANCH backup", "VACUUM"] {
        let lake = with_rows(MODES[0]).await;
        let (good, session) = (lake.table("t").await.snapshot_id(), loader(&lake).await);
        session.sql("INSERT INTO t VALUES (666, 'bad')").await;
        if upkeep != "VACUUM" {
            lake.sql(upkeep).await;
        }
        roll_back(&lake, good).await;
        if upkeep == "VACUUM" {
            lake.script(
                "INSERT INTO t VALUES (0, ''); DELETE FROM t WHERE id = 0; VACUUM t RETAIN 0 HOURS",
            )
            .await;
        }
        assert_eq!(session.sql(INSERT).await, ["1 false"], "{upkeep}");
        lake.sql("VACUUM t RETAIN 0 HOURS").await;
        assert_eq!(loader(&lake).await.sql(INSERT).await, ["0 true"], "{upkeep}");
        assert_eq!(lake.sql(ROWS).await, ["1", "2", "3"]);
    }
}

#[tokio::test]
async fn a_rollback_that_is_taken_back_restores_the_batch() {
    let lake = with_rows(MODES[0]).await;
    let before = lake.table("t").await.snapshot_id();
    loader(&lake).await.sql(INSERT).await;
    let after = lake.table("t").await.snapshot_id();
    roll_back(&lake, before).await;
    roll_back(&lake, after).await;
    assert_eq!(loader(&lake).await.sql(INSERT).await, ["0 true"]);
}

#[tokio::test]
async fn a_gap_in_the_history_is_not_taken_for_a_rollback() {
    let lake = with_rows(MODES[0]).await;
    loader(&lake).await.sql(INSERT).await;
    lake.script(
        "ALTER TABLE t CREATE TAG loaded; UPDATE t SET name = 'x'; UPDATE t SET name = 'y'",
    )
    .await;
    for upkeep in ["SELECT 1", "ALTER TABLE t DROP TAG loaded"] {
        lake.script(&format!("{upkeep}; VACUUM t RETAIN 0 HOURS")).await;
        assert_eq!(loader(&lake).await.sql(INSERT).await, ["0 true"]);
    }
}

#[tokio::test]
async fn a_rolled_back_snapshot_that_does_not_name_its_batch_is_found_in_the_log() {
    for upkeep in ["SELECT 1", "VACUUM t RETAIN 0 HOURS"] {
        let lake = with_rows(MODES[0]).await;
        let good = lake.table("t").await.snapshot_id();
        loader(&lake).await.sql(INSERT).await;
        remove_batch_names(&lake);
        let loaded = lake.table("t").await.snapshot_id();

        lake.sql("DELETE FROM t").await;
        roll_back(&lake, loaded).await;
        assert_eq!(loader(&lake).await.sql(INSERT).await, ["0 true"]);
        roll_back(&lake, good).await;
        lake.sql(upkeep).await;
        assert_eq!(loader(&lake).await.sql(INSERT).await, ["1 false"], "{upkeep}");
    }
}

#[tokio::test]
async fn unsetting_the_property_runs_every_step_again() {
    let lake = with_rows(MODES[0]).await;
    for _ in 0..2 {
        loader(&lake).await.script(&format!("{DELETE}; {INSERT}")).await;
        assert_eq!(lake.sql(ROWS).await, ["1", "3"]);
        lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('committed-batches.loader')").await;
    }
}

#[tokio::test]
async fn of_two_loads_whose_snapshots_do_not_name_their_batch_the_later_counts() {
    let lake = with_rows(MODES[0]).await;
    let good = lake.table("t").await.snapshot_id();
    loader(&lake).await.sql(INSERT).await;
    roll_back(&lake, good).await;
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('committed-batches.loader')").await;
    loader(&lake).await.sql(INSERT).await;
    remove_batch_names(&lake);
    for upkeep in ["SELECT 1", "VACUUM t RETAIN 0 HOURS"] {
        lake.sql(upkeep).await;
        assert_eq!(loader(&lake).await.sql(INSERT).await, ["0 true"], "{upkeep}");
    }
}
