//! Converts between Spark's types and Arrow's.
//!
//! Many Arrow types mean one Spark type. Each Spark type has one plain Arrow form, which is all
//! that a kernel ever sees or returns.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};

use super::{Span, Type, Unit};

/// The key, in a field's metadata, of an interval's [`Span`].
const SPAN: &str = "spark.interval.fields";

impl Type {
    pub(crate) fn of(field: &Field) -> Self {
        let span = field.metadata().get(SPAN).and_then(|text| text.split_once(' '));
        let span = span.and_then(|(first, last)| Unit::named(first).zip(Unit::named(last)));
        Self::of_arrow(field.data_type(), span)
    }

    pub(crate) fn of_arrow(of: &DataType, span: Span) -> Self {
        use DataType::*;
        match of {
            Null => Self::Null,
            Boolean => Self::Boolean,
            Int8 => Self::Byte,
            Int16 | UInt8 => Self::Short,
            Int32 | UInt16 => Self::Int,
            Int64 | UInt32 => Self::Long,
            UInt64 => Self::Decimal(20, 0),
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            Decimal32(precision, scale @ 0..)
            | Decimal64(precision, scale @ 0..)
            | Decimal128(precision, scale @ 0..) => Self::Decimal(*precision, *scale as u8),
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Timestamp(TimeUnit::Nanosecond, _) => Self::Foreign(of.clone()),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Date32 | Date64 => Self::Date,
            Timestamp(_, Some(_)) => Self::Timestamp,
            Timestamp(_, None) => Self::TimestampNtz,
            Interval(IntervalUnit::YearMonth) => Self::Months(span.filter(|it| it.1 < Unit::Day)),
            Duration(TimeUnit::Microsecond) => Self::Micros(span.filter(|it| it.0 >= Unit::Day)),
            Interval(IntervalUnit::MonthDayNano) => Self::Interval,
            Dictionary(_, values) => Self::of_arrow(values, span),
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                Self::array(Self::of(element))
            }
            Struct(members) => {
                Self::Struct(members.iter().map(|it| (it.name().clone(), Self::of(it))).collect())
            }
            Map(entry, _)
                if let Struct(parts) = entry.data_type()
                    && let [key, value] = &parts[..] =>
            {
                Self::map(Self::of(key), Self::of(value))
            }
            other => Self::Foreign(other.clone()),
        }
    }

    pub(crate) fn arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Text => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Months(_) => DataType::Interval(IntervalUnit::YearMonth),
            Self::Micros(_) => DataType::Duration(TimeUnit::Microsecond),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Array(of) => DataType::List(element(of)),
            Self::Map(key, value) => {
                let entry = Field::new("key_value", DataType::Struct(entries(key, value)), false);
                DataType::Map(Arc::new(entry), false)
            }
            Self::Struct(of) => DataType::Struct(members(of)),
            Self::Foreign(of) => of.clone(),
        }
    }

    pub(crate) fn field(&self, name: &str) -> Field {
        let field = Field::new(name, self.arrow(), true);
        match self {
            Self::Months(Some((first, last))) | Self::Micros(Some((first, last))) => {
                let span = format!("{} {}", first.name(), last.name());
                field.with_metadata([(SPAN.to_owned(), span)].into())
            }
            _ => field,
        }
    }

    pub(crate) fn has_nanoseconds(&self) -> bool {
        matches!(self, Self::Foreign(DataType::Timestamp(..)))
    }

    /// Whether a cast to `to` turns an instant into a local time, which Arrow would do in UTC.
    pub(crate) fn becomes_local(&self, to: &Self) -> bool {
        self.nearest() == Self::Timestamp && to.nearest() == Self::TimestampNtz
    }

    /// What a function takes a value of this type for: a timestamp in nanoseconds loses three
    /// digits.
    pub(crate) fn nearest(&self) -> Self {
        match self {
            Self::Foreign(DataType::Timestamp(_, Some(_))) => Self::Timestamp,
            Self::Foreign(DataType::Timestamp(_, None)) => Self::TimestampNtz,
            other => other.clone(),
        }
    }
}

pub(crate) fn element(of: &Type) -> FieldRef {
    Arc::new(of.field("element"))
}

pub(crate) fn entries(key: &Type, value: &Type) -> Fields {
    vec![key.field("key").with_nullable(false), value.field("value")].into()
}

pub(crate) fn members(of: &[(String, Type)]) -> Fields {
    of.iter().map(|(name, of)| of.field(name)).collect()
}
