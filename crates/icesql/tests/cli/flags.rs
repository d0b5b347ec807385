//! Parameters, and the flags that datafusion-cli has too.

use crate::icesql;

#[test]
fn a_parameter_is_a_value_and_never_sql() {
    let directory = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t (day DATE, note STRING); SET iceberg.application_id = :note;
        INSERT INTO t VALUES (:day, :note); DELETE FROM t WHERE note <> :note;
        SELECT note, ':day' AS text FROM t WHERE day = :day";
    let note = "note=x'); DROP TABLE t; -- a=b";
    let arguments = ["-q", "--param", "day=2024-03-01", "--param", note, "-c", script];
    let (_, output, errors) = icesql(directory.path(), &arguments, "");
    assert!(output.ends_with(&format!("\n{},:day\n", &note[5..])), "{output}{errors}");
    for (flags, expected, cause) in [
        (["--param", "a=1", "--param", "c=2"], 1, "no value was given for the parameter :b"),
        (["--param", "a=1", "--param", "a=2"], 2, "--param a is given twice"),
        (["--param", "a=1", "--param", "hunter2"], 2, "--param takes NAME=VALUE"),
    ] {
        let arguments = [&flags[..], &["-c", "SELECT :a, :b"]].concat();
        let (status, _, errors) = icesql(directory.path(), &arguments, "");
        assert!(errors.contains(cause) && !errors.contains("hunter2"), "{errors}");
        assert_eq!(status, expected, "{errors}");
    }
}

#[test]
fn paths_start_in_the_data_path_and_startup_files_run_first() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    std::fs::create_dir(&data).unwrap();
    std::fs::write(data.join("a.csv"), "n\n7\n").unwrap();
    std::fs::write(data.join("rc.sql"), "CREATE VIEW v AS SELECT n FROM 'a.csv'").unwrap();
    let flags = ["-q", "--format", "automatic", "-p", "data", "-r", "rc.sql"];
    assert_eq!(icesql(directory.path(), &flags, "FROM v").1, "n\n7\n");
    assert!(data.join("warehouse").exists());
}

#[test]
fn an_error_about_memory_describes_the_pool() {
    let directory = tempfile::tempdir().unwrap();
    let error = |flags: &[&str]| {
        let query = ["-m", "100k", "-c", "SELECT array_agg(id) FROM range(200000)"];
        icesql(directory.path(), &[flags, &query].concat(), "").2
    };
    assert!(error(&[]).contains("top memory consumers"));
    let fair = error(&["--mem-pool-type", "fair", "--top-memory-consumers", "0"]);
    assert!(fair.contains("fair") && !fair.contains("top memory consumers"), "{fair}");
}
