//! The decimal digits of a float or a double, as Java 17 chooses them.
//!
//! They decide its text, and so any hash of that, and how it is rounded or cast to a decimal. They
//! are usually the fewest that read back as the same value. Where they are not, as in
//! `1.9999999999999998E23` for 2e23, Java 19 and later print the fewest.

use std::ops::{Add, Mul, Shl, Sub};

use datafusion::common::Result;
use num_bigint::BigUint;

use super::decimal::{Rounding, power};
use crate::error::refused;

/// A finite number: `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digits {
    pub(crate) is_negative: bool,
    /// Has no trailing zeros.
    pub(crate) digits: u64,
    pub(crate) exponent: i32,
}

impl Digits {
    /// `None` for NaN and the infinities.
    pub(crate) fn of_double(value: f64) -> Option<Self> {
        if !value.is_finite() {
            return None;
        }
        let bits = value.to_bits();
        let all = |known| {
            Self::of_bits(value.is_sign_negative(), bits >> 52 & 0x7ff, bits, (52, 1023), known)
        };
        // In this range, Java agrees with the fewest digits if those are at most 15.
        Some(if (1e-3..1e15).contains(&value.abs()) {
            Self::short(value).unwrap_or_else(|| all(15))
        } else {
            all(0)
        })
    }

    pub(crate) fn of_float(value: f32) -> Option<Self> {
        let bits = u64::from(value.to_bits());
        let digits =
            || Self::of_bits(value.is_sign_negative(), bits >> 23 & 0xff, bits, (23, 127), 0);
        value.is_finite().then(digits)
    }

    fn new(is_negative: bool, mut digits: u64, mut exponent: i32) -> Self {
        let has_zeros = digits > 0 && digits.is_multiple_of(10);
        for zeros in [8, 8, 4, 2, 1] {
            if has_zeros && digits.is_multiple_of(10_u64.pow(zeros)) {
                (digits, exponent) = (digits / 10_u64.pow(zeros), exponent + zeros as i32);
            }
        }
        Self { is_negative, digits, exponent }
    }

    /// The number of at most 15 digits that reads back as `value`. There is never a second.
    fn short(value: f64) -> Option<Self> {
        let leading = ((value.abs() * 1e3) as u64).checked_ilog10()?;
        let factor = power(17_u8.checked_sub(leading as u8)?) as i64 as f64;
        let digits = (value.abs() * factor + 0.5) as i64;
        (digits as f64 / factor == value.abs())
            .then(|| Self::new(value < 0.0, digits as u64, leading as i32 - 17))
    }

    /// Takes an IEEE 754 number apart. `width` is the number of its stored mantissa bits.
    /// The number has more digits than `known`.
    fn of_bits(
        is_negative: bool,
        biased: u64,
        bits: u64,
        (width, bias): (u32, i32),
        known: u32,
    ) -> Self {
        let mantissa = bits & ((1 << width) - 1) | u64::from(biased > 0) << width;
        if mantissa == 0 {
            return Self::new(is_negative, 0, 0);
        }
        let binary = Binary { mantissa, exponent: biased.max(1) as i32 - bias - width as i32 };
        let (digits, exponent) = binary.whole_number().unwrap_or_else(|| binary.generate(known));
        Self::new(is_negative, digits, exponent)
    }

    /// The number as a decimal's unscaled value.
    pub(crate) fn unscaled(self, scale: i32, rounding: Rounding) -> Option<i128> {
        let digits = i128::from(self.digits);
        let shift = self.exponent.saturating_add(scale);
        rounding.shift(if self.is_negative { -digits } else { digits }, shift)
    }

    /// Writes as `Double.toString`: with an exponent below 0.001 and from ten million.
    fn write(self, out: &mut String) {
        if self.is_negative {
            out.push('-');
        }
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.digits);
        match digits.len() as i32 + self.exponent {
            leading @ -2..=0 => out.extend([&"0.00"[..(2 - leading) as usize], digits]),
            1..=7 if self.exponent >= 0 => {
                out.extend([digits, &"000000.0"[(6 - self.exponent) as usize..]])
            }
            leading @ 1..=7 => {
                out.extend([&digits[..leading as usize], ".", &digits[leading as usize..]])
            }
            leading => {
                let fraction = if digits.len() > 1 { &digits[1..] } else { "0" };
                out.extend([
                    &digits[..1],
                    ".",
                    fraction,
                    "E",
                    itoa::Buffer::new().format(leading - 1),
                ]);
            }
        }
    }
}

/// Rounds doubles to a scale without finding their digits.
#[derive(Clone, Copy)]
pub(crate) struct Rounder {
    /// Ten to the power of the scale.
    pub(crate) factor: f64,
    ties_to_even: bool,
}

impl Rounder {
    /// `rounding` is one of the two to the nearest.
    pub(crate) fn new(scale: i32, rounding: Rounding) -> Option<Self> {
        let factor = power(u8::try_from(scale).ok().filter(|it| *it <= 15)?) as f64;
        Some(Self { factor, ties_to_even: rounding == Rounding::HalfEven })
    }

    /// The unscaled value, unless only the digits can tell.
    ///
    /// The nearest tie has few digits. So it is what `value` prints as if they are the same double.
    #[inline]
    pub(crate) fn unscaled(self, value: f64) -> Option<i64> {
        let size = value.abs();
        let below = (size * self.factor) as i64;
        let tie = (below as f64 + 0.5) / self.factor;
        let goes_up = (size > tie) | ((size == tie) & (!self.ties_to_even | (below & 1 == 1)));
        let whole = below.wrapping_add(goes_up.into());
        (size * self.factor < 1e12 && (size >= 1e-3 || size != tie))
            .then(|| if value < 0.0 { -whole } else { whole })
    }
}

/// A positive number: `mantissa` times two to the power of `exponent`.
#[derive(Clone, Copy)]
struct Binary {
    mantissa: u64,
    exponent: i32,
}

impl Binary {
    /// The position of the highest bit.
    fn magnitude(self) -> i32 {
        self.exponent + self.mantissa.ilog2() as i32
    }

    /// A whole number below 2^63 is printed in full, but for the digits well below its precision.
    fn whole_number(self) -> Option<(u64, i32)> {
        if self.magnitude() > 62 || self.exponent + (self.mantissa.trailing_zeros() as i32) < 0 {
            return None;
        }
        let whole = match self.exponent {
            ..0 => self.mantissa >> -self.exponent,
            _ => self.mantissa << self.exponent,
        };
        let dropped = (1_u64 << (self.exponent - 2).max(0)).ilog10();
        let unit = 10_u64.pow(dropped);
        Some(((whole + unit / 2) / unit, dropped as i32))
    }

    /// Scales the number, and the margin that is half of the gap to its neighbour, to whole numbers.
    fn generate(self, known: u32) -> (u64, i32) {
        let fraction = self.mantissa as f64 / (1_u64 << self.mantissa.ilog2()) as f64;
        // An estimate of the logarithm that is right, or too large by one.
        let logarithm = (fraction - 1.5) * 0.289_529_654
            + 0.176_091_259
            + f64::from(self.magnitude()) * std::f64::consts::LOG10_2;
        let leading = logarithm.floor() as i32;

        let zeros = self.mantissa.trailing_zeros() as i32;
        let (odd, up, down) = (self.mantissa >> zeros, (-leading).max(0), leading.max(0));
        // Below a power of two the gap is half as wide, and Java takes that for both sides.
        let margin_twos = self.exponent - 1 - i32::from(odd == 1) + up;
        let (value_twos, unit_twos) = (self.exponent + zeros + up, down);
        let least = margin_twos.min(value_twos).min(unit_twos);
        let terms = [
            (odd, up, value_twos - least),
            (1, up, margin_twos - least),
            (1, down, unit_twos - least),
        ];

        // Small operands are held in 32 or 64 bits, whose overflow changes when digits end.
        let five_bits = |fives: i32| match fives {
            0 => 0,
            1..=26 => u128::power_of_five(fives as u32).ilog2() as i32 + 1,
            _ => fives * 3,
        };
        let needed = (odd.ilog2() as i32 + 1 + value_twos - least + five_bits(up))
            .max(unit_twos - least + 1 + five_bits(down + 1));
        let word = [32, 64].into_iter().find(|bits| needed < *bits);
        if needed < 78 {
            emit::<u128>(terms, leading, word, known)
        } else {
            emit::<BigUint>(terms, leading, word, known)
        }
    }
}

/// An unsigned number that is wide enough for [`emit`].
trait Wide:
    Clone
    + Ord
    + From<u64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Shl<i32, Output = Self>
{
    fn power_of_five(exponent: u32) -> Self;
    fn low_bits(&self) -> u64;
    fn quotient(&self, divisor: &Self) -> u64;
}

impl Wide for u128 {
    fn power_of_five(exponent: u32) -> Self {
        power(exponent as u8).unsigned_abs() >> exponent
    }

    fn low_bits(&self) -> u64 {
        *self as u64
    }

    fn quotient(&self, divisor: &Self) -> u64 {
        if (self | divisor) >> 64 == 0 {
            *self as u64 / *divisor as u64
        } else {
            (self / divisor) as u64
        }
    }
}

impl Wide for BigUint {
    fn power_of_five(exponent: u32) -> Self {
        Self::from(5_u8).pow(exponent)
    }

    fn low_bits(&self) -> u64 {
        self.iter_u64_digits().next().unwrap_or(0)
    }

    fn quotient(&self, divisor: &Self) -> u64 {
        (self / divisor).low_bits()
    }
}

/// Steele and White's free-format method: emits digits until what is left is within the margin.
///
/// `terms` are the number, the margin and the unit of the first digit, each as a factor and its
/// powers of five and two. The number has more digits than `known`, which are taken in one step.
#[inline]
fn emit<N: Wide>(
    terms: [(u64, i32, i32); 3],
    leading: i32,
    word: Option<i32>,
    known: u32,
) -> (u64, i32) {
    let [mut rest, mut margin, unit] = terms
        .map(|(factor, fives, twos)| (N::power_of_five(fives as u32) << twos) * N::from(factor));
    let times = |number: &N, factor: u64| number.clone() * N::from(factor);
    let ten_units = times(&unit, 10);
    let (mut digits, mut count, mut step) = (0_u64, 0, known + 1);
    let (is_low, is_high) = loop {
        let (is_first, factor) = (count == 0, power(step as u8 - 1) as u64);
        let scaled = times(&rest, factor);
        let next = scaled.quotient(&unit);
        (rest, margin) = (times(&(scaled - times(&unit, next)), 10), times(&margin, factor * 10));
        (digits, count, step) = (digits * 10 + next, count + step as i32, 1);
        let ends = match word {
            None => (rest < margin, rest.clone() + margin.clone() >= ten_units),
            Some(bits) => {
                let signed = |low: u64| (low as i64) << (64 - bits) >> (64 - bits);
                let [rest, margin, limit] =
                    [&rest, &margin, &ten_units].map(|it| signed(it.low_bits()));
                let sum = signed(rest.wrapping_add(margin) as u64);
                if margin > 0 || is_first { (rest < margin, sum > limit) } else { (true, true) }
            }
        };
        // With an exponent there is always a digit after the point.
        let goes_on = count == 1 && !(-3..8).contains(&(leading - i32::from(next == 0 && !ends.1)));
        if (ends.0 || ends.1) && !goes_on {
            break ends;
        }
    };
    let half = times(&rest, 2).cmp(&ten_units);
    let rounds_up = is_high && (!is_low || half.is_gt() || (half.is_eq() && digits % 2 == 1));
    (digits + u64::from(rounds_up), leading + 1 - count)
}

pub(crate) fn write_double(out: &mut String, value: f64) {
    write_digits(out, Digits::of_double(value), value);
}

pub(crate) fn write_float(out: &mut String, value: f32) {
    write_digits(out, Digits::of_float(value), value.into());
}

fn write_digits(out: &mut String, digits: Option<Digits>, value: f64) {
    match digits {
        Some(digits) => digits.write(out),
        None if value.is_nan() => out.push_str("NaN"),
        None => out.push_str(if value > 0.0 { "Infinity" } else { "-Infinity" }),
    }
}

/// Reads what `Double.parseDouble` does, and Spark's further names for NaN and the infinities.
pub(crate) fn parse<T: std::str::FromStr>(text: &str) -> Result<Option<T>> {
    let text = text.trim_matches(|it| it <= ' ');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned.starts_with(|it: char| it.is_ascii_alphabetic()) {
        let is_signed_nan = unsigned.len() < text.len() && unsigned.eq_ignore_ascii_case("nan");
        return Ok(text.parse().ok().filter(|_| !is_signed_nan || unsigned == "NaN"));
    } else if unsigned.get(..2).is_some_and(|it| it.eq_ignore_ascii_case("0x"))
        && unsigned.contains(['p', 'P'])
    {
        return refused("a hexadecimal floating-point number");
    }
    Ok(text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok())
}
