//! Spark's types, their Arrow forms, and the rules by which one is converted to another.

mod arrow;
pub(crate) mod coercion;

use std::fmt;

pub(crate) use arrow::{element, entries, members};
use datafusion::arrow::datatypes::DataType;

/// The most digits of a decimal.
pub(crate) const MAX_DIGITS: u8 = 38;

/// A field of an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// The first and the last field of an interval type, as in `DAY TO SECOND`.
///
/// They decide how an interval is printed and cast. Arrow's types lack them, so they travel in a
/// field's metadata. `None` means that they were lost, and whatever needs them is then refused.
pub(crate) type Span = Option<(Unit, Unit)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    Text,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    /// A year-month interval, counted in months.
    Months(Span),
    /// A day-time interval, counted in microseconds.
    Micros(Span),
    /// Months, days and microseconds together, as `make_interval` gives.
    Interval,
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Struct(Vec<(String, Type)>),
    /// An Arrow type that Spark has no name for. DataFusion compares and converts such values.
    Foreign(DataType),
}

impl Unit {
    const ALL: [Self; 6] =
        [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub(crate) fn name(self) -> &'static str {
        ["year", "month", "day", "hour", "minute", "second"][self as usize]
    }

    /// Takes the singular or the plural, in any letter case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.strip_suffix(['s', 'S']).unwrap_or(name);
        Self::ALL.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(name))
    }

    /// The unit's length: in months for a year or a month, and otherwise in microseconds.
    pub(crate) fn length(self) -> i64 {
        [12, 1, 86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000][self as usize]
    }

    pub(crate) fn through(self, last: Self) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |unit| (self..=last).contains(unit))
    }
}

impl Type {
    pub(crate) const YEAR_TO_MONTH: Self = Self::Months(Some((Unit::Year, Unit::Month)));
    pub(crate) const DAY_TO_SECOND: Self = Self::Micros(Some((Unit::Day, Unit::Second)));

    pub(crate) fn array(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub(crate) fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// The interval type from `first` to `last`, if there is one.
    pub(crate) fn interval(first: Unit, last: Unit) -> Option<Self> {
        match (first, last) {
            _ if first > last => None,
            (_, Unit::Year | Unit::Month) => Some(Self::Months(Some((first, last)))),
            (Unit::Year | Unit::Month, _) => None,
            _ => Some(Self::Micros(Some((first, last)))),
        }
    }

    /// A decimal whose precision and scale are each cut to 38.
    pub(crate) fn bounded(precision: i32, scale: i32) -> Self {
        let bound = |digits: i32| digits.clamp(0, MAX_DIGITS.into()) as u8;
        Self::Decimal(bound(precision).max(1), bound(scale))
    }

    pub(crate) fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    pub(crate) fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub(crate) fn is_decimal(&self) -> bool {
        matches!(self, Self::Decimal(..))
    }

    pub(crate) fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_floating() || self.is_decimal()
    }

    pub(crate) fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampNtz)
    }

    pub(crate) fn is_datetime(&self) -> bool {
        *self == Self::Date || self.is_timestamp()
    }

    /// Whether it is a year-month or a day-time interval.
    pub(crate) fn is_duration(&self) -> bool {
        matches!(self, Self::Months(_) | Self::Micros(_))
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// Whether `test` holds for this type or for one within it.
    pub(crate) fn contains(&self, test: fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element) => element.contains(test),
                Self::Map(key, value) => key.contains(test) || value.contains(test),
                Self::Struct(members) => members.iter().any(|(_, of)| of.contains(test)),
                _ => false,
            }
    }

    pub(crate) fn is_orderable(&self) -> bool {
        !self.contains(|of| matches!(of, Self::Map(..) | Self::Interval))
    }

    /// The precision and scale of the decimal that Spark takes this number for.
    pub(crate) fn digits(&self) -> Option<(u8, u8)> {
        Some(match self {
            Self::Byte => (3, 0),
            Self::Short => (5, 0),
            Self::Int => (10, 0),
            Self::Long => (20, 0),
            Self::Float => (14, 7),
            Self::Double => (30, 15),
            Self::Decimal(precision, scale) => (*precision, *scale),
            _ => return None,
        })
    }

    pub(crate) fn scale(&self) -> u8 {
        if let Self::Decimal(_, scale) = self { *scale } else { 0 }
    }

    /// The size in bits of a type that is stored as a whole number.
    pub(crate) fn bits(&self) -> u32 {
        match self {
            Self::Byte => 8,
            Self::Short => 16,
            Self::Int | Self::Date | Self::Months(_) => 32,
            _ => 64,
        }
    }

    /// Whether a type that is stored as a whole number can hold `value`.
    pub(crate) fn holds(&self, value: i64) -> bool {
        let unused = 64 - self.bits();
        (value << unused) >> unused == value
    }
}

/// The name that `typeof` gives.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "void",
            Self::Boolean => "boolean",
            Self::Byte => "tinyint",
            Self::Short => "smallint",
            Self::Int => "int",
            Self::Long => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::Text => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampNtz => "timestamp_ntz",
            Self::Interval => "interval",
            Self::Months(None) => "year-month interval",
            Self::Micros(None) => "day-time interval",
            Self::Months(Some((first, last))) | Self::Micros(Some((first, last))) => {
                write!(f, "interval {}", first.name())?;
                return if first == last { Ok(()) } else { write!(f, " to {}", last.name()) };
            }
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::Array(element) => return write!(f, "array<{element}>"),
            Self::Map(key, value) => return write!(f, "map<{key},{value}>"),
            Self::Struct(members) => {
                let members = members.iter().map(|(name, of)| format!("{name}:{of}"));
                return write!(f, "struct<{}>", Vec::from_iter(members).join(","));
            }
            Self::Foreign(of) => return write!(f, "{of}"),
        })
    }
}
