//! Work that outlives its statement: commits, and the removal of rolled-back files.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::Result;
use datafusion::prelude::SessionConfig;
use iceberg_txn::{ErrorKind, Table, Transaction};
use tokio::sync::RwLock;

use super::OpenTransaction;
use crate::error::External;

/// What a session has done. The counts tell what became of a statement that was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionStatus {
    /// Whether a transaction is open.
    pub in_transaction: bool,
    /// Whether a ROLLBACK would undo a write.
    pub has_uncommitted_writes: bool,
    /// How many commits have happened.
    pub commits: u64,
    /// How many more may have.
    pub unknown_commits: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// Each task holds it for reading.
    running: Arc<RwLock<()>>,
    commits: AtomicU64,
    unknown_commits: AtomicU64,
}

impl Activity {
    pub(crate) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    pub(crate) async fn status(config: &SessionConfig) -> SessionStatus {
        let (this, open) = (Self::of(config), OpenTransaction::of(config));
        SessionStatus {
            in_transaction: open.is_some(),
            has_uncommitted_writes: match open {
                Some(open) => open.has_changes().await,
                None => false,
            },
            commits: this.commits.load(Relaxed),
            unknown_commits: this.unknown_commits.load(Relaxed),
        }
    }

    /// Commits a statement that is in no transaction.
    pub(crate) async fn commit(self: Arc<Self>, transaction: Transaction) -> Result<Table> {
        match transaction.has_changes() {
            true => self.finish(transaction.commit()).await,
            false => Ok(transaction.base().clone()),
        }
    }

    /// Runs a commit to its end even if the caller goes, since a half-made one cannot clean up.
    pub(super) async fn finish<T: Send + 'static>(
        self: Arc<Self>,
        commit: impl Future<Output = iceberg_txn::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let running = Arc::clone(&self.running).read_owned().await;
        let task = tokio::spawn(async move {
            let result = commit.await;
            match result.as_ref().map_err(iceberg_txn::Error::kind) {
                Ok(_) => drop(self.commits.fetch_add(1, Relaxed)),
                Err(ErrorKind::CommitUnknown) => drop(self.unknown_commits.fetch_add(1, Relaxed)),
                Err(_) => {}
            }
            drop(running);
            result
        });
        let unknown = |error| iceberg_txn::Error::caused_by(ErrorKind::CommitUnknown, error);
        task.await.map_err(unknown).flatten().external()
    }

    /// Drops `work`, and so removes its files, in the background.
    pub(crate) async fn discard(&self, work: impl Send + 'static) {
        let running = Arc::clone(&self.running).read_owned().await;
        tokio::task::spawn_blocking(move || drop((work, running)));
    }

    pub(crate) async fn wait(&self) {
        drop(self.running.write().await);
    }
}
