//! What each format prints.

use std::process::Command;

use datafusion::arrow::ipc::reader::StreamReader;

use crate::icesql;

fn printed(format: &str, script: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let (status, output, errors) = icesql(directory.path(), &["-q", "--format", format], script);
    assert_eq!(status, 0, "{errors}");
    output
}

#[test]
fn no_value_is_lost_or_taken_for_another() {
    let query = "SELECT NULL AS n, '' AS e, 'a\"b' AS q, double('NaN') AS x, float('-inf') AS y,
        array(1.5D, double('inf'), NULL) AS l, map(1, NULL, 2, 'b') AS m, struct('' AS a) AS s";
    assert_eq!(
        printed("csv", query),
        r#"n,e,q,x,y,l,m,s
,"","a""b",NaN,-inf,"[1.5,""Infinity"",null]","{""1"":null,""2"":""b""}","{""a"":""""}"
"#
    );
    let json = r#"{"e":"","q":"a\"b","x":"NaN","y":"-Infinity","l":[1.5,"Infinity",null],"m":{"1":null,"2":"b"},"s":{"a":""}}"#;
    assert_eq!(printed("nd-json", query), format!("{json}\n"));
    assert_eq!(printed("json", query), format!("[{json}]\n"));
}

#[test]
fn every_format_prints_every_type() {
    let script = "CREATE TABLE t (b BINARY, u UUID, t TIME, ns TIMESTAMP_NS, m MAP<DATE, ARRAY<BINARY>>)
        TBLPROPERTIES ('format-version' = '3');
        INSERT INTO t VALUES (X'ff', uuid(), '10:00:00', '2024-01-01', map(DATE '2024-01-02', array(X'00')));
        SELECT *, INTERVAL 1 DAY AS d, INTERVAL 1 YEAR AS y, make_interval(1, 2) AS i FROM t;
        SELECT * FROM t.snapshots; SELECT * FROM t.files; SELECT * FROM t.manifests";
    for format in ["table", "csv", "tsv", "json", "nd-json"] {
        let output = printed(format, script);
        assert!(output.contains("2024-01-02") && output.contains("added-records"), "{output}");
    }
}

#[test]
fn a_result_without_rows_still_has_its_shape() {
    let script = "CREATE TABLE t (a INT, b INT); SELECT * FROM t";
    for (format, expected) in
        [("csv", "a,b\n"), ("tsv", "a\tb\n"), ("json", "[]\n"), ("nd-json", "")]
    {
        assert_eq!(printed(format, script), expected);
    }
}

#[test]
fn arrow_is_a_stream_for_each_result() {
    let directory = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t (a INT); SELECT * FROM t; SELECT id FROM range(5)";
    let mut shell = Command::new(env!("CARGO_BIN_EXE_icesql"));
    shell.current_dir(&directory).args(["--format", "arrow", "-b", "2", "-c", script]);
    let output = shell.output().unwrap().stdout;
    let mut rest = output.as_slice();
    for (column, rows) in [("a", 0), ("id", 5)] {
        let reader = StreamReader::try_new(&mut rest, None).unwrap();
        assert_eq!(reader.schema().field(0).name(), column);
        let sizes = Vec::from_iter(reader.map(|it| it.unwrap().num_rows()));
        assert!(
            sizes.iter().sum::<usize>() == rows && sizes.iter().all(|it| *it <= 2),
            "{sizes:?}"
        );
    }
    assert!(rest.is_empty());
}

#[test]
fn a_writes_result_has_its_snapshot() {
    let output = printed(
        "csv",
        "CREATE TABLE t AS SELECT 1 AS a; BEGIN; UPDATE t SET a = 2; COMMIT; DELETE FROM t WHERE a = 9;
        SELECT snapshot_id FROM t.snapshots ORDER BY committed_at",
    );
    let [.., first, second] = Vec::from_iter(output.lines())[..] else { panic!("{output}") };
    let header = "count,snapshot_id";
    let writes = format!("{header}\n1,{first}\n{header}\n1,{second}\n{header}\n0,\nsnapshot_id\n");
    assert!(output.starts_with(&writes), "{output}");
}

#[test]
fn expanded_output_has_a_table_for_each_row() {
    let output = printed("table", "\\x\nSELECT id AS a FROM range(2);\n\\x off\nSELECT 5 AS b");
    let cells = Vec::from_iter(
        output.lines().filter(|it| it.starts_with('|')).map(|it| it.replace(' ', "")),
    );
    assert_eq!(cells, ["|name|value|", "|a|0|", "|name|value|", "|a|1|", "|b|", "|5|"]);
}
