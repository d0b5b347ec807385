//! Each storage and catalog call of each kind of write fails in turn, before and after its effect.

pub(crate) mod injector;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion_iceberg_dml::IcebergError;
use datafusion_iceberg_dml::{IcebergSession, Upsert};
use futures::StreamExt;
use iceberg_txn::ErrorKind;
use injector::{Fault, Injector};
use rand::prelude::*;

use crate::lake::*;

const BEFORE: &str = "1 a, 2 b, 3 c; 9 z";
const MERGE: &str = "MERGE INTO t USING (VALUES (1, 'x'), (4, 'd')) s (id, v) ON t.id = s.id \
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
const MERGED: &str = "1 x, 2 b, 3 c, 4 d; 9 z";
/// Stands for a call of `iceberg_upsert`.
const BLIND_UPSERT: &str = "blind";

struct Rig {
    /// Has no faults.
    reader: Lake,
    writer: Lake,
    injector: Arc<Injector>,
    version: u8,
}

impl Rig {
    async fn new(mode: &str, version: u8) -> Self {
        let reader = Lake::new(mode).await;
        let injector = Injector::open(reader.directory.path()).await;
        let writer = reader.through(Arc::clone(&injector) as _).await;
        let rig = Self { reader, writer, injector, version };
        rig.reset().await;
        rig
    }

    /// Under merge-on-read, `t` has a delete file.
    async fn reset(&self) {
        self.reader
            .script("DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS u; DROP TABLE IF EXISTS new")
            .await;
        let _ = std::fs::remove_dir_all(self.reader.directory.path().join("default"));
        let properties = format!(
            "TBLPROPERTIES ('format-version' = {}, 'commit.retry.min-wait-ms' = 0, 'commit.status-check.min-wait-ms' = 0)",
            self.version
        );
        let rows = "SELECT * FROM (VALUES (0, ''), (1, 'a'), (2, 'b'), (3, 'c')) v (id, v)";
        let u = format!("CREATE TABLE u {properties} AS SELECT 9 AS id, 'z' AS v");
        self.reader
            .script(&format!(
                "CREATE TABLE t {properties} AS {rows}; DELETE FROM t WHERE id = 0; {u}"
            ))
            .await;
    }

    async fn rows(&self) -> String {
        let mut tables = Vec::new();
        for table in ["t", "u", "new"] {
            match self.reader.try_sql(&format!("SELECT * FROM {table}")).await {
                Err(error) if table == "new" && error.to_string().contains("not found") => {}
                rows => {
                    let mut rows = rows.unwrap();
                    rows.sort();
                    tables.push(rows.join(", "));
                }
            }
        }
        tables.join("; ")
    }

    /// Also returns the point that failed, if one did.
    async fn run(&self, script: &str, fault: Fault) -> (Result<()>, Option<String>) {
        let (context, options) =
            (&self.writer.context, Upsert::default().with_keys(["id"]).with_blind(true));
        *self.injector.fault.lock() = fault;
        let result = match script {
            BLIND_UPSERT => {
                let rows = context.sql("SELECT 1 AS id, 'x' AS v").await.unwrap();
                context.iceberg_upsert("t", rows, &options).await.map(drop)
            }
            _ => self.writer.try_script(script).await.map(drop),
        };
        if context.iceberg_status().await.in_transaction {
            self.writer.sql("ROLLBACK").await;
        }
        context.iceberg_wait().await;
        (result, std::mem::take(&mut *self.injector.fault.lock()).hit)
    }

    async fn assert_no_orphans(&self, context: &str) {
        for table in ["t", "u"] {
            assert_eq!(self.reader.orphans(table).await, [""; 0], "{context}");
        }
    }
}

async fn fail_each_call(mode: &str, version: u8, script: &str, after: &str) {
    let seed = std::env::var("FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (rig, mut random) = (Rig::new(mode, version).await, StdRng::seed_from_u64(seed));
    let mut failures = 0;
    for point in 0.. {
        let (listing, lost_swaps) = (rig.reader.listing(), usize::from(script.contains("COMMIT")));
        let (lasts, is_vague) = (random.random(), random.random());
        let fault =
            Fault { countdown: Some(point), lasts, is_vague, lost_swaps, ..Fault::default() };
        let (result, hit) = rig.run(script, fault).await;
        let (rows, context) =
            (rig.rows().await, format!("{script}, {hit:?} at {point}: {result:?}"));
        match &result {
            Ok(()) => {
                assert_eq!(rows, after, "{context}");
                // A file that an expiry fails to delete is an error, so this holds for it too.
                rig.assert_no_orphans(&context).await;
            }
            Err(error)
                if error
                    .iceberg_cause()
                    .is_some_and(|it| it.kind() == ErrorKind::CommitUnknown) =>
            {
                let happened = hit.as_deref() == Some("after commit");
                assert_eq!(rows, if happened { after } else { BEFORE }, "{context}");
                let kept = rig.reader.listing();
                let is_metadata_only = ["ALTER", "VACUUM"].iter().any(|it| script.starts_with(it));
                assert!(
                    kept.is_superset(&listing) && (kept != listing || is_metadata_only),
                    "{context}"
                );
            }
            Err(error) => {
                assert!(error.to_string().contains("injected"), "{context}");
                assert_eq!(rows, BEFORE, "{context}");
                failures += 1;
                // An expiry deletes files after its commit.
                assert!(
                    rig.reader.listing() == listing || script.starts_with("VACUUM"),
                    "{context}"
                );
            }
        }
        if hit.is_none() {
            assert!(result.is_ok(), "{context}");
            break;
        } else if rig.reader.listing() != listing {
            rig.reset().await;
        }
    }
    assert!(failures > 10, "{script} failed only {failures} times");
}

macro_rules! writes {
    ($($name:ident: $mode:literal, $version:literal, $script:expr => $after:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            fail_each_call(MODES[$mode], $version, $script, $after).await;
        }
    )*};
}

writes! {
    insert: 0, 1, "INSERT INTO t VALUES (4, 'd')" => "1 a, 2 b, 3 c, 4 d; 9 z";
    overwrite: 1, 2, "INSERT OVERWRITE t VALUES (4, 'd')" => "4 d; 9 z";
    create: 0, 2, "CREATE TABLE new TBLPROPERTIES ('commit.status-check.min-wait-ms' = 0) AS SELECT 1" => "1 a, 2 b, 3 c; 9 z; 1";
    alter: 0, 2, "ALTER TABLE u DROP COLUMN v" => "1 a, 2 b, 3 c; 9";
    merge_by_copying: 0, 2, MERGE => MERGED;
    merge_by_position: 1, 2, MERGE => MERGED;
    update_by_vector: 1, 3, "UPDATE t SET v = 'x' WHERE id = 1" => "1 x, 2 b, 3 c; 9 z";
    delete_with_lineage: 0, 3, "DELETE FROM t WHERE id = 2" => "1 a, 3 c; 9 z";
    blind_upsert: 0, 2, BLIND_UPSERT => "1 x, 2 b, 3 c; 9 z";
    compaction: 1, 2, "OPTIMIZE t" => BEFORE;
    expiry: 0, 2, "VACUUM t RETAIN 0 HOURS" => BEFORE;
    transaction: 0, 2, "BEGIN; DELETE FROM u; INSERT INTO t VALUES (4, 'd'); COMMIT" => "1 a, 2 b, 3 c, 4 d; ";
}

#[tokio::test]
async fn a_commit_that_happened_is_found_if_its_reply_is_lost_or_wrong() {
    let rig = Rig::new(MODES[0], 2).await;
    let insert = "INSERT INTO u VALUES (9, 'z')";
    let twice = Fault { lost_swaps: 1, is_sent_twice: true, ..Fault::default() };
    rig.run(insert, twice).await.0.unwrap();
    let (result, hit) = rig.run(insert, Fault { loses_reply: true, ..Fault::default() }).await;
    assert_eq!((result.unwrap(), hit.as_deref()), ((), Some("after commit")));
    assert_eq!(rig.rows().await, "1 a, 2 b, 3 c; 9 z, 9 z, 9 z");
    rig.assert_no_orphans(insert).await;
}

#[tokio::test]
async fn a_statement_that_always_loses_gives_up_and_leaves_no_file() {
    let rig = Rig::new(MODES[0], 2).await;
    rig.writer.sql("SET iceberg.max_reruns = 2").await;
    let listing = rig.reader.listing();
    let error = rig.run(MERGE, Fault { lost_swaps: 15, ..Fault::default() }).await.0.unwrap_err();
    assert_eq!(error.iceberg_cause().unwrap().kind(), ErrorKind::Conflict);
    assert!(error.to_string().contains("lost 3 times"), "{error}");
    assert_eq!(rig.reader.listing(), listing);
    // Each of the three runs has five attempts.
    rig.run(MERGE, Fault { lost_swaps: 14, ..Fault::default() }).await.0.unwrap();
    assert_eq!(rig.rows().await, MERGED);
}

#[tokio::test]
async fn a_write_that_is_dropped_at_any_point_is_whole_or_absent() {
    let rig = Rig::new(MODES[0], 2).await;
    let context = &rig.writer.context;
    let mut cancelled = 0;
    for wakeups in 0.. {
        let (listing, commits) = (rig.reader.listing(), context.iceberg_status().await.commits);
        let mut rows = context.iceberg_sql(MERGE).await.unwrap().execute_stream().await.unwrap();
        let mut left = wakeups;
        let has_ended = std::future::poll_fn(|waker| match rows.poll_next_unpin(waker) {
            std::task::Poll::Pending if left > 0 => {
                left -= 1;
                std::task::Poll::Pending
            }
            std::task::Poll::Pending => false.into(),
            std::task::Poll::Ready(result) => result.map(Result::unwrap).is_some().into(),
        });
        let has_ended = has_ended.await;
        drop(rows);
        context.iceberg_wait().await;
        if context.iceberg_status().await.commits == commits {
            assert_eq!((rig.rows().await.as_str(), rig.reader.listing()), (BEFORE, listing));
            cancelled += 1;
        } else {
            assert_eq!(rig.rows().await, MERGED);
            rig.assert_no_orphans(MERGE).await;
            rig.reset().await;
        }
        // On a busy machine, a run can end without waiting at every point.
        if has_ended && wakeups > 8 {
            break;
        }
    }
    assert!(cancelled > 0);
}
