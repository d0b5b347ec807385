//! MERGE INTO, UPDATE and DELETE for Apache Iceberg, as a DataFusion extension.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::prelude::SessionContext;
//! use datafusion_iceberg_dml::IcebergSession;
//! use datafusion_iceberg_dml::iceberg_txn::SqlCatalog;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let warehouse = tempfile::tempdir()?;
//! let context = SessionContext::new();
//! let catalog = SqlCatalog::local("local", warehouse.path()).await?;
//! context.register_iceberg("lake", Arc::new(catalog)).await?;
//!
//! context.iceberg_sql("CREATE TABLE lake.default.stock (id BIGINT, units INT)").await?;
//! let merge = context
//!     .iceberg_sql(
//!         "MERGE INTO lake.default.stock t USING (VALUES (1, 5)) s (id, units) ON t.id = s.id
//!          WHEN MATCHED THEN UPDATE SET units = t.units + s.units
//!          WHEN NOT MATCHED THEN INSERT *",
//!     )
//!     .await?;
//! merge.show().await?; // A write runs when its DataFrame does.
//!
//! assert_eq!(context.table("lake.default.stock").await?.count().await?, 1);
//! # Ok(())
//! # }
//! ```

mod assign;
mod batch;
mod config;
mod error;
mod functions;
mod letter_case;
mod logical;
mod physical;
mod planner;
mod provider;
mod pruning;
mod rerun;
mod semantics;
mod session;
mod sql;
mod text;
mod upsert;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, TableReference};
use datafusion::prelude::{DataFrame, SessionContext};
pub use iceberg_txn;
/// For this project's own crates, and no part of the API.
#[cfg(feature = "cluster")]
#[doc(hidden)]
pub mod cluster {
    pub use crate::physical::cluster::{Cluster, Codec, attach};
}
use iceberg_txn::Catalog;
use session::Activity;
pub use session::SessionStatus;
pub use upsert::{Upsert, UpsertReport, UpsertSource};

/// Adds Iceberg to a [`SessionContext`].
///
/// An error from a table or a commit is a [`DataFusionError::External`] that holds an
/// [`iceberg_txn::Error`].
///
/// [`DataFusionError::External`]: datafusion::common::DataFusionError::External
#[async_trait]
pub trait IcebergSession: sealed::Sealed {
    /// Makes the tables of `catalog` available as `name.namespace.table`.
    async fn register_iceberg(&self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()>;

    /// Plans one statement: DataFusion's SQL, and ours for Iceberg tables.
    ///
    /// CREATE, ALTER, DROP and maintenance take effect at once. INSERT, MERGE, UPDATE and DELETE
    /// write nothing until the DataFrame is executed, and run again each time that it is. A
    /// DataFrame belongs to the transaction, if any, that was open when it was made.
    async fn iceberg_sql(&self, sql: &str) -> Result<DataFrame>;

    /// Writes `rows` to `table` in one commit: each replaces the row that has its key, or is added.
    ///
    /// It runs the plan of a MERGE, unless it is [blind](Upsert::with_blind).
    async fn iceberg_upsert(
        &self,
        table: impl Into<TableReference> + Send,
        rows: impl Into<UpsertSource> + Send,
        options: &Upsert,
    ) -> Result<UpsertReport>;

    /// Whether a transaction is open, how many commits there have been, and how much is written.
    async fn iceberg_status(&self) -> SessionStatus;

    /// Waits for the commits of cancelled statements, and the removal of rolled-back files.
    ///
    /// Call it before the program exits.
    async fn iceberg_wait(&self);
}

#[async_trait]
impl IcebergSession for SessionContext {
    async fn register_iceberg(&self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()> {
        provider::register(self, name, catalog).await
    }

    async fn iceberg_sql(&self, sql: &str) -> Result<DataFrame> {
        sql::run(self, sql).await
    }

    async fn iceberg_upsert(
        &self,
        table: impl Into<TableReference> + Send,
        rows: impl Into<UpsertSource> + Send,
        options: &Upsert,
    ) -> Result<UpsertReport> {
        let upsert =
            sql::plan_upsert(self, table.into(), rows.into().into_plan()?, options).await?;
        Ok(UpsertReport::of(&upsert.collect().await?))
    }

    async fn iceberg_status(&self) -> SessionStatus {
        Activity::status(&self.copied_config()).await
    }

    async fn iceberg_wait(&self) {
        Activity::of(&self.copied_config()).wait().await;
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::SessionContext {}
}
