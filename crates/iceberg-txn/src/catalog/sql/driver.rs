//! Reaches SQLite through the host program's own copy of that library.
//!
//! SQLite locks its file with POSIX locks, which do not exclude one another within a process. Two
//! copies of the library in one process would each take the other's open transaction for a crashed
//! one, and roll it back. See <https://www.sqlite.org/howtocorrupt.html>, section 2.2.1.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::database::{Failure, Swap};
use crate::error::{Error, ErrorKind, Result};

/// A connection of the host's SQLite library. Dropping it rolls back an open transaction.
pub trait SqliteConnection {
    /// Runs one statement, with text for `$1`, `$2` and so on. Returns its rows, and how many rows
    /// it changed.
    ///
    /// A violated unique constraint must be an error of the kind
    /// [`AlreadyExists`](ErrorKind::AlreadyExists).
    fn run(&mut self, sql: &str, arguments: &[String]) -> Result<(Vec<Vec<String>>, u64)>;
}

/// Opens or creates a database file. The connection must start no transaction by itself, and should
/// wait for locks.
pub type OpenSqlite = fn(&Path) -> Result<Box<dyn SqliteConnection>>;

static OPEN: OnceLock<OpenSqlite> = OnceLock::new();

/// Makes every SQLite catalog that connects from now on use `open`, and not the bundled library.
/// Only the first call counts.
///
/// A program must call this if it has another copy of SQLite that may open the same file, as Python
/// has. The two copies' locks would not exclude each other, and commits could be lost.
pub fn use_sqlite_of_host(open: OpenSqlite) {
    OPEN.get_or_init(|| open);
}

/// A database file, which is opened for each request, so that no connection crosses a `fork`.
#[derive(Clone)]
pub(super) struct HostDatabase {
    open: OpenSqlite,
    path: PathBuf,
}

impl HostDatabase {
    /// `None` unless the host has asked for its own library.
    pub(super) fn at(path: &Path) -> Result<Option<Self>> {
        OPEN.get()
            .map(|open| Ok(Self { open: *open, path: std::path::absolute(path)? }))
            .transpose()
    }

    pub(super) async fn run(
        &self,
        sql: &str,
        arguments: &[&str],
    ) -> Result<(Vec<Vec<String>>, u64)> {
        let (Self { open, path }, sql) = (self.clone(), sql.to_owned());
        let arguments = Vec::from_iter(arguments.iter().map(|it| (*it).to_owned()));
        tokio::task::spawn_blocking(move || open(&path)?.run(&sql, &arguments)).await?
    }

    pub(super) async fn swap(&self, swaps: Vec<Swap>) -> Result<(), Failure> {
        let Self { open, path } = self.clone();
        let swap = move || {
            let mut connection = open(&path).map_err(Failure::Rejected)?;
            // With this lock, the COMMIT cannot fail merely because another connection is reading.
            connection.run("BEGIN EXCLUSIVE", &[]).map_err(Failure::Rejected)?;
            for Swap { sql, arguments, refusal } in swaps {
                if connection.run(&sql, &arguments).map_err(Failure::Rejected)?.1 != 1 {
                    return Err(Failure::Rejected(refusal));
                }
            }
            connection.run("COMMIT", &[]).map(drop).map_err(Failure::Unknown)
        };
        let lost = |error| Err(Failure::Unknown(Error::caused_by(ErrorKind::Internal, error)));
        tokio::task::spawn_blocking(swap).await.unwrap_or_else(lost)
    }
}
