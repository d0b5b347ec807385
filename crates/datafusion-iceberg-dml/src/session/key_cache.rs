//! The decoded key columns of data files, kept from one statement to the next.
//!
//! A data file never changes, so nothing here can be stale. `exec::scan::lookup` fills and reads it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::ArrayRef;
use iceberg::spec::NestedFieldRef;
use parking_lot::Mutex;

/// A file is dropped after this many scans of its table have not read it, as after a compaction.
const FILE_LIFE: u64 = 4;
/// A table is dropped after this many scans of others.
const TABLE_LIFE: u64 = 256;

#[derive(Debug, Default)]
pub(crate) struct KeyCache {
    /// Each with the number of other tables' scans since its own last.
    tables: Mutex<Vec<(Arc<CachedTable>, u64)>>,
    bytes: Arc<AtomicUsize>,
}

/// What a scan reads. Scans of the same shape share their files.
#[derive(Debug, PartialEq)]
pub(crate) struct ScanShape {
    pub(crate) table: u128,
    pub(crate) columns: Vec<NestedFieldRef>,
    /// Indexes into `columns`.
    pub(crate) keys: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct CachedTable {
    pub(crate) shape: ScanShape,
    /// By path, each with the number of scans since it was last read.
    files: Mutex<HashMap<String, (Arc<Slot>, u64)>>,
    bytes: Arc<AtomicUsize>,
}

/// Holds `None` if the file did not fit.
pub(crate) type Slot = OnceLock<Option<CachedFile>>;

#[derive(Debug)]
pub(crate) struct CachedFile {
    /// All of its rows, deleted or not.
    pub(crate) chunks: Vec<Chunk>,
    pub(crate) _charge: Charge,
}

#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) first_position: u32,
    pub(crate) columns: Vec<ArrayRef>,
    /// A hash of each row's key.
    pub(crate) hashes: Vec<u32>,
}

/// Bytes that count towards the size of the cache until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Charge {
    /// Raises the charge to `bytes`, and returns whether the cache is then within `limit`.
    pub(crate) fn raise_to(&mut self, bytes: usize, limit: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        self.bytes += more;
        self.total.fetch_add(more, Relaxed) + more <= limit
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl KeyCache {
    pub(crate) fn clear(&self) {
        self.tables.lock().clear();
    }

    /// Notes a scan. The first of its shape gets `None`, so that a lone statement keeps nothing.
    pub(crate) fn start_scan(&self, shape: ScanShape) -> Option<Arc<CachedTable>> {
        let mut tables = self.tables.lock();
        tables.retain_mut(|(_, idle)| {
            *idle += 1;
            *idle <= TABLE_LIFE
        });
        let Some((table, idle)) = tables.iter_mut().find(|(it, _)| it.shape == shape) else {
            let (files, bytes) = (Mutex::default(), Arc::clone(&self.bytes));
            tables.push((Arc::new(CachedTable { shape, files, bytes }), 0));
            return None;
        };
        *idle = 0;
        table.files.lock().retain(|_, (_, idle)| {
            *idle += 1;
            *idle <= FILE_LIFE
        });
        Some(Arc::clone(table))
    }
}

impl CachedTable {
    /// The slot of a file that is cached. One that did not fit ages, and is then tried again.
    pub(crate) fn get(&self, path: &str) -> Option<Arc<Slot>> {
        let mut files = self.files.lock();
        let (slot, idle) = files.get_mut(path)?;
        slot.get()?.as_ref()?;
        *idle = 0;
        Some(Arc::clone(slot))
    }

    pub(crate) fn slot(&self, path: &str) -> Arc<Slot> {
        Arc::clone(&self.files.lock().entry(path.to_owned()).or_default().0)
    }

    pub(crate) fn new_charge(&self) -> Charge {
        Charge { bytes: 0, total: Arc::clone(&self.bytes) }
    }
}
