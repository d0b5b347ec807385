//! The shell as a process.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

mod debezium;
mod errors;
mod file_options;
mod file_types;
mod files;
mod flags;
mod formats;
mod large_files;
mod scripts;
mod spills;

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

/// Sends Ctrl-C, and waits for the end.
#[cfg(unix)]
fn interrupt(child: std::process::Child) -> std::process::Output {
    let kill = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    child.wait_with_output().unwrap()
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
fn only_a_table_cuts_a_long_result_short() {
    let directory = tempfile::tempdir().unwrap();
    let query = "SELECT id AS n, nullif(id, 1) AS m FROM range(3)";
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
        let output = interrupt(child);
        assert!(
            output.status.code() == Some(130) && output.stderr.starts_with(b"error: interrupted")
        );
        assert!(!data.exists());
    }
}

#[test]
fn a_merges_result_fits_in_80_columns() {
    let directory = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t (id INT);
        MERGE INTO t USING range(3) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)";
    let (_, output, _) = icesql(directory.path(), &["--format", "table", "-c", script], "");
    assert!(output.lines().all(|line| line.len() <= 80), "{output}");
    assert!(output.replace(' ', "").contains("|num_target_rows_inserted|3|"), "{output}");
}

#[cfg(target_os = "linux")]
#[test]
fn without_the_flag_there_is_a_memory_limit_below_the_machines() {
    let directory = tempfile::tempdir().unwrap();
    let info = std::fs::read_to_string("/proc/meminfo").unwrap();
    let machine: u64 = info.split_whitespace().nth(1).unwrap().parse().unwrap();
    // A sort sets this much aside before it starts.
    let reserve = |kilobytes: u64| {
        let setting = format!("datafusion.execution.sort_spill_reservation_bytes={kilobytes}000");
        let query = "SELECT id % 3 AS n FROM range(10) ORDER BY n";
        icesql(directory.path(), &["--conf", &setting, "-c", query], "")
    };
    assert_eq!(reserve(20_000).0, 0);
    assert!(reserve(machine * 6 / 10).2.contains("--memory-limit"));
}
