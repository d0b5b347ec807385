//! USE, and the statements that only tune Spark.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use iceberg_txn::{Error, ErrorKind};

use crate::error::{External, near};
use crate::plan::{Command, CommandRun};
use crate::session::RegisteredCatalog;

pub(crate) struct Use {
    pub(crate) host: SessionContext,
    pub(crate) catalog: String,
    pub(crate) namespace: String,
    /// The catalog that must have the namespace, if the statement names one.
    pub(crate) checked_in: Option<Arc<RegisteredCatalog>>,
}

#[async_trait]
impl Command for Use {
    fn name(&self) -> &str {
        "USE"
    }

    fn is_allowed_in_transaction(&self) -> bool {
        true
    }

    async fn run(&self, _: &CommandRun) -> Result<Vec<ArrayRef>> {
        if let Some(catalog) = &self.checked_in {
            let known = Vec::from_iter(
                catalog.inner.namespaces().await.external()?.iter().map(|it| it.join(".")),
            );
            if !known.contains(&self.namespace) {
                let (name, hint) = (&self.namespace, near(&self.namespace, known));
                let message = format!("namespace {name} not found{hint}");
                return Err(Error::new(ErrorKind::NotFound, message)).external();
            }
        }
        let state = self.host.state_ref();
        let mut state = state.write();
        let defaults = &mut state.config_mut().options_mut().catalog;
        (defaults.default_catalog, defaults.default_schema) =
            (self.catalog.clone(), self.namespace.clone());
        Ok(Vec::new())
    }
}

/// A statement that only tunes Spark.
pub(crate) struct NoEffect;

#[async_trait]
impl Command for NoEffect {
    fn name(&self) -> &str {
        "a statement that only tunes Spark"
    }

    fn is_allowed_in_transaction(&self) -> bool {
        true
    }

    async fn run(&self, _: &CommandRun) -> Result<Vec<ArrayRef>> {
        Ok(Vec::new())
    }
}
