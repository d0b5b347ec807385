//! Loads the tables and files that a statement names.
//!
//! DataFusion's SQL planner is synchronous, so every provider is loaded before planning starts. A
//! missing table is normally reported only when the planner asks for it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{ResolvedTableReference, Result, TableReference};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{ObjectName, Statement};
use datafusion::sql::sqlparser::tokenizer::Span;
use iceberg_txn::Version;

use super::selectors::{SelectedNames, select};
use super::usage::Usages;
use super::{ExactNames, names};
use crate::catalog::IcebergTable;
use crate::error::{near, table_not_found, unsupported};
use crate::session::{RegisteredCatalog, StatementContext};
use crate::source::files::{self, Files};
use crate::source::text::{Retyped, TextFile, TextTable, reads_text};
use crate::sql::parse::{TableMention, Tree};

#[derive(Default)]
pub(in crate::sql) struct Tables {
    loaded: HashMap<ResolvedTableReference, Arc<dyn TableProvider>>,
    /// For each table that was not found, a suggestion of a similar name to append to the error.
    hints: HashMap<ResolvedTableReference, String>,
    /// The column types that earlier rounds of binding have required of text files.
    retyped: Retyped,
}

impl Tables {
    pub(super) async fn load(
        state: &SessionState,
        context: &StatementContext,
        tree: &mut Tree,
        versions: &HashMap<Span, Version>,
    ) -> Result<(Self, SelectedNames)> {
        let (mut this, mut selected) = (Self::default(), SelectedNames::new());
        let (mut references, mut at_hand) = (BTreeSet::new(), HashMap::new());
        for table in &tree.names.tables {
            let version = table.version.and_then(|place| versions.get(&place));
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

        let mut texts = Vec::new();
        for reference in references {
            let name = names::resolve(state, reference.clone());
            if files::is_source(state, &reference) {
                match files::open(state, context.stores(), &name.table).await? {
                    Files::Typed(table) => drop(this.loaded.insert(name, table)),
                    Files::Text(files) => texts.push((name, files)),
                }
            } else if let Some(table) =
                registered(state, context, reference, at_hand.remove(&name)).await?
            {
                this.loaded.insert(name, table);
            } else if !tree
                .names
                .functions
                .iter()
                .any(|it| it.to_string().eq_ignore_ascii_case(&name.table))
            {
                this.hints.insert(name.clone(), near_table(state, context, &name).await);
            }
        }
        if !texts.is_empty() {
            this.add_texts(state, tree, &selected, versions, texts).await?;
        }
        this.add_metadata_columns(&tree.names.metadata_columns)?;
        Ok((this, selected))
    }

    /// Opens the text files. They come last, because their column types depend on the other tables.
    async fn add_texts(
        &mut self,
        state: &SessionState,
        tree: &mut Tree,
        selected: &SelectedNames,
        versions: &HashMap<Span, Version>,
        texts: Vec<(ResolvedTableReference, Vec<TextFile>)>,
    ) -> Result<()> {
        let typed = self.loaded.clone();
        let schema_of = |name: &ObjectName| {
            let mention = TableMention::of(name, |end| versions.contains_key(end));
            let name =
                names::table_reference(state, selected.get(&mention).unwrap_or(name)).ok()?;
            typed.get(&names::resolve(state, name)).map(|table| table.schema())
        };
        let mut usages = Usages::new(&schema_of);
        tree.visit(&mut [&mut usages])?;
        for (name, files) in texts {
            let usage = |nth, column: &str| usages.of(&name.table, nth, column);
            let table = TextTable::open(state, &name.table, files, usage).await?;
            self.loaded.insert(name, Arc::new(table));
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

    /// Gives the columns of text files the `wanted` types. Returns false if each of those columns
    /// has been retyped already, in which case binding again would change nothing.
    pub(in crate::sql) fn retype(&mut self, wanted: &Retyped) -> bool {
        if !self.retyped.learn(wanted) {
            return false;
        }
        for table in self.loaded.values_mut() {
            if let Some(text) = table.downcast_ref::<TextTable>() {
                *table = Arc::new(text.retyped(&self.retyped));
            }
        }
        true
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
