//! A join whose sides exceed memory has the rows of a plain model.

use std::collections::HashMap;

use crate::lake::*;

const ROWS: i64 = 6000;

type Key = Option<i64>;

/// The rows `(k, v)` of the table `name`: many have a NULL key, and `hot` have the key 0.
async fn create(lake: &Lake, name: &str, hot: i64, step: i64) -> Vec<(Key, i64)> {
    lake.sql(&format!(
        "CREATE TABLE {name} AS SELECT value AS v, repeat('x', 500) AS padding,
        CASE WHEN value < {hot} THEN 0 WHEN value % 5 > 0 THEN value / 2 * {step} END AS k
        FROM range({ROWS})"
    ))
    .await;
    let key = |v: i64| if v < hot { Some(0) } else { (v % 5 > 0).then_some(v / 2 * step) };
    (0..ROWS).map(|v| (key(v), v)).collect()
}

/// Both sides have over a table's least size of one key, so that it is joined in chunks.
#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_join_spills() {
    let lake = Lake::new(MODES[0]).await;
    let (a, b) = (create(&lake, "a", 1100, 2).await, create(&lake, "b", 1200, 3).await);
    let mut by_key = HashMap::<Key, Vec<i64>>::new();
    b.iter().filter(|(k, _)| k.is_some()).for_each(|(k, v)| by_key.entry(*k).or_default().push(*v));
    let matches = |(k, v): &(Key, i64)| {
        let is_match = |other: &&i64| (v + **other) % 1001 == 0 || (*k != Some(0) && v % 2 == 0);
        by_key.get(k).into_iter().flatten().filter(is_match).count()
    };
    let pairs: usize = a.iter().map(matches).sum();
    let matched = a.iter().filter(|it| matches(it) > 0).count();
    let marked = a.iter().filter(|it| it.1 % 7 == 0 || matches(it) > 0).count();
    let unmatched = a.len() - matched;

    let on = "a.k = b.k AND ((a.v + b.v) % 1001 = 0 OR (a.k <> 0 AND a.v % 2 = 0))";
    let both = "count(*), max(length(a.padding)) + max(length(b.padding))";
    let (one, exists) =
        ("count(*), 2 * max(length(padding))", format!("EXISTS (SELECT 1 FROM b WHERE {on})"));
    lake.sql("SET iceberg.buffer_size = 100000").await;
    // With one partition the build side is broadcast.
    for (partitions, threshold) in [(1, 0), (3, 0), (3, 1 << 30)] {
        lake.script(&format!(
            "SET datafusion.execution.target_partitions = {partitions};
            SET datafusion.optimizer.hash_join_single_partition_threshold = {threshold};
            SET datafusion.optimizer.hash_join_single_partition_threshold_rows = {threshold}"
        ))
        .await;
        for (query, count) in [
            (format!("{both} FROM a JOIN b ON {on}"), pairs),
            (format!("{both} FROM a LEFT JOIN b ON {on}"), pairs + unmatched),
            (format!("{both} FROM b RIGHT JOIN a ON {on}"), pairs + unmatched),
            (format!("{one} FROM a WHERE {exists}"), matched),
            (format!("{one} FROM a WHERE NOT {exists}"), unmatched),
            (format!("{one} FROM a WHERE v % 7 = 0 OR {exists}"), marked),
        ] {
            let found = lake.sql(&format!("SELECT {query}")).await;
            assert_eq!(found, [format!("{count} 1000")], "{query}, {partitions}, {threshold}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_key_of_a_full_join_may_take_the_whole_pool() {
    let query = "WITH a AS (SELECT value AS v, value / 1000 AS k, repeat('x', 10000) || value AS p
            FROM range(200))
        SELECT count(*), max(length(a.p) + length(b.p)) > 0
        FROM a FULL JOIN a b ON a.k = b.k AND a.v + b.v = 99";
    // The rows below 100 have one match each.
    assert_eq!(Lake::with_pool(MODES[0], 8 << 20).await.sql(query).await, ["300 true"]);
    let error = Lake::with_pool(MODES[0], 3 << 20).await.error(query).await;
    assert!(error.contains("FULL JOIN, the rows of one key"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_that_spills_keeps_the_order_of_its_probe_side() {
    let lake = Lake::new(MODES[0]).await;
    lake.script("SET iceberg.buffer_size = 1000; SET datafusion.execution.target_partitions = 1")
        .await;
    let query = "SELECT a.value FROM range(500) a RIGHT JOIN range(1000) b ON a.value * 2 = b.value
        ORDER BY b.value";
    let plan = lake.sql(&format!("EXPLAIN ANALYZE {query}")).await.concat();
    assert!(
        metric(&plan, "HashJoinExec", "spill_count") > 0 && !plan.contains("SortExec"),
        "{plan}"
    );
    let half = |n: i32| if n % 2 == 0 { (n / 2).to_string() } else { String::new() };
    assert_eq!(lake.sql(query).await, Vec::from_iter((0..1000).map(half)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_correlated_update_runs_in_a_small_pool() {
    for prefers_hash_join in [true, false] {
        let lake = Lake::with_pool(MODES[1], 4 << 20).await;
        lake.script(&format!(
            "SET datafusion.optimizer.prefer_hash_join = {prefers_hash_join};
            CREATE TABLE t AS SELECT value AS id, value * 0 AS v FROM range(200000);
            CREATE TABLE e AS SELECT value / 2 AS id, value AS v FROM range(200000);
            UPDATE t SET v = (SELECT max(v) FROM e WHERE e.id = t.id)
            WHERE EXISTS (SELECT 1 FROM e WHERE e.id = t.id)"
        ))
        .await;
        // The sum of the first 100,000 odd numbers.
        assert_eq!(lake.sql("SELECT count(*), sum(v) FROM t").await, ["200000 10000000000"]);
    }
}
