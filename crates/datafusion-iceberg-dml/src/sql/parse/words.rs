//! Parsing helpers that our own statements share: keywords, lists, durations and transforms.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use iceberg::spec::{NullOrder, SortDirection, Transform};
use iceberg_txn::alter::{SortTerm, Term};

use super::tokens::starts_with;
use crate::error::unsupported;

/// Consumes `words`, which need not be keywords, if they are next.
pub(super) fn eat(parser: &mut Parser, words: &[&str]) -> bool {
    let is_next =
        |(nth, word)| starts_with(std::slice::from_ref(parser.peek_nth_token_ref(nth)), &[word]);
    let found = words.iter().copied().enumerate().all(is_next);
    if found {
        words.iter().for_each(|_| parser.advance_token());
    }
    found
}

pub(super) fn expect(parser: &mut Parser, words: &[&str]) -> Result<()> {
    if eat(parser, words) { Ok(()) } else { expected(parser, &words.join(" ")) }
}

pub(super) fn expected<T>(parser: &Parser, what: &str) -> Result<T> {
    Ok(parser.expected(what, parser.peek_token())?)
}

pub(super) fn end(parser: &mut Parser) -> Result<()> {
    if parser.peek_token_ref().token == Token::EOF {
        Ok(())
    } else {
        expected(parser, "end of statement")
    }
}

/// Parses a comma-separated list, with or without parentheses around it.
pub(super) fn list<T>(
    parser: &mut Parser,
    mut item: impl FnMut(&mut Parser) -> Result<T>,
) -> Result<Vec<T>> {
    let is_enclosed = parser.consume_token(&Token::LParen);
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    if is_enclosed {
        parser.expect_token(&Token::RParen)?;
    }
    Ok(items)
}

pub(super) fn integer(parser: &mut Parser) -> Result<i64> {
    let sign = if parser.consume_token(&Token::Minus) { -1 } else { 1 };
    let number = i128::from(parser.parse_literal_uint()?) * sign;
    i64::try_from(number).map_err(|_| plan_datafusion_err!("{number} is too large"))
}

/// Parses a duration such as `7 DAYS` into milliseconds.
pub(super) fn duration(parser: &mut Parser) -> Result<i64> {
    let count = i64::try_from(parser.parse_literal_uint()?).unwrap_or(i64::MAX);
    for (unit, minutes) in [("DAY", 24 * 60), ("HOUR", 60), ("MINUTE", 1)] {
        if eat(parser, &[unit]) || eat(parser, &[&format!("{unit}S")]) {
            return Ok(count.saturating_mul(minutes * 60_000));
        }
    }
    expected(parser, "DAYS, HOURS or MINUTES")
}

pub(super) fn parts(parser: &mut Parser) -> Result<Vec<String>> {
    let mut parts = vec![parser.parse_identifier()?.value];
    while parser.consume_token(&Token::Period) {
        parts.push(parser.parse_identifier()?.value);
    }
    Ok(parts)
}

pub(super) fn dotted(parser: &mut Parser) -> Result<String> {
    Ok(parts(parser)?.join("."))
}

pub(super) fn sort_term(parser: &mut Parser) -> Result<SortTerm> {
    let term = term(parser)?;
    let descends = !eat(parser, &["ASC"]) && eat(parser, &["DESC"]);
    let nulls_first =
        eat(parser, &["NULLS", "FIRST"]) || (!eat(parser, &["NULLS", "LAST"]) && !descends);
    Ok(SortTerm(
        term,
        if descends { SortDirection::Descending } else { SortDirection::Ascending },
        if nulls_first { NullOrder::First } else { NullOrder::Last },
    ))
}

pub(super) fn property(parser: &mut Parser) -> Result<(String, String)> {
    let key = dotted(parser)?;
    let _ = parser.consume_token(&Token::Eq);
    match parser.next_token().token {
        Token::SingleQuotedString(value)
        | Token::DoubleQuotedString(value)
        | Token::Number(value, _) => Ok((key, value)),
        Token::Word(word) => Ok((key, word.value)),
        _ => plan_err!("{key} needs a value"),
    }
}

/// Parses a column, or a partition transform of one such as `bucket(16, id)`.
pub(super) fn term(parser: &mut Parser) -> Result<Term> {
    let name = dotted(parser)?;
    if !parser.consume_token(&Token::LParen) {
        return Ok(Term(Transform::Identity, name));
    }
    if name.eq_ignore_ascii_case("zorder") {
        return unsupported("zorder");
    }
    // The number may come before the column or after it.
    let (mut number, mut column) = (None, None);
    while number.is_none() || column.is_none() {
        match parser.peek_token().token {
            Token::Number(..) if number.is_none() => number = Some(parser.parse_literal_uint()?),
            _ if column.is_none() => column = Some(dotted(parser)?),
            _ => break,
        }
        if (number.is_some() && column.is_some()) || !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    parser.expect_token(&Token::RParen)?;
    let transform = match (name.to_lowercase().as_str(), number) {
        ("bucket", Some(count @ 1..=0x7fff_ffff)) => Transform::Bucket(count as u32),
        ("truncate", Some(width @ 1..=0x7fff_ffff)) => Transform::Truncate(width as u32),
        ("bucket" | "truncate", _) => {
            return plan_err!("{name} takes a positive number and a column");
        }
        ("identity", None) => Transform::Identity,
        ("year" | "years", None) => Transform::Year,
        ("month" | "months", None) => Transform::Month,
        ("day" | "days" | "date", None) => Transform::Day,
        ("hour" | "hours" | "date_hour", None) => Transform::Hour,
        _ => return unsupported(format!("the partition transform {name}, with these arguments,")),
    };
    Ok(Term(transform, column.ok_or_else(|| plan_datafusion_err!("{name} needs a column"))?))
}
