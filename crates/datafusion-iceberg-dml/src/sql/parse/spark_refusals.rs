//! Names the syntax of Spark's that is not built, which the parser would only call an error.

use datafusion::common::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::starts_with;
use crate::error::unsupported;

/// The first words of statements.
const STATEMENTS: &str = "ADD ARCHIVE, ADD FILE, ADD JAR, ANALYZE, COMMENT ON, CREATE FUNCTION, \
    CREATE GLOBAL TEMP VIEW, CREATE GLOBAL TEMPORARY VIEW, CREATE MATERIALIZED VIEW, \
    CREATE OR REPLACE FUNCTION, CREATE OR REPLACE GLOBAL TEMP VIEW, \
    CREATE OR REPLACE GLOBAL TEMPORARY VIEW, CREATE OR REPLACE TEMPORARY FUNCTION, \
    CREATE TEMPORARY FUNCTION, DECLARE, DROP TEMPORARY VARIABLE, EXECUTE IMMEDIATE, LOAD DATA, \
    MSCK REPAIR, REPAIR TABLE, SET VAR, SET VARIABLE, SHOW CATALOGS, SHOW CURRENT NAMESPACE, \
    SHOW PROCEDURES, SHOW TABLE EXTENDED, SHOW VIEWS";

/// Runs of tokens that do not parse, and what to call each. `_` is any token, and `^` the start.
const CLAUSES: [(&str, &str); 21] = [
    ("IDENTIFIER (", "IDENTIFIER(...)"),
    ("GROUPING SETS ( GROUPING SETS", "nested GROUPING SETS"),
    (", GROUPING SETS (", "nested GROUPING SETS"),
    ("* EXCEPT ( _ .", "EXCEPT of a qualified name or a struct's member"),
    ("SELECT TRANSFORM (", "SELECT TRANSFORM"),
    ("^ FROM", "a statement that starts with FROM, such as an INSERT into several tables,"),
    ("RECOVER PARTITIONS", "RECOVER PARTITIONS"),
    ("CHANGE COLUMN", "Hive's form of CHANGE COLUMN, rather than ALTER COLUMN ... TYPE,"),
    ("REPLACE COLUMNS", "REPLACE COLUMNS"),
    ("SET LOCATION", "SET LOCATION"),
    ("ADD CONSTRAINT", "ADD CONSTRAINT"),
    ("WITH DBPROPERTIES", "a namespace with properties"),
    ("WITH PROPERTIES", "a namespace with properties"),
    ("^ CREATE NAMESPACE", "CREATE NAMESPACE with a comment or a location"),
    ("^ CREATE DATABASE", "CREATE DATABASE with a comment or a location"),
    ("^ CREATE SCHEMA", "CREATE SCHEMA with a comment or a location"),
    ("VIEW _ USING", "a view USING a data source, rather than AS SELECT * FROM 'path',"),
    ("^ DESCRIBE", "DESCRIBE of anything but a whole table or view"),
    ("^ DESC", "DESCRIBE of anything but a whole table or view"),
    ("^ EXPLAIN EXTENDED", "EXPLAIN EXTENDED"),
    ("^ EXPLAIN FORMATTED", "EXPLAIN FORMATTED"),
];

pub(super) fn check_statement(tokens: &[TokenWithSpan]) -> Result<()> {
    let is_first = |words: &&str| starts_with(tokens, &Vec::from_iter(words.split(' ')));
    STATEMENTS.split(", ").find(is_first).map_or(Ok(()), unsupported)
}

/// The refusal that stands in for a syntax error in `tokens`, if they have such a clause.
pub(super) fn check_clauses(tokens: &[TokenWithSpan]) -> Result<()> {
    let is_part = |(token, part): (&TokenWithSpan, &&str)| match &token.token {
        _ if *part == "_" => true,
        Token::Word(_) => starts_with(std::slice::from_ref(token), &[part]),
        other => other.to_string() == *part,
    };
    let occurs = |pattern: &str| {
        let rest = pattern.strip_prefix("^ ");
        let parts = Vec::from_iter(rest.unwrap_or(pattern).split(' '));
        let mut runs = tokens.windows(parts.len()).take(rest.map_or(usize::MAX, |_| 1));
        runs.any(|run| run.iter().zip(&parts).all(is_part))
    };
    CLAUSES.iter().find(|(pattern, _)| occurs(pattern)).map_or(Ok(()), |it| unsupported(it.1))
}
