//! The parser, with no session and no catalog.

use datafusion::common::config::ConfigOptions;

use super::*;

fn parsed(sql: &str) -> Parsed {
    parse(sql, &HashMap::new(), &ConfigOptions::default())
        .map_err(|error| format!("{sql}: {error}"))
        .unwrap()
}

fn tree(sql: &str) -> Tree {
    match parsed(sql).statement {
        Statement::Tree(tree) => Ok(tree),
        other => Err(other),
    }
    .unwrap()
}

fn error(sql: &str) -> String {
    let result = parse(sql, &HashMap::new(), &ConfigOptions::default());
    result.map(|parsed| parsed.statement).unwrap_err().to_string()
}

#[test]
fn our_statements_have_typed_fields() {
    let statement = |sql| parsed(sql).statement;
    assert!(matches!(
        statement("VACUUM a.b RETAIN 2 HOURS DRY RUN"),
        Statement::Vacuum { table, retained_ms: Some(7_200_000), dry_run: true } if table.0.len() == 2
    ));
    assert!(matches!(
        statement("optimize t where id > 1;"),
        Statement::Optimize { condition: Some(_), .. }
    ));
    assert!(matches!(
        statement("CALL system.f('t', ids => array(1, 2, 3))"),
        Statement::Call { arguments, .. }
            if arguments[0].name.is_none()
                && arguments[1].name.as_deref() == Some("ids")
                && arguments[1].values.len() == 3
    ));
    assert!(matches!(
        statement("ALTER TABLE t CREATE TAG First AS OF VERSION 5"),
        Statement::AlterTable { action: AlterAction::SetRef { name, snapshot: Some(_), .. }, .. }
            if name == "First"
    ));
    assert!(matches!(
        statement("CREATE TABLE t USING iceberg PARTITIONED BY (bucket(4, id)) AS SELECT 1 id"),
        Statement::CreateTable(it) if it.asks_for_iceberg && it.iceberg.is_ok() && it.query.is_some()
    ));
    assert!(matches!(statement("EXPLAIN VACUUM t"), Statement::Explain(..)));
    assert!(matches!(statement("COMMIT"), Statement::Transaction(_)));
}

#[test]
fn sparks_clauses_stand_beside_the_tree_and_leave_no_mark_in_it() {
    let merge =
        tree("MERGE WITH SCHEMA EVOLUTION INTO t USING s ON a = b WHEN MATCHED THEN DELETE");
    assert!(merge.evolves_schema && merge.write().is_some());

    let insert = tree("INSERT INTO t REPLACE WHERE day = 1 SELECT * FROM s");
    assert_eq!(insert.replace_where.unwrap().to_string(), "day = 1");
    assert_eq!(insert.statement.to_string(), "INSERT INTO t SELECT * FROM s");

    let query = tree("SELECT * FROM t VERSION AS OF 'audit' a, t FOR TIMESTAMP AS OF now() b");
    let values = Vec::from_iter(query.versions.iter().map(|it| it.value.statement.to_string()));
    assert_eq!(values, ["SELECT 'audit'", "SELECT now()"]);
    assert_eq!(query.statement.to_string(), "SELECT * FROM t a, t b");
}

#[test]
fn an_explained_write_is_not_a_write() {
    let explained = tree("EXPLAIN DELETE FROM t");
    assert!(explained.write().is_none() && explained.explained_write().is_some());
}

#[test]
fn parameters_are_found_wherever_they_stand() {
    let cases = [
        ("UPDATE t SET a = ? WHERE b = ? AND c = '?'", vec!["$1", "$2"]),
        (
            "MERGE INTO t USING s ON a = :on WHEN MATCHED THEN UPDATE SET a = $new",
            vec!["$new", ":on"],
        ),
        ("SELECT * FROM t VERSION AS OF $1", vec!["$1"]),
        ("CALL system.f(table => :name)", vec![":name"]),
        ("SET iceberg.batch_id = ?", vec!["$1"]),
    ];
    for (sql, names) in cases {
        assert_eq!(Vec::from_iter(parsed(sql).parameters), names, "{sql}");
    }
}

#[test]
fn layout_and_comments_do_not_change_the_fingerprint() {
    let of = |sql| parsed(sql).fingerprint;
    assert!(of("DELETE FROM t WHERE a=1") == of("DELETE -- one\n FROM t WHERE a = 1;"));
    assert!(of("DELETE FROM t WHERE a=1") != of("DELETE FROM t WHERE a=2"));
}

#[test]
fn a_refusal_names_its_cause() {
    let cases = [
        ("-- nothing", "there is no statement"),
        ("SELECT 1; SELECT 2", "expected one statement"),
        ("DELETE FROM t WHERE a = 1 b", "found: b"),
        ("VACUUM t NOW", "found: NOW"),
        ("SELECT * FROM t a VERSION AS OF 1", "before any alias"),
        ("CREATE OR REPLACE TABLE t VERSION AS OF 'b' AS SELECT 1", "CREATE TABLE with AS OF"),
        ("CREATE OR REPLACE TABLE t VERSION AS OF 'b' (a INT)", "CREATE TABLE with AS OF"),
        ("OPTIMIZE t VERSION AS OF 'b' WHERE a = 1", "OPTIMIZE with AS OF"),
        ("SELECT 1 |> EXCEPT ALL (SELECT 1)", "requires DISTINCT"),
        ("EXPLAIN ANALYZE VACUUM t", "EXPLAIN ANALYZE of"),
        ("EXPLAIN ANALYZE DROP TABLE t", "EXPLAIN ANALYZE of"),
    ];
    for (sql, cause) in cases {
        assert!(error(sql).contains(cause), "{sql}: {}", error(sql));
    }
}

#[test]
fn what_datafusion_would_ignore_is_refused() {
    let cases = [
        ("SELECT TOP 1 a FROM t", "TOP"),
        ("SELECT a FROM t CLUSTER BY a", "CLUSTER BY"),
        ("SELECT a FROM t DISTRIBUTE BY a", "DISTRIBUTE BY"),
        ("SELECT a FROM t SORT BY a", "SORT BY"),
        ("SELECT a INTO x FROM t UNION ALL SELECT 1", "INTO in a set operation"),
        ("SELECT round(2)(1.25)", "two lists of arguments"),
        ("SELECT TRIM('xy', 'x', 'y')", "more than two arguments"),
        ("SELECT a LIKE '%' ESCAPE '%'", "ESCAPE"),
        ("SELECT sum(a) OVER (RANGE INTERVAL '1' DAY TO HOUR PRECEDING)", "INTERVAL with TO"),
        ("SELECT a FROM t WINDOW w AS (RANGE INTERVAL '1' DAY(2) PRECEDING)", "a precision"),
        ("SELECT * FROM (SELECT 1.7) q (x INT)", "types for its columns"),
        ("WITH c (x INT) AS (SELECT 1.7) SELECT 1", "types for its columns"),
        ("SELECT * FROM LATERAL range(1, 3) WITH ORDINALITY", "ORDINALITY"),
        ("SELECT * FROM LATERAL range(stop => 5, start => 2)", "named arguments"),
        ("SELECT * FROM range(1, 3, SETTINGS x = 1)", "SETTINGS"),
        ("SELECT * FROM range.a(1, 3)", "a qualified name"),
        ("SELECT * FROM t |> AGGREGATE sum(a) GROUP BY 2", "a position"),
        ("SELECT * FROM t |> AGGREGATE sum(a) GROUP BY b DESC", "DESC"),
        ("SELECT * FROM t |> ORDER BY (1)", "a position in parentheses"),
        ("SELECT DISTINCT ON (a) a, b FROM t |> ORDER BY a", "DISTINCT ON"),
        ("SELECT * FROM t |> FULL JOIN u USING (a)", "USING or NATURAL"),
        ("SELECT * FROM t |> EXTEND sum(a) OVER w", "a named window"),
        ("SELECT * FROM t |> SELECT * REPLACE (1 AS a)", "REPLACE"),
    ];
    for (sql, cause) in cases {
        let message = error(sql);
        assert!(message.contains(cause) && message.contains("not supported"), "{sql}: {message}");
    }
}

#[test]
fn what_datafusion_would_ignore_is_refused_in_other_dialects() {
    let cases = [
        ("bigquery", "SELECT AS VALUE 1", "AS VALUE"),
        ("redshift", "SELECT * FROM t AS a AT i", "an alias with AT"),
        ("hive", "WITH c AS (SELECT 1 x) FROM t SELECT * FROM c", "a CTE with FROM"),
        ("snowflake", "SELECT count(SELECT a FROM t)", "a query in place of its arguments"),
    ];
    for (dialect, sql, cause) in cases {
        let mut options = ConfigOptions::default();
        options.sql_parser.dialect = dialect.parse().unwrap();
        let message =
            parse(sql, &HashMap::new(), &options).map(|it| it.statement).unwrap_err().to_string();
        assert!(message.contains(cause), "{sql}: {message}");
    }
}

#[test]
fn the_table_of_an_insert_may_start_with_local() {
    for sql in ["INSERT INTO local.a.t SELECT 1", "INSERT OVERWRITE local SELECT 1"] {
        assert_eq!(tree(sql).statement.to_string(), sql);
    }
}

#[test]
fn a_syntax_error_does_not_quote_a_secret() {
    let message = error("ALTER TABLE t UNSET TBLPROPERTIES ('password' 'hunter2')");
    assert!(message.contains("found: '***'"), "{message}");
}

#[test]
fn only_a_semicolon_in_code_ends_a_statement() {
    let statements = [
        r#"a ';''' ";" `;`"#,
        "b -- ;'\n",
        "c /* ; /* ;\n */ ; */",
        r"d E'\';' date'\'",
        "e $$;$$ $$$$",
        "f $é$;$$\n;$b$;$é$",
        "g a$b$ a@$c$ a$$ $1",
        "/* ;\n /* ; */\n /* ;\n ; */ ;\n /* /*\n */\n ; */ ;\n*/ i /*! +1 */",
        "j E'a\\\n\\';\n' \"\n;\"\"\n\"",
        "h 'one\n;two\nthree'\n",
    ];
    let script = statements.join(";") + ";; -- nothing more";
    for parts in [vec![script.as_str()], script.split_inclusive('\n').collect()] {
        let mut splitter = ScriptSplitter::default();
        let found = parts.iter().flat_map(|part| splitter.push(part)).map(|it| it.text);
        assert_eq!(Vec::from_iter(found), statements);
        assert_eq!(splitter.finish(), None);
    }
}

#[test]
fn a_statement_knows_where_it_stands_in_its_script() {
    let found = ScriptSplitter::default().push("é; -- note\n\n  b;");
    assert_eq!((found[1].start, found[1].first_line), ((0, 2), Some(2)));
}

#[test]
fn a_string_or_a_comment_that_is_left_open_is_a_statement() {
    for script in ["SELECT 'a;\n", "/* a;\n"] {
        let mut splitter = ScriptSplitter::default();
        assert!(splitter.push(script).is_empty() && !splitter.is_empty());
        assert_eq!(splitter.finish().unwrap().text, script);
    }
}

#[test]
fn a_long_string_or_comment_is_not_tokenized_again_for_each_line() {
    let bodies = [("'", "it''s; a\n"), ("$$", "echo $x;\n"), ("/*", "a / b; /* c */ /* d\n*/\n")];
    for (start, lines) in bodies {
        let mut splitter = ScriptSplitter::default();
        assert!(splitter.push(&format!("{start}\n{}", lines.repeat(100))).is_empty());
        assert_eq!(splitter.open, [format!("{start}\n")]);
    }
}

#[test]
fn the_lines_after_a_bad_token_stay_in_its_statement() {
    let script = "SELECT a._1, ._x\nDELETE FROM t";
    let found = ScriptSplitter::default().push(&format!("{script};"));
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it.text)), [script]);
}
