//! A MERGE that skips unchanged rows gives the same result however few columns it reads.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::lake::*;

const CHANGED: &str = "t.a <> s.a OR t.b IS DISTINCT FROM s.b OR s.c IS DISTINCT FROM t.c";

type Row = [Option<i64>; 3];

fn values(rows: &BTreeMap<i64, Row>) -> String {
    let cell = |it: &Option<i64>| it.map_or("CAST(NULL AS BIGINT)".into(), |it| it.to_string());
    let row = |(id, row): (&i64, &Row)| format!("({id}, {})", row.each_ref().map(cell).join(", "));
    format!("VALUES {}", Vec::from_iter(rows.iter().map(row)).join(", "))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_result_is_the_models_wherever_a_witness_fails() {
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let lake = Lake::new(MODES[seed as usize % 2]).await;
        lake.sql(
            "CREATE TABLE t (id BIGINT, a BIGINT, b BIGINT, c BIGINT) PARTITIONED BY (bucket(2, id))",
        )
        .await;
        let mut model = BTreeMap::from_iter((0..900).map(|id| (id, [Some(id); 3])));
        lake.sql("INSERT INTO t SELECT value, value, value, value FROM range(900)").await;
        for _ in 0..2 {
            // Each column changes in every row up to some key, and at random from there on.
            let ends = [0; 3].map(|_| random.random_range(0..1200));
            let mut source = BTreeMap::new();
            for id in 0..950 {
                let mut row = model.get(&id).copied().unwrap_or_default();
                for (cell, end) in row.iter_mut().zip(ends) {
                    if id < end || random.random_bool(0.5) {
                        *cell = Some(cell.unwrap_or(0) + 1);
                    } else if random.random_bool(0.2) {
                        *cell = None;
                    }
                }
                source.extend(random.random_bool(0.3).then_some((id, row)));
            }
            let (keeps_c, deletes) = (random.random_bool(0.3), random.random_bool(0.5));
            let merge = format!(
                "MERGE INTO t USING ({}) s (id, a, b, c) ON t.id = s.id
                WHEN MATCHED AND ({CHANGED}) THEN UPDATE SET a = s.a, b = s.b, c = {}
                WHEN NOT MATCHED THEN INSERT * {}",
                values(&source),
                if keeps_c { "t.c + 1" } else { "s.c" },
                if deletes {
                    "WHEN NOT MATCHED BY SOURCE AND t.id % 7 = 0 THEN DELETE"
                } else {
                    ""
                }
            );
            lake.sql(&merge).await;

            model.retain(|id, _| !deletes || id % 7 != 0 || source.contains_key(id));
            for (id, new) in source {
                let old = model.get(&id).copied();
                let Some(old) = old else {
                    model.insert(id, new);
                    continue;
                };
                if old[0].zip(new[0]).is_some_and(|(old, new)| old != new) || old[1..] != new[1..] {
                    let c = if keeps_c { old[2].map(|c| c + 1) } else { new[2] };
                    model.insert(id, [new[0], new[1], c]);
                }
            }
            let expected = lake.sql(&values(&model)).await;
            assert_eq!(lake.sql("SELECT * FROM t ORDER BY id").await, expected, "seed {seed}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_always_differs_spares_the_others() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql("CREATE TABLE t (id BIGINT, a BIGINT, b BIGINT, c BIGINT)").await;
    lake.sql("INSERT INTO t SELECT value, 0, 0, 0 FROM range(500)").await;
    let merge = |source: &str| {
        format!(
            "MERGE INTO t USING ({source}) s ON t.id = s.id
            WHEN MATCHED AND ({CHANGED}) THEN UPDATE SET *"
        )
    };
    let rows = "SELECT value AS id, 0 AS a, 0 AS b, 1 AS c FROM range(500)";
    let plan = lake.sql(&format!("EXPLAIN ANALYZE {}", merge(rows))).await.concat();
    // The first batch shows that only `c` differs.
    assert_eq!(metric(&plan, "matches_by_witness", "matches_by_witness"), 500 - 128);
    assert_eq!(metric(&plan, "matches_by_witness", "files_read"), 1);
    assert_eq!(lake.sql("SELECT sum(c) FROM t").await, ["500"]);

    let twice = "SELECT value % 499 AS id, 7 AS a, 0 AS b, 1 AS c FROM range(500)";
    assert!(lake.error(&merge(twice)).await.contains("more than one source row: id = 0"));
}
