//! The threads that run statements: how Python waits for them, and what `fork` and exit do to them.

use std::cell::Cell;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use iceberg_txn::{Error, ErrorKind};
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::errors::raise;

/// How often a waiting thread lets Python handle signals and draw progress.
const TICK: Duration = Duration::from_millis(50);
/// How long exit waits for threads that are within Python code, such as a slow generator.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static VISITS: AtomicUsize = AtomicUsize::new(0);
/// The runtime, and the process that started it. It is locked only under the GIL, and so never at
/// the moment of a `fork`.
static RUNTIME: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);

thread_local! {
    /// Whether this thread runs the interpreter's exit, which spares it alone.
    static IS_SPARED: Cell<bool> = const { Cell::new(false) };
}

fn runtime(_: Python) -> PyResult<&'static Runtime> {
    let mut known = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((process, runtime)) = *known
        && process == std::process::id()
    {
        return Ok(runtime);
    }
    let runtime = Box::leak(Box::new(icesql::new_runtime()?));
    *known = Some((std::process::id(), runtime));
    Ok(runtime)
}

/// Starts `work`. Dropping the task cancels it.
pub(crate) fn spawn<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = T> + Send + 'static,
) -> PyResult<SpawnedTask<T>> {
    let _entered = runtime(py)?.enter();
    Ok(SpawnedTask::spawn(work))
}

/// Runs `work` to its end, or until a signal handler raises.
pub(crate) fn run<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = T> + Send + 'static,
) -> PyResult<T> {
    wait(py, &mut spawn(py, work)?, || Ok(()))?.map_err(|error| raise(ErrorKind::Internal, error))
}

/// Waits without the GIL. Gives up if a signal handler or `tick` raises.
pub(crate) fn wait<F: Future<Output: Send> + Send + Unpin>(
    py: Python,
    future: &mut F,
    mut tick: impl FnMut() -> PyResult<()>,
) -> PyResult<F::Output> {
    loop {
        // A daemon thread must be out of Rust before Python kills it. `SystemExit` ends it quietly.
        let _visit = Visit::start().map_err(|_| PySystemExit::new_err(()))?;
        if let Some(output) = py.detach(|| poll_for_a_tick(future)) {
            return Ok(output);
        }
        py.check_signals()?;
        tick()?;
    }
}

/// Tokio's timer is no use here: it stalls while all workers are busy with scans.
fn poll_for_a_tick<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, start) = (Waker::from(Arc::new(Unpark(std::thread::current()))), Instant::now());
    loop {
        if let Poll::Ready(output) = Pin::new(&mut *future).poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        std::thread::park_timeout(TICK.checked_sub(start.elapsed())?);
    }
}

/// A value that only the process that made it may use or drop.
///
/// A forked child that dropped its copy would delete the parent's spill files and uncommitted files.
pub(crate) struct Owned<T> {
    /// Empty only during the drop.
    value: Vec<T>,
    process: u32,
    runtime: &'static Runtime,
}

impl<T> Owned<T> {
    pub(crate) fn new(py: Python, value: T) -> PyResult<Self> {
        Ok(Self { value: vec![value], process: std::process::id(), runtime: runtime(py)? })
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        if self.process == std::process::id() {
            return Ok(self);
        }
        let message = "a result or a transaction from before a fork belongs to the parent process";
        Err(raise(ErrorKind::Invalid, message))
    }
}

/// For what is safe in any process: reading plain data.
impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value[0]
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // During exit, a cancelled task would release Python's buffers on a thread that Python kills.
        if self.process != std::process::id() || IS_EXITING.load(SeqCst) {
            std::mem::forget(self.value.pop());
        } else {
            // Within the runtime, files are removed in the background.
            let _entered = self.runtime.enter();
            self.value.clear();
        }
    }
}

/// Keeps the interpreter from exiting while a thread within Rust may run Python code. Python kills a
/// thread that asks for the GIL during exit, and doing so within Rust aborts the process.
pub(crate) struct Visit(());

impl Visit {
    pub(crate) fn start() -> Result<Self, Error> {
        VISITS.fetch_add(1, SeqCst);
        let visit = Self(());
        if IS_EXITING.load(SeqCst) && !IS_SPARED.get() {
            return Err(Error::new(ErrorKind::Internal, "Python is exiting"));
        }
        Ok(visit)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        VISITS.fetch_sub(1, SeqCst);
    }
}

/// Runs Python code from one of our threads. This blocks.
pub(crate) fn visit<T>(work: impl FnOnce(Python) -> T) -> Result<T, Error> {
    Visit::start().map(|_visit| Python::attach(work))
}

/// Stops our threads from calling Python, and waits for those that are doing so. For `atexit`.
#[pyfunction]
pub(crate) fn leave_python(py: Python) {
    IS_SPARED.set(true);
    IS_EXITING.store(true, SeqCst);
    log::set_max_level(log::LevelFilter::Off);
    let known = *RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    let Some((_, runtime)) = known.filter(|(process, _)| *process == std::process::id()) else {
        return;
    };
    py.detach(|| {
        let start = Instant::now();
        // A task that was just cancelled may still hold Python's buffers. Others never end.
        while (VISITS.load(SeqCst) > 0 && start.elapsed() < TIME_TO_LEAVE)
            || (runtime.metrics().num_alive_tasks() > 0 && start.elapsed() < TICK)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}
