//! Nothing is skipped, dropped or copied on statistics that are malformed or contradicted.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::basic::{BoundaryOrder, Type as Physical};
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, ColumnIndexBuilder, PageIndexPolicy,
    ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::TrackedWrite;
use datafusion_iceberg_dml::IcebergSession;
use iceberg::spec::{DataFileBuilder, Datum};

use crate::lake::*;

const PAGES: usize = 4;
const FOUND: &str = "SELECT count(*) FROM t WHERE id BETWEEN 150 AND 249";

/// One file of 400 rows, in four pages, whose first column is `id`.
async fn with_pages() -> (Lake, PathBuf) {
    let lake = Lake::new(MODES[0]).await;
    lake.sql(
        "CREATE TABLE t TBLPROPERTIES ('write.parquet.page-row-limit' = '100')
         AS SELECT value AS id, 0 AS n FROM range(400) ORDER BY 1",
    )
    .await;
    let file = local(lake.files("t").await[0].data().file_path());
    assert_eq!(footer(&file).offset_index().unwrap()[0][0].page_locations().len(), PAGES);
    (lake, file)
}

fn footer(path: &Path) -> ParquetMetaData {
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    reader.parse_and_finish(&File::open(path).unwrap()).unwrap()
}

/// Gives the file another footer.
fn doctor(path: &Path, change: impl FnOnce(ParquetMetaDataBuilder) -> ParquetMetaDataBuilder) {
    let (new, old) = (change(footer(path).into_builder()).build(), fs::read(path).unwrap());
    let mut output = TrackedWrite::new(OpenOptions::new().write(true).open(path).unwrap());
    std::io::Write::write_all(&mut output, &old).unwrap();
    ParquetMetaDataWriter::new_with_tracked(output, &new).finish().unwrap();
}

fn with_chunk(
    mut footer: ParquetMetaDataBuilder,
    change: impl FnOnce(&ColumnChunkMetaData, ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) -> ParquetMetaDataBuilder {
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = change(chunk, chunk.clone().into_builder()).build().unwrap();
    footer.set_row_groups(groups)
}

/// Every page gets the same entry.
fn with_pages_as(
    mut footer: ParquetMetaDataBuilder,
    bounds: Option<[i64; 2]>,
    nulls: i64,
) -> ParquetMetaDataBuilder {
    let mut index = ColumnIndexBuilder::new(Physical::INT64);
    let [min, max] =
        bounds.map_or(Default::default(), |it| it.map(|bound| bound.to_le_bytes().to_vec()));
    (0..PAGES).for_each(|_| index.append(bounds.is_none(), min.clone(), max.clone(), nulls));
    index.set_boundary_order(BoundaryOrder::UNORDERED);
    let mut indexes = footer.take_column_index().unwrap();
    indexes[0][0] = index.build().unwrap();
    footer.set_column_index(Some(indexes))
}

fn with_bounds(
    footer: ParquetMetaDataBuilder,
    min: i64,
    max: i64,
    nulls: u64,
) -> ParquetMetaDataBuilder {
    let statistics = Statistics::int64(Some(min), Some(max), None, Some(nulls), false);
    with_chunk(footer, |_, chunk| chunk.set_statistics(statistics))
}

#[tokio::test]
async fn an_unsound_footer_or_page_index_is_neither_believed_nor_copied() {
    let lies: [fn(ParquetMetaDataBuilder) -> ParquetMetaDataBuilder; 8] = [
        |footer| with_pages_as(footer, None, -1),
        |footer| with_pages_as(footer, None, 100),
        |footer| with_pages_as(footer, Some([0, 5]), 0),
        |footer| with_pages_as(footer, Some([399, 0]), 0),
        |footer| with_bounds(footer, 0, 5, 0),
        |footer| with_bounds(footer, 399, 0, 0),
        |footer| with_bounds(footer, 0, 399, 400),
        |mut footer| {
            let mut indexes = footer.take_offset_index().unwrap();
            indexes[0][0].page_locations[2].first_row_index = 50;
            footer.set_offset_index(Some(indexes))
        },
    ];
    for (nth, lie) in lies.into_iter().enumerate() {
        let (lake, file) = with_pages().await;
        doctor(&file, lie);
        assert_eq!(lake.sql(FOUND).await, ["100"], "lie {nth}");
        let as_source = FOUND.replace("FROM t", &format!("FROM '{}'", file.display()));
        let rows = lake.context.clone().enable_url_table().iceberg_sql(&as_source).await.unwrap();
        let count = rows.collect().await.unwrap()[0].column(0).as_primitive::<Int64Type>().value(0);
        assert_eq!(count, 100, "lie {nth}, in a source");
        assert_eq!(lake.sql("UPDATE t SET n = 1 WHERE id = 200").await, ["1"], "lie {nth}");
        assert_eq!(lake.sql(FOUND).await, ["100"], "lie {nth}");

        let new = &lake.files("t").await[0];
        assert_eq!(new.data().upper_bounds()[&1], Datum::long(399), "lie {nth}");
        let index = |path: &Path| Some(footer(path).column_index()?[0][0].clone());
        let is_of_index = nth < 4;
        assert!(!is_of_index || index(&local(new.data().file_path())) != index(&file), "lie {nth}");
    }
}

#[tokio::test]
async fn a_chunk_that_is_longer_than_its_footer_says_is_not_copied_cut() {
    let (lake, file) = with_pages().await;
    doctor(&file, |footer| {
        let footer = footer.set_column_index(None).set_offset_index(None);
        with_chunk(footer, |old, chunk| {
            let chunk = chunk.set_total_compressed_size(old.compressed_size() - 15);
            chunk.set_offset_index_offset(None).set_column_index_offset(None)
        })
    });
    let error = lake.error("UPDATE t SET n = 1").await;
    assert!(error.contains(file.to_str().unwrap()) && error.contains("stated size"), "{error}");
}

/// A second table `u`, with a copy of the file under `name`, whose bounds say that all ids are 0.
async fn with_false_bounds(name: &str) -> Lake {
    let (lake, file) = with_pages().await;
    lake.sql("CREATE TABLE u (id BIGINT, n BIGINT)").await;
    let copy = lake.directory.path().join(name);
    fs::copy(file, &copy).unwrap();
    let (mut file, zero) = (DataFileBuilder::default(), HashMap::from([(1, Datum::long(0))]));
    file.record_count(400).lower_bounds(zero.clone()).upper_bounds(zero);
    lake.import(
        "u",
        &copy,
        file.value_counts([(1, 400)].into()).null_value_counts([(1, 0)].into()),
    )
    .await;
    lake
}

#[tokio::test]
async fn no_file_is_dropped_on_bounds_that_its_footer_contradicts() {
    for name in ["imported.parquet".to_owned(), writer_name()] {
        let lake = with_false_bounds(&name).await;
        lake.error("INSERT INTO u REPLACE WHERE id < 10 VALUES (0, 0)").await;
        assert_eq!(lake.sql("DELETE FROM u WHERE id < 10").await, ["10"]);
        assert_eq!(lake.sql("SELECT count(*) FROM u").await, ["390"]);
    }
}

#[tokio::test]
async fn no_imported_file_is_skipped_on_them() {
    use datafusion_iceberg_dml::{IcebergSession, Upsert};
    let lake = with_false_bounds("imported.parquet").await;
    assert_eq!(lake.sql("SELECT id FROM u WHERE id = 300").await, ["300"]);
    let rows = lake.context.sql("SELECT 300 AS id, 1 AS n").await.unwrap();
    lake.context
        .iceberg_upsert("u", rows, &Upsert::default().with_keys(["id"]).with_blind(true))
        .await
        .unwrap();
    assert_eq!(lake.sql("SELECT count(*), sum(n) FROM u").await, ["400 1"]);
}
