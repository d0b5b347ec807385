//! Turns the text of one statement into a [`Statement`].
//!
//! Parsing is pure: it depends on the text and the parser's options, and never on a session, a
//! catalog or a value. As `DFParser` wraps sqlparser, this wraps `DFParser`: it reads the syntax
//! that Spark has for Iceberg, and leaves the rest to DataFusion.
//!
//! Every clause that is parsed is either honoured or refused by name, never silently ignored.

mod aggregate_calls;
mod alter;
mod apply_changes;
mod column_names;
mod create_table;
mod file_views;
mod limits;
mod names;
mod pieces;
mod pipes;
mod procedures;
mod quirks;
mod refusals;
mod script;
mod secrets;
mod settings;
mod spark;
mod spark_refusals;
mod spark_settings;
mod statement;
#[cfg(test)]
mod tests;
mod time_travel;
mod tokens;
mod transactions;
mod tree;
mod types;
mod visit;
mod words;
mod writes;

use std::collections::{BTreeSet, HashMap};

pub(super) use column_names::{ColumnNames, alias_of};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::sql::parser::{ExplainStatement, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
pub(super) use file_views::FileView;
use iceberg_txn::alter::SortTerm;
pub(super) use limits::with_stack_for;
pub(super) use names::{TableMention, normalized};
pub use script::{ScriptSplitter, ScriptStatement};
pub(super) use secrets::Secrets;
pub(super) use spark::JobStatement;
pub(super) use statement::{AlterAction, Argument, CreateTable, Explain, SettingValue, Statement};
pub(super) use time_travel::VersionKind;
use tokens::{Grammar, starts_with};
pub(super) use tree::{Tree, select_from};
pub(super) use visit::{Flow, flow, has_expr, walk};
use words::eat;
pub(super) use writes::sets_all_columns;

use crate::error::unsupported;
use crate::session::{Fingerprint, Piece};

type Tokens = Vec<TokenWithSpan>;

pub(super) struct Parsed {
    pub(super) statement: Statement,
    /// The names of the statement's placeholders, such as `$1` or `:day`.
    pub(super) parameters: BTreeSet<String>,
    /// A hash of the tokens, so that whitespace and comments make no difference.
    pub(super) fingerprint: Fingerprint,
    pub(super) secrets: Secrets,
}

pub(super) fn parse(
    sql: &str,
    pieces: &HashMap<String, Piece>,
    options: &ConfigOptions,
) -> Result<Parsed> {
    let grammar = Grammar::new(options)?;
    let tokens = pieces::insert(&grammar, one_statement(grammar.tokenize(sql)?)?, pieces)?;
    let fingerprint = Fingerprint::of(tokens.iter().map(|it| &it.token));
    let secrets = Secrets::of(&tokens)?;
    let parse = |tokens| {
        if grammar.is_sparks() { sparks(&grammar, tokens) } else { explained(&grammar, tokens) }
    };
    let parsed = checked(&grammar, tokens, parse, Statement::trees_mut);
    let (statement, mut parameters) = parsed.map_err(|error| secrets.hide(error))?;
    statement.refuse_version_of_target()?;
    if let Statement::Set { value: SettingValue::Parameter(name), .. } = &statement {
        parameters.insert(name.clone());
    }
    Ok(Parsed { statement, parameters, fingerprint, secrets })
}

/// Removes the `AS OF` clauses, runs `parse`, and [checks](Tree::check) each of the `trees` in its
/// result. Also returns the names of the placeholders.
fn checked<T>(
    grammar: &Grammar,
    tokens: Tokens,
    parse: impl FnOnce(Tokens) -> Result<T>,
    trees: impl FnOnce(&mut T) -> Vec<&mut Tree>,
) -> Result<(T, BTreeSet<String>)> {
    let (tokens, mut versions) = time_travel::lift(grammar, tokens)?;
    let (mut parsed, mut parameters) = (parse(tokens)?, BTreeSet::new());
    for tree in trees(&mut parsed) {
        tree.check(grammar, &mut versions, &mut parameters)?;
    }
    if !versions.is_empty() {
        return plan_err!("AS OF must follow the name of a table, before any alias");
    }
    Ok((parsed, parameters))
}

/// Drops the semicolons, and fails unless there is exactly one statement.
fn one_statement(mut tokens: Tokens) -> Result<Tokens> {
    let statements = tokens.split(|it| it.token == Token::SemiColon).filter(|it| !it.is_empty());
    match statements.count() {
        0 => plan_err!("there is no statement"),
        1 => {
            tokens.retain(|it| it.token != Token::SemiColon);
            Ok(tokens)
        }
        count => plan_err!("expected one statement, not {count}"),
    }
}

/// Parses a statement of Spark's dialect, and refuses by name the syntax that is not built.
fn sparks(grammar: &Grammar, tokens: Tokens) -> Result<Statement> {
    spark_refusals::check_statement(&tokens)?;
    explained(grammar, tokens.clone()).or_else(|error| match error.find_root() {
        DataFusionError::SQL(cause, _) => {
            spark_refusals::check_clauses(&tokens, cause).and(Err(error))
        }
        _ => Err(error),
    })
}

/// Parses a statement, with or without EXPLAIN before it.
fn explained(grammar: &Grammar, tokens: Tokens) -> Result<Statement> {
    if !starts_with(&tokens, &["EXPLAIN"]) {
        return statement(grammar, tokens);
    }
    let mut parser = grammar.parser(tokens)?;
    parser.parser.advance_token();
    let analyze = parser.parser.parse_keyword(Keyword::ANALYZE);
    let verbose = parser.parser.parse_keyword(Keyword::VERBOSE);
    let format = parser.parse_explain_format()?;
    Ok(match statement(grammar, tokens::remaining(parser.parser))? {
        Statement::Tree(mut tree) if !tree.is_catalog_change() && tree.changes.is_none() => {
            let statement = Box::new(tree.statement);
            tree.statement = DataFusionStatement::Explain(ExplainStatement {
                analyze,
                verbose,
                format,
                statement,
            });
            Statement::Tree(tree)
        }
        // Whoever asks how a DROP or a VACUUM would go does not expect it to happen.
        _ if analyze => {
            return unsupported(
                "EXPLAIN ANALYZE of anything but a query, INSERT, MERGE, UPDATE or DELETE",
            );
        }
        command => Statement::Explain(Explain { analyze, verbose, format }, Box::new(command)),
    })
}

fn statement(grammar: &Grammar, tokens: Tokens) -> Result<Statement> {
    let tokens = if grammar.is_sparks() { spark::respell(tokens) } else { tokens };
    let starts = |words: &[&str]| starts_with(&tokens, words);
    if transactions::is_control(&tokens) {
        grammar
            .read(tokens, |parser| transactions::parse(grammar, parser))
            .map(Statement::Transaction)
    } else if grammar.is_sparks()
        && let Some(job) = spark::parse(grammar, &tokens)?
    {
        Ok(job)
    } else if let Some(setting) = settings::parse(grammar, &tokens)? {
        Ok(setting)
    } else if create_table::is_create_table(&tokens) {
        create_table::parse(grammar, tokens).map(|create| Statement::CreateTable(Box::new(create)))
    } else if let Some(view) = file_views::parse(grammar, &tokens)? {
        Ok(Statement::FileView(view))
    } else if starts(&["ALTER"]) {
        grammar.read(tokens, |parser| alter::parse(grammar, parser))
    } else if starts(&["CALL"]) || starts(&["OPTIMIZE"]) || starts(&["VACUUM"]) {
        grammar.read(tokens, procedures::parse)
    } else if starts(&["SHOW", "TBLPROPERTIES"]) {
        grammar.read(tokens, |parser| {
            eat(parser, &["SHOW", "TBLPROPERTIES"]);
            Ok(Statement::ShowProperties(parser.parse_object_name(false)?))
        })
    } else {
        writes::parse(grammar, tokens).map(Statement::Tree)
    }
}

/// Parses the `table` argument of a procedure.
pub(super) fn table_name(text: &str, options: &ConfigOptions) -> Result<ObjectName> {
    let grammar = Grammar::new(options)?;
    grammar.read(grammar.tokenize(text)?, |parser| Ok(parser.parse_object_name(false)?))
}

/// Parses the `sort_order` argument of a procedure.
pub(super) fn sort_order(text: &str, options: &ConfigOptions) -> Result<Vec<SortTerm>> {
    let grammar = Grammar::new(options)?;
    grammar.read(grammar.tokenize(text)?, |parser| words::list(parser, words::sort_term))
}

/// Parses the `where` argument of a procedure, as a [condition](Tree::condition) on `table`.
///
/// As in Spark's examples, a word in double quotes is a string, unless `is_column` accepts it.
pub(super) fn condition(
    table: &ObjectName,
    text: &str,
    is_column: impl Fn(&str) -> bool,
    options: &ConfigOptions,
) -> Result<(Tree, BTreeSet<String>)> {
    let grammar = Grammar::new(options)?;
    let (mut tokens, mut follows_period) = (grammar.tokenize(text)?, false);
    for TokenWithSpan { token, .. } in &mut tokens {
        if let Token::Word(word) = token
            && word.quote_style == Some('"')
            && !follows_period
            && !is_column(&word.value)
        {
            *token = Token::SingleQuotedString(word.value.clone());
        }
        follows_period = *token == Token::Period;
    }
    let read = |parser: &mut Parser| Tree::condition(table.clone(), parser.parse_expr()?);
    checked(&grammar, tokens, |tokens| grammar.read(tokens, read), |tree| vec![tree])
}
