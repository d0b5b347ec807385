//! One session on a fresh warehouse, as the runner drives it.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, UInt64Type};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::IcebergSession;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Session {
    Plain,
    /// So small that sources, changes and inserts all spill.
    TinyPool,
    /// With no room for a hash table, and a pool that is large enough for all else.
    SpillingJoins,
    /// On the cluster at `SLT_BALLISTA`, where these small writes are one task each.
    Cluster,
    /// The same, with each write spread over three tasks, and with sort-merge joins.
    Spread,
}

impl Session {
    /// Sessions ask nothing new of a remote catalog, so it gets few.
    pub(crate) fn all() -> &'static [Self] {
        match (scheduler(), crate::catalog::remote()) {
            (Some(_), _) => &[Self::Cluster, Self::Spread],
            (None, Some(_)) => &[Self::Plain],
            (None, None) => &[Self::Plain, Self::TinyPool, Self::SpillingJoins],
        }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::TinyPool => "tiny-pool",
            Self::SpillingJoins => "spilling-joins",
            Self::Cluster => "cluster",
            Self::Spread => "spread",
        }
    }
}

fn scheduler() -> Option<String> {
    std::env::var("SLT_BALLISTA").ok()
}

#[cfg(feature = "ballista")]
use iceberg_dml_ballista::connect;

#[cfg(not(feature = "ballista"))]
async fn connect(_: &SessionContext, _: &str) -> Result<()> {
    datafusion::common::config_err!("SLT_BALLISTA needs the cargo feature `ballista`")
}

#[derive(Clone)]
pub(crate) struct Engine {
    context: SessionContext,
    wants_count: Arc<AtomicBool>,
}

impl Engine {
    pub(crate) async fn open(
        warehouse: &Path,
        mode: &str,
        session: Session,
    ) -> Result<Self, Box<dyn Error>> {
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema("local", "default")
            .with_target_partitions(3);
        let mut runtime = RuntimeEnvBuilder::new();
        config.options_mut().optimizer.prefer_hash_join = session != Session::Spread;
        if session == Session::TinyPool {
            config = config.with_batch_size(256).with_sort_spill_reservation_bytes(16 << 10);
            runtime = runtime.with_memory_limit(1 << 20, 1.0);
        }
        let catalog = crate::catalog::open(warehouse, mode).await?;
        let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
        context.register_iceberg("local", catalog).await?;
        if let Some(url) = scheduler() {
            connect(&context, &url).await?;
        }
        if session == Session::SpillingJoins {
            context.iceberg_sql("SET iceberg.buffer_size = 100").await?;
        }
        if session == Session::Spread {
            context.iceberg_sql("SET iceberg.task_size = 1").await?;
        }
        Ok(Self { context, wants_count: Arc::default() })
    }

    /// A write's result is a count to a `statement` record, and a row to a `query` record.
    pub(crate) fn expect_count(&self, wanted: bool) {
        self.wants_count.store(wanted, Ordering::Relaxed);
    }
}

#[async_trait]
impl AsyncDB for Engine {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let (context, sql) = (self.context.clone(), sql.to_owned());
        // On a worker thread, for its larger stack.
        let run = tokio::spawn(async move {
            let frame = context.iceberg_sql(&sql).await?;
            Result::<_>::Ok((frame.schema().fields().len(), frame.collect().await?))
        });
        let (width, batches) =
            run.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        if self.wants_count.load(Ordering::Relaxed) {
            let counts = batches.iter().filter_map(|batch| {
                batch.column_by_name("count")?.as_primitive_opt::<UInt64Type>()
            });
            return Ok(DBOutput::StatementComplete(counts.flatten().flatten().sum()));
        }
        let rows = batches.iter().flat_map(|batch| {
            (0..batch.num_rows())
                .map(move |row| batch.columns().iter().map(|column| cell(column, row)).collect())
        });
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; width],
            rows: rows.collect::<Result<_>>()?,
        })
    }

    async fn shutdown(&mut self) {}
}

fn cell(column: &dyn Array, row: usize) -> Result<String> {
    let text = match column.data_type() {
        _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => "NULL".to_owned(),
        DataType::Float32 => format!("{:?}", column.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => format!("{:?}", column.as_primitive::<Float64Type>().value(row)),
        _ => array_value_to_string(column, row)?,
    };
    Ok(if text.is_empty() { "(empty)".to_owned() } else { text })
}
