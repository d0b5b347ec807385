//! Equality deletes and deletion vectors, also among concurrent commits.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use iceberg::spec::DataFileFormat;
use iceberg_txn::{
    Append, DataWriter, ErrorKind, FileReader, Filter, Isolation, Operation, RowDelta, Transaction,
};

use crate::fixture::*;

const V3: [(&str, &str); 1] = [("format-version", "3")];

/// Deletes `ids` from the whole table, and adds them again with another note.
async fn blind_upsert(fixture: &Fixture, ids: &[i64]) -> Transaction {
    let mut transaction = fixture.begin().await;
    let everywhere = transaction.ensure_unpartitioned().unwrap();
    let mut writer = DataWriter::for_keys(transaction.staging(), &everywhere, &[ID]).unwrap();
    let keys: ArrayRef = Arc::new(Int64Array::from(ids.to_vec()));
    writer.write(&RecordBatch::try_from_iter([("id", keys)]).unwrap()).unwrap();
    let rows = write_rows(&transaction, ids.iter().map(|id| (*id, Some("new".into()))));
    let delta =
        writer.close().unwrap().into_iter().fold(RowDelta::new(rows), RowDelta::delete_keys);
    let operation = Operation::from(delta).reading(Filter::NONE, Isolation::Snapshot);
    transaction.push(operation).await.unwrap();
    transaction
}

#[tokio::test]
async fn keys_delete_the_rows_of_earlier_commits_only() {
    let fixture = Fixture::new().await;
    fixture.append(99..102).await;
    let (first, second) =
        (blind_upsert(&fixture, &[99, 101, 300]).await, blind_upsert(&fixture, &[101]).await);
    fixture.append(300..301).await;
    first.commit().await.unwrap();
    second.commit().await.unwrap();
    let table = fixture.append(99..100).await;

    let expected = [(99, "new"), (99, "note 99"), (100, "note 100"), (101, "new"), (300, "new")];
    assert_eq!(
        rows(&table, &Filter::ALL).await,
        expected.map(|(id, note)| (id, Some(note.into())))
    );
    assert_eq!(table.metadata().partition_specs_iter().len(), 2);
    assert_eq!(table.metadata().default_partition_spec_id(), 0);
}

#[tokio::test]
async fn a_copy_does_not_bring_back_a_row_that_a_key_has_since_deleted() {
    let fixture = Fixture::new().await;
    fixture.append(0..3).await;
    let copying = fixture.prepare(async |t| {
        Operation::from(delete_by_copy(t, 0, 0).await).reading(Filter::NONE, Isolation::Snapshot)
    });
    let copying = copying.await;
    blind_upsert(&fixture, &[2]).await.commit().await.unwrap();
    assert_eq!(copying.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(fixture.ids().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_data_file_has_one_vector_whoever_commits_first() {
    let fixture = Fixture::with(100, &V3).await;
    fixture.append(0..4).await;
    let delete = async |position| {
        let delta = async |t: &Transaction| {
            let delta = Operation::from(delete_by_position(t, 0, position).await);
            delta.reading(Filter::NONE, Isolation::Snapshot)
        };
        fixture.prepare(delta).await
    };
    let (first, rival) = (delete(0).await, delete(1).await);
    first.commit().await.unwrap();
    assert_eq!(rival.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    let table = delete(2).await.commit().await.unwrap();

    let tasks = table.plan(&Filter::ALL).await.unwrap();
    let deletes = tasks[0].deletes().map(|file| (file.file_format(), file.record_count()));
    assert_eq!(deletes.collect::<Vec<_>>(), [(DataFileFormat::Puffin, 2)]);
    assert_eq!(fixture.ids().await, [1, 3]);
}

#[tokio::test]
async fn a_retried_commit_takes_fresh_row_ids_also_for_rows_that_it_copied_from_itself() {
    let fixture = Fixture::with(100, &V3).await;
    let mut late = fixture.prepare(async |t| Append::new(write(t, 0..3))).await;
    let copy = Operation::from(delete_by_copy(&late, 0, 0).await);
    late.push(copy.reading(Filter::NONE, Isolation::Snapshot)).await.unwrap();
    fixture.append(100..103).await;
    let table = late.commit().await.unwrap();

    let mut row_ids = Vec::new();
    for task in table.plan(&Filter::ALL).await.unwrap() {
        let reader = FileReader::open(&table, &task).unwrap();
        for rows in reader.scan(&table.lineage_columns(), &Filter::ALL, 100).unwrap() {
            row_ids.extend(rows.unwrap().batch.column(0).as_primitive::<Int64Type>());
        }
    }
    // The first three are the rival's, and the next three went to the file that was replaced.
    assert_eq!(row_ids, [0, 1, 2, 6, 7].map(Some));
}
