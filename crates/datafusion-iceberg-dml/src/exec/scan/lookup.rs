//! Finds the rows of a few keys in files whose columns the session has cached.
//!
//! Scattered keys reach every page, so a feed of small batches would decode the keys of the whole
//! table for each. From its second batch on, it only passes their hashes through a [`Sieve`].

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::interleave;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use iceberg::metadata_columns::is_metadata_field;
use iceberg_txn::{FileReader, FileTask, Selection};
use roaring::RoaringBitmap;

use super::files::{FileScan, has_equality_deletes};
use crate::error::External;
use crate::exec::memory::{KEY_CACHE, budget};
use crate::exec::sieve::Sieve;
use crate::session::Session;
use crate::session::key_cache::{CachedFile, CachedTable, Chunk, ScanShape, Slot};

/// A file is cached only if pruning leaves at least one of this many rows.
const MIN_SELECTED_RATIO: u64 = 4;
const CHUNK_ROWS: usize = 8192;
/// The assumed size of a value that has no fixed width.
const TEXT_BYTES: usize = 24;

pub(super) type Rows = (Vec<ArrayRef>, UInt32Array);

#[derive(Debug)]
pub(crate) struct Lookup {
    table: Arc<CachedTable>,
    wanted: Arc<Sieve>,
    /// The most that the session's whole cache may take.
    limit: usize,
}

impl FileScan {
    /// Lets the scan leave out rows whose `keys`, which are indexes of its columns, are not `wanted`.
    pub(crate) fn look_up(
        &self,
        keys: Vec<usize>,
        wanted: impl FnOnce() -> Result<Arc<Sieve>>,
        context: &TaskContext,
    ) -> Result<()> {
        // The values of these do not depend on the file alone.
        if self.table.has_name_mapping() || self.columns.iter().any(|it| is_metadata_field(it.id)) {
            return Ok(());
        }
        let (table, columns) = (self.table.metadata().uuid().as_u128(), self.columns.clone());
        let cache = &Session::of(context.session_config()).key_cache;
        if let Some(table) = cache.start_scan(ScanShape { table, columns, keys }) {
            let (wanted, limit) = (wanted()?, budget(context) / 100 * KEY_CACHE);
            self.lookup.get_or_init(|| Lookup { table, wanted, limit });
        }
        Ok(())
    }
}

impl Lookup {
    pub(super) fn cached(&self, task: &FileTask) -> Option<Arc<Slot>> {
        self.table.get(task.data().file_path()).filter(|_| !has_equality_deletes(task))
    }

    /// Caches the file, if that is worth it and there is room.
    pub(super) fn cache(
        &self,
        scan: &FileScan,
        task: &FileTask,
        reader: &FileReader,
        selection: &Selection,
    ) -> Option<Arc<Slot>> {
        if selection.rows() as u64 * MIN_SELECTED_RATIO < task.data().record_count()
            || has_equality_deletes(task)
        {
            return None;
        }
        // The read that follows instead reports any error.
        let slot = self.table.slot(task.data().file_path());
        slot.get_or_init(|| self.load(scan, task, reader).ok().flatten());
        self.cached(task)
    }

    fn load(
        &self,
        scan: &FileScan,
        task: &FileTask,
        reader: &FileReader,
    ) -> Result<Option<CachedFile>> {
        let (ScanShape { columns, keys, .. }, data) = (&self.table.shape, task.data());
        let stored = columns.iter().zip(scan.schema.fields());
        let stored = stored
            .filter(|(it, _)| data.null_value_counts().get(&it.id) < Some(&data.record_count()));
        let widths = stored.map(|(_, it)| it.data_type().primitive_width().unwrap_or(TEXT_BYTES));
        let estimate = (size_of::<u32>() + widths.sum::<usize>()) * data.record_count() as usize;
        let mut charge = self.table.new_charge();
        if !charge.raise_to(estimate, self.limit) {
            return Ok(None);
        }
        let mut all = RoaringBitmap::new();
        all.insert_range(0..data.record_count() as u32);
        let (mut chunks, mut bytes) = (Vec::<Chunk>::new(), 0);
        for rows in reader.take(columns, &all, reader.batch_rows(columns, CHUNK_ROWS)).external()? {
            let rows = rows.external()?;
            let (first_position, mut columns) = (rows.span().start, rows.batch.columns().to_vec());
            let keys = Vec::from_iter(keys.iter().map(|at| Arc::clone(&columns[*at])));
            let hashes = Sieve::hashes(&keys, rows.positions.len())?;
            bytes += size_of_val(&hashes[..]);
            for (at, values) in columns.iter_mut().enumerate() {
                // Most columns of the tombstones are NULL throughout, and so can share one array.
                let is_null = |it: &ArrayRef| it.null_count() == it.len();
                match chunks.last().map(|it| &it.columns[at]) {
                    Some(last)
                        if is_null(last) && is_null(values) && last.len() >= values.len() =>
                    {
                        *values = last.slice(0, values.len());
                    }
                    _ => bytes += values.get_array_memory_size(),
                }
            }
            if !charge.raise_to(bytes, self.limit) {
                return Ok(None);
            }
            chunks.push(Chunk { first_position, columns, hashes });
        }
        Ok(Some(CachedFile { chunks, _charge: charge }))
    }

    /// The live rows within `positions` that may be wanted, in the `columns` with these indexes.
    pub(super) fn rows(
        &self,
        scan: &FileScan,
        (task, slot): (&FileTask, Arc<Slot>),
        positions: Range<u32>,
        columns: Vec<usize>,
        batch_size: usize,
    ) -> Result<impl Iterator<Item = Result<Rows>> + Send + use<>> {
        let mut found = Vec::new();
        if let Some(file) = slot.get().into_iter().flatten().next() {
            found = self.candidates(file, &positions);
            if !found.is_empty() {
                let deleted = scan.deleted(task)?;
                found.retain(|(at, _)| !deleted.contains(*at));
            }
        }
        Ok((0..found.len()).step_by(batch_size).map(move |start| {
            let found = &found[start..found.len().min(start + batch_size)];
            let chunks = slot.get().into_iter().flatten().flat_map(|it| &it.chunks);
            let chunks = Vec::from_iter(chunks);
            let place = |(at, nth): &(u32, u32)| {
                (*nth as usize, (at - chunks[*nth as usize].first_position) as usize)
            };
            let places = Vec::from_iter(found.iter().map(place));
            let column = |at: &usize| {
                let arrays = Vec::from_iter(chunks.iter().map(|it| it.columns[*at].as_ref()));
                Ok(interleave(&arrays, &places)?)
            };
            let columns = columns.iter().map(column).collect::<Result<_>>()?;
            Ok((columns, found.iter().map(|(at, _)| *at).collect()))
        }))
    }

    /// The position and the chunk of each row whose key may be wanted.
    fn candidates(&self, file: &CachedFile, positions: &Range<u32>) -> Vec<(u32, u32)> {
        let (mut found, wanted) = (Vec::new(), self.wanted.as_ref());
        for (nth, Chunk { first_position, hashes, .. }) in (0..).zip(&file.chunks) {
            let row = |at: u32| hashes.len().min(at.saturating_sub(*first_position) as usize);
            let rows = row(positions.start)..row(positions.end);
            for (at, hash) in (first_position + rows.start as u32..).zip(&hashes[rows]) {
                if wanted.may_have(*hash) {
                    found.push((at, nth));
                }
            }
        }
        found
    }
}
