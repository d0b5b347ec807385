//! The arguments of a CALL, by position or by name.

use std::collections::HashMap;
use std::str::FromStr;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion_spark_sql::{Zone, cast_array};

use super::Procedure;
use crate::error::unsupported;
use crate::session::{SqlDialect, time_zone};

pub(crate) struct Arguments {
    pub(super) procedure: &'static Procedure,
    /// The arguments that are not NULL, by name. A value is one scalar, or the items of
    /// `array(...)` or `map(...)`.
    given: Vec<(String, Vec<ScalarValue>)>,
}

impl Arguments {
    /// Matches positional and named arguments to the parameters of `procedure`.
    pub(crate) fn new(
        procedure: &'static Procedure,
        arguments: Vec<(Option<String>, Vec<ScalarValue>)>,
    ) -> Result<Self> {
        let (all, called) = ([&["table"], procedure.parameters].concat(), procedure.name);
        let positional = arguments.iter().take_while(|(name, _)| name.is_none()).count();
        let mut given: Vec<(String, Vec<ScalarValue>)> = Vec::new();
        for (index, (name, values)) in arguments.into_iter().enumerate() {
            let name = match (name, all.get(index)) {
                (Some(name), _) => name,
                (None, Some(name)) if index < positional => (*name).to_owned(),
                _ => return plan_err!("{called} has no place for its argument {}", index + 1),
            };
            if !all.contains(&name.as_str()) || given.iter().any(|(earlier, _)| *earlier == name) {
                return plan_err!("{called} takes {}, each once, not {name}", all.join(", "));
            }
            if procedure.unsupported.contains(&name.as_str())
                && values.iter().any(|it| !it.is_null())
            {
                return unsupported(format!("the argument {name} of {called}"));
            }
            given.push((name, values));
        }
        given.retain(|(_, values)| !matches!(&values[..], [only] if only.is_null()));
        Ok(Self { procedure, given })
    }

    fn values(&self, name: &str) -> &[ScalarValue] {
        let found = self.given.iter().find(|(given, _)| given == name);
        found.map_or(&[], |(_, values)| values)
    }

    fn invalid(&self, name: &str) -> DataFusionError {
        plan_datafusion_err!("invalid value for the argument {name} of {}", self.procedure.name)
    }

    pub(crate) fn list<T: FromStr>(&self, name: &str) -> Result<Vec<T>> {
        let parse =
            |value: &ScalarValue| value.to_string().parse().ok().filter(|_| !value.is_null());
        self.values(name).iter().map(|it| parse(it).ok_or_else(|| self.invalid(name))).collect()
    }

    pub(crate) fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let mut values = self.list(name)?;
        if values.len() > 1 { Err(self.invalid(name)) } else { Ok(values.pop()) }
    }

    pub(crate) fn required<T>(&self, name: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| {
            plan_datafusion_err!("{} needs the argument {name}", self.procedure.name)
        })
    }

    pub(crate) fn need<T: FromStr>(&self, name: &str) -> Result<T> {
        self.required(name, self.get(name)?)
    }

    /// A timestamp argument, in milliseconds since the epoch. A bare number is refused, because it
    /// could mean seconds or milliseconds.
    pub(crate) fn time(&self, name: &str, options: &ConfigOptions) -> Result<Option<i64>> {
        match self.values(name) {
            [] => Ok(None),
            [time] if !time.data_type().is_numeric() => millis(options, time).map(Some),
            _ => Err(self.invalid(name)),
        }
    }

    pub(crate) fn map(&self, name: &str) -> Result<HashMap<String, String>> {
        let items: Vec<String> = self.list(name)?;
        let (pairs, []) = items.as_chunks::<2>() else { return Err(self.invalid(name)) };
        Ok(pairs.iter().cloned().map(<(String, String)>::from).collect())
    }
}

/// Converts `time` to milliseconds since the epoch. As in Spark, a number counts seconds.
pub(crate) fn millis(options: &ConfigOptions, time: &ScalarValue) -> Result<i64> {
    let zone = Some(time_zone(options).into());
    let micros = match time.data_type() {
        of if of.is_numeric() => match time.cast_to(&DataType::Float64)? {
            ScalarValue::Float64(seconds) => seconds.map(|seconds| (seconds * 1e6).round() as i64),
            _ => None,
        },
        of if of.is_string() && SqlDialect::of(options) == SqlDialect::Spark => {
            let instant = DataType::Timestamp(TimeUnit::Microsecond, zone);
            let cast = cast_array(&time.to_array()?, &instant, Zone::of(options)?).transpose()?;
            cast.and_then(|it| it.as_primitive::<TimestampMicrosecondType>().iter().next()?)
        }
        DataType::Date32 => {
            return millis(
                options,
                &time.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, None))?,
            );
        }
        _ => match time.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone))? {
            ScalarValue::TimestampMicrosecond(micros, _) => micros,
            _ => None,
        },
    };
    micros.map_or_else(|| plan_err!("{time} is not a time"), |micros| Ok(micros.div_euclid(1000)))
}
