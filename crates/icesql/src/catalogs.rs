//! Collects catalog settings from PyIceberg's configuration and the command line, and registers the
//! catalogs.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::exec_err;
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::IcebergSession;
use datafusion_iceberg_dml::iceberg_txn::open_catalog;

use crate::{Result, Setup, pyiceberg};

const BUILT_IN: &str = "local";
const DEFAULT_WAREHOUSE: &str = "warehouse";

/// Opens and registers the catalogs. `given` holds the catalog name, key and value of each
/// `--conf catalog.*` setting.
pub(crate) async fn register(
    context: &SessionContext,
    setup: &Setup,
    given: &[[&str; 3]],
) -> Result<()> {
    let mut catalogs = pyiceberg::catalogs()?;
    let mut wanted = BTreeSet::from([setup.catalog.as_str()]);
    if let Some(directory) = &setup.warehouse {
        let local = catalogs.entry(BUILT_IN.into()).or_default();
        local.retain(|key, _| !matches!(key.as_str(), "type" | "uri" | "py-catalog-impl"));
        local.insert("warehouse".into(), directory.clone());
        wanted.insert(BUILT_IN);
    }
    for [name, key, value] in given.iter().copied() {
        catalogs.entry(name.into()).or_default().insert(key.into(), value.into());
        wanted.insert(name);
    }
    // Open the built-in catalog only if it is asked for or already exists, so that a session in
    // another catalog creates no warehouse directory.
    if wanted.contains(BUILT_IN) || Path::new(DEFAULT_WAREHOUSE).join("catalog.db").exists() {
        let local = catalogs.entry(BUILT_IN.into()).or_default();
        if !local.contains_key("uri") {
            local.entry("warehouse".into()).or_insert(DEFAULT_WAREHOUSE.into());
        }
    }
    if !catalogs.contains_key(&setup.catalog) {
        let name = &setup.catalog;
        return Err(format!("catalog {name} not found: set --conf catalog.{name}.uri=URI").into());
    }
    for (name, properties) in catalogs {
        match open_catalog(&name, properties).await {
            Ok(catalog) => context.register_iceberg(&name, catalog).await?,
            Err(error) if wanted.contains(name.as_str()) => return Err(error.into()),
            Err(error) => {
                drop(context.register_catalog(name, Arc::new(Unusable(error.to_string()))))
            }
        }
    }
    Ok(())
}

/// Stands in for a catalog in PyIceberg's configuration that could not be opened. The error is
/// reported only to a statement that uses it.
#[derive(Clone, Debug)]
struct Unusable(String);

impl CatalogProvider for Unusable {
    fn schema_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn schema(&self, _: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(self.clone()))
    }
}

#[async_trait]
impl SchemaProvider for Unusable {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async fn table(&self, _: &str) -> datafusion::common::Result<Option<Arc<dyn TableProvider>>> {
        exec_err!("{}", self.0)
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }
}
