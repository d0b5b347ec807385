//! Names the syntax of Spark's that is not built, which the parser would only call an error.

use datafusion::common::Result;
use datafusion::sql::sqlparser::parser::ParserError;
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

/// The statement's first word, a run of tokens at which parsing fails, and what to call those. `_`
/// is any token, and `'` any string.
const CLAUSES: [(&str, &str, &str); 20] = [
    ("_", "IDENTIFIER (", "IDENTIFIER(...)"),
    ("_", "GROUPING SETS", "nested GROUPING SETS"),
    ("_", "* EXCEPT ( _ .", "EXCEPT of a qualified name or a struct's member"),
    ("_", "( * EXCEPT", "* EXCEPT as an argument"),
    ("_", ") USING '", "SELECT TRANSFORM"),
    ("FROM", "INSERT _", "a statement that starts with FROM and goes on with INSERT"),
    ("ALTER", "RECOVER PARTITIONS", "RECOVER PARTITIONS"),
    ("ALTER", "CHANGE COLUMN _ _", "Hive's form of CHANGE COLUMN, rather than ALTER COLUMN,"),
    ("ALTER", "REPLACE COLUMNS", "REPLACE COLUMNS"),
    ("ALTER", "SET LOCATION", "SET LOCATION"),
    ("ALTER", "ADD CONSTRAINT", "ADD CONSTRAINT"),
    ("CREATE", "WITH DBPROPERTIES", "a namespace with properties"),
    ("CREATE", "WITH PROPERTIES", "a namespace with properties"),
    ("CREATE", "COMMENT '", "a namespace with a comment or a location"),
    ("CREATE", "LOCATION '", "a namespace with a comment or a location"),
    ("DESCRIBE", "DESCRIBE QUERY _", "DESCRIBE QUERY"),
    ("DESCRIBE", "DESCRIBE FUNCTION _", "DESCRIBE FUNCTION"),
    ("DESCRIBE", "DESCRIBE NAMESPACE _", "DESCRIBE NAMESPACE"),
    ("EXPLAIN", "EXPLAIN EXTENDED", "EXPLAIN EXTENDED"),
    ("EXPLAIN", "EXPLAIN FORMATTED", "EXPLAIN FORMATTED"),
];

pub(super) fn check_statement(tokens: &[TokenWithSpan]) -> Result<()> {
    let is_first = |words: &&str| starts_with(tokens, &Vec::from_iter(words.split(' ')));
    STATEMENTS.split(", ").find(is_first).map_or(Ok(()), unsupported)
}

/// Gives a refusal in place of the syntax `error`, if that points at one of the clauses.
pub(super) fn check_clauses(tokens: &[TokenWithSpan], error: &ParserError) -> Result<()> {
    let message = error.to_string();
    let is_blamed = |token: &TokenWithSpan| message.ends_with(&token.span.start.to_string());
    let Some(blamed) = tokens.iter().position(is_blamed) else { return Ok(()) };
    let is_part = |(token, part): (&TokenWithSpan, &str)| match &token.token {
        _ if part == "_" => true,
        Token::Word(_) => starts_with(std::slice::from_ref(token), &[part]),
        Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => part == "'",
        other => other.to_string() == part,
    };
    let is_there = |(first, run, _): &&(&str, &str, &str)| {
        let length = run.split(' ').count();
        let around =
            &tokens[(blamed + 1).saturating_sub(length)..tokens.len().min(blamed + length)];
        is_part((&tokens[0], first))
            && around.windows(length).any(|it| it.iter().zip(run.split(' ')).all(is_part))
    };
    CLAUSES.iter().find(is_there).map_or(Ok(()), |it| unsupported(it.2))
}
