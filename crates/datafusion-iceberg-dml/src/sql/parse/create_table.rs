//! Parses CREATE TABLE and REPLACE TABLE.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{ObjectName, Statement};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use iceberg::spec::Transform;
use iceberg_txn::alter::Term;

use super::tokens::{Grammar, starts_with};
use super::types::TypeParser;
use super::words::{eat, expect, list, property, term};
use super::{CreateTable, Tokens, Tree};
use crate::command::create_table::{CreateMode, TableDefinition};
use crate::error::unsupported;
use crate::expr::types::distinct;

pub(super) fn is_create_table(tokens: &[TokenWithSpan]) -> bool {
    let forms: [&[&str]; 3] =
        [&["CREATE", "TABLE"], &["CREATE", "OR", "REPLACE", "TABLE"], &["REPLACE", "TABLE"]];
    forms.iter().any(|form| starts_with(tokens, form))
}

pub(super) fn parse(grammar: &Grammar, mut tokens: Tokens) -> Result<CreateTable> {
    let query = query_start(&tokens).map(|at| tokens.split_off(at)).map(|query| {
        grammar.read(query, |parser| {
            expect(parser, &["AS"])?;
            Ok(Tree::of(Statement::Query(parser.parse_query()?)))
        })
    });
    let query = query.transpose()?;
    if query.as_ref().is_some_and(|query| query.write().is_some()) {
        return plan_err!("CREATE TABLE needs a query after AS");
    }
    let mut parser = grammar.parser(tokens.clone())?.parser;
    let (_, name) = head(&mut parser)?;
    let model = self::model(&mut parser)?;
    let asks_for_iceberg = tokens.windows(2).any(|pair| starts_with(pair, &["USING", "iceberg"]));
    let datafusion = grammar.read(tokens.clone(), |parser| Ok(Tree::of(parser.parse_statement()?)));
    let iceberg = grammar.read(tokens, |parser| definition(grammar, parser)).map_err(Arc::new);
    Ok(CreateTable {
        name,
        iceberg,
        datafusion: datafusion.map_err(Arc::new),
        asks_for_iceberg,
        query,
        model,
    })
}

/// The index of the AS that introduces the query, if there is one.
fn query_start(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut depth = 0_usize;
    (1..tokens.len()).find(|at| {
        match tokens[*at].token {
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
            && starts_with(&tokens[*at..], &["AS"])
            && !starts_with(&tokens[at - 1..], &["STORED"])
    })
}

/// Parses the statement up to and including the table's name.
fn head(parser: &mut Parser) -> Result<(CreateMode, ObjectName)> {
    let creates = eat(parser, &["CREATE"]);
    let replaces = eat(parser, &["OR", "REPLACE"]) || eat(parser, &["REPLACE"]);
    expect(parser, &["TABLE"])?;
    let mode = match (creates, replaces, eat(parser, &["IF", "NOT", "EXISTS"])) {
        (_, true, true) => return plan_err!("REPLACE does not go with IF NOT EXISTS"),
        (true, true, false) => CreateMode::CreateOrReplace,
        (false, true, false) => CreateMode::Replace,
        (_, false, true) => CreateMode::CreateIfNotExists,
        (_, false, false) => CreateMode::Create,
    };
    Ok((mode, parser.parse_object_name(false)?))
}

/// Parses `LIKE table`, if that comes next.
fn model(parser: &mut Parser) -> Result<Option<ObjectName>> {
    Ok(eat(parser, &["LIKE"]).then(|| parser.parse_object_name(false)).transpose()?)
}

/// Parses the definition in Spark's syntax for Iceberg. Also returns each DEFAULT expression, with
/// the index of its column.
fn definition(
    grammar: &Grammar,
    parser: &mut Parser,
) -> Result<(TableDefinition, Vec<(usize, Tree)>)> {
    let mut table = TableDefinition { mode: head(parser)?.0, ..TableDefinition::default() };
    let mut types = TypeParser::new(grammar);
    if model(parser)?.is_none() && parser.consume_token(&Token::LParen) {
        table.columns = types.parse_fields(parser)?;
        parser.expect_token(&Token::RParen)?;
    }
    while let Token::Word(clause) = parser.peek_token().token {
        parser.advance_token();
        match clause.keyword {
            Keyword::USING => {
                let format = parser.parse_identifier()?.value;
                if !format.eq_ignore_ascii_case("iceberg") {
                    return unsupported(format!(
                        "CREATE TABLE USING {format} in an Iceberg catalog"
                    ));
                }
            }
            Keyword::PARTITIONED | Keyword::PARTITION => {
                parser.expect_keyword_is(Keyword::BY)?;
                partitioning(parser, &mut types, &mut table)?;
            }
            Keyword::TBLPROPERTIES => table.properties.extend(list(parser, property)?),
            Keyword::OPTIONS => {
                for (key, value) in list(parser, property)? {
                    if key.eq_ignore_ascii_case("path") {
                        locate(&mut table, value)?;
                    } else {
                        table.properties.insert(key, value);
                    }
                }
            }
            Keyword::COMMENT => {
                table.properties.insert("comment".into(), parser.parse_literal_string()?);
            }
            Keyword::LOCATION => locate(&mut table, parser.parse_literal_string()?)?,
            _ => return unsupported(format!("CREATE TABLE with {clause}")),
        }
    }
    Ok((table, types.defaults))
}

/// Parses what follows PARTITIONED BY: transforms of columns, or as in Hive, more columns.
fn partitioning(
    parser: &mut Parser,
    types: &mut TypeParser,
    table: &mut TableDefinition,
) -> Result<()> {
    let next = parser.peek_tokens_ref().map(|it| &it.token);
    if !matches!(next, [Token::LParen, Token::Word(_), Token::Word(_)]) {
        table.partitioning.extend(list(parser, term)?);
        return Ok(());
    }
    let column = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value;
        table.columns.push(types.parse_field(parser, &name, table.columns.len())?.into());
        table.partitioning.push(Term(Transform::Identity, name));
        Ok(())
    };
    list(parser, column)?;
    distinct(table.columns.clone()).map(drop)
}

fn locate(table: &mut TableDefinition, location: String) -> Result<()> {
    match table.location.replace(location) {
        Some(_) => plan_err!("CREATE TABLE takes one LOCATION, or one path among its OPTIONS"),
        None => Ok(()),
    }
}
