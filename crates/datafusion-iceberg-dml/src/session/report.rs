//! What a write did, for a caller that wants more than the counts in its result.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::StatementContext;

/// What one INSERT, MERGE, UPDATE or DELETE did.
///
/// The four counts by clause are those of a MERGE, and zero for other writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteReport {
    /// The snapshot that the write made, or in a transaction the one that COMMIT will make for it.
    /// `None` if it changed nothing.
    pub snapshot_id: Option<i64>,
    /// Whether the write was skipped because the table already had its batch id.
    pub skipped: bool,
    /// Rows that were added.
    pub rows_inserted: u64,
    /// Rows that got new values.
    pub rows_updated: u64,
    /// Rows that were deleted. Those that an overwrite replaces are not counted.
    pub rows_deleted: u64,
    /// Unchanged rows that copy-on-write carried over to new files.
    pub rows_copied: u64,
    /// Rows that a WHEN MATCHED clause updated.
    pub rows_matched_updated: u64,
    /// Rows that a WHEN MATCHED clause deleted.
    pub rows_matched_deleted: u64,
    /// Rows that a WHEN NOT MATCHED BY SOURCE clause updated.
    pub rows_not_matched_by_source_updated: u64,
    /// Rows that a WHEN NOT MATCHED BY SOURCE clause deleted.
    pub rows_not_matched_by_source_deleted: u64,
}

impl WriteReport {
    /// Adds a `later` MERGE of the same statement.
    pub(crate) fn add(&mut self, later: &Self) {
        self.snapshot_id = later.snapshot_id.or(self.snapshot_id);
        self.rows_inserted += later.rows_inserted;
        self.rows_updated += later.rows_updated;
        self.rows_deleted += later.rows_deleted;
        self.rows_copied += later.rows_copied;
        self.rows_matched_updated += later.rows_matched_updated;
        self.rows_matched_deleted += later.rows_matched_deleted;
    }

    /// Executes `statement`, and returns its report if it was a write to an Iceberg table.
    ///
    /// The rows of its result are dropped.
    pub async fn collect(statement: DataFrame) -> Result<Option<Self>> {
        let (mut state, plan) = statement.into_parts();
        let mut context = StatementContext::of(&state);
        // Use a fresh slot for the report, because clones of the DataFrame may be running too.
        context.report = Arc::default();
        context.install(&mut state);
        let mut rows = DataFrame::new(state, plan).execute_stream().await?;
        while rows.try_next().await?.is_some() {}
        Ok(context.report.lock().take())
    }
}
