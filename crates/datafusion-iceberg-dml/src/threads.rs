//! Keeps blocking work off the host application's async worker threads.
//!
//! Reading and writing Parquet blocks, both on the CPU and on storage. A write runs its pipeline on
//! dedicated threads, one for each worker, so that a batch stays in one core's cache from the scan
//! to the encoder. A query's scan has a thread for each partition, which reads one batch ahead.

use std::cell::Cell;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

/// The stack size of a worker thread: large, because expressions are evaluated recursively. The
/// unused part costs only address space.
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Lets a query's scans read storage on the calling thread, which makes a full scan about 15%
/// faster than handing its batches from thread to thread.
///
/// Pass it to `on_thread_start` of a Tokio runtime that runs only statements. Do not use it where
/// other tasks must stay responsive.
pub fn allow_scans_to_block() {
    MAY_BLOCK.set(true);
}

/// Starts `work` on a new thread, where it may block. Dropping the returned future stops `work` at
/// its next await.
///
/// The thread is not from the blocking pool: `work` waits for tasks of that pool, and would
/// deadlock a host that has made it small.
pub(crate) fn spawn_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (runtime, (mut sender, result)) = (Handle::current(), oneshot::channel());
    let thread = std::thread::Builder::new().name("iceberg-worker".into()).stack_size(STACK_BYTES);
    let started = thread.spawn(move || {
        allow_scans_to_block();
        runtime.block_on(async move {
            let outcome = tokio::select! {
                biased;
                () = sender.closed() => return,
                outcome = work => outcome,
            };
            // Sending fails only if the caller has dropped the future, and so wants no result.
            let _ = sender.send(outcome);
        });
    });
    async move {
        started?;
        result.await.map_err(|_| internal_datafusion_err!("a worker thread has panicked"))?
    }
}

/// Starts `work` on the blocking pool. Once it is running, it cannot be stopped.
pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn_blocking(work);
    async { task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? }
}

/// Streams the items of an iterator that blocks. Unless the polling thread may block, they come
/// from a thread that starts at the first poll and ends when the stream is dropped.
///
/// Short tasks on the blocking pool would hold no thread, but make a full scan 40% slower: they
/// leave cores idle at each handover, and scatter the scan's buffers over many threads' heaps.
pub(crate) fn stream_blocking<T: Send + 'static>(
    items: impl Iterator<Item = Result<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let start = async move {
        if MAY_BLOCK.get() {
            return stream::iter(items).left_stream();
        }
        let read = |sender: mpsc::Sender<T>| async move {
            for item in items {
                if sender.send(item?).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        stream_from_thread(read).right_stream()
    };
    start.flatten_stream().boxed()
}

/// Streams what `work` sends. It runs on a thread that starts at the first poll, and stops at its
/// next await when the stream is dropped.
pub(crate) fn stream_from_thread<T: Send + 'static, W>(
    work: impl FnOnce(mpsc::Sender<T>) -> W + Send + 'static,
) -> BoxStream<'static, Result<T>>
where
    W: Future<Output = Result<()>> + Send + 'static,
{
    let start = async move {
        let (sender, mut receiver) = mpsc::channel(1);
        // The channel also closes on an error or a panic, which must not pass for the end.
        let ended = spawn_thread(work(sender)).into_stream();
        let failure = ended.filter_map(async |ended| ended.err().map(Err));
        stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure)
    };
    start.flatten_stream().boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn items_are_read_in_place_only_where_the_host_allows_it() {
        let is_in_place = async || {
            let reader = std::iter::once_with(|| Ok(std::thread::current().id()));
            stream_blocking(reader).next().await.unwrap().unwrap() == std::thread::current().id()
        };
        assert!(!is_in_place().await);
        allow_scans_to_block();
        assert!(is_in_place().await);
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_not_the_end_of_the_stream() {
        let items = [Some(1), None].into_iter().map(|it| Ok(it.unwrap()));
        let found: Vec<_> = stream_blocking(items).collect().await;
        assert!(matches!(found[..], [Ok(1), Err(_)]), "{found:?}");
    }
}
