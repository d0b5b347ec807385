//! The options of the JSON and CSV functions. One that is not built is refused.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::common::{Result, ScalarValue};

use crate::error::{failure, refused};
use crate::functions::Args;
use crate::kernel::Call;
use crate::time::pattern::Pattern;
use crate::time::text::{parse_date, parse_instant, parse_timestamp};
use crate::time::{DAY, Zone};
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) struct Options {
    /// The patterns for a date, a timestamp and a timestamp without a zone.
    patterns: [Option<Pattern>; 3],
    zone: Zone,
    /// Whether a malformed record is an error, rather than NULLs.
    pub(super) fails_fast: bool,
    pub(super) writes_nulls: bool,
    pub(super) separator: u8,
}

impl Options {
    /// The argument `at` as a constant map, which is empty if the call has none.
    pub(super) fn argument(args: &Args, at: usize) -> Result<Value> {
        let of = Type::map(Text, Text);
        let map = if at < args.len() {
            args.constant(at, &of)?
        } else {
            ScalarValue::try_new_null(&of.arrow())?
        };
        Self::read(&map.to_array()?, args.zone)?;
        Ok(Value::literal(map, of))
    }

    /// The options are the last argument.
    pub(super) fn of(call: &Call) -> Result<Self> {
        Self::read(&call.args[call.args.len() - 1], call.zone)
    }

    fn read(map: &dyn Array, zone: Zone) -> Result<Self> {
        let mut all = Self {
            patterns: Default::default(),
            zone,
            fails_fast: false,
            writes_nulls: false,
            separator: b',',
        };
        let entries = map.as_map().value(0);
        for (key, value) in
            entries.column(0).as_string::<i32>().iter().zip(entries.column(1).as_string::<i32>())
        {
            let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
            match (key.to_lowercase().as_str(), value.to_lowercase().as_str()) {
                ("dateformat", _) => all.patterns[0] = Some(Pattern::new(value)?),
                ("timestampformat", _) => all.patterns[1] = Some(Pattern::new(value)?),
                ("timestampntzformat", _) => all.patterns[2] = Some(Pattern::new(value)?),
                ("timezone", _) => all.zone = value.parse()?,
                ("mode", mode @ ("permissive" | "failfast")) => all.fails_fast = mode == "failfast",
                ("ignorenullfields", flag @ ("true" | "false")) => {
                    all.writes_nulls = flag == "false"
                }
                ("sep" | "delimiter", "," | ";" | "|" | "\t") => {
                    all.separator = value.as_bytes()[0]
                }
                _ => return refused(format!("the option {key} = '{value}'")),
            }
        }
        Ok(all)
    }

    fn slot(of: &Type) -> usize {
        [Date, Timestamp].iter().position(|it| it == of).unwrap_or(2)
    }

    /// Reads a date or a timestamp of the type `of`. `None` if it is malformed.
    pub(super) fn read_time(&self, text: &str, of: &Type) -> Result<Option<i64>> {
        let Some(pattern) = &self.patterns[Self::slot(of)] else {
            if text.contains("GMT") {
                return refused("GMT within a time in JSON or CSV");
            }
            return match of {
                Date => parse_date(text),
                Timestamp => parse_instant(text, self.zone),
                _ => Ok(parse_timestamp(text)?
                    .filter(|(_, zone)| zone.is_none())
                    .map(|(local, _)| local)),
            };
        };
        let time = pattern.read(text).and_then(|(local, zone)| match (of, zone) {
            (Date, _) => Ok(local.div_euclid(DAY)),
            (Timestamp, _) => zone.unwrap_or(self.zone).instant(local),
            (_, None) => Ok(local),
            _ => Err(failure("it has a zone")),
        });
        match time {
            Err(datafusion::common::DataFusionError::Execution(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// What writes a date or a timestamp of the type `of`.
    pub(super) fn time_writer(
        &self,
        of: &Type,
    ) -> Result<impl Fn(i64, &mut String) -> Result<()> + use<'_>> {
        let slot = Self::slot(of);
        let usual = Pattern::new(
            ["yyyy-MM-dd", "yyyy-MM-dd'T'HH:mm:ss.SSSXXXXX", "yyyy-MM-dd'T'HH:mm:ss.SSS"][slot],
        )?;
        let (unit, zone) = [(DAY, Zone::UTC), (1, self.zone), (1, Zone::UTC)][slot];
        Ok(move |value: i64, out: &mut String| {
            self.patterns[slot].as_ref().unwrap_or(&usual).write(
                out,
                value.saturating_mul(unit),
                zone,
            )
        })
    }
}
