//! A Python frame as a source of rows, read through Arrow's C stream interface.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::FromPyArrow;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::logical_expr::{BinaryExpr, Expr};
use datafusion_iceberg_dml::{BatchSource, UpsertSource};
use iceberg_txn::ErrorKind;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::{from_python, raise};
use crate::exactness::{check_fits, namesake};
use crate::frame_types::{conformed, field_for_engine};
use crate::rows;
use crate::runtime::{Visit, visit};
use crate::statement::Statement;

#[pyclass(frozen, module = "icesql._native")]
pub(crate) struct Frame(Arc<Source>);

/// Whether an object has given rows to any statement. Its frames share this.
#[pyclass(frozen, module = "icesql._native")]
pub(crate) struct RowsSeen(Arc<AtomicBool>);

#[pymethods]
impl RowsSeen {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }
}

#[derive(Debug)]
struct Source {
    schema: SchemaRef,
    rows: Rows,
    is_fixed: bool,
    seen: Option<Arc<AtomicBool>>,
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
    #[pyo3(signature = (rows, reopen, is_fixed, seen = None))]
    fn new(
        rows: &Bound<PyAny>,
        reopen: Option<Py<PyAny>>,
        is_fixed: bool,
        seen: Option<&RowsSeen>,
    ) -> PyResult<Self> {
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
        let schema =
            Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(field_for_engine))));
        let rows = reopen.map_or_else(|| Rows::Once(Mutex::new(Some(reader))), Rows::Reopened);
        let seen = seen.map(|it| Arc::clone(&it.0));
        Ok(Self(Arc::new(Source { schema, rows, is_fixed, seen, exact: Mutex::default() })))
    }

    fn names(&self) -> Vec<String> {
        self.0.schema.fields().iter().map(|it| it.name().clone()).collect()
    }

    /// Makes it an error to read a value that the namesake column of `table` would round or cut.
    fn must_fit(&self, table: &Statement) {
        let wanted = |field: &Arc<Field>| {
            let to = namesake(table.schema().fields(), field.name())?.data_type();
            (field.data_type() != to).then(|| to.clone())
        };
        *self.0.exact.lock() = self.0.schema.fields().iter().map(wanted).collect();
    }
}

impl Frame {
    pub(crate) fn source(&self) -> UpsertSource {
        UpsertSource::from_batches(Arc::clone(&self.0) as _)
    }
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
            awaiting_rows: self.seen.clone(),
        }))
    }
}

struct Scan {
    /// `None` only during the drop.
    reader: Option<ArrowArrayStreamReader>,
    columns: Vec<usize>,
    schema: SchemaRef,
    exact: Vec<Option<DataType>>,
    /// The source's [`RowsSeen`], until the first row.
    awaiting_rows: Option<Arc<AtomicBool>>,
}

impl Scan {
    fn read(&mut self) -> Result<Option<RecordBatch>> {
        // The producer takes the GIL itself if it needs it.
        let _visit = Visit::start().map_err(external)?;
        let batch = match self.reader.as_mut().and_then(Iterator::next) {
            None if self.awaiting_rows.as_ref().is_some_and(|seen| seen.load(Relaxed)) => {
                return exec_err!(
                    "this frame gave rows to an earlier statement and has none now, so it may read \
                     from a stream that has ended: make a new one"
                );
            }
            None => return Ok(None),
            Some(Ok(batch)) => batch.project(&self.columns)?,
            Some(Err(error)) => return exec_err!("cannot read the frame: {error}"),
        };
        if let Some(seen) = self.awaiting_rows.take_if(|_| batch.num_rows() > 0) {
            seen.store(true, Relaxed);
        }
        let batch = conformed(batch, &self.schema)?;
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
