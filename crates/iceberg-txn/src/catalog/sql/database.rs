//! Runs SQL on SQLite or PostgreSQL. All arguments and results are text.

use std::time::Duration;

use sqlx::{query, query_as, query_scalar};

use super::address::Address;
use crate::error::{Error, ErrorKind, Result};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
enum Pool {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
    #[cfg(feature = "sqlite")]
    Host(super::driver::HostDatabase),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// Expands `$body` once for each kind of pool, since their types differ. The host's SQLite has
/// no pool, and gets `$hosted`.
macro_rules! with_pool {
    ($database:expr, $host:ident => $hosted:expr, $pool:ident => $body:expr) => {
        match &$database.pool {
            #[cfg(feature = "sqlite")]
            Pool::Host($host) => $hosted,
            #[cfg(feature = "sqlite")]
            Pool::Sqlite($pool) => $body,
            #[cfg(feature = "postgres")]
            Pool::Postgres($pool) => $body,
        }
    };
}

macro_rules! bound {
    ($query:expr, $arguments:expr) => {
        $arguments.iter().fold($query, |query, argument| query.bind(argument.to_string()))
    };
}

/// A compare-and-swap statement. Unless it changes exactly one row, the commit fails with
/// `refusal`.
pub(super) struct Swap {
    pub(super) sql: String,
    pub(super) arguments: Vec<String>,
    pub(super) refusal: Error,
}

/// A failed swap, which either certainly did not commit or may have.
pub(super) enum Failure {
    Rejected(Error),
    Unknown(Error),
}

#[derive(Clone)]
pub(super) struct Database {
    pool: Pool,
    /// The prefix of error messages.
    label: String,
}

impl Database {
    pub(super) async fn connect(address: &Address, label: String) -> Result<Self> {
        #[cfg(feature = "sqlite")]
        #[allow(irrefutable_let_patterns, reason = "each kind of database is a feature")]
        if let Address::Sqlite(path) = address
            && let Some(host) = super::driver::HostDatabase::at(path)?
        {
            return Ok(Self { pool: Pool::Host(host), label });
        }
        match connect(address).await {
            Ok(pool) => Ok(Self { pool, label }),
            Err(error) => Err(failure(&error).within(label)),
        }
    }

    pub(super) async fn columns(&self, table: &str) -> Result<Vec<String>> {
        let sql = match self.pool {
            #[cfg(feature = "sqlite")]
            Pool::Sqlite(_) | Pool::Host(_) => "SELECT name FROM pragma_table_info($1)",
            #[cfg(feature = "postgres")]
            Pool::Postgres(_) => {
                "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass($1)"
            }
        };
        self.texts(sql, &[table]).await
    }

    pub(super) async fn texts(&self, sql: &str, arguments: &[&str]) -> Result<Vec<String>> {
        with_pool!(
            self,
            host => Ok(self.labelled(host.run(sql, arguments).await)?.0.concat()),
            pool => self.ask(bound!(query_scalar(sql), arguments).fetch_all(pool)).await
        )
    }

    /// Runs a query that returns three text columns.
    pub(super) async fn triples(
        &self,
        sql: &str,
        arguments: &[&str],
    ) -> Result<Vec<(String, String, String)>> {
        with_pool!(
            self,
            host => {
                let rows = self.labelled(host.run(sql, arguments).await)?.0.into_iter();
                let triple = |row| <[String; 3]>::try_from(row).map(Into::into).ok();
                Ok(rows.filter_map(triple).collect())
            },
            pool => self.ask(bound!(query_as(sql), arguments).fetch_all(pool)).await
        )
    }

    /// Returns the number of rows changed.
    pub(super) async fn execute(&self, sql: &str, arguments: &[&str]) -> Result<u64> {
        with_pool!(
            self,
            host => Ok(self.labelled(host.run(sql, arguments).await)?.1),
            pool => Ok(self.ask(bound!(query(sql), arguments).execute(pool)).await?.rows_affected())
        )
    }

    /// Runs `swaps` in one transaction. Only a failure of the `COMMIT` can leave the outcome
    /// unknown.
    pub(super) async fn swap(&self, swaps: Vec<Swap>) -> Result<(), Failure> {
        with_pool!(self, host => host.swap(swaps).await, pool => {
            let mut transaction = self.ask(pool.begin()).await.map_err(Failure::Rejected)?;
            for Swap { sql, arguments, refusal } in swaps {
                let done = self.ask(bound!(query(&sql), arguments).execute(&mut *transaction));
                if done.await.map_err(Failure::Rejected)?.rows_affected() != 1 {
                    return Err(Failure::Rejected(refusal));
                }
            }
            timed(STATEMENT_TIMEOUT, transaction.commit()).await.map_err(|error| {
                let failure = failure(&error).within(&self.label);
                if failure.kind() == ErrorKind::Conflict || is_busy(&error) { Failure::Rejected(failure) } else { Failure::Unknown(failure) }
            })
        })
    }

    async fn ask<T>(&self, request: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        timed(STATEMENT_TIMEOUT, request).await.map_err(|error| failure(&error).within(&self.label))
    }

    #[cfg(feature = "sqlite")]
    fn labelled<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.within(&self.label))
    }
}

async fn connect(address: &Address) -> sqlx::Result<Pool> {
    match address {
        #[cfg(feature = "sqlite")]
        Address::Sqlite(path) => {
            let options = sqlx::sqlite::SqliteConnectOptions::new()
                .filename(path)
                .create_if_missing(true)
                .busy_timeout(Duration::from_secs(30));
            let pool = sqlx::pool::PoolOptions::new().max_connections(4);
            Ok(Pool::Sqlite(pool.connect_with(options).await?))
        }
        #[cfg(feature = "postgres")]
        Address::Postgres(options) => {
            use sqlx::{ConnectOptions, Connection};
            // Try one connection first: a pool would retry until it timed out, and hide the cause.
            timed(crate::io::network::FIRST_CONTACT, async {
                options.connect().await?.close().await
            })
            .await?;
            let pool = sqlx::pool::PoolOptions::new().max_connections(4);
            Ok(Pool::Postgres(pool.connect_lazy_with((**options).clone())))
        }
    }
}

async fn timed<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let late = |_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

fn failure(error: &sqlx::Error) -> Error {
    let kind = match error.as_database_error() {
        Some(error) if error.is_unique_violation() => ErrorKind::AlreadyExists,
        // PostgreSQL's `serialization_failure` and `deadlock_detected`.
        Some(error) if matches!(error.code().as_deref(), Some("40001" | "40P01")) => {
            ErrorKind::Conflict
        }
        _ => ErrorKind::Storage,
    };
    Error::new(kind, error.to_string())
}

/// SQLITE_BUSY, in any of its variants, means that nothing was written.
fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    // PostgreSQL's codes have five characters, and must not be read as SQLite's.
    let code = code.filter(|code| code.len() < 5).and_then(|code| code.parse::<u32>().ok());
    code.is_some_and(|code| code & 0xff == 5)
}
