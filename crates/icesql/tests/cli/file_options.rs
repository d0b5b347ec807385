//! Spark's spellings of a file, the options that settle a doubt, and standard input.

use std::path::Path;

use crate::icesql;

const TABLE: &str = "CREATE TABLE t (code STRING, price DECIMAL(9, 2), due DATE)";
const CLEAN: &str = "code,price,due\n007,1.5,2024-03-01\né,,\n";
const ROWS: &str = "code,price,due\n007,1.50,2024-03-01\né,,\n";
const UPSERT: &str =
    "ON t.code = s.code WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
    SELECT * FROM t ORDER BY code";

/// The output of the last query, or the error.
fn shell(directory: &Path, script: &str, input: &str) -> Result<String, String> {
    match icesql(directory, &["-q", "-c", script], input) {
        (0, output, _) => {
            Ok(output.rfind("code,").map_or(output.clone(), |at| output[at..].into()))
        }
        (.., errors) => Err(errors),
    }
}

fn run(name: &str, bytes: impl AsRef<[u8]>, script: &str) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), bytes).unwrap();
    shell(directory.path(), &format!("{TABLE}; {script}"), "")
}

#[test]
fn each_refusal_names_the_option_that_settles_it() {
    let latin = CLEAN.chars().map(|it| it as u8).collect();
    let cases: [(Vec<u8>, &str, &str); 8] = [
        (format!("\"Q1\n\n{CLEAN}").into(), "quote", "skipRows 2"),
        (format!("Prices\n{CLEAN}").into(), "skipRows", "skipRows 1"),
        (
            CLEAN
                .replace(',', ";")
                .replace("code", "x,y;code")
                .replace("\n0", "\n1,2;0")
                .replace('é', "1,2;é")
                .into(),
            "delimiter",
            "delimiter ';'",
        ),
        (CLEAN.replace(",,", ",NA,NA").into(), "nullValue", "nullValue 'NA'"),
        (latin, "encoding", "encoding 'ISO-8859-1'"),
        (CLEAN.replace("1.5", "\"1,5\"").into(), "decimalSeparator", "decimalSeparator ','"),
        (CLEAN.replace("2024-03-01", "01.03.2024").into(), "dateFormat", "dateFormat 'dd.MM.yyyy'"),
        (CLEAN.replace("1.5", "\"1\\\".5\"").into(), "escape", ""),
    ];
    for (bytes, named, option) in cases {
        let error =
            run("a.csv", &bytes, &format!("MERGE INTO t USING 'a.csv' s {UPSERT}")).unwrap_err();
        assert!(error.contains("option") && error.contains(named), "{named}: {error}");
        if !option.is_empty() {
            let view = format!(
                "CREATE TEMPORARY VIEW s USING csv OPTIONS (path 'a.csv', header true, {option})"
            );
            let found = run("a.csv", &bytes, &format!("{view}; MERGE INTO t USING s {UPSERT}"));
            assert_eq!(found.as_deref(), Ok(ROWS), "{option}");
        }
    }
}

#[test]
fn a_declared_schema_names_and_types_the_columns() {
    let columns = "code STRING, price DECIMAL(9, 2), due DATE";
    let (header, bare) = CLEAN.split_once('\n').unwrap();
    let merge = |format: &str, text: &str, options: &str| {
        let view =
            format!("CREATE TEMP VIEW s ({columns}) USING {format} OPTIONS (path 'a'{options})");
        run("a", text, &format!("{view}; MERGE INTO t USING s {UPSERT}"))
    };
    assert_eq!(merge("csv", bare, "").unwrap(), ROWS);
    assert_eq!(merge("csv", &format!("a,a,c\n{bare}"), ", header true").unwrap(), ROWS);
    assert_eq!(merge("csv", &bare.replace("007", "'007'"), ", quote \"'\"").unwrap(), ROWS);
    let batch = r#"{"code":"007","other":{"x":1}}"#;
    assert_eq!(merge("json", batch, "").unwrap(), "code,price,due\n007,,\n");
    assert_eq!(merge("json", "null\n", "").unwrap(), "code,price,due\n");
    let view = format!("CREATE TEMP VIEW s USING csv OPTIONS (path 'a', schema '{columns}')");
    assert_eq!(run("a", bare, &format!("{view}; SELECT * FROM s")).unwrap(), ROWS);

    for (text, options, cause) in [
        (CLEAN, "", "set the option header"),
        (&CLEAN.replace(header, "price,code,due"), ", header true", "has price where the schema"),
        ("007,1\n", "", "line 1 has 2 fields"),
        (bare, ", mode 'PERMISSIVE'", "a mode other than FAILFAST"),
        (bare, ", comment '#'", "the option comment for CSV is not supported"),
        (bare, ", sep '||'", "one ASCII character"),
        (bare, ", sep ',', SEP ';'", "given twice"),
        ("\u{1}\u{80}é,,\n", ", encoding 'klingon'", "takes a name such as"),
        ("é,,\n", ", encoding 'ISO-2022-JP'", "is not in the encoding"),
    ] {
        let error = merge("csv", text, options).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn sparks_csv_has_a_header_only_if_the_statement_means_one() {
    let found = run("a", CLEAN, &format!("MERGE INTO t USING csv.`a` s {UPSERT}"));
    assert_eq!(found.unwrap(), ROWS);
    let insert = "INSERT INTO t SELECT * FROM csv.`a`; SELECT * FROM t ORDER BY code";
    assert_eq!(run("a", CLEAN, insert).unwrap(), ROWS);
    assert_eq!(run("a", CLEAN.split_once('\n').unwrap().1, insert).unwrap(), ROWS);
    let sizes = "MERGE INTO t USING csv.`a.csv` s (code, name) ON t.code = s.code
        WHEN NOT MATCHED THEN INSERT (code) VALUES (s.code); SELECT code, due FROM t ORDER BY code";
    assert_eq!(run("a.csv", "S,name\nM,medium\n", sizes).unwrap(), "code,due\nM,\nS,\n");
    let count = "SELECT count(_c0) AS n, max(_c1) AS price FROM csv.`a`";
    assert_eq!(run("a", CLEAN, count).unwrap(), "n,price\n3,price\n");
}

#[test]
fn a_declared_schema_may_have_a_folders_key_and_empty_text() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(directory.path().join("in/n=1")).unwrap();
    std::fs::write(directory.path().join("in/n=1/a.csv"), "\"\"\nNA\n").unwrap();
    let script =
        "CREATE TEMP VIEW v (n INT, code STRING) USING csv OPTIONS (path 'in', nullValue 'NA');
        SELECT code, n FROM v";
    assert_eq!(shell(directory.path(), script, "").unwrap(), "code,n\n\"\",1\n,1\n");
}

#[test]
fn a_table_with_a_column_named_view_is_no_view_of_files() {
    let script = "CREATE TABLE u (view INT) USING iceberg; SELECT * FROM u";
    assert_eq!(run("x", "", script).unwrap(), "view\n");
}

#[test]
fn a_table_hides_a_file_of_its_name() {
    let create = "CREATE NAMESPACE json; CREATE TABLE json.a AS SELECT 2 AS n";
    let query = "SELECT n FROM json.`a` UNION ALL SELECT n FROM json.`./a` ORDER BY n";
    let output = run("a", r#"{"n":1}"#, &format!("{create}; {query}")).unwrap();
    assert!(output.ends_with("n\n1\n2\n"), "{output}");
}

#[test]
fn a_view_of_files_reads_what_is_there_now() {
    let view = "CREATE OR REPLACE TEMP VIEW s USING json OPTIONS (path 'in/')";
    let copy = |name: &str| format!("COPY (SELECT '{name}' AS code, 1 AS n) TO 'in/{name}.json'");
    let script =
        format!("{}; {view}; {}; SELECT code, n FROM s ORDER BY code", copy("a"), copy("b"));
    assert_eq!(run("x", "", &script).unwrap(), "code,n\na,1\nb,1\n");
    let script =
        format!("{}; {view}; CREATE TEMP VIEW w AS SELECT * FROM s x; {view}; FROM w", copy("a"));
    assert!(run("x", "", &script).unwrap_err().contains("has been replaced"));
}

#[test]
fn the_name_of_a_file_is_a_value_and_no_column() {
    let merge = "MERGE WITH SCHEMA EVOLUTION INTO t USING 'a b.csv' s ON t.code = s.code
        WHEN NOT MATCHED AND input_file_name() LIKE 'file:///%/a\\%20b.csv' THEN INSERT *;
        SELECT * FROM t ORDER BY code";
    assert_eq!(run("a b.csv", CLEAN, merge).unwrap(), ROWS);
    let error = run("x", "", "SELECT input_file_name() FROM t").unwrap_err();
    assert!(error.contains("needs a file in FROM"), "{error}");
}

#[test]
fn standard_input_is_a_source_unless_it_has_the_statements() {
    let json = "{\"code\":\"007\",\"price\":1.5,\"due\":\"2024-03-01\"}\n{\"code\":\"é\"}";
    for (source, input) in
        [("'-'", CLEAN), ("'/dev/stdin'", json), ("csv.`-`", CLEAN), ("json.`/dev/stdin`", json)]
    {
        let directory = tempfile::tempdir().unwrap();
        let script = format!(
            "{TABLE}; SELECT count(*) FROM {source}; MERGE INTO t USING {source} s {UPSERT}"
        );
        assert_eq!(shell(directory.path(), &script, input).unwrap(), ROWS, "{source}");
    }
    let directory = tempfile::tempdir().unwrap();
    let (status, _, errors) = icesql(directory.path(), &["-q"], "SELECT * FROM '-';\na\n1\n");
    assert!(status == 1 && errors.contains("give the statements with -c or -f"), "{errors}");
    let error = shell(directory.path(), "SELECT * FROM '-'", "").unwrap_err();
    assert!(error.contains("cannot read -: it is empty"), "{error}");
}

#[cfg(unix)]
#[test]
fn a_link_to_a_missing_part_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.csv"), CLEAN).unwrap();
    std::os::unix::fs::symlink("gone", directory.path().join("b.csv")).unwrap();
    let error = shell(directory.path(), "SELECT * FROM '*.csv'", "").unwrap_err();
    assert!(error.contains("b.csv is a link to nothing"), "{error}");
    assert!(shell(directory.path(), "SELECT * FROM '{a,c}.csv'", "").is_ok());
}
