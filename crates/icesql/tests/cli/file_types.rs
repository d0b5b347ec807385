//! A column of a text file keeps its meaning, by whatever way it reaches the table.

use crate::icesql;

const FILES: [(&str, &str); 17] = [
    ("struct.json", r#"{"n":1,"s":{"a":1.005,"b":"007"},"gone":null}"#),
    ("pairs.csv", "a,b\nold,7\n"),
    ("exponents.csv", "n,p\n1,1.014\n2,5.0e-3\n3,1.23456789012345678901E-1\n"),
    ("times.csv", "n,at\n1,2024-01-01 10:00:00.000000100\n2,2024-01-01 10:00:00.000000900\n"),
    ("json.csv", "j,x\n\"{\"\"a\"\":1}\",16777217\n"),
    ("flags.csv", "id,ok,total,gone\n1,0,0.1,\n"),
    ("lists.json", r#"{"codes":[1.10,2.50],"items":[{"code":1.10},{"code":2.50}]}"#),
    ("prices.csv", "n,p,day\n9,10.50,20240105\n10,9.25,20240105\n"),
    ("codes.csv", "code,v\n1.10,new\n2.50,new\n"),
    ("words.csv", "k,v\nx,word\n"),
    ("swapped.csv", "v,k\nword,y\n"),
    ("bare.csv", "1.1x,old\nx,old\n"),
    ("keys.csv", "ada\nbob\n"),
    ("seven.csv", "id\n7\n"),
    ("amounts.csv", "a,b,c\n5.5,1.005,1.23457E+15\n"),
    ("nested.json", r#"{"after":{"code":1.10,"ts":"2024-01-01T12:00:00.000+02:00"}}"#),
    ("quoted.json", r#"{"n":"9"} {"n":"10"}"#),
];
const TEXTS: &str = "CREATE TABLE t (k STRING, v STRING);
    INSERT INTO t VALUES ('007', 'old'), ('1.1', 'old'), ('1.10', 'old'), ('7', 'old')";
const NUMBERS: &str = "CREATE TABLE t (n BIGINT, p DECIMAL(9, 2)); INSERT INTO t VALUES (1, 1.01)";

/// Gives the same rows in both dialects, or else an error in both.
fn run(table: &str, statement: &str) -> Result<String, String> {
    let spark = run_in("spark", table, &statement.replace("unnest(", "explode("));
    let datafusion = run_in("datafusion", table, statement);
    assert_eq!(spark.as_ref().ok(), datafusion.as_ref().ok(), "{statement}: {spark:?}");
    spark
}

/// The table's rows afterwards, or the error if it is unchanged.
fn run_in(dialect: &str, table: &str, statement: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in FILES {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let shell = |sql: &str| icesql(directory.path(), &["-q", "--dialect", dialect, "-c", sql], "");
    let rows = || Vec::from_iter(shell("SELECT * FROM t ORDER BY 1").1.lines().skip(1)).join(" ");
    shell(table);
    let before = rows();
    match shell(statement) {
        (0, ..) => Ok(rows()),
        (.., error) => {
            assert_eq!(rows(), before);
            Err(error)
        }
    }
}

#[test]
fn an_upsert_matches_and_stores_a_key_as_typed() {
    for source in [
        "(SELECT * FROM 'codes.csv') s (k, v)",
        "(WITH c (k, v) AS (SELECT * FROM 'codes.csv') SELECT * FROM c) s",
        "(SELECT CAST(code AS STRING) AS k, v FROM 'codes.csv') s",
        "(SELECT coalesce(code, '') AS k, v FROM 'codes.csv') s",
        "(SELECT '' || code AS k, v FROM 'codes.csv') s",
        "(SELECT trim(code) AS k, v FROM 'codes.csv') s",
        "(SELECT string_agg(code, ',') AS k, min(v) AS v FROM 'codes.csv' GROUP BY code) s",
        "(SELECT i.code AS k, 'new' AS v FROM (SELECT unnest(items) AS i FROM 'lists.json')) s",
        "(SELECT unnest(codes) AS k, 'new' AS v FROM 'lists.json') s",
        "(SELECT named_struct('c', code)['c'] AS k, v FROM 'codes.csv') s",
        "(SELECT CASE WHEN v = 'new' THEN code END AS k, v FROM 'codes.csv') s",
        "(SELECT k, v FROM 'words.csv' WHERE false UNION ALL SELECT code, v FROM 'codes.csv') s",
        "texts s",
    ] {
        let merge = format!(
            "CREATE VIEW texts AS SELECT CAST(code AS STRING) AS k, v FROM 'codes.csv';
            MERGE INTO t USING {source} ON t.k = s.k
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        );
        assert_eq!(
            run(TEXTS, &merge).unwrap(),
            "007,old 1.1,old 1.10,new 2.50,new 7,old",
            "{source}"
        );
    }
}

#[test]
fn a_delete_takes_only_the_key_as_typed() {
    let (no_code, no_seven) = ("007,old 1.1,old 7,old", "007,old 1.1,old 1.10,old");
    for (rest, rows) in [
        ("USING 'codes.csv' s WHERE upper(t.k) = s.code", no_code),
        ("WHERE k IN (SELECT code FROM 'codes.csv' UNION SELECT code FROM 'codes.csv')", no_code),
        ("WHERE k IN (SELECT * FROM (SELECT code FROM 'codes.csv'))", no_code),
        ("WHERE EXISTS (SELECT 1 FROM 'nested.json' j WHERE j.after.code = t.k)", no_code),
        ("WHERE trim(k) IN (SELECT id FROM 'seven.csv')", no_seven),
        ("WHERE v = 'x' OR trim(k) = (SELECT id FROM 'seven.csv')", no_seven),
        ("WHERE (v, k) IN (SELECT a, b FROM 'pairs.csv')", no_seven),
        ("USING 'seven.csv' s WHERE trim(t.k) = trim(s.id)", no_seven),
        ("USING 'codes.csv' s WHERE s.code = '1.1' OR t.k = '7'", no_seven),
        ("USING 'seven.csv' s WHERE s.id IN ('07', '8') OR t.k = '7'", no_seven),
    ] {
        assert_eq!(run(TEXTS, &format!("DELETE FROM t {rest}")).unwrap(), rows, "{rest}");
    }
}

#[test]
fn an_insert_stores_text_as_typed() {
    for (query, rows) in [
        ("WITH c AS (SELECT * FROM 'codes.csv') SELECT * FROM c", "1.10,new 2.50,new"),
        (
            "SELECT j.after.code, j.after.ts FROM 'nested.json' j",
            "1.10,2024-01-01T12:00:00.000+02:00",
        ),
    ] {
        let table = "CREATE TABLE t (k STRING, v STRING)";
        assert_eq!(run(table, &format!("INSERT INTO t {query}")).unwrap(), rows, "{query}");
    }
}

#[test]
fn text_stays_as_typed_through_sparks_functions() {
    let table = "CREATE TABLE t (k STRING)";
    for (query, rows) in [
        ("array(code)[0] FROM 'codes.csv'", "1.10 2.50"),
        ("element_at(reverse(codes), 1) FROM 'lists.json'", "2.50"),
        ("struct(v, code).code FROM 'codes.csv'", "1.10 2.50"),
        ("i.code FROM 'lists.json' LATERAL VIEW OUTER explode(items) AS i", "1.10 2.50"),
        ("if(v = 'new', code, NULL) FROM 'codes.csv'", "1.10 2.50"),
        ("array_join(collect_set(code), '+') FROM 'codes.csv'", "1.10+2.50"),
        ("concat_ws('+', array(code)) FROM 'codes.csv'", "1.10 2.50"),
        ("element_at(map('a', code), 'a') FROM 'codes.csv'", "1.10 2.50"),
        ("format_string('%s', code) FROM 'codes.csv'", "1.10 2.50"),
        ("nvl2(v, code, NULL) FROM 'codes.csv'", "1.10 2.50"),
        ("first(j.after.code) FROM 'nested.json' j", "1.10"),
    ] {
        let insert = format!("INSERT INTO t SELECT {query}");
        assert_eq!(run_in("spark", table, &insert).unwrap(), rows, "{query}");
    }
}

#[test]
fn numbers_are_ordered_and_compared_as_numbers() {
    let latest = "MERGE INTO t USING (SELECT * FROM 'quoted.json' ORDER BY n DESC LIMIT 1) s
        ON true WHEN MATCHED THEN UPDATE SET n = s.n";
    assert_eq!(run(NUMBERS, latest).unwrap(), "10,1.01");
    let delete = "DELETE FROM t WHERE p IN (SELECT b FROM 'amounts.csv')";
    assert_eq!(run(NUMBERS, delete).unwrap(), "1,1.01");
}

#[test]
fn a_number_that_is_also_printed_stays_a_number() {
    let table = "CREATE TABLE t (n BIGINT, p DECIMAL(9, 2), note STRING)";
    let latest = "QUALIFY row_number() OVER (ORDER BY p DESC) = 1";
    for (query, rows) in [
        ("max(n), max(p), 'peak ' || max(p) FROM 'prices.csv'".into(), "10,10.50,peak 10.50"),
        (format!("n, p, concat_ws('|', n, p) FROM 'prices.csv' {latest}"), "9,10.50,9|10.50"),
        ("max(n), min(p), NULL FROM 'prices.csv' WHERE n <> '0' AND n >= '9'".into(), "10,9.25,"),
        (
            "n, NULL, 'at ' || p FROM 'prices.csv' ORDER BY CAST(p AS DOUBLE) LIMIT 1".into(),
            "10,,at 9.25",
        ),
    ] {
        assert_eq!(run(table, &format!("INSERT INTO t SELECT {query}")).unwrap(), rows, "{query}");
    }
    // Spark has no cast of a number to a date.
    let insert = "INSERT INTO t SELECT DISTINCT 1, 1, CAST(day AS DATE) FROM 'prices.csv'";
    assert_eq!(run_in("datafusion", table, insert).unwrap(), "1,1.00,2024-01-05");
}

#[test]
fn what_could_change_a_value_or_lose_a_row_is_refused() {
    let view = "CREATE VIEW w AS SELECT * FROM";
    for (table, statement, cause) in [
        (
            TEXTS,
            format!("{view} 'codes.csv'; INSERT INTO t SELECT code, v FROM w"),
            "code of codes.csv is used as text",
        ),
        (
            TEXTS,
            format!("{view} 'seven.csv'; DELETE FROM t USING w WHERE k = id"),
            "id of seven.csv is used as text",
        ),
        (
            NUMBERS,
            format!("{view} 'amounts.csv'; INSERT INTO t (n) SELECT a FROM w"),
            "a of amounts.csv is used as Int64",
        ),
        (
            NUMBERS,
            "INSERT INTO t (n) SELECT coalesce(a, 0) FROM 'amounts.csv'".into(),
            "\"5.5\" in column a",
        ),
        (
            NUMBERS,
            "INSERT INTO t (n) SELECT c FROM 'amounts.csv' WHERE c > 0".into(),
            "E+15\" in column c",
        ),
        (
            TEXTS,
            "INSERT INTO t SELECT * FROM 'swapped.csv'".into(),
            "column v of swapped.csv into k",
        ),
        (
            TEXTS,
            format!("{view} 'swapped.csv'; INSERT INTO t SELECT * FROM w"),
            "column v of swapped.csv into k",
        ),
        (
            TEXTS,
            "SELECT * FROM 'words.csv' UNION SELECT * FROM 'swapped.csv'".into(),
            "go by position",
        ),
        (
            TEXTS,
            "INSERT INTO t SELECT * FROM 'bare.csv'".into(),
            "first line of bare.csv names no column",
        ),
        (
            TEXTS,
            "DELETE FROM t WHERE k IN (SELECT * FROM 'keys.csv')".into(),
            "first line of keys.csv is ada",
        ),
        (TEXTS, "SELECT * FROM t UNION ALL SELECT * FROM 'swapped.csv'".into(), "go by position"),
        (TEXTS, "SELECT * FROM t EXCEPT SELECT * FROM 'swapped.csv'".into(), "go by position"),
        (
            TEXTS,
            "SELECT 'a' || p FROM 'prices.csv' ORDER BY p".into(),
            "p of prices.csv is used as text, and also",
        ),
        (
            TEXTS,
            "INSERT INTO t (k) SELECT max(p) FROM 'prices.csv'".into(),
            "p of prices.csv is used as text, and also",
        ),
    ] {
        let error = run(table, &statement).unwrap_err();
        assert!(error.contains(cause), "{statement}: {error}");
    }
}

#[test]
fn a_column_takes_the_type_of_the_column_that_it_goes_to() {
    let table = "CREATE TABLE t (id INT, ok BOOLEAN, total DECIMAL(20, 2));
        INSERT INTO t VALUES (1, true, 123456789012345678.91)";
    let merge =
        |clause: &str| format!("INTO t USING 'flags.csv' s ON t.id = s.id WHEN MATCHED {clause}");
    for (statement, rows) in [
        (merge("AND t.ok <> s.ok THEN UPDATE SET ok = s.ok"), "1,false,123456789012345678.91"),
        (merge("THEN UPDATE SET total = t.total + s.total"), "1,true,123456789012345679.01"),
        (merge("THEN UPDATE SET ok = coalesce(s.gone, t.ok)"), "1,true,123456789012345678.91"),
        (merge("AND s.gone THEN DELETE"), "1,true,123456789012345678.91"),
    ] {
        assert_eq!(run(table, &format!("MERGE {statement}")).unwrap(), rows, "{statement}");
    }
    // The file's integers would otherwise widen `id`, and the overflow would not come.
    let evolve = format!("MERGE WITH SCHEMA EVOLUTION {}", merge("THEN UPDATE SET *"));
    assert_eq!(run(table, &evolve).unwrap(), "1,false,0.10,");
    let overflow = format!("{evolve}; INSERT INTO t (id) VALUES (3000000000)");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("flags.csv"), "id\n1\n").unwrap();
    assert!(icesql(directory.path(), &["-q", "-c", table, &overflow], "").2.contains("overflow"));
}

#[test]
fn a_value_is_narrowed_only_as_it_is_stored() {
    let latest = "QUALIFY row_number() OVER (ORDER BY at DESC) = 1";
    for (columns, statement, rows) in [
        ("p DECIMAL(9, 2)", "SELECT p FROM 'exponents.csv' WHERE p > 1.01".into(), "1.01"),
        (
            "q DECIMAL(9, 2), r INT",
            "SELECT p, round(p * 1000) FROM 'exponents.csv'".into(),
            "0.01,5 0.12,123 1.01,1014",
        ),
        (
            "p DECIMAL(30, 22)",
            "SELECT p FROM 'exponents.csv' WHERE n = 3".into(),
            "0.1234567890123456789010",
        ),
        ("x FLOAT, y BIGINT", "SELECT x, x * 2 FROM 'json.csv'".into(), "16777216.0,33554434"),
        (
            "n INT, at TIMESTAMP_NTZ",
            format!("SELECT n, at FROM 'times.csv' {latest}"),
            "2,2024-01-01T10:00:00",
        ),
        ("n INT", "SELECT n FROM 'times.csv' WHERE at > (SELECT DATE '2024-01-01')".into(), "1 2"),
    ] {
        let table = format!("CREATE TABLE t ({columns})");
        assert_eq!(
            run(&table, &format!("INSERT INTO t {statement}")).unwrap(),
            rows,
            "{statement}"
        );
    }
    let delete = "DELETE FROM t WHERE p IN (SELECT p FROM 'exponents.csv')";
    assert_eq!(run(NUMBERS, delete).unwrap(), "1,1.01");
    let days = "CREATE TABLE t (day DATE); INSERT INTO t VALUES ('2024-01-01'), ('2024-01-02')";
    assert_eq!(
        run(days, "DELETE FROM t USING 'times.csv' s WHERE s.at > t.day").unwrap(),
        "2024-01-02"
    );
}

#[test]
fn a_function_of_text_does_not_make_numbers_sort_as_text() {
    let table = "CREATE TABLE t (n INT)";
    let insert = "INSERT INTO t SELECT max(n) FROM 'prices.csv' WHERE length(n) > 0";
    assert_eq!(run_in("spark", table, insert).unwrap(), "10");
    assert_ne!(run_in("datafusion", table, insert).as_deref(), Ok("9"));
    let views = "CREATE TEMP VIEW v USING csv OPTIONS (path 'prices.csv', header true);
        CREATE VIEW w AS SELECT * FROM v; INSERT INTO t SELECT max(n) FROM";
    assert_eq!(run(table, &format!("{views} v")).unwrap(), "10");
    assert!(run(table, &format!("{views} w")).unwrap_err().contains("through a view"));
}

#[test]
fn what_a_function_builds_does_not_type_its_argument() {
    let table = "CREATE TABLE t (n INT, s STRUCT<a: INT>, m MAP<STRING, STRING>)";
    let insert = "INSERT INTO t SELECT 1, from_json(j, 'a INT'), map('k', x) FROM 'json.csv'";
    let rows = r#"1,"{""a"":1}","{""k"":""16777217""}""#;
    assert_eq!(run_in("spark", table, insert).unwrap(), rows);
}

#[test]
fn each_member_of_a_struct_has_its_own_uses() {
    let table =
        "CREATE TABLE t (s STRUCT<z: INT, b: INT, a: DECIMAL(5, 2)>, a DECIMAL(9, 3), b STRING)";
    let stored = r#""{""b"":7,""a"":1.01}",1.005,007"#;
    assert_eq!(
        run(table, "INSERT INTO t SELECT j.s, j.s.a, j.s.b FROM 'struct.json' j").unwrap(),
        stored
    );
    let either = "INSERT INTO t (s) SELECT coalesce(j.gone, j.s) FROM 'struct.json' j";
    assert_eq!(run(table, either).unwrap(), r#""{""b"":7,""a"":1.01}",,"#);
    let error = run(table, "INSERT INTO t (b) SELECT j.gone.b FROM 'struct.json' j").unwrap_err();
    assert!(error.contains("gone is always NULL in struct.json"), "{error}");

    let built = "INSERT INTO t SELECT CASE WHEN v = 'new' THEN named_struct('a', code) END FROM 'codes.csv'";
    let rows = r#""{""a"":""1.10""}" "{""a"":""2.50""}""#;
    assert_eq!(run("CREATE TABLE t (s STRUCT<a: STRING>)", built).unwrap(), rows);
    let pairs = "DELETE FROM t USING 'pairs.csv' s WHERE (t.v, t.k) = (s.a, s.b)";
    assert_eq!(run_in("spark", TEXTS, pairs).unwrap(), "007,old 1.1,old 1.10,old");
}

#[test]
fn evolution_adds_members_and_cuts_off_no_fraction() {
    let merge = "MERGE WITH SCHEMA EVOLUTION INTO t USING";
    let insert = format!("{merge} 'struct.json' j ON false WHEN NOT MATCHED THEN INSERT *");
    let rows = run("CREATE TABLE t (n INT, s STRUCT<a: STRING>)", &insert).unwrap();
    assert_eq!(rows, r#"1,"{""a"":""1.005"",""b"":""007""}","#);
    let update = format!(
        "{merge} 'amounts.csv' s ON true WHEN MATCHED THEN UPDATE SET n = s.a WHEN NOT MATCHED THEN INSERT *"
    );
    assert!(run(NUMBERS, &update).unwrap_err().contains("\"5.5\" in column a"));
}
