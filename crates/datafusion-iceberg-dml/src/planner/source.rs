//! Checks the files of a write's source, and tells whether it can be evaluated again.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use crate::provider::{IcebergTable, MetadataProvider};
use crate::text::{TextTable, check_has_bytes};

/// The path, size and time of each.
pub(super) type Files = BTreeSet<(String, u64, Option<i64>)>;

/// The plain files that the source reads. `None` if it reads anything that we do not know.
pub(super) fn files_if_repeatable(
    logical: &LogicalPlan,
    physical: &Arc<dyn ExecutionPlan>,
) -> Result<Option<Files>> {
    let mut is_repeatable = true;
    logical.apply_with_subqueries(|plan| {
        is_repeatable &= match plan {
            LogicalPlan::TableScan(scan) => {
                source_as_provider(&scan.source).is_ok_and(|table| is_stored(table.as_ref()))
            }
            other => !matches!(other, LogicalPlan::Extension(_)),
        };
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut files = Files::new();
    physical.apply(|plan| {
        let scan = plan.downcast_ref::<DataSourceExec>();
        let scan = scan.and_then(|scan| scan.data_source().downcast_ref::<FileScanConfig>());
        for file in scan.iter().flat_map(|scan| &scan.file_groups).flat_map(|group| group.iter()) {
            let file = &file.object_meta;
            // A pipe has no size.
            is_repeatable &= file.size > 0;
            files.insert((
                file.location.to_string(),
                file.size,
                file.last_modified.timestamp_nanos_opt(),
            ));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_repeatable.then_some(files))
}

/// DataFusion skips a zero-byte file, as if it had no rows.
pub(super) async fn refuse_empty_files(source: &LogicalPlan, state: &SessionState) -> Result<()> {
    let mut locations = Vec::new();
    source.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan
            && let Ok(table) = source_as_provider(&scan.source)
            && let Some(files) = table.downcast_ref::<ListingTable>()
        {
            let extension = &files.options().file_extension;
            locations.extend(files.table_paths().iter().map(|it| (it.clone(), extension.clone())));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    for (url, extension) in locations {
        let store = state.runtime_env().object_store(&url)?;
        let mut files = url.list_all_files(state, &store, &extension).await?;
        while let Some(file) = files.try_next().await? {
            check_has_bytes(state, &file)?;
        }
    }
    Ok(())
}

fn is_stored(table: &dyn TableProvider) -> bool {
    table.is::<IcebergTable>()
        || table.is::<MetadataProvider>()
        || table.is::<ListingTable>()
        || table.is::<TextTable>()
        || table.is::<MemTable>()
        || table.is::<GenerateSeriesTable>()
        || table.is::<CteWorkTable>()
}
