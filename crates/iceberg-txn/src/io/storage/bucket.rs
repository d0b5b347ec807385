//! Requests to one bucket, with errors that name its catalog and no secret.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt};
use tokio::sync::Semaphore;

use crate::error::{Error, ErrorKind, Result};
use crate::io::network::{describe, run};
use crate::io::settings::Settings;
use crate::process::PerProcess;

/// Limits the concurrent reads of the process. Each takes a connection, and so a file descriptor.
static READS: PerProcess<Semaphore> = PerProcess::new(|| Semaphore::new(64));

pub(super) struct Bucket {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) part_bytes: usize,
    pub(super) catalog: Option<String>,
    pub(super) settings: Settings,
}

// Not derived: the client's `Debug` shows its credentials.
impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bucket").finish_non_exhaustive()
    }
}

impl Bucket {
    pub(super) fn failure(&self, error: &StoreError) -> Error {
        let cause = self.settings.redact(&describe(error));
        let failure = Error::new(ErrorKind::Storage, cause);
        let error = match error {
            StoreError::NotFound { .. } => failure.of_missing_file(),
            StoreError::PermissionDenied { .. } => failure.with_permanent(true),
            _ => failure,
        };
        self.catalog.iter().fold(error, |error, name| error.within(format!("catalog {name}")))
    }

    pub(super) async fn read(self: Arc<Self>, key: Key) -> Result<Bytes> {
        run(async move {
            let _turn = READS.get().acquire().await;
            let read = async { self.store.get(&key).await?.bytes().await };
            read.await.map_err(|error| self.failure(&error))
        })
        .await
    }

    pub(super) async fn read_range(&self, key: &Key, range: Range<u64>) -> Result<Bytes> {
        let _turn = READS.get().acquire().await;
        let bytes = self.store.get_range(key, range.clone()).await;
        let bytes = bytes.map_err(|error| self.failure(&error))?;
        if bytes.len() as u64 == range.end - range.start {
            Ok(bytes)
        } else {
            Err(Error::invalid("the file is shorter than its manifest says"))
        }
    }

    pub(super) async fn exists(self: Arc<Self>, key: Key) -> Result<bool> {
        run(async move {
            match self.store.head(&key).await {
                Ok(_) => Ok(true),
                Err(StoreError::NotFound { .. }) => Ok(false),
                Err(error) => Err(self.failure(&error)),
            }
        })
        .await
    }

    pub(super) async fn remove(&self, key: Key) -> Result<()> {
        match self.store.delete(&key).await {
            Ok(()) | Err(StoreError::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failure(&error)),
        }
    }
}
