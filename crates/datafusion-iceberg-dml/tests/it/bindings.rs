//! Names, expressions and tables that are bound to a statement, and one statement's own outcome.

use datafusion::common::{Result, ScalarValue};
use datafusion_iceberg_dml::{Bindings, Execution, IcebergSession};
use futures::TryStreamExt;

use crate::lake::*;

async fn plan(lake: &Lake, sql: &str, given: Bindings) -> Result<Execution> {
    lake.context.iceberg_plan_with(sql, given).await.map(Execution::new)
}

async fn run(statement: &Execution) -> Vec<String> {
    lines(&statement.start().await.unwrap().try_collect::<Vec<_>>().await.unwrap())
}

async fn numbers() -> Lake {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t AS SELECT value AS id FROM range(4)").await;
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_binding_keeps_to_its_place() {
    let lake = numbers().await;
    let rows = lake.context.iceberg_sql("SELECT value AS \"a`; b\" FROM range(1, 3)").await;
    let given = Bindings::from(vec![("least", ScalarValue::from(2_i64))])
        .with_name("table", ["default", "t"])
        .with_name("key", ["a`; b"])
        .with_expression("when", "id >= :least OR id = 0 -- and the rest")
        .with_table("T", rows.unwrap());
    let sql = "DELETE FROM :table WHERE :when AND id IN (SELECT :key FROM t)";
    run(&plan(&lake, sql, given).await.unwrap()).await;
    assert_eq!(lake.sql("SELECT id FROM t ORDER BY id").await, ["0", "1", "3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn anything_but_one_expression_is_refused() {
    let lake = numbers().await;
    for text in ["true) OR (true", "true; DROP TABLE t", "'", "/*", ""] {
        let given = Bindings::default().with_expression("when", text);
        assert!(plan(&lake, "DELETE FROM t WHERE :when", given).await.is_err(), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_execution_counts_only_its_own_work_and_a_query_keeps_its_version() {
    let lake = numbers().await;
    let query = plan(&lake, "SELECT sum(id) FROM t", Bindings::default()).await.unwrap();
    let delete = plan(&lake, "DELETE FROM t WHERE id = 3", Bindings::default()).await.unwrap();
    assert!(query.is_query() && delete.is_write() && !delete.is_query());
    query.prepare().await.unwrap();
    run(&delete).await;
    lake.sql("DELETE FROM t").await;

    assert_eq!([run(&query).await, run(&query).await], [["6"], ["6"]]);
    assert_eq!((query.report(), delete.report().unwrap().rows_deleted), (None, 1));
    let commits = (delete.status().await.commits, lake.context.iceberg_status().await.commits);
    assert_eq!(commits, (1, 3));
}
