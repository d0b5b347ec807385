//! One reading of a result: by Arrow's C stream interface, as PyArrow's batches, or as tuples.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use arrow_pyarrow::ToPyArrow;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use iceberg_txn::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use tokio::sync::{Mutex, mpsc};

use crate::errors::{Raise, raise};
use crate::rows;
use crate::runtime::{Owned, spawn, wait};

#[pyclass(frozen, module = "icesql._native")]
pub(crate) struct Stream {
    schema: SchemaRef,
    reader: Arc<Owned<Reader>>,
}

struct Reader {
    /// `None` marks the end. A channel that closes without it has lost its task to a panic.
    batches: Mutex<mpsc::Receiver<Option<Result<RecordBatch>>>>,
    _task: SpawnedTask<()>,
}

impl Stream {
    /// Reads `rows` a little ahead of the consumer, until the stream is dropped.
    pub(crate) fn new(py: Python, mut rows: SendableRecordBatchStream) -> PyResult<Self> {
        let (schema, (sender, batches)) = (rows.schema(), mpsc::channel(2));
        let task = spawn(py, async move {
            let last = loop {
                match rows.next().await {
                    Some(Ok(batch)) if sender.send(Some(Ok(batch.clone()))).await.is_ok() => {}
                    Some(Ok(_)) => return,
                    other => break other,
                }
            };
            drop(rows);
            // A consumer may ask again after the end, but must never take a failure for the end.
            if let Some(failure) = last {
                let _ = sender.send(Some(failure)).await;
            } else {
                while sender.send(None).await.is_ok() {}
            }
        })?;
        let reader = Reader { batches: Mutex::new(batches), _task: task };
        Ok(Self { schema, reader: Arc::new(Owned::new(py, reader)?) })
    }
}

fn next(py: Python, reader: &Owned<Reader>) -> PyResult<Option<RecordBatch>> {
    // A consumer in C that always finds a batch ready would otherwise never see Ctrl-C.
    py.check_signals()?;
    let reader = reader.get()?;
    let mut received = Box::pin(async { reader.batches.lock().await.recv().await });
    match wait(py, &mut received, || Ok(()))? {
        Some(batch) => batch.transpose().or_raise(),
        None => Err(raise(ErrorKind::Internal, "the query has failed")),
    }
}

#[pymethods]
impl Stream {
    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(batch) = next(py, &self.reader)? else { return Ok(None) };
        // A batch's own schema may differ from the stream's in nullability and metadata.
        let options =
            arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let (schema, options) = (Arc::clone(&self.schema), options.with_match_field_names(false));
        let batch = RecordBatch::try_new_with_options(schema, batch.into_parts().1, &options);
        batch.or_raise()?.to_pyarrow(py).map(Some)
    }

    fn next_rows<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Bound<'py, PyTuple>>>> {
        next(py, &self.reader)?.map(|batch| rows::tuples(py, &batch)).transpose()
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.schema.to_pyarrow(py)
    }

    fn export<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let reader = Arc::clone(&self.reader);
        let batches = std::iter::from_fn(move || {
            // The consumer may hold the GIL, as Polars does, and the query may need it.
            let batch = Python::attach(|py| next(py, &reader).map_err(|it| it.to_string()));
            // The message becomes a C string.
            batch.map_err(|it| ArrowError::ExternalError(it.replace('\0', " ").into())).transpose()
        });
        let batches = RecordBatchIterator::new(batches, Arc::clone(&self.schema));
        let stream = FFI_ArrowArrayStream::new(Box::new(batches));
        PyCapsule::new(py, stream, Some(c"arrow_array_stream".into()))
    }
}
