//! Two writers start from one snapshot. The first commits, and then the second tries.

use iceberg_txn::{
    Append, Catalog, ErrorKind, Isolation, Operation, Overwrite, Rewrite, Transaction,
};

use crate::fixture::*;

#[derive(Clone, Copy, Debug)]
enum Write {
    /// Appends this id without reading.
    Append(i64),
    /// Appends this id, having read that it is absent.
    InsertIfAbsent(i64),
    DeleteByCopy(i64),
    DeleteByPosition(i64),
    Compact(i64),
    /// Deletes the first id, having read the second too.
    DeleteHavingRead(i64, i64),
}

impl Write {
    async fn prepare(self, fixture: &Fixture, isolation: Isolation) -> Transaction {
        let reading =
            |operation: Operation, id: i64| operation.reading(ids_in(id..id + 1), isolation);
        let operation = async |t: &Transaction| match self {
            Self::Append(id) => Append::new(write(t, [id])).into(),
            Self::InsertIfAbsent(id) => reading(Append::new(write(t, [id])).into(), id),
            Self::DeleteByCopy(id) => {
                reading(delete_by_copy(t, id, id as u32 % 100).await.into(), id)
            }
            Self::DeleteByPosition(id) => {
                reading(delete_by_position(t, id, id as u32 % 100).await.into(), id)
            }
            Self::DeleteHavingRead(id, read) => {
                reading(delete_by_position(t, id, id as u32 % 100).await.into(), read)
            }
            Self::Compact(id) => {
                let (task, files) = copy(t, id, &[]).await;
                Rewrite::new(vec![task], files).into()
            }
        };
        fixture.prepare(operation).await
    }

    fn apply(self, ids: &mut Vec<i64>) {
        match self {
            Self::Append(id) | Self::InsertIfAbsent(id) => ids.push(id),
            Self::DeleteByCopy(id) | Self::DeleteByPosition(id) | Self::DeleteHavingRead(id, _) => {
                ids.retain(|found| *found != id)
            }
            Self::Compact(_) => {}
        }
        ids.sort_unstable();
    }
}

#[tokio::test]
async fn the_second_writer_commits_only_if_no_anomaly_follows() {
    use Write::*;
    // Whether the second commits under snapshot isolation, and under serializable.
    let cases = [
        (Append(50), Append(50), true, true),
        (InsertIfAbsent(50), InsertIfAbsent(50), true, false),
        (InsertIfAbsent(50), InsertIfAbsent(51), true, true),
        (Append(1), DeleteByCopy(1), true, false),
        (DeleteByCopy(1), DeleteByCopy(2), false, false),
        (DeleteByCopy(1), DeleteByCopy(101), true, true),
        (DeleteByCopy(1), DeleteByPosition(2), false, false),
        (DeleteByPosition(1), DeleteByCopy(2), false, false),
        (DeleteByPosition(1), DeleteByPosition(2), false, false),
        (DeleteByPosition(1), DeleteByPosition(101), true, true),
        (DeleteByPosition(1), Compact(1), false, false),
        (Compact(1), DeleteByPosition(1), false, false),
        (Append(50), Compact(1), true, true),
        (DeleteByPosition(1), DeleteHavingRead(101, 1), true, false),
        (DeleteByCopy(1), DeleteHavingRead(101, 1), true, false),
        (Compact(1), DeleteHavingRead(101, 1), true, true),
    ];
    for (first, second, snapshot, serializable) in cases {
        for (isolation, commits) in
            [(Isolation::Snapshot, snapshot), (Isolation::Serializable, serializable)]
        {
            let case = format!("{first:?}, then {second:?} under {isolation:?}");
            let fixture = Fixture::new().await;
            let mut expected = vec![0, 1, 2, 100, 101, 102];
            fixture
                .prepare(async |t| iceberg_txn::Append::new(write(t, expected.clone())))
                .await
                .commit()
                .await
                .unwrap();

            let before_second = fixture.listing();
            let late = second.prepare(&fixture, isolation).await;
            let own_files = &fixture.listing() - &before_second;
            first.prepare(&fixture, isolation).await.commit().await.unwrap();
            first.apply(&mut expected);
            let after_first = fixture.listing();

            let result = late.commit().await;
            assert_eq!(
                result.as_ref().map(drop).map_err(|error| error.kind()),
                if commits { Ok(()) } else { Err(ErrorKind::Conflict) },
                "{case}"
            );
            if !commits {
                assert_eq!(fixture.listing(), &after_first - &own_files, "{case}");
            } else if !matches!((first, second), (Append(1), DeleteByCopy(1))) {
                second.apply(&mut expected);
            } else {
                // It deletes the row that it saw, and not the one that came later.
                expected.remove(1);
            }
            assert_eq!(fixture.ids().await, expected, "{case}");
        }
    }
}

#[tokio::test]
async fn a_delete_from_a_compacted_copy_of_a_file_that_was_read_conflicts() {
    let fixture = Fixture::new().await;
    fixture.append(0..102).await;
    let late = Write::DeleteHavingRead(101, 1).prepare(&fixture, Isolation::Serializable).await;
    for write in [Write::Compact(1), Write::DeleteByPosition(1)] {
        write.prepare(&fixture, Isolation::Serializable).await.commit().await.unwrap();
    }
    assert_eq!(late.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn first_writes_that_race_on_an_empty_table_are_all_kept() {
    let fixture = Fixture::with(
        100,
        &[("commit.retry.num-retries", "50"), ("commit.retry.min-wait-ms", "1")],
    )
    .await;
    let mut commits = Vec::new();
    for id in 0..6 {
        commits.push(Write::Append(id).prepare(&fixture, Isolation::Snapshot).await.commit());
    }
    futures::future::try_join_all(commits).await.unwrap();
    assert_eq!(fixture.ids().await, [0, 1, 2, 3, 4, 5]);
    // The table's creation, then a metadata file, a list and a manifest for each commit.
    assert_eq!(
        fixture
            .listing()
            .iter()
            .filter(|path| path.parent().unwrap().ends_with("metadata"))
            .count(),
        1 + 6 * 3
    );
}

#[tokio::test]
async fn an_overwrite_by_filter_replaces_late_rows_only_under_snapshot_isolation() {
    let fixture = Fixture::new().await;
    let overwrite =
        async |t: &Transaction| Operation::from(Overwrite::matching(ids_in(0..100), write(t, [7])));
    let strict = fixture.prepare(overwrite).await;
    let lax = fixture
        .prepare(async |t| overwrite(t).await.reading(ids_in(0..100), Isolation::Snapshot))
        .await;
    fixture.append(99..101).await;
    assert_eq!(strict.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    lax.commit().await.unwrap();
    assert_eq!(fixture.ids().await, [7, 100]);
}

#[tokio::test]
async fn a_commit_to_a_dropped_table_fails() {
    let fixture = Fixture::new().await;
    let before = fixture.listing();
    let late = Write::Append(1).prepare(&fixture, Isolation::Snapshot).await;
    fixture.catalog.drop_table(&fixture.ident).await.unwrap();
    assert_eq!(late.commit().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(fixture.listing(), before);
}
