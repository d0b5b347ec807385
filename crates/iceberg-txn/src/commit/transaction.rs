//! A snapshot plus a list of pending operations.

use std::sync::Arc;
use std::time::{Duration, Instant};

use iceberg::spec::{FormatVersion, MAIN_BRANCH, TableMetadataBuilder, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};

use super::{Operation, snapshot, validate};
use crate::catalog::{Catalog, Outcome, TableChange};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::partition::Partition;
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
    /// Each with the id of its snapshot.
    pending: Vec<(Operation, i64)>,
    /// The id of a spec without fields that the commit adds.
    added_spec: Option<i32>,
    attempt: Attempt,
    staging: Staging,
    retry: Retry,
}

/// The pending operations, applied to one version of the table.
#[derive(Debug)]
struct Attempt {
    parent: Option<i64>,
    table: Table,
    updates: Vec<TableUpdate>,
    manifests: Arc<Uncommitted>,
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
        Ok(Self {
            catalog,
            pending: Vec::new(),
            added_spec: None,
            attempt: Attempt::on(table.clone()),
            staging: Staging {
                files: Uncommitted::new(table.storage.clone()),
                table: table.clone(),
                with_lineage: Arc::new(options.with_lineage(&table)),
                options,
            },
            base: table,
            retry,
        })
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
        if self.base.metadata().format_version() == FormatVersion::V1 {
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
        operation.check_origin(&self.base).within(self.base.ident())?;
        self.attempt.apply(&operation, id).await.within(self.base.ident())?;
        self.pending.push((operation, id));
        Ok(())
    }

    /// Commits one snapshot for each operation, and creates the table if it is only staged.
    ///
    /// On any error but [`ErrorKind::CommitUnknown`], nothing is committed and no file is left.
    pub async fn commit(mut self) -> Result<Table> {
        if self.pending.is_empty() && self.base.metadata_location().is_some() {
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
                    return Ok(tables.pop().unwrap_or_else(|| self.table().clone()));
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
        let metadata = self.base.metadata();
        let initial = self.base.metadata_location().is_none().then(|| metadata.clone());
        let mut requirements = match initial {
            Some(_) => vec![TableRequirement::NotExist],
            None => vec![
                TableRequirement::UuidMatch { uuid: metadata.uuid() },
                TableRequirement::RefSnapshotIdMatch {
                    r#ref: MAIN_BRANCH.into(),
                    snapshot_id: self.attempt.parent,
                },
            ],
        };
        // A new spec makes no snapshot, but takes the next id and escapes a partition's deletes.
        let has_keys = self.pending.iter().any(|(operation, _)| !operation.key_deletes.is_empty());
        if initial.is_none() && (has_keys || self.added_spec.is_some()) {
            requirements.extend([
                TableRequirement::DefaultSpecIdMatch {
                    default_spec_id: self.table().metadata().default_partition_spec_id(),
                },
                TableRequirement::LastAssignedPartitionIdMatch {
                    last_assigned_partition_id: self.table().metadata().last_partition_id(),
                },
            ]);
        }
        let change = TableChange {
            ident: self.base.ident().clone(),
            initial,
            requirements,
            updates: self.attempt.updates.clone(),
        };
        // From here on, being dropped must not remove what a commit may name.
        self.keep_files(true);
        Ok(self.catalog.commit(&[change]).await)
    }

    fn keep_files(&self, keep: bool) {
        self.staging.files.set_keep(keep);
        self.attempt.manifests.set_keep(keep);
    }

    async fn replay(&mut self) -> Result<()> {
        let mut head = self.catalog.load_table(self.base.ident()).await?;
        if head.metadata().uuid() != self.base.metadata().uuid() {
            return Err(Error::conflict("the table was dropped and created again"));
        }
        check_writable(&head)?;
        // Entries are read in the types of the current schema.
        if head.schema().schema_id() == self.base.schema().schema_id() {
            head.manifests = Arc::clone(&self.base.manifests);
        }
        for (operation, _) in &self.pending {
            validate::against_commits(operation, &self.base, &head).await?;
        }
        self.attempt.manifests.close();
        self.attempt = Attempt::on(head);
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

impl Attempt {
    fn on(table: Table) -> Self {
        Self {
            parent: table.metadata().current_snapshot_id(),
            updates: Vec::new(),
            manifests: Uncommitted::new(table.storage.clone()),
            table,
        }
    }

    async fn apply(&mut self, operation: &Operation, id: i64) -> Result<()> {
        let snapshot = snapshot::produce(&self.table, operation, id, &self.manifests).await?;
        // Unlike a bare update of the ref, this keeps the branch's retention.
        self.change(|builder| Ok(builder.set_branch_snapshot(snapshot, MAIN_BRANCH)?))
    }

    /// Finds a spec that partitions nothing, or adds one.
    fn unpartitioned_spec(&mut self) -> Result<i32> {
        let find = |table: &Table| {
            let specs = table.metadata().partition_specs_iter();
            specs.filter(|spec| spec.is_unpartitioned()).map(|spec| spec.spec_id()).min()
        };
        if find(&self.table).is_none() {
            self.change(|builder| {
                Ok(builder.add_partition_spec(UnboundPartitionSpec::builder().build())?)
            })?;
        }
        find(&self.table).ok_or_else(|| Error::invalid("cannot add a spec without fields"))
    }

    fn change(
        &mut self,
        apply: impl FnOnce(TableMetadataBuilder) -> Result<TableMetadataBuilder>,
    ) -> Result<()> {
        let built = crate::metadata::change(self.table.metadata().clone(), None, apply)?;
        self.updates.extend(built.changes);
        self.table = self.table.with_pending(built.metadata);
        Ok(())
    }
}

/// Returns the options of its data files.
fn check_writable(table: &Table) -> Result<Options> {
    table.check_supported()?;
    let check = || {
        table.arrow_schema()?;
        table.metadata().schemas_iter().try_for_each(|schema| check_defaults(schema))?;
        SortKeys::new(table)?;
        Options::for_data(table)
    };
    check().within(table.ident())
}
