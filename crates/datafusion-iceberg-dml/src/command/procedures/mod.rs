//! `CALL system.*`, with Spark's arguments and results, and the short forms OPTIMIZE and VACUUM.

mod arguments;
mod changelog;
mod cleanup;
mod rewrites;
mod snapshots;
mod upkeep;

use std::sync::Arc;

pub(crate) use arguments::{Arguments, millis};
use async_trait::async_trait;
pub(crate) use changelog::CREATE_CHANGELOG_VIEW;
pub(crate) use cleanup::Vacuum;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, TableReference, internal_err, not_impl_err};
use futures::future::BoxFuture;
use iceberg_txn::alter::{Alteration, SortTerm};
use iceberg_txn::{Filter, Table, Transaction};
pub(crate) use rewrites::Optimize;
pub(crate) use upkeep::keep_up;

use super::TableName;
use super::output::schema;
use crate::error::near;
use crate::plan::{Command, CommandRun};

const PROCEDURES: [&Procedure; 12] = [
    &snapshots::ROLLBACK_TO_SNAPSHOT,
    &snapshots::ROLLBACK_TO_TIMESTAMP,
    &snapshots::SET_CURRENT_SNAPSHOT,
    &snapshots::FAST_FORWARD,
    &snapshots::REGISTER_TABLE,
    &rewrites::REWRITE_DATA_FILES,
    &rewrites::REWRITE_POSITION_DELETE_FILES,
    &rewrites::REWRITE_MANIFESTS,
    &cleanup::EXPIRE_SNAPSHOTS,
    &cleanup::REMOVE_ORPHAN_FILES,
    &CREATE_CHANGELOG_VIEW,
    &ERASE,
];

/// Its condition is planned as a query, so the binder makes a command of its own for it.
pub(crate) const ERASE: Procedure = Procedure {
    name: "erase",
    parameters: &["where", "dry_run"],
    unsupported: &[],
    result: super::erase::RESULT,
    run: |_, _| Box::pin(async { internal_err!("erase was bound as a plain procedure") }),
};

/// The names of the procedures that `CALL system.` takes, as for a list of completions.
pub fn procedure_names() -> impl Iterator<Item = &'static str> {
    PROCEDURES.into_iter().map(|procedure| procedure.name)
}

type Columns = Vec<ArrayRef>;

pub(crate) struct Procedure {
    pub(crate) name: &'static str,
    /// The parameter names after `table`, in Spark's order.
    parameters: &'static [&'static str],
    /// The parameters that are refused unless their argument is NULL.
    unsupported: &'static [&'static str],
    result: &'static [(&'static str, DataType)],
    run: for<'a> fn(&'a Call, &'a CommandRun) -> BoxFuture<'a, Result<Columns>>,
}

impl Procedure {
    pub(crate) fn named(name: &str) -> Result<&'static Self> {
        match PROCEDURES.into_iter().find(|procedure| procedure.name == name) {
            Some(procedure) => Ok(procedure),
            None => {
                let hint = near(name, procedure_names());
                not_impl_err!("the procedure {name} is not supported{hint}")
            }
        }
    }
}

pub(crate) struct Call {
    pub(crate) arguments: Arguments,
    /// The resolved `table` argument. Like `where` and `sort_order` below, its text is SQL, so the
    /// binder has parsed it.
    pub(crate) table: TableName,
    pub(crate) filter: Filter,
    pub(crate) sort_order: Option<Vec<SortTerm>>,
    /// The view that the procedure creates: its name as it is reported, and where it is kept.
    pub(crate) view: Option<(String, TableReference)>,
}

#[async_trait]
impl Command for Call {
    fn name(&self) -> &str {
        "CALL"
    }

    fn schema(&self) -> SchemaRef {
        schema(self.arguments.procedure.result)
    }

    fn reruns_after_conflict(&self) -> bool {
        true
    }

    async fn run(&self, run: &CommandRun) -> Result<Columns> {
        (self.arguments.procedure.run)(self, run).await
    }
}

/// The table that a procedure works on, as it is when the procedure starts.
struct LoadedTable<'a> {
    run: &'a CommandRun,
    catalog: &'a Arc<dyn iceberg_txn::Catalog>,
    table: Table,
}

impl<'a> LoadedTable<'a> {
    async fn load(name: &'a TableName, run: &'a CommandRun) -> Result<Self> {
        Ok(Self { run, catalog: &name.catalog.inner, table: name.load().await? })
    }

    async fn begin(&self, alterations: Vec<Alteration>) -> Result<Transaction> {
        self.run.statement.begin(self.catalog, &self.table, alterations).await
    }
}
