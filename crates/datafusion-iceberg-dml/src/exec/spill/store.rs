//! A spillable map from keys to lists of batches.
//!
//! When a batch exceeds the store's memory share, the batches of all keys are appended to one
//! temporary file, as an Arrow IPC stream for each key. A key's batches are always read back in the
//! order in which they were pushed.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManager, RefCountedTempFile};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::SpillMetrics;

use crate::exec::memory::{Share, batch_size_of};

/// Batches grouped by key. All batches of one key must have the same schema.
#[derive(Debug)]
pub(crate) struct Store<K> {
    buckets: HashMap<K, Bucket>,
    share: Share,
    disk: Arc<DiskManager>,
    file: Option<RefCountedTempFile>,
    batch_size: usize,
    row_overhead: usize,
    metrics: SpillMetrics,
}

#[derive(Debug, Default)]
struct Bucket {
    resident: Vec<RecordBatch>,
    resident_bytes: usize,
    /// The offset in the spill file of each of this key's IPC streams.
    spilled: Vec<u64>,
    total_bytes: usize,
}

impl<K: Clone + Eq + Hash> Store<K> {
    pub(crate) fn new(share: Share, context: &TaskContext, metrics: SpillMetrics) -> Self {
        Self {
            buckets: HashMap::new(),
            share,
            disk: Arc::clone(&context.runtime_env().disk_manager),
            file: None,
            batch_size: context.session_config().batch_size(),
            row_overhead: 0,
            metrics,
        }
    }

    /// Turns off the coalescing of small batches when they are spilled.
    pub(crate) fn without_coalescing(self) -> Self {
        Self { batch_size: 0, ..self }
    }

    /// Reserves `bytes` extra for each row, for an index that the caller will build over the rows.
    pub(crate) fn with_row_overhead(self, bytes: usize) -> Self {
        Self { row_overhead: bytes, ..self }
    }

    fn size_of(&self, batch: &RecordBatch) -> usize {
        batch_size_of(batch) + batch.num_rows() * self.row_overhead
    }

    /// If pushing `batch` would exceed the share, returns the key with the most bytes in memory,
    /// and that size. The caller can take that key's batches to avoid a spill.
    pub(crate) fn largest_if_full(&self, batch: &RecordBatch) -> Option<(K, usize)> {
        if self.size_of(batch) <= self.share.room() {
            return None;
        }
        let (key, bucket) = self.buckets.iter().max_by_key(|(_, bucket)| bucket.resident_bytes)?;
        Some((key.clone(), bucket.resident_bytes))
    }

    /// Adds a batch, spilling if needed. Returns the key's total size, including spilled batches.
    pub(crate) fn push(&mut self, key: K, batch: RecordBatch) -> Result<usize> {
        let bytes = self.size_of(&batch);
        let bucket = self.buckets.entry(key).or_default();
        bucket.resident.push(batch);
        bucket.resident_bytes += bytes;
        bucket.total_bytes += bytes;
        let total = bucket.total_bytes;
        if !self.share.try_grow(bytes) {
            self.spill()?;
        }
        Ok(total)
    }

    /// Like `push`, but once the key's batches total `bytes`, removes and returns them all.
    pub(crate) fn push_until(
        &mut self,
        bytes: usize,
        key: &K,
        batch: RecordBatch,
    ) -> Result<Option<Stored>> {
        let size = self.size_of(&batch);
        if self.size_of_key(key) + size < bytes {
            return self.push(key.clone(), batch).map(|_| None);
        }
        let mut stored = self.take(key);
        stored.resident.push(batch);
        stored.bytes += size;
        Ok(Some(stored))
    }

    /// The size of the key's batches, including the spilled ones.
    pub(crate) fn size_of_key(&self, key: &K) -> usize {
        self.buckets.get(key).map_or(0, |bucket| bucket.total_bytes)
    }

    pub(crate) fn resident_bytes(&self) -> usize {
        self.buckets.values().map(|bucket| bucket.resident_bytes).sum()
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        self.buckets.keys().cloned().collect()
    }

    pub(crate) fn take(&mut self, key: &K) -> Stored {
        let bucket = self.buckets.remove(key).unwrap_or_default();
        Stored {
            spilled: self.streams_of(&bucket),
            resident: bucket.resident,
            bytes: bucket.total_bytes,
            reservation: self.share.split(bucket.resident_bytes),
        }
    }

    /// Reads the key's batches without removing them.
    pub(crate) fn copy(&self, key: &K) -> Batches<'static> {
        let Some(bucket) = self.buckets.get(key) else { return Box::new(std::iter::empty()) };
        let spilled = read_spilled(self.streams_of(bucket));
        Box::new(spilled.chain(bucket.resident.clone().into_iter().map(Ok)))
    }

    fn streams_of(&self, bucket: &Bucket) -> Vec<(RefCountedTempFile, u64)> {
        let files = self.file.iter();
        files.flat_map(|file| bucket.spilled.iter().map(|start| (file.clone(), *start))).collect()
    }

    pub(crate) fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Writes all in-memory batches to the spill file, and frees their reservation.
    pub(crate) fn spill(&mut self) -> Result<()> {
        self.write_out().map_err(|error| match &self.file {
            Some(file) => error.context(format!(
                "cannot spill to {}: free some space there, or set datafusion.runtime.temp_directory",
                file.path().display()
            )),
            None => error,
        })
    }

    fn write_out(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.metrics.spill_file_count.add(1);
                none.insert(self.disk.create_tmp_file("spilling the rows of an Iceberg write")?)
            }
        };
        let mut output = BufWriter::with_capacity(64 << 10, file.inner().as_file());
        let before = output.seek(SeekFrom::End(0))?;
        for bucket in self.buckets.values_mut() {
            let Some(schema) = bucket.resident.first().map(RecordBatch::schema) else { continue };
            bucket.spilled.push(output.stream_position()?);
            bucket.resident_bytes = 0;
            let mut writer = StreamWriter::try_new(&mut output, &schema)?;
            for batch in coalesce(std::mem::take(&mut bucket.resident), self.batch_size) {
                let batch = batch?;
                self.metrics.spilled_rows.add(batch.num_rows());
                writer.write(&batch)?;
            }
            writer.finish()?;
        }
        self.metrics.spilled_bytes.add((output.stream_position()? - before) as usize);
        output.flush()?;
        drop(output);
        self.share.free();
        file.update_disk_usage()
    }
}

/// The batches taken from a [`Store`] for one key, in the order in which they were pushed.
#[derive(Debug)]
pub(crate) struct Stored {
    spilled: Vec<(RefCountedTempFile, u64)>,
    resident: Vec<RecordBatch>,
    /// The size that all the batches, including the spilled ones, would take in memory.
    pub(crate) bytes: usize,
    reservation: MemoryReservation,
}

pub(crate) type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

impl Stored {
    /// Replaces the contents with `batches`, and keeps the reservation.
    pub(crate) fn replaced_by(self, batches: Vec<RecordBatch>) -> Self {
        Self { spilled: Vec::new(), resident: batches, ..self }
    }

    /// Adds the batches of `other`. Both must be fully spilled, since reservations are not merged.
    pub(crate) fn append(&mut self, other: Self) {
        debug_assert!(self.resident.is_empty() && other.resident.is_empty());
        self.spilled.extend(other.spilled);
        self.bytes += other.bytes;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spilled.is_empty() && self.resident.is_empty()
    }

    pub(crate) fn read(&self) -> Batches<'_> {
        Box::new(read_spilled(self.spilled.clone()).chain(self.resident.iter().cloned().map(Ok)))
    }

    /// Yields the batches, and releases the reservation of each as it goes.
    pub(crate) fn into_batches(self) -> Batches<'static> {
        let Self { spilled, resident, reservation, .. } = self;
        Box::new(read_spilled(spilled).chain(resident.into_iter().map(move |batch| {
            reservation.shrink(batch_size_of(&batch).min(reservation.size()));
            Ok(batch)
        })))
    }
}

/// Reads a spill file, reopening it for each read. A merge of sorted runs has hundreds of readers
/// at once, which could otherwise exhaust the file descriptors.
struct Cursor {
    file: RefCountedTempFile,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let mut file = File::open(self.file.path())?;
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

fn read_spilled(
    streams: Vec<(RefCountedTempFile, u64)>,
) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let open = |(file, start): (RefCountedTempFile, u64)| -> Result<Batches> {
        let input = BufReader::new(Cursor { file, position: start });
        Ok(Box::new(StreamReader::try_new(input, None)?.map(|batch| Ok(batch?))))
    };
    streams.into_iter().flat_map(move |stream| {
        open(stream).unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
    })
}

/// Concatenates consecutive batches as long as the result has at most `rows` rows.
fn coalesce(batches: Vec<RecordBatch>, rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut batches = batches.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut group = vec![batches.next()?];
        let mut total = group[0].num_rows();
        while let Some(next) = batches.next_if(|next| total + next.num_rows() <= rows) {
            total += next.num_rows();
            group.push(next);
        }
        Some(if group.len() == 1 {
            Ok(group.remove(0))
        } else {
            concat_batches(group[0].schema_ref(), &group).map_err(Into::into)
        })
    })
}
