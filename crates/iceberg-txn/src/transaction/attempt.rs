//! The pending changes of a transaction, applied to one version of the table.
//!
//! An attempt owns the manifests and manifest lists that it writes. When the transaction is
//! rebased, a new attempt replaces it, and dropping the old one deletes them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use iceberg::spec::{FormatVersion, MAIN_BRANCH, TableMetadata, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};

use super::{Append, Operation, Rewrite, check_schemas, snapshot};
use crate::catalog::TableChange;
use crate::error::{Error, Result};
use crate::io::cleanup::Cleanup;
use crate::io::staged::StagedFilesGuard;
use crate::spec::refs::show_time;
use crate::table::Table;
use crate::transaction::alter::{Alteration, RefChange, check_partition_sources};

/// How old a pending snapshot may be before the commit rebuilds it with a fresh timestamp.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(1);

/// The metadata updates for one commit attempt, and the table before and after them.
#[derive(Debug)]
pub(super) struct Attempt {
    /// The version of the table that the updates apply to.
    pub(super) origin: Table,
    /// `origin` with the updates applied.
    pub(super) table: Table,
    pub(super) updates: Vec<TableUpdate>,
    manifests: StagedFilesGuard,
    /// The manifests of the attempts that [`Self::extend`] merged into this one.
    adopted: Vec<StagedFilesGuard>,
    /// The commit time that the caller chose, in milliseconds since 1970. `None` uses the clock.
    pub(super) time: Option<i64>,
    /// Whether the operations are correct only if the default partition spec is still the origin's.
    needs_spec: bool,
    first_applied: Option<Instant>,
}

impl Attempt {
    /// Starts an empty attempt. Fails if `time` is in the future or before the table's last change.
    pub(super) fn on(mut table: Table, time: Option<i64>, cleanup: Cleanup) -> Result<Self> {
        if let Some(time) = time {
            let last = table.metadata().last_updated_ms();
            if time > chrono::Utc::now().timestamp_millis() {
                return Err(Error::invalid(format!("{} is in the future", show_time(time))));
            } else if table.metadata_location().is_none() {
                table = table.with_pending(&[], Some(time))?;
            } else if time < last {
                let (time, last) = (show_time(time), show_time(last));
                let message = format!("cannot commit at {time}, before the last change at {last}");
                return Err(Error::invalid(message));
            }
        }
        Ok(Self {
            updates: Vec::new(),
            manifests: StagedFilesGuard::new(table.storage.clone(), cleanup),
            adopted: Vec::new(),
            origin: table.clone(),
            table,
            time,
            needs_spec: false,
            first_applied: None,
        })
    }

    /// Starts an attempt and applies `alterations` to it, in order.
    pub(super) async fn altered(
        table: Table,
        time: Option<i64>,
        alterations: &[Alteration],
        cleanup: Cleanup,
    ) -> Result<Self> {
        // The `iceberg` crate panics when it copies metadata with a column default that it cannot
        // serialise.
        check_schemas(&table)?;
        let mut attempt = Self::on(table, time, cleanup)?;
        for alteration in alterations {
            attempt.alter(alteration).await?;
        }
        Ok(attempt)
    }

    async fn alter(&mut self, alteration: &Alteration) -> Result<()> {
        if let Alteration::Ref(change @ RefChange::Set(name, _, retention, if_exists)) = alteration
            && change.needs_empty_snapshot(&self.table)
        {
            let id = snapshot::new_id();
            let add = self.snapshot(&Append::new(Vec::new()).into(), id).await?;
            let with_snapshot = self.table.with_pending(std::slice::from_ref(&add), self.time)?;
            let change = RefChange::Set(name.clone(), Some(id), retention.clone(), *if_exists);
            let set = Alteration::Ref(change).updates(&with_snapshot)?;
            return self.change([vec![add], set].concat());
        }
        let before = self.table.clone();
        self.change(alteration.updates(&before)?)?;
        // After some alterations, other engines cannot read the current manifest list: it names a
        // manifest partitioned by a dropped column, or lacks counts that the new format version
        // requires. An extra snapshot then rewrites the list.
        let has_outdated_list = match alteration {
            Alteration::Columns(_) => check_partition_sources(&before, &self.table).await?,
            _ => {
                self.table.metadata().format_version() > before.metadata().format_version()
                    && self.table.lacks_manifest_counts().await?
            }
        };
        if has_outdated_list {
            self.apply(&Rewrite::manifest_list().into(), snapshot::new_id()).await?;
        }
        Ok(())
    }

    /// Builds the snapshot `id` for `operation`, and moves the table's branch to it.
    pub(super) async fn apply(&mut self, operation: &Operation, id: i64) -> Result<()> {
        let branch = self.table.branch().unwrap_or(MAIN_BRANCH);
        if branch != MAIN_BRANCH && self.table.metadata().format_version() == FormatVersion::V1 {
            return Err(Error::unsupported("writing to a branch in format version 1"));
        }
        let mut updates = match &operation.common().batch {
            Some(batch) => batch.record(&self.table).await?,
            None => Vec::new(),
        };
        updates.push(self.snapshot(operation, id).await?);
        updates.push(self.table.refs.move_branch(branch, id));
        // A concurrent change of spec adds no snapshot, so the requirement on the branch misses it.
        // Yet files of the new spec would escape a partition's equality deletes.
        self.needs_spec |= !operation.equality_deletes().is_empty();
        self.first_applied.get_or_insert_with(Instant::now);
        self.change(updates)
    }

    async fn snapshot(&self, operation: &Operation, id: i64) -> Result<TableUpdate> {
        // Stay after the last change even if clocks differ: format version 1 has no sequence
        // numbers, so only timestamps order its snapshots.
        let earliest = self.table.metadata().last_updated_ms() + 1;
        let time = self.time.unwrap_or(chrono::Utc::now().timestamp_millis().max(earliest));
        let snapshot = snapshot::produce(&self.table, operation, id, time, &self.manifests).await?;
        Ok(TableUpdate::AddSnapshot { snapshot })
    }

    /// Appends the updates of `next`, which must have started from this attempt's `table`.
    pub(super) fn extend(&mut self, next: Self) {
        self.table = next.table;
        self.updates.extend(next.updates);
        for mut manifests in next.adopted.into_iter().chain([next.manifests]) {
            manifests.cleanup = self.cleanup().clone();
            self.adopted.push(manifests);
        }
        self.needs_spec |= next.needs_spec;
        self.first_applied = self.first_applied.or(next.first_applied);
    }

    pub(super) fn cleanup(&self) -> &Cleanup {
        &self.manifests.cleanup
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &StagedFilesGuard> {
        self.adopted.iter().chain([&self.manifests])
    }

    /// Whether the first snapshot's timestamp is stale. Committing it would let time travel show
    /// its rows at a time well before they became visible.
    pub(super) fn has_stale_timestamp(&self) -> bool {
        self.time.is_none() && self.first_applied.is_some_and(|at| at.elapsed() > MAX_SNAPSHOT_AGE)
    }

    /// Returns the id of an unpartitioned spec, adding one if the table has none.
    pub(super) fn unpartitioned_spec(&mut self) -> Result<i32> {
        let find = |table: &Table| {
            let specs = table.metadata().partition_specs_iter();
            specs.filter(|spec| spec.is_unpartitioned()).map(|spec| spec.spec_id()).min()
        };
        if find(&self.table).is_none() {
            let spec = UnboundPartitionSpec::builder().build();
            self.change(vec![TableUpdate::AddSpec { spec }])?;
        }
        find(&self.table).ok_or_else(|| Error::invalid("cannot add a spec without fields"))
    }

    /// Applies `updates` to the pending table, and records them for the commit.
    fn change(&mut self, mut updates: Vec<TableUpdate>) -> Result<()> {
        updates.retain(|update| match update {
            TableUpdate::SetProperties { updates } => !updates.is_empty(),
            TableUpdate::RemoveProperties { removals } => !removals.is_empty(),
            _ => true,
        });
        if !updates.is_empty() {
            let next = self.table.with_pending(&updates, self.time)?;
            let (before, after) = (self.table.metadata(), next.metadata());
            updates.iter_mut().for_each(|update| set_explicit_ids(update, before, after));
            self.table = next;
            self.updates.extend(updates);
        }
        Ok(())
    }

    /// The request to send to the catalog.
    pub(super) fn to_change(&self) -> TableChange {
        let is_new = self.origin.metadata_location().is_none();
        TableChange {
            ident: self.origin.ident().clone(),
            initial: is_new.then(|| self.origin.metadata().clone()),
            requirements: if is_new {
                vec![TableRequirement::NotExist]
            } else {
                self.requirements()
            },
            updates: self.updates.clone(),
            based_on: self.origin.metadata_location().map(Into::into),
            time: self.time,
        }
    }

    /// The requirements that make the catalog reject the commit if any metadata that the updates
    /// were derived from has changed.
    fn requirements(&self) -> Vec<TableRequirement> {
        use TableRequirement as Must;
        let (origin, metadata) = (&self.origin, self.origin.metadata());
        let (mut refs, mut needs_spec) = (BTreeSet::<&str>::new(), self.needs_spec);
        let mut requirements = vec![
            Must::UuidMatch { uuid: metadata.uuid() },
            Must::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
        ];
        refs.extend(origin.branch().filter(|_| self.updates.is_empty()));
        for update in &self.updates {
            match update {
                TableUpdate::SetSnapshotRef { ref_name, .. }
                | TableUpdate::RemoveSnapshotRef { ref_name } => drop(refs.insert(ref_name)),
                TableUpdate::RemoveSnapshots { .. } => {
                    refs.extend(origin.refs.0.keys().map(String::as_str))
                }
                TableUpdate::AddSpec { .. } => needs_spec = true,
                TableUpdate::AddSchema { .. } => {
                    requirements.push(Must::LastAssignedFieldIdMatch {
                        last_assigned_field_id: metadata.last_column_id(),
                    })
                }
                TableUpdate::AddSortOrder { .. } => {
                    requirements.push(Must::DefaultSortOrderIdMatch {
                        default_sort_order_id: metadata.default_sort_order_id(),
                    })
                }
                _ => {}
            }
        }
        if needs_spec {
            requirements.extend([
                Must::DefaultSpecIdMatch { default_spec_id: metadata.default_partition_spec_id() },
                Must::LastAssignedPartitionIdMatch {
                    last_assigned_partition_id: metadata.last_partition_id(),
                },
            ]);
        }
        // In format version 1 the `iceberg` crate keeps no ref but `main`, so a requirement on
        // another would always fail.
        refs.retain(|name| *name == MAIN_BRANCH || metadata.format_version() > FormatVersion::V1);
        requirements.extend(refs.into_iter().map(|name| Must::RefSnapshotIdMatch {
            r#ref: name.to_owned(),
            snapshot_id: origin.refs.snapshot_id(name),
        }));
        requirements
    }
}

/// Puts in `update` the ids that it gets in `after`, which has at most one new schema, spec and
/// sort order.
///
/// PyIceberg stores whatever id it is sent. Java's REST server cannot parse a spec without one, and
/// does not resolve "last added" to something that the table already had.
fn set_explicit_ids(update: &mut TableUpdate, before: &TableMetadata, after: &TableMetadata) {
    let (schema, spec) = (after.current_schema_id(), after.default_partition_spec_id());
    let order = after.default_sort_order_id();
    match update {
        TableUpdate::AddSpec { spec: added } => {
            let ids = before.partition_specs_iter().map(|it| it.spec_id());
            let new = after.partition_spec_by_id(ids.max().map_or(0, |id| id + 1));
            *added = added.clone().with_spec_id(new.map_or(spec, |it| it.spec_id()));
        }
        TableUpdate::AddSchema { schema } => schema.clone_from(after.current_schema()),
        TableUpdate::AddSortOrder { sort_order } => sort_order.order_id = order,
        TableUpdate::SetCurrentSchema { schema_id } if before.schema_by_id(schema).is_some() => {
            *schema_id = schema;
        }
        TableUpdate::SetDefaultSpec { spec_id } if before.partition_spec_by_id(spec).is_some() => {
            *spec_id = spec;
        }
        TableUpdate::SetDefaultSortOrder { sort_order_id }
            if before.sort_order_by_id(order).is_some() =>
        {
            *sort_order_id = order;
        }
        _ => {}
    }
}
