//! The physical operators that scan and write Iceberg tables.
//!
//! A MERGE has this plan. An UPDATE or a DELETE without a source has no join, and an INSERT feeds
//! its source straight to the write operator.
//!
//! ```text
//! IcebergCommitExec                                   validates, commits, reports
//!   ReplaceDataExec | WriteDeltaExec | AppendDataExec write files and describe them
//!     MergeRowsExec                                   picks a clause for each row; emits changes
//!       MergeJoinExec                                 spools the source, prunes the target, joins
//!         source
//!         IcebergScanExec                             file, position and the columns in use
//! ```
//!
//! [`rows`] describes the batches that pass between the operators, [`memory`] how they divide the
//! memory pool, and [`crate::threads`] where they run.
//!
//! The operators of one write share mutable state, such as the transaction and the list of target
//! files, so a physical plan can be executed only once. A rerun after a conflict plans the write
//! again.

pub(crate) mod apply;
pub(crate) mod changelog;
pub(crate) mod commit;
pub(crate) mod compact;
pub(crate) mod counters;
mod insert;
pub(crate) mod join;
mod memory;
pub(crate) mod merge_rows;
mod positions;
pub(crate) mod query_join;
pub(crate) mod row_hashes;
pub(crate) mod rows;
pub(crate) mod scan;
mod sieve;
pub(crate) mod spill;
pub(crate) mod write;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::{DisplayFormatType, Partitioning, PlanProperties};
pub(crate) use insert::{Replaces, plan_insert};

pub(crate) fn properties(
    schema: SchemaRef,
    partitions: usize,
    emission: EmissionType,
) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        emission,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// The separator between an operator's attributes in EXPLAIN.
fn separator(format: DisplayFormatType) -> &'static str {
    if format == DisplayFormatType::TreeRender { "\n" } else { ", " }
}
