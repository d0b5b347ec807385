//! The extension in a session that an application owns.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::prelude::{SessionContext, col};
use datafusion_iceberg_dml::IcebergSession;

use crate::lake::*;

const UPSERT: &str =
    "MERGE INTO t USING (VALUES (2, 'two'), (3, 'three')) s (id, name) ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";

async fn with_rows(mode: &str) -> Lake {
    let lake = Lake::new(mode).await;
    lake.sql("CREATE TABLE t (id BIGINT, name STRING)").await;
    lake.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    lake
}

#[tokio::test]
async fn a_sessions_own_tables_and_views_are_sources() {
    let lake = with_rows(MODES[0]).await;
    let context = SessionContext::new();
    context.register_iceberg("lake", Arc::clone(&lake.catalog) as _).await.unwrap();
    let names: ArrayRef = Arc::new(["x", "y"].into_iter().collect::<DictionaryArray<Int8Type>>());
    let batch = RecordBatch::try_from_iter([
        ("Name", names),
        ("ID", Arc::new(Int32Array::from(vec![2, 9])) as _),
    ]);
    context.register_batch("updates", batch.unwrap()).unwrap();
    context.sql("CREATE VIEW recent AS SELECT * FROM updates").await.unwrap();

    let merge = "MERGE INTO lake.default.t USING recent s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
    let counters = context
        .iceberg_sql(merge)
        .await
        .unwrap()
        .select(vec![col("num_target_rows_inserted"), col("count")]);
    assert_eq!(lines(&counters.unwrap().collect().await.unwrap()), ["1 2"]);
    context
        .sql("INSERT INTO lake.default.t VALUES (10, 'plain')")
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, ["1 a", "2 x", "9 y", "10 plain"]);
}

#[tokio::test]
async fn datafusions_own_delete_cannot_reach_a_table() {
    let lake = with_rows(MODES[0]).await;
    assert!(
        lake.context
            .sql("DELETE FROM t WHERE id IN (SELECT 1)")
            .await
            .unwrap()
            .collect()
            .await
            .is_err()
    );
    assert_eq!(lake.sql("SELECT count(*) FROM t").await, ["2"]);
}

#[tokio::test]
async fn planning_and_explain_write_nothing() {
    for (mode, writer) in MODES.into_iter().zip(["ReplaceDataExec", "WriteDeltaExec"]) {
        let lake = with_rows(mode).await;
        let before = lake.listing();
        let _plan =
            lake.context.iceberg_sql(UPSERT).await.unwrap().create_physical_plan().await.unwrap();
        let explained = lake.sql(&format!("EXPLAIN {UPSERT}")).await.remove(1);
        let operators = explained
            .lines()
            .filter_map(|line| line.split_whitespace().find(|word| word.ends_with("Exec:")));
        let ours: Vec<&str> = operators
            .map(|name| name.trim_end_matches(':'))
            .filter(|name| !["ProjectionExec", "DataSourceExec"].contains(name))
            .collect();
        assert_eq!(
            ours,
            ["IcebergCommitExec", writer, "MergeRowsExec", "MergeJoinExec", "IcebergScanExec"]
        );
        assert!(
            explained.contains("IcebergScanExec: table=default.t, columns=[id]"),
            "{explained}"
        );
        assert!(lake.sql(&format!("EXPLAIN FORMAT tree {UPSERT}")).await[0].contains(writer));
        assert_eq!(lake.listing(), before);
    }
}

#[tokio::test]
async fn the_counters_reach_explain_analyze_and_the_summary() {
    let lake = with_rows(MODES[0]).await;
    let analyzed = lake.sql(&format!("EXPLAIN ANALYZE {UPSERT}")).await.concat();
    let table = lake.table("t").await;
    let summary = &table.metadata().current_snapshot().unwrap().summary().additional_properties;
    let expected = [
        ("copied", 1),
        ("inserted", 1),
        ("deleted", 0),
        ("updated", 1),
        ("matched_updated", 1),
        ("matched_deleted", 0),
        ("not_matched_by_source_updated", 0),
        ("not_matched_by_source_deleted", 0),
    ];
    for (name, rows) in expected {
        assert!(
            analyzed.contains(&format!("num_target_rows_{name}={rows}")),
            "{name} in {analyzed}"
        );
        assert_eq!(
            summary[&format!("spark.merge-into.num-target-rows-{}", name.replace('_', "-"))],
            rows.to_string()
        );
    }
}

#[tokio::test]
async fn a_view_sees_later_commits() {
    let lake = with_rows(MODES[0]).await;
    lake.sql("CREATE VIEW v AS SELECT id FROM t").await;
    lake.sql(UPSERT).await;
    assert_eq!(lake.sql("SELECT count(*) FROM v").await, ["3"]);
}

#[tokio::test]
async fn a_volatile_source_is_read_once() {
    for mode in MODES {
        let lake = Lake::with_pool(mode, 200_000).await;
        lake.sql("CREATE TABLE t AS SELECT value AS id, 0.0 AS a, 0.0 AS b FROM range(3000)").await;
        let merge = "MERGE INTO t USING (SELECT value AS id, random() + 1 AS r FROM range(3000) WHERE random() < 0.5) s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET a = s.r, b = s.r WHEN NOT MATCHED BY SOURCE THEN UPDATE SET a = -1, b = -1";
        assert!(lake.sql(merge).await[0].starts_with("3000 0 0 0 3000 "));
        assert_eq!(
            lake.sql("SELECT count(DISTINCT id), count(*) FROM t WHERE a = b AND a <> 0").await,
            ["3000 3000"]
        );
    }
}
