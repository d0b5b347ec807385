//! A damaged file is an error that names it, and never a panic.

use std::fs;

use rand::prelude::*;

use crate::faults::injector::Injector;
use crate::lake::*;

const STATEMENTS: [&str; 2] =
    ["SELECT * FROM t", "BEGIN; UPDATE t SET v = 'x' WHERE id % 2 = 0; ROLLBACK"];

/// Each of its files is needed: deletes under merge-on-read, data, manifests, a list and metadata.
async fn table(version: u8) -> (Lake, Vec<std::path::PathBuf>) {
    let lake = Lake::new(MODES[1]).await;
    let rows = "SELECT value AS id, 'v' || (value % 7) AS v FROM range(100)";
    lake.sql(&format!("CREATE TABLE t TBLPROPERTIES ('format-version' = {version}) AS {rows}"))
        .await;
    lake.script("DELETE FROM t WHERE id % 10 = 3; ALTER TABLE t SET TBLPROPERTIES ('write.update.mode' = 'copy-on-write')").await;
    let table = lake.table("t").await;
    let mut files =
        lake.sql("SELECT file_path FROM t.files UNION ALL SELECT path FROM t.manifests").await;
    files.extend(
        [table.snapshot().unwrap().manifest_list(), table.metadata_location().unwrap()]
            .map(String::from),
    );
    assert_eq!(files.len(), 6);
    (lake, files.iter().map(|file| local(file)).collect())
}

async fn failure(lake: &Lake, script: &str) -> Option<String> {
    // A catalog remembers the positions that it has read or written.
    let lake = lake.through(Injector::open(lake.directory.path()).await).await;
    let error = lake.try_script(script).await.err()?.to_string();
    assert!(!error.contains("panic"), "{error}");
    Some(error)
}

#[tokio::test]
async fn a_file_that_is_cut_overwritten_or_gone_is_named() {
    for version in [2, 3] {
        let (lake, files) = table(version).await;
        for file in files {
            let whole = fs::read(&file).unwrap();
            // Only the start of a Puffin file is read.
            let needed = if file.extension().unwrap() == "puffin" { 40 } else { whole.len() - 1 };
            let cuts = [0, 3, needed / 2, needed].map(|length| Some(whole[..length].to_vec()));
            for content in cuts.into_iter().chain([Some(vec![0x7f; whole.len()]), None]) {
                content
                    .as_ref()
                    .map_or_else(|| fs::remove_file(&file), |it| fs::write(&file, it))
                    .unwrap();
                for script in STATEMENTS {
                    let error = failure(&lake, script).await.unwrap_or_default();
                    let length = content.as_ref().map(Vec::len);
                    assert!(
                        error.contains(file.to_str().unwrap()),
                        "{file:?} of {length:?}: {error}"
                    );
                }
            }
            fs::write(&file, whole).unwrap();
        }
    }
}

#[tokio::test]
async fn a_changed_value_in_a_page_fails_its_checksum() {
    let lake = Lake::new(MODES[0]).await;
    let plain = "TBLPROPERTIES ('write.parquet.compression-codec' = 'uncompressed')";
    lake.sql(&format!("CREATE TABLE t {plain} AS SELECT 'a value' AS v")).await;
    let file = local(&lake.sql("SELECT file_path FROM t.files").await[0]);
    let mut content = fs::read(&file).unwrap();
    let at = content.windows(7).position(|text| text == b"a value").unwrap();
    content[at] = b'A';
    fs::write(&file, content).unwrap();
    for sql in ["SELECT * FROM t", "UPDATE t SET v = 'other'"] {
        let error = failure(&lake, sql).await.unwrap();
        assert!(error.contains(file.to_str().unwrap()) && error.contains("checksum"), "{error}");
    }
}

/// Footers and metadata have no checksum, so a changed byte may go unnoticed.
#[tokio::test]
async fn changed_bytes_cause_no_panic() {
    let rounds = std::env::var("PROPERTY_SEEDS").map_or(15, |count| count.parse().unwrap());
    let (mut random, mut errors) = (StdRng::seed_from_u64(1), 0);
    for version in [2, 3] {
        let (lake, files) = table(version).await;
        for file in files {
            let whole = fs::read(&file).unwrap();
            for _ in 0..rounds {
                let mut content = whole.clone();
                // Most of a small Avro file is its schema.
                let start = if random.random() { 0 } else { whole.len().saturating_sub(300) };
                content[random.random_range(start..whole.len())] = random.random();
                fs::write(&file, content).unwrap();
                for script in STATEMENTS {
                    errors += usize::from(failure(&lake, script).await.is_some());
                }
            }
            fs::write(&file, whole).unwrap();
        }
    }
    assert!(errors > rounds);
}
