//! Files as tables, as in `USING 'changes.csv'` or `USING 's3://bucket/changes/*.parquet'`.

use std::sync::Arc;

use datafusion::catalog::{DynamicFileCatalog, TableProvider};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;

use super::listing::{DataFile, Location, split};
use super::{CatalogStores, TypedTable};
use crate::source::text::{Format, TextFile, has_known_format};

pub(crate) enum Files {
    /// Files that carry their own schema, such as Parquet, which DataFusion reads.
    Typed(Arc<dyn TableProvider>),
    Text(Vec<TextFile>),
}

/// Whether the session allows file paths as table names, through `enable_url_table`.
pub(crate) fn are_tables(state: &SessionState) -> bool {
    state.catalog_list().downcast_ref::<DynamicFileCatalog>().is_some()
}

pub(crate) fn is_source(state: &SessionState, reference: &TableReference) -> bool {
    let TableReference::Bare { table: name } = reference else { return false };
    let is_path = name.contains('/') || has_known_format(state, name);
    is_path
        && are_tables(state)
        && !state.schema_for_ref(reference.clone()).is_ok_and(|schema| schema.table_exist(name))
}

/// Opens the files at `location`. DataFusion's own lookup is not used, because it expands patterns
/// only in local paths and reports any error as a missing table.
pub(crate) async fn open(
    state: &SessionState,
    stores: &CatalogStores,
    location: &str,
) -> Result<Files> {
    let location = Location::new(state, stores, location).await?;
    let open = async {
        let files = location.list().await?;
        let kind = typed_format(state, &files[0]);
        if let Some(other) = files.iter().find(|it| typed_format(state, it) != kind) {
            return plan_err!(
                "{} and {} differ in format: use a pattern",
                files[0].name,
                other.name
            );
        }
        let Some(extension) = kind else {
            let text = |DataFile { name, object, folders }| {
                let (format, store) =
                    (Format::of(object.location.filename()?)?, Arc::clone(&location.store));
                Some(TextFile { name, format, store, object, folders })
            };
            return Ok(Files::Text(files.into_iter().filter_map(text).collect()));
        };
        Ok(Files::Typed(Arc::new(
            TypedTable::open(state, location.clone(), &extension, files).await?,
        )))
    };
    open.await.map_err(|error| location.explain(&error))
}

/// The extension by which the session knows the format of `file`. `None` for a text file.
///
/// A file with any other name is taken for Parquet, since Hive, Trino and Athena give theirs no
/// extension. If it is not, reading it fails with its name.
fn typed_format(state: &SessionState, file: &DataFile) -> Option<String> {
    let name = file.object.location.filename().unwrap_or_default().to_lowercase();
    let extension = name.rsplit_once('.').map(|it| it.1);
    let known = extension.filter(|it| state.get_file_format_factory(it).is_some());
    Format::of(&name).is_none().then(|| known.unwrap_or("parquet").to_owned())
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
