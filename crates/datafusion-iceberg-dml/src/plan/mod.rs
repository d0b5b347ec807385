//! Logical plans of writes and commands, and their lowering to operators.
//!
//! Making a plan has no effect on any table. [`builder`] makes the node of a write from typed
//! expressions, whether those come from SQL or from an application. [`lower`] turns a node into
//! operators, each time that its DataFrame is executed.

pub(crate) mod builder;
mod command;
mod execution;
mod lower;
mod merge;
mod write;

use std::sync::Arc;

pub(crate) use command::{Command, CommandNode, CommandRun};
use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
pub use execution::Execution;
use lower::IcebergPlanner;
pub(crate) use merge::{Action, Clause, JoinKey, Merge, Side};
pub(crate) use write::{Write, WriteNode};

use crate::exec::query_join::SpillJoins;
use crate::optimize;
use crate::session::{Fingerprint, Session, StatementContext};

/// Starts a statement: copies the state of `host`, and adds our planner, rules and object stores.
///
/// The host's own state and runtime are left as they are.
pub(crate) fn start_statement(
    host: &SessionContext,
    fingerprint: Option<Fingerprint>,
) -> Result<(SessionState, StatementContext)> {
    let mut state = host.state();
    let session = Session::of(state.config());
    match &session.distributor {
        Some(distributor) => distributor.restrict(state.config_mut().options_mut()),
        // The hash join spills here, and the sort-merge join can hang when memory runs short.
        None => state.config_mut().options_mut().optimizer.prefer_hash_join = true,
    }
    let (id, inner) = (state.session_id().to_owned(), Arc::clone(state.query_planner()));
    let stores = Arc::clone(session.stores(state.config_options()));
    let mut builder = SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_query_planner(Arc::new(IcebergPlanner { inner }));
    stores.install(&mut builder);
    builder = optimize::install(builder)?;
    // A cluster's executors know only DataFusion's own join.
    if session.distributor.is_none() {
        builder = builder.with_physical_optimizer_rule(Arc::new(SpillJoins));
    }
    let mut state = builder.build();
    let statement = StatementContext::new(&state, fingerprint);
    statement.install(&mut state);
    Ok((state, statement))
}
