//! The catalog that a suite runs in: a new directory, or the one that `SLT_CATALOG` describes.

use std::path::Path;
use std::sync::Arc;

use datafusion_iceberg_dml::iceberg_txn::iceberg::NamespaceIdent;
use datafusion_iceberg_dml::iceberg_txn::{Catalog, Result, open_catalog};

/// Properties, as lines of `KEY=VALUE`. All that is in that catalog is dropped.
pub(crate) fn remote() -> Option<String> {
    std::env::var("SLT_CATALOG").ok()
}

/// It has only an empty namespace `default`.
pub(crate) async fn open(directory: &Path, mode: &str) -> Result<Arc<dyn Catalog>> {
    let mut lines = remote().unwrap_or(format!("warehouse={}", directory.display()));
    for command in ["merge", "update", "delete"] {
        lines += &format!("\ntable-default.write.{command}.mode={mode}");
    }
    let catalog = open_catalog("local", lines.lines().filter_map(|it| it.split_once('='))).await?;
    let (default, namespaces) =
        (NamespaceIdent::new("default".into()), catalog.namespaces().await?);
    for namespace in namespaces.iter().rev() {
        for table in catalog.tables(namespace).await? {
            catalog.drop_table(&table).await?;
        }
    }
    // A namespace may have been no more than the parent of another.
    while let Some(last) = catalog.namespaces().await?.into_iter().rfind(|it| *it != default) {
        catalog.drop_namespace(&last).await?;
    }
    if catalog.namespaces().await?.is_empty() {
        catalog.create_namespace(&default).await?;
    }
    Ok(catalog)
}
