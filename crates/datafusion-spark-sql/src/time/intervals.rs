//! Intervals as literals and casts read and write them.

use std::fmt::Write;

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::Result;

use super::text::{digits, eat, fraction, write_fraction};
use super::{DAY, HOUR, MINUTE, SECOND};
use crate::error::{overflow, refused};
use crate::numbers::trimmed;
use crate::types::{Span, Type, Unit};

/// A value of the type that Spark calls just `interval`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Calendar {
    pub(crate) months: i64,
    pub(crate) days: i64,
    pub(crate) micros: i64,
}

impl Calendar {
    pub(crate) fn of(value: IntervalMonthDayNano) -> Self {
        Self {
            months: value.months.into(),
            days: value.days.into(),
            micros: value.nanoseconds / 1000,
        }
    }

    /// A value of a year-month or a day-time interval. Whole days of the latter count as days.
    pub(crate) fn of_duration(count: i64, of: &Type) -> Self {
        match of {
            Type::Months(_) => Self { months: count, ..Self::default() },
            _ => Self { months: 0, days: count / DAY, micros: count % DAY },
        }
    }

    pub(crate) fn stored(self) -> Result<IntervalMonthDayNano> {
        let narrow = |count: i64| i32::try_from(count).map_err(|_| overflow(Type::Interval));
        let (months, days) = (narrow(self.months)?, narrow(self.days)?);
        match self.micros.checked_mul(1000) {
            Some(nanos) => Ok(IntervalMonthDayNano::new(months, days, nanos)),
            None => refused("an interval of more than 292 years in hours, minutes and seconds"),
        }
    }

    /// Reads pairs of a number and a unit, as in `1 day -2.5 seconds`. Also returns the largest and
    /// the smallest unit.
    pub(crate) fn parse(text: &str) -> Option<(Self, Unit, Unit)> {
        let text = trimmed(text).to_ascii_lowercase();
        let mut words = text.strip_prefix("interval ").unwrap_or(&text).split_ascii_whitespace();
        let (mut all, mut units) = (Self::default(), Vec::new());
        while let Some(first) = words.next() {
            let mut number = match first.strip_prefix(['+', '-']) {
                Some("") => words.next()?,
                unsigned => unsigned.unwrap_or(first),
            };
            let whole = if number.starts_with('.') { 0 } else { digits(&mut number, 1..=19)? };
            let has_point = eat(&mut number, '.');
            let micros = Some(number.len()).filter(|it| *it <= 9).map(|_| fraction(&mut number))?;
            let name = words.next().filter(|_| number.is_empty())?;
            let (unit, length) = match name.strip_suffix('s').unwrap_or(name) {
                "week" => (Unit::Day, 7),
                "day" => (Unit::Day, 1),
                "millisecond" => (Unit::Second, 1000),
                "microsecond" => (Unit::Second, 1),
                _ => Unit::named(name).map(|unit| (unit, unit.length()))?,
            };
            let amount = whole.checked_mul(length)?.checked_add(micros)?;
            let amount = Some(amount).filter(|_| !has_point || length == SECOND)?;
            let part = match unit {
                Unit::Year | Unit::Month => &mut all.months,
                Unit::Day => &mut all.days,
                _ => &mut all.micros,
            };
            *part = part.checked_add(if first.starts_with('-') { -amount } else { amount })?;
            units.push(unit);
        }
        let fits = Type::Int.holds(all.months) && Type::Int.holds(all.days);
        Some((all, *units.iter().min()?, *units.iter().max()?)).filter(|_| fits)
    }

    /// The days and the microseconds together.
    pub(crate) fn duration(self) -> Option<i64> {
        self.days.checked_mul(DAY)?.checked_add(self.micros)
    }

    pub(crate) fn write(self, out: &mut String) {
        let Self { months, days, micros } = self;
        let start = out.len();
        let counts = [months / 12, months % 12, days, micros / HOUR, micros % HOUR / MINUTE];
        for (count, unit) in counts.into_iter().zip(Unit::Year.through(Unit::Minute)) {
            if count != 0 {
                let _ = write!(out, "{count} {}s ", unit.name());
            }
        }
        let rest = micros % MINUTE;
        if rest != 0 || out.len() == start {
            let _ = write!(out, "{}{}", if rest < 0 { "-" } else { "" }, rest.abs() / SECOND);
            write_fraction(out, rest.abs() % SECOND);
            out.push_str(" seconds ");
        }
        out.pop();
    }
}

/// The fields of an interval type, where an operation depends on them.
pub(crate) fn known(span: Span) -> Result<(Unit, Unit)> {
    span.map_or_else(
        || {
            refused(
                "this use of an interval whose fields are unknown, without a CAST that names them,",
            )
        },
        Ok,
    )
}

/// What stands before a field that is not the first, and the number that the field stays below.
fn separator(unit: Unit) -> (char, i64) {
    match unit {
        Unit::Year | Unit::Month => ('-', 12),
        Unit::Day | Unit::Hour => (' ', 24),
        Unit::Minute | Unit::Second => (':', 60),
    }
}

/// Reads the fields from `first` to `last`, as in `-1 12:30`, as months or microseconds.
pub(crate) fn parse_fields(text: &str, first: Unit, last: Unit) -> Option<i64> {
    let text = &mut trimmed(text);
    let is_negative = !eat(text, '+') && eat(text, '-');
    let mut total = 0_i128;
    for unit in first.through(last) {
        let (mark, limit) = separator(unit);
        let widths = if unit == first || unit == Unit::Month { 1..=18 } else { 1..=2 };
        let count = (unit == first || eat(text, mark)).then(|| digits(text, widths))??;
        let count = Some(count).filter(|count| unit == first || *count < limit)?;
        total += i128::from(count) * i128::from(unit.length());
    }
    if last == Unit::Second && eat(text, '.') {
        total += i128::from((1..=9).contains(&text.len()).then(|| fraction(text))?);
    }
    let (total, of) = (if is_negative { -total } else { total }, Type::interval(first, last)?);
    i64::try_from(total).ok().filter(|total| text.is_empty() && of.holds(*total))
}

/// Reads what a cast takes: the fields alone, or a whole literal with those same fields.
pub(crate) fn parse_cast(text: &str, first: Unit, last: Unit) -> Option<i64> {
    let text = trimmed(text).to_ascii_lowercase();
    let Some(literal) = text.strip_prefix("interval ") else {
        return parse_fields(&text, first, last);
    };
    let (sign, rest) = literal.split_once('\'')?;
    let (fields, units) = rest.split_once('\'')?;
    let units = Vec::from_iter(["interval"].into_iter().chain(units.split_ascii_whitespace()));
    let value = parse_fields(fields, first, last).filter(|_| fields == trimmed(fields))?;
    match sign.trim_start() {
        _ if units.join(" ") != Type::interval(first, last)?.to_string() => None,
        "" | "+" => Some(value),
        "-" => value.checked_neg(),
        _ => None,
    }
}

/// Writes a literal, such as `INTERVAL '1 02:03' DAY TO MINUTE`.
pub(crate) fn write_literal(out: &mut String, value: i64, first: Unit, last: Unit) {
    out.push_str(if value < 0 { "INTERVAL '-" } else { "INTERVAL '" });
    let mut rest = value.unsigned_abs();
    for unit in first.through(last) {
        out.extend((unit != first).then(|| separator(unit).0));
        let (length, width) = (unit.length().unsigned_abs(), if unit > Unit::Day { 2 } else { 1 });
        let _ = write!(out, "{:0width$}", rest / length);
        rest %= length;
    }
    if last == Unit::Second {
        write_fraction(out, rest as i64);
    }
    let _ = write!(out, "' {}", first.name().to_uppercase());
    if first != last {
        let _ = write!(out, " TO {}", last.name().to_uppercase());
    }
}
