//! The arithmetic operators. An overflow or a division by zero is an error.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::i256;
use datafusion::common::Result;

use crate::error::division_by_zero;
use crate::functions::datetime::shifts;
use crate::functions::{Args, Registry};
use crate::kernel::{Call, on_integers};
use crate::numbers::decimal::{self, Scaled, result_type};
use crate::time::intervals::Calendar;
use crate::types::Type::{self, *};
use crate::types::coercion::{TextRule, common};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Op {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `div`.
    Quotient,
    Remainder,
    /// `pmod`.
    Modulo,
}

pub(super) fn register(r: &mut Registry) {
    let operators = [
        ("+", "add", Op::Add),
        ("-", "subtract", Op::Subtract),
        ("*", "multiply", Op::Multiply),
        ("/", "divide", Op::Divide),
        ("div", "div", Op::Quotient),
        ("% mod", "remainder", Op::Remainder),
        ("pmod", "pmod", Op::Modulo),
    ];
    for (names, kernel, op) in operators {
        r.custom(names, 2..=2, move |args| bind(args, kernel, op));
        r.kernel(kernel, move |call| run(call, op));
    }
    let tried = [
        ("try_add", "+"),
        ("try_subtract", "-"),
        ("try_multiply", "*"),
        ("try_divide", "/"),
        ("try_mod", "%"),
    ];
    tried.into_iter().for_each(|(name, plain)| r.tried(name, plain));

    let signed = |args: &Args| args.either(0, |of| of.is_numeric() || is_interval(of), &Double);
    r.custom("positive", 1..=1, signed);
    for name in ["negative", "abs"] {
        r.custom(name, 1..=1, move |args| match signed(args)? {
            value if name == "abs" && value.of == Interval => args.mismatch(),
            value => args.apply([value.clone()], value.of),
        });
    }
    r.kernel("negative", |call| match &call.returns {
        Float | Double | Decimal(..) => Ok(numeric::neg(&call.args[0])?),
        Interval => call.try_map(|value| {
            let Calendar { months, days, micros } = Calendar::of(value);
            Calendar { months: -months, days: -days, micros: -micros }.stored().map(Some)
        }),
        _ if let Some(all) =
            on_integers!(call, |it| (it.wrapping_neg(), it & it.wrapping_neg() >= 0)) =>
        {
            Ok(all)
        }
        _ => call.try_map(|value: i64| call.fit(value.checked_neg())),
    });
    r.kernel("abs", |call| match &call.returns {
        Float | Double => call.map(f64::abs),
        Decimal(..) => call.map(i128::abs),
        _ if let Some(all) =
            on_integers!(call, |it| (it.wrapping_abs(), it.wrapping_abs() >= 0)) =>
        {
            Ok(all)
        }
        _ => call.try_map(|value: i64| call.fit(value.checked_abs())),
    });
}

fn is_interval(of: &Type) -> bool {
    of.is_duration() || *of == Interval
}

fn bind(args: &Args, kernel: &str, op: Op) -> Result<Value> {
    let (a, b) = (args.of(0).nearest(), args.of(1).nearest());
    if is_interval(&a) || is_interval(&b) || a.is_datetime() || b.is_datetime() {
        let of = common(&a, &b, TextRule::Stays).filter(is_interval);
        return match (op, of) {
            (Op::Add | Op::Subtract, Some(of)) => {
                args.run(kernel, args.all(&[of.clone(), of.clone()])?, of)
            }
            (Op::Quotient, Some(of)) if of != Interval => {
                args.run(kernel, args.all(&[of.clone(), of])?, Long)
            }
            (Op::Add | Op::Subtract, None) => shifts::sum(args, op == Op::Subtract),
            (Op::Multiply, _) => {
                shifts::scaled(args, "multiply_interval", usize::from(!is_interval(&a)))
            }
            (Op::Divide, _) => shifts::scaled(args, "divide_interval", 0),
            _ => args.mismatch(),
        };
    }
    let of = match (common(&a, &b, TextRule::Converts), op) {
        (Some(of), Op::Quotient) if of.is_integral() || of == Null => Long,
        (Some(of), Op::Quotient) if of.is_floating() => return args.mismatch(),
        (Some(Null), _) => Double,
        (Some(Decimal(..)), Op::Divide) if a == Null => Double,
        (Some(of), _) if of.is_numeric() => of,
        _ => return args.mismatch(),
    };
    if !of.is_decimal() {
        let values = args.all(&[of.clone(), of.clone()])?;
        if op != Op::Divide {
            return args.run(kernel, in_order(values, op), of);
        }
        let doubles = values.into_iter().map(|it| args.cast(it, &Double));
        return args.run(kernel, doubles.collect::<Result<Vec<_>>>()?, Double);
    }
    let operand = |at: usize| {
        let value = args.value(at).beside(args.of(1 - at))?;
        let (precision, scale) = value.of.digits().or(of.digits()).unwrap_or_default();
        args.cast(value, &Decimal(precision, scale)).map(|value| (value, precision - scale, scale))
    };
    let ((a, a_whole, a_scale), (b, b_whole, b_scale)) = (operand(0)?, operand(1)?);
    let scale = a_scale.max(b_scale);
    let returns = match op {
        Op::Add | Op::Subtract => result_type(a_whole.max(b_whole) + scale + 1, scale),
        Op::Multiply => result_type(a_whole + a_scale + b_whole + b_scale + 1, a_scale + b_scale),
        Op::Divide => {
            let scale = (a_scale + b_whole + b_scale + 1).max(6);
            result_type(a_whole + b_scale + scale, scale)
        }
        Op::Quotient => Long,
        Op::Remainder | Op::Modulo => result_type(a_whole.min(b_whole) + scale, scale),
    };
    args.run(kernel, in_order(vec![a, b], op), returns)
}

/// Makes `b + a` the same expression as `a + b`, as it is to Spark's GROUP BY.
fn in_order(mut operands: Vec<Value>, op: Op) -> Vec<Value> {
    let key = |at: usize| (operands[at].expr.as_literal().is_some(), &operands[at].expr);
    if matches!(op, Op::Add | Op::Multiply) && key(0) > key(1) {
        operands.reverse();
    }
    operands
}

fn run(call: &Call, op: Op) -> Result<ArrayRef> {
    let of = &call.takes[0];
    if let Some(result) = of_vectors(call, op) {
        return Ok(result);
    }
    if of.is_floating() {
        let kernel = match op {
            Op::Add => numeric::add,
            Op::Subtract => numeric::sub,
            Op::Multiply => numeric::mul,
            _ => return of_floats(call, op),
        };
        return Ok(kernel(call.datum(0).as_ref(), call.datum(1).as_ref())?);
    }
    match of {
        Decimal(..) => of_decimals(call, op),
        Interval => call.try_map(|(a, b)| {
            let (a, b, sign) =
                (Calendar::of(a), Calendar::of(b), if op == Op::Add { 1 } else { -1 });
            let (months, days) = (a.months + sign * b.months, a.days + sign * b.days);
            Calendar { months, days, micros: a.micros + sign * b.micros }.stored().map(Some)
        }),
        _ => call.try_map(|(a, b): (i64, i64)| match op {
            Op::Add => call.fit(a.checked_add(b)),
            Op::Subtract => call.fit(a.checked_sub(b)),
            Op::Multiply => call.fit(a.checked_mul(b)),
            _ if b == 0 => Err(division_by_zero()),
            Op::Divide | Op::Quotient => call.fit(a.checked_div(b)),
            Op::Modulo if a.wrapping_rem(b) < 0 => {
                // Java adds in 32 bits, unless the operands are longs.
                let sum = a.wrapping_rem(b).wrapping_add(b);
                Ok(Some((if *of == Long { sum } else { i64::from(sum as i32) }).wrapping_rem(b)))
            }
            Op::Remainder | Op::Modulo => Ok(Some(a.wrapping_rem(b))),
        }),
    }
}

/// `None` if a row needs a closer look, as one that fails does.
fn of_vectors(call: &Call, op: Op) -> Option<ArrayRef> {
    fn or_wrong<T: Default>(result: Option<T>) -> (T, bool) {
        result.map_or_else(Default::default, |it| (it, true))
    }
    match (&call.takes[0], op) {
        (Double, Op::Divide) => call.vectors(|a: f64, b: f64| (a / b, b != 0.0)),
        // An overflow gives a sum the sign that neither term has.
        (Int | Long, Op::Add) => on_integers!(call, |a, b| {
            let sum = a.wrapping_add(b);
            (sum, (a ^ sum) & (b ^ sum) >= 0)
        }),
        (Int | Long, Op::Subtract) => on_integers!(call, |a, b| {
            let rest = a.wrapping_sub(b);
            (rest, (a ^ b) & (a ^ rest) >= 0)
        }),
        (Int | Long, Op::Multiply) => on_integers!(call, |a, b| or_wrong(a.checked_mul(b))),
        (Long, Op::Quotient) => call.vectors(|a: i64, b: i64| or_wrong(a.checked_div(b))),
        (Int | Long, Op::Remainder) => on_integers!(call, |a, b| or_wrong(a.checked_rem(b))),
        (Int | Long, Op::Modulo) => on_integers!(call, |a, b| {
            let (rest, is_right) = or_wrong(a.checked_rem(b));
            (rest.wrapping_add(if rest < 0 { b } else { 0 }), is_right && b > 0)
        }),
        (Decimal(_, a_scale), Op::Multiply)
            if a_scale + call.takes[1].scale() == call.returns.scale() =>
        {
            let limit = decimal::power(call.returns.digits()?.0);
            call.vectors(|a: i128, b: i128| {
                let (x, y) = (i128::from(a as i64), i128::from(b as i64));
                (x * y, (x, y) == (a, b) && (x * y).abs() < limit)
            })
        }
        _ => None,
    }
}

fn of_floats(call: &Call, op: Op) -> Result<ArrayRef> {
    let rounded = |value: f64| if call.returns == Float { f64::from(value as f32) } else { value };
    call.try_map(|(a, b): (f64, f64)| match op {
        _ if b == 0.0 => Err(division_by_zero()),
        Op::Divide => Ok(Some(a / b)),
        Op::Modulo if a % b < 0.0 => Ok(Some(rounded(a % b + b) % b)),
        _ => Ok(Some(a % b)),
    })
}

fn of_decimals(call: &Call, op: Op) -> Result<ArrayRef> {
    let (to, scales) = (&call.returns, (call.takes[0].scale(), call.takes[1].scale()));
    if op == Op::Quotient {
        return call.try_map(|(a, b)| match decimal::aligned((a, scales.0), (b, scales.1)) {
            (_, i256::ZERO) => Err(division_by_zero()),
            (a, b) => match a.wrapping_div(b).to_i128().and_then(|it| i64::try_from(it).ok()) {
                None => crate::error::refused("a div of decimals beyond the range of a bigint"),
                quotient => Ok(quotient),
            },
        });
    }
    call.try_map(|(a, b): (i128, i128)| {
        let (a, b): (Scaled, Scaled) = ((a, scales.0), (b, scales.1));
        call.checked(match op {
            Op::Add => decimal::add(a, b, to),
            Op::Subtract => decimal::add(a, (-b.0, b.1), to),
            Op::Multiply => decimal::multiply(a, b, to),
            _ if b.0 == 0 => return Err(division_by_zero()),
            Op::Divide => decimal::divide(a, b, to),
            _ => {
                let (x, y) = decimal::aligned(a, b);
                let rest = x.wrapping_rem(y);
                let is_shifted = op == Op::Modulo && rest.is_negative();
                let rest = if is_shifted { rest.wrapping_add(y).wrapping_rem(y) } else { rest };
                decimal::narrowed(rest, a.1.max(b.1), to)
            }
        })
    })
}
