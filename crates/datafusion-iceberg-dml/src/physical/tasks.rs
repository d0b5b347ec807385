//! Work on other threads, which stops when its future is dropped.

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};

pub(super) fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    joined(SpawnedTask::spawn(work))
}

/// Work that has started cannot be aborted.
pub(super) fn spawned_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    joined(SpawnedTask::spawn_blocking(work))
}

async fn joined<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
