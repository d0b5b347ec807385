//! New files follow the sort order, whether or not their rows fit in memory.

use crate::lake::*;

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_sorted_in_memory_through_disk_and_in_several_passes() {
    for (buffer, spills) in [(1 << 30, false), (1 << 18, true), (1 << 13, true)] {
        let lake = Lake::new(MODES[0]).await;
        lake.sql("CREATE TABLE t (id BIGINT, k BIGINT)").await;
        lake.sql("ALTER TABLE t WRITE ORDERED BY k DESC").await;
        lake.sql(&format!("SET iceberg.buffer_size = {buffer}")).await;
        let insert =
            "EXPLAIN ANALYZE INSERT INTO t SELECT value, value * 7919 % 1009 FROM range(8000)";
        let plan = lake.sql(insert).await.concat();
        let writer = plan.lines().find(|line| line.contains("AppendDataExec")).unwrap();
        assert_eq!(!writer.contains("spilled_rows=0"), spills, "{writer}");

        let mut expected: Vec<i64> = (0..8000).map(|id| id * 7919 % 1009).collect();
        expected.sort_by(|a, b| b.cmp(a));
        let expected: Vec<String> = expected.iter().map(i64::to_string).collect();
        lake.sql("SET iceberg.buffer_size = 100000000").await;
        assert!(lake.sql("SELECT k FROM t ORDER BY _pos").await == expected, "{buffer}");
        let intact = "SELECT count(DISTINCT id) FROM t WHERE k = id * 7919 % 1009";
        assert_eq!(lake.sql(intact).await, ["8000"]);
        assert_eq!(lake.files("t").await[0].data().sort_order_id(), Some(1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_of_many_partitions_are_sorted_with_one_trip_to_disk() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t (id BIGINT, k BIGINT) PARTITIONED BY (bucket(3, id))").await;
    lake.sql("ALTER TABLE t WRITE ORDERED BY k").await;
    let insert = "EXPLAIN ANALYZE INSERT INTO t SELECT value, value * 7919 % 1009 FROM range(990)";
    lake.sql("SET iceberg.buffer_size = 30000").await;
    let spilled = metric(&lake.sql(insert).await.concat(), "AppendDataExec", "spilled_rows");
    assert!((1..=990).contains(&spilled), "{spilled}");

    lake.sql("SET iceberg.buffer_size = 100000000").await;
    let descents = "SELECT count(DISTINCT id), count(DISTINCT _file), count(*) FILTER (WHERE k < earlier)
        FROM (SELECT id, _file, k, lag(k) OVER (PARTITION BY _file ORDER BY _pos) AS earlier FROM t)";
    assert_eq!(lake.sql(descents).await, ["990 3 0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_sorts_partitions_that_are_each_a_sliver_of_its_memory() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t (id BIGINT, k BIGINT) PARTITIONED BY (bucket(100, id))").await;
    lake.sql("ALTER TABLE t WRITE ORDERED BY k").await;
    lake.sql("INSERT INTO t VALUES (0, 0)").await;
    lake.sql("SET iceberg.buffer_size = 2000000").await;
    let merge = "EXPLAIN ANALYZE MERGE INTO t USING range(20000) s ON id = value
        WHEN MATCHED AND k > 0 THEN DELETE
        WHEN NOT MATCHED THEN INSERT VALUES (value, value * 7919 % 1009)";
    let plan = lake.sql(merge).await.concat();
    let writer = plan.lines().find(|line| line.contains("ReplaceDataExec")).unwrap();
    assert!(!writer.contains("spilled_rows=0"), "{writer}");

    let descents = "SELECT count(DISTINCT id), count(DISTINCT _file), count(*) FILTER (WHERE k < earlier)
        FROM (SELECT id, _file, k, lag(k) OVER (PARTITION BY _file ORDER BY _pos) AS earlier FROM t)";
    assert_eq!(lake.sql(descents).await, ["20000 101 0"]);
}
