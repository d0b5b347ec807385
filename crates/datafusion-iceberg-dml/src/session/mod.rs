//! What a session keeps between its statements, and what one statement keeps while it runs.
//!
//! There are two objects. [`Session`] lives in the host's `SessionConfig`. [`StatementContext`] is
//! made for each statement and passed to whatever needs it. It is looked up only where DataFusion
//! calls us: in the planner, and in a table's scan.

mod activity;
mod bindings;
mod catalogs;
mod idempotency;
pub(crate) mod key_cache;
mod options;
mod report;
mod reruns;
mod scans;
mod statement;
mod transaction;

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

pub(crate) use activity::Activity;
pub use activity::SessionStatus;
use async_trait::async_trait;
pub use bindings::Bindings;
pub(crate) use bindings::Piece;
pub(crate) use catalogs::RegisteredCatalog;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use idempotency::BatchSteps;
pub(crate) use idempotency::{Batch, Fingerprint};
use key_cache::KeyCache;
pub(crate) use options::{IcebergOptions, SqlDialect, commit_time, time_zone};
pub use report::WriteReport;
pub(crate) use reruns::Reruns;
use scans::PlainStatements;
pub(crate) use statement::{RunId, StatementContext};
pub(crate) use transaction::{Level, Modes, OpenTransaction};

use crate::source::CatalogStores;

/// All that this crate adds to a `SessionContext`, apart from the `iceberg.*` settings.
///
/// It is replaced, never changed in place. A statement therefore keeps the transaction that was
/// open when it was planned, and BEGIN or COMMIT in a context made from another's state does not
/// replace the other's session.
#[derive(Clone, Debug, Default)]
pub(crate) struct Session {
    /// The Iceberg catalogs, by name. They are kept here because the host's catalog list may wrap
    /// its providers, which prevents a downcast.
    pub(crate) catalogs: HashMap<String, Arc<RegisteredCatalog>>,
    pub(crate) transaction: Option<Arc<OpenTransaction>>,
    pub(crate) distributor: Option<Arc<dyn Distributor>>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) key_cache: Arc<KeyCache>,
    /// The object stores for statements whose current catalog is not an Iceberg catalog.
    other_stores: Arc<CatalogStores>,
    batch_steps: Arc<BatchSteps>,
    plain_statements: Arc<PlainStatements>,
}

impl Session {
    pub(crate) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    /// Replaces the session object of `host` by a changed copy, under the host's lock.
    pub(crate) fn update<T>(host: &SessionContext, change: impl FnOnce(&mut Self) -> T) -> T {
        let state = host.state_ref();
        let mut state = state.write();
        let config = state.config_mut();
        let mut session = Self::of(config).as_ref().clone();
        let result = change(&mut session);
        config.set_extension(Arc::new(session));
        if config.options().extensions.get::<IcebergOptions>().is_none() {
            let defaults = IcebergOptions::of(config.options()).clone();
            config.options_mut().extensions.insert(defaults);
        }
        result
    }

    /// A copy for one statement, whose activity counts both for it and for this session.
    pub(crate) fn with_own_activity(&self) -> Self {
        Self { activity: Arc::new(Activity::within(&self.activity)), ..self.clone() }
    }

    /// The session's default catalog, if it is an Iceberg catalog.
    fn current_catalog(&self, options: &ConfigOptions) -> Option<&Arc<RegisteredCatalog>> {
        self.catalogs.get(&options.catalog.default_catalog)
    }

    /// The object stores through which a statement reaches plain files.
    pub(crate) fn stores(&self, options: &ConfigOptions) -> &Arc<CatalogStores> {
        self.current_catalog(options).map_or(&self.other_stores, |catalog| &catalog.stores)
    }
}

/// The planner's hook for running on a cluster. The rest of the crate knows only this trait.
#[async_trait]
pub(crate) trait Distributor: Debug + Send + Sync {
    /// Turns off the optimizations that need operators to share memory.
    fn restrict(&self, options: &mut ConfigOptions);

    /// If other settings would let more of `plan` run on the cluster, the state to plan it again
    /// with.
    fn better_state(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        state: &SessionState,
    ) -> Result<Option<SessionState>>;

    /// Replaces the stages of a query, or the writing of files, by operators that run them on the
    /// cluster.
    async fn distribute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>>;
}
