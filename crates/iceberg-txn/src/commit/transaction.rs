//! A snapshot plus a list of pending operations.

use std::sync::Arc;

use iceberg::spec::FormatVersion;

use super::Operation;
use super::attempt::Attempt;
use super::retry::Retry;
use crate::alter::Alteration;
use crate::catalog::{Catalog, check_write_paths};
use crate::error::{Context, Error, Result};
use crate::filter::Filter;
use crate::partition::Partition;
use crate::sort::SortKeys;
use crate::staging::{Owned, Staging};
use crate::table::Table;
use crate::types::check_defaults;
use crate::write::Options;

/// Changes to one table that commit together, or not at all.
///
/// If another writer commits first, the operations are validated against its commits and replayed
/// on top of them. Dropping the transaction removes the files that were written for it.
#[derive(Debug)]
pub struct Transaction {
    pub(super) catalog: Arc<dyn Catalog>,
    pub(super) alterations: Vec<Alteration>,
    pub(super) steps: Vec<Step>,
    /// The steps are valid up to its origin.
    pub(super) attempt: Attempt,
    pub(super) staging: Staging,
    pub(super) files: Owned,
    pub(super) retry: Retry,
    pub(super) status_check: Retry,
}

#[derive(Debug)]
pub(super) enum Step {
    /// With the id of its snapshot.
    Write(Box<Operation>, i64),
    /// Rows that no other commit may change.
    Read(Filter),
    /// Adds a spec without fields, which must get this id.
    AddSpec(i32),
    /// Those of the steps that follow, if another transaction wrote them.
    Files(Owned),
}

impl Transaction {
    /// Starts from `table`, and writes nothing yet. Refuses a table that we cannot write correctly.
    pub fn new(catalog: Arc<dyn Catalog>, table: Table) -> Result<Self> {
        Self::start(catalog, Attempt::on(table, None)?, Vec::new())
    }

    /// Like [`new`](Self::new), but first makes `alterations`, which commit with the operations.
    ///
    /// A `time`, in milliseconds since 1970, dates the commit and its snapshots. It may be neither
    /// in the future nor before the table's last change.
    #[doc(hidden)]
    pub async fn altering(
        catalog: Arc<dyn Catalog>,
        table: Table,
        alterations: Vec<Alteration>,
        time: Option<i64>,
    ) -> Result<Self> {
        table.check_is_own().within(table.ident())?;
        let attempt =
            Attempt::altered(table.clone(), time, &alterations).await.within(table.ident())?;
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
        let files = Owned::new(table.storage.clone());
        let staging = Staging::new(table, options, &files);
        let steps = Vec::new();
        Ok(Self { catalog, alterations, steps, attempt, staging, files, retry, status_check })
    }

    /// Where it will commit.
    #[doc(hidden)]
    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.catalog
    }

    /// The table without the pending operations, as of the start or the last [rebase](Self::rebase).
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

    /// The partition whose equality deletes apply to the whole table.
    ///
    /// If the table has no spec without fields, the commit adds one, and does not make it the
    /// default. Call this before [`staging`](Self::staging).
    pub fn ensure_unpartitioned(&mut self) -> Result<Partition> {
        if self.table().metadata().format_version() == FormatVersion::V1 {
            return Err(Error::unsupported("an equality delete on format version 1"));
        }
        let known = self.table().metadata().partition_specs_iter().len();
        let spec_id = self.attempt.unpartitioned_spec()?;
        if self.table().metadata().partition_specs_iter().len() > known {
            self.steps.push(Step::AddSpec(spec_id));
            self.staging.table = self.table().clone();
        }
        let spec = self.table().spec(spec_id)?;
        Ok(Partition { spec_id, values: spec.spec.fields().iter().map(|_| None).collect() })
    }

    /// Adds an operation, which [`table`](Self::table) then shows.
    pub async fn push(&mut self, operation: impl Into<Operation>) -> Result<()> {
        let (operation, id) = (operation.into(), rand::random_range(1..=i64::MAX));
        if self.alterations.iter().any(|it| matches!(it, Alteration::Ref(_))) {
            return Err(Error::unsupported("an operation after a change of a branch or a tag"));
        }
        // A replaced table forgets its batches, but not in time to be replaced twice by one.
        if let Some(batch) = &operation.batch {
            batch.refuse_if_committed(self.base()).await?;
        }
        let staged = Vec::from_iter(self.staged());
        operation.check_origin(self.base(), &staged).await.within(self.base().ident())?;
        let applied = self.attempt.apply(&operation, id).await;
        applied.within(self.base().ident())?;
        self.steps.push(Step::Write(operation.into(), id));
        Ok(())
    }

    /// Makes the commit fail if another has added, changed or deleted a row that `filter` matches.
    pub fn depend_on(&mut self, filter: Filter) -> Result<()> {
        filter.check(self.table().schema())?;
        self.steps.push(Step::Read(filter));
        Ok(())
    }

    /// Whether a commit would change the table.
    pub fn has_changes(&self) -> bool {
        !self.attempt.updates.is_empty() || self.base().metadata_location().is_none()
    }

    /// Takes over the operations and files of `next`, which started from [`table`](Self::table).
    ///
    /// So work that may fail can have a transaction of its own, which cleans up after it.
    #[doc(hidden)]
    pub fn extend(&mut self, next: Self) -> Result<()> {
        let refused = if !next.base().is_same_version(self.table()) {
            Some("the transaction went on while this part of it was running")
        } else if !next.alterations.is_empty() || !self.alterations.is_empty() {
            Some("a transaction that alters its table cannot be joined to another")
        } else if next.attempt.time != self.attempt.time {
            Some("all of a transaction has one commit time")
        } else {
            None
        };
        if let Some(reason) = refused {
            return Err(Error::invalid(reason).within(self.base().ident()));
        }
        self.steps.extend([Step::Files(next.files)].into_iter().chain(next.steps));
        self.attempt.extend(next.attempt);
        Ok(())
    }

    /// Marks the work so far, for [`roll_back_to`](Self::roll_back_to). The start is 0.
    #[doc(hidden)]
    pub fn savepoint(&self) -> usize {
        self.steps.len()
    }

    /// Undoes what followed `savepoint`, or on an error nothing.
    ///
    /// Dropping the result removes the files of undone [extensions](Self::extend), and may block.
    #[doc(hidden)]
    pub async fn roll_back_to(&mut self, savepoint: usize) -> Result<impl Send + use<>> {
        let kept = savepoint.min(self.steps.len());
        if kept == self.steps.len() {
            return Ok((None, None));
        }
        let attempt = self.replayed(self.base(), &self.steps[..kept]).await;
        let attempt = attempt.within(self.base().ident())?;
        if kept == 0 {
            let fresh = self.afresh(attempt)?;
            return Ok((Some(std::mem::replace(self, fresh)), None));
        }
        Ok((
            None,
            Some((std::mem::replace(&mut self.attempt, attempt), self.steps.split_off(kept))),
        ))
    }

    /// The same alterations, made by `attempt`, with no operations or files.
    pub(super) fn afresh(&self, attempt: Attempt) -> Result<Self> {
        Self::start(Arc::clone(&self.catalog), attempt, self.alterations.clone())
    }

    pub(super) fn operations(&self) -> impl Iterator<Item = (&Operation, i64)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Write(operation, id) => Some((operation.as_ref(), *id)),
            _ => None,
        })
    }

    /// The data and delete files.
    pub(super) fn staged(&self) -> impl Iterator<Item = &Owned> {
        let adopted = self.steps.iter().filter_map(|step| match step {
            Step::Files(files) => Some(files),
            _ => None,
        });
        adopted.chain([&self.files])
    }
}

pub(crate) fn check_schemas(table: &Table) -> Result<()> {
    table.metadata().schemas_iter().try_for_each(|schema| check_defaults(schema))
}

/// Returns the options of its data files.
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
