//! Files as tables, as in `USING 'changes.csv'` or `USING 's3://bucket/changes/*.parquet'`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::catalog::{DynamicFileCatalog, TableProvider};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;

use super::input::is_standard_input;
use super::listing::{DataFile, Location, extension_of, split};
use super::text::{Mentions, TextOptions, TextTable};
use super::{CatalogStores, TypedTable};
use crate::error::unsupported;

/// The formats that a statement can name, as in ``csv.`path` ``.
pub(crate) const FORMATS: [&str; 3] = ["csv", "json", "parquet"];
/// The hidden column that stands for a call of this function.
pub(crate) const FILE_NAME: &str = "input_file_name()";

/// Which files to read, and how.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileSource {
    pub(crate) path: String,
    /// One of [`FORMATS`]. Without it, the files' extensions tell.
    pub(crate) format: Option<String>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) columns: Option<Fields>,
    /// Set if the files have Debezium's change events: the columns of the key, if they are known.
    pub(crate) debezium_keys: Option<Vec<String>>,
}

/// Opens the files of one statement.
pub(crate) struct Opener<'a> {
    pub(crate) state: &'a SessionState,
    pub(crate) stores: &'a CatalogStores,
    pub(crate) mentions: Arc<Mentions>,
    /// How many bytes of text to infer columns from. 0 for all.
    pub(crate) sample_size: u64,
}

impl Opener<'_> {
    /// DataFusion's own lookup is not used, because it expands patterns only in local paths and
    /// reports any error as a missing table.
    pub(crate) async fn open(&self, source: &FileSource) -> Result<Arc<dyn TableProvider>> {
        if !are_tables(self.state) {
            return plan_err!("this session reads no files by their paths: see enable_url_table");
        }
        let location = Location::new(self.state, self.stores, &source.path).await?;
        let listed = async {
            let files = location.list().await?;
            self.format_of(&files, source.format.as_deref()).map(|format| (files, format))
        };
        let (files, format) = listed.await.map_err(|error| location.explain(&error))?;
        if format == "csv" || format == "json" {
            let mut options = match &source.debezium_keys {
                Some(keys) => TextOptions::of_debezium(keys.clone()),
                None => TextOptions::new(
                    format == "json",
                    source.format.is_some(),
                    source.columns.clone(),
                ),
            };
            source.options.iter().try_for_each(|(key, value)| options.set(key, value))?;
            let table = TextTable::open(location, files, options, &self.mentions, self.sample_size);
            return Ok(Arc::new(table.await?));
        }
        let is_default = |(key, value): &&(String, String)| {
            key.eq_ignore_ascii_case("mergeSchema") && value.eq_ignore_ascii_case("true")
        };
        if let Some((key, _)) = source.options.iter().find(|it| !is_default(it)) {
            return unsupported(format!("the option {key} for Parquet"));
        } else if source.columns.is_some() {
            return unsupported("a declared schema for Parquet, which has its own,");
        }
        let table = TypedTable::open(self.state, location.clone(), &format, files).await;
        Ok(Arc::new(table.map_err(|error| location.explain(&error))?))
    }

    /// Opens the [files of a view](files_of_view) again.
    pub(crate) async fn reopen(
        &self,
        files: Arc<dyn TableProvider>,
    ) -> Result<Arc<dyn TableProvider>> {
        match files.downcast_ref::<TextTable>() {
            Some(text) => Ok(Arc::new(text.reopen(&self.mentions, self.sample_size).await?)),
            None => Ok(files),
        }
    }

    /// The format that all `files` have. Unless one is `stated`, a file with an unknown extension
    /// is taken for Parquet, since Hive, Trino and Athena give theirs none. If it is not, reading
    /// it fails with its name.
    fn format_of(&self, files: &[DataFile], stated: Option<&str>) -> Result<String> {
        let own = |file: &DataFile| match known_format(self.state, &file.extension) {
            Some(known) if file.extension != "txt" || stated.is_none() => known,
            _ => stated.unwrap_or("parquet").to_owned(),
        };
        let first = own(&files[0]);
        match files.iter().find(|it| own(it) != first) {
            Some(other) => {
                plan_err!("{} and {} differ in format: use a pattern", files[0].name, other.name)
            }
            None => Ok(stated.map_or(first, str::to_owned)),
        }
    }
}

fn known_format(state: &SessionState, extension: &str) -> Option<String> {
    match extension {
        "csv" | "txt" | "tsv" | "tab" => Some("csv".into()),
        "json" | "jsonl" | "ndjson" => Some("json".into()),
        other => state.get_file_format_factory(other).map(|_| other.into()),
    }
}

/// Whether a file's extension is that of a format which the session reads.
pub(crate) fn has_known_format(state: &SessionState, name: &str) -> bool {
    known_format(state, &extension_of(name)).is_some()
}

fn is_files(table: &dyn TableProvider) -> bool {
    table.is::<TextTable>() || table.is::<TypedTable>()
}

/// The files behind a view that was made with USING. Its plan is nothing but their scan.
pub(crate) fn files_of_view(view: &dyn TableProvider) -> Option<Arc<dyn TableProvider>> {
    let plan = view.get_logical_plan()?;
    let LogicalPlan::TableScan(scan) = plan.as_ref() else { return None };
    source_as_provider(&scan.source).ok().filter(|it| is_files(it.as_ref()))
}

/// `table` with the column [`FILE_NAME`] at its end. `None` unless it is one of files.
pub(crate) fn with_file_names(table: &dyn TableProvider) -> Option<Arc<dyn TableProvider>> {
    let column = Field::new(FILE_NAME, DataType::Utf8, false);
    match table.downcast_ref::<TextTable>() {
        Some(text) => Some(Arc::new(text.clone().with_file_names(column))),
        None => Some(Arc::new(table.downcast_ref::<TypedTable>()?.clone().with_file_names(column))),
    }
}

/// Whether the session allows file paths as table names, through `enable_url_table`.
pub(crate) fn are_tables(state: &SessionState) -> bool {
    state.catalog_list().downcast_ref::<DynamicFileCatalog>().is_some()
}

pub(crate) fn is_source(state: &SessionState, reference: &TableReference) -> bool {
    let TableReference::Bare { table: name } = reference else { return false };
    let is_path = name.contains('/') || has_known_format(state, name) || is_standard_input(name);
    is_path
        && are_tables(state)
        && !state.schema_for_ref(reference.clone()).is_ok_and(|schema| schema.table_exist(name))
}

/// Connects to the bucket of COPY TO or CREATE EXTERNAL TABLE, whose store DataFusion looks up
/// itself.
pub(crate) async fn connect_location(
    state: &SessionState,
    stores: &CatalogStores,
    statement: &Statement,
) -> Result<()> {
    let location = match statement {
        Statement::CopyTo(copy) => &copy.target,
        Statement::CreateExternalTable(create) => &create.location,
        _ => return Ok(()),
    };
    match split(location) {
        Some((bucket, _)) if !bucket.contains('@') => stores.connect(state, bucket).await.map(drop),
        _ => Ok(()),
    }
}
