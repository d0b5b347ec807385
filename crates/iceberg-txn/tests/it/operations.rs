//! Each operation, with no other writer.

use iceberg::spec::{ManifestList, ManifestStatus};
use iceberg_txn::{Append, ErrorKind, Filter, Overwrite, Rewrite, Table};

use crate::fixture::*;

fn read(location: &str) -> Vec<u8> {
    std::fs::read(location.strip_prefix("file://").unwrap()).unwrap()
}

/// The status of every entry in the current snapshot's manifests, as the `iceberg` crate reads them.
fn statuses(table: &Table) -> Vec<ManifestStatus> {
    let list = read(table.metadata().current_snapshot().unwrap().manifest_list());
    let list = ManifestList::parse_with_version(&list, table.metadata().format_version()).unwrap();
    let manifests = list
        .entries()
        .iter()
        .map(|file| iceberg::spec::Manifest::parse_avro(&read(&file.manifest_path)).unwrap());
    let mut statuses: Vec<_> =
        manifests.flat_map(|manifest| manifest.into_parts().0).map(|entry| entry.status).collect();
    statuses.sort_by_key(|status| *status as i32);
    statuses
}

#[tokio::test]
async fn rewriting_files_of_one_manifest_keeps_siblings_and_revives_nothing() {
    use ManifestStatus::*;
    let fixture = Fixture::new().await;
    fixture.append(99..201).await;
    let table =
        fixture.prepare(async |t| delete_by_copy(t, 99, 0).await).await.commit().await.unwrap();
    assert_eq!(statuses(&table), [Existing, Existing, Deleted]);
    assert_eq!(summary(&table, "operation"), "delete");

    let table =
        fixture.prepare(async |t| delete_by_copy(t, 100, 0).await).await.commit().await.unwrap();
    assert_eq!(statuses(&table), [Existing, Added, Deleted]);
    assert_eq!(fixture.ids().await, Vec::from_iter(101..201));
    let keys =
        ["operation", "added-records", "deleted-records", "total-records", "total-data-files"];
    assert_eq!(keys.map(|key| summary(&table, key)), ["overwrite", "99", "100", "100", "2"]);
}

#[tokio::test]
async fn position_deletes_fold_into_one_file_and_leave_with_their_data_file() {
    let fixture = Fixture::new().await;
    fixture.append(0..5).await;
    for position in [3, 0, 1] {
        fixture
            .prepare(async |t| delete_by_position(t, 0, position).await)
            .await
            .commit()
            .await
            .unwrap();
    }
    let keys = ["operation", "total-delete-files", "total-position-deletes", "total-records"];
    let table = fixture.table().await;
    assert_eq!(keys.map(|key| summary(&table, key)), ["delete", "1", "3", "5"]);
    assert_eq!(fixture.ids().await, [2, 4]);

    let compact = async |t: &_| {
        let (task, files) = copy(t, 0, &[]).await;
        Rewrite::new(vec![task], files)
    };
    let table = fixture.prepare(compact).await.commit().await.unwrap();
    assert_eq!(keys.map(|key| summary(&table, key)), ["replace", "0", "0", "2"]);
    assert_eq!(fixture.ids().await, [2, 4]);
}

#[tokio::test]
async fn overwrite_by_filter_takes_whole_files_only() {
    let fixture = Fixture::new().await;
    fixture.append(98..102).await;
    let mut partial = fixture.begin().await;
    let error = partial.push(Overwrite::matching(ids_in(0..101), Vec::new())).await.unwrap_err();
    assert!(error.to_string().contains("only some rows"), "{error}");

    fixture
        .prepare(async |t| Overwrite::matching(ids_in(0..100), write(t, [7])))
        .await
        .commit()
        .await
        .unwrap();
    assert_eq!(fixture.ids().await, [7, 100, 101]);
}

#[tokio::test]
async fn pending_operations_see_each_other_and_replay_on_a_new_head() {
    let fixture = Fixture::new().await;
    let mut transaction = fixture.prepare(async |t| Append::new(write(t, 0..3))).await;
    let delete = delete_by_position(&transaction, 0, 1).await;
    transaction
        .push(
            iceberg_txn::Operation::from(delete)
                .reading(ids_in(0..3), iceberg_txn::Isolation::Serializable),
        )
        .await
        .unwrap();
    assert_eq!(rows(transaction.table(), &Filter::ALL).await.len(), 2);
    assert_eq!(fixture.ids().await, [0; 0]);

    fixture.append(500..501).await;
    let table = transaction.commit().await.unwrap();
    assert_eq!(
        (table.metadata().snapshots().len(), table.metadata().last_sequence_number()),
        (3, 3)
    );
    assert_eq!(fixture.ids().await, [0, 2, 500]);
}

#[tokio::test]
async fn small_manifests_merge_at_the_tables_threshold() {
    let fixture = Fixture::with(100, &[("commit.manifest.min-count-to-merge", "3")]).await;
    fixture.append(0..1).await;
    assert_eq!(summary(&fixture.append(1..2).await, "manifests-kept"), "1");
    let table = fixture.append(2..3).await;
    assert_eq!(
        ["manifests-created", "manifests-kept", "manifests-replaced"]
            .map(|key| summary(&table, key)),
        ["1", "0", "2"]
    );
    assert_eq!(fixture.ids().await, [0, 1, 2]);
}

#[tokio::test]
async fn format_version_1_takes_no_delete_files() {
    let fixture = Fixture::with(100, &[("format-version", "1")]).await;
    fixture.append(0..3).await;
    let mut transaction = fixture.begin().await;
    let delete = delete_by_position(&transaction, 0, 0).await;
    assert_eq!(transaction.push(delete).await.unwrap_err().kind(), ErrorKind::Unsupported);
}
