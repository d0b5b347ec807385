//! Files that carry their own types, such as Parquet, as a table. DataFusion decodes them.
//!
//! The columns are fixed when a statement names the files. Each scan lists them again, so a view
//! sees the files that have come since.

mod calendar;
mod footers;
mod gaps;
mod int96;
mod schemas;

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{
    DataFusionError, Result, Statistics, plan_datafusion_err, plan_err, project_schema,
};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::{ParquetFormat, transform_schema_to_view};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::union::UnionExec;
use footers::Caveats;
use futures::{StreamExt, TryStreamExt, stream};
pub(super) use schemas::plain;
use schemas::{are_alike, has_all_of, spelling_in};

pub(crate) use gaps::file_with_gap;

use super::files::FILE_NAME;
use super::folders;
use super::listing::{DataFile, Location};
use crate::expr::plans::nullable;
use crate::letter_case::is_same_name;

#[derive(Clone, Debug)]
pub(crate) struct TypedTable {
    location: Location,
    format: Arc<dyn FileFormat>,
    /// The columns of the files, and then those of their folders.
    schema: TableSchema,
    /// The files as they were first listed, with their own schemas.
    known: HashMap<Path, (ObjectMeta, SchemaRef)>,
    /// Each column that not all of those have, and the name of a file that lacks it.
    lacking: Vec<(String, String)>,
}

impl TypedTable {
    /// `extension` names the format of `files`, as the session knows it.
    pub(super) async fn open(
        state: &SessionState,
        location: Location,
        extension: &str,
        files: Vec<DataFile>,
    ) -> Result<Self> {
        let factory = state.get_file_format_factory(extension);
        let factory =
            factory.ok_or_else(|| plan_datafusion_err!("the session cannot read {extension}"))?;
        let is_parquet = extension == "parquet";
        let format =
            factory.create(state, &if is_parquet { int96::options() } else { HashMap::new() })?;
        let schema = TableSchema::from_file_schema(Arc::new(Schema::empty()));
        let mut this =
            Self { location, format, schema, known: HashMap::new(), lacking: Vec::new() };

        let own = this.schemas(state, &files).await?;
        let named =
            Vec::from_iter(files.iter().map(|it| it.name.as_str()).zip(own.iter().cloned()));
        let merged = if is_parquet {
            Schema::new(schemas::merge(&named)?)
        } else {
            Schema::clone(&nullable(&own[0]))
        };
        let has_views = state.config_options().execution.parquet.schema_force_view_types;
        let merged =
            if is_parquet && has_views { transform_schema_to_view(&merged) } else { merged };
        let lacks = |column: &Arc<Field>| {
            let (file, _) = named.iter().find(|(_, own)| !has_all_of(own.fields(), column))?;
            Some((column.name().clone(), (*file).to_owned()))
        };
        this.lacking = merged.fields().iter().filter_map(lacks).collect();
        // Where the files have a folder's column too, theirs has the type that the writer meant.
        let mut keys = folders::columns(files.iter().map(|it| &it.folders));
        if let Some((key, file)) =
            keys.iter().find_map(|it| Some((it.name(), this.file_without(it.name())?)))
        {
            return plan_err!(
                "{key} is a folder's key and a column of some files, but not of {file}"
            );
        }
        keys.retain(|key| spelling_in(merged.fields(), key.name()).is_none());
        this.schema = TableSchema::new(Arc::new(merged), keys.into_iter().map(Arc::new).collect());
        let known = files
            .into_iter()
            .zip(own)
            .map(|(it, own)| (it.object.location.clone(), (it.object, own)));
        Ok(Self { known: known.collect(), ..this })
    }

    /// Adds `column`, which has the URL of each row's file.
    pub(super) fn with_file_names(self, column: Field) -> Self {
        let columns = [self.schema.table_partition_cols(), &[Arc::new(column)][..]].concat();
        Self { schema: TableSchema::new(Arc::clone(self.schema.file_schema()), columns), ..self }
    }

    /// The name of a file that lacks `column` or one of its members, if others have it.
    fn file_without(&self, column: &str) -> Option<&str> {
        self.lacking
            .iter()
            .find(|(name, _)| is_same_name(name, column))
            .map(|(_, file)| file.as_str())
    }

    /// The schema of each of `files`.
    async fn schemas(&self, session: &dyn Session, files: &[DataFile]) -> Result<Vec<SchemaRef>> {
        let reads = Vec::from_iter(files.iter().map(|file| self.schema_of(session, file)));
        stream::iter(reads).buffered(concurrency(session)).try_collect().await
    }

    async fn schema_of(&self, session: &dyn Session, file: &DataFile) -> Result<SchemaRef> {
        let (store, object) = (&self.location.store, &file.object);
        if let Some((_, schema)) = self.known.get(&object.location).filter(|it| it.0 == *object) {
            return Ok(Arc::clone(schema));
        }
        let read = async {
            let schema =
                self.format.infer_schema(session, store, std::slice::from_ref(object)).await?;
            if self.parquet().is_some() {
                int96::check(store.as_ref(), object, &schema).await?;
            }
            Ok(schema)
        };
        read.await.map_err(|error| self.of_file(file, error))
    }

    fn parquet(&self) -> Option<&ParquetFormat> {
        (self.format.as_ref() as &dyn Any).downcast_ref()
    }

    async fn caveats(&self, session: &dyn Session, file: &DataFile) -> Result<Caveats> {
        if self.parquet().is_none() {
            return Ok(Caveats::default());
        }
        let found = Caveats::of(session, self.location.store.as_ref(), &file.object).await;
        found.map_err(|error| self.of_file(file, error))
    }

    /// Refuses a file that would be misread with the table's columns. `own` is its schema.
    fn check_fits(&self, file: &DataFile, own: &SchemaRef) -> Result<()> {
        let (name, columns) = (&file.name, self.schema.file_schema());
        if self.parquet().is_none() {
            // Arrow's reader matches columns by position, and converts none.
            if !are_alike(own.fields(), columns.fields()) {
                return plan_err!(
                    "{name} differs from the first file in its columns, or their order"
                );
            }
        } else if self.known.get(&file.object.location).is_none_or(|it| it.0 != file.object) {
            let earlier = ("the view", Arc::clone(columns));
            let before = schemas::merge(std::slice::from_ref(&earlier))?;
            let after = schemas::merge(&[earlier, (name, Arc::clone(own))])?;
            let has_changed = |(before, after): &(&Field, &Field)| {
                let is_needed = self.file_without(before.name()).is_none();
                !before.data_type().equals_datatype(after.data_type())
                    || (is_needed && !has_all_of(own.fields(), before))
            };
            if let Some((column, _)) = before.iter().zip(&after).find(has_changed) {
                return plan_err!(
                    "{name} does not have the column {} as the view has it: create the view again",
                    column.name()
                );
            }
        }
        Ok(())
    }

    fn of_file(&self, file: &DataFile, error: DataFusionError) -> DataFusionError {
        let (name, format) = (&file.name, self.format.get_ext());
        plan_datafusion_err!("{name}, as {format}: {}", error.find_root().message())
    }

    /// A scan of `files`, which all spell the columns as `names` and have the same `caveats`.
    async fn scan_alike(
        &self,
        session: &dyn Session,
        (names, caveats): &(Vec<String>, Caveats),
        files: Vec<DataFile>,
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let fields = self.schema.file_schema().fields().iter().zip(names);
        let own = Schema::new(Vec::from_iter(
            fields.map(|(it, name)| it.as_ref().clone().with_name(name)),
        ));
        let schema = TableSchema::new(Arc::new(own), self.schema.table_partition_cols().clone());
        let has_statistics = session.config().collect_statistics() && !caveats.is_doubtful;
        let reads = Vec::from_iter(
            files.iter().map(|it| self.partitioned(session, &schema, it, has_statistics)),
        );
        let files: Vec<_> =
            stream::iter(reads).buffered(concurrency(session)).try_collect().await?;
        let statistics =
            match files.iter().map(|it| it.statistics.as_deref()).collect::<Option<Vec<_>>>() {
                Some(all) => Statistics::try_merge_iter(all, schema.table_schema())?,
                None => Statistics::new_unknown(schema.table_schema()),
            };
        let mut format = Arc::clone(&self.format);
        if let Some(parquet) = self.parquet().filter(|_| caveats.is_doubtful) {
            let mut options = parquet.options().clone();
            (options.global.pruning, options.global.enable_page_index) = (false, false);
            format = Arc::new(ParquetFormat::new().with_options(options));
        }
        let scan =
            FileScanConfigBuilder::new(self.location.store_url(), format.file_source(schema))
                .with_file_groups(
                    FileGroup::new(files).split_files(session.config().target_partitions()),
                )
                .with_statistics(statistics)
                .with_projection_indices(projection.cloned())?;
        let scan = format.create_physical_plan(session, scan.build()).await?;

        let (found, wanted) =
            (scan.schema(), project_schema(self.schema.table_schema(), projection)?);
        if found == wanted && !caveats.has_legacy_calendar {
            return Ok(scan);
        }
        let renamed =
            found.fields().iter().zip(wanted.fields()).enumerate().map(|(at, (found, wanted))| {
                let mut column = Arc::new(Column::new(found.name(), at)) as _;
                if caveats.has_legacy_calendar {
                    column = calendar::checked(column, &scan.schema(), session.config_options())?;
                }
                Ok(ProjectionExpr::new(column, wanted.name()))
            });
        Ok(Arc::new(ProjectionExec::try_new(renamed.collect::<Result<Vec<_>>>()?, scan)?))
    }

    /// `file` with the values of its folders.
    async fn partitioned(
        &self,
        session: &dyn Session,
        schema: &TableSchema,
        file: &DataFile,
        has_statistics: bool,
    ) -> Result<PartitionedFile> {
        let zone = session.config_options().execution.time_zone.as_deref().unwrap_or("+00:00");
        let values = schema.table_partition_cols().iter().map(|key| match key.name().as_str() {
            FILE_NAME => Ok(self.location.url_of(file).into()),
            _ => file.folders.value(key, zone),
        });
        let values = values.collect::<Result<_>>().map_err(|error| self.of_file(file, error))?;
        let found =
            PartitionedFile::new_from_meta(file.object.clone()).with_partition_values(values);
        if !has_statistics {
            return Ok(found);
        }
        let (store, columns) = (&self.location.store, Arc::clone(schema.file_schema()));
        Ok(found.with_statistics(
            self.format.infer_stats(session, store, columns, &file.object).await?.into(),
        ))
    }
}

fn concurrency(session: &dyn Session) -> usize {
    session.config_options().execution.meta_fetch_concurrency.max(1)
}

#[async_trait]
impl TableProvider for TypedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.schema.table_schema())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// DataFusion matches a file's columns by their exact names, so each spelling gets its own scan.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self.location.list().await.map_err(|error| self.location.explain(&error))?;
        let (own, columns) = (self.schemas(session, &files).await?, self.schema.file_schema());
        let reads = Vec::from_iter(files.iter().map(|file| self.caveats(session, file)));
        let caveats: Vec<_> =
            stream::iter(reads).buffered(concurrency(session)).try_collect().await?;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ((file, own), caveats) in files.into_iter().zip(own).zip(caveats) {
            self.check_fits(&file, &own)?;
            let spelled = |column: &Arc<Field>| {
                let other = spelling_in(own.fields(), column.name())
                    .filter(|it| columns.index_of(it).is_err());
                other.unwrap_or(column.name()).clone()
            };
            groups
                .entry((Vec::from_iter(columns.fields().iter().map(spelled)), caveats))
                .or_default()
                .push(file);
        }
        let mut scans = Vec::new();
        for (kind, files) in groups {
            scans.push(self.scan_alike(session, &kind, files, projection).await?);
        }
        UnionExec::try_new(scans)
    }
}
