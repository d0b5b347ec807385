//! Prints an error, and points at its place in the statement.

use std::error::Error;
use std::fmt;
use std::io::{self, Write};

use datafusion::common::{DataFusionError, SchemaError};
use datafusion_iceberg_dml::ScriptStatement;
use log::{Level, Log, Metadata, Record};
use unicode_width::UnicodeWidthStr;

use crate::complete::KEYWORDS;
use crate::{BoxError, requests, secrets};

/// How many characters of a long line are shown on each side of the error's position.
const CONTEXT: usize = 36;

const LIMIT: &str = "--memory-limit (-m)";

/// A line and a column, both counted from 0. Columns count characters.
type Place = (usize, usize);

/// The error of one statement.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) cause: BoxError,
    pub(crate) statement: ScriptStatement,
    /// The path of the statement's script, if it came from a file.
    pub(crate) origin: Option<String>,
}

impl Error for Failure {}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (message, place) = take_place(describe(self.cause.as_ref(), LIMIT));
        let ScriptStatement { text, start, first_line, .. } = &self.statement;
        let is_syntax = place.is_some() || message.ends_with("found: EOF");
        let end = || text.trim_end().lines().map(|it| it.chars().count()).enumerate().last();
        let place = place.or_else(|| self.span()).or_else(|| end().filter(|_| is_syntax));
        let found = place.and_then(|(line, column)| Some((line, column, text.lines().nth(line)?)));
        let origin = self.origin.as_ref().map(|path| format!("{path}, ")).unwrap_or_default();
        f.write_str(&message)?;
        let Some((line, column, sql)) = found else {
            return match first_line.filter(|_| self.origin.is_some()) {
                Some(line) => write!(f, "\n --> {origin}line {}", line + 1),
                None => Ok(()),
            };
        };
        let characters = Vec::from_iter(sql.chars().map(|c| if c.is_control() { ' ' } else { c }));
        let (before, after) = characters.split_at(column.min(characters.len()));
        let word = String::from_iter(after.iter().take_while(|c| is_in_name(**c)));
        if let Some(keyword) = near_keyword(&word).filter(|_| is_syntax) {
            write!(f, ". Did you mean {keyword}?")?;
        }
        let indent = if line == 0 { start.1 } else { 0 };
        write!(f, "\n --> {origin}line {}, column {}", start.0 + line + 1, indent + column + 1)?;
        if secrets::may_be_in(text) {
            return Ok(());
        }
        let shown = before.len().min(CONTEXT.max((2 * CONTEXT).saturating_sub(after.len())));
        let before = String::from_iter(&before[before.len() - shown..]);
        let after = String::from_iter(after.iter().take(2 * CONTEXT - shown));
        let marks = "^".repeat(word.width().clamp(1, CONTEXT));
        write!(f, "\n  {before}{after}\n  {}{marks}", " ".repeat(before.width()))
    }
}

impl Failure {
    fn span(&self) -> Option<Place> {
        let error = self.cause.downcast_ref::<DataFusionError>()?;
        let start = error.iter().next()?.diagnostic()?.span?.start;
        Some((start.line.checked_sub(1)? as usize, start.column.checked_sub(1)? as usize))
    }
}

/// Splits the parser's position off `message`. It is relative to the statement, so the caller
/// converts it to a position in the script.
fn take_place(message: String) -> (String, Option<Place>) {
    let found = message.rsplit_once(" at Line: ").and_then(|(start, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        let number = |text: &str| text.parse::<usize>().ok()?.checked_sub(1);
        Some((start.to_owned(), Some((number(line)?, number(column)?))))
    });
    found.unwrap_or((message, None))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || "_.".contains(character)
}

fn near_keyword(word: &str) -> Option<&'static str> {
    let scored = KEYWORDS.iter().map(|it| (strsim::osa_distance(it, &word.to_uppercase()), *it));
    scored.min().filter(|(distance, _)| *distance == 1 && word.len() > 3).map(|(_, it)| it)
}

/// The message of `error`, without DataFusion's wrappers. `limit` is how a user sets the memory
/// limit.
pub fn describe(error: &(dyn Error + 'static), limit: &str) -> String {
    match error.downcast_ref::<DataFusionError>().map(DataFusionError::find_root) {
        Some(DataFusionError::External(cause)) => cause.to_string(),
        Some(DataFusionError::NotImplemented(message)) if message.contains("not supported") => {
            message.clone()
        }
        Some(root @ (DataFusionError::Execution(_) | DataFusionError::Plan(_))) => {
            root.message().into_owned()
        }
        Some(DataFusionError::SQL(cause, _)) => {
            cause.to_string().trim_start_matches("sql parser error: ").to_owned()
        }
        Some(DataFusionError::SchemaError(cause, _)) => describe_column(cause),
        Some(DataFusionError::ResourcesExhausted(message)) if message.contains("allocate") => {
            format!("out of memory: raise {limit}. {message}")
        }
        _ => error.to_string(),
    }
}

/// Describes an unknown column, and suggests the closest name. DataFusion's own suggestion is the
/// first name that is half similar, qualifier included, which is often wrong.
fn describe_column(error: &SchemaError) -> String {
    let SchemaError::FieldNotFound { field, valid_fields } = error else {
        return error.to_string();
    };
    let (wanted, lower) = (field.flat_name(), field.name.to_lowercase());
    let scored = valid_fields.iter().map(|known| {
        let distance = strsim::osa_distance(&lower, &known.name.to_lowercase());
        (distance, known.relation != field.relation, known)
    });
    let spell = |known: &datafusion::common::Column| match field.relation {
        Some(_) => known.quoted_flat_name(),
        None => datafusion::common::utils::quote_identifier(&known.name).into_owned(),
    };
    match scored.min().filter(|(distance, ..)| *distance <= (lower.len() + 1) / 3) {
        Some((.., known)) => format!("No field named {wanted}. Did you mean {}?", spell(known)),
        None if valid_fields.is_empty() => format!("No field named {wanted}"),
        None => {
            let known = Vec::from_iter(valid_fields.iter().map(spell)).join(", ");
            format!("No field named {wanted}. There are {known}")
        }
    }
}

pub(crate) fn report(error: &(dyn Error + 'static)) {
    // With standard error closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "error: {}", describe(error, LIMIT));
}

/// Prints the warnings of our own crates, such as about files that maintenance did not delete.
pub(crate) struct Warnings;

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let is_ours = |name: &&str| metadata.target().starts_with(name);
        metadata.target() == requests::TARGET
            || (metadata.level() <= Level::Warn
                && ["iceberg_txn", "datafusion_iceberg_dml"].iter().any(is_ours))
    }

    fn log(&self, record: &Record) {
        if record.target() == requests::TARGET {
            requests::note(record.args().to_string());
        } else if self.enabled(record.metadata()) {
            let _ = writeln!(io::stderr(), "warning: {}", record.args());
        }
    }

    fn flush(&self) {}
}
