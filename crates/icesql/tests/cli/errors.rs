//! What the shell says when something is wrong.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::icesql;

fn error_of(arguments: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    let create = ["-q", "-c", "CREATE TABLE orders (id INT, amount INT)"];
    let (status, _, errors) = icesql(directory.path(), &[&create, arguments].concat(), "");
    assert!(matches!(status, 1 | 3..=10), "{arguments:?}");
    errors
}

#[test]
fn an_error_points_at_its_word_and_suggests_a_near_one() {
    let merge = "MERGE INTO orders t USING orders s ON t.id = s.id\n";
    let cases = [
        ("SELECT 1;\n  SELECT id FROM ordres".to_owned(), "ordres", "orders"),
        ("SELECT 'é'; SELECT amuont FROM orders".to_owned(), "amuont", "amount"),
        ("DELETE FROM ordrs WHERE id = 1".to_owned(), "ordrs", "orders"),
        ("UPDATE orders SET amont = 1".to_owned(), "amont", "amount"),
        ("DELETE FROM orders\nWHERE amout = 1".to_owned(), "amout", "amount"),
        ("/* First */\nSELCT 1".to_owned(), "SELCT", "SELECT"),
        (format!("{merge}WHEN MACHED THEN DELETE"), "MACHED", "MATCHED"),
        (format!("{merge}WHEN MATCHED THEN UPDATE SET amount = s.amunt"), "s.amunt", "s.amount"),
    ];
    for (script, wrong, right) in cases {
        let (before, _) = script.split_once(wrong).unwrap();
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
        let errors = error_of(&["-c", &script]);
        let [message, place, excerpt, marks] = errors.lines().collect::<Vec<_>>()[..] else {
            panic!("{errors}");
        };
        assert!(message.ends_with(&format!("Did you mean {right}?")), "{errors}");
        assert_eq!(place, format!(" --> line {line}, column {column}"), "{errors}");
        let marked = excerpt.chars().zip(marks.chars()).filter(|(_, mark)| *mark == '^');
        assert_eq!(String::from_iter(marked.map(|(character, _)| character)), wrong, "{errors}");
    }
}

#[test]
fn a_misspelled_setting_or_procedure_gets_the_near_name() {
    let cases = [
        (["-c", "SET iceberg.max_rerun = 1"], "max_reruns"),
        (["--conf", "iceberg.bufer_size=1"], "buffer_size"),
        (["-c", "CALL system.expire_snapshot('orders')"], "expire_snapshots"),
    ];
    for (arguments, right) in cases {
        let errors = error_of(&arguments);
        assert!(errors.contains(&format!("Did you mean {right}?")), "{errors}");
    }
    assert!(!error_of(&["-c", "CALL system.migrate('orders')"]).contains("Did you mean"));
}

#[test]
fn no_error_shows_a_secret() {
    let errors = error_of(&["--conf", "catalog.prod.credential=hunter2"]);
    assert!(errors.contains("catalog prod: it needs a uri") && !errors.contains("hunter2"));
    let create = "CREATE TABLE t (id INT) TBLPROPERTIES ('s3.secret-access-key' = 'hunter2') oops";
    let errors = error_of(&["-c", create]);
    assert!(errors.contains("oops") && !errors.contains("hunter2"), "{errors}");
}

#[test]
fn running_out_of_memory_names_the_flag() {
    let errors = error_of(&["-m", "100k", "-c", "SELECT array_agg(id) FROM range(200000)"]);
    assert!(errors.contains("raise --memory-limit"), "{errors}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_write_whose_result_cannot_be_printed_says_that_it_committed() {
    let directory = tempfile::tempdir().unwrap();
    icesql(directory.path(), &["-c", "CREATE TABLE t (id INT)"], "");
    for (sql, has_committed) in [
        ("INSERT INTO t VALUES (1)", true),
        ("DELETE FROM t", true),
        ("VACUUM t RETAIN 0 HOURS", true),
        ("SELECT 1", false),
    ] {
        let mut shell = Command::new(env!("CARGO_BIN_EXE_icesql"));
        let full = std::fs::File::create("/dev/full").unwrap();
        let done = shell.current_dir(&directory).args(["-c", sql]).stdout(full).output().unwrap();
        let message = String::from_utf8(done.stderr).unwrap();
        assert_eq!(done.status.code(), Some(if has_committed { 12 } else { 1 }), "{message}");
        assert_eq!(message.contains("has committed"), has_committed, "{sql}: {message}");
    }
}

#[test]
fn each_kind_of_error_has_its_exit_status() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| icesql(directory.path(), arguments, "").0;
    assert_eq!(run(&["-c", "CREATE TABLE t AS SELECT 1 AS id"]), 0);
    let sort = "SELECT id, repeat('x', 99) AS s FROM range(200000) ORDER BY -id";
    for (arguments, status) in [
        (&["-c", "SELECT 1 / 0"][..], 1),
        (&["--no-such-flag"], 2),
        (&["-c", "ANALYZE TABLE t COMPUTE STATISTICS"], 3),
        (&["-c", "SELECT * FROM absent"], 4),
        (&["-c", "SELECT * FROM 'absent.csv'"], 4),
        (&["--param", "x=1", "--param", "x=2"], 2),
        (&["-c", "USE absent"], 4),
        (&["-c", "DROP VIEW absent"], 4),
        (&["-c", "CREATE TABLE t (id INT)"], 5),
        (&["-c", "CREATE VIEW v AS SELECT 1; CREATE VIEW v AS SELECT 1"], 5),
        (&["-c", "COPY (SELECT 1) TO 'one.csv'; COPY (SELECT 1) TO 'one.csv/two.csv'"], 9),
        (&["--dialect", "datafusion", "-c", "SELECT min(map{1:1})"], 11),
        (&["-m", "100k", "-c", "SELECT array_agg(id) FROM range(200000)"], 10),
        (&["-m", "24m", "-d", "1k", "-b", "1000", "-c", sort], 10),
    ] {
        assert_eq!(run(arguments), status, "{arguments:?}");
    }
    std::fs::remove_dir_all(directory.path().join("warehouse/default/t/data")).unwrap();
    assert_eq!(run(&["-c", "SELECT id FROM t"]), 9);
}

#[test]
fn a_commit_that_a_rival_has_overtaken_has_its_exit_status() {
    let batch = ["--conf", "iceberg.application_id=feed", "--conf", "iceberg.batch_id=2"];
    for (settings, status) in [(&[][..], 6), (&batch, 8)] {
        let (directory, update) = (tempfile::tempdir().unwrap(), "UPDATE t SET id = id + 1");
        icesql(directory.path(), &["-c", "CREATE TABLE t AS SELECT 1 AS id"], "");
        let mut shell = Command::new(env!("CARGO_BIN_EXE_icesql"));
        shell.current_dir(&directory).arg("-q").args(settings).stderr(Stdio::null());
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = shell.stdin.take().unwrap();
        let mut output = BufReader::new(shell.stdout.take().unwrap()).lines();
        writeln!(input, "BEGIN; {update};").unwrap();
        assert!(output.next().unwrap().unwrap().starts_with("count"));
        assert_eq!(icesql(directory.path(), &[settings, &["-c", update]].concat(), "").0, 0);
        writeln!(input, "COMMIT;").unwrap();
        drop(input);
        assert_eq!(shell.wait().unwrap().code(), Some(status));
    }
}
