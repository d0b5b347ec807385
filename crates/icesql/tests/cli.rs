//! The shell as a process.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// The exit status, standard output and standard error.
fn icesql(directory: &Path, arguments: &[&str], input: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_icesql"));
    command
        .current_dir(directory)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn the_example_prints_its_counters_and_its_table_every_time() {
    let directory = tempfile::tempdir().unwrap();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/cdc_merge.sql");
    for _ in 0..2 {
        let (status, output, errors) =
            icesql(directory.path(), &["-q", "--format", "nd-json", "-f", example], "");
        assert_eq!((status, errors.as_str()), (0, ""));
        let lines: Vec<&str> = output.lines().collect();
        assert!(lines[1].contains(r#""num_target_rows_inserted":1,"num_target_rows_deleted":1,"num_target_rows_updated":1"#), "{output}");
        let expected = [
            (1, "Acme", "enterprise", 3),
            (3, "Initech", "team", 5),
            (4, "Umbrella", "free", 1),
            (5, "Hooli", "free", 1),
        ];
        assert_eq!(
            lines[2..],
            expected.map(|(id, name, plan, version)| format!(
                r#"{{"id":{id},"name":"{name}","plan":"{plan}","version":{version}}}"#
            ))
        );
    }
    assert!(directory.path().join("warehouse/catalog.db").exists());
}

#[test]
fn the_first_error_stops_a_script_or_a_pipe() {
    let directory = tempfile::tempdir().unwrap();
    let script = "SELECT 'a;b' AS one;\nSELECT * FROM absent;\nSELECT 3 AS three";
    for (arguments, input) in [(&["-q", "-c", script][..], ""), (&["-q"], script)] {
        let expected =
            (1, "one\na;b\n".into(), "error: table 'local.default.absent' not found\n".into());
        assert_eq!(icesql(directory.path(), arguments, input), expected);
    }
}

#[test]
fn only_a_table_cuts_a_long_result_short() {
    let directory = tempfile::tempdir().unwrap();
    let query = "SELECT value AS n, nullif(value, 1) AS m FROM range(3)";
    let table = "+---+------+\n| n | m    |\n+---+------+\n| 0 | 0    |\n| 1 | NULL |\n| .        |\n| .        |\n| .        |\n+---+------+\n";
    let formats = [
        ("table", table),
        ("csv", "n,m\n0,0\n1,\n2,2\n"),
        ("tsv", "n\tm\n0\t0\n1\t\n2\t2\n"),
        ("json", "[{\"n\":0,\"m\":0},{\"n\":1},{\"n\":2,\"m\":2}]\n"),
    ];
    for (format, expected) in formats {
        let arguments = [
            "-q",
            "--conf",
            "datafusion.execution.batch_size=2",
            "--conf",
            "datafusion.execution.target_partitions=1",
            "--maxrows",
            "2",
            "--format",
            format,
            "-c",
            query,
        ];
        assert_eq!(icesql(directory.path(), &arguments, "").1, expected);
    }
}

#[test]
fn files_are_sources() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("late.csv"), "ID,Due\n2,2024-03-01\n3,\n").unwrap();
    let script = "CREATE TABLE t (id INT, due DATE);
        COPY (SELECT value AS id, '2024-01-31' AS due FROM range(1, 3)) TO 'first.parquet';
        INSERT INTO t SELECT * FROM 'first.parquet';
        MERGE INTO t USING 'late.csv' s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
        SELECT * FROM t ORDER BY id";
    let (_, output, errors) = icesql(directory.path(), &["-q", "-m", "16m", "-c", script], "");
    assert!(output.ends_with("id,due\n1,2024-01-31\n2,2024-03-01\n3,\n"), "{output}{errors}");
}

#[test]
fn a_script_that_ends_inside_a_transaction_fails_and_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("warehouse/default/t/data");
    assert_eq!(icesql(directory.path(), &["-c", "CREATE TABLE t (id INT)"], "").0, 0);
    for (ending, status, error) in
        [("", 1, "without COMMIT"), ("SELECT x", 1, "x"), ("ROLLBACK", 0, "")]
    {
        let script = format!("BEGIN; INSERT INTO t VALUES (1); {ending}");
        let (found, _, errors) = icesql(directory.path(), &["-q"], &script);
        assert!(found == status && errors.contains(error) && !data.exists(), "{ending}: {errors}");
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_a_write_or_a_transaction_and_removes_its_files() {
    let endless = "INSERT INTO t SELECT * FROM range(1000000000000)".to_owned();
    let short = format!("BEGIN; INSERT INTO t VALUES (1); {} COMMIT", "SELECT 1;".repeat(10_000));
    for script in [endless, short] {
        let directory = tempfile::tempdir().unwrap();
        let data = directory.path().join("warehouse/default/t/data");
        let create =
            "CREATE TABLE t (id BIGINT) TBLPROPERTIES ('write.target-file-size-bytes' = 100000)";
        let mut command = Command::new(env!("CARGO_BIN_EXE_icesql"));
        command.current_dir(directory.path()).args(["-q", "-c", create, &script]);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        while !data.exists() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(1) && output.stderr.starts_with(b"error: interrupted")
        );
        assert!(!data.exists());
    }
}

#[test]
fn a_refused_setting_does_not_show_its_value() {
    let directory = tempfile::tempdir().unwrap();
    let (status, _, errors) =
        icesql(directory.path(), &["--conf", "catalog.prod.credential=hunter2"], "");
    assert!(
        status == 1
            && errors.contains("catalog prod: it needs a uri")
            && !errors.contains("hunter2"),
        "{errors}"
    );
}

#[test]
fn running_out_of_memory_names_the_flag() {
    let directory = tempfile::tempdir().unwrap();
    let query = "SELECT array_agg(value) FROM range(200000)";
    let (status, _, errors) = icesql(directory.path(), &["-m", "100k", "-c", query], "");
    assert_eq!(status, 1);
    assert!(errors.contains("raise --memory-limit"), "{errors}");
}
