//! The parts of FROM that only Spark has: generators, `range`, LATERAL VIEW, PIVOT and UNPIVOT.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result, TableReference, plan_err};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::sql::sqlparser::ast::{
    self, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    LateralView, NullInclusion, ObjectName, PivotValueSource, TableAlias, TableFactor,
};
use datafusion_spark_sql::{Generator, column_name};

use super::{renamed, with_binder};
use crate::error::unsupported;
use crate::expr::plans::{columns, filter, project};
use crate::expr::references::used_columns;
use crate::sql::bind::query::QueryPlanner;
use crate::sql::bind::query::expressions::Clause;
use crate::sql::bind::query::grouping::Grouping;
use crate::sql::bind::query::relations::Relation;

pub(super) fn plan(planner: &QueryPlanner, factor: &TableFactor) -> Result<Option<Relation>> {
    let (rows, alias) = match factor {
        TableFactor::Table {
            name, args: Some(ast::TableFunctionArgs { args, .. }), alias, ..
        }
        | TableFactor::Function { name, args, alias, .. } => {
            let one_row = Relation::of(LogicalPlanBuilder::empty(true).build()?)?;
            if let Some(generated) =
                generate(planner, &one_row, &call(name, args), false, &Names::of(alias))?
            {
                return Ok(Some(generated));
            }
            (table_function(planner, name, args)?, alias)
        }
        TableFactor::Pivot {
            table,
            aggregate_functions,
            value_column,
            value_source,
            default_on_null,
            alias,
        } => {
            let (PivotValueSource::List(values), None) = (value_source, default_on_null) else {
                return unsupported("PIVOT with anything but a list of values");
            };
            let input = planner.factor(table)?;
            let cells = with_binder(planner, Clause::over(&input.columns), |it| {
                it.pivot(aggregate_functions, value_column, values)
            })?;
            let mut keys = unused(&input, cells.iter().map(|it| &it.1))?;
            let (names, mut cells): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
            let grouping = Grouping::by(keys.clone());
            let groups = planner.grouped(
                input.plan,
                grouping,
                &mut Vec::from_iter(keys.iter_mut().chain(&mut cells)),
            )?;
            (
                project(
                    groups,
                    keys.into_iter()
                        .chain(cells.into_iter().zip(names).map(|(it, name)| it.alias(name))),
                )?,
                alias,
            )
        }
        TableFactor::Unpivot { table, value, name, columns: sets, null_inclusion, alias } => {
            let input = planner.factor(table)?;
            let values = if let ast::Expr::Tuple(values) = value {
                &values[..]
            } else {
                std::slice::from_ref(value)
            };
            let values = Vec::from_iter(values.iter().map(column_name));
            let generator = with_binder(planner, Clause::over(&input.columns), |it| {
                it.unpivot(&values, &name.value, sets)
            })?;
            let kept = unused(&input, [&generator.rows])?;
            let made = with_rows(planner, &input, &generator, &Names::default())?;
            let made_columns = columns(&made.plan).split_off(input.plan.schema().fields().len());
            let is_present = disjunction(made_columns[1..].iter().cloned().map(Expr::is_not_null));
            let rows = filter(
                made.plan,
                is_present.filter(|_| *null_inclusion != Some(NullInclusion::IncludeNulls)),
            )?;
            (project(rows, [kept, made_columns].concat())?, alias)
        }
        TableFactor::Table { .. }
        | TableFactor::Derived { .. }
        | TableFactor::NestedJoin { .. } => return Ok(None),
        other => return unsupported(format!("{other}, in Spark's dialect,")),
    };
    Relation::of(alias.iter().try_fold(rows, |rows, it| planner.aliased(rows, it))?).map(Some)
}

/// The columns of `input` that none of `exprs` uses.
fn unused<'a>(input: &Relation, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Expr>> {
    let mut rest = input.columns.visible.clone();
    for expr in exprs {
        let used = used_columns(expr)?;
        rest.retain(|it| !used.contains(it));
    }
    Ok(rest.into_iter().map(Expr::Column).collect())
}

/// Plans `range`, or a table function that Spark does not have.
fn table_function(
    planner: &QueryPlanner,
    name: &ObjectName,
    args: &[FunctionArg],
) -> Result<LogicalPlan> {
    let name = name.to_string().to_lowercase();
    if name == "identifier" {
        return unsupported("IDENTIFIER(...)");
    }
    let value = |arg: &FunctionArg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
            planner.row_expr(value, &DFSchema::empty())
        }
        other => unsupported(format!("{other} as an argument of {name}")),
    };
    let mut args = args.iter().map(value).collect::<Result<Vec<_>>>()?;
    if name == "range" {
        // A fourth argument is the number of Spark's partitions.
        args.truncate(if args.len() == 4 { 3 } else { args.len() });
        args = args.into_iter().map(|it| cast(it, DataType::Int64)).collect();
    }
    let table = planner.binder.get_table_function_source(&name, args)?;
    let rows = LogicalPlanBuilder::scan(TableReference::bare(format!("{name}()")), table, None)?
        .build()?;
    match columns(&rows).pop() {
        Some(value) if name == "range" => project(rows, [value.alias("id")]),
        _ => Ok(rows),
    }
}

/// A table function as the call that it would be in a SELECT.
fn call(name: &ObjectName, args: &[FunctionArg]) -> ast::Expr {
    let args = FunctionArgumentList {
        duplicate_treatment: None,
        args: args.to_vec(),
        clauses: Vec::new(),
    };
    ast::Expr::Function(Function {
        name: name.clone(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// What the table that a generator makes, and its columns, are called.
#[derive(Default)]
struct Names {
    table: Option<String>,
    columns: Vec<Ident>,
}

impl Names {
    fn of(alias: &Option<TableAlias>) -> Self {
        let columns = alias.iter().flat_map(|it| &it.columns).map(|it| it.name.clone()).collect();
        Self { table: alias.as_ref().map(|it| it.name.value.clone()), columns }
    }
}

pub(super) fn lateral(
    planner: &QueryPlanner,
    left: &Relation,
    factor: &TableFactor,
    is_outer: bool,
) -> Result<Option<Relation>> {
    let TableFactor::Function { lateral: true, name, args, alias, .. } = factor else {
        return Ok(None);
    };
    generate(planner, left, &call(name, args), is_outer, &Names::of(alias))
}

pub(super) fn lateral_view(
    planner: &QueryPlanner,
    left: &Relation,
    view: &LateralView,
) -> Result<Relation> {
    let table =
        view.lateral_view_name.0.last().and_then(|it| it.as_ident()).map(|it| it.value.clone());
    let names = Names { table, columns: view.lateral_col_alias.clone() };
    match generate(planner, left, &view.lateral_view, view.outer, &names)? {
        Some(rows) => Ok(rows),
        None => plan_err!(
            "LATERAL VIEW needs a generator such as explode, and {} is none",
            view.lateral_view
        ),
    }
}

/// `None` unless `call` is one of a generator.
fn generate(
    planner: &QueryPlanner,
    left: &Relation,
    call: &ast::Expr,
    is_outer: bool,
    names: &Names,
) -> Result<Option<Relation>> {
    let left = planner
        .qualified(Relation { plan: left.plan.clone(), columns: Arc::clone(&left.columns) })?;
    let generator = with_binder(planner, Clause::over(&left.columns), |binder| {
        binder.generator(call, is_outer)
    })?;
    generator.map(|it| with_rows(planner, &left, &it, names)).transpose()
}

/// Repeats each row of `left` for the rows that `generator` makes of it, and adds their columns.
fn with_rows(
    planner: &QueryPlanner,
    left: &Relation,
    generator: &Generator,
    names: &Names,
) -> Result<Relation> {
    let made = renamed(
        generator.columns(&Expr::Unnest(Unnest::new(generator.rows.clone())))?,
        &names.columns,
    )?;
    let table = TableReference::bare(
        names.table.clone().unwrap_or_else(|| planner.binder.names.next("generator")),
    );
    let (added, mut values): (Vec<_>, Vec<_>) =
        made.into_iter().map(|(name, it)| (Column::new(Some(table.clone()), name), it)).unzip();
    let rows = planner.unnests(left.plan.clone(), &mut values)?;
    let values = values
        .into_iter()
        .zip(&added)
        .map(|(it, name)| it.alias_qualified(name.relation.clone(), &name.name));
    let rows = project(rows, columns(&left.plan).into_iter().chain(values))?;
    Relation::new(rows, [&left.columns.visible[..], &added].concat(), left.columns.metadata.clone())
}
