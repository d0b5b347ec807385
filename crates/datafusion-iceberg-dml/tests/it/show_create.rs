//! SHOW CREATE TABLE gives statements that make the same table.

use crate::lake::*;

#[tokio::test]
async fn its_statements_make_an_equal_table() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql(
        "CREATE TABLE t (id BIGINT NOT NULL COMMENT 'it''s the key', \"Odd `name\" STRING DEFAULT 'a''b',
            at TIMESTAMPTZ DEFAULT TIMESTAMPTZ '2024-01-02 03:04:05.5', price DECIMAL(9, 2) DEFAULT 1.5,
            raw BINARY DEFAULT X'00ff', u UUID DEFAULT 'f79c3e09-677c-4bbd-a479-3f349cb785e7', f FIXED(3),
            ns TIMESTAMP_NS, s STRUCT<a: INT NOT NULL, m: MAP<STRING, ARRAY<DATE>>>)
        PARTITIONED BY (bucket(4, id), hour(at), s.a) TBLPROPERTIES ('format-version' = '3', 'a''b' = 'c')",
    )
    .await;
    lake.sql("ALTER TABLE t WRITE ORDERED BY truncate(2, price) DESC, id NULLS LAST").await;
    lake.sql("ALTER TABLE t SET IDENTIFIER FIELDS id").await;
    let (before, shown) = (lake.table("t").await, lake.sql("SHOW CREATE TABLE t").await.concat());

    lake.sql("DROP TABLE t").await;
    for statement in shown.split(";\n") {
        lake.sql(statement).await;
    }
    let after = lake.table("t").await;
    let (before, after) = (before.metadata(), after.metadata());
    assert_eq!(after.current_schema(), before.current_schema(), "{shown}");
    assert_eq!(after.default_partition_spec(), before.default_partition_spec());
    assert_eq!(after.default_sort_order(), before.default_sort_order());
    assert_eq!(after.properties(), before.properties());
    assert_eq!(after.format_version(), before.format_version());
}

#[tokio::test]
async fn a_secret_is_not_shown() {
    for (key, value) in [
        ("s3.Secret-Access-Key", "hunter2"),
        ("adls.connection-string", "hunter2"),
        ("fs.azure.account.key.lake.dfs.core.windows.net", "hunter2"),
        ("fs.s3a.access.key", "hunter2"),
        ("gcs.encryption-key", "hunter2"),
        ("origin", "postgresql://me:hunter2@db/orders"),
    ] {
        let lake = Lake::new(MODES[0]).await;
        lake.sql(&format!("CREATE TABLE t (id INT) TBLPROPERTIES ('{key}' = '{value}')")).await;
        for statement in ["SHOW CREATE TABLE t", "SHOW TBLPROPERTIES t"] {
            let shown = lake.sql(statement).await.concat();
            assert!(shown.contains("(redacted)") && !shown.contains("hunter2"), "{shown}");
        }
    }
}

#[tokio::test]
async fn neither_an_error_nor_explain_shows_a_secret() {
    let lake = Lake::new(MODES[0]).await;
    let secret = "'fs.s3a.access.key' = 'hunter2'";
    for statement in [
        format!("EXPLAIN CREATE TABLE t TBLPROPERTIES ({secret}) AS SELECT 1"),
        format!("CREATE DATABASE d OPTIONS ({secret})"),
        "EXPLAIN COPY (SELECT 1) TO 'x.csv' OPTIONS (password 'hunter2')".into(),
        format!("CREATE TABLE t (a INT) TBLPROPERTIES ({})", secret.replace('=', "= 'a'")),
        format!("CREATE SCHEMA s OPTIONS ({}) x", secret.replace('=', "")),
        "EXPLAIN COPY (SELECT 1) TO 'x.parquet' OPTIONS ('format.crypto.file_encryption.footer_key_as_hex' 'hunter2')".into(),
    ] {
        let error = lake.error(&statement).await;
        assert!(!error.contains("hunter2"), "{error}");
    }
}
