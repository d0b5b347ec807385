//! The options by which CSV and JSON are read. Their names are Spark's, where Spark has them.

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion_spark_sql::TimePattern;
use encoding_rs::{Encoding, UTF_8};

use super::Envelopes;
use crate::error::unsupported;

#[derive(Clone, Debug, Default)]
pub(crate) struct TextOptions {
    pub(super) is_json: bool,
    /// Whether Spark's defaults apply, as they do wherever a statement names the format.
    pub(super) is_sparks: bool,
    /// The declared schema.
    pub(super) columns: Option<Fields>,
    pub(super) header: Option<bool>,
    pub(super) skipped_lines: usize,
    pub(super) delimiter: Option<u8>,
    /// `Some(None)` turns quoting off.
    pub(super) quote: Option<Option<u8>>,
    pub(super) escape: Option<Option<u8>>,
    pub(super) null: Option<String>,
    /// `None` for UTF-8.
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) has_decimal_comma: bool,
    pub(super) date_format: Option<Arc<TimePattern>>,
    pub(super) timestamp_format: Option<Arc<TimePattern>>,
    pub(super) infers_schema: Option<bool>,
    /// Set if the JSON is Debezium's change events.
    pub(super) envelopes: Option<Arc<Envelopes>>,
}

impl TextOptions {
    pub(crate) fn new(is_json: bool, is_sparks: bool, columns: Option<Fields>) -> Self {
        Self { is_json, is_sparks, columns, ..Self::default() }
    }

    pub(crate) fn of_debezium(keys: Vec<String>) -> Self {
        Self { envelopes: Some(Envelopes::new(keys).into()), ..Self::new(true, false, None) }
    }

    /// No error shows a value, which may be a secret.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let takes = |what: &str| plan_datafusion_err!("the option {key} takes {what}");
        let flag = || value.to_lowercase().parse::<bool>().map_err(|_| takes("true or false"));
        let character = || match value.as_bytes() {
            [] => Ok(None),
            br"\t" => Ok(Some(b'\t')),
            [only] if !b"\r\n".contains(only) => Ok(Some(*only)),
            _ => Err(takes("one ASCII character")),
        };
        match (key.to_lowercase().as_str(), self.is_json) {
            ("header", false) => self.header = Some(flag()?),
            ("skiprows", false) => {
                self.skipped_lines = value.parse().map_err(|_| takes("a number of lines"))?;
            }
            ("sep" | "delimiter", false) => {
                self.delimiter = Some(character()?.ok_or_else(|| takes("one ASCII character"))?);
            }
            ("quote", false) => self.quote = Some(character()?),
            ("escape", false) => self.escape = Some(character()?),
            ("nullvalue", false) => self.null = Some(value.to_owned()).filter(|it| !it.is_empty()),
            ("decimalseparator", false) if [",", "."].contains(&value) => {
                self.has_decimal_comma = value == ",";
            }
            ("decimalseparator", false) => return Err(takes("',' or '.'")),
            ("encoding" | "charset", _) => {
                let found = Encoding::for_label_no_replacement(value.as_bytes());
                let found = found.ok_or_else(|| takes("a name such as windows-1252"))?;
                self.encoding = Some(found).filter(|it| *it != UTF_8);
            }
            ("dateformat", _) => self.date_format = Some(TimePattern::new(value)?.into()),
            ("timestampformat", _) => self.timestamp_format = Some(TimePattern::new(value)?.into()),
            ("inferschema", _) => self.infers_schema = Some(flag()?),
            // A record may always span lines, and a bad one is always an error.
            ("multiline", _) => drop(flag()?),
            ("mode", _) if value.eq_ignore_ascii_case("failfast") => {}
            ("mode", _) => {
                return unsupported("a mode other than FAILFAST, which would hide errors,");
            }
            (_, is_json) => {
                let format = if is_json { "JSON" } else { "CSV" };
                return unsupported(format!("the option {key} for {format}"));
            }
        }
        if self.delimiter.is_some_and(|it| Some(it) == self.quote.unwrap_or(Some(b'"'))) {
            return plan_err!("the delimiter must differ from the quote");
        }
        Ok(())
    }

    /// Whether a column that goes nowhere gets its type from its values. If not, it is text.
    pub(super) fn infers_types(&self) -> bool {
        self.infers_schema.unwrap_or(self.is_json || !self.is_sparks)
    }

    /// A number with a decimal point. A point that it had becomes a comma, which no number has.
    pub(super) fn with_point(text: &str) -> String {
        let swapped = |it| match it {
            ',' => '.',
            '.' => ',',
            other => other,
        };
        text.chars().map(swapped).collect()
    }
}
