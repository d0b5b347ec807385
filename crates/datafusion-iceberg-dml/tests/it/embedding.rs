//! The extension in a session that an application owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int8Type};
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionContext, col};
use datafusion_iceberg_dml::IcebergSession;

use crate::lake::*;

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

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await
    }
}

#[tokio::test]
async fn a_session_keeps_its_planner_and_its_functions() {
    let (lake, planner) = (with_rows(MODES[0]).await, Arc::new(CountingPlanner::default()));
    let state = SessionStateBuilder::new_with_default_features();
    let context = SessionContext::from(state.with_query_planner(Arc::clone(&planner) as _).build());
    // We have a function of this name too.
    let same = Arc::new(|values: &[ColumnarValue]| Ok(values[0].clone()));
    let text = DataType::Utf8;
    context.register_udf(create_udf("days", vec![text.clone()], text, Volatility::Stable, same));
    context.register_iceberg("lake", Arc::clone(&lake.catalog) as _).await.unwrap();

    let merge = "MERGE INTO lake.default.t USING (SELECT 2 AS id, days('x') AS name) s
        ON t.id = s.id WHEN MATCHED THEN UPDATE SET name = days(t.name) || s.name";
    context.iceberg_sql(merge).await.unwrap().collect().await.unwrap();
    assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, ["1 a", "2 bx"]);
    let plans = planner.0.load(Ordering::Relaxed);
    let rows = context.sql("SELECT days('y')").await.unwrap().collect().await.unwrap();
    assert_eq!(lines(&rows), ["y"]);
    assert!(plans > 0 && planner.0.load(Ordering::Relaxed) == plans + 1);
}

#[tokio::test]
async fn a_session_reads_files_only_if_it_was_made_to() {
    let lake = with_rows(MODES[0]).await;
    let file = lake.directory.path().join("a.csv");
    std::fs::write(&file, "id\n1\n").unwrap();
    let query = format!("SELECT * FROM '{}'", file.display());
    assert!(lake.try_sql(&query).await.unwrap_err().to_string().contains("not found"));
    let context = lake.context.clone().enable_url_table();
    let rows = context.iceberg_sql(&query).await.unwrap();
    std::fs::write(&file, "id\n1\n2\n").unwrap();
    assert!(rows.collect().await.unwrap_err().to_string().contains("it has changed since"));
    assert_eq!(context.iceberg_sql(&query).await.unwrap().count().await.unwrap(), 2);
}
