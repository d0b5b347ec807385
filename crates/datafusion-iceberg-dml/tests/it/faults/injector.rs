//! A catalog and a storage in which one chosen call fails.

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::{NamespaceIdent, TableCreation, TableIdent};
use iceberg_txn::{
    Catalog, Committer, Error, ErrorKind, Outcome, Result, SqlCatalog, Storage, Table, TableChange,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

#[derive(Debug, Default)]
pub(crate) struct Fault {
    /// How many points pass first. Each call has two: before it takes effect, and after.
    pub(crate) countdown: Option<usize>,
    /// Whether the point after a commit fails, however many come first.
    pub(crate) loses_reply: bool,
    /// Whether all later calls fail too, but for removals.
    pub(crate) lasts: bool,
    /// Whether a commit that never happened is reported as unknown.
    pub(crate) is_vague: bool,
    /// How many commits happen before all others fail.
    pub(crate) commits_left: Option<usize>,
    /// How many commits lose to an imagined rival.
    pub(crate) lost_swaps: usize,
    /// Whether those happen all the same, as when a client sends its request twice.
    pub(crate) is_sent_twice: bool,
    /// The point that failed first.
    pub(crate) hit: Option<String>,
}

impl Fault {
    fn pass(&mut self, call: &str, is_after: bool) -> io::Result<()> {
        let fails = self.countdown == Some(0)
            || (self.commits_left == Some(0) && !is_after && call == "commit")
            || (self.loses_reply && is_after && call == "commit")
            || (self.lasts && self.hit.is_some() && call != "remove");
        self.countdown = self.countdown.and_then(|left| left.checked_sub(1));
        if is_after && call == "commit" {
            self.commits_left = self.commits_left.map(|left| left.saturating_sub(1));
        }
        if !fails {
            return Ok(());
        }
        self.hit.get_or_insert(format!("{} {call}", if is_after { "after" } else { "before" }));
        Err(io::Error::new(io::ErrorKind::StorageFull, "injected"))
    }
}

#[derive(Debug)]
pub(crate) struct Injector {
    inner: SqlCatalog,
    pub(crate) fault: Arc<Mutex<Fault>>,
    /// Each commit uses up a permit, or stalls until there is one.
    pub(crate) permits: Semaphore,
    pub(crate) stalled: Notify,
}

impl Injector {
    pub(crate) async fn open(warehouse: &Path) -> Arc<Self> {
        let fault = Arc::new(Mutex::new(Fault::default()));
        let shared = Arc::clone(&fault);
        let storage =
            Storage::watched(Arc::new(move |call, _, after| shared.lock().pass(call, after)));
        let inner = SqlCatalog::local("local", warehouse).await.unwrap().with_storage(storage);
        let permits = Semaphore::new(u32::MAX as usize);
        Arc::new(Self { inner, fault, permits, stalled: Notify::new() })
    }

    fn pass(&self, call: &str, is_after: bool) -> Result<()> {
        Ok(self.fault.lock().pass(call, is_after)?)
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.pass("catalog", false)?;
        let result = call.await?;
        self.pass("catalog", true).map(|()| result)
    }
}

#[async_trait]
impl Committer for Injector {
    async fn commit(&self, changes: &[TableChange]) -> Outcome {
        if self.permits.available_permits() == 0 {
            self.stalled.notify_one();
        }
        self.permits.acquire().await.unwrap().forget();
        if let Err(error) = self.pass("commit", false) {
            let is_vague = self.fault.lock().is_vague;
            return if is_vague { Outcome::Unknown(error) } else { Outcome::Rejected(error) };
        }
        let (loses, is_sent_twice) = {
            let fault = &mut *self.fault.lock();
            let left = fault.lost_swaps;
            fault.lost_swaps = left.saturating_sub(1);
            (left > 0, fault.is_sent_twice)
        };
        if loses {
            if is_sent_twice {
                assert!(matches!(self.inner.commit(changes).await, Outcome::Committed(_)));
            }
            return Outcome::Rejected(Error::new(ErrorKind::Conflict, "busy"));
        }
        let outcome = self.inner.commit(changes).await;
        match (&outcome, self.pass("commit", true)) {
            (Outcome::Committed(_), Err(error)) => Outcome::Unknown(error),
            _ => outcome,
        }
    }
}

#[async_trait]
impl Catalog for Injector {
    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        self.call(self.inner.namespaces()).await
    }
    async fn create_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.call(self.inner.create_namespace(namespace)).await
    }
    async fn drop_namespace(&self, namespace: &NamespaceIdent) -> Result<()> {
        self.call(self.inner.drop_namespace(namespace)).await
    }
    async fn tables(&self, namespace: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        self.call(self.inner.tables(namespace)).await
    }
    async fn load_table(&self, ident: &TableIdent) -> Result<Table> {
        self.call(self.inner.load_table(ident)).await
    }
    async fn stage_table(
        &self,
        namespace: &NamespaceIdent,
        creation: TableCreation,
    ) -> Result<Table> {
        self.call(self.inner.stage_table(namespace, creation)).await
    }
    async fn register_table(&self, ident: &TableIdent, location: &str) -> Result<Table> {
        self.call(self.inner.register_table(ident, location)).await
    }
    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.call(self.inner.rename_table(from, to)).await
    }
    async fn drop_table(&self, ident: &TableIdent) -> Result<()> {
        self.call(self.inner.drop_table(ident)).await
    }
}
