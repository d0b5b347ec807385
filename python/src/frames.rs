//! A Python frame as a source of rows, read through Arrow's C stream interface.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, RecordBatchReader, make_array};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow::util::display::array_value_to_string;
use arrow_pyarrow::FromPyArrow;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::logical_expr::{BinaryExpr, Expr};
use datafusion_iceberg_dml::{BatchSource, UpsertSource};
use iceberg_txn::ErrorKind;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::{from_python, raise};
use crate::rows;
use crate::runtime::{Visit, visit};
use crate::statement::Statement;

#[pyclass(frozen, module = "icesql._native")]
pub(crate) struct Frame(Arc<Source>);

#[derive(Debug)]
struct Source {
    schema: SchemaRef,
    rows: Rows,
    is_fixed: bool,
    /// For each column, the type to which its values must convert without losing digits, if any.
    exact: Mutex<Vec<Option<DataType>>>,
}

#[derive(Debug)]
enum Rows {
    Once(Mutex<Option<ArrowArrayStreamReader>>),
    /// Takes the indexes of the wanted columns and some comparisons, and returns a new stream.
    Reopened(Py<PyAny>),
}

#[pymethods]
impl Frame {
    #[new]
    fn new(rows: &Bound<PyAny>, reopen: Option<Py<PyAny>>, is_fixed: bool) -> PyResult<Self> {
        let reader = ArrowArrayStreamReader::from_pyarrow_bound(rows)?;
        let schema = reader.schema();
        // Arrow holds these as plain numbers, which mean nothing without pandas.
        let is_pandas =
            |it: &&Field| it.extension_type_name().is_some_and(|of| of.starts_with("pandas."));
        if let Some(field) = schema.flattened_fields().into_iter().find(is_pandas) {
            let message =
                format!("the pandas period or interval in {} is not supported", field.name());
            return Err(raise(ErrorKind::Unsupported, message));
        }
        let rows = reopen.map_or_else(|| Rows::Once(Mutex::new(Some(reader))), Rows::Reopened);
        Ok(Self(Arc::new(Source { schema, rows, is_fixed, exact: Mutex::default() })))
    }

    fn names(&self) -> Vec<String> {
        self.0.schema.fields().iter().map(|it| it.name().clone()).collect()
    }

    /// Makes it an error to read a value that the namesake column of `table` would round or cut.
    fn must_fit(&self, table: &Statement) {
        let wanted = |field: &Arc<Field>| {
            let (columns, name) = (table.schema().fields(), field.name());
            let alike =
                || columns.iter().find(|it| it.name().to_lowercase() == name.to_lowercase());
            let to = columns.find(name).map(|(_, it)| it).or_else(alike)?.data_type();
            may_lose_digits(field.data_type(), to).then(|| to.clone())
        };
        *self.0.exact.lock() = self.0.schema.fields().iter().map(wanted).collect();
    }
}

impl Frame {
    pub(crate) fn source(&self) -> UpsertSource {
        UpsertSource::from_batches(Arc::clone(&self.0) as _)
    }
}

fn may_lose_digits(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Dictionary, Time64, Timestamp};
    match (from, to) {
        (Dictionary(_, from), to) => may_lose_digits(from, to),
        (Timestamp(..), Date32) => true,
        (Timestamp(from, _), Timestamp(to, _)) | (Time64(from), Time64(to)) => {
            *from == TimeUnit::Nanosecond && from != to
        }
        _ => {
            from != to
                && (from.is_floating() || from.is_decimal())
                && (to.is_integer() || to.is_decimal())
        }
    }
}

/// Converts `values` to `to` and back, and fails if one has changed.
fn check_fits(name: &str, values: &ArrayRef, to: &DataType) -> Result<()> {
    // Without their zones, timestamps are compared as they are stored.
    fn bare(of: &DataType) -> DataType {
        match of {
            DataType::Dictionary(_, values) => bare(values),
            DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, None),
            other => other.clone(),
        }
    }
    let values = cast(values, &bare(values.data_type()))?;
    let back = cast(&cast(&values, &bare(to))?, values.data_type())?;
    // `distinct` tells -0.0 from 0.0.
    let is_zero = |row| array_value_to_string(&values, row).is_ok_and(|it| it == "-0.0");
    match distinct(&values, &back)?.values().set_indices().find(|row| !is_zero(*row)) {
        Some(row) => exec_err!(
            "the column {name} cannot hold {} exactly: round or cast the frame's column first",
            array_value_to_string(&values, row)?
        ),
        None => Ok(()),
    }
}

/// Puts back the type `Null` wherever `of` has it, for which `_frames.py` has Polars send booleans.
fn with_null_types(data: ArrayData, of: &DataType) -> Result<ArrayData> {
    if of.is_null() {
        return Ok(ArrayData::new_null(of, data.len()));
    }
    let wanted = ArrayData::new_empty(of);
    let children = data.child_data().iter().zip(wanted.child_data());
    let children = children.map(|(child, of)| with_null_types(child.clone(), of.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(of.clone()).child_data(children).build()?)
}

/// A filter as a column's name, an operator and a value, if it has that form.
fn comparison(filter: &Expr) -> Option<(&str, String, &ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    let value = right.as_literal()?;
    let is_simple = value.data_type().is_integer()
        || matches!(value, ScalarValue::Utf8(_) | ScalarValue::Date32(_));
    (is_simple && !value.is_null()).then_some((&left.try_as_col()?.name, op.to_string(), value))
}

fn external(error: iceberg_txn::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

impl Source {
    fn open(&self, columns: &[usize], filters: &[Expr]) -> Result<ArrowArrayStreamReader> {
        let reopen = match &self.rows {
            Rows::Reopened(reopen) => reopen,
            Rows::Once(reader) => {
                let Some(reader) = reader.lock().take() else {
                    return exec_err!("a stream can be read only once: collect it, or use a CTE");
                };
                return Ok(reader);
            }
        };
        let open = |py: Python| {
            let compared = filters.iter().filter_map(comparison).map(|(name, operator, value)| {
                let value = value.to_array().map_err(|error| raise(ErrorKind::Internal, error))?;
                Ok((name, operator, rows::values(py, &value)?.pop()))
            });
            let stream =
                reopen.bind(py).call1((columns, compared.collect::<PyResult<Vec<_>>>()?))?;
            ArrowArrayStreamReader::from_pyarrow_bound(&stream)
        };
        let opened = visit(|py| open(py).map_err(|it| from_python(py, &it, ErrorKind::Invalid)));
        opened.flatten().map_err(external)
    }
}

impl BatchSource for Source {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_fixed(&self) -> bool {
        self.is_fixed
    }

    fn scan(
        &self,
        columns: &[usize],
        filters: &[Expr],
    ) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>>>> {
        let reader = self.open(columns, filters)?;
        let schema = reader.schema();
        let found = columns.iter().map(|at| schema.index_of(self.schema.field(*at).name()));
        let exact = self.exact.lock();
        Ok(Box::new(Scan {
            columns: found.collect::<Result<_, _>>()?,
            exact: columns.iter().map(|at| exact.get(*at).cloned().flatten()).collect(),
            schema: Arc::new(self.schema.project(columns)?),
            reader: Some(reader),
        }))
    }
}

struct Scan {
    /// `None` only during the drop.
    reader: Option<ArrowArrayStreamReader>,
    columns: Vec<usize>,
    schema: SchemaRef,
    exact: Vec<Option<DataType>>,
}

impl Scan {
    fn read(&mut self) -> Result<Option<RecordBatch>> {
        // The producer takes the GIL itself if it needs it.
        let _visit = Visit::start().map_err(external)?;
        let mut batch = match self.reader.as_mut().and_then(Iterator::next) {
            None => return Ok(None),
            Some(Ok(batch)) => batch.project(&self.columns)?,
            Some(Err(error)) => return exec_err!("cannot read the frame: {error}"),
        };
        if self.schema.flattened_fields().iter().any(|it| it.data_type().is_null()) {
            let columns = batch.columns().iter().zip(self.schema.fields());
            let columns =
                columns.map(|(it, field)| with_null_types(it.to_data(), field.data_type()));
            let columns = columns.map(|it| it.map(make_array)).collect::<Result<_>>()?;
            batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        }
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        for ((field, values), to) in columns.zip(&self.exact) {
            to.iter().try_for_each(|to| check_fits(field.name(), values, to))?;
        }
        Ok(Some(batch))
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl Drop for Scan {
    /// Releasing the stream runs Python code.
    fn drop(&mut self) {
        match Visit::start() {
            Ok(_visit) => drop(self.reader.take()),
            Err(_) => std::mem::forget(self.reader.take()),
        }
    }
}
