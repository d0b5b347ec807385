//! Every way of joining gives what a loop over the rows gives.

use std::collections::HashMap;

use iceberg_txn::Filter;

use crate::lake::*;

/// The rows of the table and of the source, and the bytes that pad each of the source's.
const SIZE: (i64, usize) = (6000, 200);

/// Merges the source `key(value)` on `on`, which must mean `t.k = s.k`. Returns the join's metrics.
async fn merge(
    lake: &Lake,
    partitioning: &str,
    (rows, pad): (i64, usize),
    on: &str,
    (key_sql, key): (&str, fn(i64) -> Option<i64>),
) -> String {
    let groups = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '16000')";
    let groups = if partitioning.contains("TBLPROPERTIES") { "" } else { groups };
    lake.sql(&format!("CREATE TABLE t (k BIGINT, v BIGINT, kept STRING) {partitioning} {groups}"))
        .await;
    lake.sql(&format!("INSERT INTO t SELECT value, 0, 'row ' || value FROM range({rows})")).await;
    lake.sql("DELETE FROM t WHERE k % 11 = 0").await;
    let analyzed = lake
        .sql(&format!(
            "EXPLAIN ANALYZE MERGE INTO t USING (SELECT {key_sql} AS k, value AS v, repeat('x', {pad}) AS pad FROM range({rows})) s ON {on}
             WHEN MATCHED AND s.v % 5 = 0 THEN DELETE
             WHEN MATCHED AND s.v % 5 = 1 THEN UPDATE SET k = -t.k - 1
             WHEN MATCHED AND s.v % 5 = 2 THEN UPDATE SET v = s.v
             WHEN NOT MATCHED AND s.v % 3 > 0 THEN INSERT VALUES (s.k, s.v, left(s.pad, 1))
             WHEN NOT MATCHED BY SOURCE AND t.k % 4 = 1 THEN UPDATE SET v = -1"
        ))
        .await;

    let mut target: HashMap<i64, String> =
        (0..rows).filter(|k| k % 11 != 0).map(|k| (k, format!("row {k}"))).collect();
    let mut expected = Vec::new();
    for v in 0..rows {
        match key(v).and_then(|k| target.remove_entry(&k)) {
            Some((k, kept)) if v % 5 == 1 => expected.push(format!("{} 0 {kept}", -k - 1)),
            Some((k, kept)) if v % 5 > 1 => {
                expected.push(format!("{k} {} {kept}", if v % 5 == 2 { v } else { 0 }))
            }
            None if v % 3 > 0 => expected
                .push(format!("{} {v} x", key(v).map(|k| k.to_string()).unwrap_or_default())),
            _ => {}
        }
    }
    expected.extend(
        target
            .into_iter()
            .map(|(k, kept)| format!("{k} {} {kept}", if k % 4 == 1 { -1 } else { 0 })),
    );
    let mut found = lake.sql("SELECT * FROM t").await;
    found.sort();
    expected.sort();
    assert!(
        found == expected,
        "{partitioning} ON {on}: {} rows, not {}",
        found.len(),
        expected.len()
    );
    analyzed.concat().lines().find(|line| line.contains("MergeJoinExec")).unwrap().to_owned()
}

const SMALL_PAGES: &str =
    "PARTITIONED BY (bucket(4, k)) TBLPROPERTIES ('write.parquet.page-row-limit' = '20')";

/// Scattered, and half of them absent from the target.
const SPREAD: (&str, fn(i64) -> Option<i64>) =
    ("value * 7919 % 12007", |value| Some(value * 7919 % 12007));

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_fits_is_joined_whole() {
    for mode in MODES {
        let join = merge(
            &Lake::new(mode).await,
            "PARTITIONED BY (bucket(8, k))",
            SIZE,
            "t.k = s.k",
            SPREAD,
        )
        .await;
        assert!(!join.contains("parts_by"), "{join}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_larger_source_is_split_by_partition_where_the_keys_decide_it() {
    for mode in MODES {
        let join = merge(
            &Lake::with_pool(mode, 400_000).await,
            "PARTITIONED BY (bucket(8, k))",
            SIZE,
            "t.k = s.k",
            SPREAD,
        )
        .await;
        assert!(join.contains("parts_by_partition=8"), "{join}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn otherwise_by_hash_even_if_most_keys_are_one() {
    let mostly_null: (&str, fn(i64) -> Option<i64>) =
        ("CASE WHEN value % 7 = 0 THEN value END", |value| (value % 7 == 0).then_some(value));
    for (mode, keys) in MODES.into_iter().flat_map(|mode| [(mode, SPREAD), (mode, mostly_null)]) {
        let join = merge(
            &Lake::with_pool(mode, 400_000).await,
            "PARTITIONED BY (truncate(5, kept))",
            SIZE,
            "t.k = s.k",
            keys,
        )
        .await;
        assert!(join.contains("parts_by_hash"), "{join}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_without_keys_goes_in_chunks() {
    let keys: (&str, fn(i64) -> Option<i64>) = ("value * 2", |value| Some(value * 2));
    let join =
        merge(&Lake::with_pool(MODES[0], 200_000).await, "", (600, 200), "t.k - s.k = 0", keys)
            .await;
    assert!(join.contains("parts_by_hash=1"), "{join}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_outgrows_the_caches_is_split_in_memory() {
    let (lake, by_key) = (Lake::new(MODES[0]).await, "PARTITIONED BY (bucket(8, k))");
    let join = merge(&lake, by_key, (6000, 10_000), "t.k = s.k", SPREAD).await;
    assert!(join.contains("parts_by_partition=8") && join.contains("spilled_rows=0"), "{join}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_workers_read_in_stripes_is_changed_once() {
    for mode in MODES {
        let lake = Lake::new(mode).await;
        merge(&lake, "", SIZE, "t.k = s.k", SPREAD).await;
        lake.sql("CREATE TABLE u AS SELECT value AS k FROM range(6000)").await;
        assert_eq!(lake.table("u").await.plan(&Filter::ALL).await.unwrap().len(), 1);
        assert_eq!(lake.sql("UPDATE u SET k = k + 10000 WHERE k % 3 = 0").await, ["2000"]);
        assert_eq!(
            lake.sql("SELECT sum(k) FROM u").await,
            [(5999 * 3000 + 20_000_000).to_string()]
        );
        assert_eq!(lake.sql("DELETE FROM u WHERE k >= 0").await, ["6000"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_outgrows_memory_is_joined_by_ranges_of_an_ordered_key() {
    let ascending: (&str, fn(i64) -> Option<i64>) = ("value - 999", |value| Some(value - 999));
    let some_null: (&str, fn(i64) -> Option<i64>) =
        ("CASE WHEN value % 70 > 0 THEN 7000 - value END", |value| {
            (value % 70 > 0).then_some(7000 - value)
        });
    for (mode, keys) in [(MODES[0], SPREAD), (MODES[1], ascending), (MODES[0], some_null)] {
        let lake = Lake::new(mode).await;
        lake.sql("SET iceberg.buffer_size = 400000").await;
        let join = merge(&lake, SMALL_PAGES, SIZE, "t.k = s.k", keys).await;
        assert!(join.contains("parts_by_range") && !join.contains("parts_split_again"), "{join}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_at_both_ends_of_their_type_lose_no_range() {
    let keys: (&str, fn(i64) -> Option<i64>) = (
        "CASE value WHEN 3001 THEN 9223372036854775807 WHEN 4001 THEN -9223372036854775807 - 1
         ELSE value END",
        |value| match value {
            3001 => Some(i64::MAX),
            4001 => Some(i64::MIN),
            _ => Some(value),
        },
    );
    let lake = Lake::new(MODES[1]).await;
    lake.sql("SET iceberg.buffer_size = 400000").await;
    merge(&lake, SMALL_PAGES, SIZE, "t.k = s.k", keys).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_row_of_the_target_is_in_one_range_whatever_its_key() {
    let types = [
        ("INT", "CAST(n AS INT)"),
        ("DATE", "CAST(CAST(n AS INT) AS DATE)"),
        ("TIMESTAMP", "to_timestamp_seconds(n)"),
    ];
    for (of, key) in types {
        let lake = Lake::new(MODES[0]).await;
        // Value 0 has the NULL key. The source lacks both ends and every third row of the target.
        let rows = "(SELECT value, nullif(value, 0) - 2000 AS n FROM range(4000))";
        lake.script(&format!(
            "CREATE TABLE t (k {of}, v BIGINT, seen STRING) {SMALL_PAGES};
             INSERT INTO t SELECT {key}, value, '' FROM {rows};
             SET iceberg.buffer_size = 200000"
        ))
        .await;
        let plan = lake
            .sql(&format!(
                "EXPLAIN ANALYZE MERGE INTO t USING (
                   SELECT {key} AS k, repeat('s', 200) AS pad FROM {rows}
                   WHERE value = 0 OR (value BETWEEN 500 AND 3500 AND value % 3 > 0)
                 ) s ON t.k IS NOT DISTINCT FROM s.k
                 WHEN MATCHED THEN UPDATE SET seen = left(s.pad, 1)
                 WHEN NOT MATCHED THEN INSERT VALUES (s.k, -1, 'new')
                 WHEN NOT MATCHED BY SOURCE THEN UPDATE SET seen = 't'"
            ))
            .await;
        assert!(plan.concat().contains("parts_by_range=4"), "{of}: {plan:?}");
        let is_matched = |v: i64| v == 0 || ((500..=3500).contains(&v) && v % 3 > 0);
        let expected = (0..4000).map(|v| format!("{v} {}", if is_matched(v) { 's' } else { 't' }));
        let found = lake.sql("SELECT v, seen FROM t ORDER BY v").await;
        assert!(found == Vec::from_iter(expected), "{of}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn texts_within_nested_values_go_to_disk_once() {
    let text = "CAST(repeat('v', 200) || value AS STRING)";
    let columns = [
        ("ARRAY<STRING>", format!("[{text}]"), "v[1]"),
        ("STRUCT<a: STRING>", format!("named_struct('a', {text})"), "v.a"),
        ("MAP<STRING, STRING>", format!("map([left('a' || value, 1)], [{text}])"), "v['a']"),
    ];
    for (of, value, member) in columns {
        let lake = Lake::new(MODES[0]).await;
        // The source is 0.7 MB, and the new values spill too.
        lake.script(&format!(
            "CREATE TABLE t (k BIGINT, v {of}) {SMALL_PAGES};
             INSERT INTO t SELECT value, NULL FROM range(3001);
             SET iceberg.buffer_size = 200000;
             SET datafusion.runtime.max_temp_directory_size = '6M';
             MERGE INTO t USING (SELECT value * 7919 % 3001 AS k, {value} AS v FROM range(3001)) s
             ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v"
        ))
        .await;
        let right = format!(
            "SELECT count(*) FROM t WHERE CAST(substr({member}, 201) AS INT) * 7919 % 3001 = k"
        );
        assert_eq!(lake.sql(&right).await, ["3001"], "{of}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn where_each_page_spans_many_ranges_it_is_split_again() {
    for mode in MODES {
        let lake = Lake::new(mode).await;
        lake.sql("SET iceberg.buffer_size = 40000").await;
        let join =
            merge(&lake, "PARTITIONED BY (bucket(4, k))", (6000, 1), "t.k = s.k", SPREAD).await;
        assert!(
            join.contains("parts_by_partition=4") && join.contains("parts_split_again"),
            "{join}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_spill_directory_fails_the_statement_by_name() {
    let lake = Lake::with_pool(MODES[0], 400_000).await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS k, 'old' AS note").await;
    lake.sql("SET datafusion.runtime.max_temp_directory_size = '100K'").await;
    let merge =
        "MERGE INTO t USING (SELECT value AS k, repeat('x', 200) AS note FROM range(6000)) s
        ON t.k = s.k WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
    let error = lake.try_sql(merge).await.unwrap_err().to_string();
    assert!(error.contains("cannot spill to"), "{error}");
    assert_eq!(lake.sql("SELECT * FROM t").await, ["1 old"]);
}
