//! A session that writes small batches again and again, and so has the table's keys cached.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::lake::*;

const ROWS: i64 = 20_000;

/// Each key's version, and whether its row is live.
type Model = BTreeMap<i64, (i64, bool)>;

async fn with_table(lake: Lake, properties: &str) -> Lake {
    lake.script(&format!(
        "CREATE TABLE t (id BIGINT, name STRING, n BIGINT)
        TBLPROPERTIES ('apply-changes.auto-upkeep' = 'true'{properties});
        INSERT INTO t SELECT value, CAST(value AS STRING), 0 FROM range({ROWS})"
    ))
    .await;
    lake
}

fn delete(key: i64) -> String {
    format!("MERGE INTO t USING (VALUES ({key})) s (id) ON t.id = s.id WHEN MATCHED THEN DELETE")
}

async fn files_read(lake: &Lake, statement: &str) -> usize {
    let plan = lake.sql(&format!("EXPLAIN ANALYZE {statement}")).await.concat();
    metric(&plan, "IcebergScanExec", "files_read")
}

#[tokio::test(flavor = "multi_thread")]
async fn the_third_merge_reads_no_file_if_the_keys_fit_in_memory() {
    for (bytes, reads) in [(1 << 30, [1, 1, 0]), (1 << 20, [1, 1, 1])] {
        let lake = with_table(Lake::new(MODES[1]).await, "").await;
        lake.sql(&format!("SET iceberg.buffer_size = {bytes}")).await;
        for (key, expected) in (0..).zip(reads) {
            assert_eq!(files_read(&lake, &delete(key)).await, expected);
        }
        assert_eq!(lake.sql("SELECT count(*), min(id) FROM t").await, ["19997 3"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_delete_file_is_not_copied_for_a_few_more_rows() {
    let lake = with_table(Lake::new(MODES[1]).await, "").await;
    let sizes = "SELECT record_count FROM t.files WHERE content = 1 ORDER BY 1";
    lake.script(&format!("DELETE FROM t WHERE id < 5000; {}; {}", delete(7000), delete(8000)))
        .await;
    assert_eq!(lake.sql(sizes).await, ["2", "5000"]);
    lake.script(&format!("DELETE FROM t WHERE id >= 19000; {}", delete(9000))).await;
    assert_eq!(lake.sql(sizes).await, ["6003"]);
    lake.script(&format!("BEGIN; DELETE FROM t WHERE id < 6000; {}; COMMIT", delete(9001))).await;
    assert_eq!(lake.sql("SELECT count(*) FROM t").await, ["12996"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_sees_what_others_do_to_its_table() {
    for seed in seeds(4) {
        let random = &mut StdRng::seed_from_u64(seed);
        let version = format!(", 'format-version' = '{}'", 2 + seed % 2);
        let lake = with_table(Lake::new(MODES[1]).await, &version).await;
        let (rival, mut model) =
            (lake.rival().await, Model::from_iter((0..ROWS).map(|it| (it, (0, true)))));
        let key = if seed % 4 < 2 { "id" } else { "name, id" };
        for step in 1..=24 {
            let (before, snapshot) = (model.clone(), lake.table("t").await.snapshot_id().unwrap());
            let mut events = Vec::new();
            for nth in 0..40 {
                // Many come late, and so must find the row or the tombstone that outranks them.
                let (id, is_live) = (random.random_range(0..210) * 100, random.random_bool(0.7));
                let n = random.random_range(1..step * 3 + 2) * 10_000 + step * 100 + nth;
                events.push(format!("({id}, '{id}', {n}, {is_live})"));
                let known = model.entry(id).or_default();
                *known = (n, is_live).max(*known);
            }
            lake.sql(&format!(
                "APPLY CHANGES INTO t FROM (VALUES {}) e (id, name, n, is_live) KEYS ({key})
                APPLY AS DELETE WHEN NOT is_live SEQUENCE BY n",
                events.join(", ")
            ))
            .await;
            match random.random_range(0..8) {
                0 => drop(rival.sql("OPTIMIZE t").await),
                1 => {
                    rival.sql(&format!("CALL system.rollback_to_snapshot('t', {snapshot})")).await;
                    model = before;
                }
                2 => {
                    let rest = random.random_range(0..3);
                    rival.sql(&format!("DELETE FROM t WHERE id % 3 = {rest} AND n = 0")).await;
                    model.retain(|id, (n, _)| id % 3 != rest || *n != 0);
                }
                _ => {}
            }
            let live = model.iter().filter(|(_, (_, is_live))| *is_live);
            let expected = Vec::from_iter(live.map(|(id, (n, _))| format!("{id} {n}")));
            let found = rival.sql("SELECT id, n FROM t ORDER BY id").await;
            assert!(found == expected, "seed {seed}, step {step}");
        }
    }
}
