//! Runs the source once, stores its rows, and plans the target's files from a summary of its keys.
//!
//! The rows are kept for a single hash table until they exceed their memory share, or exceed the
//! CPU caches and can be split by partition. From then on they go to a [`Splitter`].

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::Join;
use super::hash_table::{CACHED_BYTES, HashTable};
use super::keys::Key;
use super::parts::Parts;
use super::split::Splitter;
use super::summary::Summary;
use crate::exec::memory::Share;
use crate::exec::rows::HEADER;
use crate::exec::sieve::Sieve;
use crate::threads::spawn_thread;

/// How many columns besides the keys a cached scan may have, such as a version to compare.
const MAX_CACHED_VALUES: usize = 3;

#[derive(Debug)]
pub(super) enum Spooled {
    /// One hash table of the whole source. The last worker to finish takes it, to free its memory.
    Whole(Mutex<Option<Arc<HashTable>>>),
    Parts(Box<Parts>),
}

/// The state shared by the threads that run the source's partitions.
struct Spool {
    join: Arc<Join>,
    context: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
    schema: SchemaRef,
    rows: Count,
    summary: Summary,
    /// The rows so far, until `splitter` takes them over.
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
        spawn_thread(async move {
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
        let memory = HashTable::share("MergeJoinExec source", context, 1);
        Ok(Self {
            join: Arc::clone(join),
            context: Arc::clone(context),
            metrics: metrics.clone(),
            schema: join.source_schema(),
            rows: MetricBuilder::new(metrics).global_counter("source_rows"),
            summary: Summary::new(join)?,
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
        self.summary.add(&self.join, &batch)?;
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
        // The rows fit in memory, and fewer cache misses do not justify splitting the target too.
        if fits && !splitter.follows_partitions() {
            return Ok(());
        }
        let (splitter, batches) =
            (self.splitter.get_or_init(|| splitter), std::mem::take(&mut whole.batches));
        // Keep the lock, so that other threads wait: the splitter can use only the memory that this
        // loop releases, batch by batch.
        batches.into_iter().try_for_each(|batch| {
            whole.memory.split(HashTable::cost(&batch, &self.join.keys)?);
            splitter.add(&batch)
        })
    }

    async fn finish(self, workers: usize) -> Result<Spooled> {
        let join = &self.join;
        if join.null_matches_all && (self.summary.has_rows() || join.shuffled.is_some()) {
            // For NOT IN, a NULL in the target matches any non-empty source. Add a NULL row to
            // match it.
            let fields = self.schema.fields().iter();
            let nulls = fields.map(|field| new_null_array(field.data_type(), 1));
            self.keep(&RecordBatch::try_new(Arc::clone(&self.schema), nulls.collect())?)?;
        }
        join.target.plan(&join.reach(vec![self.summary.finish()])).await?;
        let Whole { batches, memory, .. } = self.whole.into_inner();
        Ok(match self.splitter.into_inner() {
            Some(splitter) => Spooled::Parts(Box::new(splitter.finish(workers).await?)),
            None => {
                let table = HashTable::new(batches, join, memory)?;
                if let Some(keys) = cacheable_keys(join).filter(|_| table.len() <= Sieve::FEW_KEYS)
                {
                    join.target.scan.look_up(
                        keys,
                        || table.sieve().map(Arc::new),
                        &self.context,
                    )?;
                }
                Spooled::Whole(Mutex::new(Some(Arc::new(table))))
            }
        })
    }
}

/// The indexes of the keys among the target's scanned columns, if that scan may come from the
/// session's cache. It must be narrow, need only rows that match, and leave its files in place.
fn cacheable_keys(join: &Join) -> Option<Vec<usize>> {
    let (target, keys) = (&join.target, &join.keys.0);
    let is_fit = !(keys.is_empty() || join.emit_target_only || target.options.is_rewritten)
        && target.scan.columns.len() <= keys.len() + MAX_CACHED_VALUES;
    let index = |key: &Key| key.target.downcast_ref::<Column>()?.index().checked_sub(HEADER);
    keys.iter().map(index).collect::<Option<_>>().filter(|_| is_fit)
}

/// Casts `batch` to `schema`. A physical plan's types may differ from the logical plan's in the
/// nullability of nested fields.
pub(crate) fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        if column.data_type() == field.data_type() {
            Ok(Arc::clone(column))
        } else {
            cast(column, field.data_type())
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_, _>>()?,
        &options,
    )?)
}
