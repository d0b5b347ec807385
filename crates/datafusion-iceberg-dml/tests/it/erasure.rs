//! After `system.erase`, no byte of the table has the rows' values, and all other rows are there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use iceberg::spec::{DataFileBuilder, FormatVersion, Manifest, ManifestList};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::faults::injector::{Fault, Injector};
use crate::lake::*;

/// In every text of the person to erase. It sorts last, so it becomes an upper bound.
const SECRET: &str = "zzsecret";
const ERASE: &str = "CALL system.erase(table => 't', where => 'name = ''zzsecret''')";

/// The name of each id, on each ref.
type Refs = BTreeMap<String, BTreeMap<u32, String>>;

/// A file's path, its bytes, and what they decode to.
fn text_of(path: &Path) -> String {
    let (mut text, bytes) = (path.display().to_string(), std::fs::read(path).unwrap_or_default());
    let is_parquet = text.ends_with(".parquet");
    text += &String::from_utf8_lossy(&bytes);
    if is_parquet {
        let file = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap());
        text.extend(lines(&Vec::from_iter(file.unwrap().build().unwrap().map(Result::unwrap))));
    } else if let Ok(manifest) = Manifest::parse_avro(&bytes) {
        text += &format!("{:?}", manifest.entries());
    } else if let Ok(list) = ManifestList::parse_with_version(&bytes, FormatVersion::V2) {
        for summary in list.entries().iter().flat_map(|it| it.partitions.iter().flatten()) {
            let bounds = summary.lower_bound.iter().chain(&summary.upper_bound);
            text.extend(bounds.map(|it| String::from_utf8_lossy(it)));
        }
    }
    text
}

fn holding(lake: &Lake, value: &str) -> Vec<PathBuf> {
    under(lake.directory.path()).into_iter().filter(|it| text_of(it).contains(value)).collect()
}

/// A table with a random history, its rows by a plain model, and a snapshot without the person.
async fn history(seed: u64) -> (Lake, Refs, String) {
    let mut random = StdRng::seed_from_u64(seed);
    let lake = Lake::new(MODES[seed as usize % 2]).await;
    let layout = ["", "PARTITIONED BY (name)", "PARTITIONED BY (bucket(2, id))"];
    lake.sql(&format!(
        "CREATE TABLE t (id INT NOT NULL, name STRING, note STRING) {} \
         TBLPROPERTIES ('format-version' = '{}')",
        layout.choose(&mut random).unwrap(),
        2 + seed / 2 % 2
    ))
    .await;
    lake.sql("INSERT INTO t VALUES (0, 'a', 'a 0')").await;
    let innocent = lake.sql("SELECT snapshot_id FROM t.snapshots").await.remove(0);
    let mut refs = Refs::from([("main".to_owned(), BTreeMap::from([(0, "a".to_owned())]))]);
    for step in 1..12 {
        let branches = Vec::from_iter(refs.keys().filter(|it| !it.starts_with('t')).cloned());
        let branch = branches.choose(&mut random).unwrap();
        let (table, id) = (format!("t.branch_{branch}"), random.random_range(0..step * 3));
        let rows = refs.get_mut(branch).unwrap();
        let sql = match if step == 1 { 0 } else { random.random_range(0..8) } {
            0..3 => {
                let names = [SECRET, "a", "b"].into_iter().zip(step * 3..);
                let values = names.map(|(name, id)| {
                    rows.insert(id, name.to_owned());
                    format!("({id}, '{name}', '{name} {id}')")
                });
                format!("INSERT INTO {table} VALUES {}", Vec::from_iter(values).join(", "))
            }
            3 => {
                rows.retain(|other, _| other % 4 != id % 4);
                format!("DELETE FROM {table} WHERE id % 4 = {}", id % 4)
            }
            4 => {
                rows.range_mut(id..id + 4).for_each(|(_, name)| *name = "c".into());
                let chosen = format!("id BETWEEN {id} AND {}", id + 3);
                format!("UPDATE {table} SET name = 'c', note = 'c ' || id WHERE {chosen}")
            }
            5 => "OPTIMIZE t".to_owned(),
            kind => {
                let (word, name) = if kind == 6 { ("TAG", "t") } else { ("BRANCH", "b") };
                refs.insert(format!("{name}{step}"), refs["main"].clone());
                format!("ALTER TABLE t CREATE {word} {name}{step}")
            }
        };
        lake.sql(&sql).await;
    }
    assert!(!holding(&lake, SECRET).is_empty());
    (lake, refs, innocent)
}

async fn check(lake: &Lake, refs: &Refs, seed: u64) {
    assert_eq!(holding(lake, SECRET), [] as [PathBuf; 0], "seed {seed}");
    let names = lake.sql("SELECT name FROM t.refs ORDER BY name").await;
    assert_eq!(names, Vec::from_iter(refs.keys().cloned()), "seed {seed}");
    for (name, rows) in refs {
        let others = rows.iter().filter(|(_, name)| *name != SECRET);
        let expected = Vec::from_iter(others.map(|(id, name)| format!("{id} {name} {name} {id}")));
        let sql = format!("SELECT * FROM t VERSION AS OF '{name}' ORDER BY id");
        assert_eq!(lake.sql(&sql).await, expected, "seed {seed}, {name}");
    }
    for id in lake.sql("SELECT snapshot_id FROM t.snapshots").await {
        lake.sql(&format!("SELECT * FROM t VERSION AS OF {id}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_values_are_in_no_file_and_all_other_rows_are_on_every_ref() {
    for seed in seeds(12) {
        let (lake, refs, innocent) = history(seed).await;
        let before = lake.listing();
        let plan = lake.sql(&ERASE.replace("''')", "''', dry_run => true)")).await;
        assert_eq!(lake.listing(), before);
        let held = holding(&lake, SECRET);
        let done = lake.sql(ERASE).await;
        check(&lake, &refs, seed).await;
        assert!(lake.sql("SELECT snapshot_id FROM t.snapshots").await.contains(&innocent));
        assert_eq!(Vec::from_iter(plan.iter().filter(|it| !done.contains(it))), [""; 0]);
        for file in held.iter().filter(|it| it.extension().is_some()) {
            let name = file.file_name().unwrap().to_str().unwrap();
            assert!(plan.iter().any(|row| row.contains(name)), "seed {seed}: {name}");
        }
        assert_eq!(lake.sql(ERASE).await, [""; 0], "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_run_finishes_those_that_failed_at_any_point() {
    for seed in seeds(6) {
        let (lake, refs, _) = history(seed).await;
        let injector = Injector::open(lake.directory.path()).await;
        let faulty = lake.through(Arc::clone(&injector) as _).await;
        let mut countdown = 100 + seed as usize * 7;
        loop {
            countdown += countdown / 3;
            let fault = Fault { countdown: Some(countdown), lasts: true, ..Fault::default() };
            *injector.fault.lock() = fault;
            match faulty.try_sql(ERASE).await {
                Ok(_) => break,
                Err(error) => assert!(injector.fault.lock().hit.is_some(), "{error}"),
            }
        }
        check(&lake, &refs, seed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_found_though_a_failed_run_has_expired_their_snapshots() {
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t PARTITIONED BY (name) AS SELECT 'zzsecret' AS name").await;
    let injector = Injector::open(lake.directory.path()).await;
    let faulty = lake.through(Arc::clone(&injector) as _).await;
    // One run stops after it has rewritten main, and the next after its expiry.
    for _ in 0..2 {
        *injector.fault.lock() = Fault { loses_reply: true, lasts: true, ..Fault::default() };
        faulty.error(ERASE).await;
    }
    assert_eq!(lake.sql("SELECT count(*) FROM t.snapshots").await, ["1"]);
    assert!(!holding(&lake, SECRET).is_empty());
    lake.sql(ERASE).await;
    assert_eq!(holding(&lake, SECRET), [] as [PathBuf; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tombstones_lose_the_key_and_keep_the_others() {
    let lake = Lake::new(MODES[1]).await;
    let apply = async |events: &str| {
        lake.sql(&format!(
            "APPLY CHANGES INTO t FROM (SELECT * FROM (VALUES {events}) AS v(id, name, op, n)) \
             KEYS (id) APPLY AS DELETE WHEN op = 'd' SEQUENCE BY n COLUMNS * EXCEPT (op, n)"
        ))
        .await
    };
    lake.sql("CREATE TABLE t (id STRING NOT NULL, name STRING)").await;
    apply("('zzkey', 'zzsecret', 'c', 1), ('b', 'Bob', 'c', 1), ('c', 'Cy', 'c', 1)").await;
    apply("('zzkey', NULL, 'd', 5), ('b', NULL, 'd', 5), ('e', 'Eve', 'c', 1)").await;
    apply("('zzkey 2', NULL, 'd', 5)").await;
    let condition = "name IN (SELECT ''zzsecret'') OR name IS NULL OR id = ''zzkey 2''";
    lake.sql(&format!("CALL system.erase('t', '{condition}')")).await;
    assert_eq!([holding(&lake, SECRET), holding(&lake, "zzkey")].concat(), [] as [PathBuf; 0]);
    apply("('b', 'late', 'u', 2)").await;
    assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, ["c Cy", "e Eve"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_bounds_of_a_file_that_has_expired_go_too() {
    let lake = Lake::new(MODES[0]).await;
    lake.script(
        "CREATE TABLE t (id INT, name STRING); INSERT INTO t VALUES (1, 'a'), (2, 'zzsecret'); \
         DELETE FROM t WHERE id = 2; VACUUM t RETAIN 0 HOURS",
    )
    .await;
    assert!(!holding(&lake, SECRET).is_empty());
    lake.sql(ERASE).await;
    assert_eq!(holding(&lake, SECRET), [] as [PathBuf; 0]);
    assert_eq!(lake.sql("SELECT * FROM t").await, ["1 a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_are_not_the_tables_own_are_kept_and_reported() {
    let lake = Lake::new(MODES[0]).await;
    let mapping = r#"'schema.name-mapping.default' = '[{"field-id": 1, "names": ["id"]}]'"#;
    lake.sql(&format!("CREATE TABLE t (id BIGINT) TBLPROPERTIES ({mapping})")).await;
    let imported = lake.directory.path().join("imported.parquet");
    let stray = lake.home("t").await.join("export.parquet");
    [&imported, &stray].into_iter().for_each(|it| plain_parquet(it));
    lake.import("t", &imported, DataFileBuilder::default().record_count(1)).await;
    let mut done = lake.sql("CALL system.erase('t', 'id = -7')").await;
    done.retain(|row| row.contains(" keep "));
    assert_eq!(done.len(), 2, "{done:?}");
    assert!(done.iter().any(|it| it.contains("imported.parquet keep it was imported")));
    assert!(done.iter().any(|it| it.contains("export.parquet keep no metadata names it")));
    assert!(imported.exists() && stray.exists());
    assert_eq!(lake.sql("SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_done_whole_is_refused_before_any_change() {
    let lake = Lake::new(MODES[0]).await;
    lake.script(
        "CREATE TABLE t (id INT, name STRING, old INT); INSERT INTO t VALUES (1, 'zzsecret', 1); \
         ALTER TABLE t CREATE TAG audit; ALTER TABLE t DROP COLUMN old",
    )
    .await;
    let before = lake.listing();
    for (sql, cause) in [
        (ERASE, "the tag audit, whose column old"),
        ("CALL system.erase('t')", "needs the argument where"),
        ("CALL system.erase('t', 'rand() < 0.5')", "not deterministic"),
        ("CALL system.erase('t', 'id IN (SELECT max(id) FROM t)')", "on the table itself"),
        ("CALL system.erase('t', '_pos = 0')", "metadata column"),
        ("CALL system.erase('t', 'id = :id')", "no value was given"),
    ] {
        let error = lake.error(sql).await;
        assert!(error.contains(cause), "{sql}: {error}");
    }
    assert_eq!(lake.listing(), before);
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'false')").await;
    assert!(lake.error(ERASE).await.contains("gc.enabled is false"));
    assert_eq!(lake.sql("SELECT id FROM t").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_column_of_the_same_name_is_reported() {
    let lake = Lake::new(MODES[0]).await;
    lake.script(
        "CREATE TABLE t (id INT, name STRING); INSERT INTO t VALUES (1, 'zzsecret'); \
         ALTER TABLE t DROP COLUMN name; ALTER TABLE t ADD COLUMN name STRING; \
         INSERT INTO t VALUES (2, 'b')",
    )
    .await;
    let done = lake.sql(ERASE).await;
    assert!(
        matches!(&done[..], [only] if only.contains("keep it has a dropped column")),
        "{done:?}"
    );
    lake.script(
        "CALL system.rewrite_data_files(table => 't', options => map('rewrite-all', 'true')); \
         VACUUM t RETAIN 0 HOURS",
    )
    .await;
    assert!(lake.sql(ERASE).await.iter().all(|it| !it.contains(" keep ")));
    assert!(holding(&lake, SECRET).iter().all(|it| it.extension().unwrap() != "parquet"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_keeps_its_files() {
    for statement in [ERASE, "DELETE FROM t; VACUUM t RETAIN 0 HOURS"] {
        let lake = Lake::new(MODES[0]).await;
        lake.script(
            "CREATE TABLE t (name STRING); INSERT INTO t VALUES ('zzsecret'); \
             CREATE TABLE clone (name STRING)",
        )
        .await;
        let file = local(lake.files("t").await[0].data().file_path());
        lake.import("clone", &file, DataFileBuilder::default().record_count(1)).await;
        let done = lake.script(statement).await;
        assert_eq!(done.iter().any(|it| it.contains("keep another table")), statement == ERASE);
        assert_eq!(lake.sql("SELECT name FROM clone").await, [SECRET]);
    }
}
