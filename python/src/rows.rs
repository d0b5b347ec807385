//! Converts Arrow's values to Python's, so that rows can be fetched without PyArrow.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, UInt64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};

use crate::errors::Raise;

type Values<'py> = Vec<Bound<'py, PyAny>>;

pub(crate) fn tuples<'py>(
    py: Python<'py>,
    batch: &RecordBatch,
) -> PyResult<Vec<Bound<'py, PyTuple>>> {
    let columns = batch.columns().iter().map(|it| values(py, it)).collect::<PyResult<Vec<_>>>()?;
    (0..batch.num_rows()).map(|row| PyTuple::new(py, columns.iter().map(|it| &it[row]))).collect()
}

/// PEP 249's name for the family of a type, or else an empty one.
pub(crate) fn family(of: &DataType) -> &'static str {
    match of {
        _ if of.is_numeric() || *of == DataType::Boolean => "NUMBER",
        _ if of.is_string() => "STRING",
        _ if of.is_binary() => "BINARY",
        _ if of.is_temporal() => "DATETIME",
        DataType::Dictionary(_, values) => family(values),
        _ => "",
    }
}

fn converted(array: &ArrayRef, to: &DataType) -> PyResult<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).or_raise()
}

pub(crate) fn values<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Values<'py>> {
    use DataType::*;
    let nulls = array.logical_nulls();
    let each = |value: &dyn Fn(usize) -> PyResult<Bound<'py, PyAny>>| {
        let is_null = |row| nulls.as_ref().is_some_and(|it| it.is_null(row));
        let one = |row| if is_null(row) { Ok(py.None().into_bound(py)) } else { value(row) };
        (0..array.len()).map(one).collect::<PyResult<Values>>()
    };
    // Counts of days or microseconds, given to a function of `icesql._values`.
    let counted = |unit: DataType, function: &str| {
        let counts = converted(&converted(array, &unit)?, &Int64)?;
        let function = py.import("icesql._values")?.getattr(function)?;
        each(&|row| function.call1((counts.as_primitive::<Int64Type>().value(row),)))
    };
    let micro = TimeUnit::Microsecond;
    match array.data_type() {
        Boolean => each(&|row| array.as_boolean().value(row).into_bound_py_any(py)),
        UInt64 => each(&|row| array.as_primitive::<UInt64Type>().value(row).into_bound_py_any(py)),
        of if of.is_integer() => {
            let all = converted(array, &Int64)?;
            each(&|row| all.as_primitive::<Int64Type>().value(row).into_bound_py_any(py))
        }
        of if of.is_floating() => {
            let all = converted(array, &Float64)?;
            each(&|row| all.as_primitive::<Float64Type>().value(row).into_bound_py_any(py))
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let all = converted(array, &LargeBinary)?;
            each(&|row| Ok(PyBytes::new(py, all.as_binary::<i64>().value(row)).into_any()))
        }
        Date32 | Date64 => counted(Date32, "date_of"),
        Time32(_) | Time64(_) => counted(Time64(micro), "time_of"),
        Duration(_) => counted(Duration(micro), "timedelta_of"),
        Timestamp(_, None) => counted(Timestamp(micro, None), "datetime_of"),
        Timestamp(_, zone) => counted(Timestamp(micro, zone.clone()), "instant_of"),
        Dictionary(_, of) => values(py, &converted(array, of)?),
        List(_) => each(&|row| {
            Ok(PyList::new(py, values(py, &array.as_list::<i32>().value(row))?)?.into_any())
        }),
        LargeList(of) | FixedSizeList(of, _) => {
            values(py, &converted(array, &List(of.to_owned()))?)
        }
        Map(..) => each(&|row| {
            let entries = array.as_map().value(row);
            let pairs =
                values(py, entries.column(0))?.into_iter().zip(values(py, entries.column(1))?);
            Ok(PyList::new(py, pairs)?.into_any())
        }),
        Struct(fields) => {
            let members = array.as_struct().columns().iter().map(|it| values(py, it));
            let members = members.collect::<PyResult<Vec<_>>>()?;
            each(&|row| {
                let all = PyDict::new(py);
                for (field, member) in fields.iter().zip(&members) {
                    all.set_item(field.name(), &member[row])?;
                }
                Ok(all.into_any())
            })
        }
        // Strings, decimals, and what Python has no type for, such as an interval of months.
        of => {
            let class = py.import("decimal")?.getattr("Decimal")?;
            let texts = ArrayFormatter::try_new(array, &FormatOptions::new()).or_raise()?;
            each(&|row| {
                let text = texts.value(row).try_to_string().or_raise()?;
                if of.is_decimal() { class.call1((text,)) } else { text.into_bound_py_any(py) }
            })
        }
    }
}
