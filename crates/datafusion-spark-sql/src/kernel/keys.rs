//! Compares values of any type as Spark does: NULL first, -0.0 equal to 0.0, and NaN last.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, make_array, make_comparator,
};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;

use crate::error::refused;

/// Gives all zeros one bit pattern, and all NaNs another, since Arrow compares floats by bits.
pub(crate) fn normalized(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float32 => {
            let one = |it: f32| if it.is_nan() { f32::NAN } else { it + 0.0 };
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(one))
        }
        DataType::Float64 => {
            let one = |it: f64| if it.is_nan() { f64::NAN } else { it + 0.0 };
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(one))
        }
        nested if nested.is_nested() => {
            let data = values.to_data();
            let parts = data.child_data().iter().map(|it| normalized(&make_array(it.clone())));
            let parts = parts.map(|it| Ok(it?.to_data())).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(parts).build()?)
        }
        _ => Arc::clone(values),
    })
}

/// Spark's functions on sets disagree among themselves on whether -0.0 equals 0.0.
pub(crate) fn refuse_negative_zero(values: &ArrayRef) -> Result<()> {
    if values.data_type().is_nested() {
        return values
            .to_data()
            .child_data()
            .iter()
            .try_for_each(|it| refuse_negative_zero(&make_array(it.clone())));
    } else if values.data_type().is_floating() {
        let doubles = cast(values, &DataType::Float64)?;
        let mut all = doubles.as_primitive::<Float64Type>().iter().flatten();
        if all.any(|it| it == 0.0 && it.is_sign_negative()) {
            return refused("-0.0 among values that are told apart as in a set");
        }
    }
    Ok(())
}

/// Compares a position of `left` with one of `right`.
pub(crate) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(&normalized(left)?, &normalized(right)?, SortOptions::default())?)
}

/// Encodes arrays of one type, so that their values can be hashed and compared with each other.
pub(crate) fn encoded(arrays: &[ArrayRef]) -> Result<Vec<Rows>> {
    let fields = arrays.iter().take(1).map(|it| SortField::new(it.data_type().clone()));
    let converter = RowConverter::new(fields.collect())?;
    arrays.iter().map(|it| Ok(converter.convert_columns(&[normalized(it)?])?)).collect()
}
