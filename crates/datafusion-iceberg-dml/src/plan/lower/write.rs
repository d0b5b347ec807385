//! Lowers a write to operators, and lowers it again for a rerun after a conflict.
//!
//! A rerun sees the latest version of each table. Its other input must not change: files are
//! checked, and rows that can be read only once are replayed from a recording. If neither is
//! possible, the write is not rerun.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use iceberg_txn::Transaction;

use super::IcebergPlanner;
use super::merge::plan_merge;
use super::source::{Files, files_if_repeatable};
use crate::exec::commit::{IcebergCommitExec, Replan};
use crate::exec::plan_insert;
use crate::exec::spill::Recording;
use crate::optimize::shared::scanned_tables;
use crate::plan::{Write, WriteNode};
use crate::session::{Reruns, StatementContext};
use crate::workarounds::empty_files::refuse_empty_files;

/// Everything needed to lower a write again.
#[derive(Debug)]
struct Rerun {
    planner: IcebergPlanner,
    node: WriteNode,
    state: SessionState,
    statement: StatementContext,
    source: RetrySource,
}

/// Where the source's rows come from in a rerun.
#[derive(Debug)]
enum RetrySource {
    /// The source is evaluated again, and must find the same files.
    Evaluate(Files),
    /// The rows were recorded during the first run.
    Replay(Arc<Recording>),
    /// The write cannot run again, for this reason.
    Never(&'static str),
}

impl IcebergPlanner {
    pub(super) async fn lower_write(
        &self,
        node: &WriteNode,
        state: &SessionState,
        statement: &StatementContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let target = node.write.target();
        // Pin the target first and hold the pin, so that scans of it in the source see the same
        // snapshot.
        let pinned = target.pin(statement).await?;
        let transaction = target.begin(statement, &pinned).await?;
        let mut source = self.source(node, state, statement).await?;
        if Reruns::allowed(statement) == 0 {
            return Ok(Arc::new(operators(node, state, statement, transaction, source).await?));
        }
        let retry_source = match node.source.as_ref().zip(source.as_mut()) {
            None => RetrySource::Evaluate(Files::new()),
            Some((logical, plan)) => match files_if_repeatable(logical, plan)? {
                Some(files) => RetrySource::Evaluate(files),
                None if !statement.reads_of(&pinned).is_empty() => {
                    RetrySource::Never("its source reads the table, and rows that come only once")
                }
                // An INSERT rarely conflicts, so its input is not buffered for a retry.
                None if matches!(*node.write, Write::Insert { .. }) => {
                    RetrySource::Never("its rows come only once")
                }
                None => {
                    let recording;
                    (recording, *plan) = Recording::of(Arc::clone(plan), &state.task_ctx());
                    RetrySource::Replay(recording)
                }
            },
        };
        let write = operators(node, state, statement, transaction, source).await?;
        Ok(Arc::new(write.with_reruns(Arc::new(Rerun {
            planner: self.clone(),
            node: node.clone(),
            state: state.clone(),
            statement: statement.clone(),
            source: retry_source,
        }))))
    }

    async fn source(
        &self,
        node: &WriteNode,
        state: &SessionState,
        statement: &StatementContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(source) = &node.source else { return Ok(None) };
        refuse_empty_files(&scanned_tables(source)?, state).await?;
        // Users sort an INSERT to cluster its files, which round-robin repartitioning would undo.
        if matches!(*node.write, Write::Insert { .. }) && is_sorted(source) {
            let mut state = state.clone();
            state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
            return self.query(source, &state, statement).await.map(Some);
        }
        self.query(source, state, statement).await.map(Some)
    }
}

#[async_trait]
impl Replan for Rerun {
    async fn replan(&self) -> Result<IcebergCommitExec> {
        // A new run drops the pins, so that it does not see the version that caused the conflict.
        let (node, (state, statement)) = (&self.node, self.statement.new_run(&self.state));
        let pinned = node.write.target().pin(&statement).await?;
        let transaction = node.write.target().begin(&statement, &pinned).await?;
        let source = match &self.source {
            RetrySource::Never(reason) => return exec_err!("{reason}"),
            RetrySource::Replay(recording) => Some(recording.replay()?),
            RetrySource::Evaluate(files) => {
                let source = self.planner.source(node, &state, &statement).await?;
                if let Some((logical, plan)) = node.source.as_ref().zip(source.as_ref())
                    && files_if_repeatable(logical, plan)?.as_ref() != Some(files)
                {
                    return exec_err!("the files of its source have changed");
                }
                source
            }
        };
        operators(node, &state, &statement, transaction, source).await
    }
}

async fn operators(
    node: &WriteNode,
    state: &SessionState,
    statement: &StatementContext,
    transaction: Transaction,
    source: Option<Arc<dyn ExecutionPlan>>,
) -> Result<IcebergCommitExec> {
    let write = match (node.write.as_ref(), source) {
        (Write::Merge { merge, .. }, source) => {
            plan_merge(state, statement, transaction, merge, source)?
        }
        (Write::Insert { replaces, .. }, Some(source)) => {
            plan_insert(state, statement, transaction, source, replaces).await?
        }
        (Write::Insert { .. }, None) => return internal_err!("an INSERT has no source"),
    };
    write.distributed(&state.task_ctx()).await
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(select) => is_sorted(&select.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}
