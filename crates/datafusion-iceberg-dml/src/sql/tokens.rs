//! Tokenizes a statement, and respells for the parser what only Spark's dialect has.

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::limits;
use crate::error::unsupported;

/// `UPDATE SET *` reaches the binder as an assignment to a column of this name.
pub(super) const ALL_COLUMNS: &str = "\0*";

fn dialect(state: &SessionState) -> Result<Box<dyn Dialect>> {
    let name = &state.config_options().sql_parser.dialect;
    dialect_from_str(name).ok_or_else(|| plan_datafusion_err!("unknown SQL dialect {name}"))
}

pub(super) fn tokenize(state: &SessionState, sql: &str) -> Result<Vec<TokenWithSpan>> {
    limits::check_text(sql)?;
    let dialect = dialect(state)?;
    let mut tokens = Tokenizer::new(dialect.as_ref(), sql)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    tokens.iter().try_for_each(check_comment)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if starts_with(&tokens, &["REPLACE", "INTO"]) {
        return unsupported("REPLACE INTO");
    }
    limits::check_tokens(&tokens)?;
    let mut respelled = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        if starts_with(&tokens[index..], &["THEN", "DO", "NOTHING"]) {
            return unsupported("DO NOTHING");
        }
        let follows = |words: &[&str]| {
            index.checked_sub(words.len()).is_some_and(|start| starts_with(&tokens[start..], words))
        };
        let replacement = match &token.token {
            Token::Mul if follows(&["THEN", "UPDATE", "SET"]) => vec![
                Token::make_word(ALL_COLUMNS, Some('"')),
                Token::Eq,
                Token::make_keyword("NULL"),
            ],
            Token::Mul if follows(&["THEN", "INSERT"]) => vec![Token::make_keyword("ROW")],
            _ if starts_with(&tokens[index..], &["TIMESTAMP_LTZ"]) => {
                vec![Token::make_keyword("TIMESTAMPTZ")]
            }
            // The parser takes only the types that it knows before a literal.
            _ if let Some(of) = nanosecond_literal(&tokens[index..]) => {
                let digits = Token::Number("9".into(), false);
                vec![Token::make_keyword(of), Token::LParen, digits, Token::RParen]
            }
            other => vec![other.clone()],
        };
        respelled.extend(replacement.into_iter().map(|new| TokenWithSpan::new(new, token.span)));
    }
    Ok(respelled)
}

/// The tokenizer reads on past a carriage return, so it could drop a WHERE on the next line.
fn check_comment(token: &TokenWithSpan) -> Result<()> {
    match &token.token {
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. })
            if comment.trim_end().contains('\r') =>
        {
            let line = token.span.start.line;
            plan_err!("a comment in line {line} ends with a carriage return alone: add a line feed")
        }
        _ => Ok(()),
    }
}

fn nanosecond_literal(tokens: &[TokenWithSpan]) -> Option<&'static str> {
    let Token::SingleQuotedString(_) = tokens.get(1)?.token else { return None };
    let types = [("TIMESTAMP_NS", "TIMESTAMP"), ("TIMESTAMPTZ_NS", "TIMESTAMPTZ")];
    types.into_iter().find(|(name, _)| starts_with(tokens, &[name])).map(|(_, of)| of)
}

fn parser<'a>(
    state: &SessionState,
    dialect: &'a dyn Dialect,
    tokens: Vec<TokenWithSpan>,
) -> Result<DFParser<'a>, DataFusionError> {
    // It recurses for each term of a chain of IS DISTINCT FROM, so we have limits of our own.
    let depth = state.config_options().sql_parser.recursion_limit.max(limits::PARSER_DEPTH);
    DFParserBuilder::new(tokens).with_dialect(dialect).with_recursion_limit(depth).build()
}

/// Has `read` take what it wants from the start of `tokens`.
pub(super) fn read<T>(
    state: &SessionState,
    tokens: &[TokenWithSpan],
    read: impl FnOnce(&mut Parser) -> Result<T>,
) -> Result<T> {
    let dialect = dialect(state)?;
    read(&mut parser(state, dialect.as_ref(), tokens.to_vec())?.parser)
}

/// Like [`read`], but for all of a text that is the argument of a procedure.
pub(super) fn read_text<T>(
    state: &SessionState,
    text: &str,
    item: impl FnOnce(&mut Parser) -> Result<T>,
) -> Result<T> {
    read(state, &tokenize(state, text)?, |parser| {
        let item = item(parser)?;
        parser.expect_token(&Token::EOF)?;
        Ok(item)
    })
}

pub(super) fn keywords(words: &[&str]) -> Vec<TokenWithSpan> {
    words.iter().map(|word| TokenWithSpan::wrap(Token::make_keyword(word))).collect()
}

pub(super) fn parse(state: &SessionState, tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let dialect = dialect(state)?;
    let mut statements = parser(state, dialect.as_ref(), tokens)?.parse_statements()?;
    match (statements.pop_front(), statements.len()) {
        (Some(statement), 0) => Ok(statement),
        (None, _) => plan_err!("there is no statement"),
        (_, more) => plan_err!("expected one statement, not {}", more + 1),
    }
}

/// Whether the tokens start with these unquoted words.
pub(super) fn starts_with(tokens: &[TokenWithSpan], words: &[&str]) -> bool {
    tokens.len() >= words.len()
        && tokens.iter().zip(words).all(|(token, wanted)| {
            matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
}

pub(super) fn mentions(tokens: &[TokenWithSpan], name: &str) -> bool {
    tokens.iter().any(
        |token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name)),
    )
}
