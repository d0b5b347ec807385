//! The type in which a column is read: one that it was given, or the narrowest that fits its values.

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Date32Type, Field, Fields, TimeUnit,
    TimestampMicrosecondType,
};
use indexmap::IndexMap;

use super::cells::{ARRAY, Columns, OBJECT, QUOTED, Texts};
use super::{TextOptions, json};

/// A value nested deeper than this, or an object with more than `MAX_MEMBERS`, is kept as JSON
/// text.
const MAX_DEPTH: usize = 32;
const MAX_MEMBERS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Shape {
    /// Declared, or that of the column to which the values go. All other shapes are inferred.
    Given(DataType),
    /// Read as text for now, though the values have this shape.
    AsText(Box<Shape>),
    #[default]
    Empty,
    Boolean,
    Number(Number),
    /// Numbers, some of which have an exponent or are not finite, and the digits that they need.
    Float(Number),
    Date,
    Timestamp {
        has_nanos: bool,
        has_offset: bool,
    },
    List(Box<Shape>),
    Struct(Members),
    Text,
}

/// Names and shapes, by lower-case name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Members(pub(super) IndexMap<String, (String, Shape)>);

impl Members {
    pub(super) fn get(&self, name: &str) -> Option<&Shape> {
        self.0.get(&name.to_lowercase()).map(|(_, shape)| shape)
    }

    pub(super) fn add(&mut self, name: String, shape: Shape) {
        self.0.entry(name.to_lowercase()).or_insert((name, Shape::Empty)).1.merge(shape);
    }

    pub(super) fn add_all(&mut self, columns: Columns, options: &TextOptions, depth: usize) {
        columns.into_iter().for_each(|(name, it)| self.add(name, Shape::of(&it, options, depth)));
    }

    pub(super) fn fields(&self) -> Fields {
        self.0.values().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Number {
    /// The most digits before the decimal point. `scale` is the most after it.
    whole: usize,
    scale: usize,
    /// Whether a BIGINT or, if there is a fraction, a DOUBLE would lose digits.
    is_long: bool,
    /// Whether any value is written like `007` or `+1`, or in quotes or spaces. Such values may be
    /// identifiers, whose spelling matters.
    is_padded: bool,
    /// Whether the values meet a numeric column, and so are numbers even if they are padded.
    is_quantity: bool,
}

impl Number {
    pub(super) fn of(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let count = whole.len() + fraction.len();
        if count == 0 || !whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit()) {
            return None;
        }
        let fits = || match fraction {
            "" => text.parse::<i64>().is_ok(),
            _ => digits.parse::<f64>().is_ok_and(|it| it.to_string() == digits),
        };
        Some(Self {
            whole: whole.len(),
            scale: fraction.len(),
            is_long: count > 15 && !fits(),
            is_padded: text.starts_with('+')
                || text.ends_with('.')
                || text == "-0"
                || (whole.len() > 1 && whole.starts_with('0')),
            is_quantity: false,
        })
    }

    fn or(self, other: Self) -> Self {
        let (whole, scale) = (self.whole.max(other.whole), self.scale.max(other.scale));
        Self {
            whole,
            scale,
            is_long: self.is_long || other.is_long || (scale > 0 && whole > 15),
            is_padded: self.is_padded || other.is_padded,
            is_quantity: self.is_quantity || other.is_quantity,
        }
    }

    /// Adapts numbers to a numeric column that they meet, but loses none of their digits.
    pub(super) fn near(self, column: &DataType) -> Self {
        let mut near = Self { is_quantity: true, ..self };
        if let DataType::Decimal128(precision, scale) = *column {
            let (precision, scale) = (usize::from(precision), scale as usize);
            near.scale = near.scale.max(scale);
            let room = usize::from(DECIMAL128_MAX_PRECISION).saturating_sub(near.scale);
            (near.whole, near.is_long) = (near.whole.max((precision - scale).min(room)), true);
        }
        near
    }

    /// Gives a decimal as long a fraction as it can have.
    pub(super) fn with_most_digits(self) -> Self {
        let room = usize::from(DECIMAL128_MAX_PRECISION).saturating_sub(self.whole);
        Self { scale: self.scale.max(room), ..self }
    }

    /// A type that loses no digit, except that fractions too long for a decimal become doubles.
    fn data_type(self) -> DataType {
        match (self.is_long, u8::try_from(self.whole + self.scale), self.scale) {
            _ if self.is_padded && !self.is_quantity => DataType::Utf8,
            (false, _, 0) => DataType::Int64,
            (true, Ok(digits @ ..=DECIMAL128_MAX_PRECISION), scale) => {
                DataType::Decimal128(digits, scale as i8)
            }
            (true, _, 0) => DataType::Utf8,
            _ => DataType::Float64,
        }
    }
}

/// Moves the point of a number such as `1.2345E+03`. `None` unless a double has its magnitude.
pub(super) fn without_exponent(text: &str) -> Option<String> {
    let (number, exponent) = text.split_once(['e', 'E'])?;
    let exponent = exponent.parse().ok().filter(|it: &isize| it.unsigned_abs() < 400)?;
    let (sign, number) = number.split_at(usize::from(number.starts_with(['-', '+'])));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    Number::of(number)?;
    let zeros = "0".repeat(exponent.unsigned_abs());
    let digits = [&zeros, whole, fraction, &zeros].concat();
    let (whole, fraction) =
        digits.split_at((zeros.len() + whole.len()).checked_add_signed(exponent)?);
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    Some(format!("{sign}{whole:0>1}.{fraction:0>1}"))
}

impl Shape {
    pub(super) fn of(texts: &Texts, options: &TextOptions, depth: usize) -> Self {
        let nested = match texts.forms.iter().fold(0, |all, form| all | form) {
            0 => return Self::Empty,
            _ if !options.infers_types() || depth > MAX_DEPTH => return Self::Text,
            OBJECT => json::members(&texts.values, &|_| Ok(true)).map(|columns| {
                let mut members = Members::default();
                members.add_all(columns, options, depth + 1);
                Self::Struct(members).capped()
            }),
            ARRAY => json::items(&texts.values, false)
                .map(|(_, [_, items])| Self::List(Self::of(&items, options, depth + 1).into())),
            forms if forms & (OBJECT | ARRAY) != 0 => return Self::Text,
            _ => {
                let mut all = Self::Empty;
                for (text, form) in texts.values.iter().zip(&texts.forms) {
                    match text {
                        _ if matches!(all, Self::Text) => break,
                        Some(text) => all.merge(Self::of_value(text, *form == QUOTED, options)),
                        None => {}
                    }
                }
                return all;
            }
        };
        nested.unwrap_or(Self::Text)
    }

    pub(super) fn of_value(text: &str, is_quoted: bool, options: &TextOptions) -> Self {
        let pointed = options.has_decimal_comma.then(|| TextOptions::with_point(text));
        let number = pointed.as_deref().unwrap_or(text);
        let is_float = || {
            ["NaN", "inf", "-inf", "Infinity", "-Infinity"].contains(&text)
                // Require a point or a sign, since `12E3` may be an identifier.
                || (number.contains(['.', '+', '-'])
                    && number.ends_with(|c: char| c.is_ascii_digit())
                    && number.parse::<f64>().is_ok())
        };
        match Number::of(number.trim()) {
            _ if is_quoted && options.is_sparks => Self::Text,
            Some(found) => Self::Number(Number {
                is_padded: found.is_padded || is_quoted || number.trim() != number,
                ..found
            }),
            _ if is_quoted => Self::of_time(text, options).unwrap_or(Self::Text),
            _ if ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(text)) => Self::Boolean,
            _ if is_float() => {
                let digits = without_exponent(number).and_then(|it| Number::of(&it));
                // No decimal holds the others.
                Self::Float(digits.unwrap_or(Number { whole: 99, scale: 1, ..Number::default() }))
            }
            _ => Self::of_time(text, options).unwrap_or(Self::Text),
        }
    }

    fn of_time(text: &str, options: &TextOptions) -> Option<Self> {
        let is_date = match &options.date_format {
            Some(format) => format.to_iso(text).is_ok(),
            None => {
                matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _] if Date32Type::parse(text).is_some())
            }
        };
        if is_date {
            return Some(Self::Date);
        }
        let iso = options.timestamp_format.as_ref().map(|it| it.to_iso(text)).transpose().ok()?;
        let text = iso.as_deref().unwrap_or(text);
        let [_, _, _, _, b'-', _, _, b'-', _, _, _, time @ ..] = text.as_bytes() else {
            return None;
        };
        let fraction = time.iter().skip_while(|it| **it != b'.').skip(1);
        TimestampMicrosecondType::parse(text).map(|_| Self::Timestamp {
            has_nanos: fraction.take_while(|it| it.is_ascii_digit()).skip(6).any(|it| *it != b'0'),
            // Spark takes every timestamp for an instant.
            has_offset: options.is_sparks
                || !time.iter().all(|it| it.is_ascii_digit() || b":.".contains(it)),
        })
    }

    /// The shape within any lists.
    pub(super) fn element_mut(&mut self) -> &mut Self {
        match self {
            Self::List(element) => element.element_mut(),
            other => other,
        }
    }

    fn capped(self) -> Self {
        if matches!(&self, Self::Struct(it) if it.0.len() > MAX_MEMBERS) {
            Self::Text
        } else {
            self
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        use Shape::*;
        *self = match (std::mem::take(self), other) {
            (Empty, only) | (only, Empty) => only,
            (Number(one), Number(other)) => Number(one.or(other)),
            (Float(one), Float(other)) => Float(one.or(other)),
            (Float(float), Number(plain)) | (Number(plain), Float(float)) => match plain {
                _ if plain.is_quantity && plain.is_long => Number(plain.or(float)),
                // A double would lose a code's zeros, or the last digits of a long integer.
                _ if (plain.is_padded && !plain.is_quantity) || plain.whole > 15 => Text,
                _ => Float(plain.or(float)),
            },
            (Date, later @ Timestamp { .. }) | (later @ Timestamp { .. }, Date) => later,
            (
                Timestamp { has_nanos, has_offset },
                Timestamp { has_nanos: nanos, has_offset: offset },
            ) => Timestamp { has_nanos: has_nanos || nanos, has_offset: has_offset || offset },
            (List(mut element), List(other)) => {
                element.merge(*other);
                List(element)
            }
            (Struct(mut members), Struct(more)) => {
                more.0.into_values().for_each(|(name, shape)| members.add(name, shape));
                Struct(members).capped()
            }
            (one, other) if one == other => one,
            _ => Text,
        };
    }

    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Given(of) => of.clone(),
            Self::Empty => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Number(number) => number.data_type(),
            Self::Float(_) => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp { has_nanos, has_offset } => DataType::Timestamp(
                if *has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                has_offset.then(|| "+00:00".into()),
            ),
            Self::List(element) => DataType::new_list(element.data_type(), true),
            Self::Struct(members) if !members.0.is_empty() => DataType::Struct(members.fields()),
            Self::AsText(_) | Self::Struct(_) | Self::Text => DataType::Utf8,
        }
    }
}
