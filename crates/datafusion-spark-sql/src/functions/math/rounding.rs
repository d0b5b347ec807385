//! `round`, `bround`, `floor` and `ceil`.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use crate::functions::{Args, Registry};
use crate::kernel::Call;
use crate::numbers::decimal::{self, Rounding, within};
use crate::numbers::floats::{Digits, Rounder};
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    for (name, rounding) in [("round", Rounding::HalfUp), ("bround", Rounding::HalfEven)] {
        r.custom(name, 2..=2, |args| to_scale(args, args.number(0)?)).defaults([0.into()]);
        r.kernel(name, move |call| round(call, rounding));
    }
    type Round = fn(f64) -> f64;
    let whole: [(_, _, _, Round); 2] = [
        ("floor", "floor", Rounding::Floor, f64::floor),
        ("ceil ceiling", "ceil", Rounding::Ceiling, f64::ceil),
    ];
    for (names, kernel, rounding, of_double) in whole {
        r.custom(names, 1..=2, to_whole);
        r.kernel(kernel, move |call| match call.takes[0] {
            Double => call.map(|value| of_double(value) as i64),
            _ => round(call, rounding),
        });
    }
}

fn to_scale(args: &Args, value: Value) -> Result<Value> {
    let Some(wanted) = args.constant_int(1)? else {
        return Ok(Value::null(&rounded_type(&value.of, 0)));
    };
    let returns = rounded_type(&value.of, wanted);
    args.apply([value, wanted.into()], returns)
}

/// A decimal gains a digit before the point, since 9.9 can become 10.
fn rounded_type(of: &Type, wanted: i32) -> Type {
    let Decimal(precision, scale) = *of else { return of.clone() };
    let (whole, wanted) = (i32::from(precision - scale) + 1, wanted.clamp(-100, scale.into()));
    if wanted < 0 {
        Type::bounded(whole.max(1 - wanted), 0)
    } else {
        Type::bounded(whole + wanted, wanted)
    }
}

fn to_whole(args: &Args) -> Result<Value> {
    match args.of(0) {
        of if args.len() == 2 => {
            let (precision, scale) = of.digits().unwrap_or((38, 18));
            to_scale(args, args.get(0, &Decimal(precision, scale))?)
        }
        Decimal(_, 0) => Ok(args.value(0)),
        of @ Decimal(..) => args.apply([args.value(0), 0.into()], rounded_type(of, 0)),
        of if of.is_integral() => args.get(0, &Long),
        _ => args.apply([args.get(0, &Double)?], Long),
    }
}

fn round(call: &Call, rounding: Rounding) -> Result<ArrayRef> {
    let (of, to) = (&call.takes[0], &call.returns);
    let wanted = call.constant::<i64>(1)?.unwrap_or(0).clamp(-400, 400) as i32;
    if of.is_floating() {
        let Some(rounder) = Rounder::new(wanted, rounding) else {
            return call.map(|value| of_double(value, wanted, rounding));
        };
        return call.map(|value| match rounder.unscaled(value) {
            Some(whole) => whole as f64 / rounder.factor,
            None => of_double(value, wanted, rounding),
        });
    }
    let (scale, wanted) = (i32::from(of.scale()), wanted.min(of.scale().into()));
    let rounded = |value: i128| {
        rounding.shift(rounding.shift(value, wanted - scale)?, i32::from(to.scale()) - wanted)
    };
    match of {
        Decimal(..) => {
            call.try_map(|value| call.checked(rounded(value).and_then(|it| within(it, to))))
        }
        _ => call.try_map(|value: i64| {
            call.fit(rounded(value.into()).and_then(|it| it.try_into().ok()))
        }),
    }
}

/// Rounds the number that a double prints as, so that 2.675 becomes 2.68.
fn of_double(value: f64, scale: i32, rounding: Rounding) -> f64 {
    match Digits::of_double(value) {
        Some(digits) if digits.exponent + scale < 0 => {
            digits.unscaled(scale, rounding).map_or(value, |it| decimal::to_double(it, scale))
        }
        _ => value + 0.0,
    }
}
