//! Writes the rows of one partition, starting a new file at the target size.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::take_record_batch;
use iceberg::spec::DataContentType;

use super::file::FileWriter;
use super::{NewFile, Options};
use crate::error::Result;
use crate::partition::{Partition, Partitioner};
use crate::staging::Staging;

/// Writes data files of one partition.
pub struct DataWriter {
    staging: Staging,
    partition: Partition,
    pub(super) options: Arc<Options>,
    file: Option<FileWriter>,
    written: Vec<NewFile>,
}

impl DataWriter {
    /// Makes a writer, which creates no file until it has a row.
    pub fn new(staging: &Staging, partition: &Partition) -> Result<Self> {
        Ok(Self {
            options: Arc::new(Options::for_data(&staging.table)?),
            staging: staging.clone(),
            partition: partition.clone(),
            file: None,
            written: Vec::new(),
        })
    }

    /// Writes rows of any partitions, with all their files open at once.
    pub fn write_all(staging: &Staging, batches: &[RecordBatch]) -> Result<Vec<NewFile>> {
        let table = &staging.table;
        let fields = table.schema().as_struct().fields();
        let partitioner =
            Partitioner::new(table, table.metadata().default_partition_spec_id(), fields)?;
        let mut writers: HashMap<Partition, Self> = HashMap::new();
        for batch in batches {
            for (partition, rows) in partitioner.split(batch.columns(), batch.num_rows())? {
                let writer = match writers.entry(partition) {
                    Entry::Occupied(slot) => slot.into_mut(),
                    Entry::Vacant(slot) => {
                        let writer = Self::new(staging, slot.key())?;
                        slot.insert(writer)
                    }
                };
                writer.write(&take_record_batch(batch, &rows)?)?;
            }
        }
        Ok(writers.into_values().map(Self::close).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Adds rows in the table's column order. A [`Partitioner`] must have put them in this partition.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for rows in self.slices(batch) {
            if self.file.as_ref().is_some_and(|file| file.size() >= self.options.file_bytes) {
                self.end_file()?;
            }
            let file = self.file()?;
            file.sort_order_id = None;
            file.write(rows.columns())?;
        }
        Ok(())
    }

    /// The bytes that [`flush`](Self::flush) would free.
    pub fn memory_size(&self) -> usize {
        self.file.as_ref().map_or(0, FileWriter::memory_size)
    }

    /// Ends the row group in progress.
    pub fn flush(&mut self) -> Result<()> {
        self.file.as_mut().map_or(Ok(()), FileWriter::flush)
    }

    /// Finishes the files.
    pub fn close(mut self) -> Result<Vec<NewFile>> {
        self.end_file()?;
        Ok(self.written)
    }

    /// Sizes are checked between slices, so small limits need small ones.
    pub(super) fn slices<'a>(
        &self,
        batch: &'a RecordBatch,
    ) -> impl Iterator<Item = RecordBatch> + use<'a> {
        let step =
            (self.options.row_group_bytes.min(self.options.file_bytes) >> 10).clamp(100, 8192);
        (0..batch.num_rows())
            .step_by(step)
            .map(move |start| batch.slice(start, step.min(batch.num_rows() - start)))
    }

    pub(super) fn file(&mut self) -> Result<&mut FileWriter> {
        Ok(match &mut self.file {
            Some(file) => file,
            none => {
                none.insert(FileWriter::create(&self.staging, &self.partition, &self.options, "")?)
            }
        })
    }

    fn end_file(&mut self) -> Result<()> {
        if let Some(file) = self.file.take() {
            self.written.push(NewFile::new(
                self.partition.spec_id,
                file.close(DataContentType::Data)?.build()?,
            ));
        }
        Ok(())
    }
}

impl std::fmt::Debug for DataWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataWriter").field("partition", &self.partition).finish_non_exhaustive()
    }
}
