//! Shares the columns of one file among cores that no other writer is using.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};

use crate::error::Result;

/// Fewer values are done sooner than another thread wakes.
const MIN_VALUES: usize = 1 << 15;

static BUSY_WRITERS: AtomicUsize = AtomicUsize::new(0);

struct Busy;

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY_WRITERS.fetch_sub(1, Relaxed);
    }
}

/// Does `work` on each of `columns`, which has about `rows` rows.
pub(super) fn map_columns<T: Send, U: Send>(
    columns: Vec<T>,
    rows: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync,
) -> Result<Vec<U>> {
    let (writers, _busy) = (BUSY_WRITERS.fetch_add(1, Relaxed) + 1, Busy);
    let is_large = columns.len() > 1 && columns.len() * rows >= MIN_VALUES;
    match is_large && writers < rayon::current_num_threads() {
        true => columns.into_par_iter().with_max_len(1).map(work).collect(),
        false => columns.into_iter().map(work).collect(),
    }
}
