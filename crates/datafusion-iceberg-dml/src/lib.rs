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
//!
//! # Threads
//!
//! No scan, write, command or `Drop` blocks one of the host's async workers on storage. Scans,
//! writes and commands run on threads that they start and end themselves, unless the host calls
//! [`allow_scans_to_block`]. The host's `SessionContext`, its `RuntimeEnv` and its Tokio runtime are
//! used as they are.

#![cfg_attr(
    not(feature = "cluster"),
    allow(dead_code, unused_imports, reason = "some items are only for the cluster")
)]

// Each module imports only from those before it in this order: `error`, `letter_case`, `threads`,
// `fence`, `expr`, `source`, `workarounds`, `session`, `exec`, `catalog`, `optimize`, `plan`,
// `command`, `sql`, `cluster`.
mod catalog;
#[cfg(feature = "cluster")]
pub mod cluster;
mod command;
mod error;
mod exec;
mod expr;
mod fence;
mod letter_case;
mod optimize;
mod plan;
mod session;
mod source;
mod sql;
mod threads;
mod workarounds;

use std::sync::Arc;

use async_trait::async_trait;
pub use command::procedures::procedure_names;
use datafusion::common::{ParamValues, Result, TableReference};
use datafusion::prelude::{DataFrame, SessionContext};
pub use error::IcebergError;
pub use iceberg_txn;
use iceberg_txn::Catalog;
pub use iceberg_txn::ErrorKind;
pub use plan::Execution;
pub use plan::builder::{MergeBuilder, Upsert, UpsertReport};
use session::Session;
pub use session::{Bindings, SessionStatus, WriteReport};
pub use source::text::decode_text;
pub use source::{BatchSource, StandardInput, UpsertSource};
pub use sql::{ScriptSplitter, ScriptStatement};
pub use threads::allow_scans_to_block;

/// Adds Iceberg to a [`SessionContext`].
///
/// [`IcebergError`] tells the kind of any error, and [`WriteReport`] what a write did.
#[async_trait]
pub trait IcebergSession: sealed::Sealed {
    /// Makes the tables of `catalog` available as `name.namespace.table`.
    async fn register_iceberg(&self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()>;

    /// Plans one statement: DataFusion's SQL, and ours for Iceberg tables.
    ///
    /// CREATE, ALTER, DROP and maintenance take effect at once. INSERT, MERGE, UPDATE and DELETE
    /// write nothing until the DataFrame is executed, and run again each time that it is. A
    /// DataFrame belongs to the transaction, if any, that was open when it was made.
    ///
    /// The parameters of a query or a write take values from [`DataFrame::with_param_values`].
    async fn iceberg_sql(&self, sql: &str) -> Result<DataFrame>;

    /// Like [`iceberg_sql`](Self::iceberg_sql), but no statement has any effect until its DataFrame
    /// is executed. So a caller can ask for the schema of DDL, a procedure or COMMIT too.
    async fn iceberg_plan(&self, sql: &str) -> Result<DataFrame>;

    /// Like [`iceberg_plan`](Self::iceberg_plan), with values for `$1`, `?`, `$name` or `:name`.
    ///
    /// A parameter may stand wherever an expression does, in any statement, and as the value of SET.
    /// It acts as a literal of its value's type, and is never spliced into the statement. [`Bindings`]
    /// can also give names, expressions and tables.
    async fn iceberg_plan_with(
        &self,
        sql: &str,
        parameters: impl Into<Bindings> + Send,
    ) -> Result<DataFrame>;

    /// Plans a MERGE that was built without SQL. It runs when the DataFrame is executed.
    async fn iceberg_merge(&self, merge: MergeBuilder) -> Result<DataFrame>;

    /// Writes `rows` to `table` in one commit: each replaces the row that has its key, or is added.
    ///
    /// It runs the plan of a MERGE, unless it is [blind](Upsert::with_blind).
    async fn iceberg_upsert(
        &self,
        table: impl Into<TableReference> + Send,
        rows: impl Into<UpsertSource> + Send,
        options: &Upsert,
    ) -> Result<UpsertReport>;

    /// Plans what [`iceberg_upsert`](Self::iceberg_upsert) runs.
    async fn iceberg_plan_upsert(
        &self,
        table: impl Into<TableReference> + Send,
        rows: impl Into<UpsertSource> + Send,
        options: &Upsert,
    ) -> Result<DataFrame>;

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
        catalog::register(self, name, catalog).await
    }

    async fn iceberg_sql(&self, sql: &str) -> Result<DataFrame> {
        sql::run(self, sql).await
    }

    async fn iceberg_plan(&self, sql: &str) -> Result<DataFrame> {
        sql::plan(self, sql, Bindings::default()).await
    }

    async fn iceberg_plan_with(
        &self,
        sql: &str,
        parameters: impl Into<Bindings> + Send,
    ) -> Result<DataFrame> {
        let mut given = parameters.into();
        // Without values, a parameter would wait for `with_param_values`.
        given.values.get_or_insert_with(|| ParamValues::List(Vec::new()));
        sql::plan(self, sql, given).await
    }

    async fn iceberg_merge(&self, merge: MergeBuilder) -> Result<DataFrame> {
        merge.plan(self).await
    }

    async fn iceberg_upsert(
        &self,
        table: impl Into<TableReference> + Send,
        rows: impl Into<UpsertSource> + Send,
        options: &Upsert,
    ) -> Result<UpsertReport> {
        let upsert = self.iceberg_plan_upsert(table, rows, options).await?;
        Ok(UpsertReport::of(WriteReport::collect(upsert).await?.unwrap_or_default()))
    }

    async fn iceberg_plan_upsert(
        &self,
        table: impl Into<TableReference> + Send,
        rows: impl Into<UpsertSource> + Send,
        options: &Upsert,
    ) -> Result<DataFrame> {
        let table = sql::exact_name(self, table.into()).await?;
        plan::builder::plan_upsert(self, table, rows.into().into_plan()?, options).await
    }

    async fn iceberg_status(&self) -> SessionStatus {
        Session::of(&self.copied_config()).status().await
    }

    async fn iceberg_wait(&self) {
        Session::of(&self.copied_config()).activity.wait().await;
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::SessionContext {}
}
