//! New files follow the sort order, whether or not their rows fit in memory.

use iceberg::spec::SortDirection;

use crate::lake::*;

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_sorted_in_memory_through_disk_and_in_several_passes() {
    for (buffer, spills) in [(1 << 30, false), (1 << 20, true), (1 << 15, true)] {
        let lake = Lake::new(MODES[0]).await;
        lake.sql("CREATE TABLE t (id BIGINT, k BIGINT)").await;
        lake.sort_by("t", "k", SortDirection::Descending).await;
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
