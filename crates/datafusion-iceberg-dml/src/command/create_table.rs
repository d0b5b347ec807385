//! CREATE TABLE and REPLACE TABLE, with or without a query.
//!
//! The table and its first rows are one commit, so a query that fails leaves no table.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use iceberg::TableCreation;
use iceberg::spec::{FormatVersion, NestedField, NestedFieldRef, PartitionSpec, Schema, Transform};
use iceberg_txn::ErrorKind;
use iceberg_txn::alter::{Alteration, Term};

use super::{TableName, ignoring};
use crate::catalog::IcebergTable;
use crate::error::{External, IcebergError, refuse};
use crate::exec::Replaces;
use crate::exec::write::settings::check_settings;
use crate::expr::assign::Members;
use crate::expr::types::field_named;
use crate::plan::builder::insert::BoundInsert;
use crate::plan::builder::new_columns::default_of;
use crate::plan::{Command, CommandRun};
use crate::source::text::Uses;

/// What to do if the table already exists, or does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CreateMode {
    #[default]
    Create,
    CreateIfNotExists,
    CreateOrReplace,
    Replace,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TableDefinition {
    pub(crate) mode: CreateMode,
    pub(crate) columns: Vec<NestedFieldRef>,
    pub(crate) partitioning: Vec<Term>,
    pub(crate) properties: HashMap<String, String>,
    pub(crate) location: Option<String>,
}

impl TableDefinition {
    /// Takes the columns of `model`, and its partitioning unless the statement has its own.
    pub(crate) fn copy_layout(&mut self, model: &iceberg_txn::Table) {
        // An initial default stands for the rows of old files, which a new table has none of.
        let copied = |field: &NestedFieldRef| {
            Arc::new(NestedField { initial_default: None, ..field.as_ref().clone() })
        };
        self.columns = model.schema().as_struct().fields().iter().map(copied).collect();
        let fields = model
            .metadata()
            .default_partition_spec()
            .fields()
            .iter()
            .filter(|it| it.transform != Transform::Void);
        let terms = fields.filter_map(|it| {
            Some(Term(it.transform, model.schema().name_by_field_id(it.source_id)?.into()))
        });
        if self.partitioning.is_empty() {
            self.partitioning = terms.collect();
        }
    }
}

pub(crate) struct CreateTable {
    pub(crate) table: TableName,
    pub(crate) definition: TableDefinition,
    /// The index of each column that has a DEFAULT, and its value.
    pub(crate) defaults: Vec<(usize, ScalarValue)>,
    /// The query after AS. It has the table's columns, in order.
    pub(crate) query: Option<LogicalPlan>,
    /// The result schema: that of an INSERT if there is a query, and otherwise empty.
    pub(crate) result: SchemaRef,
}

#[async_trait]
impl Command for CreateTable {
    fn name(&self) -> &str {
        if self.query.is_some() { "CREATE TABLE AS" } else { "CREATE TABLE" }
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.result)
    }

    async fn run(&self, run: &CommandRun) -> Result<Vec<ArrayRef>> {
        let may_exist = self.definition.mode == CreateMode::CreateIfNotExists;
        if self.table.is_temporary() && may_exist {
            return Ok(Vec::new());
        } else if self.table.is_temporary() {
            return plan_err!("a view or temporary table {} already exists", self.table.name);
        }
        let mut fields = self.definition.columns.clone();
        for (column, value) in &self.defaults {
            let default = default_of(&run.state, &fields[*column], value).await?;
            Arc::make_mut(&mut fields[*column]).write_default = default;
        }
        let has_defaults = fields.iter().any(|field| field.write_default.is_some());
        let schema = Schema::builder().with_fields(fields).build().external()?;
        let Some(target) = self.empty_table(schema).await? else { return Ok(Vec::new()) };
        if has_defaults && target.table.metadata().format_version() < FormatVersion::V3 {
            return plan_err!(
                "a column default needs format version 3: set 'format-version' = '3'"
            );
        }
        check_settings(&target.table)?;

        let created = match &self.query {
            Some(query) => insert(run, target, query.clone()).await,
            None => {
                let pinned = target.pin(&run.statement).await?;
                let transaction = target.begin(&run.statement, &pinned).await?;
                run.statement.commit(transaction).await.map(|_| Vec::new())
            }
        };
        let result = match created {
            // Another writer has created the table meanwhile.
            Err(error) if may_exist && error.kind() == ErrorKind::AlreadyExists => Vec::new(),
            other => other?,
        };
        self.table.catalog.note_table(&self.table.ident, true);
        Ok(result)
    }
}

impl CreateTable {
    /// Stages the new or replaced table, without committing it. `None` if IF NOT EXISTS found a
    /// table.
    async fn empty_table(&self, schema: Schema) -> Result<Option<IcebergTable>> {
        let TableName { catalog, ident, .. } = &self.table;
        let TableDefinition { mode, partitioning, properties, location, .. } =
            self.definition.clone();
        let spec = partition_spec(&schema, &partitioning)?;
        let provider = |table| IcebergTable::new(Arc::clone(catalog), table);
        if matches!(mode, CreateMode::CreateOrReplace | CreateMode::Replace)
            && let loaded = catalog.inner.load_table(ident).await
            && let Some(old) = ignoring(ErrorKind::NotFound, mode != CreateMode::Replace, loaded)?
        {
            let path = |location: &str| PathBuf::from(location.trim_start_matches("file:"));
            let moves = location.is_some_and(|new| path(&new) != path(old.metadata().location()));
            refuse("REPLACE TABLE", &[(moves, "another LOCATION")])?;
            let names = spec.fields().iter().map(|field| Some(field.name.clone()));
            let partitioning = partitioning.into_iter().zip(names).collect();
            let replace = Alteration::Replace { schema: schema.into(), partitioning, properties };
            return provider(old)?.altered(replace).map(Some);
        }
        let creation = TableCreation::builder()
            .name(ident.name.clone())
            .location_opt(location)
            .partition_spec(spec.into_unbound())
            .schema(schema)
            .properties(properties)
            .build();
        let staged = catalog.inner.stage_table(&ident.namespace, creation).await;
        let may_exist = mode == CreateMode::CreateIfNotExists;
        ignoring(ErrorKind::AlreadyExists, may_exist, staged)?.map(provider).transpose()
    }
}

/// Commits `target` with the rows of `query`, and returns the result of that INSERT.
async fn insert(
    run: &CommandRun,
    target: IcebergTable,
    query: LogicalPlan,
) -> Result<Vec<ArrayRef>> {
    let insert = BoundInsert {
        replaces: if target.alteration.is_some() { Replaces::Table } else { Replaces::Nothing },
        columns: (0..target.fields().len()).collect(),
        constants: Vec::new(),
        members: Members::ByName,
        target,
    };
    let mut uses = Uses::default();
    let plan = insert.of_query(run.state.config_options(), query, &mut uses)?;
    uses.check()?;
    let mut counts = DataFrame::new(run.state.clone(), plan).collect().await?;
    Ok(counts.pop().map(|counts| counts.columns().to_vec()).unwrap_or_default())
}

/// Builds the partition spec, with the field names that Iceberg Java generates.
fn partition_spec(schema: &Schema, partitioning: &[Term]) -> Result<PartitionSpec> {
    let mut spec = PartitionSpec::builder(schema.clone());
    for Term(transform, source) in partitioning {
        let field = field_named(schema, source);
        let field =
            field.ok_or_else(|| plan_datafusion_err!("partition column {source} not found"))?;
        if transform.result_type(&field.field_type).is_err() {
            return plan_err!(
                "cannot partition by {transform} of {source}, whose type is {}",
                field.field_type
            );
        }
        let source = schema.name_by_field_id(field.id).unwrap_or(source);
        let name = match transform {
            Transform::Identity => source.to_owned(),
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            other => format!("{source}_{other}"),
        };
        spec = spec.add_partition_field(source, name, *transform).external()?;
    }
    spec.build().external()
}
