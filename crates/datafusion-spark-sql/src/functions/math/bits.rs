//! Functions on the bits and the digits of whole numbers.

use datafusion::common::Result;
use datafusion_spark::function::{bitmap, math};

use crate::error::{failure, overflow};
use crate::functions::{Args, Registry, delegate};
use crate::kernel::on_integers;
use crate::types::Type::{self, *};
use crate::types::coercion::{TextRule, common};
use crate::value::Value;

/// The number of bits in one of Spark's bitmaps.
pub(in crate::functions) const BITMAP_BITS: i64 = 32_768;

pub(super) fn register(r: &mut Registry) {
    // Macros, so that each loop is compiled with its own operator.
    macro_rules! logic {
        ($($op:tt)*) => {$(
            r.custom(stringify!($op), 2..=2, bind_logic);
            r.kernel(stringify!($op), |call| {
                let all = on_integers!(call, |a, b| (a $op b, true));
                all.map_or_else(|| call.map(|(a, b): (i64, i64)| a $op b), Ok)
            });
        )*};
    }
    logic!(& | ^);
    r.custom("~", 1..=1, |args| integral(args).and_then(|it| args.apply([it.clone()], it.of)));
    r.kernel("~", |call| call.map(|value: i64| !value));

    macro_rules! shifts {
        ($($names:literal $kernel:literal |$value:ident, $by:ident| $shifted:expr;)*) => {$(
            r.custom($names, 2..=2, bind_shift);
            r.kernel($kernel, |call| {
                let (int, long) = (|$value: i32, $by: u32| $shifted, |$value: i64, $by: u32| $shifted);
                let all = call.vectors(|a, by| (int(a, by), true));
                match all.or_else(|| call.vectors(|a, by| (long(a, by), true))) {
                    Some(all) => Ok(all),
                    None if call.returns == Long => call.map(|(a, by): (_, i64)| long(a, by as u32)),
                    None => call.map(|(a, by): (i64, i64)| i64::from(int(a as i32, by as u32))),
                }
            });
        )*};
    }
    shifts! {
        "shiftleft <<" "shiftleft" |value, by| value.wrapping_shl(by);
        "shiftright >>" "shiftright" |value, by| value.wrapping_shr(by);
        "shiftrightunsigned >>>" "shiftrightunsigned" |value, by| {
            value.cast_unsigned().wrapping_shr(by).cast_signed()
        };
    }
    r.custom("bit_count", 1..=1, |args| match args.of(0) {
        Boolean => args.cast(args.value(0), &Int),
        _ => args.apply([integral(args)?], Int),
    });
    r.kernel("bit_count", |call| call.map(|value: i64| i64::from(value.count_ones())));
    r.custom("bit_get getbit", 2..=2, |args| {
        args.apply([integral(args)?, args.get(1, &Int)?], Byte)
    });
    r.kernel("bit_get", |call| {
        call.try_map(|(value, at): (i64, i64)| match u32::try_from(at) {
            Ok(at) if at < call.takes[0].bits() => Ok(Some(value >> at & 1)),
            _ => Err(failure(format_args!("a {} has no bit {at}", call.takes[0]))),
        })
    });

    r.scalar("bin", [Long], Text, delegate(math::bin));
    r.scalar("factorial", [Int], Long, delegate(math::factorial));
    r.scalar("unhex", [Text], Binary, delegate(math::unhex));
    r.custom("hex", 1..=1, |args| {
        let to = if args.of(0).is_numeric() || *args.of(0) == Null { Long } else { Text };
        args.apply([args.either(0, |of| *of == Binary, &to)?], Text)
    });
    r.kernel("hex", delegate(math::hex));
    r.scalar("conv", [Text, Int, Int], Text, |call| {
        call.try_text(|(number, from, to), out| convert(number, from, to, out))
    });

    r.scalar("bitmap_count", [Binary], Long, delegate(bitmap::bitmap_count));
    r.scalar("bitmap_bucket_number", [Long], Long, |call| {
        call.map(|it: i64| if it > 0 { 1 + (it - 1) / BITMAP_BITS } else { it / BITMAP_BITS })
    });
    r.scalar("bitmap_bit_position", [Long], Long, |call| {
        call.map(|it: i64| (if it > 0 { it - 1 } else { it.wrapping_neg() }) % BITMAP_BITS)
    });
}

fn bind_logic(args: &Args) -> Result<Value> {
    match common(args.of(0), args.of(1), TextRule::Converts) {
        Some(of) if of.is_integral() => args.apply(args.all(&[of.clone(), of.clone()])?, of),
        Some(Null) => Ok(Value::null(&Int)),
        _ => args.mismatch(),
    }
}

fn bind_shift(args: &Args) -> Result<Value> {
    let value = args.either(0, |of| *of == Long, &Int)?;
    args.apply([value.clone(), args.get(1, &Int)?], value.of)
}

fn integral(args: &Args) -> Result<Value> {
    match args.of(0) {
        of if of.is_integral() || *of == Null => args.either(0, Type::is_integral, &Int),
        _ => args.wrong(0, "a whole number"),
    }
}

/// Numbers are unsigned 64-bit ones, unless the base `to` is negative. The first character that is
/// no digit ends the number.
fn convert(number: &str, from: i64, to: i64, out: &mut String) -> Result<bool> {
    let number = number.trim_matches(' ');
    if number.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to.abs()) {
        return Ok(false);
    }
    let mut is_negative = number.starts_with('-');
    let mut digits =
        number[usize::from(is_negative)..].chars().map_while(|it| it.to_digit(from as u32));
    let value =
        digits.try_fold(0_u64, |all, it| all.checked_mul(from as u64)?.checked_add(it.into()));
    let mut value = value.ok_or_else(|| overflow("64 bits"))? as i64;
    if is_negative && to > 0 {
        value = if value < 0 { -1 } else { -value };
    } else if to < 0 && value < 0 {
        (value, is_negative) = (value.wrapping_neg(), true);
    }
    let base = to.unsigned_abs();
    let rests =
        std::iter::successors(Some(value as u64), |rest| Some(rest / base).filter(|it| *it > 0));
    let digits =
        Vec::from_iter(rests.filter_map(|rest| char::from_digit((rest % base) as u32, 36)));
    out.extend((is_negative && to < 0).then_some('-'));
    out.extend(digits.iter().rev().map(char::to_ascii_uppercase));
    Ok(true)
}
