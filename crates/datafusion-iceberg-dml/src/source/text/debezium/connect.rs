//! Kafka Connect's schemas, and the values that only a schema explains: decimals, dates and times.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, NaiveTime};
use datafusion::arrow::array::{ArrayRef, BinaryArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit, i256};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use jiter::Peek;
use serde_json::Value as Json;

use super::{member, object, write_name};
use crate::source::text::json::{invalid, parser};

const MAX_SCALE: i32 = 1000;
const NANOS: i64 = 1_000_000_000;

/// What a value of a schema means.
#[derive(Debug)]
pub(super) enum Logical {
    /// What its JSON says. Has its type, if that is known.
    Plain(Option<DataType>),
    /// The unscaled value, in Base64. Has the precision, if that is known, and the scale.
    Decimal(Option<u8>, i32),
    /// A struct of a scale and such a value.
    VariableDecimal,
    Days,
    /// These two have the ticks in a second.
    Time(i64),
    Timestamp(i64),
    List(Box<Logical>),
    /// The members, and for each name its index among them.
    Struct(Vec<(String, Logical)>, HashMap<String, usize>),
}

impl Default for Logical {
    fn default() -> Self {
        Self::Plain(None)
    }
}

impl Logical {
    /// The row within the `schema` of an envelope, which may be empty.
    pub(super) fn of_row(schema: &[u8]) -> Result<Self> {
        if schema.is_empty() {
            return Ok(Self::default());
        }
        let schema: Json = serde_json::from_slice(schema)
            .map_err(|error| exec_datafusion_err!("has an invalid schema: {error}"))?;
        let fields = schema["fields"].as_array().into_iter().flatten();
        fields.into_iter().find(|it| it["field"] == "after").map_or(Ok(Self::default()), Self::of)
    }

    fn of(schema: &Json) -> Result<Self> {
        let name = schema["name"].as_str().unwrap_or_default();
        let name = ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."]
            .into_iter()
            .find_map(|prefix| name.strip_prefix(prefix));
        let parameter = |key: &str| schema["parameters"][key].as_str();
        let plain = |of| Self::Plain(Some(of));
        Ok(match (name.unwrap_or_default(), schema["type"].as_str().unwrap_or_default()) {
            ("Decimal", _) => match parameter("scale").and_then(|it| it.parse().ok()) {
                Some(scale) => {
                    let precision = parameter("connect.decimal.precision");
                    Self::Decimal(precision.and_then(|it| it.parse().ok()), scale)
                }
                None => return exec_err!("has a decimal without a scale in its schema"),
            },
            ("VariableScaleDecimal", _) => Self::VariableDecimal,
            ("Date", _) => Self::Days,
            ("Time", _) => Self::Time(1_000),
            ("MicroTime", _) => Self::Time(1_000_000),
            ("NanoTime", _) => Self::Time(NANOS),
            ("Timestamp", _) => Self::Timestamp(1_000),
            ("MicroTimestamp", _) => Self::Timestamp(1_000_000),
            ("NanoTimestamp", _) => Self::Timestamp(NANOS),
            ("ZonedTimestamp", _) => {
                plain(DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())))
            }
            (_, "int8" | "int16" | "int32") => plain(DataType::Int32),
            (_, "int64") => plain(DataType::Int64),
            (_, "float" | "float32") => plain(DataType::Float32),
            (_, "double" | "float64") => plain(DataType::Float64),
            (_, "boolean") => plain(DataType::Boolean),
            (_, "string") => plain(DataType::Utf8),
            (_, "bytes") => plain(DataType::Binary),
            (_, "array") => Self::List(Self::of(&schema["items"])?.into()),
            (_, "struct") => {
                let name = |it: &Json| it["field"].as_str().unwrap_or_default().to_owned();
                let fields = schema["fields"].as_array().into_iter().flatten();
                let members =
                    fields.map(|it| Ok((name(it), Self::of(it)?))).collect::<Result<Vec<_>>>()?;
                let indexes = members.iter().map(|(name, _)| name.clone()).zip(0..).collect();
                Self::Struct(members, indexes)
            }
            _ => Self::default(),
        })
    }

    pub(super) fn member(&self, name: &str) -> &Self {
        match self {
            Self::Struct(members, indexes) if let Some(at) = indexes.get(name) => &members[*at].1,
            _ => &Self::Plain(None),
        }
    }

    pub(super) fn columns(&self) -> Vec<(String, Option<DataType>)> {
        let Self::Struct(members, _) = self else { return Vec::new() };
        members.iter().map(|(name, of)| (name.clone(), of.data_type())).collect()
    }

    fn data_type(&self) -> Option<DataType> {
        let unit =
            |ticks| if ticks == NANOS { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        Some(match self {
            Self::Plain(of) => of.clone()?,
            Self::Decimal(precision, scale @ 0..=38) => DataType::Decimal128(
                precision.unwrap_or(38).clamp((*scale as u8).max(1), 38),
                *scale as i8,
            ),
            Self::Decimal(..) | Self::VariableDecimal => return None,
            Self::Days => DataType::Date32,
            Self::Time(ticks) => DataType::Time64(unit(*ticks)),
            Self::Timestamp(ticks) => DataType::Timestamp(unit(*ticks), None),
            Self::List(element) => DataType::new_list(element.data_type()?, true),
            Self::Struct(..) => {
                let fields =
                    self.columns().into_iter().map(|(name, of)| Some(Field::new(name, of?, true)));
                DataType::Struct(fields.collect::<Option<_>>()?)
            }
        })
    }

    /// Appends `value` as JSON that needs no schema, on one line.
    pub(super) fn write(&self, value: &[u8], json: &mut Vec<u8>) -> Result<()> {
        let mut parser = parser(value);
        let text = match (self, parser.peek().map_err(invalid)?) {
            (Self::Decimal(_, scale), Peek::String) => {
                decimal(parser.known_str().map_err(invalid)?, *scale)?
            }
            (Self::VariableDecimal, Peek::Object) => {
                let parts = object(value)?.unwrap_or_default();
                let scale = member(&parts, "scale").map(integer).transpose()?;
                let (Some(scale), Some(value)) = (scale, member(&parts, "value")) else {
                    return exec_err!("a decimal without its scale or its value");
                };
                return Self::Decimal(None, scale.try_into().unwrap_or(i32::MAX))
                    .write(value, json);
            }
            (Self::Days | Self::Time(_) | Self::Timestamp(_), peek) if peek.is_num() => {
                let ticks = integer(value)?;
                let out_of_range =
                    || exec_datafusion_err!("the date or time {ticks}, which is out of range");
                format!("\"{}\"", self.time(ticks).ok_or_else(out_of_range)?)
            }
            (Self::List(element), Peek::Array) => {
                json.push(b'[');
                let mut next = parser.known_array().map_err(invalid)?;
                while let Some(peek) = next {
                    let start = parser.current_index();
                    parser.known_skip(peek).map_err(invalid)?;
                    element.write(parser.slice_to_current(start), json)?;
                    next = parser.array_step().map_err(invalid)?;
                    json.extend(next.map(|_| b','));
                }
                "]".into()
            }
            (Self::Struct(..), Peek::Object) => {
                json.push(b'{');
                for (nth, (name, value)) in object(value)?.into_iter().flatten().enumerate() {
                    json.extend((nth > 0).then_some(b','));
                    write_name(&name, json);
                    self.member(&name).write(value, json)?;
                }
                "}".into()
            }
            _ => {
                // No string has a line ending, so this changes only the space between tokens.
                json.extend(value.iter().map(|it| if b"\r\n".contains(it) { b' ' } else { *it }));
                return Ok(());
            }
        };
        json.extend_from_slice(text.as_bytes());
        Ok(())
    }

    fn time(&self, ticks: i64) -> Option<String> {
        let split =
            |per: i64| (ticks.div_euclid(per), (ticks.rem_euclid(per) * (NANOS / per)) as u32);
        Some(match self {
            Self::Time(per) => {
                let (seconds, nanos) = split(*per);
                NaiveTime::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanos)?
                    .to_string()
            }
            Self::Timestamp(per) => {
                let (seconds, nanos) = split(*per);
                DateTime::from_timestamp(seconds, nanos)?.naive_utc().to_string()
            }
            _ => DateTime::from_timestamp(ticks.checked_mul(86_400)?, 0)?.date_naive().to_string(),
        })
    }
}

fn integer(json: &[u8]) -> Result<i64> {
    let text = String::from_utf8_lossy(json);
    text.parse().map_err(|_| exec_datafusion_err!("{text} where a whole number belongs"))
}

/// Spells out a decimal, given its unscaled value as big-endian two's complement in Base64.
fn decimal(encoded: &str, scale: i32) -> Result<String> {
    let bytes = BASE64_STANDARD.decode(encoded).ok().filter(|it| (1..=32).contains(&it.len()));
    let Some(bytes) = bytes.filter(|_| (-MAX_SCALE..=MAX_SCALE).contains(&scale)) else {
        return exec_err!("a decimal that is no Base64, or has too many digits");
    };
    let mut wide = [if bytes[0] >= 0x80 { 0xff } else { 0 }; 32];
    wide[32 - bytes.len()..].copy_from_slice(&bytes);
    let unscaled = i256::from_be_bytes(wide).to_string();
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let Ok(scale @ 1..) = usize::try_from(scale) else {
        let zeros = if digits == "0" { 0 } else { scale.unsigned_abs() as usize };
        return Ok(unscaled + &"0".repeat(zeros));
    };
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    Ok(format!("{sign}{whole}.{fraction}"))
}

/// Connect writes bytes in Base64.
pub(in crate::source::text) fn decode_bytes(texts: &StringArray) -> Result<ArrayRef> {
    let decoded = texts.iter().map(|text| text.map(|it| BASE64_STANDARD.decode(it)).transpose());
    let decoded = decoded.collect::<Result<BinaryArray, _>>();
    Ok(Arc::new(decoded.map_err(|_| exec_datafusion_err!("it takes bytes in Base64"))?))
}

/// Whether `texts` are dates as an event without a schema has them: the days since 1970.
pub(in crate::source::text) fn has_epoch_days(texts: &StringArray) -> bool {
    texts.iter().flatten().all(|it| it.parse::<i32>().is_ok())
}
