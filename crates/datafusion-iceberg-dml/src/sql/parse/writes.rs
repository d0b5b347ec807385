//! Parses the forms of MERGE, INSERT and TRUNCATE that Spark has and sqlparser lacks. All other
//! statements go to DataFusion's parser.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Expr, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr, MergeInsertKind,
    MergeUpdateExpr, SetExpr, Statement, With,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{Grammar, remaining, starts_with};
use super::words::{eat, end, expect, expected};
use super::{Tokens, Tree, apply_changes, select_from};
use crate::error::{refuse, unsupported};

/// Whether `update` is `UPDATE SET *`, which is represented by an empty list of assignments.
pub(in crate::sql) fn sets_all_columns(update: &MergeUpdateExpr) -> bool {
    update.assignments.is_empty()
}

/// Parses a query, a write, or any other statement in DataFusion's syntax.
pub(super) fn parse(grammar: &Grammar, tokens: Tokens) -> Result<Tree> {
    if starts_with(&tokens, &["TRUNCATE"]) {
        return truncate(grammar, tokens);
    } else if starts_with(&tokens, &["REPLACE", "INTO"]) {
        return unsupported("REPLACE INTO");
    }
    let mut parser = grammar.parser(tokens)?;
    let with = with_clause(&mut parser.parser)?;
    if starts_with(std::slice::from_ref(parser.parser.peek_token_ref()), &["APPLY"]) {
        let mut tree = apply_changes::parse(grammar, remaining(parser.parser))?;
        if let Some((with, statement)) = with.zip(tree.inner_mut()) {
            *statement = under(with, statement.clone())?;
        }
        return Ok(tree);
    }
    let (mut evolves_schema, mut replace_where, mut inserts_by_name) = (false, None, false);
    let statement = if eat(&mut parser.parser, &["MERGE"]) {
        evolves_schema = eat(&mut parser.parser, &["WITH", "SCHEMA", "EVOLUTION"]);
        let merge = merge(&mut parser.parser)?;
        end(&mut parser.parser).map(|()| Statement::Merge(merge))?
    } else if parser.parser.peek_keyword(Keyword::INSERT) {
        let insert;
        (insert, replace_where, inserts_by_name) = self::insert(grammar, remaining(parser.parser))?;
        insert
    } else if with.is_some() {
        let rest = parser.parser.parse_statement()?;
        end(&mut parser.parser).map(|()| rest)?
    } else {
        let other = parser.parse_statement()?;
        return end(&mut parser.parser).map(|()| Tree::new(other));
    };
    let statement = match with {
        Some(with) => under(with, statement)?,
        None => statement,
    };
    Ok(Tree { evolves_schema, inserts_by_name, replace_where, ..Tree::of(statement) })
}

fn with_clause(parser: &mut Parser) -> Result<Option<With>> {
    if !parser.parse_keyword(Keyword::WITH) {
        return Ok(None);
    }
    Ok(Some(With {
        with_token: parser.get_current_token().clone().into(),
        recursive: parser.parse_keyword(Keyword::RECURSIVE),
        cte_tables: parser.parse_comma_separated(Parser::parse_cte)?,
    }))
}

/// Attaches `with` to `statement`. sqlparser represents a write with CTEs as a query whose body is
/// the write.
fn under(with: With, statement: Statement) -> Result<Statement> {
    let body = match statement {
        Statement::Query(mut query) if query.with.is_none() => {
            query.with = Some(with);
            return Ok(Statement::Query(query));
        }
        Statement::Insert(_) => SetExpr::Insert(statement),
        Statement::Merge(_) => SetExpr::Merge(statement),
        Statement::Update(_) => SetExpr::Update(statement),
        Statement::Delete(_) => SetExpr::Delete(statement),
        _ => {
            return plan_err!(
                "WITH must be followed by one query, INSERT, MERGE, UPDATE or DELETE"
            );
        }
    };
    let mut query = select_from(None)?;
    (query.with, *query.body) = (Some(with), body);
    Ok(Statement::Query(query))
}

/// Parses TRUNCATE as a DELETE of every row.
fn truncate(grammar: &Grammar, mut tokens: Tokens) -> Result<Tree> {
    let name = if starts_with(&tokens, &["TRUNCATE", "TABLE"]) { 2 } else { 1 };
    grammar.read(tokens[name..].to_vec(), |parser| Ok(parser.parse_object_name(false)?))?;
    tokens.splice(
        ..name,
        ["DELETE", "FROM"].map(|word| TokenWithSpan::wrap(Token::make_keyword(word))),
    );
    grammar.read(tokens, |parser| Ok(Tree::of(parser.parse_statement()?)))
}

/// Parses an INSERT, and returns it with its REPLACE WHERE condition and whether it goes BY NAME.
///
/// Those clauses and PARTITION follow the table's name. They are read here and removed from the
/// tokens: sqlparser lacks the first two, and expects the last after the column list.
fn insert(grammar: &Grammar, mut tokens: Tokens) -> Result<(Statement, Option<Box<Expr>>, bool)> {
    // sqlparser drops a LOCAL before the table, though it may be the name of a catalog.
    let name = if starts_with(&tokens, &["INSERT", "OVERWRITE", "INTO"]) { 3 } else { 2 };
    if let Some(rest) = tokens.get_mut(name..)
        && starts_with(rest, &["LOCAL"])
        && !starts_with(rest, &["LOCAL", "DIRECTORY"])
        && let Token::Word(word) = &mut rest[0].token
    {
        word.keyword = Keyword::NoKeyword;
    }
    let mut parser = grammar.parser(tokens)?.parser;
    let (mut replace_where, mut partitions, mut clause) = (None, None, 0..0);
    let mut is_by_name = false;
    if eat(&mut parser, &["INSERT", "INTO"]) || eat(&mut parser, &["INSERT", "OVERWRITE"]) {
        eat(&mut parser, &["INTO"]);
        eat(&mut parser, &["TABLE"]);
        parser.parse_object_name(false)?;
        let start = parser.index();
        is_by_name = eat(&mut parser, &["BY", "NAME"]);
        if eat(&mut parser, &["REPLACE", "WHERE"]) {
            replace_where = Some(Box::new(parser.parse_expr()?));
        } else {
            partitions = parser.parse_insert_partition()?;
        }
        is_by_name = is_by_name || eat(&mut parser, &["BY", "NAME"]);
        clause = start..parser.index();
    }
    let mut tokens = parser.into_tokens();
    tokens.drain(clause);
    let mut statement = grammar.read(tokens, |parser| Ok(parser.parse_statement()?))?;
    match &mut statement {
        _ if replace_where.is_none() && partitions.is_none() => {}
        Statement::Insert(insert) if insert.partitioned.is_none() => {
            insert.partitioned = partitions
        }
        _ => {
            return plan_err!(
                "INSERT takes one PARTITION or REPLACE WHERE clause, after its table"
            );
        }
    }
    Ok((statement, replace_where, is_by_name))
}

/// Parses what follows `MERGE [WITH SCHEMA EVOLUTION]`.
fn merge(parser: &mut Parser) -> Result<Merge> {
    let into = parser.parse_keyword(Keyword::INTO);
    let table = parser.parse_table_factor()?;
    expect(parser, &["USING"])?;
    let source = parser.parse_table_factor()?;
    expect(parser, &["ON"])?;
    let (on, mut clauses) = (Box::new(parser.parse_expr()?), Vec::new());
    while parser.parse_keyword(Keyword::WHEN) {
        clauses.push(merge_clause(parser)?);
    }
    let returns = eat(parser, &["OUTPUT"]) || eat(parser, &["RETURNING"]);
    refuse("MERGE", &[(returns, "OUTPUT or RETURNING")])?;
    let (merge_token, optimizer_hints) = (AttachedToken::empty(), Vec::new());
    Ok(Merge { merge_token, optimizer_hints, into, table, source, on, clauses, output: None })
}

/// Parses what follows WHEN. The binder checks that the action is allowed in the clause.
fn merge_clause(parser: &mut Parser) -> Result<MergeClause> {
    let is_matched = !parser.parse_keyword(Keyword::NOT);
    expect(parser, &["MATCHED"])?;
    let clause_kind = if is_matched {
        MergeClauseKind::Matched
    } else if eat(parser, &["BY", "SOURCE"]) {
        MergeClauseKind::NotMatchedBySource
    } else {
        eat(parser, &["BY", "TARGET"]);
        MergeClauseKind::NotMatched
    };
    let predicate = eat(parser, &["AND"]).then(|| parser.parse_expr()).transpose()?;
    expect(parser, &["THEN"])?;
    let action = if eat(parser, &["UPDATE"]) {
        MergeAction::Update(merge_update(parser)?)
    } else if eat(parser, &["INSERT"]) {
        MergeAction::Insert(merge_insert(parser)?)
    } else if eat(parser, &["DELETE"]) {
        MergeAction::Delete { delete_token: AttachedToken::empty() }
    } else if eat(parser, &["DO", "NOTHING"]) {
        return unsupported("DO NOTHING");
    } else {
        return expected(parser, "UPDATE, DELETE or INSERT");
    };
    let has_where = eat(parser, &["WHERE"]) || eat(parser, &["DELETE", "WHERE"]);
    refuse("a MERGE clause", &[(has_where, "WHERE")])?;
    Ok(MergeClause { when_token: AttachedToken::empty(), clause_kind, predicate, action })
}

fn merge_update(parser: &mut Parser) -> Result<MergeUpdateExpr> {
    expect(parser, &["SET"])?;
    let items = parser.parse_comma_separated(|parser| {
        if parser.consume_token(&Token::Mul) {
            Ok(None)
        } else {
            parser.parse_assignment().map(Some)
        }
    })?;
    if items.len() > 1 && items.iter().any(Option::is_none) {
        return plan_err!("SET * must stand alone, in a WHEN MATCHED clause");
    }
    Ok(MergeUpdateExpr {
        update_token: AttachedToken::empty(),
        assignments: items.into_iter().flatten().collect(),
        update_predicate: None,
        delete_predicate: None,
    })
}

fn merge_insert(parser: &mut Parser) -> Result<MergeInsertExpr> {
    let columns = parser.parse_parenthesized_qualified_column_list(IsOptional::Optional, false)?;
    let kind = if parser.consume_token(&Token::Mul) || parser.parse_keyword(Keyword::ROW) {
        MergeInsertKind::Row
    } else {
        expect(parser, &["VALUES"])?;
        MergeInsertKind::Values(parser.parse_values(false, false)?)
    };
    let (insert_token, kind_token) = (AttachedToken::empty(), AttachedToken::empty());
    Ok(MergeInsertExpr { insert_token, columns, kind_token, kind, insert_predicate: None })
}
