//! `icesql._native`: the engine behind the Python package. `icesql/_native.pyi` has its types.
//!
//! Two rules keep Python and Rust's threads from deadlocking. No Python thread waits for Rust while
//! it holds the GIL, and Rust calls back into Python only from threads that may block.

mod catalog;
mod errors;
mod exactness;
mod frame_types;
mod frames;
mod parameters;
mod rows;
mod runtime;
mod session;
mod sqlite;
mod statement;
mod stream;

use std::ffi::OsString;

use log::LevelFilter;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the shell, and returns its exit status.
#[pyfunction]
fn run_shell(py: Python, command_line: Vec<OsString>) -> u8 {
    py.detach(|| icesql::run_shell(command_line.into_iter()))
}

/// Connects the engine to Python's `logging` and `sqlite3`. The shell does without both.
#[pyfunction]
fn join_python(py: Python) -> PyResult<()> {
    iceberg_txn::use_sqlite_of_host(sqlite::open);
    // Dependencies are left out, because their records may hold secrets.
    let logger = pyo3_log::Logger::new(py, pyo3_log::Caching::Loggers)?
        .set_prefix("icesql")
        .filter(LevelFilter::Off)
        .filter_target("iceberg_txn".into(), LevelFilter::Info)
        .filter_target("datafusion_iceberg_dml".into(), LevelFilter::Info);
    // It fails only if it is installed already.
    let _ = logger.install();
    Ok(())
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<frames::Frame>()?;
    module.add_class::<frames::RowsSeen>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<statement::Statement>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(join_python, module)?)?;
    module.add_function(wrap_pyfunction!(run_shell, module)?)?;
    module.add_function(wrap_pyfunction!(runtime::leave_python, module)?)
}
