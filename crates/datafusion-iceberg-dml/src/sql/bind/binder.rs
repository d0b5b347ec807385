//! The `ContextProvider` through which DataFusion's SQL planner finds tables, functions and types.
//!
//! DataFusion's own provider is private, and its public API cannot bind an expression that contains
//! a subquery.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::file_options::file_type::FileType;
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err};
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::var_provider::{VarType, is_system_variables};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource,
    WindowUDF,
};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use parking_lot::Mutex;

use super::casts::SparkTypes;
use super::embedded::EmbeddedQuery;
use crate::catalog::IcebergTable;
use crate::expr::names::Names;
use crate::expr::transforms;
use crate::expr::uuid_text::{UUID_TEXT, uuid_text};
use crate::plan::builder::simplifier;
use crate::session::SqlDialect;
use crate::source::files::FILE_NAME;
use crate::source::text::Uses;
use crate::sql::resolve::{Parameters, Resolved, Spellings, Tables, names};
use crate::workarounds::{mended, series};

pub(super) struct Binder<'a> {
    pub(super) state: &'a SessionState,
    pub(super) spellings: &'a Spellings,
    pub(super) parameters: &'a Parameters,
    tables: &'a Tables,
    /// The planner that binds parameters, followed by the session's planners.
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    types: Arc<dyn TypePlanner>,
    reads_text: OnceLock<bool>,
    /// What the plan does with the columns of text files.
    pub(super) uses: Mutex<Uses>,
    pub(super) embedded: Arc<EmbeddedQuery>,
    /// `embedded`, followed by the session's planners.
    relation_planners: Vec<Arc<dyn RelationPlanner>>,
    pub(super) names: Names,
}

impl<'a> Binder<'a> {
    pub(super) fn new(
        state: &'a SessionState,
        resolved: &'a Resolved,
        parameters: &'a Parameters,
    ) -> Self {
        let mut expr_planners = state.expr_planners().to_vec();
        expr_planners.insert(0, Arc::new(parameters.clone()));
        let session = SessionStateBuilder::new_from_existing(state.clone()).type_planner().take();
        let zone = state.config_options().execution.time_zone.clone();
        let Resolved { tables, spellings, .. } = resolved;
        let types = Arc::new(SparkTypes { session, zone });
        let (uses, names, embedded) =
            (Mutex::default(), Names::default(), Arc::<EmbeddedQuery>::default());
        let mut relation_planners = state.relation_planners().to_vec();
        relation_planners.insert(0, Arc::clone(&embedded) as _);
        Self {
            state,
            spellings,
            parameters,
            tables,
            expr_planners,
            types,
            reads_text: OnceLock::new(),
            uses,
            embedded,
            relation_planners,
            names,
        }
    }

    /// Whether a table of the statement is a text file, or a view of one.
    pub(super) fn reads_text(&self) -> bool {
        *self.reads_text.get_or_init(|| self.tables.reads_text())
    }

    /// Whether the uses so far will change the type of a text file's column.
    pub(super) fn will_retype(&self) -> bool {
        self.tables.would_retype(&self.uses.lock())
    }

    pub(super) fn named(&self, name: &ObjectName) -> Result<&Arc<dyn TableProvider>> {
        let reference = names::table_reference(self.state, name)?;
        self.tables.get(self.state, reference).map_err(|error| names::at(name, error))
    }

    /// How many metadata columns were added to the end of the schema of the table `name`.
    pub(super) fn metadata_columns(&self, name: &ObjectName) -> usize {
        let Ok(table) = self.named(name) else { return 0 };
        match table.downcast_ref::<IcebergTable>() {
            Some(table) => table.metadata_columns().len(),
            None if table.get_logical_plan().is_some() => 0,
            None => table.schema().fields().last().is_some_and(|it| it.name() == FILE_NAME).into(),
        }
    }

    pub(super) fn planner(&self) -> SqlToRel<'_, Self> {
        SqlToRel::new(self)
    }

    /// Plans a statement that writes no Iceberg table, and restores the spelling of its output
    /// columns.
    pub(super) fn plan_query(&self, statement: Statement) -> Result<LogicalPlan> {
        let is_query = matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)));
        let plan = self.plan_statement(statement)?;
        let casts = SqlDialect::of(self.state.config_options()).casts();
        self.uses.lock().trace(&[&plan], &[], casts)?;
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

impl ContextProvider for Binder<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self.tables.get(self.state, name.clone())?;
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
            .and_then(|table| series::finite(name, &args, table))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::clone(&self.types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let function = self.state.scalar_functions().get(name).cloned();
        function
            .map(mended)
            .or_else(|| transforms::named(name))
            .or_else(|| (name == UUID_TEXT).then(|| uuid_text().into()))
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
