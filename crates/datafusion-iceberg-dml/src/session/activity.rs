//! Counts a session's commits and files, and tracks the work that outlives its statement: a commit
//! that has begun, and the removal of uncommitted files.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::Result;
use iceberg_txn::{Cleanup, ErrorKind, Metrics, Transaction};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Session, WriteReport};
use crate::error::External;

/// Counters of what a session has done. Compare them before and after a cancelled statement to
/// learn whether it committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionStatus {
    /// Whether a transaction is open.
    pub in_transaction: bool,
    /// Whether a ROLLBACK would undo a write.
    pub has_uncommitted_writes: bool,
    /// How many commits have happened.
    pub commits: u64,
    /// How many further commits have an unknown outcome.
    pub unknown_commits: u64,
    /// How many writes of rows have succeeded, even if they changed nothing or await a COMMIT.
    pub writes: u64,
    /// The [snapshot](crate::WriteReport::snapshot_id) of the last of those.
    pub last_snapshot_id: Option<i64>,
    /// How many data and delete files this process has started, committed or not.
    ///
    /// It grows while a statement runs, as do the next two.
    pub files_written: u64,
    /// The rows in those files.
    pub rows_written: u64,
    /// The bytes of those files.
    pub bytes_written: u64,
}

impl Session {
    pub(crate) async fn status(&self) -> SessionStatus {
        let [files_written, rows_written, bytes_written] =
            self.activity.transactions.lock().total();
        let (writes, last) = self.activity.writes.lock().clone();
        SessionStatus {
            writes,
            last_snapshot_id: last.and_then(|it| it.snapshot_id),
            files_written,
            rows_written,
            bytes_written,
            in_transaction: self.transaction.is_some(),
            has_uncommitted_writes: match &self.transaction {
                Some(open) => open.has_changes().await,
                None => false,
            },
            commits: self.activity.commits.load(Relaxed),
            unknown_commits: self.activity.unknown_commits.load(Relaxed),
        }
    }
}

/// The table transactions that the session's statements have begun.
#[derive(Debug, Default)]
struct Transactions {
    /// The files, rows and bytes written by the transactions that have ended.
    ended: [u64; 3],
    running: Vec<Arc<Metrics>>,
    cleanups: Vec<Cleanup>,
}

impl Transactions {
    /// The files, rows and bytes written by all transactions. Also drops the entries of those that
    /// have ended.
    fn total(&mut self) -> [u64; 3] {
        let add = |[files, rows, bytes]: [u64; 3], it: &Metrics| {
            [files + it.files.get(), rows + it.rows.get(), bytes + it.bytes.get()]
        };
        self.cleanups.retain(|cleanup| !cleanup.is_finished());
        let ended = self.running.extract_if(.., |it| Arc::strong_count(it) == 1);
        self.ended = ended.fold(self.ended, |sum, it| add(sum, &it));
        self.running.iter().fold(self.ended, |sum, it| add(sum, it))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// Counts running tasks: each holds a receiver, and no value is ever sent.
    tasks: watch::Sender<()>,
    commits: AtomicU64,
    unknown_commits: AtomicU64,
    /// How many there were, and the last one's report.
    writes: Mutex<(u64, Option<WriteReport>)>,
    transactions: Mutex<Transactions>,
    /// The session's activity, if this is one statement's.
    whole: Option<Arc<Activity>>,
}

impl Activity {
    pub(super) fn within(whole: &Arc<Self>) -> Self {
        Self { whole: Some(Arc::clone(whole)), ..Self::default() }
    }

    /// This activity, and those that it counts for.
    fn and_wholes(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |it| it.whole.as_deref())
    }

    /// Tracks `transaction`: its files count in the status, and [`wait`](Self::wait) covers their
    /// removal.
    pub(super) fn watch(&self, transaction: &Transaction) {
        for activity in self.and_wholes() {
            let mut transactions = activity.transactions.lock();
            transactions.total();
            transactions.running.push(Arc::clone(transaction.staging().metrics()));
            transactions.cleanups.push(transaction.cleanup());
        }
    }

    pub(super) fn count_write(&self, report: &WriteReport) {
        for activity in self.and_wholes() {
            let mut writes = activity.writes.lock();
            *writes = (writes.0 + 1, Some(report.clone()));
        }
    }

    pub(crate) fn last_write(&self) -> Option<WriteReport> {
        self.writes.lock().1.clone()
    }

    pub(crate) fn count_commit(&self) {
        for activity in self.and_wholes() {
            activity.commits.fetch_add(1, Relaxed);
        }
    }

    /// Registers a running task. [`wait`](Self::wait) does not return until the guard is dropped.
    pub(crate) fn task(&self) -> impl Send + use<> {
        Vec::from_iter(self.and_wholes().map(|it| it.tasks.subscribe()))
    }

    /// Runs a commit to completion even if the caller is cancelled: an interrupted commit would not
    /// know its outcome, and so could not clean up.
    pub(super) async fn finish<T: Send + 'static>(
        self: &Arc<Self>,
        commit: impl Future<Output = iceberg_txn::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (activity, running) = (Arc::clone(self), self.task());
        let task = tokio::spawn(async move {
            let result = commit.await;
            match result.as_ref().map_err(iceberg_txn::Error::kind) {
                Ok(_) => activity.count_commit(),
                Err(ErrorKind::CommitUnknown) => {
                    for activity in activity.and_wholes() {
                        activity.unknown_commits.fetch_add(1, Relaxed);
                    }
                }
                Err(_) => {}
            }
            drop(running);
            result
        });
        let unknown = |error| iceberg_txn::Error::caused_by(ErrorKind::CommitUnknown, error);
        task.await.map_err(unknown).flatten().external()
    }

    /// Waits for the running tasks, and then for the files that are being removed.
    pub(crate) async fn wait(&self) {
        self.tasks.closed().await;
        self.wait_for_cleanups().await;
    }

    pub(crate) async fn wait_for_cleanups(&self) {
        let cleanups = self.transactions.lock().cleanups.clone();
        for cleanup in cleanups {
            cleanup.wait().await;
        }
    }
}
