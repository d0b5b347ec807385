//! Changelogs: their ranges, what they decode, and their memory.

use std::path::Path;

use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};

use crate::lake::*;

async fn head(lake: &Lake) -> i64 {
    lake.table("t").await.snapshot_id().unwrap()
}

async fn changes(lake: &Lake, arguments: &str) -> Result<Vec<String>, String> {
    let sql = format!(
        "SELECT id, _change_type FROM table_changes({arguments}) c ORDER BY c._change_sequence, id"
    );
    lake.try_sql(&sql).await.map_err(|error| error.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_is_whole_or_an_error() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t (id INT)").await;
    let mut ids = Vec::new();
    for id in 0..4 {
        lake.sql(&format!("INSERT INTO t VALUES ({id})")).await;
        ids.push(head(&lake).await);
    }
    let [a, b, c, d] = ids[..] else { panic!() };
    assert_eq!(changes(&lake, &format!("'t', {a}, {c}")).await.unwrap(), ["1 INSERT", "2 INSERT"]);
    assert_eq!(changes(&lake, &format!("default.t, {c}")).await.unwrap(), ["3 INSERT"]);
    assert_eq!(changes(&lake, &format!("t, {d}")).await.unwrap(), [""; 0]);
    let error = changes(&lake, &format!("t, {c}, {a}")).await.unwrap_err();
    assert!(error.contains("is no ancestor"), "{error}");

    lake.sql("ALTER TABLE t CREATE BRANCH side").await;
    lake.sql("DELETE FROM t.branch_side WHERE id = 1").await;
    assert_eq!(changes(&lake, &format!("'t.branch_side', {d}")).await.unwrap(), ["1 DELETE"]);

    lake.sql(&format!("CALL system.expire_snapshots('t', snapshot_ids => array({b}))")).await;
    for start in ["NULL".into(), a.to_string(), b.to_string()] {
        let error = changes(&lake, &format!("t, {start}")).await.unwrap_err();
        assert!(error.contains("expired"), "{error}");
    }
    assert!(lake.error("SELECT * FROM t.changes").await.contains("expired"));
    assert_eq!(changes(&lake, &format!("t, {c}")).await.unwrap(), ["3 INSERT"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changelog_has_the_current_columns() {
    let lake = Lake::new(MODES[0]).await;
    lake.script(
        "CREATE TABLE t (id INT, gone INT, old STRING, m MAP<STRING, INT>);
        INSERT INTO t VALUES (1, 1, 'a', MAP {'k': 1}), (2, 2, 'b', MAP {'k': 2});
        UPDATE t SET gone = 9;
        ALTER TABLE t DROP COLUMN gone;
        ALTER TABLE t RENAME COLUMN old TO new;
        ALTER TABLE t ALTER COLUMN id TYPE BIGINT;
        UPDATE t SET m = MAP {'k': 3} WHERE id = 2",
    )
    .await;
    let sql =
        "SELECT id, new, m['k'], _change_type, _change_ordinal FROM t.changes ORDER BY 5, 1, 4";
    let expected = ["1 a 1 INSERT 0", "2 b 2 INSERT 0", "2 b 2 DELETE 2", "2 b 3 INSERT 2"];
    assert_eq!(lake.sql(sql).await, expected);
}

/// Damages the `nth` page of the last column, counted from the end.
fn damage_page(path: &Path, nth: usize) {
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Required);
    let footer = reader.parse_and_finish(&std::fs::File::open(path).unwrap()).unwrap();
    let pages = footer.offset_index().unwrap()[0].last().unwrap().page_locations();
    let (page, mut bytes) = (&pages[pages.len() - 1 - nth], std::fs::read(path).unwrap());
    bytes[page.offset as usize + page.compressed_page_size as usize - 9] ^= 0xff;
    std::fs::write(path, bytes).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_that_a_rewrite_copied_are_not_decoded() {
    for (statement, expected) in [
        ("UPDATE t SET note = 'x' WHERE id = 150", &["150 DELETE", "150 INSERT"][..]),
        ("DELETE FROM t WHERE id IN (150, 420)", &["150 DELETE", "420 DELETE"]),
    ] {
        let lake = Lake::new(MODES[0]).await;
        lake.sql(
            "CREATE TABLE t TBLPROPERTIES ('write.parquet.page-row-limit' = '100') AS
            SELECT value AS id, value % 3 AS kind, md5(CAST(value AS STRING)) AS note FROM range(900)",
        )
        .await;
        let (start, old) = (head(&lake).await, lake.files("t").await);
        lake.sql(statement).await;
        for task in old.iter().chain(&lake.files("t").await) {
            damage_page(&local(task.data().file_path()), 1);
        }
        assert!(lake.try_sql("SELECT max(note) FROM t").await.is_err());
        assert_eq!(changes(&lake, &format!("t, {start}")).await.unwrap(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_moved_are_cancelled_on_disk_even_if_they_are_all_alike() {
    for note in ["md5(CAST(value AS STRING))", "repeat('x', 32)"] {
        let lake = Lake::with_pool(MODES[0], 12 << 20).await;
        let rows =
            |end: usize| format!("SELECT {note} AS note, value % 2 AS part FROM range({end})");
        lake.sql(&format!("CREATE TABLE t AS {}", rows(40_000))).await;
        let start = head(&lake).await;
        // Another partitioning, so that no file looks like the copy of another.
        lake.sql("ALTER TABLE t ADD PARTITION FIELD part").await;
        lake.sql(&format!("INSERT OVERWRITE t {}", rows(39_996))).await;
        let sql =
            format!("SELECT _change_type, count(*) FROM table_changes(t, {start}) GROUP BY 1");
        assert_eq!(lake.sql(&sql).await, ["DELETE 4"]);
        let plan = lake.sql(&format!("EXPLAIN ANALYZE {sql}")).await.concat();
        assert!(metric(&plan, "ChangelogExec", "spill_count") > 0, "{plan}");
    }
}
