//! Names that differ only in letter case never send a statement to the wrong table.

use crate::lake::*;

/// The tables `Status` and `status`, as another engine can make them, each with a column `Status`.
async fn with_twins() -> Lake {
    let lake = Lake::new(MODES[0]).await;
    for (name, ids) in [("Status", "(1), (2)"), ("status", "(2), (3)")] {
        lake.create_at(name, &lake.directory.path().join(ids), &[]).await;
        lake.sql(&format!("INSERT INTO \"{name}\" VALUES {ids}")).await;
        lake.sql(&format!("ALTER TABLE \"{name}\" ADD COLUMN \"Status\" STRING")).await;
    }
    lake
}

#[tokio::test]
async fn a_quoted_table_keeps_its_case_beside_a_column_of_that_name() {
    for delete in [
        r#"DELETE FROM "Status" WHERE id IN (SELECT id FROM status)"#,
        r#"DELETE FROM "Status" WHERE "Status" IS NULL AND EXISTS (SELECT 1 FROM status WHERE status.id = "Status".id)"#,
        r#"MERGE INTO "Status" USING status ON status.id = "Status".id WHEN MATCHED AND "Status"."Status" IS NULL THEN DELETE"#,
        r#"DELETE FROM local.default."Status" WHERE id IN (WITH "Status" AS (SELECT 1 AS id) SELECT id FROM status)"#,
        r#"INSERT OVERWRITE "Status" SELECT * FROM "Status" EXCEPT SELECT * FROM status"#,
    ] {
        let lake = with_twins().await;
        lake.sql(delete).await;
        assert_eq!(lake.sql(r#"SELECT id FROM "Status""#).await, ["1"], "{delete}");
        assert_eq!(lake.sql("SELECT id FROM status ORDER BY id").await, ["2", "3"], "{delete}");
    }
}

#[tokio::test]
async fn no_twin_is_made() {
    let lake = Lake::new(MODES[0]).await;
    lake.script(
        r#"CREATE TABLE "FactSales" (id INT); CREATE TABLE t (id INT); CREATE SCHEMA "Sales""#,
    )
    .await;
    lake.script("CREATE TABLE IF NOT EXISTS FactSales (id INT); CREATE SCHEMA IF NOT EXISTS Sales")
        .await;
    for (statement, name) in [
        ("INSERT INTO FactSales VALUES (1)", "\"FactSales\""),
        ("CREATE TABLE FactSales (id INT)", "\"FactSales\""),
        ("CREATE OR REPLACE TABLE FactSales AS SELECT 1 AS id", "\"FactSales\""),
        ("ALTER TABLE t RENAME TO factsales", "\"FactSales\""),
        ("CREATE SCHEMA sales", "\"Sales\""),
    ] {
        assert!(lake.error(statement).await.contains(name), "{statement}");
    }
    assert_eq!(lake.sql("SHOW SCHEMAS").await, ["Sales", "default"]);
    lake.sql(r#"ALTER TABLE "FactSales" RENAME TO factsales"#).await;
    assert_eq!(lake.sql("SHOW TABLES").await, ["default factsales false", "default t false"]);
}
