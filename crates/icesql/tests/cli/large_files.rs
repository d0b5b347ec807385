//! Text files that are longer than their sample, and than the chunks in which they are parsed.

use crate::icesql;

/// Makes a few hundred kilobytes longer than the sample.
const SMALL_SAMPLE: &str = "SET iceberg.sample_size = 1";

/// The last line of the output, or the error.
fn run(name: &str, text: &str, script: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), text).unwrap();
    match icesql(directory.path(), &["-q", "-c", script], "") {
        (0, output, _) => Ok(output.lines().last().unwrap().into()),
        (.., errors) => Err(errors),
    }
}

#[test]
fn no_record_is_lost_or_split_between_chunks() {
    const COUNT: usize = 30_000;
    // Its length varies, so that a chunk may end anywhere in a record.
    let note = |n: usize| format!("}}\n{{\"a\",\r\n]{}", "é".repeat(n % 61));
    let csv = |n| format!("{n},\"{}\"", note(n).replace('"', "\"\""));
    let json = |n| format!("{{\"n\":{n},\n\"in\":[\n{{}},\n{{}}\n],\"note\":{:?}}}", note(n));
    let all = |record: &dyn Fn(usize) -> String, between: &str| {
        Vec::from_iter((0..COUNT).map(record)).join(between)
    };
    let characters: usize = (0..COUNT).map(|n| note(n).chars().count()).sum();
    for (name, text, bad, line) in [
        ("a.csv", format!("n,note\r\n{}\r\n", all(&csv, "\r\n")), "x,y", 3 * COUNT + 2),
        ("a.csv", format!("n,note\r{}\r", all(&csv, "\r")), "x,y", 3 * COUNT + 2),
        ("a.json", all(&json, "\n") + "\n", "{\"n\":\"x\"}", 5 * COUNT + 1),
        ("a.json", all(&json, " null "), "{\"n\":1,}", 4 * COUNT + 1),
        ("a.json", format!("[{}]", all(&json, ",")), "]", 4 * COUNT + 1),
    ] {
        assert!(text.len() > 2 << 20);
        let query = format!(
            "{SMALL_SAMPLE}; SELECT count(DISTINCT n), count(*), sum(length(note)) FROM '{name}' WHERE n >= 0"
        );
        assert_eq!(run(name, &text, &query).unwrap(), format!("{COUNT},{COUNT},{characters}"));
        let last = format!("{SMALL_SAMPLE}; SELECT n FROM '{name}'");
        assert_eq!(run(name, &text, &last).unwrap(), (COUNT - 1).to_string());
        let error = run(name, &(text + bad), &query).unwrap_err();
        assert!(error.contains(&format!("cannot read {name}: line {line} ")), "{line}: {error}");
    }
}

#[test]
fn a_late_value_is_stored_as_written_or_refused() {
    let text = format!("id,code,price,seq\n{}2,007,1.005,5\n", "1,7,1.5,\n".repeat(30_000));
    let table = format!("{SMALL_SAMPLE}; CREATE TABLE t (k STRING, p DECIMAL(9, 2))");
    let insert = "INSERT INTO t SELECT code, price FROM 'a.csv' WHERE id = 2; SELECT * FROM t";
    assert_eq!(run("a.csv", &text, &format!("{table}; {insert}")).unwrap(), "007,1.01");
    for (statement, value, with_all) in [
        ("SELECT code FROM 'a.csv'", "007", "007"),
        ("SELECT max(seq) FROM 'a.csv'", "5", "5"),
        ("SELECT max(seq) FROM 'a.csv' WHERE CAST(seq AS INT) > 0", "5", "5"),
    ] {
        let error = run("a.csv", &text, &format!("{table}; {statement}")).unwrap_err();
        assert!(error.contains(&format!("line 30002 has \"{value}\"")), "{error}");
        assert!(error.contains("SET iceberg.sample_size = 0"), "{error}");
        let script = format!("{table}; SET iceberg.sample_size = 0; {statement}");
        assert_eq!(run("a.csv", &text, &script).unwrap(), with_all);
    }
    let join = "INSERT INTO t VALUES ('a', 1.01); SELECT count(*) FROM t JOIN 'a.csv' ON p = price";
    assert_eq!(run("a.csv", &text, &format!("{table}; {join}")).unwrap(), "0");
    let view = "CREATE VIEW v AS SELECT * FROM 'a.csv'; SELECT max(seq) FROM v";
    assert!(
        run("a.csv", &text, &format!("{table}; {view}")).unwrap_err().contains("through a view")
    );
    // Text holds whatever comes to a column that starts out empty.
    assert_eq!(run("a.csv", &text, &format!("{table}; SELECT seq FROM 'a.csv'")).unwrap(), "5");
}

#[test]
fn a_late_member_is_read_or_refused_if_it_matters() {
    let last = r#"{"id":2,"rare":"x","in":{"a":1,"late":3}}"#;
    let text = "{\"id\":1,\"in\":{\"a\":1}}\n".repeat(10_000) + last;
    let run = |statement: &str| {
        let table = "CREATE TABLE t (id INT, rare STRING); INSERT INTO t VALUES (2, 'old')";
        run("a.json", &text, &format!("{SMALL_SAMPLE}; {table}; {statement}"))
    };
    let merge =
        "MERGE INTO t USING (SELECT * FROM 'a.json' WHERE id = 2) s ON t.id = s.id WHEN MATCHED";
    for (statement, expected) in [
        ("SELECT sum(j.in.a) FROM 'a.json' j".into(), "10001"),
        ("SELECT max(j.in.late) FROM 'a.json' j".into(), "3"),
        (format!("{merge} THEN UPDATE SET *; FROM t"), "2,x"),
        (format!("{merge} THEN UPDATE SET id = s.id + 1; FROM t"), "3,old"),
    ] {
        assert_eq!(run(&statement).unwrap(), expected, "{statement}");
    }
    for (statement, member) in [
        ("CREATE TABLE u AS SELECT * FROM 'a.json'", "rare"),
        ("SELECT count(*) FROM 'a.json' NATURAL JOIN t", "rare"),
        ("SELECT to_json(j.in) FROM 'a.json' j", "late"),
        // Without the member, the name would mean the target's column, and every row would go.
        ("DELETE FROM t WHERE rare IN (SELECT rare FROM 'a.json')", "rare"),
    ] {
        let error = run(statement).unwrap_err();
        assert!(error.contains(&format!("member {member}, which the first records")), "{error}");
    }
}
