//! A session on a fresh warehouse.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::IcebergSession;
use iceberg::TableIdent;
use iceberg_txn::{Catalog, FileTask, Filter, SqlCatalog, Table};
use tempfile::TempDir;

pub(crate) const MODES: [&str; 2] = ["copy-on-write", "merge-on-read"];

pub(crate) struct Lake {
    pub(crate) context: SessionContext,
    pub(crate) catalog: Arc<SqlCatalog>,
    pub(crate) directory: Arc<TempDir>,
}

impl Lake {
    pub(crate) async fn new(mode: &str) -> Self {
        Self::with_pool(mode, usize::MAX).await
    }

    pub(crate) async fn with_pool(mode: &str, bytes: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut catalog = SqlCatalog::local("local", directory.path()).await.unwrap();
        for command in ["merge", "update", "delete"] {
            catalog = catalog.with_table_default(format!("write.{command}.mode"), mode);
        }
        let catalog = Arc::new(catalog);
        let context = session(Arc::clone(&catalog) as _, bytes).await;
        Self { context, catalog, directory: Arc::new(directory) }
    }

    /// Another session on the same warehouse.
    pub(crate) async fn rival(&self) -> Self {
        self.through(Arc::clone(&self.catalog) as _).await
    }

    pub(crate) async fn through(&self, catalog: Arc<dyn Catalog>) -> Self {
        let (context, directory) =
            (session(catalog, usize::MAX).await, Arc::clone(&self.directory));
        Self { context, catalog: Arc::clone(&self.catalog), directory }
    }

    /// Runs statements with semicolons between them, and returns the rows of the last.
    pub(crate) async fn try_script(&self, script: &str) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        for statement in script.split(';') {
            rows = self.try_sql(statement).await?;
        }
        Ok(rows)
    }

    pub(crate) async fn script(&self, script: &str) -> Vec<String> {
        self.try_script(script).await.map_err(|error| format!("{script}: {error}")).unwrap()
    }

    /// Makes every file old enough to be swept.
    pub(crate) fn age_all(&self) {
        self.listing().iter().for_each(|path| age(path));
    }

    /// The files in a table's directory that no metadata names.
    pub(crate) async fn orphans(&self, table: &str) -> Vec<String> {
        self.age_all();
        self.sql(&format!("CALL system.remove_orphan_files('{table}', dry_run => true)")).await
    }

    pub(crate) async fn try_sql(&self, sql: &str) -> Result<Vec<String>> {
        Ok(lines(&self.context.iceberg_sql(sql).await?.collect().await?))
    }

    /// Each row as its cells, with spaces between.
    pub(crate) async fn sql(&self, sql: &str) -> Vec<String> {
        self.try_sql(sql).await.map_err(|error| format!("{sql}: {error}")).unwrap()
    }

    pub(crate) async fn table(&self, name: &str) -> Table {
        self.catalog.load_table(&TableIdent::from_strs(["default", name]).unwrap()).await.unwrap()
    }

    pub(crate) async fn files(&self, name: &str) -> Vec<FileTask> {
        self.table(name).await.plan(&Filter::ALL).await.unwrap()
    }

    /// Every file and directory of every table.
    pub(crate) fn listing(&self) -> BTreeSet<PathBuf> {
        fn under(path: &Path) -> Vec<PathBuf> {
            let children = std::fs::read_dir(path)
                .into_iter()
                .flatten()
                .flat_map(|entry| under(&entry.unwrap().path()));
            children.chain([path.to_owned()]).collect()
        }
        under(&self.directory.path().join("default")).into_iter().collect()
    }
}

async fn session(catalog: Arc<dyn Catalog>, bytes: usize) -> SessionContext {
    let config = SessionConfig::new()
        .with_default_catalog_and_schema("local", "default")
        .with_target_partitions(2)
        .with_batch_size(128);
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).build_arc().unwrap();
    let context = SessionContext::new_with_config_rt(config, runtime);
    context.register_iceberg("local", catalog).await.unwrap();
    context
}

pub(crate) fn age(path: &Path) {
    let long_ago = SystemTime::now() - Duration::from_secs(4 * 24 * 3600);
    std::fs::File::open(path).unwrap().set_modified(long_ago).unwrap();
}

/// The error of a table or a commit, if it is one.
pub(crate) fn typed(error: &DataFusionError) -> Option<&iceberg_txn::Error> {
    match error.find_root() {
        DataFusionError::External(cause) => cause.downcast_ref(),
        _ => None,
    }
}

pub(crate) fn local(location: &str) -> PathBuf {
    location.trim_start_matches("file:").into()
}

pub(crate) fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let line = |batch: &RecordBatch, row| {
        batch
            .columns()
            .iter()
            .map(|column| array_value_to_string(column, row).unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| line(batch, row)))
        .collect()
}

/// A count below 1,000 in the output of EXPLAIN ANALYZE, which abbreviates larger ones.
pub(crate) fn metric(plan: &str, operator: &str, name: &str) -> usize {
    let line = plan.lines().find(|line| line.contains(operator)).unwrap();
    let value = line.split_once(&format!("{name}=")).unwrap().1.split([',', ']']).next().unwrap();
    value.parse().map_err(|_| line).unwrap()
}

/// For the table of `with_rows`.
pub(crate) const UPSERT: &str =
    "MERGE INTO t USING (VALUES (2, 'two'), (3, 'three')) s (id, name) ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";

pub(crate) async fn with_rows(mode: &str) -> Lake {
    let lake = Lake::new(mode).await;
    lake.sql("CREATE TABLE t (id BIGINT, name STRING)").await;
    lake.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    lake
}
