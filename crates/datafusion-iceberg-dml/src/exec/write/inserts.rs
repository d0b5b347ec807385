//! Writes new rows into few files, however many partitions and workers there are.
//!
//! A partition's rows are buffered in a store that all workers share. Once there are enough to
//! justify a file, the worker that added the last batch opens one, and streams its further rows of
//! that partition into it. Rows still buffered at the end are written by one worker for each
//! partition. If the rows must be sorted, they all go through the [`Sorter`] instead.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;
use iceberg::spec::NestedFieldRef;
use iceberg_txn::{DataWriter, NewFile, Partition, Partitioner, Staging};
use iceberg_txn::{SortKeys, arrow_field};
use parking_lot::Mutex;

use super::sort::Sorter;
use super::writers::Writers;
use super::{DeletedKeys, Mode, WriteJob};
use crate::error::External;
use crate::exec::memory::{INSERTS, Share};
use crate::exec::scan::target::Target;
use crate::exec::spill::Store;

/// A worker opens a file for a partition once this much of it is buffered.
const STREAM_AT_BYTES: usize = 16 << 20;
/// The same, if no other worker gets rows of the partition, so that waiting would spare no file.
const STREAM_ALONE_AT_BYTES: usize = 1 << 20;

#[derive(Debug)]
enum Content {
    Rows,
    RowsWithLineage,
    /// Equality deletes on these field ids.
    Keys(Vec<i32>),
}

#[derive(Debug)]
pub(super) struct Inserts {
    staging: Staging,
    content: Content,
    /// Every column is nullable here, so that a NULL in a required column reaches the file writer,
    /// whose error names the column.
    schema: SchemaRef,
    partitioner: Partitioner,
    sorter: Option<Sorter>,
    in_table_order: bool,
    waiting: Mutex<Store<Partition>>,
    stream_at: usize,
    /// `None` if new rows may go into the files that the write rewrites.
    target: Option<Arc<Target>>,
}

impl Inserts {
    /// Creates the buffer for data rows. Its input is the table's columns, optionally followed by
    /// the row lineage columns.
    pub(super) fn of_rows(
        job: &WriteJob,
        context: &Arc<TaskContext>,
        workers: usize,
        metrics: SpillMetrics,
    ) -> Result<Self> {
        let table = job.target.table();
        let mut fields = table.schema().as_struct().fields().to_vec();
        fields.extend_from_slice(&job.lineage);
        let content = if job.lineage.is_empty() { Content::Rows } else { Content::RowsWithLineage };
        let spec_id = table.metadata().default_partition_spec_id();
        let order =
            job.order.as_ref().map_or_else(|| SortKeys::new(table), |it| SortKeys::by(table, it));
        let order = order.external()?;
        let in_table_order = order.is_some() && job.order.is_none();
        let only_inserts = job.settings.mode == Mode::Insert && job.deleted_keys.is_none();
        let sorter =
            order.map(|order| Sorter::new(order, context, workers, only_inserts, metrics.clone()));
        Ok(Self {
            sorter,
            in_table_order,
            ..Self::new(job, content, &fields, spec_id, context, metrics)?
        })
    }

    /// Creates the buffer for equality deletes. Its input is the key columns, `fields`.
    pub(super) fn of_keys(
        job: &WriteJob,
        keys: &DeletedKeys,
        fields: &[NestedFieldRef],
        context: &TaskContext,
        metrics: SpillMetrics,
    ) -> Result<Self> {
        Self::new(
            job,
            Content::Keys(keys.field_ids.clone()),
            fields,
            keys.spec_id,
            context,
            metrics,
        )
    }

    fn new(
        job: &WriteJob,
        content: Content,
        fields: &[NestedFieldRef],
        spec_id: i32,
        context: &TaskContext,
        metrics: SpillMetrics,
    ) -> Result<Self> {
        let columns =
            fields.iter().map(|field| Ok(arrow_field(field).external()?.with_nullable(true)));
        let share = Share::new("Iceberg inserts", context, INSERTS, 1);
        let stream_at = if job.settings.gathers_partitions { STREAM_AT_BYTES } else { 0 };
        Ok(Self {
            staging: job.staging.clone(),
            content,
            schema: Arc::new(Schema::new(columns.collect::<Result<Vec<_>>>()?)),
            partitioner: Partitioner::new(job.target.table(), spec_id, fields).external()?,
            sorter: None,
            in_table_order: false,
            stream_at: stream_at.min(share.limit() / 2),
            target: (job.settings.mode != Mode::CopyOnWrite).then(|| Arc::clone(&job.target)),
            waiting: Mutex::new(Store::new(share, context, metrics)),
        })
    }

    pub(super) fn add(&self, mut columns: Vec<ArrayRef>, writers: &mut Writers) -> Result<()> {
        let rows = columns.first().map_or(0, |column| column.len());
        let absent = self.schema.fields().iter().skip(columns.len());
        columns.extend(absent.map(|field| new_null_array(field.data_type(), rows)));
        if writers.unsplit.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?) {
            self.split(writers)
        } else {
            Ok(())
        }
    }

    /// Splits the worker's pending rows by partition, and sends each group to the sorter, an open
    /// file or the shared buffer.
    pub(super) fn split(&self, writers: &mut Writers) -> Result<()> {
        let Some(batch) = writers.unsplit.take()? else { return Ok(()) };
        let groups = self.partitioner.split(batch.columns(), batch.num_rows()).external()?;
        writers.unsplit.partitions = groups.len();
        for (partition, rows) in groups {
            let rows = if rows.len() == batch.num_rows() {
                batch.clone()
            } else {
                take_record_batch(&batch, &rows)?
            };
            if let Some(sorter) = &self.sorter {
                sorter.add(partition, rows)?;
                continue;
            }
            if writers.is_open(&partition) {
                writers.write(&partition, &rows)?;
                continue;
            }
            let mut waiting = self.waiting.lock();
            if waiting.push(partition.clone(), rows)? >= self.stream_at() && writers.has_room() {
                let rows = waiting.take(&partition);
                drop(waiting);
                writers.adopt(partition.clone(), self.new_writer(&partition)?);
                writers.write_all(&partition, &rows)?;
            }
        }
        Ok(())
    }

    fn stream_at(&self) -> usize {
        let is_alone = self.target.iter().any(|it| it.is_joined_by_partition.load(Relaxed));
        if is_alone { self.stream_at.min(STREAM_ALONE_AT_BYTES) } else { self.stream_at }
    }

    pub(super) fn waiting_partitions(&self) -> Vec<Partition> {
        self.sorter.as_ref().map_or_else(|| self.waiting.lock().keys(), Sorter::partitions)
    }

    /// Writes the partition's waiting rows to its open file, or to a new one, and closes it.
    pub(super) fn finish(
        &self,
        partition: &Partition,
        writers: &mut Writers,
    ) -> Result<Vec<NewFile>> {
        if !writers.is_open(partition) {
            writers.adopt(partition.clone(), self.new_writer(partition)?);
        }
        match &self.sorter {
            Some(sorter) => {
                sorter.finish(partition, &mut |rows| writers.write(partition, &rows))?
            }
            None => {
                let rows = self.waiting.lock().take(partition);
                writers.write_all(partition, &rows)?;
            }
        }
        writers.close(partition)
    }

    fn new_writer(&self, partition: &Partition) -> Result<DataWriter> {
        let writer = match &self.content {
            Content::Rows => DataWriter::new(&self.staging, partition),
            Content::RowsWithLineage => DataWriter::with_lineage(&self.staging, partition),
            Content::Keys(ids) => DataWriter::for_keys(&self.staging, partition, ids).external()?,
        };
        Ok(if self.in_table_order { writer.sorted() } else { writer })
    }
}
