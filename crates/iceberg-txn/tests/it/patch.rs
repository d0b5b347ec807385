//! What a patched file copies as bytes, and what it must not keep.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use bytes::Bytes;
use iceberg_txn::{Append, FileReader, Filter, NewValues, Overwrite, Patch, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use roaring::RoaringBitmap;

use crate::fixture::*;

/// Sets `note` to "erased", and `id` to what it is.
struct Erase(RoaringBitmap);

impl NewValues for Erase {
    fn load(&mut self, positions: Range<u32>, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let rows = || self.0.range(positions.clone());
        let column = |column: &usize| -> ArrayRef {
            match column {
                0 => Arc::new(Int64Array::from_iter_values(rows().map(i64::from))),
                _ => Arc::new(StringArray::from_iter_values(rows().map(|_| "erased"))),
            }
        };
        Ok(columns.iter().map(column).collect())
    }
}

fn contents(location: &str) -> Bytes {
    std::fs::read(location.strip_prefix("file://").unwrap()).unwrap().into()
}

/// The first position and the chunks of each row group.
fn groups(file: &Bytes) -> Vec<(u32, Vec<Bytes>)> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(file).unwrap();
    let mut next = 0;
    let group = |group: &parquet::file::metadata::RowGroupMetaData| {
        let chunks = group
            .columns()
            .iter()
            .map(|chunk| chunk.byte_range())
            .map(|(start, length)| file.slice(start as usize..(start + length) as usize));
        next += group.num_rows() as u32;
        (next - group.num_rows() as u32, chunks.collect())
    };
    footer.row_groups().iter().map(group).collect()
}

#[tokio::test]
async fn only_changed_chunks_are_encoded_again() {
    let properties = [
        ("write.parquet.row-group-size-bytes", "20000"),
        ("write.parquet.compression-codec", "uncompressed"),
    ];
    let fixture = Fixture::with(1_000_000, &properties).await;
    let mut expected: Vec<_> = (0..4000).map(|id| (id, Some(format!("note {id:04}")))).collect();
    fixture
        .prepare(async |t| Append::new(write_rows(t, expected.clone())))
        .await
        .commit()
        .await
        .unwrap();

    // Another codec marks each chunk that is encoded rather than copied.
    let table = fixture.table().await;
    let builder = table
        .metadata()
        .clone()
        .into_builder(None)
        .set_properties([("write.parquet.compression-codec".into(), "snappy".into())].into());
    let location = table.metadata_location().map(String::from);
    let snappy = iceberg_txn::Table::new(
        fixture.ident.clone(),
        builder.unwrap().build().unwrap().metadata,
        location,
        iceberg_txn::Storage::local(),
    );
    let mut transaction =
        iceberg_txn::Transaction::new(Arc::clone(&fixture.catalog) as _, snappy).unwrap();
    let task = file_of(&transaction, 0).await;
    let old = groups(&contents(task.data().file_path()));
    assert!(old.len() >= 4, "{} row groups", old.len());

    // The updated value is its group's least, which statistics would keep.
    let (updated, deleted) = (old[1].0, old[2].0 + 5);
    let reader = FileReader::open(transaction.table(), &task).unwrap();
    let mut values = Erase([updated].into());
    let patch = Patch::new(&reader).delete(&[deleted].into()).update(
        [updated].into(),
        &[0, 1],
        &mut values,
    );
    let files = patch.write(transaction.staging()).unwrap().close().unwrap();
    let bytes = contents(files[0].file().file_path());
    let new = groups(&bytes);

    let is_copied = |group: usize, column: usize| {
        new.iter().any(|(_, chunks)| chunks[column] == old[group].1[column])
    };
    let copied: Vec<_> = (0..4).map(|group| [is_copied(group, 0), is_copied(group, 1)]).collect();
    assert_eq!(copied, [[true, true], [true, false], [false, false], [true, true]]);
    assert!(!bytes.windows(9).any(|window| window == format!("note {updated:04}").as_bytes()));

    transaction.push(Overwrite::files(vec![task], files)).await.unwrap();
    expected[updated as usize].1 = Some("erased".into());
    expected.remove(deleted as usize);
    assert_eq!(rows(&transaction.commit().await.unwrap(), &Filter::ALL).await, expected);
}

#[tokio::test]
async fn a_position_past_the_end_is_refused() {
    let fixture = Fixture::new().await;
    fixture.append(0..3).await;
    let transaction = fixture.begin().await;
    let reader = FileReader::open(transaction.table(), &file_of(&transaction, 0).await).unwrap();
    let error = Patch::new(&reader).delete(&[3].into()).write(transaction.staging()).unwrap_err();
    assert!(error.to_string().contains("no row at position 3"), "{error}");
}
