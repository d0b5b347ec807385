//! SHOW and DESCRIBE on Iceberg catalogs, and SHOW FUNCTIONS.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::datatypes::DataType::{Boolean, Utf8};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use glob::Pattern;
use iceberg::NamespaceIdent;

use super::output::{one_row, schema, texts};
use super::{TableName, show_create};
use crate::error::{External, unsupported};
use crate::expr::types::describe;
use crate::plan::{Command, CommandRun};
use crate::session::{RegisteredCatalog, SqlDialect};

pub(crate) enum Show {
    Schemas(Arc<RegisteredCatalog>, NamePattern),
    Tables {
        catalog: Arc<RegisteredCatalog>,
        namespace: NamespaceIdent,
        pattern: NamePattern,
        dialect: SqlDialect,
    },
    /// Those of Spark's functions that are built.
    Functions(NamePattern),
    Columns(TableName),
    Properties(TableName),
    CreateTable(TableName),
}

#[async_trait]
impl Command for Show {
    fn name(&self) -> &str {
        match self {
            Self::Schemas(..) => "SHOW SCHEMAS",
            Self::Tables { .. } => "SHOW TABLES",
            Self::Functions(_) => "SHOW FUNCTIONS",
            Self::Columns(_) => "DESCRIBE",
            Self::Properties(_) => "SHOW TBLPROPERTIES",
            Self::CreateTable(_) => "SHOW CREATE TABLE",
        }
    }

    fn schema(&self) -> SchemaRef {
        schema(match self {
            Self::Schemas(..) => &[("namespace", Utf8)],
            Self::Functions(_) => &[("function", Utf8)],
            Self::Tables { dialect: SqlDialect::Spark, .. } => {
                &[("namespace", Utf8), ("tableName", Utf8), ("isTemporary", Boolean)]
            }
            Self::Tables { dialect: SqlDialect::DataFusion, .. } => {
                &[("namespace", Utf8), ("table_name", Utf8), ("is_temporary", Boolean)]
            }
            Self::Columns(_) => {
                &[("column_name", Utf8), ("data_type", Utf8), ("is_nullable", Utf8)]
            }
            Self::Properties(_) => &[("key", Utf8), ("value", Utf8)],
            Self::CreateTable(_) => &[("createtab_stmt", Utf8)],
        })
    }

    fn is_allowed_in_transaction(&self) -> bool {
        true
    }

    async fn run(&self, run: &CommandRun) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Schemas(catalog, pattern) => {
                let namespaces = catalog.inner.namespaces().await.external()?;
                let names = namespaces.iter().map(|namespace| namespace.join("."));
                Ok(vec![texts(names.filter(|it| pattern.matches(it)))])
            }
            Self::Functions(pattern) => {
                let names = datafusion_spark_sql::function_names().into_iter();
                Ok(vec![texts(names.filter(|it| pattern.matches(it)).map(String::from))])
            }
            Self::Tables { catalog, namespace, pattern, dialect } => {
                let stored = catalog.inner.tables(namespace).await.external()?;
                let stored = stored.into_iter().map(|table| (table.name, false));
                let namespace = namespace.join(".");
                let views = [&namespace, RegisteredCatalog::TEMPORARY_VIEWS]
                    .map(|it| catalog.temporary_names(it));
                let all = stored.chain(views.concat().into_iter().map(|name| (name, true)));
                let (tables, temporary): (Vec<_>, Vec<_>) =
                    all.filter(|(name, _)| pattern.matches(name)).unzip();
                // In Spark a temporary view is in no namespace.
                let is_outside = |is_view: bool| is_view && *dialect == SqlDialect::Spark;
                let namespaces =
                    temporary.iter().map(|it| if is_outside(*it) { "" } else { &namespace });
                let namespaces = texts(namespaces.map(String::from));
                Ok(vec![namespaces, texts(tables), Arc::new(BooleanArray::from(temporary))])
            }
            Self::Columns(table) => {
                let table = table.load().await?;
                let fields = table.schema().as_struct().fields().iter();
                Ok(vec![
                    texts(fields.clone().map(|field| field.name.clone())),
                    texts(fields.clone().map(|field| describe(&field.field_type))),
                    texts(fields.map(|field| if field.required { "NO" } else { "YES" }.to_owned())),
                ])
            }
            Self::Properties(table) => {
                let properties = show_create::properties(&table.load().await?);
                let (keys, values): (Vec<_>, Vec<_>) = properties.into_iter().unzip();
                Ok(vec![texts(keys), texts(values)])
            }
            Self::CreateTable(table) => {
                let dialect = SqlDialect::of(run.state.config_options());
                one_row([
                    show_create::statements(&table.name, &table.load().await?, dialect)?.into()
                ])
            }
        }
    }
}

/// The pattern of a SHOW, where `*` stands for any text and `|` separates alternatives.
pub(crate) struct NamePattern(Vec<Pattern>);

impl NamePattern {
    pub(crate) fn new(pattern: Option<String>) -> Result<Self> {
        let pattern = pattern.unwrap_or("*".into()).trim().to_lowercase();
        let is_plain = pattern.chars().all(|it| it.is_alphanumeric() || "_-%*|".contains(it));
        match pattern.split('|').map(Pattern::new).collect() {
            Ok(patterns) if is_plain => Ok(Self(patterns)),
            _ => unsupported(format!("SHOW with the regular expression '{pattern}'")),
        }
    }

    fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.matches(&name.to_lowercase()))
    }
}
