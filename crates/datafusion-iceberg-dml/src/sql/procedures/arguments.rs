//! The arguments of a CALL, by position or by name.

use std::collections::HashMap;
use std::ops::Range;
use std::str::FromStr;

use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Subject;
use crate::error::unsupported;
use crate::sql::words::{end, expression};
use crate::sql::{constant, names, tokens};

pub(super) struct Arguments<'a> {
    pub(super) state: &'a SessionState,
    pub(super) procedure: String,
    catalog: Option<Ident>,
    /// A value is one scalar, or the items of `array(...)` or `map(...)`.
    given: Vec<(Option<String>, Vec<ScalarValue>)>,
}

impl<'a> Arguments<'a> {
    pub(super) async fn parse(state: &'a SessionState, tokens: &[TokenWithSpan]) -> Result<Self> {
        let (name, parsed) = tokens::read(state, tokens, |parser| {
            let name = parser.parse_object_name(false)?;
            let parsed = enclosed(parser, argument)?;
            end(parser).map(|()| (name, parsed))
        })?;
        let parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()));
        let (catalog, procedure) = match parts[..] {
            [system, name] if names::normalize(state, system) == "system" => (None, name),
            [catalog, system, name] if names::normalize(state, system) == "system" => {
                (Some(catalog.clone()), name)
            }
            _ => return plan_err!("a procedure is called [catalog.]system.name, not {name}"),
        };
        let mut given = Vec::new();
        for (name, items) in parsed {
            let mut values = Vec::new();
            for item in items {
                values.push(constant::evaluate(state, &tokens[item]).await?);
            }
            given.push((name, values));
        }
        Ok(Self { state, procedure: procedure.value.to_lowercase(), catalog, given })
    }

    /// Names the arguments after `parameters`, which follow `table`, and refuses `lacking` ones.
    pub(super) fn declare(&mut self, parameters: &[&str], lacking: &[&str]) -> Result<()> {
        let (all, procedure) = ([&["table"], parameters].concat(), &self.procedure);
        let mut seen: Vec<String> = Vec::new();
        let positional = self.given.iter().take_while(|(name, _)| name.is_none()).count();
        for (index, (name, values)) in self.given.iter_mut().enumerate() {
            let by_position =
                all.get(index).filter(|_| index < positional).map(|it| it.to_string());
            let Some(found) = name.clone().or(by_position) else {
                return plan_err!("{procedure} has no place for its argument {}", index + 1);
            };
            if !all.contains(&found.as_str()) || seen.contains(&found) {
                return plan_err!("{procedure} takes {}, each once, not {found}", all.join(", "));
            }
            if lacking.contains(&found.as_str()) && values.iter().any(|it| !it.is_null()) {
                return unsupported(format!("the argument {found} of {procedure}"));
            }
            *name = Some(found.clone());
            seen.push(found);
        }
        self.given.retain(|(_, values)| !matches!(&values[..], [only] if only.is_null()));
        Ok(())
    }

    fn values(&self, name: &str) -> &[ScalarValue] {
        let found = self.given.iter().find(|(given, _)| given.as_deref() == Some(name));
        found.map_or(&[], |(_, values)| values)
    }

    fn invalid(&self, name: &str) -> DataFusionError {
        plan_datafusion_err!("invalid value for the argument {name} of {}", self.procedure)
    }

    pub(super) fn list<T: FromStr>(&self, name: &str) -> Result<Vec<T>> {
        let parse =
            |value: &ScalarValue| value.to_string().parse().ok().filter(|_| !value.is_null());
        self.values(name).iter().map(|it| parse(it).ok_or_else(|| self.invalid(name))).collect()
    }

    pub(super) fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let mut values = self.list(name)?;
        if values.len() > 1 { Err(self.invalid(name)) } else { Ok(values.pop()) }
    }

    pub(super) fn required<T>(&self, name: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| plan_datafusion_err!("{} needs the argument {name}", self.procedure))
    }

    pub(super) fn need<T: FromStr>(&self, name: &str) -> Result<T> {
        self.required(name, self.get(name)?)
    }

    /// A bare number is refused: Spark's users mean milliseconds by it as often as seconds.
    pub(super) fn time(&self, name: &str) -> Result<Option<i64>> {
        match self.values(name) {
            [] => Ok(None),
            [time] if !time.data_type().is_numeric() => {
                constant::millis(self.state, time).map(Some)
            }
            _ => Err(self.invalid(name)),
        }
    }

    pub(super) fn map(&self, name: &str) -> Result<HashMap<String, String>> {
        let items: Vec<String> = self.list(name)?;
        let (pairs, []) = items.as_chunks::<2>() else { return Err(self.invalid(name)) };
        Ok(pairs.iter().cloned().map(<(String, String)>::from).collect())
    }

    /// In the procedure's catalog, unless it names its own.
    pub(super) fn table_name(&self) -> Result<ObjectName> {
        let text: String = self.need("table")?;
        let name =
            tokens::read_text(self.state, &text, |parser| Ok(parser.parse_object_name(false)?))?;
        let mut parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident().cloned()));
        let Some(catalog) = &self.catalog else { return Ok(name) };
        if parts.len() == 1 {
            let namespace = &self.state.config_options().catalog.default_schema;
            parts.insert(0, Ident::with_quote('"', namespace));
        }
        if parts.len() == 2 {
            parts.insert(0, catalog.clone());
        }
        if names::normalize(self.state, &parts[0]) != names::normalize(self.state, catalog) {
            return plan_err!("a procedure of {catalog} cannot work on {name}");
        }
        Ok(parts.into())
    }

    pub(super) async fn subject(&self) -> Result<Subject<'a>> {
        Subject::load(self.state, &self.procedure, self.table_name()?).await
    }
}

fn enclosed<T>(parser: &mut Parser, item: fn(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = Vec::new();
    while !parser.consume_token(&Token::RParen) {
        if !items.is_empty() {
            parser.expect_token(&Token::Comma)?;
        }
        items.push(item(parser)?);
    }
    Ok(items)
}

fn argument(parser: &mut Parser) -> Result<(Option<String>, Vec<Range<usize>>)> {
    let mut name = None;
    if parser.peek_nth_token(1).token == Token::RArrow {
        name = Some(parser.parse_identifier()?.value.to_lowercase());
        parser.advance_token();
    }
    let function = parser.peek_token().to_string().to_lowercase();
    if matches!(function.as_str(), "map" | "array") {
        parser.advance_token();
        return Ok((name, enclosed(parser, expression)?));
    }
    Ok((name, vec![expression(parser)?]))
}
