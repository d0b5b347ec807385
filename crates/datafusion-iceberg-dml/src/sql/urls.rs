//! Files in object stores, as in `USING 's3://bucket/changes/*.parquet'`.
//!
//! They are reached with the storage settings of the current catalog, unless the session has a
//! store of its own for the bucket.

use std::sync::Arc;

use datafusion::catalog::{DynamicFileCatalog, TableProvider};
use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::{
    ListingTable, ListingTableConfig, ListingTableConfigExt, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use futures::TryStreamExt;
use url::Url;

use crate::error::{External, unsupported};
use crate::provider::IcebergCatalog;

/// The bucket's URL, and the key.
fn split(location: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = location.split_once("://").filter(|(scheme, _)| *scheme != "file")?;
    let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((&location[..scheme.len() + 3 + authority.len()], key))
}

/// A session reads files by name only if it was made to.
pub(super) fn is_source(state: &SessionState, name: &TableReference) -> bool {
    name.schema().is_none()
        && split(name.table()).is_some()
        && state.catalog_list().downcast_ref::<DynamicFileCatalog>().is_some()
}

/// DataFusion expands patterns only in local paths, and takes any error for a missing table.
pub(super) async fn table(state: &SessionState, location: &str) -> Result<Arc<dyn TableProvider>> {
    let (bucket, key) = split(location).unwrap_or_default();
    let mut url = connect(state, bucket).await?;
    let fixed = key.find(['*', '?', '[']).map(|at| key[..at].rfind('/').map_or(0, |at| at + 1));
    let (prefix, pattern) = key.split_at(fixed.unwrap_or(key.len()));
    if pattern.contains('/') || pattern.contains("**") {
        return unsupported(format!("{location}: a pattern for directories"));
    }
    let pattern = fixed.map(|_| glob::Pattern::new(pattern)).transpose();
    let pattern = pattern.map_err(|error| plan_datafusion_err!("{location}: {error}"))?;
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.clear().extend(prefix.split('/'));
    }
    let url = ListingTableUrl::try_new(url, pattern)?;
    let open = async {
        let store = state.runtime_env().object_store(&url)?;
        if url.list_all_files(state, &store, "").await?.try_next().await?.is_none() {
            return plan_err!("no such file");
        }
        let config = ListingTableConfig::new(url.clone()).infer_options(state).await?;
        let config = config.infer_partitions_from_path(state).await?;
        ListingTable::try_new(config.infer_schema(state).await?)
    };
    let catalog = &state.config_options().catalog.default_catalog;
    let table = open.await.map_err(|error| {
        let cause = error.find_root().message();
        plan_datafusion_err!(
            "cannot read {location} with the settings of catalog {catalog}: {cause}"
        )
    })?;
    Ok(Arc::new(table))
}

/// For the statements in which DataFusion itself looks for the store.
pub(super) async fn connect_location(state: &SessionState, statement: &Statement) -> Result<()> {
    let location = match statement {
        Statement::CopyTo(copy) => &copy.target,
        Statement::CreateExternalTable(create) => &create.location,
        _ => return Ok(()),
    };
    match split(location) {
        Some((bucket, _)) if !bucket.contains('@') => connect(state, bucket).await.map(drop),
        _ => Ok(()),
    }
}

/// Returns the URL under which the session has the bucket's store.
async fn connect(state: &SessionState, bucket: &str) -> Result<Url> {
    let stores = &state.runtime_env().object_store_registry;
    let parse = |text: &str| Url::parse(text).ok();
    // The registry ignores what precedes an `@`, and so would mix up Azure's containers.
    let urls =
        Vec::from_iter([parse(bucket), parse(&bucket.replace('@', "."))].into_iter().flatten());
    if let Some(url) = urls.iter().find(|url| stores.get_store(url).is_ok()) {
        return Ok(url.clone());
    }
    let storage =
        match IcebergCatalog::named(state, &state.config_options().catalog.default_catalog) {
            Some(catalog) => catalog.inner.storage().await.external()?,
            None => iceberg_txn::Storage::default(),
        };
    let store = storage.object_store(bucket).external()?;
    let url = urls.last().ok_or_else(|| plan_datafusion_err!("{bucket} is no URL"))?;
    stores.register_store(url, store);
    #[cfg(feature = "cluster")]
    crate::physical::cluster::note_store(state.config(), url, bucket, storage);
    Ok(url.clone())
}
