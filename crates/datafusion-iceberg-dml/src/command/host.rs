//! DataFusion's own DDL, and SET, which change the host's session.

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use iceberg_txn::{Error, ErrorKind};

use crate::error::External;
use crate::plan::{Command, CommandRun};

/// A plan that DataFusion executes through a `SessionContext`, and not through operators.
pub(crate) struct HostStatement {
    pub(crate) host: SessionContext,
    pub(crate) plan: LogicalPlan,
}

impl HostStatement {
    /// DataFusion's own errors for these have no kind.
    fn check_view(&self) -> Result<()> {
        let exists = |name: &TableReference| self.host.table_exist(name.clone()).ok();
        let (kind, message) = match &self.plan {
            LogicalPlan::Ddl(DdlStatement::CreateView(view))
                if !view.or_replace && exists(&view.name) == Some(true) =>
            {
                (ErrorKind::AlreadyExists, format!("'{}' already exists", view.name))
            }
            LogicalPlan::Ddl(DdlStatement::DropView(view))
                if !view.if_exists && exists(&view.name) == Some(false) =>
            {
                (ErrorKind::NotFound, format!("view '{}' doesn't exist", view.name))
            }
            _ => return Ok(()),
        };
        Err(Error::new(kind, message)).external()
    }
}

#[async_trait]
impl Command for HostStatement {
    fn name(&self) -> &str {
        match &self.plan {
            LogicalPlan::Ddl(statement) => statement.name(),
            LogicalPlan::Statement(statement) => statement.name(),
            _ => "statement",
        }
    }

    fn is_allowed_in_transaction(&self) -> bool {
        true
    }

    async fn run(&self, run: &CommandRun) -> Result<Vec<ArrayRef>> {
        self.check_view()?;
        let context = match &self.plan {
            // These read files or run a query, so they need the statement's object stores and
            // rules. The table still reaches the host: the two contexts share their catalog list.
            LogicalPlan::Ddl(
                DdlStatement::CreateExternalTable(_) | DdlStatement::CreateMemoryTable(_),
            ) => SessionContext::new_with_state(run.state.clone()),
            _ => self.host.clone(),
        };
        let result = context.execute_logical_plan(self.plan.clone()).await?;
        // DataFusion returns a plan that it cannot run, such as CREATE INDEX, unchanged. Executing
        // it raises the error.
        result.collect().await.map(|_| Vec::new())
    }
}
