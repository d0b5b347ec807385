//! Writers that stall or fail between their commits, on a catalog that commits one table at a time.

use std::sync::Arc;

use super::tables::{COLUMNS, apply, rows, with_table};
use crate::faults::injector::Injector;
use crate::lake::*;

/// Runs `statement` up to its next commit after the first `commits`. The result runs the rest.
async fn stalled(lake: &Lake, statement: String, commits: usize) -> impl Future + use<> {
    let injector = Injector::open(lake.directory.path()).await;
    let writer = lake.through(Arc::clone(&injector) as _).await;
    injector.permits.forget_permits(usize::MAX);
    injector.permits.add_permits(commits);
    let task = tokio::spawn(async move { writer.sql(&statement).await });
    injector.stalled.notified().await;
    async move {
        injector.permits.add_permits(100);
        task.await.unwrap();
    }
}

async fn without_transactions(columns: &str) -> (Lake, Arc<Injector>) {
    let lake = with_table(columns, "").await;
    let injector = Injector::open(lake.directory.path()).await;
    (lake.through(Arc::clone(&injector) as _).await, injector)
}

async fn rollback_to_now(lake: &Lake) -> String {
    format!(
        "CALL system.rollback_to_snapshot('t', {})",
        lake.table("t").await.snapshot_id().unwrap()
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_writers_old_row_does_not_pass_for_its_event() {
    let apply = |event: &str| {
        format!(
            "APPLY CHANGES INTO t FROM (VALUES {event}) e (id, a, b, n) KEYS (id)
            IGNORE NULL UPDATES SEQUENCE BY n"
        )
    };
    for commits in 0..3 {
        let (lake, _) = without_transactions("id INT, a STRING, b STRING").await;
        lake.sql(&apply("(1, 'a', 'old', 10)")).await;
        let first = stalled(&lake, apply("(1, 'b', 'new', 20)"), 1).await;
        let second = stalled(&lake, apply("(1, 'c', NULLIF('', ''), 30)"), commits).await;
        first.await;
        second.await;
        assert_eq!(lake.sql("SELECT * FROM t").await, ["1 c new"], "{commits}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_confirmation_does_not_hide_a_rivals_delete_from_a_rollback() {
    let (lake, _) = without_transactions(COLUMNS[1]).await;
    lake.sql(&apply("(1, 'a', 1)")).await;
    let confirming = stalled(&lake, apply("(2, 'a', 1)"), 2).await;
    let rollback = rollback_to_now(&lake).await;
    lake.sql(&apply("(1, 'gone', 9)")).await;
    confirming.await;
    lake.sql(&rollback).await;
    lake.sql(&apply("(1, 'b', 2)")).await;
    assert_eq!(rows(&lake).await, ["1 b", "2 a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_undoes_the_tombstones_of_a_failed_attempt() {
    for (columns, batches_between) in COLUMNS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let (lake, injector) = without_transactions(columns).await;
        lake.sql(&apply("(1, 'a', 1), (9, 'gone', 1)")).await;
        let rollback = rollback_to_now(&lake).await;
        for _ in 0..batches_between {
            lake.sql(&apply("(2, 'a', 1), (8, 'gone', 1)")).await;
        }
        injector.fault.lock().commits_left = Some(1);
        lake.error(&apply("(1, 'gone', 9)")).await;
        injector.fault.lock().commits_left = None;
        lake.sql(&apply("(1, 'gone', 9)")).await;
        lake.sql(&rollback).await;
        lake.sql(&apply("(1, 'b', 2), (8, 'b', 0), (9, 'late', 0)")).await;
        assert_eq!(rows(&lake).await, ["1 b", "8 b"], "{columns}, {batches_between}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_adds_no_snapshot() {
    let (lake, _) = without_transactions(COLUMNS[1]).await;
    for _ in 0..3 {
        lake.sql(&apply("(1, 'a', 1)")).await;
        assert_eq!(lake.sql("SELECT count(*) FROM t__tombstones.snapshots").await, ["2"]);
    }
}
