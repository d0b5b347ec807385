//! Runs the operators on a cluster, whose scheduler and shuffles are someone else's.
//!
//! A query sends the parts of its plan that [can travel](split). A write is up to two jobs: one
//! spools the source, and one writes files. The client plans both, and commits.
//!
//! ```text
//! WriteChanges          each file's changes, and each small partition's inserts, in one task
//!   shuffle
//!     Join              MergeJoinExec and MergeRowsExec
//!       shuffle by key
//!         RouteSource
//!           Unspool
//!       shuffle by key
//!         RouteTarget   reads its share of the files
//! ```
//!
//! A write of one task, or without a source, is a single stage: `Whole`.

mod codec;
mod compaction;
mod driver;
mod fidelity;
mod functions;
mod leaves;
mod listing;
mod query;
mod recipe;
mod routes;
mod split;
mod spool;
mod stage;
mod task;
mod wire;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
pub use codec::Codec;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
pub(crate) use split::{distribute, without_broadcasts};

/// Runs jobs. It may run a task more than once, but returns the output of one attempt only.
#[async_trait]
pub trait Cluster: Debug + Send + Sync {
    /// Runs a plan in `datafusion-proto`'s form, and returns a stream for each of its partitions.
    ///
    /// Dropping the future cancels the job.
    async fn run(
        &self,
        encoded: Vec<u8>,
        plan: &dyn ExecutionPlan,
        config: &SessionConfig,
    ) -> Result<Vec<SendableRecordBatchStream>>;
}

#[derive(Debug)]
pub(super) struct Attached {
    cluster: Arc<dyn Cluster>,
}

impl Attached {
    pub(super) fn of(config: &SessionConfig) -> Option<Arc<Self>> {
        config.get_extension()
    }
}

/// From now on, the session's statements run on `cluster`.
pub fn attach(context: &SessionContext, cluster: Arc<dyn Cluster>) {
    let attached = Arc::new(Attached { cluster });
    context.state_ref().write().config_mut().set_extension(attached);
}

pub(crate) fn is_attached(config: &SessionConfig) -> bool {
    Attached::of(config).is_some()
}

/// Turns off what needs operators to share memory.
pub(crate) fn restricted(mut state: SessionState) -> SessionState {
    if is_attached(state.config()) {
        let optimizer = &mut state.config_mut().options_mut().optimizer;
        optimizer.enable_round_robin_repartition = false;
        optimizer.enable_dynamic_filter_pushdown = false;
        optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        optimizer.enable_join_dynamic_filter_pushdown = false;
        optimizer.enable_topk_dynamic_filter_pushdown = false;
    }
    state
}
