//! DROP TABLE, CREATE SCHEMA and DROP SCHEMA: the commands that only add or remove a name.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use iceberg::NamespaceIdent;
use iceberg_txn::ErrorKind;

use super::tombstones;
use super::{TableName, ignoring};
use crate::plan::{Command, CommandRun};
use crate::session::RegisteredCatalog;

pub(crate) struct DropTable {
    pub(crate) table: TableName,
    pub(crate) if_exists: bool,
    /// Whether the catalog's server is to delete the files.
    pub(crate) purge: bool,
}

#[async_trait]
impl Command for DropTable {
    fn name(&self) -> &str {
        "DROP TABLE"
    }

    async fn run(&self, _: &CommandRun) -> Result<Vec<ArrayRef>> {
        let TableName { catalog, ident, .. } = &self.table;
        let inner = &catalog.inner;
        // A table that cannot be loaded must still be droppable.
        let kept = match inner.load_table(ident).await {
            Ok(table) => tombstones::load(inner.as_ref(), &table).await.ok().flatten(),
            Err(_) => None,
        };
        for ident in [ident].into_iter().chain(kept.as_ref().map(|it| it.ident())) {
            let dropped =
                if self.purge { inner.purge_table(ident) } else { inner.drop_table(ident) };
            ignoring(ErrorKind::NotFound, self.if_exists, dropped.await)?;
            catalog.note_table(ident, false);
        }
        Ok(Vec::new())
    }
}

pub(crate) struct CreateSchema {
    pub(crate) catalog: Arc<RegisteredCatalog>,
    pub(crate) namespace: NamespaceIdent,
    pub(crate) if_not_exists: bool,
}

#[async_trait]
impl Command for CreateSchema {
    fn name(&self) -> &str {
        "CREATE SCHEMA"
    }

    async fn run(&self, _: &CommandRun) -> Result<Vec<ArrayRef>> {
        let created = self.catalog.inner.create_namespace(&self.namespace).await;
        if ignoring(ErrorKind::AlreadyExists, self.if_not_exists, created)?.is_some() {
            self.catalog.note_namespace(&self.namespace, true);
        }
        Ok(Vec::new())
    }
}

pub(crate) struct DropSchema {
    pub(crate) catalog: Arc<RegisteredCatalog>,
    pub(crate) namespace: NamespaceIdent,
    pub(crate) if_exists: bool,
}

#[async_trait]
impl Command for DropSchema {
    fn name(&self) -> &str {
        "DROP SCHEMA"
    }

    async fn run(&self, _: &CommandRun) -> Result<Vec<ArrayRef>> {
        let dropped = self.catalog.inner.drop_namespace(&self.namespace).await;
        ignoring(ErrorKind::NotFound, self.if_exists, dropped)?;
        self.catalog.note_namespace(&self.namespace, false);
        Ok(Vec::new())
    }
}
