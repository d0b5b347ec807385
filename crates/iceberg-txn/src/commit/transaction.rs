//! A snapshot plus a list of pending operations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use iceberg::spec::FormatVersion;

use super::attempt::Attempt;
use super::{Operation, batch, validate};
use crate::alter::Alteration;
use crate::catalog::{Catalog, Outcome};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::partition::Partition;
use crate::refs::Version;
use crate::sort::SortKeys;
use crate::staging::{Staging, Uncommitted};
use crate::table::Table;
use crate::types::check_defaults;
use crate::write::Options;

/// Changes to one table that commit together, or not at all.
///
/// If another writer commits first, the operations are validated against its commits and replayed
/// on top of them. Dropping the transaction removes the files that were written for it.
#[derive(Debug)]
pub struct Transaction {
    catalog: Arc<dyn Catalog>,
    base: Table,
    alterations: Vec<Alteration>,
    /// Each with the id of its snapshot.
    pending: Vec<(Operation, i64)>,
    /// The id of a spec without fields that the commit adds.
    added_spec: Option<i32>,
    attempt: Attempt,
    staging: Staging,
    retry: Retry,
}

#[derive(Debug)]
struct Retry {
    times: u32,
    min_wait: Duration,
    max_wait: Duration,
    timeout: Duration,
}

impl Transaction {
    /// Starts from `table`, and writes nothing yet. Refuses a table that we cannot write correctly.
    pub fn new(catalog: Arc<dyn Catalog>, table: Table) -> Result<Self> {
        Self::start(catalog, Attempt::on(table.clone(), None)?, table, Vec::new())
    }

    /// Like [`new`](Self::new), but first makes `alterations`, which commit with the operations.
    ///
    /// A `time`, in milliseconds since 1970, dates the commit and its snapshots. It may be neither
    /// in the future nor before the table's last change.
    pub async fn altering(
        catalog: Arc<dyn Catalog>,
        table: Table,
        alterations: Vec<Alteration>,
        time: Option<i64>,
    ) -> Result<Self> {
        // The `iceberg` crate would panic on these as it copies the metadata.
        check_schemas(&table).within(table.ident())?;
        let mut attempt = Attempt::on(table.clone(), time).within(table.ident())?;
        for alteration in &alterations {
            attempt.alter(alteration).await.within(table.ident())?;
        }
        Self::start(catalog, attempt, table, alterations)
    }

    fn start(
        catalog: Arc<dyn Catalog>,
        attempt: Attempt,
        base: Table,
        alterations: Vec<Alteration>,
    ) -> Result<Self> {
        if base.branch().is_none() {
            let message = format!("cannot write to a tag or a past version of {}", base.ident());
            return Err(Error::invalid(message));
        }
        let table = attempt.table.clone();
        let options = Arc::new(check_writable(&table)?);
        let properties = table.properties();
        let millis = |name, default| {
            properties.or(&format!("commit.retry.{name}-ms"), default).map(Duration::from_millis)
        };
        let retry = Retry {
            times: properties.or("commit.retry.num-retries", 4)?,
            min_wait: millis("min-wait", 100)?,
            max_wait: millis("max-wait", 60_000)?,
            timeout: millis("total-timeout", 1_800_000)?,
        };
        let staging = Staging {
            files: Uncommitted::new(table.storage.clone()),
            with_lineage: Arc::new(options.with_lineage(&table)),
            options,
            table,
        };
        let pending = Vec::new();
        Ok(Self { catalog, base, alterations, pending, added_spec: None, attempt, staging, retry })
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
            self.added_spec = Some(spec_id);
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
        operation.batch.iter().try_for_each(|id| batch::record(&self.base, id).map(drop))?;
        operation.check_origin(&self.base).within(self.base.ident())?;
        self.attempt.apply(&operation, id).await.within(self.base.ident())?;
        self.pending.push((operation, id));
        Ok(())
    }

    /// Commits one snapshot for each operation, and creates the table if it is only staged.
    ///
    /// On any error but [`ErrorKind::CommitUnknown`], nothing is committed and no file is left.
    pub async fn commit(mut self) -> Result<Table> {
        if self.attempt.updates.is_empty() && self.base.metadata_location().is_some() {
            return Ok(self.base.clone());
        }
        let failed = format!("cannot commit to {}", self.base.ident());
        let started = Instant::now();
        let mut retries = 0;
        loop {
            let error = match self.swap().await.within(&failed)? {
                Outcome::Committed(mut tables) => {
                    let committed =
                        self.pending.iter().flat_map(|(operation, _)| operation.new_files());
                    self.staging.files.remove_except(committed.map(|new| new.file.file_path()));
                    let table = tables.pop().unwrap_or_else(|| self.table().clone());
                    return Ok(table.with_head(self.base.head.clone()));
                }
                Outcome::Unknown(error) => {
                    let context =
                        format!("the commit to {} may or may not have happened", self.base.ident());
                    return Err(error.with_kind(ErrorKind::CommitUnknown).within(context));
                }
                Outcome::Rejected(error) => error,
            };
            self.keep_files(false);
            if error.kind() != ErrorKind::Conflict {
                return Err(error.within(failed));
            }
            if retries >= self.retry.times || started.elapsed() > self.retry.timeout {
                let attempts = retries + 1;
                return Err(error.within(format!(
                    "{failed} in {attempts} attempts (see commit.retry.num-retries)"
                )));
            }
            let wait =
                self.retry.min_wait.saturating_mul(1 << retries.min(20)).min(self.retry.max_wait);
            tokio::time::sleep(wait.mul_f64(rand::random_range(0.5..1.5))).await;
            retries += 1;
            self.replay().await.within(&failed)?;
        }
    }

    async fn swap(&self) -> Result<Outcome> {
        futures::try_join!(self.staging.files.sync(), self.attempt.manifests.sync())?;
        // From here on, being dropped must not remove what a commit may name.
        self.keep_files(true);
        Ok(self.catalog.commit(&[self.attempt.to_change()]).await)
    }

    fn keep_files(&self, keep: bool) {
        self.staging.files.set_keep(keep);
        self.attempt.manifests.set_keep(keep);
    }

    /// Validates the operations against other writers' commits so far, and replays them on top.
    ///
    /// The commit does this as often as it must, but each time uses up a retry.
    pub async fn rebase(mut self) -> Result<Self> {
        self.replay().await.within(self.base.ident())?;
        Ok(self)
    }

    async fn replay(&mut self) -> Result<()> {
        let head = self.catalog.load_table(self.base.ident()).await?;
        if head.metadata().uuid() != self.base.metadata().uuid() {
            return Err(Error::conflict("the table was dropped and created again"));
        }
        // The rival may be this very batch, which explains any conflict.
        for id in self.pending.iter().filter_map(|(operation, _)| operation.batch.as_ref()) {
            batch::record(&head, id)?;
        }
        let branch = Version::Branch(self.base.branch().unwrap_or_default().to_owned());
        let mut head = head.at(&branch).map_err(|error| error.with_kind(ErrorKind::Conflict))?;
        check_schemas(&head)?;
        // Entries are read in the types of the current schema.
        if head.schema().schema_id() == self.base.schema().schema_id() {
            head.manifests = Arc::clone(&self.base.manifests);
        }
        self.attempt.manifests.close();
        self.attempt = Attempt::on(head.clone(), self.attempt.time)?;
        for alteration in &self.alterations {
            self.attempt.alter(alteration).await?;
        }
        check_writable(self.table())?;
        if self.pending.is_empty() {
            return Ok(());
        }
        match self.alterations.is_empty() {
            true => validate::against_schema(&self.base, &head)?,
            false => validate::same_layout(&self.staging.table, self.table())?,
        }
        for (operation, _) in &self.pending {
            validate::against_commits(operation, &self.base, &head).await?;
        }
        if let Some(spec_id) = self.added_spec
            && self.attempt.unpartitioned_spec()? != spec_id
        {
            return Err(Error::conflict("another commit changed the partitioning"));
        }
        for (operation, id) in &self.pending {
            self.attempt.apply(operation, *id).await?;
        }
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.attempt.manifests.close();
        self.staging.files.close();
    }
}

fn check_schemas(table: &Table) -> Result<()> {
    table.metadata().schemas_iter().try_for_each(|schema| check_defaults(schema))
}

/// Returns the options of its data files.
fn check_writable(table: &Table) -> Result<Options> {
    table.check_supported()?;
    let check = || {
        table.arrow_schema()?;
        check_schemas(table)?;
        SortKeys::new(table)?;
        Options::for_data(table)
    };
    check().within(table.ident())
}
