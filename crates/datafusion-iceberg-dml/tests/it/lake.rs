//! A session on a fresh warehouse.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::IcebergSession;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, NestedField, PrimitiveType, Schema,
    TableMetadataBuilder,
};
use iceberg::{TableCreation, TableIdent};
use iceberg_txn::{
    Append, Catalog, FileTask, Filter, NewFile, SqlCatalog, Storage, Table, Transaction,
};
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

    /// A session on the warehouse at `path`, which is within this one's directory or another's.
    pub(crate) async fn at(&self, path: &Path) -> Self {
        let catalog = Arc::new(SqlCatalog::local("local", path).await.unwrap());
        Self { catalog: Arc::clone(&catalog), ..self.through(catalog).await }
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

    /// Makes every file old enough to be swept, and a backdated snapshot old enough to expire.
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

    /// The message of a statement that must fail.
    pub(crate) async fn error(&self, sql: &str) -> String {
        self.try_script(sql).await.map(|rows| format!("{sql}: {rows:?}")).unwrap_err().to_string()
    }

    pub(crate) async fn home(&self, name: &str) -> PathBuf {
        local(self.table(name).await.metadata().location())
    }

    /// Adds a table without our checks, as another engine would.
    pub(crate) async fn create_at(
        &self,
        name: &str,
        location: &Path,
        properties: &[(&str, &Path)],
    ) {
        let id = NestedField::optional(1, "id", PrimitiveType::Long.into());
        let properties =
            properties.iter().map(|(key, path)| (key.to_string(), path.display().to_string()));
        let creation = TableCreation::builder()
            .name(name.into())
            .location(format!("file://{}", location.display()))
            .schema(Schema::builder().with_fields([id.into()]).build().unwrap())
            .properties(properties)
            .build();
        let metadata =
            TableMetadataBuilder::from_table_creation(creation).unwrap().build().unwrap();
        let table = Table::new(ident(name), metadata.metadata, None, Storage::default()).unwrap();
        let transaction = Transaction::new(Arc::clone(&self.catalog) as _, table).unwrap();
        transaction.commit().await.unwrap();
    }

    /// Commits a data file that something else wrote, of a table without partitions.
    pub(crate) async fn import(&self, name: &str, path: &Path, file: &mut DataFileBuilder) {
        let file = file
            .content(DataContentType::Data)
            .file_format(DataFileFormat::Parquet)
            .file_path(path.display().to_string())
            .file_size_in_bytes(path.metadata().unwrap().len());
        let mut transaction =
            Transaction::new(Arc::clone(&self.catalog) as _, self.table(name).await).unwrap();
        transaction.push(Append::new(vec![NewFile::new(0, file.build().unwrap())])).await.unwrap();
        transaction.commit().await.unwrap();
    }

    pub(crate) async fn table(&self, name: &str) -> Table {
        self.catalog.load_table(&ident(name)).await.unwrap()
    }

    pub(crate) async fn files(&self, name: &str) -> Vec<FileTask> {
        self.table(name).await.plan(&Filter::ALL).await.unwrap()
    }

    /// Waits for a removal in the background, where no session is left to wait on.
    pub(crate) async fn wait_for_listing(&self, expected: &BTreeSet<PathBuf>) {
        for _ in 0..10_000 {
            if self.listing() != *expected {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        assert_eq!(self.listing(), *expected);
    }

    /// Every file and directory of every table.
    pub(crate) fn listing(&self) -> BTreeSet<PathBuf> {
        under(&self.directory.path().join("default"))
    }
}

pub(crate) fn ident(name: &str) -> TableIdent {
    TableIdent::from_strs(["default", name]).unwrap()
}

/// `path`, and every file and directory below it.
pub(crate) fn under(path: &Path) -> BTreeSet<PathBuf> {
    let children = std::fs::read_dir(path).into_iter().flatten();
    children.flat_map(|entry| under(&entry.unwrap().path())).chain([path.to_owned()]).collect()
}

pub(crate) fn copy_directory(from: &Path, to: &Path) {
    for path in under(from) {
        let copy = to.join(path.strip_prefix(from).unwrap());
        if path.is_dir() {
            std::fs::create_dir_all(copy).unwrap()
        } else {
            std::fs::copy(path, copy).unwrap();
        }
    }
}

/// A name such as Java gives to data files.
pub(crate) fn writer_name() -> String {
    format!("00000-0-{}-00001.parquet", uuid::Uuid::new_v4())
}

/// Writes a Parquet file as a user would, without field ids. It has one row, whose `id` is -7.
pub(crate) fn plain_parquet(path: &Path) {
    let rows =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![-7])) as _)]).unwrap();
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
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
    let long_ago = SystemTime::now() - Duration::from_secs(6 * 24 * 3600);
    std::fs::File::open(path).unwrap().set_modified(long_ago).unwrap();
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

/// The seeds of a randomized test. `PROPERTY_SEEDS` asks for another number than the `default`.
pub(crate) fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("PROPERTY_SEEDS").map_or(default, |count| count.parse().unwrap())
}
