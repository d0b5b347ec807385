//! Runs the statements of `datafusion-iceberg-dml` on a Ballista cluster.
//!
//! All of it needs the cargo feature `ballista`. The cluster is an `icesql-scheduler` and any number
//! of `icesql-executor`s, which the feature `programs` builds.
#![cfg(feature = "ballista")]

mod codec;
mod errors;
mod job;
mod outputs;
mod scheduler;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use scheduler::Scheduler;

/// Makes the session's `iceberg_sql` and `iceberg_upsert` run on the cluster at `df://HOST:PORT`.
///
/// It raises `target_partitions`, the most tasks of one stage, to the cluster's number of slots.
///
/// ```no_run
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_iceberg_dml::IcebergSession;
/// # async fn run(context: SessionContext) -> datafusion::common::Result<()> {
/// iceberg_dml_ballista::connect(&context, "df://localhost:50050").await?;
/// context.iceberg_sql("DELETE FROM lake.default.events WHERE day < '2020-01-01'").await?.show().await
/// # }
/// ```
pub async fn connect(context: &SessionContext, url: &str) -> Result<()> {
    let scheduler = Scheduler::at(url)?;
    scheduler.client().await?;
    if let Some(slots) = scheduler.slots().await {
        let state = context.state_ref();
        let mut state = state.write();
        let execution = &mut state.config_mut().options_mut().execution;
        execution.target_partitions = execution.target_partitions.max(slots);
    }
    datafusion_iceberg_dml::cluster::attach(context, Arc::new(scheduler));
    Ok(())
}

/// The codec that a scheduler and its executors need, for those who build their own.
pub fn physical_codec() -> Arc<dyn PhysicalExtensionCodec> {
    Arc::new(codec::Both::default())
}
