//! Casts from and to numbers. A timestamp counts as its seconds, and an interval as its last field.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, internal_err};

use crate::error::{failure, refused};
use crate::kernel::Call;
use crate::numbers::decimal::{self, Rounding, power, within};
use crate::numbers::floats::{Digits, Rounder};
use crate::time::{SECOND, intervals};
use crate::types::Type::*;
use crate::types::Unit;

pub(super) fn cast(call: &Call) -> Result<ArrayRef> {
    let (from, to) = (&call.takes[0], &call.returns);
    match (from, to) {
        (Decimal(..), Boolean) => call.map(|value: i128| value != 0),
        (Float | Double, Boolean) => call.map(|value: f64| value != 0.0),
        (_, Boolean) => call.map(|value: i64| value != 0),
        (_, Byte | Short | Int | Long) => to_integral(call),
        (_, Float | Double) => to_floating(call),
        (_, Decimal(..)) => to_decimal(call),
        (Float | Double, Timestamp) => call.try_map(|seconds: f64| match seconds {
            _ if seconds.is_finite() => call.fit(truncated(seconds * SECOND as f64)),
            _ => Err(failure(format_args!("cannot cast {seconds} to {to}"))),
        }),
        (Decimal(_, scale), Timestamp) => call.try_map(|seconds| {
            let micros = Rounding::TowardZero.shift(seconds, 6 - i32::from(*scale));
            match micros.and_then(|micros| i64::try_from(micros).ok()) {
                None => refused("a cast of a decimal beyond the range of timestamps"),
                micros => Ok(micros),
            }
        }),
        (_, Timestamp) => call.map(|seconds: i64| seconds.saturating_mul(SECOND)),
        (_, Months(span) | Micros(span)) => {
            let unit = intervals::known(*span)?.1.length();
            if !from.is_decimal() {
                return call.try_map(|count: i64| call.fit(count.checked_mul(unit)));
            }
            call.try_map(|count: i128| {
                let scaled =
                    decimal::multiply((count, from.scale()), (unit.into(), 0), &Decimal(38, 0));
                call.fit(scaled.and_then(|it| it.try_into().ok()))
            })
        }
        _ => internal_err!("there is no cast from {from} to {to}"),
    }
}

/// Drops the fraction. As in Java, 2^63 itself becomes the largest bigint.
#[inline]
pub(crate) fn truncated(value: f64) -> Option<i64> {
    (i64::MIN as f64..=i64::MAX as f64).contains(&value).then_some(value as i64)
}

fn to_integral(call: &Call) -> Result<ArrayRef> {
    match &call.takes[0] {
        Long if call.returns == Int
            && let Some(all) = call.vector(|it: i64| (it as i32, it as i32 as i64 == it)) =>
        {
            Ok(all)
        }
        Boolean => call.map(|value: bool| i64::from(value)),
        Float | Double => call.try_map(|value| call.fit(truncated(value))),
        Decimal(_, scale) => call.try_map(|value| {
            call.fit(Rounding::TowardZero.divide(value, power(*scale)).try_into().ok())
        }),
        Timestamp => call.try_map(|micros: i64| call.fit(Some(micros.div_euclid(SECOND)))),
        Months(span) | Micros(span) => {
            let unit = intervals::known(*span)?.1.length();
            call.try_map(|count: i64| call.fit(Some(count / unit)))
        }
        _ => call.try_map(|value: i64| call.fit(Some(value))),
    }
}

fn to_floating(call: &Call) -> Result<ArrayRef> {
    // Going by way of a double would round twice.
    let is_narrow = call.returns == Float;
    match &call.takes[0] {
        Boolean => call.map(|value: bool| f64::from(value)),
        Double if let Some(all) = call.vector(|it: f64| (it as f32, is_narrow)) => Ok(all),
        Float | Double => call.map(|value: f64| value),
        Decimal(_, scale) if is_narrow => call.map(|it| f64::from(decimal::to_float(it, *scale))),
        Decimal(_, scale) => call.map(|value| decimal::to_double(value, (*scale).into())),
        Timestamp => call.map(|micros: i64| micros as f64 / SECOND as f64),
        _ if is_narrow => call.map(|value: i64| f64::from(value as f32)),
        _ => call.map(|value: i64| value as f64),
    }
}

fn to_decimal(call: &Call) -> Result<ArrayRef> {
    let (to, scale) = (&call.returns, i32::from(call.returns.scale()));
    let fit = |value: Option<i128>| call.checked(value.and_then(|value| within(value, to)));
    let rescaled =
        |value: i128, from: u8| fit(Rounding::HalfUp.shift(value, scale - i32::from(from)));
    let rounder = Rounder::new(scale, Rounding::HalfUp);
    // NaN and the infinities become NULL, even in ANSI mode.
    let of_double = |value: f64| match rounder.and_then(|it| it.unscaled(value)) {
        Some(whole) => fit(Some(whole.into())),
        None => Digits::of_double(value)
            .map_or(Ok(None), |it| fit(it.unscaled(scale, Rounding::HalfUp))),
    };
    match &call.takes[0] {
        Boolean => call.try_map(|value: bool| rescaled(value.into(), 0)),
        Float | Double => call.try_map(of_double),
        Decimal(_, from) => call.try_map(|value| rescaled(value, *from)),
        Timestamp => call.try_map(|micros: i64| of_double(micros as f64 / SECOND as f64)),
        Months(span) | Micros(span) => match intervals::known(*span)?.1 {
            Unit::Second => call.try_map(|micros: i64| rescaled(micros.into(), 6)),
            unit => call.try_map(|count: i64| rescaled((count / unit.length()).into(), 0)),
        },
        _ => call.try_map(|value: i64| rescaled(value.into(), 0)),
    }
}
