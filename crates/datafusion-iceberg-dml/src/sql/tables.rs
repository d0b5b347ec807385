//! Loads the tables and files that a statement names.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{ResolvedTableReference, Result, TableReference};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::ObjectName;

use super::files::{self, Files};
use super::selectors::Selected;
use super::usage::Usages;
use super::{hints, names, syntax};
use crate::provider::IcebergTable;
use crate::text::{TextFile, TextTable};

#[derive(Default)]
pub(super) struct Tables {
    pub(super) loaded: HashMap<ResolvedTableReference, Arc<dyn TableProvider>>,
    /// What to add to the error about a table that was not found.
    pub(super) hints: HashMap<ResolvedTableReference, String>,
}

impl Tables {
    pub(super) async fn load(
        state: &SessionState,
        statement: &mut Statement,
        selected: &[Option<Selected>],
    ) -> Result<Self> {
        let (mut this, mut texts) = (Self::default(), Vec::new());
        for reference in state.resolve_table_references(statement)? {
            let name = names::resolve(state, reference.clone());
            let table = match selected.iter().flatten().find(|selected| selected.name == name) {
                Some(selected) => Arc::clone(&selected.provider),
                None if files::is_source(state, &reference) => {
                    match files::open(state, &name.table).await? {
                        Files::Typed(table) => table,
                        Files::Text(files) => {
                            texts.push((name, files));
                            continue;
                        }
                    }
                }
                None if let Some(table) = registered(state, reference).await? => table,
                None => {
                    if !state.table_functions().contains_key(name.table.as_ref()) {
                        this.hints.insert(name.clone(), hints::near_table(state, &name).await);
                    }
                    continue;
                }
            };
            this.loaded.insert(name, table);
        }
        if !texts.is_empty() {
            this.add_texts(state, statement, texts).await?;
        }
        Ok(this)
    }

    /// Last, since their types follow from those of the others.
    async fn add_texts(
        &mut self,
        state: &SessionState,
        statement: &mut Statement,
        texts: Vec<(ResolvedTableReference, Vec<TextFile>)>,
    ) -> Result<()> {
        let typed = self.loaded.clone();
        let schema_of = |name: &ObjectName| {
            let name = names::resolve(state, names::table_reference(state, name).ok()?);
            typed.get(&name).map(|table| table.schema())
        };
        let mut usages = Usages::new(&schema_of);
        syntax::visit(statement, &mut usages)?;
        for (name, files) in texts {
            let usage = |nth, column: &str| usages.of(&name.table, nth, column);
            let table = TextTable::open(state, &name.table, files, usage).await?;
            self.loaded.insert(name, Arc::new(table));
        }
        Ok(())
    }
}

async fn registered(
    state: &SessionState,
    name: TableReference,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let Ok(schema) = state.schema_for_ref(name.clone()) else { return Ok(None) };
    // DataFusion falls back on a directory that happens to have the name.
    let is_registered = |table: &Arc<dyn TableProvider>| {
        !files::are_tables(state) || !table.is::<ListingTable>() || schema.table_exist(name.table())
    };
    IcebergTable::as_seen_by(state, schema.table(name.table()).await?.filter(is_registered)).await
}
