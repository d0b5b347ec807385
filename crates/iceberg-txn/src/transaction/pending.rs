//! [`Transaction`]: a base version of a table, and the steps that are pending on top of it.
//!
//! The commit is in `publish`, and rebasing is in `replay`.

use std::sync::Arc;

use iceberg::spec::FormatVersion;

use super::attempt::Attempt;
use super::retry::Retry;
use super::{Operation, snapshot};
use crate::catalog::{Catalog, check_write_paths};
use crate::error::{Context, Error, Result};
use crate::io::cleanup::Cleanup;
use crate::io::staged::StagedFilesGuard;
use crate::spec::filter::Filter;
use crate::spec::partition::Partition;
use crate::spec::types::check_defaults;
use crate::table::Table;
use crate::transaction::alter::Alteration;
use crate::write::Options;
use crate::write::SortKeys;
use crate::write::Staging;

/// Changes to one table that commit together, or not at all.
///
/// If another writer commits first, the operations are validated against its commits and replayed
/// on top of them. Dropping the transaction removes the files that were written for it: within a
/// Tokio runtime in the background, so use [`roll_back`](Self::roll_back) to wait for that.
#[derive(Debug)]
pub struct Transaction {
    pub(super) catalog: Arc<dyn Catalog>,
    pub(super) alterations: Vec<Alteration>,
    pub(super) steps: Vec<Step>,
    /// The steps applied to the table. They have been validated against all commits up to its
    /// `origin`.
    pub(super) attempt: Attempt,
    pub(super) staging: Staging,
    pub(super) files: StagedFilesGuard,
    pub(super) retry: Retry,
    pub(super) status_check: Retry,
}

/// One recorded action of a transaction, which a rebase validates and replays.
#[derive(Debug)]
pub(super) enum Step {
    /// An operation, and the id of the snapshot that it produces.
    Write(Box<Operation>, i64),
    /// Rows that no other commit may change.
    Read(Filter),
    /// No other commit may add a snapshot to the branch.
    Unmoved,
    /// Adds an unpartitioned spec. Files were written with this spec id, so a replay must get the
    /// same one.
    AddSpec(i32),
    /// Owns the files of the steps that follow, which [`Transaction::extend`] took from another
    /// transaction.
    Files(StagedFilesGuard),
}

impl Transaction {
    /// Starts a transaction on `table`, without any I/O.
    ///
    /// Fails if `table` is a tag or a past snapshot, or uses a feature that this crate cannot write
    /// correctly.
    pub fn new(catalog: Arc<dyn Catalog>, table: Table) -> Result<Self> {
        Self::start(catalog, Attempt::on(table, None, Cleanup::default())?, Vec::new())
    }

    /// Like [`new`](Self::new), but first applies `alterations`, which commit with the operations.
    ///
    /// `time`, in milliseconds since 1970, backdates the commit and its snapshots. It must be
    /// neither in the future nor before the table's last change.
    pub async fn altering(
        catalog: Arc<dyn Catalog>,
        table: Table,
        alterations: Vec<Alteration>,
        time: Option<i64>,
    ) -> Result<Self> {
        table.check_is_own().within(table.ident())?;
        let attempt = Attempt::altered(table.clone(), time, &alterations, Cleanup::default())
            .await
            .within(table.ident())?;
        check_write_paths(catalog.as_ref(), &attempt.table, Some(&table)).await?;
        Self::start(catalog, attempt, alterations)
    }

    fn start(
        catalog: Arc<dyn Catalog>,
        attempt: Attempt,
        alterations: Vec<Alteration>,
    ) -> Result<Self> {
        let table = attempt.table.clone();
        if table.branch().is_none() {
            let message = format!("cannot write to a tag or a past version of {}", table.ident());
            return Err(Error::invalid(message));
        }
        let options = check_writable(&table)?;
        let (retry, status_check) = (Retry::of_commit(&table)?, Retry::of_status_check(&table)?);
        let files = StagedFilesGuard::new(table.storage.clone(), attempt.cleanup().clone());
        let staging = Staging::new(table, options, &files);
        let steps = Vec::new();
        Ok(Self { catalog, alterations, steps, attempt, staging, files, retry, status_check })
    }

    /// The catalog that the transaction commits to.
    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.catalog
    }

    /// The table without the pending changes, as of the start or the last [rebase](Self::rebase).
    pub fn base(&self) -> &Table {
        &self.attempt.origin
    }

    /// The table with the pending operations applied.
    pub fn table(&self) -> &Table {
        &self.attempt.table
    }

    /// Where writers put this transaction's files.
    pub fn staging(&self) -> &Staging {
        &self.staging
    }

    /// Returns the partition of an unpartitioned spec, whose equality deletes apply to the whole
    /// table.
    ///
    /// If the table has no such spec, the commit adds one without making it the default. Call this
    /// before [`staging`](Self::staging), so that writers know the new spec.
    pub fn ensure_unpartitioned(&mut self) -> Result<Partition> {
        if self.table().metadata().format_version() == FormatVersion::V1 {
            return Err(Error::unsupported("an equality delete on format version 1"));
        }
        let known = self.table().metadata().partition_specs_iter().len();
        let spec_id = self.attempt.unpartitioned_spec()?;
        if self.table().metadata().partition_specs_iter().len() > known {
            self.steps.push(Step::AddSpec(spec_id));
        }
        // The spec may also have come with a part that was joined by `extend`.
        self.staging.table = self.table().clone();
        let spec = self.table().spec(spec_id)?;
        Ok(Partition { spec_id, values: spec.spec.fields().iter().map(|_| None).collect() })
    }

    /// Adds an operation and writes its manifests. [`table`](Self::table) then shows its effect;
    /// other readers see nothing until the commit.
    pub async fn push(&mut self, operation: impl Into<Operation>) -> Result<()> {
        let (operation, id) = (operation.into(), snapshot::new_id());
        if self.alterations.iter().any(|it| matches!(it, Alteration::Ref(_))) {
            return Err(Error::unsupported(
                "writing after changing a branch or a tag in the same transaction",
            ));
        }
        // Check the base as well as the pending table: `Alteration::Replace` clears the list of
        // batches, which would let one batch replace the table twice.
        if let Some(batch) = &operation.common().batch {
            batch.refuse_if_committed(self.base()).await?;
        }
        let staged = Vec::from_iter(self.staged());
        operation.check_origin(self.base(), &staged).await.within(self.base().ident())?;
        let applied = self.attempt.apply(&operation, id).await;
        applied.within(self.base().ident())?;
        self.steps.push(Step::Write(operation.into(), id));
        Ok(())
    }

    /// Declares that the transaction read the rows that match `filter`. The commit fails with a
    /// conflict if another writer has added, changed or deleted such a row.
    pub fn depend_on(&mut self, filter: Filter) -> Result<()> {
        filter.check(self.table().schema())?;
        self.steps.push(Step::Read(filter));
        Ok(())
    }

    /// Makes the commit fail with a conflict if another writer has moved the branch at all, even by
    /// a snapshot that changes no row.
    pub fn depend_on_snapshot(&mut self) {
        self.steps.push(Step::Unmoved);
    }

    /// Whether a commit would change the table.
    pub fn has_changes(&self) -> bool {
        !self.attempt.updates.is_empty() || self.base().metadata_location().is_none()
    }

    /// Takes over the operations and files of `next`, which started from [`table`](Self::table).
    ///
    /// This lets work that may fail, such as one statement, run in a nested transaction: on
    /// failure, dropping that removes only its own files. Fails if this transaction has changed
    /// since `next` started, if either has alterations, or if their commit times differ.
    pub fn extend(&mut self, next: Self) -> Result<()> {
        let refused = if !next.base().is_same_version(self.table()) {
            Some("the transaction changed while this statement or nested transaction was running")
        } else if !next.alterations.is_empty() || !self.alterations.is_empty() {
            Some("a transaction that alters its table cannot be combined with another")
        } else if next.attempt.time != self.attempt.time {
            Some("all statements of a transaction must use the same commit time")
        } else {
            None
        };
        if let Some(reason) = refused {
            return Err(Error::invalid(reason).within(self.base().ident()));
        }
        for mut step in [Step::Files(next.files)].into_iter().chain(next.steps) {
            if let Step::Files(files) = &mut step {
                files.cleanup = self.cleanup();
            }
            self.steps.push(step);
        }
        self.attempt.extend(next.attempt);
        Ok(())
    }

    /// Returns a savepoint that marks the work so far, for [`roll_back_to`](Self::roll_back_to).
    /// Savepoint 0 is the start of the transaction.
    pub fn savepoint(&self) -> usize {
        self.steps.len()
    }

    /// Undoes the work that followed `savepoint`. Alterations are kept. On an error the transaction
    /// is unchanged.
    ///
    /// The files of undone [nested transactions](Self::extend) are removed in the background: see
    /// [`cleanup`](Self::cleanup). Other unused files are removed when the transaction ends.
    pub async fn roll_back_to(&mut self, savepoint: usize) -> Result<()> {
        if savepoint >= self.steps.len() {
            return Ok(());
        }
        let attempt = self.replayed(self.base(), &self.steps[..savepoint]).await;
        let attempt = attempt.within(self.base().ident())?;
        if savepoint == 0 {
            *self = self.afresh(attempt)?;
        } else {
            self.attempt = attempt;
            self.steps.truncate(savepoint);
        }
        Ok(())
    }

    /// Ends the transaction without a commit, and returns once its files are gone.
    pub async fn roll_back(self) {
        let cleanup = self.cleanup();
        drop(self);
        cleanup.wait().await;
    }

    /// A handle to wait for the removal of the files, after the transaction has been dropped.
    pub fn cleanup(&self) -> Cleanup {
        self.attempt.cleanup().clone()
    }

    /// A transaction with the same alterations, which `attempt` has applied, and no steps or files.
    pub(super) fn afresh(&self, attempt: Attempt) -> Result<Self> {
        Self::start(Arc::clone(&self.catalog), attempt, self.alterations.clone())
    }

    /// Each pending operation, with the id of its snapshot.
    pub(super) fn operations(&self) -> impl Iterator<Item = (&Operation, i64)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Write(operation, id) => Some((operation.as_ref(), *id)),
            _ => None,
        })
    }

    /// The guards that own the transaction's data and delete files.
    pub(super) fn staged(&self) -> impl Iterator<Item = &StagedFilesGuard> {
        let adopted = self.steps.iter().filter_map(|step| match step {
            Step::Files(files) => Some(files),
            _ => None,
        });
        adopted.chain([&self.files])
    }
}

/// Refuses a table with a column default, in any of its schemas, that the `iceberg` crate cannot
/// serialise.
pub(crate) fn check_schemas(table: &Table) -> Result<()> {
    table.metadata().schemas_iter().try_for_each(|schema| check_defaults(schema))
}

/// Refuses a table that this crate cannot write correctly. Returns the options for writing its data
/// files.
pub(crate) fn check_writable(table: &Table) -> Result<Options> {
    table.check_supported()?;
    let check = || {
        table.check_is_own()?;
        table.arrow_schema()?;
        check_schemas(table)?;
        SortKeys::new(table)?;
        Options::for_data(table)
    };
    check().within(table.ident())
}
