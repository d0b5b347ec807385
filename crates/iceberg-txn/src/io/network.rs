//! A dedicated Tokio runtime for network requests.
//!
//! File readers and writers block, sometimes on a thread of the caller's runtime. A request that
//! ran on that runtime could deadlock, waiting for the very thread that waits for it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use crate::error::{Error, ErrorKind, Result};
use crate::process::PerProcess;

/// The timeout for a server's first reply. It is short because the address may be wrong.
#[allow(dead_code, reason = "each client is a feature")]
pub(crate) const FIRST_CONTACT: std::time::Duration = std::time::Duration::from_secs(10);

pub(crate) fn runtime() -> Result<&'static Handle> {
    static RUNTIME: PerProcess<Result<Runtime>> = PerProcess::new(|| {
        let threads = std::thread::available_parallelism().map_or(2, |it| it.get().clamp(2, 8));
        let mut builder = Builder::new_multi_thread();
        Ok(builder.worker_threads(threads).thread_name("iceberg-network").enable_all().build()?)
    });
    RUNTIME.get().as_ref().map(Runtime::handle).map_err(Error::copy)
}

/// Runs `work` on the network runtime. It continues even if the future is dropped.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    runtime()?.spawn(work).await?
}

/// A task on the network runtime, whose result any number of threads and tasks can wait for.
#[derive(Clone, Debug)]
pub(crate) struct Job<T>(Arc<(OnceLock<Result<T>>, Notify)>);

impl<T: Clone + Send + Sync + 'static> Job<T> {
    pub(crate) fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let (job, panicked) = (Self(Arc::default()), "a request has panicked");
        let result = job.clone();
        let work = AssertUnwindSafe(work).catch_unwind().map(move |done| {
            result.end(done.unwrap_or_else(|_| Err(Error::new(ErrorKind::Storage, panicked))))
        });
        match runtime() {
            Ok(runtime) => drop(runtime.spawn(work)),
            Err(error) => job.end(Err(error)),
        }
        job
    }

    fn end(&self, result: Result<T>) {
        self.0.0.get_or_init(|| result);
        self.0.1.notify_waiters();
    }

    /// The result, if the job has ended.
    pub(crate) fn peek(&self) -> Option<Result<T>> {
        self.0.0.get().map(|result| result.as_ref().cloned().map_err(Error::copy))
    }

    pub(crate) fn block(&self) -> Result<T> {
        self.0.0.wait().as_ref().cloned().map_err(Error::copy)
    }

    pub(crate) async fn wait(&self) -> Result<T> {
        loop {
            let ended = self.0.1.notified();
            match self.peek() {
                Some(result) => return result,
                None => ended.await,
            }
        }
    }
}

/// Formats an error with its causes, since an HTTP client's own message says only that a request
/// failed.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |it| it.source()).map(|it| it.to_string()) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    // Redact Azure's shared access signatures, which are part of a URL.
    let mut parts = text.split("sig=");
    let first = parts.next().unwrap_or_default().to_owned();
    let is_signature = |letter: char| letter.is_ascii_alphanumeric() || "%+/=".contains(letter);
    parts
        .fold(first, |text, part| format!("{text}sig=***{}", part.trim_start_matches(is_signature)))
}

/// Like [`run`], for work that also makes calls which block, such as resolving a local path.
#[cfg(feature = "sqlite")]
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime = runtime()?;
    runtime.spawn_blocking(|| runtime.block_on(work)).await?
}
