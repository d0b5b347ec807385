//! Divides one side of a join into parts on disk, by the hash of its keys.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, NullEquality, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::TryStreamExt;

use super::given::Rows;
use crate::exec::memory::{JOIN_TABLES, Share, batch_size_of};
use crate::exec::row_hashes::hashes;
use crate::exec::spill::{Store, divided};

pub(super) const PARTS: usize = 32;
/// Each level of dividing has a seed of its own, from this one on.
const SEED: u64 = 32;
/// DataFusion has a table's rows twice while it builds it.
pub(super) const COPIES: usize = 2;
/// The bytes of its index for each row and copy.
const INDEX_BYTES: usize = 20;

/// The memory that `batch` takes in a hash table.
pub(super) fn table_bytes(batch: &RecordBatch) -> usize {
    COPIES * (batch_size_of(batch) + batch.num_rows() * INDEX_BYTES)
}

#[derive(Clone)]
pub(super) struct Divider {
    pub(super) join: Arc<HashJoinExec>,
    pub(super) context: Arc<TaskContext>,
    /// How many partitions share the join's memory.
    pub(super) ways: usize,
    pub(super) metrics: SpillMetrics,
}

impl Divider {
    pub(super) fn memory(&self) -> Share {
        Share::new("Hash join parts", &self.context, JOIN_TABLES, self.ways)
    }

    /// Returns the `rows` of a `side` by part. They have been divided `level` times before.
    pub(super) async fn divide(
        &self,
        mut rows: Rows,
        side: JoinSide,
        level: u64,
    ) -> Result<Store<usize>> {
        let store = Store::new(self.memory(), &self.context, self.metrics.clone());
        let mut store = store.with_row_overhead(INDEX_BYTES);
        while let Some(batch) = rows.try_next().await? {
            let hashes = self.hashes(&batch, side, SEED + level)?;
            for (nth, part) in divided(&batch, hashes.into_iter().map(Some), PARTS)? {
                store.push(nth, with_own_texts(&part)?)?;
            }
            tokio::task::consume_budget().await;
        }
        store.spill().map(|()| store)
    }

    fn hashes(&self, batch: &RecordBatch, side: JoinSide, seed: u64) -> Result<Vec<u64>> {
        let keys = self.join.on().iter();
        let keys = keys.map(|(left, right)| if side == JoinSide::Left { left } else { right });
        let keys = keys.map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut hashes = hashes(&keys, batch.num_rows(), seed)?;
        // A row that can have no match may go to any part, and there may be very many.
        if self.join.null_equality() == NullEquality::NullEqualsNothing {
            let nulls = keys.iter().fold(None, |all: Option<NullBuffer>, key| {
                NullBuffer::union(all.as_ref(), key.nulls())
            });
            for row in nulls.iter().flat_map(|it| (0..it.len()).filter(|row| it.is_null(*row))) {
                hashes[row] = (row as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
        }
        Ok(hashes)
    }
}

/// A part of a column of views would take the texts of all other parts to disk with it.
fn with_own_texts(part: &RecordBatch) -> Result<RecordBatch> {
    let own = |column: &ArrayRef| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => Arc::clone(column),
        }
    };
    let options = RecordBatchOptions::new().with_row_count(Some(part.num_rows()));
    let columns = part.columns().iter().map(own).collect();
    Ok(RecordBatch::try_new_with_options(part.schema(), columns, &options)?)
}
