//! Spark's syntax, as a dialect of sqlparser.
//!
//! sqlparser reads statements and clauses. Each expression is read here, since Spark has its own
//! literals, types, operators and precedence. The result is still one of sqlparser's trees.

mod calls;
mod expressions;
mod primaries;
mod tokens;
pub(crate) mod types;

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
pub use tokens::{respell_values, tokenize};

type Parsed<T> = Result<T, ParserError>;

/// The dialect with which sqlparser reads the tokens that [`tokenize`] gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct SparkDialect;

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for SparkDialect {
    /// sqlparser reads raw strings, and DataFusion's own statements, only for this dialect.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    supports! {
        supports_create_view_comment_syntax,
        supports_cross_join_constraint,
        supports_cte_without_as,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_left_associative_joins_without_parens,
        supports_nested_comments,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_pipe_operator,
        supports_select_expr_star,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
    }

    /// Reads a whole expression, so that sqlparser is left no operator to apply.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        Some(expressions::parse(parser))
    }

    fn get_next_precedence(&self, _: &Parser) -> Option<Parsed<u8>> {
        Some(Ok(0))
    }
}

/// Whether `token` is one of `words`, without quotes. They are in capitals, separated by blanks.
fn is_word(token: &TokenWithSpan, words: &str) -> bool {
    matches!(&token.token, Token::Word(word)
        if word.quote_style.is_none() && words.split(' ').any(|it| it.eq_ignore_ascii_case(&word.value)))
}

/// Consumes the next token if it is one of `words`.
fn eat(parser: &mut Parser, words: &str) -> bool {
    let is_next = is_word(parser.peek_token_ref(), words);
    if is_next {
        parser.advance_token();
    }
    is_next
}

fn expect(parser: &mut Parser, word: &str) -> Parsed<()> {
    if eat(parser, word) { Ok(()) } else { parser.expected_ref(word, parser.peek_token_ref()) }
}
