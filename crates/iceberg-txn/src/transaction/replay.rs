//! Rebases a transaction: validates its steps against other writers' commits, and replays them on
//! top.
//!
//! The replay builds a new attempt, which replaces the old one only on success.

use std::sync::Arc;

use super::attempt::Attempt;
use super::pending::{Step, check_writable};
use super::reads::Reads;
use super::{Transaction, validate};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::spec::refs::Version;
use crate::table::Table;

impl Transaction {
    /// Validates the operations against other writers' commits so far, and replays them on top.
    ///
    /// [`commit`](Self::commit) does this when it needs to; call it to see newer data or to find a
    /// conflict early. After an error the transaction is unchanged. A transaction that has no
    /// operations or declared reads starts afresh, and loses any files written so far.
    pub async fn rebase(&mut self) -> Result<()> {
        let head = self.load_head().await?;
        if head.metadata_location() == self.base().metadata_location() {
            return Ok(());
        }
        let moved = self.rebase_onto(&head).await;
        moved.within(self.base().ident())
    }

    /// Loads the latest version of the table. Returns the base if the table does not exist yet.
    pub(super) async fn load_head(&self) -> Result<Table> {
        match self.base().metadata_location() {
            Some(_) => self.catalog.load_table(self.base().ident()).await,
            None => Ok(self.base().clone()),
        }
    }

    /// Rebases onto `head`. On an error the transaction is unchanged.
    pub(super) async fn rebase_onto(&mut self, head: &Table) -> Result<()> {
        let base = self.base();
        if head.metadata().uuid() != base.metadata().uuid() {
            return Err(Error::conflict("the table was dropped and created again"));
        }
        // The other writer may have committed this same batch. Report that, not the conflict that
        // it would cause.
        for batch in
            Vec::from_iter(self.operations().filter_map(|(it, _)| it.common().batch.as_ref()))
        {
            batch.refuse_if_committed(head).await?;
        }
        let branch = Version::Branch(base.branch().unwrap_or_default().to_owned());
        let mut head = head.at(&branch).map_err(|error| error.with_kind(ErrorKind::Conflict))?;
        // Cached manifest entries are decoded with the current schema's types, so the cache can be
        // shared only if the schema is the same.
        if head.schema().schema_id() == base.schema().schema_id() {
            head.manifests = Arc::clone(&base.manifests);
        }
        match self.validated(&head).await {
            Ok(attempt) if self.steps.is_empty() => *self = self.afresh(attempt)?,
            Ok(attempt) => self.attempt = attempt,
            Err(mut error) => {
                let is_gone = |id| head.metadata().snapshot_by_id(id).is_none();
                if error.kind() == ErrorKind::Storage && base.snapshot_id().is_some_and(is_gone) {
                    error = error.within("the snapshot that was read has expired");
                    error = error.with_kind(ErrorKind::Conflict);
                }
                let operations = Vec::from_iter(self.operations().map(|(operation, _)| operation));
                return Err(validate::attribute_conflict(error, &operations, base, &head).await);
            }
        }
        Ok(())
    }

    /// Runs every validation against `head`, and returns the steps replayed on it.
    async fn validated(&self, head: &Table) -> Result<Attempt> {
        let (base, has_files) = (self.base(), self.operations().next().is_some());
        if has_files && self.alterations.is_empty() {
            validate::against_schema(base, head)?;
        }
        let mut attempt = self.replayed(head, &[]).await?;
        check_writable(&attempt.table)?;
        if has_files && !self.alterations.is_empty() {
            validate::same_layout(&self.staging.table, &attempt.table)?;
        }
        for step in &self.steps {
            match step {
                Step::Write(operation, _) => {
                    validate::against_commits(operation, base, head).await?;
                }
                Step::Read(filter) => Reads::of(filter).check(base, head).await?,
                Step::Unmoved if head.snapshot_id() != base.snapshot_id() => {
                    return Err(Error::conflict("another writer has committed"));
                }
                Step::Unmoved | Step::AddSpec(_) | Step::Files(_) => {}
            }
        }
        match apply(&mut attempt, &self.steps).await {
            // The steps were valid on the old base, so a concurrent commit made them invalid.
            Err(error) if error.kind() == ErrorKind::Invalid => {
                Err(error.with_kind(ErrorKind::Conflict))
            }
            other => other.map(|()| attempt),
        }
    }

    /// Builds a new attempt by applying the alterations and `steps` to `table`.
    pub(super) async fn replayed(&self, table: &Table, steps: &[Step]) -> Result<Attempt> {
        let mut attempt =
            Attempt::altered(table.clone(), self.attempt.time, &self.alterations, self.cleanup())
                .await?;
        apply(&mut attempt, steps).await.map(|()| attempt)
    }
}

async fn apply(attempt: &mut Attempt, steps: &[Step]) -> Result<()> {
    for step in steps {
        match step {
            Step::Write(operation, id) => attempt.apply(operation, *id).await?,
            Step::AddSpec(id) if attempt.unpartitioned_spec()? != *id => {
                return Err(Error::conflict("another commit changed the partitioning"));
            }
            Step::AddSpec(_) | Step::Read(_) | Step::Unmoved | Step::Files(_) => {}
        }
    }
    Ok(())
}
