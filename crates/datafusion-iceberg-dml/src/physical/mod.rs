//! The operators.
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
//! The operators of one write share its state, so a plan runs once.

#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod commit;
mod compact;
mod file_scan;
mod join;
mod lower;
mod memory;
mod merge_rows;
mod positions;
mod recording;
mod rows;
mod scan;
mod settings;
mod store;
mod target;
mod tasks;
mod write;

use std::sync::Arc;

pub(crate) use commit::{IcebergCommitExec, Replan};
pub(crate) use compact::{Compactor, Strategy};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::{DisplayFormatType, Partitioning, PlanProperties};
pub(crate) use lower::{plan_insert, plan_merge};
pub(crate) use recording::Recording;
pub(crate) use scan::IcebergScanExec;
pub(crate) use settings::check_settings;

fn properties(schema: SchemaRef, partitions: usize, emission: EmissionType) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        emission,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// What stands between two settings of an operator in EXPLAIN.
fn separator(format: DisplayFormatType) -> &'static str {
    if format == DisplayFormatType::TreeRender { "\n" } else { ", " }
}
