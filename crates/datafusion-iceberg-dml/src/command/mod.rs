//! What DDL, SHOW, procedures and transaction control do when they run.
//!
//! Each is a [`Command`](crate::plan::Command) that holds resolved names and evaluated values;
//! nothing here parses SQL. A command loads its table when it runs, so a rerun after a conflict
//! sees the latest version.

pub(crate) mod alter_table;
pub(crate) mod apply;
pub(crate) mod create_table;
pub(crate) mod describe;
pub(crate) mod erase;
pub(crate) mod host;
pub(crate) mod jobs;
pub(crate) mod names;
mod output;
pub(crate) mod procedures;
pub(crate) mod show;
mod show_create;
mod tombstones;
pub(crate) mod transactions;

use std::sync::Arc;

use datafusion::common::{ResolvedTableReference, Result};
use iceberg::TableIdent;
use iceberg_txn::{ErrorKind, Table};

use crate::error::External;
use crate::session::RegisteredCatalog;

/// A name in an Iceberg catalog. There may be no such table.
#[derive(Clone)]
pub(crate) struct TableName {
    pub(crate) catalog: Arc<RegisteredCatalog>,
    pub(crate) ident: TableIdent,
    /// The full SQL name, whose first part is the name that the catalog is registered under.
    pub(crate) name: ResolvedTableReference,
}

impl TableName {
    pub(crate) async fn load(&self) -> Result<Table> {
        self.catalog.inner.load_table(&self.ident).await.external()
    }

    /// Whether the session has a view or a temporary table of this name.
    pub(crate) fn is_temporary(&self) -> bool {
        self.catalog.temporary_names(&self.name.schema).contains(&self.ident.name)
    }
}

/// Turns an error of one kind into `None` if it is `allowed`, as IF EXISTS does.
pub(crate) fn ignoring<T>(
    kind: ErrorKind,
    allowed: bool,
    result: iceberg_txn::Result<T>,
) -> Result<Option<T>> {
    match result {
        Err(error) if allowed && error.kind() == kind => Ok(None),
        other => other.map(Some).external(),
    }
}

/// A conflict, after which the statement runs again. Another writer has done `what`.
fn concurrent_change(what: &str) -> datafusion::common::DataFusionError {
    let error = iceberg_txn::Error::new(ErrorKind::Conflict, format!("another writer has {what}"));
    datafusion::common::DataFusionError::External(Box::new(error))
}
