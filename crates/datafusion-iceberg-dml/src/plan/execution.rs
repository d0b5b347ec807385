//! One statement's own progress and outcome, for a program that shares a session among threads.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use parking_lot::Mutex;

use super::{CommandNode, WriteNode};
use crate::session::{Session, SessionStatus, StatementContext, WriteReport};

/// Runs a planned statement, and counts what it does apart from the session's other statements.
///
/// Every run of a query reads the same version of each Iceberg table.
#[derive(Debug)]
pub struct Execution {
    statement: DataFrame,
    session: Arc<Session>,
    prepared: Mutex<Option<Arc<dyn ExecutionPlan>>>,
}

impl Execution {
    /// Takes a statement from [`iceberg_plan`](crate::IcebergSession::iceberg_plan) or its like.
    /// Nothing runs yet.
    pub fn new(statement: DataFrame) -> Self {
        let (mut state, plan) = statement.into_parts();
        let session = Arc::new(Session::of(state.config()).with_own_activity());
        state.config_mut().set_extension(Arc::clone(&session));
        if is_query(&plan) {
            StatementContext::of(&state).keeping_pins().install(&mut state);
        }
        Self { statement: DataFrame::new(state, plan), session, prepared: Mutex::default() }
    }

    /// Whether the statement only reads, so that nothing is lost if it never runs.
    pub fn is_query(&self) -> bool {
        is_query(self.statement.logical_plan())
    }

    /// Whether the statement is an INSERT, MERGE, UPDATE or DELETE on an Iceberg table.
    pub fn is_write(&self) -> bool {
        WriteNode::of(self.statement.logical_plan()).is_some()
    }

    /// The first words of the statement, such as `COMMIT`, if it is one of this crate's commands.
    pub fn command(&self) -> Option<&str> {
        CommandNode::of(self.statement.logical_plan()).map(|node| node.command.name())
    }

    /// The columns of the result.
    pub fn schema(&self) -> &SchemaRef {
        self.statement.schema().inner()
    }

    /// Plans the operators of the next run now. That fixes the versions that a query reads.
    pub async fn prepare(&self) -> Result<()> {
        let plan = self.statement.clone().create_physical_plan().await?;
        *self.prepared.lock() = Some(plan);
        Ok(())
    }

    /// Starts a run. Dropping the stream cancels it, unless it has begun to commit.
    pub async fn start(&self) -> Result<SendableRecordBatchStream> {
        let prepared = self.prepared.lock().take();
        match prepared {
            Some(plan) => execute_stream(plan, Arc::new(self.statement.task_ctx())),
            None => self.statement.clone().execute_stream().await,
        }
    }

    /// Like [`iceberg_status`](crate::IcebergSession::iceberg_status), for this statement alone.
    pub async fn status(&self) -> SessionStatus {
        self.session.status().await
    }

    /// What the statement did, once it has written rows to an Iceberg table.
    pub fn report(&self) -> Option<WriteReport> {
        self.session.activity.last_write()
    }

    /// Like [`iceberg_wait`](crate::IcebergSession::iceberg_wait), for this statement alone.
    pub async fn wait(&self) {
        self.session.activity.wait().await;
    }
}

fn is_query(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Analyze, Copy, Ddl, Dml, Statement};
    let has_effect = |node: &LogicalPlan| {
        let is_ours = WriteNode::of(node).is_some() || CommandNode::of(node).is_some();
        Ok(is_ours || matches!(node, Analyze(_) | Copy(_) | Ddl(_) | Dml(_) | Statement(_)))
    };
    matches!(plan.exists(has_effect), Ok(false))
}
