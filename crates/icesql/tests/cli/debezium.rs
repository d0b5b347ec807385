//! Debezium's change events as a source.

use crate::*;

const ROW: &str = r#"[
    {"field": "id", "type": "int32"},
    {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2", "connect.decimal.precision": "9"}},
    {"field": "rate", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
    {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
    {"field": "seen", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    {"field": "paid", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
    {"field": "code", "type": "string"},
    {"field": "raw", "type": "bytes"},
    {"field": "days", "type": "array", "items": {"type": "int32", "name": "io.debezium.time.Date"}}
]"#;
/// -12.34 is 0xFB2E, and 1.500 is 0x05DC. 19,723 days after 1970 is 2024-01-01.
const AFTER: &str = r#"{"id": 1, "price": "+y4=", "rate": {"scale": 3, "value": "Bdw="}, "day": 19723,
    "seen": 1704067200000001, "paid": -1, "code": "2024-01-01", "raw": "aGk=", "days": [0, null]}"#;
const APPLY: &str = "FROM read_debezium('events.json') KEYS (id) APPLY AS DELETE WHEN _op = 'd'
    APPLY AS TRUNCATE WHEN _op = 't' SEQUENCE BY _source.lsn";

fn event(op: &str, before: &str, after: &str, lsn: usize) -> String {
    format!(r#"{{"before": {before}, "after": {after}, "source": {{"lsn": {lsn}}}, "op": "{op}"}}"#)
}

fn with_schema(payload: &str) -> String {
    let fields = format!(r#"[{{"field": "after", "type": "struct", "fields": {ROW}}}]"#);
    format!(r#"{{"schema": {{"type": "struct", "fields": {fields}}}, "payload": {payload}}}"#)
}

/// The last result of `script` as CSV without its header, or the error.
fn run_on(events: &[String], script: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("events.json"), events.join("\n")).unwrap();
    let (last, arguments) = (script.rsplit(';').next().unwrap(), ["-q", "--format", "csv", "-c"]);
    let first = script.strip_suffix(last).filter(|it| !it.is_empty());
    let mut rows = String::new();
    for part in first.into_iter().chain([last]) {
        let (status, output, errors) =
            icesql(directory.path(), &[&arguments[..], &[part]].concat(), "");
        if status != 0 {
            return Err(errors);
        }
        rows = output.split_once('\n').map_or("", |(_, rows)| rows).trim_end().to_owned();
    }
    Ok(rows)
}

#[test]
fn a_schema_explains_decimals_and_times_and_gives_new_columns_their_types() {
    let events =
        [with_schema(&event("c", "null", AFTER, 1)), r#"{"schema": null, "payload": null}"#.into()];
    let script = format!(
        "CREATE TABLE t (id BIGINT, rate DECIMAL(5, 3));
        APPLY CHANGES WITH SCHEMA EVOLUTION INTO t {APPLY} COLUMNS * EXCEPT (_op, _source, _ts_ms);
        SELECT concat_ws(' ', typeof(price), price, rate, typeof(day), day, seen, paid, typeof(code),
            CAST(raw AS STRING), days[0]) FROM t"
    );
    let expected = "\"decimal(9,2) -12.34 1.500 date 2024-01-01 2024-01-01 00:00:00.000001 \
        1969-12-31 23:59:59.999 string hi 1970-01-01\"";
    assert_eq!(run_on(&events, &script).unwrap(), expected);
}

#[test]
fn without_a_schema_nothing_is_guessed() {
    let events = [event("c", "null", AFTER, 1)];
    let script = |column| {
        format!("CREATE TABLE t (id INT, {column}); APPLY CHANGES INTO t {APPLY}; SELECT * FROM t")
    };
    assert_eq!(run_on(&events, &script("day DATE")).unwrap(), "1,2024-01-01");
    for column in ["price DECIMAL(9, 2)", "seen TIMESTAMP", "paid TIMESTAMP_NTZ"] {
        let error = run_on(&events, &script(column)).unwrap_err();
        assert!(error.contains("enable schemas"), "{error}");
    }
}

#[test]
fn every_op_and_a_changed_key() {
    let row = |id: usize, v: &str| format!(r#"{{"id": {id}, "v": "{v}"}}"#);
    let events = [
        event("r", "null", &row(9, "truncated"), 1),
        event("t", "null", "null", 2),
        event("c", "null", &row(1, "a"), 3),
        event("c", "null", &row(2, "b"), 4),
        event("c", "null", &row(3, "c"), 5),
        event("u", &row(1, "a"), &row(4, "moved"), 6),
        event("d", &row(2, ""), "null", 7),
        "null\n".into(),
        event("m", "null", "null", 8),
        event("u", r#"{"id": null}"#, &row(3, "__debezium_unavailable_value"), 9),
    ];
    let script = format!(
        "CREATE TABLE t (id INT, v STRING); APPLY CHANGES INTO t {APPLY}; SELECT * FROM t ORDER BY id"
    );
    assert_eq!(run_on(&events, &script).unwrap(), "3,c\n4,moved");
    assert_eq!(run_on(&events[1..2], &script).unwrap(), "");
    let ops =
        "SELECT concat_ws('', sort_array(collect_list(_op))) FROM read_debezium('events.json'";
    assert_eq!(run_on(&events, &format!("{ops})")).unwrap(), "cccdrtuu");
    assert_eq!(run_on(&events, &format!("{ops}, 'ID')")).unwrap(), "cccddrtuu");
}

#[test]
fn a_bad_event_is_named_by_its_line() {
    let good = event("c", "null", r#"{"id": 1}"#, 1);
    for (bad, cause) in [
        (r#"{"id": 1}"#.into(), "line 2 is no change event"),
        (event("x", "null", "null", 2), "line 2 has the unknown op \"x\""),
        (event("d", "null", "null", 2), "line 2 is a delete with no row"),
        (
            with_schema(&event("c", "null", r#"{"price": "?"}"#, 2)),
            "line 2 has in column price a decimal",
        ),
        (r#"{"op": "c", "after": {"id""#.into(), "line 2 has invalid JSON"),
    ] {
        let error =
            run_on(&[good.clone(), bad], "SELECT * FROM read_debezium('events.json')").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_changed_key_is_followed_or_refused() {
    let create = "CREATE TABLE t (id INT, part INT, v STRING)";
    let script = format!("{create}; APPLY CHANGES INTO t {APPLY}; SELECT * FROM t");
    let script = script.replace("KEYS (id)", "KEYS (id, part)");
    let old = r#"{"id": 1, "part": null, "v": "long"}"#;
    let new = r#"{"id": 2, "part": null, "v": "__debezium_unavailable_value"}"#;
    let events = [event("c", "null", old, 1), event("u", old, new, 2)];
    assert_eq!(run_on(&events, &script).unwrap(), "2,,long");

    let error = run_on(&events, "SELECT * FROM read_debezium('events.json', 'k')").unwrap_err();
    assert!(error.contains("has no column k"), "{error}");
    let as_postgres = [event("d", old, "null", 2), event("c", "null", new, 2)];
    let error = run_on(&as_postgres, &script).unwrap_err();
    assert!(error.contains("a new key without its value of v"), "{error}");
}

#[test]
fn a_file_of_nothing_but_tombstones_changes_nothing() {
    let script = format!(
        "CREATE TABLE t (id BIGINT, v STRING); APPLY CHANGES INTO t {APPLY}; SELECT count(*) FROM t"
    );
    assert_eq!(run_on(&["null".into(), "null".into()], &script).as_deref(), Ok("0"));
    assert!(run_on(&[], &script).is_err());
}

#[test]
fn a_sequence_that_is_a_number_in_quotes_needs_a_cast() {
    let event = |scn: &str| {
        format!(
            r#"{{"op": "u", "after": {{"id": 1, "v": "{scn}"}}, "source": {{"scn": "{scn}"}}}}"#
        )
    };
    let latest = |events: [&str; 2], sequence: &str| {
        let script = format!(
            "CREATE TABLE t (id BIGINT, v STRING);
            APPLY CHANGES INTO t FROM read_debezium('events.json') KEYS (id) SEQUENCE BY {sequence};
            SELECT v FROM t"
        );
        run_on(&events.map(event), &script)
    };
    assert!(latest(["10", "9"], "_source.scn").unwrap_err().contains("CAST it"));
    assert_eq!(latest(["10", "9"], "CAST(_source.scn AS BIGINT)").as_deref(), Ok("10"));
    assert_eq!(latest(["10", "9"], "CAST(_source.scn AS STRING)").as_deref(), Ok("9"));
    assert_eq!(latest(["log.02", "log.01"], "_source.scn").as_deref(), Ok("log.02"));
}
