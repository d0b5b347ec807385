//! Random statements and conditions agree with a plain model, on tiny files, row groups and pages.
//!
//! `PROPERTY_SEEDS` sets how many tables each test tries.

mod cells;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cells::{COLUMNS, Cell, Condition, DEFINITION, Row, SELECT};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_iceberg_dml::{IcebergSession, Upsert};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::lake::*;

const PARTITIONINGS: [&str; 7] = [
    "",
    "PARTITIONED BY (bucket(2, id))",
    "PARTITIONED BY (bucket(3, k))",
    "PARTITIONED BY (x)",
    "PARTITIONED BY (truncate(2, s))",
    "PARTITIONED BY (days(ts))",
    "PARTITIONED BY (truncate(4, p.n))",
];

struct World {
    lake: Lake,
    random: StdRng,
    rows: BTreeMap<i64, Row>,
    has_lineage: bool,
    /// What has run, for the report of a failure.
    script: String,
}

/// The ids of the rows that a statement added, updated and deleted.
#[derive(Default)]
struct Effect {
    inserted: BTreeSet<i64>,
    updated: BTreeSet<i64>,
    deleted: BTreeSet<i64>,
}

impl World {
    async fn new(seed: u64) -> Self {
        let (mode, version) = (MODES[seed as usize % 2], 2 + seed / 2 % 2);
        let mut world = Self {
            lake: Lake::new(mode).await,
            random: StdRng::seed_from_u64(seed),
            rows: BTreeMap::new(),
            has_lineage: version == 3,
            script: format!("-- seed {seed}, {mode}\n"),
        };
        let partitioning = PARTITIONINGS[seed as usize % PARTITIONINGS.len()];
        world.sql("SET datafusion.execution.batch_size = 4").await;
        let create = format!(
            "CREATE TABLE t ({DEFINITION}) {partitioning} TBLPROPERTIES (
             'format-version' = '{version}', 'write.target-file-size-bytes' = '3000',
             'write.parquet.row-group-size-bytes' = '600', 'write.parquet.page-row-limit' = '2',
             'write.parquet.bloom-filter-enabled.column.s' = 'true',
             'write.parquet.bloom-filter-max-bytes' = '64', 'commit.manifest.min-count-to-merge' = '3')"
        );
        world.sql(&create).await;
        if seed.is_multiple_of(3) {
            let column = COLUMNS.choose(&mut world.random).unwrap();
            world
                .sql(&format!("ALTER TABLE t WRITE LOCALLY ORDERED BY {column} DESC NULLS FIRST"))
                .await;
        }
        for _ in 0..2 {
            world.insert().await;
        }
        world
    }

    async fn sql(&mut self, sql: &str) -> Vec<String> {
        self.script += &format!("{sql};\n");
        self.lake.try_sql(sql).await.map_err(|error| println!("{}{error}", self.script)).unwrap()
    }

    /// Rows with distinct ids, and a query for them.
    fn source(&mut self, ids: std::ops::Range<i64>) -> (Vec<Row>, String) {
        let ids: BTreeSet<i64> = (0..20).map(|_| self.random.random_range(ids.clone())).collect();
        let rows: Vec<Row> = ids.into_iter().map(|id| Row::random(&mut self.random, id)).collect();
        let values: Vec<String> = rows.iter().map(Row::sql).collect();
        (rows, format!("SELECT * FROM (VALUES {}) AS v (id, k, x, s, ts, p)", values.join(", ")))
    }

    fn next_id(&self) -> i64 {
        self.rows.keys().last().map_or(0, |last| last + 1)
    }

    fn put(&mut self, row: Row, effect: &mut Effect) {
        let id = row.id;
        match self.rows.insert(id, row) {
            Some(_) => effect.updated.insert(id),
            None => effect.inserted.insert(id),
        };
    }

    fn matching(&self, condition: &Condition) -> BTreeSet<i64> {
        self.rows.values().filter(|row| condition.holds(row)).map(|row| row.id).collect()
    }

    async fn write(&mut self, sql: &str, effect: Effect) -> Effect {
        self.rows.retain(|id, _| !effect.deleted.contains(id));
        let count = effect.inserted.len() + effect.updated.len() + effect.deleted.len();
        let result = self.sql(sql).await.concat();
        assert_eq!(result.split(' ').next(), Some(count.to_string().as_str()), "{}", self.script);
        effect
    }

    async fn insert(&mut self) -> Effect {
        let (rows, query) = self.source(self.next_id()..self.next_id() + 40);
        let mut effect = Effect::default();
        rows.into_iter().for_each(|row| self.put(row, &mut effect));
        self.write(&format!("INSERT INTO t {query}"), effect).await
    }

    async fn delete(&mut self) -> Effect {
        let condition = Condition::random(&mut self.random, 2);
        let effect = Effect { deleted: self.matching(&condition), ..Effect::default() };
        self.write(&format!("DELETE FROM t WHERE {}", condition.sql()), effect).await
    }

    /// Sets a random column in the rows `ids`, and returns the assignment.
    fn set(&mut self, ids: &BTreeSet<i64>) -> String {
        let column = self.random.random_range(0..COLUMNS.len());
        let value = Cell::random(&mut self.random, column);
        ids.iter().for_each(|id| self.rows.get_mut(id).unwrap().set(column, value.clone()));
        format!("SET {} = {}", COLUMNS[column], value.sql(column))
    }

    async fn update(&mut self) -> Effect {
        let condition = Condition::random(&mut self.random, 2);
        let updated = self.matching(&condition);
        let sql = format!("UPDATE t {} WHERE {}", self.set(&updated), condition.sql());
        self.write(&sql, Effect { updated, ..Effect::default() }).await
    }

    async fn merge(&mut self) -> Effect {
        let (rows, query) = self.source(0..self.next_id() + 10);
        let [deletes, updates, unmatched] =
            [1, 1, 2].map(|depth| Condition::random(&mut self.random, depth));
        let mut effect = Effect { updated: self.matching(&unmatched), ..Effect::default() };
        effect.updated.retain(|id| rows.iter().all(|row| row.id != *id));
        let set = self.set(&effect.updated);
        for row in rows {
            match self.rows.get(&row.id) {
                Some(old) if deletes.holds(old) => drop(effect.deleted.insert(row.id)),
                Some(old) if !updates.holds(old) => {}
                _ => self.put(row, &mut effect),
            }
        }
        let sql = format!(
            "MERGE INTO t USING ({query}) AS source ON t.id = source.id
             WHEN MATCHED AND {} THEN DELETE WHEN MATCHED AND {} THEN UPDATE SET *
             WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND {} THEN UPDATE {set}",
            deletes.sql(),
            updates.sql(),
            unmatched.sql()
        );
        self.write(&sql, effect).await
    }

    async fn upsert(&mut self, blind: bool) -> Effect {
        let (rows, query) = self.source(0..self.next_id() + 10);
        let mut effect = Effect::default();
        rows.into_iter().for_each(|row| self.put(row, &mut effect));
        if blind {
            effect.inserted.append(&mut effect.updated);
        }
        self.script += &format!("-- upsert, blind = {blind}: {query}\n");
        let (context, options) = (&self.lake.context, Upsert::default().with_keys(["id"]));
        let rows = context.iceberg_sql(&query).await.unwrap();
        let counts = context.iceberg_upsert("t", rows, &options.with_blind(blind)).await.unwrap();
        let expected = (effect.inserted.len() as u64, effect.updated.len() as u64);
        assert_eq!((counts.inserted, counts.updated), expected, "{}", self.script);
        effect
    }

    /// By id, the row id and the sequence number of the last update.
    async fn lineage(&self) -> BTreeMap<i64, (i64, i64)> {
        let query = "SELECT id, _row_id, _last_updated_sequence_number FROM t";
        let lines = if self.has_lineage { self.lake.sql(query).await } else { Vec::new() };
        let parse = |line: &String| {
            let numbers: Vec<i64> = line.split(' ').map(|text| text.parse().unwrap()).collect();
            (numbers[0], (numbers[1], numbers[2]))
        };
        lines.iter().map(parse).collect()
    }

    async fn step(&mut self) {
        let (before, next_row_id) =
            (self.lineage().await, self.lake.table("t").await.metadata().next_row_id());
        let effect = match self.random.random_range(0..10) {
            0 => self.insert().await,
            1..3 => self.delete().await,
            3..5 => self.update().await,
            5..8 => self.merge().await,
            8 => self.upsert(false).await,
            _ => self.upsert(true).await,
        };
        let found = self.lake.sql(&format!("SELECT {SELECT} FROM t ORDER BY id")).await;
        let expected: Vec<String> = self.rows.values().map(Row::line).collect();
        assert_eq!(found, expected, "{}", self.script);

        let (after, sequence) =
            (self.lineage().await, self.lake.table("t").await.metadata().last_sequence_number());
        let row_ids: BTreeSet<i64> = after.values().map(|(row_id, _)| *row_id).collect();
        assert_eq!(row_ids.len(), after.len(), "{}", self.script);
        for (id, found) in after {
            let expected = match (effect.inserted.contains(&id), effect.updated.contains(&id)) {
                (true, _) => (found.0.max(next_row_id as i64), sequence),
                (_, true) => (before[&id].0, sequence),
                _ => before[&id],
            };
            assert_eq!(found, expected, "the lineage of {id} after {}", self.script);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_do_what_the_model_does() {
    for seed in seeds(14) {
        let mut world = World::new(seed).await;
        for _ in 0..10 {
            world.step().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_never_drops_a_matching_row() {
    let (mut read, mut stored) = (0, 0);
    for seed in seeds(7) {
        let mut world = World::new(seed).await;
        world.update().await;
        for _ in 0..50 {
            let condition = Condition::random(&mut world.random, 2);
            let query = format!("SELECT id FROM t WHERE {} ORDER BY id", condition.sql());
            let plan = world.lake.context.iceberg_sql(&query).await.unwrap();
            let plan = plan.create_physical_plan().await.unwrap();
            let found = collect(Arc::clone(&plan), world.lake.context.task_ctx()).await.unwrap();
            let expected: Vec<String> =
                world.matching(&condition).iter().map(i64::to_string).collect();
            assert_eq!(lines(&found), expected, "{}{query}", world.script);
            if let Some(rows) = scanned_rows(plan.as_ref()) {
                (read, stored) = (read + rows, stored + world.rows.len());
            }
        }
    }
    assert!(
        read * 10 < stored * 9,
        "too little was pruned to tell: {read} of {stored} rows were read"
    );
}

fn scanned_rows(plan: &dyn ExecutionPlan) -> Option<usize> {
    match plan.name() {
        "IcebergScanExec" => plan.metrics()?.output_rows(),
        _ => scanned_rows(plan.children().first()?.as_ref()),
    }
}
