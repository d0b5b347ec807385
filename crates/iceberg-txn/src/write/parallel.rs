//! Spreads the work on one file over the cores that no other writer is using.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::iter::{ParallelBridge, ParallelIterator};

use crate::error::Result;
use crate::process::thread_pool;

/// With fewer values than this, the work takes less time than waking another thread.
const MIN_VALUES: usize = 1 << 15;

static BUSY_WRITERS: AtomicUsize = AtomicUsize::new(0);

struct Busy;

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY_WRITERS.fetch_sub(1, Relaxed);
    }
}

/// Maps `work` over `columns` of about `rows` rows each, on the thread pool if cores are free. Results
/// keep their order. `weight` estimates a column's cost.
pub(super) fn map_columns<T: Send, U: Send>(
    columns: Vec<T>,
    rows: usize,
    weight: impl Fn(&T) -> usize,
    work: impl Fn(T) -> Result<U> + Send + Sync,
) -> Result<Vec<U>> {
    let (writers, _busy) = (BUSY_WRITERS.fetch_add(1, Relaxed) + 1, Busy);
    let is_large = columns.len() > 1 && columns.len() * rows >= MIN_VALUES;
    if !is_large || writers >= thread_pool()?.current_num_threads() {
        return columns.into_iter().map(work).collect();
    }
    // Start the heaviest columns first, so that the threads finish together.
    let mut queue: Vec<(usize, T)> = columns.into_iter().enumerate().collect();
    queue.sort_by_cached_key(|(_, column)| Reverse(weight(column)));
    let done = queue.into_iter().par_bridge().map(|(index, column)| Ok((index, work(column)?)));
    let mut done = thread_pool()?.install(|| done.collect::<Result<Vec<_>>>())?;
    done.sort_by_key(|(index, _)| *index);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

/// Does `work` while another thread does `writing`, if there is any.
pub(super) fn alongside<T>(
    writing: Option<impl FnOnce() -> Result<()> + Send>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(writing) = writing else { return work() };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("iceberg-write".into());
        let (thread, done) = (thread.spawn_scoped(scope, writing)?, work());
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(done)
    })
}
