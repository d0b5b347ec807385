//! SQLite catalogs through Python's `sqlite3`, whose file locks PyIceberg shares.

use std::path::Path;

use iceberg_txn::{ErrorKind, Result, SqliteConnection};
use pyo3::prelude::*;

use crate::errors::from_python;
use crate::runtime::visit;

/// An `icesql._sqlite.Database`.
struct Connection(Py<PyAny>);

fn call<T>(work: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    visit(|py| work(py).map_err(|error| from_python(py, &error, ErrorKind::Storage)))?
}

pub(crate) fn open(path: &Path) -> Result<Box<dyn SqliteConnection>> {
    let database = call(|py| {
        py.import("icesql._sqlite")?.call_method1("Database", (path,)).map(Bound::unbind)
    })?;
    Ok(Box::new(Connection(database)))
}

impl SqliteConnection for Connection {
    fn run(&mut self, sql: &str, arguments: &[String]) -> Result<(Vec<Vec<String>>, u64)> {
        call(|py| self.0.bind(py).call_method1("run", (sql, arguments))?.extract())
    }
}

impl Drop for Connection {
    /// Releases the file's lock now. Python would get to it only when it next frees our objects.
    fn drop(&mut self) {
        let _ = call(|py| self.0.call_method0(py, "close").map(drop));
    }
}
