//! Which conversions Spark's ANSI mode allows, and which type two operands meet in.

use datafusion::arrow::datatypes::{DataType, TimeUnit};

use super::Type::{self, *};
use super::{MAX_DIGITS, Span};

/// Whether text gives way to another type, as it does in a comparison but not in `greatest`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TextRule {
    Converts,
    Stays,
}

/// The narrowest type that holds values of both `a` and `b`.
pub(crate) fn common(a: &Type, b: &Type, text: TextRule) -> Option<Type> {
    let both = |a: &Span, b: &Span| a.zip(*b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_integral() && b.is_integral() => {
            (if a.bits() > b.bits() { a } else { b }).clone()
        }
        _ if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => Double,
        _ if a.is_numeric() && b.is_numeric() => wider_decimal(a.digits()?, b.digits()?),
        (Timestamp, other) | (other, Timestamp) if other.is_datetime() => Timestamp,
        _ if a.is_datetime() && b.is_datetime() => TimestampNtz,
        (Months(a), Months(b)) => Months(both(a, b)),
        (Micros(a), Micros(b)) => Micros(both(a, b)),
        // Nanoseconds are kept. An instant stays one, and loses the zone that its file gave it.
        _ if [a, b].iter().any(|it| it.has_nanoseconds())
            && [a, b].iter().all(|it| {
                it.nearest().is_datetime() || (**it == Text && text == TextRule::Converts)
            }) =>
        {
            let is_instant = a.nearest() == Timestamp || b.nearest() == Timestamp;
            Foreign(DataType::Timestamp(TimeUnit::Nanosecond, is_instant.then(|| "+00:00".into())))
        }
        (Text, other) | (other, Text) if text == TextRule::Converts => match other {
            _ if other.is_integral() => Long,
            _ if other.is_numeric() => Double,
            Boolean | Binary | Date | Timestamp | TimestampNtz => other.clone(),
            Foreign(_) => other.clone(),
            _ => return None,
        },
        (Array(a), Array(b)) => Type::array(common(a, b, text)?),
        (Map(a_key, a), Map(b_key, b)) => {
            Type::map(common(a_key, b_key, TextRule::Stays)?, common(a, b, text)?)
        }
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let member = |(a, b): (&(String, Type), &(String, Type))| {
                let of = common(&a.1, &b.1, text)?;
                (a.0.to_lowercase() == b.0.to_lowercase()).then(|| (a.0.clone(), of))
            };
            Struct(a.iter().zip(b).map(member).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// Beyond 38 digits, those before the point are kept and the scale is cut.
fn wider_decimal(a: (u8, u8), b: (u8, u8)) -> Type {
    let whole = (a.0 - a.1).max(b.0 - b.1);
    let scale = a.1.max(b.1).min(MAX_DIGITS - whole);
    Decimal(whole + scale, scale)
}

/// Like [`common`], but for a comparison or a set operation, where structs meet by position.
pub(crate) fn common_by_position(a: &Type, b: &Type, text: TextRule) -> Option<Type> {
    common(a, b, text).or_else(|| common(a, &named_as(b, a), text))
}

/// `of`, with the names that the members of its structs have in `model`.
fn named_as(of: &Type, model: &Type) -> Type {
    match (of, model) {
        (Array(of), Array(model)) => Type::array(named_as(of, model)),
        (Map(key, of), Map(model_key, model)) => {
            Type::map(named_as(key, model_key), named_as(of, model))
        }
        (Struct(of), Struct(model)) if of.len() == model.len() => {
            let members = of.iter().zip(model);
            Struct(
                members.map(|(it, model)| (model.0.clone(), named_as(&it.1, &model.1))).collect(),
            )
        }
        _ => of.clone(),
    }
}

/// Whether a function that takes `to` converts an argument of type `from`.
pub(crate) fn is_implicit(from: &Type, to: &Type) -> bool {
    match from.nearest() {
        Text => !to.is_nested() && *to != Interval,
        from => is_assignable(&from, to),
    }
}

fn is_assignable(from: &Type, to: &Type) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (Foreign(_), _) => false,
        (_, Text) => !from.is_nested(),
        (Months(_), Months(_)) | (Micros(_), Micros(_)) => true,
        _ if from.is_nested() => parts_are(from, to, is_assignable),
        _ => (from.is_numeric() && to.is_numeric()) || (from.is_datetime() && to.is_datetime()),
    }
}

/// Whether CAST converts `from` to `to`.
pub(crate) fn is_castable(from: &Type, to: &Type) -> bool {
    let is_exact = |of: &Type| of.is_integral() || of.is_decimal();
    match (from, to) {
        (_, Text) => true,
        (Text, _) => !to.is_nested() && *to != Null,
        // Arrow would count microseconds, where Spark counts seconds.
        (Foreign(DataType::Time32(_) | DataType::Time64(_)), other)
        | (other, Foreign(DataType::Time32(_) | DataType::Time64(_)))
            if other.is_numeric() =>
        {
            false
        }
        (Foreign(_), _) | (_, Foreign(_)) => !from.is_nested() && !to.is_nested(),
        _ if from.is_nested() => parts_are(from, to, is_castable),
        (Boolean | Timestamp, other) | (other, Boolean | Timestamp) if other.is_numeric() => true,
        (Months(_) | Micros(_), other) | (other, Months(_) | Micros(_)) if is_exact(other) => true,
        _ => is_assignable(from, to),
    }
}

fn parts_are(from: &Type, to: &Type, test: fn(&Type, &Type) -> bool) -> bool {
    match (from, to) {
        (Array(from), Array(to)) => test(from, to),
        (Map(from_key, from), Map(to_key, to)) => test(from_key, to_key) && test(from, to),
        (Struct(from), Struct(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| test(&from.1, &to.1))
        }
        _ => false,
    }
}

/// Whether Arrow's cast gives Spark's value for every value of `from`, and cannot fail.
///
/// Such a cast is left to DataFusion, so that filters on it can be pushed into a scan.
pub(crate) fn is_plain_widening(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Float, Double) => true,
        (_, Decimal(precision, scale)) if from.is_integral() || from.is_decimal() => {
            from.digits().is_some_and(|(p, s)| *scale >= s && precision - scale >= p - s)
        }
        _ => {
            from.is_integral()
                && (to.is_floating() || (to.is_integral() && to.bits() >= from.bits()))
        }
    }
}
