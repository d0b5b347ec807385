//! Converts arrays for an assignment, whose types have been checked.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, StringArray, StructArray,
    make_array, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{CastOptions, cast_with_options, take};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, Float32Type, Float64Type, Int64Type, Time64MicrosecondType,
    TimeUnit,
};
use datafusion::arrow::util::display::FormatOptions;
use datafusion::common::{DataFusionError, Result, exec_err};

use super::{SparkRules, entry_fields, members};
use crate::expr::nanoseconds::nanos_per_tick;

const STRICT: CastOptions = CastOptions {
    safe: false,
    // Timestamps that are stored in a string column are formatted as in Spark.
    format_options: FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f")),
};

/// Converts `values` to the type of `to`. Rows in which the `parent` struct is NULL are ignored,
/// whatever the child array holds there.
pub(super) fn convert(
    values: &ArrayRef,
    to: &Field,
    path: &str,
    parent: Option<&NullBuffer>,
    spark: Option<SparkRules>,
) -> Result<ArrayRef> {
    let failed = |cause: &dyn std::fmt::Display| {
        DataFusionError::Execution(format!("cannot assign to column {path}: {cause}"))
    };
    let converted: ArrayRef = match (values.data_type(), to.data_type()) {
        (from, wanted) if from == wanted && !from.is_decimal() && !from.is_nested() => {
            Arc::clone(values)
        }
        (DataType::Null, wanted) => new_null_array(wanted, values.len()),
        (DataType::Dictionary(_, plain), _) => {
            return convert(&cast_with_options(values, plain, &STRICT)?, to, path, parent, spark);
        }
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), _) => {
            return convert(
                &cast_with_options(values, &DataType::List(Arc::clone(element)), &STRICT)?,
                to,
                path,
                parent,
                spark,
            );
        }
        (DataType::Struct(from), DataType::Struct(wanted)) => {
            let nulls = NullBuffer::union(parent, values.nulls());
            let columns = members(from, wanted, path, spark)?.into_iter().zip(wanted).map(
                |(index, member)| {
                    convert(
                        values.as_struct().column(index),
                        member,
                        &format!("{path}.{}", member.name()),
                        nulls.as_ref(),
                        spark,
                    )
                },
            );
            Arc::new(StructArray::try_new(wanted.clone(), columns.collect::<Result<_>>()?, nulls)?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = values.as_list::<i32>();
            let nulls = NullBuffer::union(parent, values.nulls());
            let (offsets, items) = used_items(list.offsets(), list.values(), nulls.as_ref())?;
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                convert(&items, element, path, None, spark)?,
                nulls,
            )?)
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) => {
            let map = values.as_map();
            let nulls = NullBuffer::union(parent, values.nulls());
            let (offsets, items) = used_items(map.offsets(), map.entries(), nulls.as_ref())?;
            let fields = entry_fields(entry);
            let parts = items
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(part, field)| convert(part, field, path, None, spark));
            let entries =
                StructArray::try_new(fields.to_vec().into(), parts.collect::<Result<_>>()?, None)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?)
        }
        (from, wanted) => {
            let nulls = NullBuffer::union(parent, values.nulls());
            let present = make_array(values.to_data().into_builder().nulls(nulls).build()?);
            primitive(&present, wanted, spark).map_err(|error| {
                if from.is_numeric() {
                    failed(&format_args!("overflow of {wanted}: {}", error.strip_backtrace()))
                } else {
                    failed(&error.strip_backtrace())
                }
            })?
        }
    };
    let absent = parent.map_or(0, NullBuffer::null_count);
    if !to.is_nullable()
        && NullBuffer::union(parent, converted.nulls())
            .is_some_and(|nulls| nulls.null_count() > absent)
    {
        return Err(failed(&"it is NOT NULL, and the value is NULL"));
    }
    Ok(converted)
}

/// Drops the items that no list refers to, which slicing and null lists leave behind.
fn used_items(
    offsets: &OffsetBuffer<i32>,
    items: &dyn Array,
    nulls: Option<&NullBuffer>,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let ranges = offsets.windows(2).enumerate().map(|(row, ends)| {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) { 0..0 } else { ends[0]..ends[1] }
    });
    let used = datafusion::arrow::array::Int32Array::from_iter_values(ranges.clone().flatten());
    Ok((OffsetBuffer::from_lengths(ranges.map(|range| range.len())), take(items, &used, None)?))
}

fn primitive(values: &ArrayRef, to: &DataType, spark: Option<SparkRules>) -> Result<ArrayRef> {
    let cast = |values: &ArrayRef, to: &DataType| cast_with_options(values, to, &STRICT);
    let from = values.data_type();
    let is_text = matches!(from, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    let converted = match to {
        _ if let Some(found) =
            spark.and_then(|it| datafusion_spark_sql::cast_array(values, to, it.zone)) =>
        {
            cast(&found?, to)?
        }
        DataType::Utf8 if *from == DataType::FixedSizeBinary(16) => {
            let uuids = values.as_fixed_size_binary().iter();
            let text = |bytes| uuid::Uuid::from_slice(bytes).ok().map(|it| it.to_string());
            Arc::new(StringArray::from_iter(uuids.map(|it| it.and_then(text))))
        }
        // Go through text: Arrow scales by a power of ten in floating point, which rounds twice.
        DataType::Decimal128(..) if from.is_floating() => cast(&plain_digits(values)?, to)?,
        DataType::Float32 | DataType::Float64 if from.is_decimal() => {
            cast(&cast(values, &DataType::Utf8)?, to)?
        }
        // Go through seconds: Arrow checks for overflow only in a cast between timestamps.
        DataType::Timestamp(_, zone) if matches!(from, DataType::Date32 | DataType::Date64) => {
            let seconds = cast(values, &DataType::Timestamp(TimeUnit::Second, None))?;
            cast(&cast(&seconds, &DataType::Timestamp(TimeUnit::Second, zone.clone()))?, to)?
        }
        // Round down to the coarser unit. Arrow would round towards 1970.
        DataType::Timestamp(unit, _)
            if let DataType::Timestamp(finer, zone) = from
                && finer > unit =>
        {
            let ratio = (nanos_per_tick(*unit) / nanos_per_tick(*finer)) as i64;
            let ticks = cast(values, &DataType::Int64)?;
            let ticks = ticks.as_primitive::<Int64Type>();
            let ticks: ArrayRef =
                Arc::new(ticks.unary::<_, Int64Type>(|tick| tick.div_euclid(ratio)));
            cast(&cast(&ticks, &DataType::Timestamp(*unit, zone.clone()))?, to)?
        }
        DataType::FixedSizeBinary(_) if is_text => uuids(&cast(values, &DataType::Utf8)?)?,
        DataType::FixedSizeBinary(_) => cast(&cast(values, &DataType::Binary)?, to)?,
        _ => cast(values, to)?,
    };
    if let DataType::Decimal128(precision, _) = to {
        converted.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision)?;
    }
    if let (Some(wide), Some(narrow)) =
        (values.as_primitive_opt::<Float64Type>(), converted.as_primitive_opt::<Float32Type>())
        && let Some((Some(value), _)) = wide.iter().zip(narrow).find(|(wide, narrow)| {
            wide.is_some_and(f64::is_finite) && narrow.is_some_and(f32::is_infinite)
        })
    {
        return exec_err!("{value:e} is too large");
    }
    if let Some(times) = converted.as_primitive_opt::<Time64MicrosecondType>()
        && times.iter().flatten().any(|micros| !(0..86_400_000_000).contains(&micros))
    {
        return exec_err!("a time is outside the day");
    }
    if converted.null_count() > values.null_count() {
        return exec_err!("a value does not fit in {to}");
    }
    Ok(converted)
}

/// The shortest text that reads back as the same float, with no exponent.
fn plain_digits(values: &ArrayRef) -> Result<ArrayRef> {
    let texts: StringArray = match values.as_primitive_opt::<Float32Type>() {
        Some(values) => values.iter().map(|value| value.map(|value| value.to_string())).collect(),
        None => {
            let values = cast_with_options(values, &DataType::Float64, &STRICT)?;
            values
                .as_primitive::<Float64Type>()
                .iter()
                .map(|value| value.map(|value| value.to_string()))
                .collect()
        }
    };
    Ok(Arc::new(texts))
}

fn uuids(texts: &ArrayRef) -> Result<ArrayRef> {
    let parse = |text: &str| {
        uuid::Uuid::try_parse(text)
            .map(uuid::Uuid::into_bytes)
            .or_else(|_| exec_err!("'{text}' is not a UUID"))
    };
    let values: Vec<_> = texts
        .as_string::<i32>()
        .iter()
        .map(|text| text.map(parse).transpose())
        .collect::<Result<_>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), 16)?))
}
