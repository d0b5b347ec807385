//! Puts the names and expressions of [`Bindings`](crate::Bindings) in place of their parameters.
//!
//! This works on tokens, so a name needs no escaping, and a quote or a comment in an expression
//! ends with that expression.

use std::collections::HashMap;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::tokens::Grammar;
use super::{Tokens, limits};
use crate::session::Piece;

pub(super) fn insert(
    grammar: &Grammar,
    tokens: Tokens,
    pieces: &HashMap<String, Piece>,
) -> Result<Tokens> {
    if pieces.is_empty() {
        return Ok(tokens);
    }
    // `AS OF` finds its table by the span, so each new token gets a line of its own after the text.
    let mut line = tokens.last().map_or(0, |last| last.span.end.line);
    let mut place = |token| {
        line += 1;
        TokenWithSpan::new(token, Span::new(Location::new(line, 1), Location::new(line, 2)))
    };
    let (mut all, mut rest) = (Tokens::new(), &tokens[..]);
    while let [first, after @ ..] = rest {
        let piece = match (&first.token, after.first().map(|it| &it.token)) {
            (Token::Colon, Some(Token::Word(word))) if word.quote_style.is_none() => {
                pieces.get(&word.value)
            }
            _ => None,
        };
        match piece {
            Some(Piece::Name(parts)) => all.extend(name(parts)?.into_iter().map(&mut place)),
            Some(Piece::Expression(sql)) => {
                all.extend(expression(grammar, sql)?.into_iter().map(&mut place));
            }
            None => all.push(first.clone()),
        }
        rest = &after[usize::from(piece.is_some())..];
    }
    limits::check_tokens(&all).map(|()| all)
}

fn name(parts: &[String]) -> Result<Vec<Token>> {
    if parts.is_empty() || parts.iter().any(String::is_empty) {
        return plan_err!("a name cannot be empty");
    }
    let words = parts.iter().flat_map(|part| [Token::Period, Token::make_word(part, Some('`'))]);
    Ok(words.skip(1).collect())
}

fn expression(grammar: &Grammar, sql: &str) -> Result<Vec<Token>> {
    let tokens = grammar.tokenize(sql)?;
    // The parser does not know `AS OF`, which a subquery may have.
    let (plain, _) = super::time_travel::lift(grammar, tokens.clone())?;
    grammar.read(plain, |parser| Ok(parser.parse_expr()?))?;
    let tokens = Vec::from_iter(tokens.into_iter().map(|it| it.token));
    // In brackets, DEFAULT would be no keyword, and `x = s.x` would not evolve a schema.
    let is_path = tokens.iter().enumerate().all(|(at, token)| match token {
        Token::Word(_) => at % 2 == 0,
        other => at % 2 == 1 && *other == Token::Period,
    });
    Ok(if is_path { tokens } else { [vec![Token::LParen], tokens, vec![Token::RParen]].concat() })
}
