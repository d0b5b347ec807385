//! The faults of DataFusion and its parser that we work around.
//!
//! When one of these fails because upstream gives the right answer, its workaround can go.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

use crate::lake::*;

#[tokio::test]
async fn we_are_right_where_datafusion_is_not() {
    let ids = "(VALUES (1), (2)) t (id)";
    let cases = [
        (
            format!(
                "SELECT count(*) FROM {ids} WHERE id = 0 OR id NOT IN (SELECT * FROM (VALUES (1), (NULL)))"
            ),
            Some("0"),
        ),
        (format!("SELECT id + 9223372036854775807 FROM {ids} LIMIT 1"), None),
        (format!("SELECT sum(id + 9223372036854775800) FROM {ids}"), None),
        (format!("SELECT 1.0 / (id - 1) FROM {ids}"), None),
        ("SELECT count(*) FROM (VALUES (-0.0)) t (x) WHERE x = 0.0".into(), Some("1")),
        ("SELECT count(DISTINCT x) FROM (VALUES (-0.0), (0.0)) t (x)".into(), Some("1")),
        (
            "SELECT CAST(12345678901234567.89 AS DECIMAL(20, 2))".into(),
            Some("12345678901234567.89"),
        ),
        ("SELECT true IS DISTINCT FROM false AND false".into(), Some("false")),
        ("SELECT TIMESTAMP '9999-12-31 00:00:00' > DATE '2024-01-01'".into(), Some("true")),
    ];
    let lake = Lake::new(MODES[0]).await;
    for (query, right) in cases {
        let right = right.map(|row| vec![row.to_owned()]);
        let ours = lake.try_sql(&query).await;
        assert_eq!(ours.as_ref().ok(), right.as_ref(), "{query}: {ours:?}");
        let plain = async {
            Result::<_>::Ok(lines(&SessionContext::new().sql(&query).await?.collect().await?))
        };
        assert_ne!(plain.await.ok(), right, "upstream is mended: {query}");
    }
}

#[tokio::test]
async fn nan_in_a_parquet_source_stays_nan() {
    let lake = Lake::new(MODES[0]).await;
    let file = lake.directory.path().join("floats.parquet").display().to_string();
    let rows = "VALUES (1, 1.5), (2, CAST('NaN' AS DOUBLE))";
    lake.sql(&format!("COPY (SELECT * FROM ({rows}) v (id, x)) TO '{file}'")).await;
    lake.sql(&format!("CREATE EXTERNAL TABLE floats STORED AS PARQUET LOCATION '{file}'")).await;
    lake.sql("CREATE TABLE t AS SELECT * FROM floats").await;
    assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, ["1 1.5", "2 NaN"]);
    assert_eq!(lake.sql("SELECT max(x) FROM floats").await, ["NaN"]);
    assert_eq!(lake.sql("SELECT id FROM floats WHERE x > 2").await, ["2"]);

    let plain = lake.context.sql("SELECT x FROM floats").await.unwrap().collect().await.unwrap();
    assert_eq!(lines(&plain), ["1.5", "1.5"], "upstream is mended");
}

#[tokio::test]
async fn text_becomes_a_timestamp_in_the_sessions_zone_only_once() {
    let lake = Lake::new(MODES[0]).await;
    let script = "SET datafusion.execution.time_zone = 'Asia/Tokyo';
        CREATE TABLE t (text STRING, at TIMESTAMPTZ);
        INSERT INTO t VALUES ('2024-01-01 09:00:00', NULL);
        UPDATE t SET at = to_timestamp(text);
        SELECT at FROM t";
    assert_eq!(lake.script(script).await, ["2024-01-01T00:00:00Z"]);

    let plain = lake.context.sql("SELECT to_timestamp(text) FROM t").await.unwrap().collect().await;
    assert!(plain.is_err(), "upstream is mended");
}
