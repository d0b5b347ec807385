//! The options and the report of a keyed upsert.

use crate::session::WriteReport;

/// How [`iceberg_upsert`](crate::IcebergSession::iceberg_upsert) treats its rows.
///
/// By default the key is the table's identifier fields, every row is written, and two source rows
/// with one key are an error. NULL equals NULL in a key.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_iceberg_dml::iceberg_txn::SqlCatalog;
/// use datafusion_iceberg_dml::{IcebergSession, Upsert};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (context, warehouse) = (SessionContext::new(), tempfile::tempdir()?);
/// # let catalog = SqlCatalog::local("local", warehouse.path()).await?;
/// # context.register_iceberg("lake", Arc::new(catalog)).await?;
/// context.iceberg_sql("CREATE TABLE lake.default.users AS SELECT 1 AS id, 1 AS version").await?;
///
/// let changes =
///     context.sql("SELECT * FROM (VALUES (1, 3), (1, 2), (2, 1)) t (id, version)").await?;
/// let options = Upsert::default().with_keys(["id"]).with_latest_by("version");
/// let report = context.iceberg_upsert("lake.default.users", changes, &options).await?;
///
/// assert_eq!((report.inserted, report.updated), (1, 1));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Upsert {
    pub(crate) keys: Vec<String>,
    pub(crate) latest_by: Option<String>,
    pub(crate) skip_unchanged: bool,
    pub(crate) blind: bool,
    pub(crate) skip_matched: bool,
    pub(crate) skip_unmatched: bool,
    pub(crate) partial: bool,
    pub(crate) branch: Option<String>,
    pub(crate) summary: Vec<(String, String)>,
    pub(crate) batch: Option<(String, u64)>,
}

impl Upsert {
    /// Matches rows by these columns. `a.b` names a member of a struct.
    pub fn with_keys(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keys: keys.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps, of the rows that share a key, the one with the greatest value in `column`.
    ///
    /// NULL sorts lowest. On a tie, the last row of a stream wins, or an arbitrary row of a
    /// DataFrame. If the table also has the column and the upsert is not blind, a stored row with a
    /// greater value is kept.
    pub fn with_latest_by(self, column: impl Into<String>) -> Self {
        Self { latest_by: Some(column.into()), ..self }
    }

    /// Skips the update of a stored row that already has the source row's values.
    pub fn with_skip_unchanged(self, skip_unchanged: bool) -> Self {
        Self { skip_unchanged, ..self }
    }

    /// With `false`, leaves every stored row as it is, and only inserts.
    pub fn with_updates(self, updates: bool) -> Self {
        Self { skip_matched: !updates, ..self }
    }

    /// With `false`, drops the source rows whose keys are new, and only updates.
    pub fn with_inserts(self, inserts: bool) -> Self {
        Self { skip_unmatched: !inserts, ..self }
    }

    /// Lets the source lack columns other than the keys. Such a column keeps its stored value in an
    /// update, and takes its default in an insert.
    pub fn with_partial_rows(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// Writes to this branch, which must exist, and not to `main`.
    pub fn with_branch(self, branch: impl Into<String>) -> Self {
        Self { branch: Some(branch.into()), ..self }
    }

    /// Reads no row of the table: adds every source row, and an equality delete of its key.
    ///
    /// Readers apply the deletes until the table is compacted, and not every engine can.
    pub fn with_blind(self, blind: bool) -> Self {
        Self { blind, ..self }
    }

    /// Adds an entry to the snapshot's summary.
    pub fn with_summary(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.summary.push((key.into(), value.into()));
        self
    }

    /// Makes the upsert safe to replay: it does nothing if the table has this batch already.
    pub fn with_batch(self, application: impl Into<String>, number: u64) -> Self {
        Self { batch: Some((application.into(), number)), ..self }
    }
}

/// What an upsert did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UpsertReport {
    /// Rows whose key was new. A blind upsert cannot tell, and counts all its rows here.
    pub inserted: u64,
    /// Stored rows that were replaced.
    pub updated: u64,
    /// Other rows that copy-on-write carried over to new files.
    pub copied: u64,
    /// Whether the upsert was skipped because the table already had [the
    /// batch](Upsert::with_batch).
    pub skipped: bool,
    /// The snapshot that the upsert made, if it changed anything. See [`WriteReport::snapshot_id`].
    pub snapshot_id: Option<i64>,
}

impl UpsertReport {
    pub(crate) fn of(report: WriteReport) -> Self {
        Self {
            inserted: report.rows_inserted,
            updated: report.rows_updated,
            copied: report.rows_copied,
            skipped: report.skipped,
            snapshot_id: report.snapshot_id,
        }
    }
}
