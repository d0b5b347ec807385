//! The transaction between BEGIN and COMMIT: the tables that it has seen, and its pending writes.
//!
//! Each write runs in a [`Transaction`] of its own. If it succeeds, that is appended to the table's
//! pending transaction, so a failed statement leaves the earlier ones intact.

use std::sync::{Arc, OnceLock};

use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use iceberg::TableIdent;
use iceberg_txn::{Catalog, Filter, Table, Transaction, Version};
use tokio::sync::{Mutex, MutexGuard};

use super::{Activity, Fingerprint};
use crate::error::{External, unsupported};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Level {
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Modes {
    pub(crate) level: Level,
    pub(crate) is_read_only: bool,
}

#[derive(Debug, Default)]
pub(crate) struct OpenTransaction {
    pub(crate) modes: Modes,
    /// The fingerprint of the first write with a batch id. It identifies the whole transaction,
    /// which is one step of the batch.
    pub(crate) first_write: OnceLock<Fingerprint>,
    /// Whether it joins the writes of a single statement, and so is unknown to the session.
    pub(super) is_one_statement: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    phase: Phase,
    tables: Vec<SeenTable>,
    /// Each savepoint's name, and its mark in each entry that `tables` had at the time.
    savepoints: Vec<(String, Vec<usize>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Open,
    /// A ROLLBACK TO was interrupted, and may have undone only some of the tables.
    PartlyRolledBack,
    Ended,
}

/// A branch of a table that the transaction has read or written.
#[derive(Debug)]
struct SeenTable {
    catalog: Arc<dyn Catalog>,
    table: Table,
    /// The uncommitted writes. Never reset to `None`, because a running statement may have read
    /// them.
    pending: Option<Transaction>,
    /// The filters of the reads, recorded only under SERIALIZABLE. ROLLBACK TO keeps them, because
    /// the client has seen the rows.
    reads: Vec<Filter>,
}

impl SeenTable {
    fn is(&self, catalog: &Arc<dyn Catalog>, ident: &TableIdent, branch: Option<&str>) -> bool {
        Arc::ptr_eq(&self.catalog, catalog)
            && (self.table.ident(), self.table.branch()) == (ident, branch)
    }

    fn has_changes(&self) -> bool {
        self.pending.as_ref().is_some_and(Transaction::has_changes)
    }
}

impl State {
    fn seen(&mut self, catalog: &Arc<dyn Catalog>, table: &Table) -> Result<&mut SeenTable> {
        let seen = self.tables.iter_mut().find(|it| it.is(catalog, table.ident(), table.branch()));
        seen.ok_or_else(|| plan_datafusion_err!("{} is not in the transaction", table.ident()))
    }

    fn check_write(&self, catalog: &Arc<dyn Catalog>, table: &Table) -> Result<()> {
        for other in self.tables.iter().filter(|it| it.has_changes()) {
            if !Arc::ptr_eq(&other.catalog, catalog) {
                return unsupported("a transaction that writes to several catalogs");
            } else if other.table.ident() == table.ident() && other.table.branch() != table.branch()
            {
                return unsupported("a transaction that writes to several branches of one table");
            }
        }
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|(found, _)| found == name);
        found.ok_or_else(|| plan_datafusion_err!("there is no savepoint {name}"))
    }
}

/// Loads the latest version of a branch from the catalog.
pub(super) async fn load_branch(
    catalog: &Arc<dyn Catalog>,
    ident: &TableIdent,
    branch: &str,
) -> Result<Table> {
    let table = catalog.load_table(ident).await.external()?;
    table.at(&Version::Branch(branch.to_owned())).external()
}

impl OpenTransaction {
    pub(crate) fn new(modes: Modes) -> Self {
        Self { modes, ..Self::default() }
    }

    pub(crate) fn of_one_statement() -> Self {
        let modes = Modes { level: Level::Serializable, is_read_only: false };
        Self { is_one_statement: true, ..Self::new(modes) }
    }

    async fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock().await;
        match state.phase {
            Phase::Open => Ok(state),
            Phase::PartlyRolledBack => {
                exec_err!("a ROLLBACK TO did not finish: repeat it, or ROLLBACK")
            }
            Phase::Ended => exec_err!("the transaction that this statement belongs to has ended"),
        }
    }

    pub(super) async fn has_changes(&self) -> bool {
        self.state.lock().await.tables.iter().any(SeenTable::has_changes)
    }

    /// The table as the next statement sees it, with the transaction's pending writes. Under READ
    /// COMMITTED it includes the latest commits; otherwise it stays at the version first seen.
    pub(crate) async fn view(
        &self,
        catalog: &Arc<dyn Catalog>,
        ident: &TableIdent,
        branch: &str,
    ) -> Result<Table> {
        let (mut state, level) = (self.lock().await?, self.modes.level);
        let is_other = |seen: &SeenTable| !Arc::ptr_eq(&seen.catalog, catalog);
        if level == Level::Serializable && state.tables.iter().any(is_other) {
            return unsupported("a serializable transaction over several catalogs");
        }
        let load = || load_branch(catalog, ident, branch);
        match state.tables.iter_mut().find(|it| it.is(catalog, ident, Some(branch))) {
            Some(SeenTable { pending: Some(pending), .. }) => {
                if level == Level::ReadCommitted {
                    pending.rebase().await.external()?;
                }
                Ok(pending.table().clone())
            }
            Some(_) if level == Level::ReadCommitted => load().await,
            Some(seen) => Ok(seen.table.clone()),
            None => {
                let (catalog, table) = (Arc::clone(catalog), load().await?);
                state.tables.push(SeenTable {
                    catalog,
                    table: table.clone(),
                    pending: None,
                    reads: Vec::new(),
                });
                Ok(table)
            }
        }
    }

    /// Records that a statement read `rows` of a [view](Self::view), for COMMIT to validate under
    /// SERIALIZABLE.
    pub(crate) async fn note_read(
        &self,
        catalog: &Arc<dyn Catalog>,
        table: &Table,
        rows: Filter,
    ) -> Result<()> {
        if self.modes.level == Level::Serializable && table.branch().is_some() {
            self.lock().await?.seen(catalog, table)?.reads.push(rows);
        }
        Ok(())
    }

    /// Checks that the transaction may write to `table`, so that a statement fails before it writes
    /// any file.
    pub(crate) async fn check_write(
        &self,
        catalog: &Arc<dyn Catalog>,
        table: &Table,
    ) -> Result<()> {
        if self.modes.is_read_only {
            return plan_err!("cannot write to {} in a READ ONLY transaction", table.ident());
        }
        self.lock().await?.check_write(catalog, table)
    }

    /// The committed version that a [view](Self::view) is based on, without the pending writes.
    pub(crate) async fn base(&self, catalog: &Arc<dyn Catalog>, view: &Table) -> Result<Table> {
        let mut state = self.lock().await?;
        Ok(state.seen(catalog, view)?.pending.as_ref().map_or(view, Transaction::base).clone())
    }

    /// Appends the work of a successful statement to the table's pending writes.
    pub(crate) async fn add(&self, work: Transaction) -> Result<()> {
        let (mut state, catalog) = (self.lock().await?, work.catalog());
        state.check_write(catalog, work.base())?;
        match &mut state.seen(catalog, work.base())?.pending {
            Some(pending) => pending.extend(work).external()?,
            none => *none = Some(work),
        }
        Ok(())
    }

    /// Makes the pending writes to `table` fail if it gets any other snapshot first.
    pub(crate) async fn depend_on_snapshot(
        &self,
        catalog: &Arc<dyn Catalog>,
        table: &Table,
    ) -> Result<()> {
        let mut state = self.lock().await?;
        state.seen(catalog, table)?.pending.iter_mut().for_each(Transaction::depend_on_snapshot);
        Ok(())
    }

    /// Ends a transaction that has done nothing yet, so that SET TRANSACTION can replace it.
    pub(crate) async fn end_unused(&self) -> Result<()> {
        let mut state = self.lock().await?;
        if !state.tables.is_empty() || !state.savepoints.is_empty() {
            return plan_err!(
                "SET TRANSACTION must come before any use of a table, or a savepoint"
            );
        }
        state.phase = Phase::Ended;
        Ok(())
    }

    pub(crate) async fn save(&self, name: String) -> Result<()> {
        let mut state = self.lock().await?;
        let marks =
            state.tables.iter().map(|it| it.pending.as_ref().map_or(0, |it| it.savepoint()));
        let marks = marks.collect();
        state.savepoints.push((name, marks));
        Ok(())
    }

    pub(crate) async fn release(&self, name: &str) -> Result<()> {
        let mut state = self.lock().await?;
        let at = state.savepoint(name)?;
        state.savepoints.truncate(at);
        Ok(())
    }

    pub(crate) async fn roll_back_to(&self, name: &str) -> Result<()> {
        let state = &mut *self.state.lock().await;
        if state.phase == Phase::Ended {
            return exec_err!("the transaction that this statement belongs to has ended");
        }
        let at = state.savepoint(name)?;
        state.savepoints.truncate(at + 1);
        state.phase = Phase::PartlyRolledBack;
        for (nth, seen) in state.tables.iter_mut().enumerate() {
            if let Some(pending) = &mut seen.pending {
                let mark = state.savepoints[at].1.get(nth).copied().unwrap_or(0);
                pending.roll_back_to(mark).await.external()?;
            }
        }
        state.phase = Phase::Open;
        Ok(())
    }

    /// Ends the transaction. The files of its writes are removed in the background.
    pub(crate) async fn roll_back(&self) {
        self.end().await;
    }

    async fn end(&self) -> State {
        let ended = State { phase: Phase::Ended, ..State::default() };
        std::mem::replace(&mut *self.state.lock().await, ended)
    }

    /// Commits the pending writes. The transaction ends even if that fails.
    pub(crate) async fn commit(&self, activity: &Arc<Activity>) -> Result<()> {
        let State { phase, tables, .. } = self.end().await;
        match phase {
            Phase::Open => {}
            Phase::PartlyRolledBack => {
                return exec_err!("rolled back, as a ROLLBACK TO did not finish");
            }
            Phase::Ended => return exec_err!("the transaction has ended"),
        }
        let has_changes = tables.iter().any(SeenTable::has_changes);
        // A read-only transaction needs validation only if it is SERIALIZABLE and spans several
        // tables: reads of one snapshot are consistent, however old it is.
        if !has_changes && (self.modes.level != Level::Serializable || tables.len() < 2) {
            return Ok(());
        }
        let commit = Transaction::commit_all(with_reads(tables)?);
        if has_changes { activity.finish(commit).await } else { commit.await.external() }
    }

    /// Commits only the tables that have changes: together if `is_atomic`, or else one at a time,
    /// ending with `last`.
    pub(crate) async fn commit_writes(
        &self,
        activity: &Arc<Activity>,
        last: &TableIdent,
        is_atomic: bool,
    ) -> Result<()> {
        let mut tables = self.end().await.tables;
        tables.retain(SeenTable::has_changes);
        tables.sort_by_key(|it| it.table.ident() == last);
        let transactions = with_reads(tables)?;
        if transactions.is_empty() {
            return Ok(());
        }
        let commit = async move {
            if is_atomic {
                return Transaction::commit_all(transactions).await;
            }
            for transaction in transactions {
                transaction.commit().await?;
            }
            Ok(())
        };
        activity.finish(commit).await
    }
}

/// A transaction for each table that has changes or recorded reads, which depends on those reads.
fn with_reads(tables: Vec<SeenTable>) -> Result<Vec<Transaction>> {
    let mut transactions = Vec::new();
    for SeenTable { catalog, table, mut pending, reads } in tables {
        if !reads.is_empty() {
            let reader = pending.take().map_or_else(|| Transaction::new(catalog, table), Ok);
            pending.insert(reader.external()?).depend_on(Filter::any(reads)).external()?;
        }
        transactions.extend(pending);
    }
    Ok(transactions)
}
