//! Parses `APPLY CHANGES`.
//!
//! Its target and source are those of a MERGE, and are stored as one that has no WHEN clause. So
//! they are resolved like any other write's.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Merge, Statement, Value,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::{Grammar, starts_with};
use super::words::{eat, expect, expected, list};
use super::{Tokens, Tree};
use crate::plan::builder::{ChangeClauses, Chosen};

pub(super) fn parse(grammar: &Grammar, mut tokens: Tokens) -> Result<Tree> {
    // The clauses are split off first, since `KEYS (id)` would pass for an alias of the source.
    let mut depth = 0;
    let keys = tokens.windows(2).position(|pair| {
        depth +=
            i32::from(pair[0].token == Token::LParen) - i32::from(pair[0].token == Token::RParen);
        depth == 0 && starts_with(pair, &["KEYS"]) && pair[1].token == Token::LParen
    });
    let Some(keys) = keys else {
        return plan_err!("APPLY CHANGES needs KEYS (column, ...) after its source");
    };
    let clauses = grammar.read(tokens.split_off(keys), clauses)?;
    grammar.read(tokens, |parser| {
        expect(parser, &["APPLY", "CHANGES"])?;
        let evolves_schema = eat(parser, &["WITH", "SCHEMA", "EVOLUTION"]);
        expect(parser, &["INTO"])?;
        let table = parser.parse_table_factor()?;
        expect(parser, &["FROM"])?;
        let merge = Merge {
            merge_token: AttachedToken::empty(),
            optimizer_hints: Vec::new(),
            into: true,
            table,
            source: parser.parse_table_factor()?,
            on: Box::new(Expr::value(Value::Boolean(true))),
            clauses: Vec::new(),
            output: None,
        };
        let changes = Some(Box::new(clauses));
        Ok(Tree { evolves_schema, changes, ..Tree::of(Statement::Merge(merge)) })
    })
}

fn clauses(parser: &mut Parser) -> Result<ChangeClauses<Expr>> {
    expect(parser, &["KEYS"])?;
    let keys = list(parser, name)?;
    let ignores_nulls = eat(parser, &["IGNORE", "NULL", "UPDATES"]);
    let mut condition =
        |word| eat(parser, &["APPLY", "AS", word, "WHEN"]).then(|| parser.parse_expr()).transpose();
    let (deletes, truncates) = (condition("DELETE")?, condition("TRUNCATE")?);
    expect(parser, &["SEQUENCE", "BY"])?;
    let sequence = parser.parse_comma_separated(Parser::parse_expr)?.into_iter().flat_map(parts);
    let columns = eat(parser, &["COLUMNS"]).then(|| chosen(parser)).transpose()?;
    let mut history = None;
    if eat(parser, &["STORED", "AS", "SCD", "TYPE"]) {
        match parser.parse_literal_uint()? {
            1 => {}
            2 => history = Some(Chosen::ALL),
            other => return plan_err!("the SCD type is 1 or 2, not {other}"),
        }
    }
    if eat(parser, &["TRACK", "HISTORY", "ON"]) && history.replace(chosen(parser)?).is_none() {
        return plan_err!("TRACK HISTORY needs STORED AS SCD TYPE 2");
    }
    let (sequence, columns) = (Vec::from_iter(sequence), columns.unwrap_or(Chosen::ALL));
    let casts = sequence.iter().filter(|it| matches!(it, Expr::Cast { .. })).cloned().collect();
    Ok(ChangeClauses { keys, ignores_nulls, deletes, truncates, sequence, casts, columns, history })
}

fn name(parser: &mut Parser) -> Result<String> {
    Ok(parser.parse_identifier()?.value)
}

fn chosen(parser: &mut Parser) -> Result<Chosen> {
    if !parser.consume_token(&Token::Mul) {
        list(parser, name).map(Chosen::Only)
    } else if !eat(parser, &["EXCEPT"]) {
        Ok(Chosen::ALL)
    } else if parser.peek_token_ref().token == Token::LParen {
        list(parser, name).map(Chosen::Except)
    } else {
        expected(parser, "a list of columns in parentheses")
    }
}

/// Takes `(a, b)` and `struct(a, b)` apart, so that the binder sees which parts are plain columns.
fn parts(sequence: Expr) -> Vec<Expr> {
    let plain = |it: &FunctionArg| match it {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(it @ Expr::Identifier(_))) => Some(it.clone()),
        _ => None,
    };
    match sequence {
        Expr::Tuple(parts) => parts,
        Expr::Struct { values, fields }
            if fields.is_empty()
                && !values.iter().any(|it| matches!(it, Expr::Named { .. }))
                && !values.is_empty() =>
        {
            values
        }
        Expr::Function(call)
            if let FunctionArguments::List(list) = &call.args
                && let Some(parts) = list.args.iter().map(plain).collect::<Option<Vec<_>>>()
                && !parts.is_empty()
                && call.name.to_string().eq_ignore_ascii_case("struct")
                && call.filter.is_none()
                && call.over.is_none() =>
        {
            parts
        }
        other => vec![other],
    }
}
