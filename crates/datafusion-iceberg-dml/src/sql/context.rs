//! The tables, functions and types that one statement can name.
//!
//! DataFusion's own is private, and cannot bind an expression that holds a subquery.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::file_options::file_type::FileType;
use datafusion::common::{
    DFSchema, ResolvedTableReference, Result, TableReference, plan_datafusion_err,
};
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::var_provider::{VarType, is_system_variables};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource,
    WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use super::casts::SparkTypes;
use super::names::{self, Spellings};
use super::refusals::Refusals;
use super::selectors::{self, Rename};
use super::table_names::TableNames;
use super::tables::Tables;
use super::wildcards::HideMetadataColumns;
use super::{files, hints, limits, respell, syntax, tokens};
use crate::error::refuse;
use crate::provider::{IcebergTable, METADATA_COLUMNS};
use crate::{functions, text};

pub(super) struct Binder<'a> {
    pub(super) state: &'a SessionState,
    pub(super) spellings: Spellings,
    /// Whether the statement is a MERGE WITH SCHEMA EVOLUTION.
    pub(super) evolves_schema: bool,
    tables: HashMap<ResolvedTableReference, Arc<dyn TableProvider>>,
    /// For the tables that were not found.
    hints: HashMap<ResolvedTableReference, String>,
    types: Arc<dyn TypePlanner>,
}

impl<'a> Binder<'a> {
    /// Parses a statement and loads its tables.
    pub(super) async fn prepare(
        state: &'a SessionState,
        mut tokens: Vec<TokenWithSpan>,
    ) -> Result<(Self, Statement)> {
        let versions = selectors::take_versions(state, &mut tokens).await?;
        let evolves_schema = respell::writes(state, &mut tokens)?;
        let metadata: Vec<&str> =
            METADATA_COLUMNS.into_iter().filter(|name| tokens::mentions(&tokens, name)).collect();
        let wants_metadata = !metadata.is_empty();
        refuse(
            "a metadata column in a statement",
            &[(wants_metadata && tokens::mentions(&tokens, "natural"), "a NATURAL join")],
        )?;
        let mut statement = tokens::parse(state, tokens.clone())?;
        let table_names = TableNames::of(&mut statement)?;
        let selected = selectors::select(state, &mut statement, &versions).await?;
        syntax::visit(&mut statement, &mut Rename(&selected))?;
        files::connect_location(state, &statement).await?;
        let Tables { mut loaded, hints } = Tables::load(state, &mut statement, &selected).await?;
        for table in loaded.values_mut().filter(|_| wants_metadata) {
            if let Some(iceberg) = table.downcast_ref::<IcebergTable>() {
                *table = Arc::new(iceberg.clone().with_metadata_columns(&metadata)?);
            }
        }
        let folds = state.config_options().sql_parser.enable_ident_normalization;
        let spellings =
            Spellings::of(loaded.values().filter(|_| folds).map(|table| table.schema()));
        spellings.fold_tokens(&mut tokens, &table_names);

        let session_types =
            SessionStateBuilder::new_from_existing(state.clone()).type_planner().take();
        let binder = Self {
            state,
            spellings,
            evolves_schema,
            tables: loaded,
            hints,
            types: Arc::new(SparkTypes {
                session: session_types,
                zone: state.config_options().execution.time_zone.clone(),
            }),
        };
        let mut statement = tokens::parse(state, tokens)?;
        syntax::visit(&mut statement, &mut Rename(&selected))?;
        syntax::visit(&mut statement, &mut Refusals)?;
        syntax::visit(&mut statement, &mut syntax::Mend)?;
        syntax::visit(&mut statement, &mut limits::Shallow::default())?;
        syntax::visit(&mut statement, &mut &binder.spellings)?;
        if wants_metadata {
            syntax::visit(
                &mut statement,
                &mut HideMetadataColumns {
                    columns_of: |name: &ObjectName| binder.metadata_columns(name),
                    ctes: Vec::new(),
                },
            )?;
        }
        Ok((binder, statement))
    }

    fn metadata_columns(&self, name: &ObjectName) -> Vec<String> {
        let table = self.named(name).ok();
        let table = table.and_then(|table| table.downcast_ref::<IcebergTable>());
        let columns = table.map_or(&[][..], IcebergTable::metadata_columns);
        columns.iter().map(|column| column.name.clone()).collect()
    }

    pub(super) fn named(&self, name: &ObjectName) -> Result<&Arc<dyn TableProvider>> {
        self.table(names::table_reference(self.state, name)?).map_err(|it| hints::at(name, it))
    }

    pub(super) fn table(&self, name: TableReference) -> Result<&Arc<dyn TableProvider>> {
        let name = names::resolve(self.state, name);
        let hint = self.hints.get(&name).map_or("", String::as_str);
        self.tables.get(&name).ok_or_else(|| plan_datafusion_err!("table '{name}' not found{hint}"))
    }

    pub(super) fn planner(&self) -> SqlToRel<'_, Self> {
        SqlToRel::new(self)
    }

    /// Plans anything that DataFusion can.
    pub(super) fn plan_query(&self, statement: Statement) -> Result<LogicalPlan> {
        let is_query = matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)));
        let plan = self.planner().statement_to_plan(statement)?;
        text::check(&[&plan], &[])?;
        match plan {
            LogicalPlan::Copy(mut copy) => {
                copy.input = Arc::new(self.spellings.restore(Arc::unwrap_or_clone(copy.input))?);
                Ok(LogicalPlan::Copy(copy))
            }
            plan if is_query => self.spellings.restore(plan),
            plan => Ok(plan),
        }
    }
}

pub(super) fn simplifier(state: &SessionState, schema: Arc<DFSchema>) -> ExprSimplifier {
    let context = SimplifyContext::builder()
        .with_schema(schema)
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    ExprSimplifier::new(context.build())
}

impl ContextProvider for Binder<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self.table(name.clone())?;
        let source = provider_as_source(Arc::clone(table));
        if table
            .schema()
            .fields()
            .iter()
            .all(|field| self.spellings.shown(field.name()) == *field.name())
        {
            return Ok(source);
        }
        let folded = self.spellings.fold(LogicalPlanBuilder::scan(name, source, None)?.build()?)?;
        Ok(provider_as_source(Arc::new(ViewTable::new(folded, None))))
    }

    fn get_file_type(&self, extension: &str) -> Result<Arc<dyn FileType>> {
        let format = self.state.get_file_format_factory(extension);
        format
            .map(format_as_file_type)
            .ok_or_else(|| plan_datafusion_err!("no file format has the extension '{extension}'"))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = self
            .state
            .table_functions()
            .get(name)
            .ok_or_else(|| plan_datafusion_err!("table function '{name}' not found"))?;
        let (nothing, simplifier) =
            (DFSchema::empty(), simplifier(self.state, Arc::new(DFSchema::empty())));
        let args = args
            .into_iter()
            .map(|arg| simplifier.simplify(simplifier.coerce(arg, &nothing)?))
            .collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        self.state.relation_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::clone(&self.types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned().or_else(|| functions::named(name))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, names: &[String]) -> Option<DataType> {
        let kind = if is_system_variables(names) { VarType::System } else { VarType::UserDefined };
        self.state.execution_props().get_var_provider(kind)?.get_type(names)
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
