//! What EXPLAIN and EXPLAIN ANALYZE show of a write.

use datafusion_iceberg_dml::IcebergSession;

use crate::lake::*;

#[tokio::test]
async fn planning_and_explain_write_nothing() {
    for (mode, writer) in MODES.into_iter().zip(["ReplaceDataExec", "WriteDeltaExec"]) {
        let lake = with_rows(mode).await;
        let before = lake.listing();
        let _plan =
            lake.context.iceberg_sql(UPSERT).await.unwrap().create_physical_plan().await.unwrap();
        let explained = lake.sql(&format!("EXPLAIN {UPSERT}")).await.remove(1);
        let operators = explained
            .lines()
            .filter_map(|line| line.split_whitespace().find(|word| word.ends_with("Exec:")));
        let ours: Vec<&str> = operators
            .map(|name| name.trim_end_matches(':'))
            .filter(|name| !["ProjectionExec", "DataSourceExec"].contains(name))
            .collect();
        assert_eq!(
            ours,
            ["IcebergCommitExec", writer, "MergeRowsExec", "MergeJoinExec", "IcebergScanExec"]
        );
        assert!(
            explained.contains("IcebergScanExec: table=default.t, columns=[id]"),
            "{explained}"
        );
        assert!(lake.sql(&format!("EXPLAIN FORMAT tree {UPSERT}")).await[0].contains(writer));
        assert_eq!(lake.listing(), before);
    }
}

#[tokio::test]
async fn the_counters_reach_explain_analyze_and_the_summary() {
    let lake = with_rows(MODES[0]).await;
    let analyzed = lake.sql(&format!("EXPLAIN ANALYZE {UPSERT}")).await.concat();
    let table = lake.table("t").await;
    let summary = &table.metadata().current_snapshot().unwrap().summary().additional_properties;
    let expected = [
        ("copied", 1),
        ("inserted", 1),
        ("deleted", 0),
        ("updated", 1),
        ("matched_updated", 1),
        ("matched_deleted", 0),
        ("not_matched_by_source_updated", 0),
        ("not_matched_by_source_deleted", 0),
    ];
    for (name, rows) in expected {
        assert!(
            analyzed.contains(&format!("num_target_rows_{name}={rows}")),
            "{name} in {analyzed}"
        );
        assert_eq!(
            summary[&format!("spark.merge-into.num-target-rows-{}", name.replace('_', "-"))],
            rows.to_string()
        );
    }
}

#[tokio::test]
async fn explain_shows_the_mode_and_what_prunes() {
    for mode in MODES {
        let lake = with_rows(mode).await;
        for (statement, pruning) in [
            (UPSERT, "pruning=[id by source keys]"),
            ("UPDATE t SET id = 0 WHERE name > 'a'", "pruning=[name by condition]"),
            ("DELETE FROM t WHERE id % 2 = 0", "pruning=none"),
        ] {
            let plan = lake.sql(&format!("EXPLAIN {statement}")).await.remove(1);
            assert!(plan.contains(&format!("mode={mode}")) && plan.contains(pruning), "{plan}");
        }
    }
}

#[tokio::test]
async fn explain_analyze_shows_what_was_skipped_copied_and_tried() {
    for mode in MODES {
        let lake = Lake::new(mode).await;
        lake.sql("CREATE TABLE t (id BIGINT, name STRING)").await;
        for start in [0, 10, 20] {
            lake.sql(&format!("INSERT INTO t SELECT value + {start}, 'a' FROM range(4)")).await;
        }
        let plan = lake.sql("EXPLAIN ANALYZE UPDATE t SET name = 'b' WHERE id = 11").await.concat();
        assert!(plan.contains("files_pruned=3 total → 1 matched"), "{plan}");
        assert_eq!(metric(&plan, "IcebergCommitExec", "commit_attempts"), 1);
        let counts = |name: &str| plan.contains(name) && !plan.contains(&format!("{name}=0,"));
        assert_eq!(counts("bytes_copied"), mode == "copy-on-write", "{plan}");
        assert!(counts("bytes_encoded"), "{plan}");
        assert_eq!(metric(&plan, "bytes_encoded", "spill_count"), 0);
    }
}

#[tokio::test]
async fn explain_analyze_counts_the_row_groups_that_were_skipped() {
    let lake = Lake::new(MODES[1]).await;
    lake.sql(
        "CREATE TABLE t TBLPROPERTIES ('write.parquet.row-group-size-bytes' = 4000)
         AS SELECT value AS id FROM range(50000)",
    )
    .await;
    let holding = &lake.sql("SELECT _file FROM t WHERE id = 7").await[0];
    let files = lake.files("t").await;
    let file = files.iter().map(|it| it.data()).find(|it| it.file_path() == holding).unwrap();
    let groups = file.split_offsets().unwrap().len();
    let plan = lake.sql("EXPLAIN ANALYZE DELETE FROM t WHERE id = 7").await.concat();
    assert!(groups > 1);
    assert!(plan.contains(&format!("row_groups_pruned={groups} total → 1 matched")), "{plan}");
}
