//! The row counts that a write reports, with the names and meanings of Spark's MERGE metrics.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;

use crate::session::WriteReport;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    Copied,
    Inserted,
    MatchedUpdated,
    MatchedDeleted,
    TargetOnlyUpdated,
    TargetOnlyDeleted,
}

/// Row counts, indexed by [`Counter`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters(pub(crate) [u64; 6]);

impl Counters {
    /// The counts of a MERGE that has no WHEN NOT MATCHED BY SOURCE clause.
    pub(crate) fn of_report(report: &WriteReport) -> Self {
        let WriteReport { rows_copied, rows_inserted, rows_updated, rows_deleted, .. } = *report;
        Self([rows_copied, rows_inserted, rows_updated, rows_deleted, 0, 0])
    }

    pub(crate) fn add(&mut self, counter: Counter, rows: u64) {
        self.0[counter as usize] += rows;
    }

    /// The rows inserted, updated or deleted.
    pub(crate) fn changed(&self) -> u64 {
        self.0.iter().sum::<u64>() - self.0[Counter::Copied as usize]
    }

    pub(crate) fn named(&self) -> [(String, u64); 8] {
        let [copied, inserted, matched_updated, matched_deleted, target_updated, target_deleted] =
            self.0;
        [
            ("copied", copied),
            ("inserted", inserted),
            ("deleted", matched_deleted + target_deleted),
            ("updated", matched_updated + target_updated),
            ("matched_updated", matched_updated),
            ("matched_deleted", matched_deleted),
            ("not_matched_by_source_updated", target_updated),
            ("not_matched_by_source_deleted", target_deleted),
        ]
        .map(|(name, rows)| (format!("num_target_rows_{name}"), rows))
    }

    pub(crate) fn to_report(self, is_merge: bool) -> WriteReport {
        let [copied, inserted, matched_updated, matched_deleted, target_updated, target_deleted] =
            self.0;
        let mut report = WriteReport {
            rows_copied: copied,
            rows_inserted: inserted,
            rows_updated: matched_updated + target_updated,
            rows_deleted: matched_deleted + target_deleted,
            ..WriteReport::default()
        };
        if is_merge {
            report.rows_matched_updated = matched_updated;
            report.rows_matched_deleted = matched_deleted;
            report.rows_not_matched_by_source_updated = target_updated;
            report.rows_not_matched_by_source_deleted = target_deleted;
        }
        report
    }

    /// Builds the statement's result row. `is_skipped` is used only if `schema` has the [`SKIPPED`]
    /// column.
    pub(crate) fn to_batch(self, schema: SchemaRef, is_skipped: bool) -> Result<RecordBatch> {
        let values = [self.changed()].into_iter().chain(self.named().map(|(_, rows)| rows));
        let mut values = values.map(|rows| Arc::new(UInt64Array::from(vec![rows])) as ArrayRef);
        let columns = schema.fields().iter().filter_map(|field| match field.name().as_str() {
            SKIPPED => Some(Arc::new(BooleanArray::from(vec![is_skipped])) as _),
            _ => values.next(),
        });
        Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect())?)
    }
}

/// The last result column of a write with a batch id. It is true if the write did nothing because
/// that batch id was already committed.
const SKIPPED: &str = "skipped";

pub(crate) fn result_schema(is_merge: bool, has_batch: bool) -> SchemaRef {
    let detail = Counters::default().named().map(|(name, _)| name).into_iter().filter(|_| is_merge);
    let counts = ["count".to_owned()].into_iter().chain(detail);
    let mut fields = Vec::from_iter(counts.map(|name| Field::new(name, DataType::UInt64, false)));
    if has_batch {
        fields.push(Field::new(SKIPPED, DataType::Boolean, false));
    }
    Arc::new(Schema::new(fields))
}
