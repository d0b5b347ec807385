//! Loads the tables and files that a statement names.
//!
//! DataFusion's SQL planner is synchronous, so every provider is loaded before planning starts. A
//! missing table is normally reported only when the planner asks for it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{
    DataFusionError, ResolvedTableReference, Result, TableReference, plan_datafusion_err, plan_err,
};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{ObjectName, Statement};
use datafusion::sql::sqlparser::tokenizer::Span;
use iceberg_txn::{ErrorKind, Version};

use super::mentions::{mentions, target_of};
use super::selectors::{SelectedNames, bound, select};
use super::{ExactNames, names};
use crate::catalog::IcebergTable;
use crate::command::ignoring;
use crate::error::{near, table_not_found, unsupported};
use crate::session::{RegisteredCatalog, StatementContext};
use crate::source::files::{self, FileSource, Opener};
use crate::source::text::{TextTable, Uses, reads_text};
use crate::sql::parse::{TableMention, Tree};

#[derive(Default)]
pub(in crate::sql) struct Tables {
    loaded: HashMap<ResolvedTableReference, Arc<dyn TableProvider>>,
    /// For each table that was not found, a suggestion of a similar name to append to the error.
    hints: HashMap<ResolvedTableReference, String>,
}

impl Tables {
    pub(super) async fn load(
        state: &SessionState,
        context: &StatementContext,
        tree: &mut Tree,
        versions: &HashMap<Span, Version>,
        sample_size: u64,
    ) -> Result<(Self, SelectedNames)> {
        let (mut this, mut selected) = (Self::default(), SelectedNames::new());
        let (mut references, mut at_hand) = (BTreeSet::new(), HashMap::new());
        let called = tree.files.iter().map(|(name, files)| {
            (names::resolve(state, TableReference::bare(name.as_str())), files.clone())
        });
        let mut sources = Vec::from_iter(called);
        for table in &tree.names.tables {
            let version = table.version.and_then(|place| versions.get(&place));
            if let Some(selection) = bound(state, context, &table.name) {
                if version.is_some() {
                    return plan_err!(
                        "{} is not an Iceberg table, so it takes no AS OF",
                        table.name
                    );
                }
                selected.insert(table.clone(), selection.quoted_name());
                this.loaded.insert(selection.name, selection.provider);
                continue;
            }
            if version.is_none()
                && let Some(source) = with_format(state, context, &table.name).await?
            {
                sources.push((
                    names::resolve(state, names::table_reference(state, &table.name)?),
                    source,
                ));
                continue;
            }
            if let Some(selection) = select(state, context, &table.name, version).await? {
                selected.insert(table.clone(), selection.quoted_name());
                this.loaded.insert(selection.name, selection.provider);
                continue;
            }
            let written = names::table_reference(state, &table.name)?;
            let is_table =
                !files::is_source(state, &written) && !tree.names.functions.contains(&table.name);
            let (exact, loaded) = if is_table {
                ExactNames { state, context }.find(&table.name).await?
            } else {
                (table.name.clone(), None)
            };
            let found = names::table_reference(state, &exact)?;
            at_hand.extend(loaded.map(|it| (names::resolve(state, found.clone()), it)));
            ExactNames { state, context }
                .check_is_current(&names::resolve(state, found.clone()))?;
            if names::resolve(state, found.clone()) == names::resolve(state, written.clone()) {
                references.insert(written);
            } else {
                selected.insert(table.clone(), exact);
                references.insert(found);
            }
        }
        let is_taken = |name: &&TableReference| {
            this.loaded.contains_key(&names::resolve(state, (*name).clone()))
        };
        if let Some(name) = references.iter().find(is_taken) {
            return unsupported(format!("a table called {name} beside the version of that name"));
        }
        if !selected.is_empty() && matches!(tree.inner(), Some(Statement::ShowColumns { .. })) {
            return unsupported("SHOW COLUMNS of a version or a metadata table");
        }
        if references.iter().any(|name| name.schema() == Some("information_schema")) {
            for catalog in context.session.catalogs.values() {
                catalog.refresh_listing().await?;
            }
        }
        if !tree.names.has_query && tree.explained_write().is_none() && selected.is_empty() {
            // DataFusion's SHOW statements read tables that they do not name.
            references.extend(state.resolve_table_references(&tree.statement)?);
        }
        files::connect_location(state, context.stores(), &tree.statement).await?;

        let mut views = Vec::new();
        for reference in references {
            let name = names::resolve(state, reference.clone());
            if files::is_source(state, &reference) {
                let path = name.table.to_string();
                sources.push((name, FileSource { path, ..FileSource::default() }));
            } else if sources.iter().any(|(known, _)| *known == name) {
                continue;
            } else if let Some(table) =
                registered(state, context, reference, at_hand.remove(&name)).await?
            {
                match files::files_of_view(table.as_ref()) {
                    Some(files) => views.push((name, files)),
                    None => drop(this.loaded.insert(name, table)),
                }
            } else if !tree
                .names
                .functions
                .iter()
                .any(|it| it.to_string().eq_ignore_ascii_case(&name.table))
            {
                this.hints.insert(name.clone(), near_table(state, context, &name).await);
            }
        }
        // Files come last, because the types of their columns depend on the target.
        if !sources.is_empty() || !views.is_empty() {
            let target = target_of(tree).and_then(|name| {
                let exact = selected.get(&TableMention::of(name, |_| false)).unwrap_or(name);
                this.get(state, names::table_reference(state, exact).ok()?).ok()
            });
            let target = target.map(|it| it.schema().fields().clone()).unwrap_or_default();
            let mentions = Arc::new(mentions(tree, target)?);
            let opener = Opener { state, stores: context.stores(), mentions, sample_size };
            for (name, source) in sources {
                this.loaded.insert(name, opener.open(&source).await?);
            }
            for (name, files) in views {
                this.loaded.insert(name, opener.reopen(files).await?);
            }
        }
        if tree.names.has_file_name {
            this.add_file_names()?;
        }
        this.add_metadata_columns(&tree.names.metadata_columns)?;
        Ok((this, selected))
    }

    fn add_file_names(&mut self) -> Result<()> {
        let mut has_files = false;
        for table in self.loaded.values_mut() {
            if let Some(named) = files::with_file_names(table.as_ref()) {
                (*table, has_files) = (named, true);
            }
        }
        if !has_files {
            return plan_err!(
                "input_file_name() needs a file in FROM, or a view USING one. An Iceberg table has \
                 the column _file"
            );
        }
        Ok(())
    }

    fn add_metadata_columns(&mut self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        for table in self.loaded.values_mut() {
            if let Some(iceberg) = table.downcast_ref::<IcebergTable>() {
                *table = Arc::new(iceberg.clone().with_metadata_columns(names)?);
            }
        }
        Ok(())
    }

    /// Replaces each text file by what `retyped` gives for it. Returns whether that changed any.
    pub(in crate::sql) fn retype(
        &mut self,
        retyped: impl Fn(&TextTable) -> Result<Option<TextTable>>,
    ) -> Result<bool> {
        let mut has_changed = false;
        for table in self.loaded.values_mut() {
            if let Some(new) = table.downcast_ref().map(&retyped).transpose()?.flatten() {
                (*table, has_changed) = (Arc::new(new), true);
            }
        }
        Ok(has_changed)
    }

    pub(in crate::sql) fn would_retype(&self, uses: &Uses) -> bool {
        let mut texts = self.loaded.values().filter_map(|it| it.downcast_ref::<TextTable>());
        texts.any(|it| !matches!(it.retyped(uses), Ok(None)))
    }

    /// Adds to the `error` of binding what a text file may have to do with it.
    pub(in crate::sql) fn explain(&self, error: DataFusionError) -> DataFusionError {
        match self.loaded.values().find_map(|it| it.downcast_ref().and_then(TextTable::advice)) {
            Some(advice) => plan_datafusion_err!("{}; {advice}", error.find_root().message()),
            None => error,
        }
    }

    pub(super) fn may_have_more_columns(&self) -> bool {
        self.loaded
            .values()
            .any(|it| it.downcast_ref().is_some_and(TextTable::may_have_more_columns))
    }

    pub(in crate::sql) fn get(
        &self,
        state: &SessionState,
        name: TableReference,
    ) -> Result<&Arc<dyn TableProvider>> {
        let name = names::resolve(state, name);
        let hint = self.hints.get(&name).map_or("", String::as_str);
        self.loaded.get(&name).ok_or_else(|| table_not_found(&name, hint))
    }

    pub(in crate::sql) fn reads_text(&self) -> bool {
        self.loaded.values().any(|table| {
            table.is::<TextTable>() || table.get_logical_plan().is_some_and(|it| reads_text(&it))
        })
    }

    pub(super) fn schemas(&self) -> impl Iterator<Item = SchemaRef> {
        self.loaded.values().map(|table| table.schema())
    }
}

/// The files that `name` means, if it has Spark's form ``format.`path` `` and is not a table's.
async fn with_format(
    state: &SessionState,
    context: &StatementContext,
    name: &ObjectName,
) -> Result<Option<FileSource>> {
    let parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident().cloned()));
    let [format, path] = &parts[..] else { return Ok(None) };
    let format = format.value.to_lowercase();
    if !files::FORMATS.contains(&format.as_str()) || path.quote_style.is_none() {
        return Ok(None);
    }
    // The session's own lookup is not used, since it would take the file for a table.
    let is_table = async || -> Result<bool> {
        let exact = ExactNames { state, context }.table(name).await?;
        if let Some(table) = names::iceberg_table(state, context, &exact)? {
            let loaded = table.catalog.inner.load_table(&table.ident).await;
            return Ok(ignoring(ErrorKind::NotFound, true, loaded)?.is_some());
        }
        let table = names::table_reference(state, &exact)?;
        Ok(state.schema_for_ref(table.clone()).is_ok_and(|it| it.table_exist(table.table())))
    };
    let is_files = path.value.contains('/') || !is_table().await?;
    let path = path.value.clone();
    Ok(is_files.then(|| FileSource { path, format: Some(format), ..FileSource::default() }))
}

async fn near_table(
    state: &SessionState,
    context: &StatementContext,
    name: &ResolvedTableReference,
) -> String {
    let catalog = state.catalog_list().catalog(&name.catalog);
    let schema = catalog.and_then(|catalog| catalog.schema(&name.schema));
    let mut known = schema.map(|schema| schema.table_names()).unwrap_or_default();
    if let Some(catalog) = context.catalog(&name.catalog)
        && let Ok(namespace) = RegisteredCatalog::namespace(&name.schema)
        && let Ok(tables) = catalog.inner.tables(&namespace).await
    {
        known.extend(tables.into_iter().map(|table| table.name));
    }
    near(&name.table, known)
}

/// The table `name` as the statement must see it. `loaded` is its latest version, if that is known.
async fn registered(
    state: &SessionState,
    context: &StatementContext,
    name: TableReference,
    loaded: Option<IcebergTable>,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if let Some(table) = loaded {
        return IcebergTable::as_seen_by(context, Some(Arc::new(table))).await;
    }
    let Ok(schema) = state.schema_for_ref(name.clone()) else { return Ok(None) };
    // With URL tables enabled, DataFusion resolves an unknown name to a directory of that name.
    // Ignore such a match.
    let is_registered = |table: &Arc<dyn TableProvider>| {
        !files::are_tables(state) || !table.is::<ListingTable>() || schema.table_exist(name.table())
    };
    IcebergTable::as_seen_by(context, schema.table(name.table()).await?.filter(is_registered)).await
}
