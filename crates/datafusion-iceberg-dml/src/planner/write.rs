//! Plans one write, and plans it anew after a conflict.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use iceberg_txn::Transaction;

use super::WritePlanner;
use super::source::{Files, files_if_repeatable, refuse_empty_files};
use crate::logical::WriteNode;
use crate::physical::{IcebergCommitExec, Recording, Replan, plan_insert, plan_merge};
use crate::rerun::Reruns;
use crate::session::StatementReads;

#[derive(Debug)]
struct Statement {
    planner: WritePlanner,
    node: WriteNode,
    state: SessionState,
    again: Again,
}

/// Where the source's rows come from the next time.
#[derive(Debug)]
enum Again {
    /// It must find these files.
    Evaluate(Files),
    Replay(Arc<Recording>),
    Never(&'static str),
}

impl WritePlanner {
    pub(super) async fn lower(
        &self,
        node: &WriteNode,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let target = &node.write.target;
        // Pinned first and held, so that scans of it in the source see the same snapshot.
        let pinned = target.pin(state).await?;
        let transaction = target.begin(state, &pinned).await?;
        let reads = StatementReads::of(state);
        let mut source = self.source(node, state).await?;
        if Reruns::allowed(state.config()) == 0 {
            return Ok(Arc::new(operators(node, state, transaction, source).await?));
        }
        let again = match node.source.as_ref().zip(source.as_mut()) {
            None => Again::Evaluate(Files::new()),
            Some((logical, plan)) => match files_if_repeatable(logical, plan)? {
                Some(files) => Again::Evaluate(files),
                None if !reads.of_table(&pinned).is_empty() => {
                    Again::Never("its source reads the table, and rows that come only once")
                }
                // It has no true conflicts to be worth a copy of every row.
                None if node.write.merge.is_none() => Again::Never("its rows come only once"),
                None => {
                    let recording;
                    (recording, *plan) = Recording::of(Arc::clone(plan), &state.task_ctx());
                    Again::Replay(recording)
                }
            },
        };
        let statement =
            Statement { planner: self.clone(), node: node.clone(), state: state.clone(), again };
        let write = operators(node, state, transaction, source).await?;
        Ok(Arc::new(write.with_reruns(Arc::new(statement))))
    }

    async fn source(
        &self,
        node: &WriteNode,
        state: &SessionState,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(source) = &node.source {
            refuse_empty_files(source, state).await?;
        }
        match &node.source {
            // People sort an INSERT to cluster its files, and dealing out batches would undo that.
            Some(source) if node.write.merge.is_none() && is_sorted(source) => {
                let mut state = state.clone();
                state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
                self.query(source, &state).await.map(Some)
            }
            Some(source) => self.query(source, state).await.map(Some),
            None => Ok(None),
        }
    }
}

#[async_trait]
impl Replan for Statement {
    async fn replan(&self) -> Result<IcebergCommitExec> {
        let (node, mut state) = (&self.node, self.state.clone());
        // So that no table is pinned at the version that lost.
        state.mark_start_execution();
        let pinned = node.write.target.pin(&state).await?;
        let transaction = node.write.target.begin(&state, &pinned).await?;
        let _reads = StatementReads::of(&state);
        let source = match &self.again {
            Again::Never(reason) => return exec_err!("{reason}"),
            Again::Replay(recording) => Some(recording.replay()?),
            Again::Evaluate(files) => {
                let source = self.planner.source(node, &state).await?;
                if let Some((logical, plan)) = node.source.as_ref().zip(source.as_ref())
                    && files_if_repeatable(logical, plan)?.as_ref() != Some(files)
                {
                    return exec_err!("the files of its source have changed");
                }
                source
            }
        };
        operators(node, &state, transaction, source).await
    }
}

async fn operators(
    node: &WriteNode,
    state: &SessionState,
    transaction: Transaction,
    source: Option<Arc<dyn ExecutionPlan>>,
) -> Result<IcebergCommitExec> {
    match (&node.write.merge, source) {
        (Some(merge), source) => plan_merge(state, transaction, merge, source),
        (None, Some(source)) => plan_insert(state, transaction, source, &node.write.replaces).await,
        (None, None) => internal_err!("an INSERT has no source"),
    }
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(select) => is_sorted(&select.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}
