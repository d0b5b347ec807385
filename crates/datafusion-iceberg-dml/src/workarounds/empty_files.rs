//! DataFusion skips a zero-byte file of an external table, as if it had no rows. Such a file is what
//! a failed export leaves, so a write from it is refused.
//!
//! Upstream intends it: <https://github.com/apache/datafusion/pull/13750>

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use futures::TryStreamExt;

use crate::source::files::has_known_format;

/// `tables` are those that the source of a write scans.
pub(crate) async fn refuse_empty_files(
    tables: &[Arc<dyn TableProvider>],
    state: &SessionState,
) -> Result<()> {
    let listings = tables.iter().filter_map(|table| table.downcast_ref::<ListingTable>());
    let locations = Vec::from_iter(listings.flat_map(|files| {
        files.table_paths().iter().map(|url| (url.clone(), files.options().file_extension.clone()))
    }));
    for (url, extension) in locations {
        let store = state.runtime_env().object_store(&url)?;
        let mut files = url.list_all_files(state, &store, &extension).await?;
        while let Some(file) = files.try_next().await? {
            let (path, name) = (&file.location, file.location.filename().unwrap_or_default());
            if file.size == 0 && !name.starts_with(['.', '_']) && has_known_format(state, name) {
                return exec_err!(
                    "{path} is empty, so its rows may be missing: replace or remove it"
                );
            }
        }
    }
    Ok(())
}
