//! Keeps the sort-merge join, which `prefer_hash_join = false` chooses on a cluster, to what it gets
//! right.
//!
//! It does not evaluate a condition that has no column, and takes no nested key. A projection that
//! moves below it leaves its condition reading the wrong columns.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/pull/24415>
//! - <https://github.com/apache/datafusion/pull/24593>

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};

use crate::fence::FenceExec;

pub(super) fn mend(node: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let Some(join) = node.downcast_ref::<SortMergeJoinExec>() else { return Ok(node) };
    let schema = join.left().schema();
    let has_nested_key =
        join.on().iter().any(|(key, _)| key.data_type(&schema).is_ok_and(|of| of.is_nested()));
    if has_nested_key || join.filter().as_ref().is_some_and(|it| it.column_indices().is_empty()) {
        return Ok(Arc::new(HashJoinExec::try_new(
            Arc::clone(join.left()),
            Arc::clone(join.right()),
            join.on().to_vec(),
            join.filter().clone(),
            &join.join_type(),
            None,
            PartitionMode::Partitioned,
            join.null_equality(),
            false,
        )?));
    }
    Ok(if join.filter().is_some() { FenceExec::forgetting(node) } else { node })
}
