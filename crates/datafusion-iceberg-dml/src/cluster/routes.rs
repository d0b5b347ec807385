//! Decides which task each row is shuffled to.
//!
//! The destination, or route, is added as a last column, which the shuffle hashes. It depends only
//! on the row or on the sending task, never on timing. So if a task runs again, and some readers
//! see its first output and others its second, each row still arrives exactly once.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PhysicalExpr};
use iceberg_txn::{FileTask, Partition, Partitioner};

use super::listing::bytes_of;
use super::recipe::WriteSpec;
use crate::error::External;
use crate::exec::row_hashes::hashes;
use crate::exec::rows::{HEADER, Kind, files};
use crate::exec::scan::target::Target;

const ROUTE: &str = "__route";
/// Differs from the seeds that the join uses within a task, or a task's rows would crowd into a few
/// parts and hash slots.
const SEED: u64 = 3;

pub(super) fn key_hashes(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    hashes(keys, rows, SEED)
}

/// Returns `schema` with every column nullable, and the route column added at the end.
pub(super) fn routed(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new(
        ROUTE,
        DataType::UInt32,
        false,
    )]))))
}

pub(super) fn unrouted(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(batch.project(&Vec::from_iter(0..batch.num_columns() - 1))?)
}

fn route_column(schema: &Schema) -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new(ROUTE, schema.fields().len() - 1))]
}

pub(super) fn shuffle(
    input: Arc<dyn ExecutionPlan>,
    tasks: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let by_route = Partitioning::Hash(route_column(&input.schema()), tasks);
    Ok(Arc::new(RepartitionExec::try_new(input, by_route)?))
}

/// Adds the route column to batches.
///
/// A shuffle hashes the column, so each task is given a number whose DataFusion hash selects that
/// task. With a scheduler that hashes differently, the load is uneven, but rows with the same route
/// still reach the same task.
pub(super) struct Router {
    numbers: Vec<u32>,
    schema: SchemaRef,
}

impl Router {
    /// Creates a router that sends batches of `schema` to `tasks` tasks.
    pub(super) fn new(schema: &Schema, tasks: usize) -> Result<Self> {
        let only_route = routed(&Schema::empty());
        let candidates = Arc::new(UInt32Array::from_iter_values(0..tasks as u32 * 32));
        let by_route = Partitioning::Hash(route_column(&only_route), tasks);
        let mut numbers = Vec::from_iter(0..tasks as u32);
        let mut partitioner = BatchPartitioner::try_new(by_route, Time::new(), 0, 1)?;
        partitioner.partition(
            RecordBatch::try_new(only_route, vec![candidates])?,
            |task, found| {
                numbers[task] = found.column(0).as_primitive::<UInt32Type>().value(0);
                Ok(())
            },
        )?;
        Ok(Self { numbers, schema: routed(schema) })
    }

    pub(super) fn by_hash(&self, batch: &RecordBatch, hashes: &[u64]) -> Result<RecordBatch> {
        self.to(batch, hashes.iter().map(|hash| (hash >> 32) as usize))
    }

    pub(super) fn to(
        &self,
        batch: &RecordBatch,
        tasks: impl IntoIterator<Item = usize>,
    ) -> Result<RecordBatch> {
        let numbers = tasks.into_iter().map(|task| self.numbers[task % self.numbers.len()]);
        let route: ArrayRef = Arc::new(UInt32Array::from_iter_values(numbers));
        let columns = batch.columns().iter().cloned().chain([route]).collect();
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

/// An assignment of the target's files to tasks, balanced by size. A partition stays in one task
/// unless it exceeds one task's share.
///
/// It is deterministic, so every task computes the same assignment on its own.
pub(super) struct FileAssignment {
    /// The task that owns each file, indexed by the file's ordinal.
    pub(super) owners: Vec<usize>,
    /// The task that owns each partition, or `None` if its files are spread over tasks.
    homes: HashMap<Partition, Option<usize>>,
}

impl FileAssignment {
    /// Assigns each partition or file to the least loaded task. For a good balance, `files` must be
    /// sorted largest first.
    pub(super) fn new(files: &[FileTask], tasks: usize) -> Self {
        let mut sizes = HashMap::<&Partition, u64>::new();
        files
            .iter()
            .for_each(|file| *sizes.entry(file.partition()).or_default() += bytes_of([file]));
        let (share, mut loads) = (bytes_of(files) / tasks as u64, vec![0; tasks]);
        let mut lightest = |bytes: u64| {
            let task = (0..tasks).min_by_key(|task| loads[*task]).unwrap_or_default();
            loads[task] += bytes;
            task
        };
        let mut homes = HashMap::new();
        let owners = files.iter().map(|file| {
            let size = sizes[file.partition()];
            let home = homes.entry(file.partition().clone());
            home.or_insert_with(|| (size <= share).then(|| lightest(size)))
                .unwrap_or_else(|| lightest(bytes_of([file])))
        });
        Self { owners: owners.collect(), homes }
    }
}

/// Chooses the task that writes each change: the owner of its file or, for a new row, a task for
/// its partition.
pub(super) struct WriterRouter {
    assignment: FileAssignment,
    /// `None` if new rows are routed to the task with the sender's own index.
    partitioner: Option<Partitioner>,
    /// Whether new rows are sorted, which needs all of a partition's new rows in one task.
    is_sorted: bool,
    sender: usize,
}

impl WriterRouter {
    /// Whether new rows are routed by partition. Never with a volatile clause, since a second
    /// attempt could put a row in another partition, and so lose or duplicate it.
    pub(super) fn gather(recipe: &WriteSpec, target: &Target) -> bool {
        let is_partitioned = !target.table().metadata().default_partition_spec().is_unpartitioned();
        recipe.settings.gathers_partitions
            && (is_partitioned || recipe.is_sorted)
            && !recipe.is_volatile
    }

    pub(super) fn new(
        recipe: &WriteSpec,
        target: &Target,
        sender: usize,
        tasks: usize,
    ) -> Result<Self> {
        let table = target.table();
        let (spec_id, fields) =
            (table.metadata().default_partition_spec_id(), table.schema().as_struct().fields());
        let partitioner =
            Self::gather(recipe, target).then(|| Partitioner::new(table, spec_id, fields));
        let (assignment, is_sorted) =
            (FileAssignment::new(target.tasks(), tasks), recipe.is_sorted);
        Ok(Self { assignment, partitioner: partitioner.transpose().external()?, is_sorted, sender })
    }

    pub(super) fn of_changes(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        match Kind::of(batch)? {
            Kind::Insert => self.of_rows(&batch.columns()[HEADER..], batch.num_rows()),
            _ => {
                Ok(files(batch).iter().map(|file| self.assignment.owners[*file as usize]).collect())
            }
        }
    }

    pub(super) fn of_rows(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        let mut tasks = vec![self.sender; rows];
        let Some(partitioner) = &self.partitioner else { return Ok(tasks) };
        for (partition, members) in partitioner.split(columns, rows).external()? {
            let task = match self.assignment.homes.get(&partition) {
                Some(Some(home)) => *home,
                Some(None) if !self.is_sorted => continue,
                _ => BuildHasherDefault::<DefaultHasher>::default().hash_one(&partition) as usize,
            };
            members.values().iter().for_each(|row| tasks[*row as usize] = task);
        }
        Ok(tasks)
    }
}
