//! A statement is planned, another commits, and then the first runs.

use datafusion::common::DataFusionError;
use datafusion::physical_plan::collect;
use datafusion_iceberg_dml::IcebergSession;
use iceberg_txn::ErrorKind;

use crate::lake::*;

/// Whether the late statement committed, and the rows afterwards.
async fn race(mode: &str, isolation: &str, first: &str, late: &str) -> (bool, Vec<String>) {
    let lake = Lake::new(mode).await;
    let properties = ["merge", "update", "delete"]
        .map(|command| format!("'write.{command}.isolation-level' = '{isolation}'"))
        .join(", ");
    lake.sql(&format!("CREATE TABLE t (id INT, n INT) PARTITIONED BY (truncate(10, id)) TBLPROPERTIES ({properties})")).await;
    lake.sql("INSERT INTO t VALUES (1, 0), (2, 0), (11, 0), (12, 0)").await;
    let plan = lake.context.iceberg_sql(late).await.unwrap().create_physical_plan().await.unwrap();
    lake.sql(first).await;
    let result = collect(plan, lake.context.task_ctx()).await;
    if let Err(error) = &result {
        let kind = match error.find_root() {
            DataFusionError::External(cause) => {
                cause.downcast_ref::<iceberg_txn::Error>().map(iceberg_txn::Error::kind)
            }
            _ => None,
        };
        assert_eq!(kind, Some(ErrorKind::Conflict), "{error}");
    }
    (result.is_ok(), lake.sql("SELECT id, n FROM t WHERE n <> 0 ORDER BY id").await)
}

fn upsert(id: i32) -> String {
    format!(
        "MERGE INTO t USING (SELECT {id} AS id, 1 AS n) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = t.n + 1 WHEN NOT MATCHED THEN INSERT *"
    )
}

#[tokio::test]
async fn merges_whose_keys_reach_no_common_file_both_commit() {
    for mode in MODES {
        assert_eq!(
            race(mode, "serializable", &upsert(1), &upsert(11)).await,
            (true, vec!["1 1".into(), "11 1".into()])
        );
    }
}

#[tokio::test]
async fn no_update_is_lost_at_any_isolation_level() {
    for mode in MODES {
        assert_eq!(
            race(mode, "snapshot", &upsert(1), &upsert(1)).await,
            (false, vec!["1 1".into()])
        );
    }
}

#[tokio::test]
async fn serializable_keeps_two_writers_from_adding_one_key() {
    let insert = "MERGE INTO t USING (SELECT 5 AS id, 1 AS n) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *";
    assert_eq!(race(MODES[0], "serializable", insert, insert).await, (false, vec!["5 1".into()]));
    assert_eq!(
        race(MODES[0], "snapshot", insert, insert).await,
        (true, vec!["5 1".into(), "5 1".into()])
    );
}

#[tokio::test]
async fn what_a_subquery_read_of_the_target_is_validated_too() {
    let late = "UPDATE t SET n = (SELECT max(n) + 5 FROM t WHERE id = 1) WHERE id = 11";
    for mode in MODES {
        assert_eq!(race(mode, "serializable", &upsert(1), late).await, (false, vec!["1 1".into()]));
        // The subquery saw the snapshot that the statement did.
        assert_eq!(
            race(mode, "snapshot", &upsert(1), late).await,
            (true, vec!["1 1".into(), "11 5".into()])
        );
    }
}
