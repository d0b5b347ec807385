//! Resolves time travel, and names with a suffix such as `t.branch_x`, `t.tag_x` or `t.snapshots`.
//!
//! Each such name is rewritten to a synthetic three-part name, such as `"c"."db"."t@x"`, which has
//! its own provider. That lets one statement read several versions of a table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::utils::quote_identifier;
use datafusion::common::{
    DataFusionError, ResolvedTableReference, Result, TableReference, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, TableAlias, TableFactor, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::Span;
use iceberg_txn::{MetadataTable, Version};

use super::{ExactNames, names};
use crate::catalog::{ChangelogTable, IcebergTable, MetadataProvider, SnapshotRange};
use crate::error::{External, table_not_found, unsupported};
use crate::exec::changelog::Refinement;
use crate::letter_case::is_same_name;
use crate::session::StatementContext;
use crate::sql::parse::{Flow, TableMention};

/// A version of a table, one of its metadata tables, or a bound table.
pub(super) struct Selection {
    pub(super) name: ResolvedTableReference,
    pub(super) provider: Arc<dyn TableProvider>,
}

/// Maps each table name that selects a version or a metadata table to its synthetic name.
pub(super) type SelectedNames = HashMap<TableMention, ObjectName>;

impl Selection {
    pub(super) fn quoted_name(&self) -> ObjectName {
        let parts = [&self.name.catalog, &self.name.schema, &self.name.table];
        Vec::from(parts.map(|part| Ident::with_quote('"', part.as_ref()))).into()
    }
}

/// The table that the program has bound to the statement as `name`, if there is one.
pub(super) fn bound(
    state: &SessionState,
    context: &StatementContext,
    name: &ObjectName,
) -> Option<Selection> {
    let [only] = &name.0[..] else { return None };
    let only = &only.as_ident()?.value;
    let (name, table) = context.bound_tables.iter().find(|(name, _)| is_same_name(name, only))?;
    // A namespace of its own keeps it apart from a table of that name.
    let name = names::resolve(state, TableReference::partial("bound tables", name.as_str()));
    Some(Selection { name, provider: Arc::clone(table) })
}

/// The version or metadata table that `name` and its `AS OF` value select. `None` for a plain table
/// name.
pub(super) async fn select(
    state: &SessionState,
    context: &StatementContext,
    name: &ObjectName,
    version: Option<&Version>,
) -> Result<Option<Selection>> {
    let parts = &Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident().cloned()));
    let Some((last, before)) = parts.split_last() else { return Ok(None) };
    let (kind, named) = (Derived::named(&last.value), version_named(&last.value));
    let has_suffix = !before.is_empty() && (kind.is_some() || named.is_some());
    if !has_suffix && version.is_none() {
        return Ok(None);
    }
    // As in Spark, a real table called `snapshots` takes precedence over the metadata table.
    let (found, kind, named) = match find(state, context, parts).await? {
        Some(_) if version.is_none() => return Ok(None),
        None if has_suffix => (find(state, context, before).await?, kind, named),
        found => (found, None, None),
    };
    let whole = ObjectName::from(parts.to_vec());
    let Some((name, provider)) = found else {
        return if version.is_some() || parts.len() > 3 {
            Err(table_not_found(whole, ""))
        } else {
            Ok(None)
        };
    };
    let Some(current) = provider.downcast_ref::<IcebergTable>() else {
        return unsupported(format!(
            "a version or a metadata table of {whole}, which is not of an Iceberg table,"
        ));
    };
    // Quotes keep the labels of different tables and branches apart.
    let mut label = quote_identifier(&name.table).into_owned();
    let table = match (version, &named) {
        (Some(_), Some(_)) => return plan_err!("{whole} names a version, so it takes no AS OF"),
        (Some(Version::Ref(text)), _)
            if let Ok(table) = text.parse().map(|id| current.table.at(&Version::Snapshot(id)))
                && let Ok(table) = table =>
        {
            table
        }
        (Some(version), _) | (_, Some(version)) => current.table.at(version).external()?,
        (None, None) => current.table.clone(),
    };
    match (table.branch(), table.snapshot_id()) {
        (Some(branch), _) => label.push_str(&format!("@{}", quote_identifier(branch))),
        (None, id) => label.push_str(&format!("#{}", id.unwrap_or_default())),
    }
    let table = IcebergTable::new(Arc::clone(&current.catalog), table)?;
    let provider: Arc<dyn TableProvider> = match kind {
        Some(Derived::Metadata(kind)) => Arc::new(MetadataProvider::new(table, kind)?),
        Some(Derived::Changes) => {
            Arc::new(ChangelogTable::new(table, SnapshotRange::ALL, Refinement::None)?)
        }
        None => Arc::new(table),
    };
    if kind.is_some() {
        label.push_str(&format!(".{}", last.value));
    }
    let name = ResolvedTableReference { table: label.into(), ..name };
    Ok(Some(Selection { name, provider }))
}

/// A table that a suffix derives from another.
#[derive(Clone, Copy)]
enum Derived {
    Metadata(MetadataTable),
    Changes,
}

impl Derived {
    fn named(suffix: &str) -> Option<Self> {
        let changes = suffix.eq_ignore_ascii_case("changes").then_some(Self::Changes);
        MetadataTable::named(suffix).map(Self::Metadata).or(changes)
    }
}

fn version_named(suffix: &str) -> Option<Version> {
    let after = |prefix: &str| {
        let (start, rest) = suffix.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then(|| rest.to_owned())
    };
    (after("branch_").map(Version::Branch))
        .or_else(|| after("tag_").map(Version::Tag))
        .or_else(|| after("snapshot_id_")?.parse().ok().map(Version::Snapshot))
        .or_else(|| after("at_timestamp_")?.parse().ok().map(Version::Time))
}

async fn find(
    state: &SessionState,
    context: &StatementContext,
    parts: &[Ident],
) -> Result<Option<(ResolvedTableReference, Arc<dyn TableProvider>)>> {
    let exact = ExactNames { state, context }.table(&parts.to_vec().into()).await?;
    let Ok(reference) = names::table_reference(state, &exact) else {
        return Ok(None);
    };
    let Ok(schema) = state.schema_for_ref(reference.clone()) else { return Ok(None) };
    let name = names::resolve(state, reference);
    let table = IcebergTable::as_seen_by(context, schema.table(&name.table).await?).await?;
    Ok(table.map(|table| (name, table)))
}

/// Rewrites the table names in a syntax tree to their [`SelectedNames`].
pub(super) struct RenameSelected<'a> {
    pub(super) selected: &'a SelectedNames,
    pub(super) versions: &'a HashMap<Span, Version>,
}

impl RenameSelected<'_> {
    fn new_name(&self, name: &ObjectName) -> Option<&ObjectName> {
        if self.selected.is_empty() {
            return None;
        }
        self.selected.get(&TableMention::of(name, |end| self.versions.contains_key(end)))
    }
}

impl VisitorMut for &RenameSelected<'_> {
    type Break = DataFusionError;

    /// Aliases a renamed table with the last part of its old name, so qualified columns resolve.
    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::Table { name, alias: alias @ None, .. } = factor
            && self.new_name(name).is_some()
            && let Some(name) = name.0.last().and_then(|part| part.as_ident()).cloned()
        {
            *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        Flow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        if let Some(new) = self.new_name(name) {
            *name = new.clone();
        }
        Flow::Continue(())
    }
}
