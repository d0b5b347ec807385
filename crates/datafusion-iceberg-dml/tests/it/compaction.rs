//! How many files and row groups a table is left with, and which bytes are copied.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use iceberg_txn::{DataWriter, ErrorKind, FileTask, Rewrite, RowDelta, Transaction};

use crate::lake::*;

fn footer(task: &FileTask) -> ParquetMetaData {
    let file = File::open(local(task.data().file_path())).unwrap();
    ParquetMetaDataReader::new().parse_and_finish(&file).unwrap()
}

/// Every third has only new keys.
async fn after_200_upserts(mode: &str) -> Lake {
    let lake = Lake::new(mode).await;
    lake.sql("CREATE TABLE t (id BIGINT, n BIGINT) PARTITIONED BY (bucket(16, id))").await;
    lake.sql("INSERT INTO t SELECT value, 0 FROM range(1000)").await;
    let mut model: BTreeMap<i64, i64> = (0..1000).map(|id| (id, 0)).collect();
    for turn in 1..=200 {
        let old = if turn % 3 == 0 { 0 } else { 2 };
        let ids = (0..3)
            .map(|nth| if nth < old { turn * 37 % 990 + nth } else { turn * 10 + 1000 + nth });
        model.extend(ids.clone().map(|id| (id, turn)));
        let rows = Vec::from_iter(ids.map(|id| format!("({id}, {turn})"))).join(", ");
        lake.sql(&format!(
            "MERGE INTO t USING (VALUES {rows}) s (id, n) ON t.id = s.id
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        ))
        .await;
    }
    if mode == MODES[1] {
        lake.sql("OPTIMIZE t").await;
        lake.sql("VACUUM t RETAIN 0 HOURS").await;
    }
    let expected = Vec::from_iter(model.iter().map(|(id, n)| format!("{id} {n}")));
    assert!(lake.sql("SELECT * FROM t ORDER BY id").await == expected);
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn small_copy_on_write_upserts_breed_neither_files_nor_row_groups() {
    let lake = after_200_upserts(MODES[0]).await;
    let mut buckets = std::collections::HashMap::<_, (usize, usize)>::new();
    for task in lake.files("t").await {
        let (files, groups) = buckets.entry(task.partition().clone()).or_default();
        (*files, *groups) = (*files + 1, *groups + footer(&task).num_row_groups());
    }
    assert_eq!(buckets.len(), 16);
    assert!(buckets.values().all(|(files, groups)| *files <= 3 && *groups <= 6), "{buckets:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn optimize_and_vacuum_leave_just_what_the_metadata_names() {
    let lake = after_200_upserts(MODES[1]).await;
    assert_eq!(lake.sql("SELECT content, count(*) FROM t.files GROUP BY 1").await, ["0 16"]);
    let named = "SELECT file_path FROM t.files UNION ALL SELECT path FROM t.manifests
        UNION ALL SELECT manifest_list FROM t.snapshots";
    let (mut named, table) = (lake.sql(named).await, lake.table("t").await);
    named.extend(table.metadata().metadata_log().iter().map(|entry| entry.metadata_file.clone()));
    named.extend(table.metadata_location().map(String::from));
    let found: BTreeSet<_> = lake.listing().into_iter().filter(|path| path.is_file()).collect();
    assert_eq!(found, named.iter().map(|location| local(location)).collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_row_group_of_a_good_size_is_copied_as_bytes() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t (id BIGINT, v STRING) TBLPROPERTIES ('write.parquet.compression-codec' = 'gzip', 'write.parquet.compression-level' = '1')").await;
    for (start, end) in [(0, 3), (3, 2000), (2000, 2003), (2003, 4000)] {
        let rows = format!("SELECT value, md5(value::text) FROM range({start}, {end}) ORDER BY 1");
        lake.sql(&format!("INSERT INTO t {rows}")).await;
    }
    lake.sql("DELETE FROM t WHERE id = 3000").await;
    let clean = &lake.files("t").await[1];
    let (start, length) = footer(clean).row_group(0).column(1).byte_range();
    let chunk = std::fs::read(local(clean.data().file_path())).unwrap()[start as usize..]
        [..length as usize]
        .to_vec();
    // Encoded again, it would be other bytes.
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('write.parquet.compression-level' = '9', 'write.parquet.row-group-size-bytes' = '100000')").await;
    assert!(lake.sql("OPTIMIZE t").await[0].starts_with("4 1 "));

    let new = &lake.files("t").await[0];
    let bytes = std::fs::read(local(new.data().file_path())).unwrap();
    assert!(bytes.windows(chunk.len()).any(|window| window == chunk));
    let rows = Vec::from_iter(footer(new).row_groups().iter().map(|group| group.num_rows()));
    assert_eq!(rows, [1997, 1996, 6]);
    assert_eq!(
        lake.sql("SELECT count(DISTINCT id) FROM t WHERE v = md5(id::text)").await,
        ["3999"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_is_split_at_the_target_size() {
    let lake = Lake::with_pool(MODES[0], 1 << 20).await;
    lake.sql("CREATE TABLE t AS SELECT value AS id, md5(value::text) AS v FROM range(20000)").await;
    lake.sql(
        "CALL system.rewrite_data_files('t', options => map('target-file-size-bytes', 100000))",
    )
    .await;
    let sizes =
        Vec::from_iter(lake.files("t").await.iter().map(|it| it.data().file_size_in_bytes()));
    assert!(sizes.len() > 2 && sizes.iter().all(|size| *size < 180_000), "{sizes:?}");
    assert_eq!(
        lake.sql("SELECT count(*), count(DISTINCT id) FROM t WHERE v = md5(id::text)").await,
        ["20000 20000"]
    );
}

#[tokio::test]
async fn rows_do_not_escape_a_late_equality_delete_by_moving_to_another_spec() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 AS id, 1 AS p").await;
    lake.sql("ALTER TABLE t REPLACE PARTITION FIELD p WITH bucket(2, id)").await;
    let (table, old) = (lake.table("t").await, lake.files("t").await);
    let begin = || Transaction::new(Arc::clone(&lake.catalog) as _, table.clone()).unwrap();
    let rows = lake.context.table("t").await.unwrap().collect().await.unwrap();

    let mut delete = begin();
    let mut keys = DataWriter::for_keys(delete.staging(), old[0].partition(), &[1]).unwrap();
    keys.write(&rows[0]).unwrap();
    delete
        .push(RowDelta::new(Vec::new()).delete_keys(keys.close().unwrap().remove(0)))
        .await
        .unwrap();
    let mut compaction = begin();
    let moved = DataWriter::write_all(compaction.staging(), &rows).unwrap();
    compaction.push(Rewrite::new(old, moved)).await.unwrap();

    delete.commit().await.unwrap();
    assert_eq!(compaction.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(lake.sql("SELECT count(*) FROM t").await, ["0"]);
}
