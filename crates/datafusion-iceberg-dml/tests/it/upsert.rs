//! The keyed upsert, from each kind of source.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use datafusion::arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion_iceberg_dml::{IcebergSession, Upsert, UpsertSource};

use crate::lake::*;

fn by_id() -> Upsert {
    Upsert::default().with_keys(["id"])
}

/// Returns how many rows it inserted and updated.
async fn upsert(lake: &Lake, query: &str, options: Upsert) -> Result<(u64, u64)> {
    let rows = lake.context.iceberg_sql(query).await?.execute_stream().await?;
    let counts = lake.context.iceberg_upsert("t", rows, &options).await?;
    Ok((counts.inserted, counts.updated))
}

fn batch(columns: [(&str, Vec<i64>); 3]) -> RecordBatch {
    let columns =
        columns.map(|(name, values)| (name, Arc::new(Int64Array::from(values)) as ArrayRef));
    RecordBatch::try_from_iter(columns).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_latest_row_wins_and_of_equals_the_last() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t (id INT, version INT, \"Units\" INT)").await;
    lake.sql("INSERT INTO t VALUES (0, 9, 0), (1, NULL, 0), (2, 5, 0)").await;
    let batches = (1..=50).map(|units| {
        let versions = vec![5, 5, 5, 100 - units];
        batch([("units", vec![units; 4]), ("ID", vec![0, 1, 2, 3]), ("version", versions)])
    });
    let batches: Vec<RecordBatch> = batches.collect();
    let reader = RecordBatchIterator::new(batches.clone().into_iter().map(Ok), batches[0].schema());
    let options = by_id().with_latest_by("version");
    let counts = lake
        .context
        .iceberg_upsert("t", UpsertSource::from_reader(reader), &options)
        .await
        .unwrap();
    assert_eq!((counts.inserted, counts.updated, counts.copied), (1, 2, 1));
    let expected = ["0 9 0", "1 5 50", "2 5 50", "3 99 1"];
    assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, expected);

    let rows = "SELECT 0 AS id, 1 AS version, value AS units, -value AS lsn FROM range(3, 9)";
    assert_eq!(upsert(&lake, rows, by_id().with_latest_by("lsn")).await.unwrap(), (0, 1));
    assert_eq!(lake.sql("SELECT * FROM t WHERE id = 0").await, ["0 1 3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_may_be_null_or_a_member_of_a_struct() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t (p STRUCT<tag: INT, id: INT>, v INT) PARTITIONED BY (p.id)").await;
    lake.sql("INSERT INTO t VALUES ({tag: 0, id: 1}, 0), ({tag: 0, id: 2}, 0), (NULL, 0)").await;
    let rows = "SELECT {tag: 7, id: nullif(value, 0)} AS p, 1 AS v FROM range(2)";
    let options = Upsert::default().with_keys(["p.id"]);
    let error = upsert(&lake, rows, options.clone().with_blind(true)).await.unwrap_err();
    assert!(error.to_string().contains("a member of a struct"), "{error}");
    assert_eq!(upsert(&lake, rows, options).await.unwrap(), (0, 2));
    let found = lake.sql("SELECT p.id, p.tag, v FROM t ORDER BY 1").await;
    assert_eq!(found, ["1 7 1", "2 0 0", " 7 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blind_upsert_refuses_a_fixed_key_which_spark_would_misread() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t (id FIXED(2))").await;
    let error = upsert(&lake, "SELECT X'0102' AS id", by_id().with_blind(true)).await.unwrap_err();
    assert!(error.to_string().contains("key of type fixed"), "{error}");
    assert_eq!(upsert(&lake, "SELECT X'0102' AS id", by_id()).await.unwrap(), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_at_any_depth_is_not_skipped() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t (id INT, x DOUBLE, tags MAP<STRING, ARRAY<INT>>)").await;
    let rows = |x: &str, last: &str| {
        format!("SELECT 1 AS id, CAST('{x}' AS DOUBLE) AS x, MAP {{'a': [1, {last}]}} AS tags")
    };
    for (x, last, counts) in [
        ("0.0", "2", (1, 0)),
        ("0.0", "2", (0, 0)),
        ("-0.0", "2", (0, 1)),
        ("NaN", "2", (0, 1)),
        ("NaN", "NULL", (0, 1)),
        ("NaN", "NULL", (0, 0)),
    ] {
        let found = upsert(&lake, &rows(x, last), by_id().with_skip_unchanged(true)).await;
        assert_eq!(found.unwrap(), counts, "{x} {last}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_source_or_request_leaves_no_trace() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t (id BIGINT, a BIGINT, b DOUBLE)").await;
    let before = lake.listing();
    let twice = "SELECT value % 500 AS id, 1 AS a, 2 AS b FROM range(501)";
    let once = "SELECT 1 AS id, 1 AS a, 2 AS b";
    for (query, options, cause) in [
        (twice, by_id(), "key id = 0"),
        (twice, by_id().with_blind(true), "key id = 0"),
        (once, Upsert::default(), "no identifier fields"),
        (once, by_id().with_blind(true).with_skip_unchanged(true), "cannot skip"),
        (once, Upsert::default().with_keys(["b"]).with_blind(true), "not a float or a double"),
    ] {
        let error = upsert(&lake, query, options).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let first = batch([("id", vec![1]), ("a", vec![1]), ("b", vec![1])]);
    for (second, cause) in [
        (Err(ArrowError::ComputeError("the source broke".into())), "the source broke"),
        (Ok(batch([("a", vec![2]), ("id", vec![3]), ("b", vec![4])])), "other columns"),
    ] {
        let reader = RecordBatchIterator::new([Ok(first.clone()), second], first.schema());
        let result =
            lake.context.iceberg_upsert("t", UpsertSource::from_reader(reader), &by_id()).await;
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(lake.listing(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn equality_deletes_count_against_the_memory_limit_one_partition_at_a_time() {
    for (partitioning, fits) in [("PARTITIONED BY (bucket(16, id))", true), ("", false)] {
        let lake = Lake::new(MODES[0]).await;
        lake.sql(&format!("CREATE TABLE t (id BIGINT) {partitioning}")).await;
        for _ in 0..2 {
            upsert(&lake, "SELECT value AS id FROM range(8000)", by_id().with_blind(true))
                .await
                .unwrap();
        }
        let small = Lake::with_pool(MODES[0], 300_000).await;
        small.context.register_iceberg("other", Arc::clone(&lake.catalog) as _).await.unwrap();
        match small.try_sql("SELECT count(*) FROM other.default.t").await {
            Ok(count) => assert!(fits && count == ["8000"], "{count:?}"),
            Err(error) => {
                assert!(!fits && error.to_string().contains("equality deletes"), "{error}")
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_may_only_update_only_insert_or_keep_missing_columns() {
    for mode in MODES {
        let lake = Lake::new(mode).await;
        lake.sql("CREATE TABLE t (id INT, a INT, b INT)").await;
        lake.sql("INSERT INTO t VALUES (1, 1, 1)").await;
        lake.sql("ALTER TABLE t CREATE BRANCH audit").await;
        let rows = |a| format!("SELECT value AS id, {a} AS a FROM range(1, 3)");
        let partial = by_id().with_partial_rows(true);
        for (a, options, counts) in [
            (5, partial.clone().with_inserts(false), (0, 1)),
            (6, partial.clone().with_updates(false), (1, 0)),
            (7, partial.with_branch("audit"), (1, 1)),
        ] {
            assert_eq!(upsert(&lake, &rows(a), options).await.unwrap(), counts);
        }
        assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, ["1 5 1", "2 6 "]);
        let branch = lake.sql("SELECT * FROM t VERSION AS OF 'audit' ORDER BY id").await;
        assert_eq!(branch, ["1 7 1", "2 7 "]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_key_is_found_when_the_keys_spill() {
    let lake = Lake::with_pool(MODES[1], 1 << 20).await;
    lake.sql("CREATE TABLE t (id BIGINT)").await;
    let rows = |count| format!("SELECT value % 200000 AS id FROM range({count})");
    let error = upsert(&lake, &rows(200_001), by_id()).await.unwrap_err();
    assert!(error.to_string().contains("key id = 0"), "{error}");
    assert_eq!(upsert(&lake, &rows(200_000), by_id()).await.unwrap(), (200_000, 0));
}
