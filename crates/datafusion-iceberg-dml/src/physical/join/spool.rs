//! Runs the source once, keeps its rows, and plans the target from its keys.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use futures::future::try_join_all;
use iceberg_txn::{Filter, KeySummary};
use parking_lot::Mutex;

use super::Join;
use super::hash_table::HashTable;
use super::parts::Parts;
use super::split::Splitter;
use crate::error::External;
use crate::physical::memory::Share;
use crate::physical::tasks::spawned;

/// Random access to a larger source misses the processor's caches. It is split even if it fits in
/// memory, unless the target would have to be split with it.
const CACHED_BYTES: usize = 48 << 20;

#[derive(Debug)]
pub(super) enum Spooled {
    /// The last worker takes it, which frees its memory.
    Whole(Mutex<Option<Arc<HashTable>>>),
    Parts(Box<Parts>),
}

/// What the tasks that run the source's partitions share.
struct Spool {
    join: Arc<Join>,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
    schema: SchemaRef,
    rows: Count,
    /// For each key that is a column.
    summaries: Vec<Mutex<KeySummary>>,
    matches_all: AtomicBool,
    /// The rows, until there is a splitter.
    whole: Mutex<Whole>,
    splitter: OnceLock<Splitter>,
}

struct Whole {
    batches: Vec<RecordBatch>,
    bytes: usize,
    memory: Share,
}

pub(super) async fn spool(
    join: &Arc<Join>,
    source: Arc<dyn ExecutionPlan>,
    context: &Arc<TaskContext>,
    workers: usize,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<Spooled> {
    let spool = Arc::new(Spool::new(join, context, metrics)?);
    let run = |partition| {
        let (spool, source) = (Arc::clone(&spool), Arc::clone(&source));
        spawned(async move {
            let mut batches = source.execute(partition, Arc::clone(&spool.context))?;
            while let Some(batch) = batches.try_next().await? {
                spool.add(&batch)?;
                tokio::task::consume_budget().await;
            }
            Ok(())
        })
    };
    try_join_all((0..source.output_partitioning().partition_count()).map(run)).await?;
    match Arc::into_inner(spool) {
        Some(spool) => spool.finish(workers).await,
        None => internal_err!("the source is still running"),
    }
}

impl Spool {
    fn new(
        join: &Arc<Join>,
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let fields = &join.layout.schema.fields()[join.target.layout.schema.fields().len()..];
        let summaries = join.keys.columns().map(|(key, column)| {
            KeySummary::new(join.target.table(), column.id, key.null_equals_null).map(Mutex::new)
        });
        let memory = HashTable::share("MergeJoinExec source", context, 1);
        Ok(Self {
            join: Arc::clone(join),
            context: Arc::clone(context),
            metrics: metrics.clone(),
            schema: Arc::new(Schema::new(fields.to_vec())),
            rows: MetricBuilder::new(metrics).global_counter("source_rows"),
            summaries: summaries.collect::<Result<_, _>>().external()?,
            matches_all: AtomicBool::new(false),
            whole: Mutex::new(Whole { batches: Vec::new(), bytes: 0, memory }),
            splitter: OnceLock::new(),
        })
    }

    fn add(&self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = with_schema(batch, &self.schema)?;
        self.rows.add(batch.num_rows());
        if self.join.null_matches_all && batch.column(0).logical_null_count() > 0 {
            self.matches_all.store(true, Relaxed);
        }
        for ((key, column), summary) in self.join.keys.columns().zip(&self.summaries) {
            summary.lock().add(&key.as_column(&batch, column)?).external()?;
        }
        self.keep(&batch)
    }

    fn keep(&self, batch: &RecordBatch) -> Result<()> {
        let batch = self.join.packer.pack(batch)?;
        let mut whole = self.whole.lock();
        if let Some(splitter) = self.splitter.get() {
            drop(whole);
            return splitter.add(&batch);
        }
        let bytes = HashTable::cost(&batch, &self.join.keys)?;
        let fits = whole.memory.try_grow(bytes);
        let outgrows_cache = whole.bytes <= CACHED_BYTES && whole.bytes + bytes > CACHED_BYTES;
        whole.bytes += bytes;
        whole.batches.push(batch);
        if fits && !outgrows_cache {
            return Ok(());
        }
        let splitter = Splitter::new(&self.join, &whole.batches, &self.context, &self.metrics)?;
        if fits && !splitter.follows_partitions() {
            return Ok(());
        }
        let (splitter, batches) =
            (self.splitter.get_or_init(|| splitter), std::mem::take(&mut whole.batches));
        // Others wait, since the splitter can have only the memory that this gives up.
        batches.into_iter().try_for_each(|batch| {
            whole.memory.split(HashTable::cost(&batch, &self.join.keys)?);
            splitter.add(&batch)
        })
    }

    async fn finish(self, workers: usize) -> Result<Spooled> {
        let (join, has_rows) = (&self.join, self.rows.value() > 0);
        if join.null_matches_all && has_rows {
            // This row matches the target's NULLs.
            let fields = self.schema.fields().iter();
            let nulls = fields.map(|field| new_null_array(field.data_type(), 1));
            self.keep(&RecordBatch::try_new(Arc::clone(&self.schema), nulls.collect())?)?;
        }
        let keys = self.summaries.into_iter().map(|summary| summary.into_inner().finish());
        let matchable = match has_rows && (join.emit_matched || join.emit_source_only) {
            true => Filter::all(keys.chain([join.matchable.clone()])),
            false => Filter::NONE,
        };
        let unmatched = match self.matches_all.into_inner() {
            true => Filter::NONE,
            false => join.needed_unmatched.clone(),
        };
        join.target.plan(&Filter::any([matchable, unmatched])).await?;
        let Whole { batches, memory, .. } = self.whole.into_inner();
        Ok(match self.splitter.into_inner() {
            Some(splitter) => Spooled::Parts(Box::new(splitter.finish(workers).await?)),
            None => {
                let table = HashTable::new(batches, join, memory)?;
                Spooled::Whole(Mutex::new(Some(Arc::new(table))))
            }
        })
    }
}

/// A physical plan's types may differ from the logical ones in nested nullability.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        match column.data_type() == field.data_type() {
            true => Ok(Arc::clone(column)),
            false => cast(column, field.data_type()),
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_, _>>()?,
        &options,
    )?)
}
