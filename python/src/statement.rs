//! Runs a statement while Python waits, and cancels it if Python is interrupted.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_pyarrow::ToPyArrow;
use datafusion::common::Result;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::prelude::DataFrame;
use datafusion_iceberg_dml::{Execution, SessionStatus};
use futures::future::{AbortHandle, Abortable};
use futures::{FutureExt, TryStreamExt};
use iceberg_txn::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::errors::{Raise, raise};
use crate::rows;
use crate::runtime::{Owned, run, spawn, wait};
use crate::stream::Stream;

/// How long to wait for a cancelled statement to stop. One that takes longer is still being
/// planned, so it has no files to remove.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

/// A planned statement. Unless it is a query, or was only to be described, it has run.
#[pyclass(frozen, module = "icesql._native")]
pub(crate) struct Statement(Owned<Arc<State>>);

struct State {
    execution: Execution,
    rows: OnceLock<(SchemaRef, Vec<RecordBatch>)>,
}

impl State {
    async fn collect(&self) -> Result<()> {
        let stream = self.execution.start().await?;
        let rows = (stream.schema(), stream.try_collect().await?);
        self.rows.get_or_init(|| rows);
        Ok(())
    }
}

impl Statement {
    /// Awaits `plan`. With a `tick`, which is called while Python waits, also starts the statement.
    pub(crate) fn new(
        py: Python,
        plan: impl Future<Output = Result<DataFrame>> + Send + 'static,
        tick: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let planned = async {
            let execution = Execution::new(plan.await?);
            Result::<_>::Ok(Arc::new(State { execution, rows: OnceLock::new() }))
        };
        let on_tick = || tick.map_or(Ok(()), |tick| tick.call1((0, 0, 0)).map(drop));
        let state = match wait(py, &mut spawn(py, planned)?, on_tick) {
            Ok(ended) => ended.map_err(|error| raise(ErrorKind::Internal, error))?.or_raise()?,
            Err(interruption) => return Err(annotated(py, interruption, Some(false))),
        };
        let this = Self(Owned::new(py, Arc::clone(&state))?);
        match tick {
            Some(tick) if state.execution.is_query() => {
                this.follow(py, async move { state.execution.prepare().await }, tick)?;
            }
            Some(tick) => this.collect(py, tick)?,
            None => {}
        }
        Ok(this)
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        self.0.execution.schema()
    }

    /// Runs `work`, and tells `tick` the files, rows and bytes written so far.
    fn follow(
        &self,
        py: Python,
        work: impl Future<Output = Result<()>> + Send + 'static,
        tick: &Bound<PyAny>,
    ) -> PyResult<()> {
        let (execution, (stop, registration)) = (&self.0.get()?.execution, AbortHandle::new_pair());
        // The last moment at which an interruption surely commits nothing.
        let is_wanted = py.check_signals().and_then(|()| tick.call1((0, 0, 0)));
        is_wanted.map_err(|interruption| annotated(py, interruption, Some(false)))?;
        let mut task = spawn(py, Abortable::new(work, registration))?;
        let on_tick = || {
            let Some(it) = execution.status().now_or_never() else { return Ok(()) };
            tick.call1((it.files_written, it.rows_written, it.bytes_written)).map(drop)
        };
        // A signal during the last wait is handled here, where the outcome can be told with it.
        let ended = wait(py, &mut task, on_tick).map(|ended| (ended, py.check_signals()));
        let interruption = match ended {
            Ok((Ok(Ok(result)), Ok(()))) => return result.or_raise(),
            Ok((_, Ok(()))) => {
                return Err(raise(ErrorKind::Internal, "the statement has panicked"));
            }
            Ok((_, Err(interruption))) => interruption,
            Err(interruption) => {
                stop.abort();
                let start = Instant::now();
                let is_late = || start.elapsed() > TIME_TO_STOP;
                let give_up = || if is_late() { Err(interruption.clone_ref(py)) } else { Ok(()) };
                let _ = wait(py, &mut task, give_up);
                interruption
            }
        };
        // A commit that has begun runs to its end. A second Ctrl-C stops the wait for it.
        let state = Arc::clone(&self.0);
        let settled = run(py, async move {
            state.execution.wait().await;
            state.execution.status().await
        });
        let is_known = |it: &SessionStatus| it.unknown_commits == 0;
        Err(annotated(py, interruption, settled.ok().filter(is_known).map(|it| it.commits > 0)))
    }
}

/// Notes on `interruption` whether the statement has committed.
fn annotated(py: Python, interruption: PyErr, has_committed: Option<bool>) -> PyErr {
    let note = |module: Bound<PyModule>| {
        module.call_method1("note_outcome", (interruption.value(py), has_committed)).map(drop)
    };
    py.import("icesql._waiting").and_then(note).err().unwrap_or(interruption)
}

#[pymethods]
impl Statement {
    #[getter]
    fn is_query(&self) -> bool {
        self.0.execution.is_query()
    }

    #[getter]
    fn is_write(&self) -> bool {
        self.0.execution.is_write()
    }

    #[getter]
    fn is_collected(&self) -> bool {
        self.0.rows.get().is_some()
    }

    #[getter]
    fn command(&self) -> Option<&str> {
        self.0.execution.command()
    }

    /// The name, the family, the type and the nullability of each column.
    fn columns(&self) -> Vec<(&str, &str, String, bool)> {
        let fields = self.schema().fields().iter();
        fields
            .map(|it| {
                let of = it.data_type();
                (it.name().as_str(), rows::family(of), of.to_string(), it.is_nullable())
            })
            .collect()
    }

    fn arrow_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.schema().to_pyarrow(py)
    }

    fn report<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(it) = self.0.execution.report() else { return Ok(None) };
        let counts = [
            ("rows_inserted", it.rows_inserted),
            ("rows_updated", it.rows_updated),
            ("rows_deleted", it.rows_deleted),
            ("rows_copied", it.rows_copied),
            ("rows_matched_updated", it.rows_matched_updated),
            ("rows_matched_deleted", it.rows_matched_deleted),
            ("rows_not_matched_by_source_updated", it.rows_not_matched_by_source_updated),
            ("rows_not_matched_by_source_deleted", it.rows_not_matched_by_source_deleted),
        ];
        let report = counts.into_py_dict(py)?;
        report.set_item("snapshot_id", it.snapshot_id)?;
        report.set_item("skipped", it.skipped)?;
        Ok(Some(report))
    }

    /// Runs the statement and keeps its rows, unless they are kept already.
    fn collect(&self, py: Python, tick: &Bound<PyAny>) -> PyResult<()> {
        if self.is_collected() {
            return Ok(());
        }
        let state = Arc::clone(&self.0);
        self.follow(py, async move { state.collect().await }, tick)
    }

    /// Reads the rows that were kept, or else runs the query.
    fn stream(&self, py: Python) -> PyResult<Stream> {
        if let Some((schema, batches)) = self.0.rows.get() {
            let rows = MemoryStream::try_new(batches.clone(), Arc::clone(schema), None);
            return Stream::new(py, Box::pin(rows.or_raise()?));
        } else if !self.is_query() {
            return Err(raise(ErrorKind::Internal, "the statement has not run"));
        }
        let state = Arc::clone(self.0.get()?);
        Stream::new(py, run(py, async move { state.execution.start().await })?.or_raise()?)
    }
}
