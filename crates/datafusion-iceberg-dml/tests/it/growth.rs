//! Work and memory that must not grow faster than the job.

use datafusion_iceberg_dml::IcebergSession;

use crate::lake::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_takes_about_one_match_of_each_row() {
    let lake = Lake::new(MODES[1]).await;
    lake.script(
        "CREATE TABLE t AS SELECT value % 3 AS k FROM range(90);
        SET datafusion.execution.batch_size = 32",
    )
    .await;
    let delete = "DELETE FROM t WHERE k IN (SELECT value % 2 FROM range(30))";
    let plan = lake.sql(&format!("EXPLAIN ANALYZE {delete}")).await.concat();
    // All pairs would be 900.
    assert!(metric(&plan, "MergeJoinExec", "output_rows") < 200, "{plan}");
    assert_eq!(lake.sql("SELECT count(*), min(k) FROM t").await, ["30 2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_cells_are_read_in_small_batches() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t AS SELECT value AS id, repeat(CAST(value AS STRING), 100000) AS doc FROM range(100, 200)")
        .await;
    let sizes = async |query: &str| {
        let batches = lake.context.iceberg_sql(query).await.unwrap().collect().await.unwrap();
        Vec::from_iter(batches.iter().map(|it| it.num_rows()))
    };
    let docs = sizes("SELECT * FROM t").await;
    assert_eq!(docs.iter().sum::<usize>(), 100);
    assert!(docs.iter().all(|rows| rows * 300_000 <= 8 << 20), "{docs:?}");
    assert_eq!(sizes("SELECT id FROM t").await, [100]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_names_no_codec_gets_zstd() {
    let lake = with_rows(MODES[0]).await;
    lake.sql("ALTER TABLE t UNSET TBLPROPERTIES ('write.parquet.compression-codec')").await;
    lake.sql("DELETE FROM t WHERE id = 1").await;
    let file = std::fs::File::open(local(lake.files("t").await[0].data().file_path())).unwrap();
    let footer = datafusion::parquet::file::metadata::ParquetMetaDataReader::new();
    let codec = footer.parse_and_finish(&file).unwrap().row_group(0).column(0).compression();
    assert!(matches!(codec, datafusion::parquet::basic::Compression::ZSTD(_)), "{codec}");
}
