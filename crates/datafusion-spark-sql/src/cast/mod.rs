//! CAST, as Spark does it in ANSI mode: a value that does not convert is an error.

mod from_text;
mod numeric;
pub(crate) mod to_text;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::common::{Result, internal_err};

use crate::error::{failure, refused};
use crate::kernel::nested::{compacted, list, map, member, structure};
use crate::kernel::{Binding, Call, Kernel, conform};
use crate::time::{DAY, Zone, intervals};
use crate::types::Type::{self, *};

pub(crate) static CAST: LazyLock<Kernel> = LazyLock::new(|| Kernel::new("cast", run));

/// Converts `values`, whose type is `from`.
pub(crate) fn cast(
    values: &ArrayRef,
    from: &Type,
    to: &Type,
    zone: Zone,
    is_try: bool,
) -> Result<ArrayRef> {
    let binding = Binding { takes: vec![from.clone()], returns: to.clone(), zone, is_try };
    run(&Call::new(vec![conform(values, from)?], values.len(), &binding))
}

fn run(call: &Call) -> Result<ArrayRef> {
    let (values, from, to, zone) = (&call.args[0], &call.takes[0], &call.returns, call.zone);
    let part = |values: &ArrayRef, from, to| cast(values, from, to, zone, call.is_try);
    match (from, to) {
        _ if from == to => Ok(Arc::clone(values)),
        (Null, _) => Ok(new_null_array(&to.arrow(), values.len())),
        _ if from.has_nanoseconds() && !matches!(to, Foreign(_)) => {
            cast(values, &from.nearest(), to, zone, call.is_try)
        }
        (_, Text) => to_text::cast(call),
        // Arrow would convert between an instant and a local time in UTC.
        _ if to.has_nanoseconds() && from.nearest() != to.nearest() && zone != Zone::UTC => {
            if !from.is_datetime() {
                return refused(format!("a cast of {from} to {to} in a zone other than UTC"));
            }
            let micros = to.nearest();
            cast(&part(values, from, &micros)?, &micros, to, zone, call.is_try)
        }
        (Foreign(_), _) | (_, Foreign(_)) => {
            let options = CastOptions { safe: call.is_try, ..CastOptions::default() };
            Ok(cast_with_options(values, &to.arrow(), &options)?)
        }
        (Text, _) => from_text::cast(call),
        (Array(from), Array(to)) => {
            let (shape, elements) = compacted(values)?;
            list(to, shape, &part(&elements, from, to)?)
        }
        (Map(from_key, from), Map(key, to)) => {
            let (shape, entries) = compacted(values)?;
            let keys = part(entries.as_struct().column(0), from_key, key)?;
            if keys.logical_null_count() > 0 {
                return refused("a cast of a map in which a key becomes NULL");
            }
            map(key, to, shape, &keys, &part(entries.as_struct().column(1), from, to)?)
        }
        (Struct(from), Struct(to)) => {
            let members = from.iter().zip(to).enumerate();
            let members =
                members.map(|(at, (from, to))| part(&member(values, at)?, &from.1, &to.1));
            structure(
                to,
                &members.collect::<Result<Vec<_>>>()?,
                values.nulls().cloned(),
                values.len(),
            )
        }
        (Date, Timestamp | TimestampNtz) if let Some(all) = midnights(call) => Ok(all),
        (Date, Timestamp) => call.try_map(|day| zone.start_of_day(day).map(Some)),
        (Date, TimestampNtz) => call.try_map(|day| Zone::UTC.start_of_day(day).map(Some)),
        (Timestamp, Date) => call.try_map(|instant| zone.day(instant).map(Some)),
        (TimestampNtz, Date) => call.try_map(|local| Zone::UTC.day(local).map(Some)),
        (Timestamp, TimestampNtz) => call.try_map(|instant| zone.local(instant).map(Some)),
        (TimestampNtz, Timestamp) => call.try_map(|local| zone.instant(local).map(Some)),
        (Months(_), Months(None)) | (Micros(_), Micros(None)) => Ok(Arc::clone(values)),
        (Months(_), Months(span)) | (Micros(_), Micros(span)) => {
            let (_, last) = intervals::known(*span)?;
            let unit = if last == crate::types::Unit::Second { 1 } else { last.length() };
            call.map(|count: i64| count - count % unit)
        }
        _ if from.is_numeric() || to.is_numeric() => numeric::cast(call),
        _ => internal_err!("there is no cast from {from} to {to}"),
    }
}

/// The start of each day, unless the zone's offset changes or a day is far away.
fn midnights(call: &Call) -> Option<ArrayRef> {
    let zone = if call.returns == Timestamp { call.zone } else { Zone::UTC };
    let offset = zone.is_fixed().then(|| zone.offset(0))?;
    call.vector(|day: i32| {
        (i64::from(day).wrapping_mul(DAY).wrapping_sub(offset), day.unsigned_abs() < 1 << 26)
    })
}

/// The text of bytes. Spark's strings may be invalid UTF-8, and Arrow's may not.
pub(crate) fn as_text(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).or_else(|_| refused("a string that is not valid UTF-8"))
}

fn malformed(text: &str, to: &Type) -> datafusion::common::DataFusionError {
    let shown = String::from_iter(text.chars().take(100));
    failure(format_args!("cannot cast '{shown}' to {to}: try_cast gives NULL instead"))
}
