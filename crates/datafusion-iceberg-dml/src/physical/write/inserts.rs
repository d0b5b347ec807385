//! Writes new rows into few files, however many partitions and workers there are.
//!
//! A partition's rows wait in a shared store. Once there are enough for a good file, the worker
//! that notices opens one and streams into it. What still waits at the end goes into one file for
//! each partition.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::SpillMetrics;
use iceberg_txn::{DataWriter, Partition, Partitioner, Staging, Table};
use parking_lot::Mutex;

use crate::error::External;
use crate::physical::memory::{INSERTS, Share};
use crate::physical::store::{Store, Stored};

const STREAM_AT_BYTES: usize = 16 << 20;
/// With less than this for each open file, row groups would be tiny.
const BYTES_PER_WRITER: usize = 4 << 20;
const MAX_OPEN_FILES: usize = 256;

#[derive(Debug)]
pub(super) struct Inserts {
    staging: Staging,
    /// The table's, but all nullable: the writer reports a NULL in a required column by name.
    schema: SchemaRef,
    partitioner: Partitioner,
    waiting: Mutex<Store<Partition>>,
    stream_at: usize,
}

impl Inserts {
    pub(super) fn new(
        table: &Table,
        staging: &Staging,
        context: &TaskContext,
        metrics: SpillMetrics,
    ) -> Result<Self> {
        let (metadata, schema) = (table.metadata(), table.arrow_schema().external()?);
        let fields: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true))
            .collect();
        let share = Share::new("Iceberg inserts", context, INSERTS, 1);
        Ok(Self {
            staging: staging.clone(),
            schema: Arc::new(Schema::new(fields)),
            partitioner: Partitioner::new(
                table,
                metadata.default_partition_spec_id(),
                metadata.current_schema().as_struct().fields(),
            )
            .external()?,
            stream_at: STREAM_AT_BYTES.min(share.limit() / 2),
            waiting: Mutex::new(Store::new(share, context, metrics)),
        })
    }

    pub(super) fn add(&self, columns: Vec<ArrayRef>, writers: &mut Writers) -> Result<()> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        for (partition, rows) in
            self.partitioner.split(batch.columns(), batch.num_rows()).external()?
        {
            let rows = if rows.len() == batch.num_rows() {
                batch.clone()
            } else {
                take_record_batch(&batch, &rows)?
            };
            if writers.open.contains_key(&partition) {
                writers.write(&partition, &rows)?;
                continue;
            }
            let mut waiting = self.waiting.lock();
            if waiting.push(partition.clone(), rows)? >= self.stream_at
                && writers.open.len() < writers.max_open
            {
                let rows = waiting.take(&partition);
                drop(waiting);
                writers.adopt(partition.clone(), self.new_writer(&partition)?);
                writers.write_all(&partition, &rows)?;
            }
        }
        Ok(())
    }

    pub(super) fn new_writer(&self, partition: &Partition) -> Result<DataWriter> {
        DataWriter::new(&self.staging, partition).external()
    }

    pub(super) fn waiting_partitions(&self) -> Vec<Partition> {
        self.waiting.lock().keys()
    }

    pub(super) fn take(&self, partition: &Partition) -> Stored {
        self.waiting.lock().take(partition)
    }
}

/// The files that one worker has open.
#[derive(Debug)]
pub(super) struct Writers {
    /// Each with its memory when last measured.
    open: HashMap<Partition, (DataWriter, usize)>,
    max_open: usize,
    memory: Share,
}

impl Writers {
    pub(super) fn new(memory: Share, workers: usize) -> Self {
        Self {
            open: HashMap::new(),
            max_open: (memory.limit() / BYTES_PER_WRITER).min(MAX_OPEN_FILES / workers).max(1),
            memory,
        }
    }

    pub(super) fn adopt(&mut self, partition: Partition, writer: DataWriter) {
        let bytes = writer.memory_size();
        self.open.insert(partition, (writer, bytes));
    }

    pub(super) fn partitions(&self) -> Vec<Partition> {
        self.open.keys().cloned().collect()
    }

    pub(super) fn write_all(&mut self, partition: &Partition, rows: &Stored) -> Result<()> {
        rows.read().try_for_each(|batch| self.write(partition, &batch?))
    }

    pub(super) fn close(&mut self, partition: &Partition) -> Result<Vec<iceberg_txn::NewFile>> {
        let files = self
            .open
            .remove(partition)
            .map_or(Ok(Vec::new()), |(writer, _)| writer.close())
            .external()?;
        self.fit()?;
        Ok(files)
    }

    fn write(&mut self, partition: &Partition, rows: &RecordBatch) -> Result<()> {
        let Some((writer, bytes)) = self.open.get_mut(partition) else {
            return datafusion::common::internal_err!("no file is open for a partition");
        };
        writer.write(rows).external()?;
        *bytes = writer.memory_size();
        self.fit()
    }

    /// Ends the largest row groups until the rest fit.
    fn fit(&mut self) -> Result<()> {
        while !self.memory.try_resize(self.open.values().map(|(_, bytes)| bytes).sum()) {
            let Some((writer, bytes @ 1..)) =
                self.open.values_mut().max_by_key(|(_, bytes)| *bytes)
            else {
                break;
            };
            writer.flush().external()?;
            *bytes = 0;
        }
        Ok(())
    }
}
