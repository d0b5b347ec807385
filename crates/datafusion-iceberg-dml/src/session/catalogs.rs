//! An Iceberg catalog as one session knows it: its last listing, and the session's views in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ResolvedTableReference, Result};
use datafusion::logical_expr::LogicalPlan;
use iceberg::{NamespaceIdent, TableIdent};
use iceberg_txn::{Catalog, ErrorKind};
use parking_lot::Mutex;

use crate::error::External;
use crate::letter_case::is_same_name;
use crate::source::CatalogStores;

#[derive(Debug)]
pub(crate) struct RegisteredCatalog {
    pub(crate) inner: Arc<dyn Catalog>,
    /// A cache of table names by namespace, because DataFusion lists them synchronously.
    pub(crate) listing: Mutex<BTreeMap<String, BTreeSet<String>>>,
    /// Views, external tables and whatever else the session registers here, by namespace and name.
    /// The catalog stores none of them.
    pub(crate) temporary: Mutex<BTreeMap<(String, String), Arc<dyn TableProvider>>>,
    /// For each view that holds the plan of another, which has since been replaced or dropped: the
    /// name of that other.
    pub(crate) outdated: Mutex<BTreeMap<(String, String), String>>,
    pub(super) stores: Arc<CatalogStores>,
}

impl RegisteredCatalog {
    /// Where Spark's dialect keeps temporary views: apart, since one may have a table's name.
    pub(crate) const TEMPORARY_VIEWS: &str = "temporary views";

    pub(crate) fn new(inner: Arc<dyn Catalog>) -> Self {
        let stores = Arc::new(CatalogStores::new(Arc::clone(&inner)));
        let (listing, temporary, outdated) = Default::default();
        Self { inner, listing, temporary, outdated, stores }
    }

    /// Removes a view or another temporary table, and notes the views that read it.
    pub(crate) fn remove_temporary(
        &self,
        key: &(String, String),
    ) -> Option<Arc<dyn TableProvider>> {
        let (mut temporary, mut outdated) = (self.temporary.lock(), self.outdated.lock());
        let removed = temporary.remove(key)?;
        outdated.remove(key);
        // DataFusion puts a view's plan in place of its scan, under an alias of the view's name.
        // A view of files stays a scan.
        let find = |plan: &LogicalPlan| {
            Ok(match plan {
                LogicalPlan::SubqueryAlias(it) if is_same_name(it.alias.table(), &key.1) => {
                    TreeNodeRecursion::Stop
                }
                LogicalPlan::TableScan(it)
                    if it.table_name.schema() == Some(&key.0) && it.table_name.table() == key.1 =>
                {
                    TreeNodeRecursion::Stop
                }
                _ => TreeNodeRecursion::Continue,
            })
        };
        for (reader, view) in temporary.iter() {
            let found = view.get_logical_plan().map(|plan| plan.apply_with_subqueries(find));
            if matches!(found, Some(Ok(TreeNodeRecursion::Stop))) {
                outdated.insert(reader.clone(), key.1.clone());
            }
        }
        Some(removed)
    }

    pub(crate) fn namespace(name: &str) -> Result<NamespaceIdent> {
        NamespaceIdent::from_strs(name.split('.')).external()
    }

    pub(crate) fn ident(name: &ResolvedTableReference) -> Result<TableIdent> {
        Ok(TableIdent::new(Self::namespace(&name.schema)?, name.table.to_string()))
    }

    pub(crate) async fn refresh_listing(&self) -> Result<()> {
        let mut listing = BTreeMap::new();
        for namespace in self.inner.namespaces().await.external()? {
            let tables = match self.inner.tables(&namespace).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                tables => tables.external()?,
            };
            listing
                .insert(namespace.join("."), tables.into_iter().map(|table| table.name).collect());
        }
        *self.listing.lock() = listing;
        Ok(())
    }

    pub(crate) fn note_namespace(&self, namespace: &NamespaceIdent, exists: bool) {
        let (mut listing, name) = (self.listing.lock(), namespace.join("."));
        if exists {
            listing.entry(name).or_default();
        } else {
            listing.remove(&name);
        }
    }

    pub(crate) fn note_table(&self, ident: &TableIdent, exists: bool) {
        let mut listing = self.listing.lock();
        let tables = listing.entry(ident.namespace.join(".")).or_default();
        if exists {
            tables.insert(ident.name.clone());
        } else {
            tables.remove(&ident.name);
        }
    }

    pub(crate) fn temporary_names(&self, namespace: &str) -> Vec<String> {
        let temporary = self.temporary.lock();
        temporary
            .keys()
            .filter(|(within, _)| within == namespace)
            .map(|(_, name)| name.clone())
            .collect()
    }
}
