//! Scripts as editors save them.

use crate::icesql;

#[test]
fn a_script_runs_however_it_is_saved() {
    let script =
        "-- It's first; yes.\nSELECT 'a;\n--b' AS \"c;\"; /* no; */\n\n;SELECT 'é' AS d -- End";
    let utf16 = format!("\u{feff}{script}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 5] = [
        script.into(),
        format!("\u{feff}{script}").into(),
        script.replace('\n', "\r\n").into(),
        script.replace('\n', "\r").into(),
        utf16,
    ];
    let directory = tempfile::tempdir().unwrap();
    for form in forms {
        std::fs::write(directory.path().join("a.sql"), form).unwrap();
        assert_eq!(
            icesql(directory.path(), &["-q", "-f", "a.sql"], ""),
            (0, "c;\n\"a;\n--b\"\nd\né\n".into(), String::new())
        );
    }
}

#[test]
fn a_command_may_start_with_a_comment() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = ["-c", "-- a = 1\nSELECT 1 a", "--====\nSELECT 2 b", "--format=csv", "-q"];
    assert_eq!(icesql(directory.path(), &arguments, ""), (0, "a\n1\nb\n2\n".into(), String::new()));
    for flag in ["--quite", "--catalog prod", "--catalog prod\n-q", "--catalg prod\n--quiet"] {
        let (status, output, errors) = icesql(directory.path(), &["-c", "SELECT 1", flag], "");
        assert!(status == 2 && output.is_empty(), "{flag}: {errors}");
    }
}

/// `output` is that of writing the rows 1 and 2, deleting the first, and selecting the rest.
fn assert_deleted_one(output: &str) {
    let first_column = Vec::from_iter(output.lines().filter_map(|it| it.split(',').next()));
    assert_eq!(first_column, ["count", "2", "count", "1", "a", "2"]);
}

#[test]
fn a_carriage_return_ends_a_comment() {
    let directory = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t AS SELECT 1 a UNION ALL SELECT 2;
        DELETE FROM t -- it's one; only\rWHERE a = 1 -- and\r; SELECT * FROM t\n";
    assert_deleted_one(&icesql(directory.path(), &["-q", "-c", script], "").1);
    assert_eq!(icesql(directory.path(), &["-q", "-c", "DROP TABLE t"], "").0, 0);
    assert_deleted_one(&icesql(directory.path(), &["-q"], script).1);
}

#[test]
fn only_rows_go_to_standard_output() {
    let directory = tempfile::tempdir().unwrap();
    let (_, output, notes) = icesql(directory.path(), &[], "SELECT 1 a; -- c\rSELECT 2 b;\r");
    assert!(output == "a\n1\nb\n2\n" && notes.contains("1 row(s)"), "{output}{notes}");
}

#[test]
fn the_first_error_stops_a_script_or_a_pipe() {
    let directory = tempfile::tempdir().unwrap();
    let script = "SELECT 'a;b' AS one;\nSELECT * FROM absent;\nSELECT 3 AS three";
    std::fs::write(directory.path().join("a.sql"), script).unwrap();
    let ways = [
        (&["-q", "-c", script][..], "", ""),
        (&["-q"], script, ""),
        (&["-q", "-f", "a.sql"], "", "a.sql, "),
    ];
    for (arguments, input, origin) in ways {
        let (status, output, errors) = icesql(directory.path(), arguments, input);
        assert_eq!((status, output.as_str()), (4, "one\na;b\n"));
        let start = format!("error: table 'local.default.absent' not found\n --> {origin}line 2,");
        assert!(errors.starts_with(&start), "{errors}");
    }
}

#[test]
fn nothing_runs_if_a_script_cannot_be_read() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("latin.sql"), b"SELECT 1; SELECT 'caf\xe9'").unwrap();
    for name in ["latin.sql", "absent.sql"] {
        let (status, output, errors) =
            icesql(directory.path(), &["-c", "SELECT 1", "-f", name], "");
        assert_eq!((status, output.as_str()), (1, ""));
        assert!(errors.starts_with(&format!("error: cannot read {name}: ")), "{errors}");
    }
}

#[test]
fn commands_describe_tables() {
    let directory = tempfile::tempdir().unwrap();
    let input = "CREATE TABLE orders (due DATE);\n\\d\n\\d orders\n\\q\nSELECT absent;";
    let (status, output, _) = icesql(directory.path(), &["-q"], input);
    assert!(status == 0 && output.contains("orders") && output.contains("\ndue,"), "{output}");
}

#[test]
fn a_script_is_split_in_the_sessions_dialect() {
    let directory = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t AS SELECT 1 a UNION ALL SELECT 2;
        SET iceberg.dialect = datafusion; SET datafusion.sql_parser.dialect = 'mysql';
        DELETE FROM t # all of them;
        WHERE a = 1; SELECT * FROM t";
    assert_deleted_one(&icesql(directory.path(), &["-q"], script).1);
}
