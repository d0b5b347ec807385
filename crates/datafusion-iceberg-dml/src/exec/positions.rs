//! Sets of row positions, one bitmap for each target file.
//!
//! The bitmaps are reserved in the memory pool and cannot spill, so a refused reservation fails the
//! write.

use std::collections::HashMap;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use roaring::RoaringBitmap;

/// A bitmap's reservation is updated only after this many inserts. An insert adds just a few bytes,
/// so little goes unaccounted in between.
const MEASURE_EVERY: usize = 1024;

#[derive(Debug)]
pub(crate) struct Positions {
    files: HashMap<u32, File>,
    reservation: MemoryReservation,
}

#[derive(Debug, Default)]
struct File {
    positions: RoaringBitmap,
    reserved: usize,
    unmeasured: usize,
}

impl Positions {
    pub(crate) fn new(name: &str, context: &TaskContext) -> Self {
        Self {
            files: HashMap::new(),
            reservation: MemoryConsumer::new(name).register(context.memory_pool()),
        }
    }

    /// Adds `positions` to the set of `file`. Returns the indexes of those that were already in it.
    pub(crate) fn insert(&mut self, file: u32, positions: &[u32]) -> Result<Vec<usize>> {
        let file = self.files.entry(file).or_default();
        let repeated = match ascending(positions).filter(|new| new.is_disjoint(&file.positions)) {
            Some(new) => {
                file.positions |= new;
                Vec::new()
            }
            None => {
                (0..positions.len()).filter(|at| !file.positions.insert(positions[*at])).collect()
            }
        };
        file.unmeasured += positions.len();
        if file.unmeasured >= MEASURE_EVERY {
            let size = file.positions.serialized_size();
            self.reservation.try_resize(self.reservation.size() - file.reserved + size)?;
            (file.reserved, file.unmeasured) = (size, 0);
        }
        Ok(repeated)
    }

    pub(crate) fn contains(&self, file: u32, position: u32) -> bool {
        self.files.get(&file).is_some_and(|file| file.positions.contains(position))
    }

    pub(crate) fn has_file(&self, file: u32) -> bool {
        self.files.contains_key(&file)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = u32> + '_ {
        self.files.keys().copied()
    }

    pub(crate) fn take(&mut self, file: u32) -> RoaringBitmap {
        let file = self.files.remove(&file).unwrap_or_default();
        self.reservation.shrink(file.reserved);
        file.positions
    }
}

/// Builds a bitmap at once, which is far faster than inserting one position at a time. Returns
/// `None` unless the positions are many and strictly ascending.
fn ascending(positions: &[u32]) -> Option<RoaringBitmap> {
    let (start, last) = (positions.first()? & !7, positions.last()?);
    let length = (last.checked_sub(start)? / 8 + 1) as usize;
    if positions.len() < 64 || !positions.is_sorted_by(|a, b| a < b) {
        return None;
    } else if positions.len() < length {
        return RoaringBitmap::from_sorted_iter(positions.iter().copied()).ok();
    }
    let mut bytes = vec![0; length];
    positions.iter().for_each(|at| bytes[((at - start) / 8) as usize] |= 1 << (at % 8));
    Some(RoaringBitmap::from_lsb0_bytes(start, &bytes))
}
