//! Changes to a table other than to its rows, turned into `TableUpdate`s.
//!
//! An alteration names what it changes instead of holding the result, so it can be applied again
//! after another writer's commit. Columns are named case-insensitively, with dots between the parts
//! of a nested name.

mod columns;
mod fields;
mod layout;
mod name_mapping;
mod refs;
mod replace;
mod retention;

use std::collections::HashMap;

pub use columns::{ColumnChange, Position};
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, Schema};
pub use layout::PartitionField;
pub(crate) use layout::check_partition_sources;
pub use refs::{IfExists, RefChange};
pub use retention::Retention;
pub(crate) use retention::WriteTimes;

use crate::error::{Context, Error, Result};
use crate::spec::properties::take_format_version;
use crate::spec::terms::{SortTerm, Term, sort_fields};
use crate::table::Table;

/// A change to a table's metadata, for [`Transaction::altering`](crate::Transaction::altering).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Alteration {
    /// Applies the changes in order, to make one new schema.
    Columns(Vec<ColumnChange>),
    /// Makes this the schema, with the field ids that it has. Nothing checks that the table's files
    /// fit it: it is for a table that follows the schema of another.
    Schema(Box<Schema>),
    /// Makes a new default partition spec. Existing files keep the spec they were written with.
    Partitioning {
        /// The fields to drop.
        drop: Vec<PartitionField>,
        /// The fields to add, each with an optional name. The default is like `id_bucket_16`.
        add: Vec<(Term, Option<String>)>,
    },
    /// Sets the sort order of new files. An empty list makes the table unsorted.
    SortOrder(Vec<SortTerm>),
    /// Sets table properties. `format-version` upgrades the table.
    SetProperties(HashMap<String, String>),
    /// Removes table properties.
    UnsetProperties(Vec<String>),
    /// Changes a branch or a tag.
    Ref(RefChange),
    /// Removes snapshots without deleting files. [`Expiry::run`](crate::maintenance::Expiry::run)
    /// builds this alteration, and deletes the files afterwards.
    Expire(Retention),
    /// Replaces the table's definition, as `CREATE OR REPLACE TABLE` does. The table becomes empty
    /// and unsorted. It keeps its snapshots and properties, and forgets its committed batches.
    Replace {
        /// The new columns. Their ids are ignored.
        schema: Box<Schema>,
        /// The new partition fields, each with an optional name.
        partitioning: Vec<(Term, Option<String>)>,
        /// The properties to set.
        properties: HashMap<String, String>,
    },
}

impl Table {
    /// Returns the table as it would be after `alteration`, for planning. Nothing is written.
    pub fn altered(&self, alteration: &Alteration) -> Result<Self> {
        let altered = alteration.updates(self).and_then(|it| self.with_pending(&it, None));
        altered.within(self.ident())
    }
}

impl Alteration {
    pub(crate) fn updates(&self, table: &Table) -> Result<Vec<TableUpdate>> {
        match self {
            Self::Columns(changes) => columns::updates(table, changes),
            Self::Schema(new) if new.as_struct() == table.schema().as_struct() => Ok(Vec::new()),
            Self::Schema(new) => Ok(fields::set_schema(new.as_ref().clone()).into()),
            Self::Partitioning { drop, add } => layout::evolve_spec(table, drop, add),
            Self::SortOrder(terms) => Ok(layout::set_order(sort_fields(table.schema(), terms)?)),
            Self::SetProperties(properties) => set_properties(table, properties.clone()),
            Self::UnsetProperties(keys) => {
                Ok(vec![TableUpdate::RemoveProperties { removals: keys.clone() }])
            }
            Self::Ref(change) => change.updates(table),
            Self::Expire(retention) => retention.updates(table),
            Self::Replace { schema, partitioning, properties } => {
                let properties = set_properties(table, properties.clone())?;
                let version = version_after(table, &properties);
                Ok([properties, replace::updates(table, version, schema, partitioning)?].concat())
            }
        }
    }
}

fn set_properties(table: &Table, mut updates: HashMap<String, String>) -> Result<Vec<TableUpdate>> {
    let current = table.metadata().format_version();
    let upgrade = take_format_version(&mut updates)?.filter(|version| *version != current);
    if let Some(version) = upgrade.filter(|version| *version < current) {
        return Err(Error::invalid(format!("cannot downgrade from {current} to {version}")));
    }
    let upgrade =
        upgrade.map(|format_version| TableUpdate::UpgradeFormatVersion { format_version });
    let set = (!updates.is_empty()).then_some(TableUpdate::SetProperties { updates });
    Ok(upgrade.into_iter().chain(set).collect())
}

fn version_after(table: &Table, updates: &[TableUpdate]) -> FormatVersion {
    match updates.first() {
        Some(TableUpdate::UpgradeFormatVersion { format_version }) => *format_version,
        _ => table.metadata().format_version(),
    }
}
