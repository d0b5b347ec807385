//! Finds tables and namespaces in any letter case, in Spark's dialect.
//!
//! A name is replaced by its exact spelling, in quotes. One that is not found keeps the case in
//! which it is written, and so a new table does.

use std::sync::Arc;

use datafusion::common::{ResolvedTableReference, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use iceberg::TableIdent;
use iceberg_txn::ErrorKind;

use crate::catalog::IcebergTable;
use crate::command::ignoring;
use crate::error::External;
use crate::letter_case::is_same_name;
use crate::session::{RegisteredCatalog, SqlDialect, StatementContext};

pub(in crate::sql) struct ExactNames<'a> {
    pub(in crate::sql) state: &'a SessionState,
    pub(in crate::sql) context: &'a StatementContext,
}

impl ExactNames<'_> {
    /// The parts of `name`, unless it is a file's or the dialect matches names exactly.
    fn parts(&self, name: &ObjectName) -> Option<Vec<Ident>> {
        let parts = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident().cloned()));
        let is_file = parts.iter().any(|it| matches!(it.quote_style, Some('\'' | '"')));
        (SqlDialect::of(self.state.config_options()) == SqlDialect::Spark && !is_file)
            .then_some(parts)
    }

    /// The Iceberg catalog that `name`, or else the session, names.
    fn catalog(&self, name: Option<&Ident>) -> Option<(String, &Arc<RegisteredCatalog>)> {
        let current = &self.state.config_options().catalog.default_catalog;
        let mut all = self.context.session.catalogs.iter();
        let exact =
            self.context.session.catalogs.get_key_value(name.map_or(current, |it| &it.value));
        let found = exact.or_else(|| {
            all.find(|(known, _)| name.is_some_and(|it| is_same_name(known, &it.value)))
        });
        found.map(|(name, catalog)| (name.clone(), catalog))
    }

    /// Takes `[catalog.]namespace`.
    pub(in crate::sql) async fn namespace(&self, name: &ObjectName) -> Result<ObjectName> {
        let (catalog, namespace) = match self.parts(name).as_deref() {
            Some([namespace]) => (self.catalog(None), namespace.value.clone()),
            Some([catalog, namespace]) => (self.catalog(Some(catalog)), namespace.value.clone()),
            _ => return Ok(name.clone()),
        };
        let Some((catalog_name, catalog)) = catalog else { return Ok(name.clone()) };
        Ok(quoted([catalog_name, namespace_in(catalog, namespace).await?], name))
    }

    pub(in crate::sql) async fn table(&self, name: &ObjectName) -> Result<ObjectName> {
        Ok(self.find(name).await?.0)
    }

    /// Also gives the table if it had to be loaded, which saves the caller a request.
    pub(super) async fn find(
        &self,
        name: &ObjectName,
    ) -> Result<(ObjectName, Option<IcebergTable>)> {
        match self.view(name) {
            Some(view) => Ok((view, None)),
            None => self.in_namespace(name).await,
        }
    }

    /// Like [`table`](Self::table), but no temporary view hides it, as when it is to be created.
    pub(in crate::sql) async fn unhidden(&self, name: &ObjectName) -> Result<ObjectName> {
        Ok(self.in_namespace(name).await?.0)
    }

    async fn in_namespace(&self, name: &ObjectName) -> Result<(ObjectName, Option<IcebergTable>)> {
        let unchanged = || Ok((name.clone(), None));
        let Some(mut parts) = self.parts(name).filter(|it| it.len() <= 3) else {
            return unchanged();
        };
        let Some(table) = parts.pop().map(|it| it.value) else { return unchanged() };
        let written = parts.pop().map(|it| it.value);
        let Some((catalog_name, catalog)) = self.catalog(parts.first()) else { return unchanged() };
        let current = &self.state.config_options().catalog.default_schema;
        let mut namespace = written.clone().unwrap_or_else(|| current.clone());
        let ident = TableIdent::new(RegisteredCatalog::namespace(&namespace)?, table.clone());
        if catalog.listing.lock().get(&namespace).is_some_and(|it| it.contains(&table))
            || catalog.temporary_names(&namespace).contains(&table)
        {
            return Ok((quoted([catalog_name, namespace, table], name), None));
        }
        let loaded = catalog.inner.load_table(&ident).await;
        if let Some(loaded) = ignoring(ErrorKind::NotFound, true, loaded)? {
            catalog.note_table(&ident, true);
            let loaded = IcebergTable::new(Arc::clone(catalog), loaded).ok();
            return Ok((quoted([catalog_name, namespace, table], name), loaded));
        }
        if let Some(written) = written {
            namespace = namespace_in(catalog, written).await?;
        }
        let stored = catalog.inner.tables(&RegisteredCatalog::namespace(&namespace)?).await;
        let stored = ignoring(ErrorKind::NotFound, true, stored)?.into_iter().flatten();
        let known = stored.map(|it| it.name).chain(catalog.temporary_names(&namespace));
        let table = only_match(table, known)?;
        Ok((quoted([catalog_name, namespace, table], name), None))
    }

    /// The name under which to keep the temporary view `name`.
    pub(in crate::sql) fn new_view(&self, name: &ObjectName) -> Option<ObjectName> {
        let ([only], (catalog, _)) = (&self.parts(name)?[..], self.catalog(None)?) else {
            return None;
        };
        let new = [catalog, RegisteredCatalog::TEMPORARY_VIEWS.into(), only.value.clone()];
        Some(self.view(name).unwrap_or_else(|| quoted(new, name)))
    }

    /// The temporary view that `name` means. It hides a table, whichever namespace is current.
    pub(in crate::sql) fn view(&self, name: &ObjectName) -> Option<ObjectName> {
        let ([only], namespace) = (&self.parts(name)?[..], RegisteredCatalog::TEMPORARY_VIEWS)
        else {
            return None;
        };
        self.context.session.catalogs.iter().find_map(|(catalog_name, catalog)| {
            let mut views = catalog.temporary_names(namespace).into_iter();
            let view = views.find(|it| is_same_name(it, &only.value))?;
            Some(quoted([catalog_name.clone(), namespace.into(), view], name))
        })
    }

    /// Spark looks up a view's tables each time that it is read. Ours keeps those that it was made
    /// with, and so is refused once that would differ.
    pub(super) fn check_is_current(&self, name: &ResolvedTableReference) -> Result<()> {
        let is_sparks = SqlDialect::of(self.state.config_options()) == SqlDialect::Spark;
        let catalog = self.context.catalog(&name.catalog).filter(|_| is_sparks);
        let key = (name.schema.to_string(), name.table.to_string());
        match catalog.and_then(|it| it.outdated.lock().get(&key).cloned()) {
            Some(other) => plan_err!(
                "the view {0} reads {other}, which has been replaced or dropped: create {0} again",
                name.table
            ),
            None => Ok(()),
        }
    }
}

async fn namespace_in(catalog: &RegisteredCatalog, written: String) -> Result<String> {
    if catalog.listing.lock().contains_key(&written) {
        return Ok(written);
    }
    only_match(written, catalog.inner.namespaces().await.external()?.iter().map(|it| it.join(".")))
}

/// The one of `known` that is `written` but for its case, or else `written` itself.
fn only_match(written: String, known: impl Iterator<Item = String>) -> Result<String> {
    match &Vec::from_iter(known.filter(|it| is_same_name(it, &written)))[..] {
        [only] => Ok(only.clone()),
        alike if alike.is_empty() || alike.contains(&written) => Ok(written),
        alike => plan_err!("{written} is ambiguous: there are {}", alike.join(" and ")),
    }
}

/// Keeps the position of `written`, for errors.
fn quoted<const N: usize>(parts: [String; N], written: &ObjectName) -> ObjectName {
    let span = datafusion::sql::sqlparser::ast::Spanned::span(written);
    Vec::from(parts.map(|part| Ident::with_quote_and_span('`', span, part))).into()
}
