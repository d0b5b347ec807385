//! The columns that a changelog adds to those of its table.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::Result;
use iceberg_txn::Change;

use super::Changelog;

/// How many of the [`change_columns`] Spark's changelog has, and how many there are.
pub(crate) const SPARKS_COLUMNS: usize = 3;
pub(crate) const COMMIT_COLUMNS: usize = 5;
const ZONE: &str = "+00:00";

pub(crate) fn change_columns() -> [Field; COMMIT_COLUMNS] {
    [
        ("_change_type", DataType::Utf8),
        ("_change_ordinal", DataType::Int32),
        ("_commit_snapshot_id", DataType::Int64),
        ("_commit_timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some(ZONE.into()))),
        ("_change_sequence", DataType::Int64),
    ]
    .map(|(name, of)| Field::new(name, of, false))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChangeType {
    Delete,
    Insert,
    UpdateBefore,
    UpdateAfter,
}

impl ChangeType {
    pub(super) fn of(change: Change) -> Self {
        if change == Change::Added { Self::Insert } else { Self::Delete }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Delete => "DELETE",
            Self::Insert => "INSERT",
            Self::UpdateBefore => "UPDATE_BEFORE",
            Self::UpdateAfter => "UPDATE_AFTER",
        }
    }
}

/// Rows of the changelog.
pub(super) struct Output {
    /// The table's columns that the projection has, in its order.
    pub(super) columns: Vec<ArrayRef>,
    pub(super) types: Vec<ChangeType>,
    /// Each row's index into the changelog's snapshots.
    pub(super) ordinals: Vec<i32>,
}

impl Output {
    pub(super) fn into_batch(self, changelog: &Changelog) -> Result<RecordBatch> {
        let (mut stored, width) = (self.columns.iter().cloned(), changelog.scan.columns.len());
        let columns = changelog.projection.iter().filter_map(|at| match at.checked_sub(width) {
            Some(nth) => Some(self.change_column(nth, changelog)),
            None => stored.next(),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(self.types.len()));
        let schema = Arc::clone(&changelog.schema);
        Ok(RecordBatch::try_new_with_options(schema, columns.collect(), &options)?)
    }

    fn change_column(&self, nth: usize, changelog: &Changelog) -> ArrayRef {
        let snapshots = self.ordinals.iter().map(|it| &changelog.snapshots[*it as usize]);
        match nth {
            0 => Arc::new(StringArray::from_iter_values(self.types.iter().map(|it| it.name()))),
            1 => Arc::new(Int32Array::from(self.ordinals.clone())),
            2 => Arc::new(Int64Array::from_iter_values(snapshots.map(|it| it.snapshot_id()))),
            3 => {
                let times = snapshots.map(|it| it.timestamp_ms().saturating_mul(1000));
                Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone(ZONE))
            }
            _ => {
                // Within a snapshot, the rows that go come before those that take their place.
                let sequences = snapshots.zip(&self.types).map(|(snapshot, of)| {
                    let is_added = matches!(of, ChangeType::Insert | ChangeType::UpdateAfter);
                    snapshot.sequence_number().saturating_mul(2) + i64::from(is_added)
                });
                Arc::new(Int64Array::from_iter_values(sequences))
            }
        }
    }
}
