//! Divides the memory pool among the components of a write.
//!
//! Each component stays within a fixed [`Share`], so that one cannot starve the next, and spills or
//! flushes when a reservation is refused. As elsewhere in DataFusion, batches in flight are not
//! accounted.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};

use crate::session::IcebergOptions;

/// The join's source rows and hash tables.
///
/// This and the following shares are percentages. The remainder is left for bitmaps of row
/// positions, which cannot spill.
pub(crate) const SOURCE: usize = 40;
/// The new values of updated rows, until their target file is finished.
pub(crate) const UPDATES: usize = 14;
/// New rows that are not yet split by partition.
pub(crate) const UNSPLIT: usize = 4;
/// New rows that wait for a file of their partition.
pub(crate) const INSERTS: usize = 9;
/// The unfinished row groups of open files.
pub(crate) const WRITERS: usize = 14;
/// The buffers that copy-on-write needs to patch a file.
pub(crate) const PATCHES: usize = 14;
/// The copy of a read-once source that is kept for a rerun.
pub(crate) const RECORDING: usize = 2;
/// An upsert's source keys, and their hashes while they are checked for duplicates. Both are freed
/// before the join emits a row, so they take the place of what is written afterwards.
pub(crate) const SOURCE_KEYS: usize = 15;
pub(crate) const KEY_HASHES: usize = 20;
/// The rows of a CTE or a subquery that several parts of a query read.
pub(crate) const SHARED: usize = 10;
/// The hash tables of one join in a query or a source.
pub(crate) const JOIN_TABLES: usize = 40;
/// The removed and added rows of a changelog, until they are reconciled.
pub(crate) const CHANGES: usize = 20;
/// For APPLY CHANGES, before its MERGEs run: the events, the stored rows with their keys, the parts
/// of both that are being resolved, and the rows for each of the two MERGEs.
pub(crate) const EVENTS: usize = 25;
pub(crate) const KNOWN_ROWS: usize = 10;
pub(crate) const EVENT_PARTS: usize = 15;
pub(crate) const RESOLVED_ROWS: usize = 10;
/// The keys that a session caches. They outlast the statement, and so are not in the pool, where
/// they would make another one fail.
pub(crate) const KEY_CACHE: usize = 15;

/// The bytes that an Arrow array takes beyond its values, which dominate in a tiny batch.
const ARRAY_OVERHEAD: usize = 200;

/// The memory of one write: the session's buffer size, or the pool's limit if that is lower.
pub(crate) fn budget(context: &TaskContext) -> usize {
    let wanted = IcebergOptions::of(context.session_config().options()).buffer_size;
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit.min(wanted),
        _ => wanted,
    }
}

/// A reservation in the memory pool, with a limit of its own.
#[derive(Debug)]
pub(crate) struct Share {
    reservation: MemoryReservation,
    limit: usize,
}

impl Share {
    /// Registers a share limited to `percent` of the write's [`budget`], divided by `ways`.
    pub(crate) fn new(name: &str, context: &TaskContext, percent: usize, ways: usize) -> Self {
        Self {
            reservation: MemoryConsumer::new(name)
                .with_can_spill(true)
                .register(context.memory_pool()),
            limit: budget(context) / 100 * percent / ways.max(1),
        }
    }

    pub(crate) fn at_most(self, bytes: usize) -> Self {
        Self { limit: self.limit.min(bytes), ..self }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.reservation.size())
    }

    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        self.try_resize(self.reservation.size() + bytes)
    }

    pub(crate) fn try_resize(&mut self, bytes: usize) -> bool {
        bytes <= self.limit && self.reservation.try_resize(bytes).is_ok()
    }

    /// Resizes the reservation to `wanted`, capped at the limit and halved until the pool grants
    /// it. Returns the size reserved.
    pub(crate) fn resize_up_to(&mut self, wanted: usize) -> usize {
        let mut bytes = wanted.min(self.limit);
        while !self.try_resize(bytes) && bytes > 0 {
            bytes /= 2;
        }
        bytes
    }

    /// Moves bytes out of the share. They stay reserved in the pool until the result is dropped.
    pub(crate) fn split(&mut self, bytes: usize) -> MemoryReservation {
        self.reservation.split(bytes.min(self.reservation.size()))
    }

    pub(crate) fn free(&mut self) {
        self.reservation.free();
    }
}

/// The size of `array`'s own rows. A slice is not charged for the rest of the buffers that it
/// shares.
pub(crate) fn array_size_of(array: &dyn Array) -> usize {
    let texts = match array.data_type() {
        DataType::Utf8View => array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => array.as_binary_view().total_buffer_bytes_used(),
        _ => 0,
    };
    let own = array.to_data().get_slice_memory_size();
    own.map_or_else(|_| array.get_array_memory_size(), |own| own + texts)
}

pub(crate) fn batch_size_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_size_of(column) + ARRAY_OVERHEAD).sum()
}
