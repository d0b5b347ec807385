//! Joins two sides that are divided on disk, one pair of parts at a time.
//!
//! The smaller part of a pair goes into the hash table. If even that is too large, both are divided
//! again. The rows of a single key cannot be, so they are joined in chunks.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::Sender;

use super::given::{Rows, given, unaccounted};
use super::parts::{COPIES, Divider, PARTS, table_bytes};
use super::{Plan, probe_order};
use crate::exec::spill::Store;
use crate::threads::stream_from_thread;

/// A table may take this much however little memory there is.
const MIN_TABLE_BYTES: usize = 1 << 20;
const MAX_LEVELS: u64 = 4;

/// Whether the join of all rows of `side` is just the joins of its chunks, one after another.
pub(super) fn is_chunked_by(of: JoinType, side: JoinSide) -> bool {
    use JoinType::*;
    match of {
        Inner => true,
        Left | LeftSemi | LeftAnti | LeftMark => side == JoinSide::Left,
        Right | RightSemi | RightAnti | RightMark => side == JoinSide::Right,
        Full => false,
    }
}

pub(super) struct Spilled {
    divider: Divider,
    /// The join of one pair of parts.
    join: HashJoinExec,
}

impl Spilled {
    /// Joins the `probe` side of one partition with the parts of the `build` side.
    pub(super) fn start(
        divider: Divider,
        build: Arc<Store<usize>>,
        probe: SendableRecordBatchStream,
    ) -> Result<Rows> {
        let (whole, context) = (Arc::clone(&divider.join), Arc::clone(&divider.context));
        let width = whole.schema().fields().len();
        let mut join = whole.builder().with_partition_mode(PartitionMode::Partitioned);
        let (mut probe, mut schema) = (probe.boxed(), whole.right().schema());
        // Later operators may rely on the order of the probe side. Its rows' numbers restore it.
        let keeps_order = whole.maintains_input_order()[1] && probe_order(&whole).is_some();
        if keeps_order {
            (probe, schema) = numbered(probe, &schema);
            join = join.with_projection(Some(with_last_probe_column(&whole)));
        }
        let sides = vec![given(whole.left().schema(), [], None)?, given(schema, [], None)?];
        let join = join.with_fetch(None).with_new_children(sides)?.build()?;
        let (schema, this) = (join.schema(), Self { divider, join });
        let rows = stream_from_thread(async move |output| {
            let probe = this.divider.divide(probe, JoinSide::Right, 0).await?;
            this.join_parts([&build, &probe], 0, &output).await
        });
        let mut plan =
            if keeps_order { sorted(rows, &schema)? } else { given(schema, [rows], None)? };
        if let Some(limit) = whole.fetch() {
            plan = Arc::new(LocalLimitExec::new(plan, limit));
        }
        let columns = Vec::from_iter(0..width);
        Ok(plan.execute(0, context)?.map(move |rows| Ok(rows?.project(&columns)?)).boxed())
    }

    /// `sides` are the left and the right one, which have been divided `level` times before.
    async fn join_parts(
        &self,
        sides: [&Store<usize>; 2],
        level: u64,
        output: &Sender<RecordBatch>,
    ) -> Result<()> {
        let totals = sides.map(|it| (0..PARTS).map(|nth| it.size_of_key(&nth)).sum::<usize>());
        for part in 0..PARTS {
            let sizes = sides.map(|it| COPIES * it.size_of_key(&part));
            let (smaller, mut memory) = (usize::from(sizes[1] < sizes[0]), self.divider.memory());
            let room = memory.resize_up_to(sizes[smaller]).max(MIN_TABLE_BYTES);
            let rows = |side: usize| stream::iter(sides[side].copy(&part)).boxed();
            let may_spread = (0..2).any(|it| sizes[it] < COPIES * totals[it]);
            if sizes == [0, 0] {
                continue;
            } else if sizes[smaller] <= room {
                self.join_pair(rows(smaller), rows(1 - smaller), smaller, output).await?;
            } else if may_spread && level + 1 < MAX_LEVELS {
                memory.free();
                let left = self.divider.divide(rows(0), JoinSide::Left, level + 1).await?;
                let right = self.divider.divide(rows(1), JoinSide::Right, level + 1).await?;
                Box::pin(self.join_parts([&left, &right], level + 1, output)).await?;
            } else if let Some(held) = self.chunked_side(smaller) {
                let mut batches = sides[held].copy(&part).peekable();
                while batches.peek().is_some() {
                    let (mut chunk, mut bytes) = (Vec::new(), 0);
                    while let Some(batch) = batches.next_if(|_| bytes < room).transpose()? {
                        bytes += table_bytes(&batch);
                        chunk.push(Ok(batch));
                    }
                    self.join_pair(stream::iter(chunk).boxed(), rows(1 - held), held, output)
                        .await?;
                }
            } else {
                // The last resort is all of the pool, whatever the join's share of it.
                memory.free();
                let whole = MemoryConsumer::new("FULL JOIN, the rows of one key");
                let whole = whole.register(self.divider.context.memory_pool());
                whole.try_grow(sizes[smaller])?;
                self.join_pair(rows(smaller), rows(1 - smaller), smaller, output).await?;
            }
        }
        Ok(())
    }

    fn chunked_side(&self, smaller: usize) -> Option<usize> {
        let can_chunk = |it: &usize| {
            is_chunked_by(*self.join.join_type(), [JoinSide::Left, JoinSide::Right][*it])
        };
        [smaller, 1 - smaller].into_iter().find(can_chunk)
    }

    /// Puts the rows that are `held`, which are of the left side if `side` is 0, into a hash table.
    async fn join_pair(
        &self,
        held: Rows,
        streamed: Rows,
        side: usize,
        output: &Sender<RecordBatch>,
    ) -> Result<()> {
        let (left, right) = if side == 0 { (held, streamed) } else { (streamed, held) };
        let sides = vec![
            given(self.join.left().schema(), [left], None)?,
            given(self.join.right().schema(), [right], None)?,
        ];
        let join = self.join.builder().with_new_children(sides)?.recompute_properties().build()?;
        let join =
            if side == 0 { Arc::new(join) } else { join.swap_inputs(PartitionMode::Partitioned)? };
        let mut rows = join.execute(0, unaccounted(&self.divider.context))?;
        while let Some(batch) = rows.try_next().await? {
            // If nothing receives it, this thread is about to be stopped.
            let _ = output.send(batch).await;
        }
        Ok(())
    }
}

/// The columns of `join`, and then one that is to be appended to its probe side.
fn with_last_probe_column(join: &HashJoinExec) -> Vec<usize> {
    let width = join.join_schema().fields().len();
    // A mark comes after the probe side's columns.
    let added = width - usize::from(*join.join_type() == JoinType::RightMark);
    let columns = join.projection.as_deref().map_or_else(|| Vec::from_iter(0..width), Vec::from);
    columns.into_iter().map(|at| at + usize::from(at >= added)).chain([added]).collect()
}

/// Appends a column with each row's number.
fn numbered(rows: Rows, schema: &Schema) -> (Rows, SchemaRef) {
    let number = Field::new(format!("__row_{}", schema.fields().len()), DataType::UInt64, false);
    let fields = Vec::from_iter(schema.fields().iter().cloned().chain([number.into()]));
    let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
    let (own, mut next) = (Arc::clone(&schema), 0);
    let add = move |batch: Result<RecordBatch>| {
        let (_, mut columns, count) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(next..next + count as u64)));
        next += count as u64;
        Ok(RecordBatch::try_new(Arc::clone(&own), columns)?)
    };
    (rows.map(add).boxed(), schema)
}

/// Sorts by the last column. Rows that are equal in it keep their order, that of the build side.
fn sorted(rows: Rows, schema: &Schema) -> Result<Plan> {
    let (rows, schema) = numbered(rows, schema);
    let keys = schema.fields().iter().enumerate().skip(schema.fields().len() - 2);
    let keys =
        keys.map(|(at, it)| PhysicalSortExpr::new_default(Arc::new(Column::new(it.name(), at))));
    let (order, rows) = (LexOrdering::new(keys), given(Arc::clone(&schema), [rows], None)?);
    Ok(order.into_iter().fold(rows, |rows, order| Arc::new(SortExec::new(order, rows))))
}
