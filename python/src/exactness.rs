//! Refuses a frame's value that its column would round or cut. SQL's assignment does so silently.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err};

/// Fails if one of `values`, or a part of one, would change in the column `name` of type `to`.
pub(crate) fn check_fits(name: &str, values: &ArrayRef, to: &DataType) -> Result<()> {
    use DataType::*;
    match (values.data_type(), to) {
        (Dictionary(_, of), _) if !of.is_string() || !to.is_string() => {
            check_fits(name, &cast(values, of)?, to)
        }
        (List(_), List(to)) => {
            let list = values.as_list::<i32>();
            check_fits(name, &within(list.values(), list.offsets()), to.data_type())
        }
        (LargeList(_), List(to)) => {
            let list = values.as_list::<i64>();
            check_fits(name, &within(list.values(), list.offsets()), to.data_type())
        }
        (FixedSizeList(..), List(to)) => {
            check_fits(name, values.as_fixed_size_list().values(), to.data_type())
        }
        (Map(..), Map(entry, _)) => {
            let (map, Struct(to)) = (values.as_map(), entry.data_type()) else { return Ok(()) };
            let mut parts = map.entries().columns().iter().zip(to);
            parts.try_for_each(|(it, to)| {
                check_fits(name, &within(it, map.offsets()), to.data_type())
            })
        }
        (Struct(members), Struct(to)) => {
            for (member, values) in members.iter().zip(values.as_struct().columns()) {
                if let Some(to) = namesake(to, member.name()) {
                    check_fits(&format!("{name}.{}", to.name()), values, to.data_type())?;
                }
            }
            Ok(())
        }
        (Timestamp(_, Some(_)), Date32) if values.null_count() < values.len() => exec_err!(
            "the column {name} cannot hold a timestamp with a time zone, whose date depends on \
             the zone: convert the frame's column to dates first"
        ),
        (from, _) => match type_to_compare_in(from, to) {
            Some(of) => check_round_trip(name, values, &of, to),
            None => Ok(()),
        },
    }
}

/// The field called `name`, or else one whose name differs only in letter case.
pub(crate) fn namesake<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    let lower = name.to_lowercase();
    let alike = || fields.iter().find(|it| it.name().to_lowercase() == lower);
    fields.find(name).map(|(_, it)| it).or_else(alike)
}

/// The elements of the rows that have `offsets`, since a slice of a list keeps all elements.
fn within<O: OffsetSizeTrait>(elements: &ArrayRef, offsets: &[O]) -> ArrayRef {
    match (offsets.first(), offsets.last()) {
        (Some(start), Some(end)) => elements.slice(start.as_usize(), (*end - *start).as_usize()),
        _ => Arc::clone(elements),
    }
}

/// A type that holds every digit of `from`, if `to` may not. A floating-point column is taken to
/// hold any fraction, since the nearest value is all that it ever has.
fn type_to_compare_in(from: &DataType, to: &DataType) -> Option<DataType> {
    use DataType::*;
    use TimeUnit::{Microsecond, Nanosecond};
    match (from, to) {
        (_, Decimal128(..)) if from.is_string() => Some(Decimal256(76, 38)),
        (_, Date32) if from.is_string() => Some(Timestamp(Microsecond, None)),
        (_, Timestamp(Microsecond, _)) if from.is_string() => Some(Timestamp(Nanosecond, None)),
        (Timestamp(unit, _), Date32)
        | (Timestamp(unit @ Nanosecond, _), Timestamp(Microsecond, _)) => {
            Some(Timestamp(*unit, None))
        }
        (Time64(Nanosecond), Time64(Microsecond)) => Some(from.clone()),
        _ if from.is_integer() && to.is_floating() => Some(from.clone()),
        _ if from == to || !(from.is_floating() || from.is_decimal()) => None,
        _ => (to.is_integer() || to.is_decimal()).then(|| from.clone()),
    }
}

/// Text that Arrow cannot parse becomes NULL here, and is left to the engine.
fn check_round_trip(name: &str, given: &ArrayRef, of: &DataType, to: &DataType) -> Result<()> {
    // Without their zones, timestamps are compared as they are stored.
    let to = match to {
        DataType::Timestamp(unit, _) => &DataType::Timestamp(*unit, None),
        other => other,
    };
    let values = cast(given, of)?;
    let back = cast(&cast(&values, to)?, of)?;
    // `distinct` tells -0.0 from 0.0.
    let is_zero = |row| array_value_to_string(&values, row).is_ok_and(|it| it == "-0.0");
    match distinct(&values, &back)?.values().set_indices().find(|row| !is_zero(*row)) {
        Some(row) => exec_err!(
            "the column {name} cannot hold {} exactly: round or cast the frame's column first",
            array_value_to_string(
                if given.data_type().is_string() { given } else { &values },
                row
            )?
        ),
        None => Ok(()),
    }
}
