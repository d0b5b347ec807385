//! Turns the writes that the parser lacks into those that it has.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{self, keywords, starts_with};
use super::words::{dotted, eat, end, expression, list};

/// `REPLACE WHERE` reaches the binder as the value of a partition column of this name.
pub(super) const ROW_FILTER: &str = "\0where";

/// Returns whether the statement is a MERGE WITH SCHEMA EVOLUTION.
pub(super) fn writes(state: &SessionState, tokens: &mut Vec<TokenWithSpan>) -> Result<bool> {
    let is_prefix =
        |token| ["EXPLAIN", "ANALYZE", "VERBOSE"].iter().any(|it| starts_with(token, &[it]));
    let start = tokens.chunks(1).take_while(|token| is_prefix(token)).count();
    if starts_with(&tokens[start..], &["TRUNCATE"]) {
        truncate(state, tokens, start)?;
    }
    if let Some(at) = find(tokens, &["INSERT", "INTO"]).or(find(tokens, &["INSERT", "OVERWRITE"])) {
        insert(state, tokens, at + 2)?;
    }
    let evolution = find(tokens, &["MERGE", "WITH", "SCHEMA", "EVOLUTION"]);
    Ok(evolution.map(|at| tokens.drain(at + 1..at + 4)).is_some())
}

fn find(tokens: &[TokenWithSpan], words: &[&str]) -> Option<usize> {
    (0..tokens.len()).find(|at| starts_with(&tokens[*at..], words))
}

fn truncate(state: &SessionState, tokens: &mut Vec<TokenWithSpan>, start: usize) -> Result<()> {
    let name = tokens::read(state, &tokens[start..], |parser| {
        let _ = eat(parser, &["TRUNCATE", "TABLE"]) || eat(parser, &["TRUNCATE"]);
        let name = parser.index();
        dotted(parser)?;
        end(parser).map(|()| name)
    })?;
    tokens.splice(start..start + name, keywords(&["DELETE", "FROM"]));
    Ok(())
}

/// `name` is where the table's name starts, or the word TABLE before it.
fn insert(state: &SessionState, tokens: &mut Vec<TokenWithSpan>, name: usize) -> Result<()> {
    let mut at = name + 1 + usize::from(starts_with(&tokens[name..], &["TABLE"]));
    while tokens.get(at).is_some_and(|it| it.token == Token::Period) {
        at += 2;
    }
    let rest = tokens.get(at..).unwrap_or_default();
    if starts_with(rest, &["REPLACE", "WHERE"]) {
        let length = tokens::read(state, &rest[2..], expression)?.end;
        let close = [Token::RParen, Token::RParen].map(TokenWithSpan::wrap);
        let column = Token::make_word(ROW_FILTER, Some('"'));
        let open =
            [Token::make_keyword("PARTITION"), Token::LParen, column, Token::Eq, Token::LParen];
        tokens.splice(at + 2 + length..at + 2 + length, close);
        tokens.splice(at..at + 2, open.map(TokenWithSpan::wrap));
    } else if starts_with(rest, &["PARTITION"]) {
        // The parser wants the columns first.
        let (partition, columns) = tokens::read(state, &rest[1..], |parser| {
            list(parser, expression)?;
            let start = parser.index();
            let is_query = |it: &TokenWithSpan| {
                ["SELECT", "VALUES", "WITH"]
                    .iter()
                    .any(|word| starts_with(std::slice::from_ref(it), &[word]))
            };
            let has_columns = parser.peek_token().token == Token::LParen
                && !is_query(&parser.peek_nth_token(1))
                && list(parser, dotted).is_ok();
            Ok((1 + start, if has_columns { parser.index() - start } else { 0 }))
        })?;
        tokens[at..at + partition + columns].rotate_right(columns);
    }
    Ok(())
}
