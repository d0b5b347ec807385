//! Tells Spark's binder what the names in a clause mean. They match in any letter case.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{
    Column, DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err,
};
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{Expr, ExprSchemable, Subquery};
use datafusion::sql::sqlparser::ast::{
    self, GroupByExpr, GroupByWithModifier, Ident, ObjectName, Query, WindowSpec, WindowType,
};
use datafusion_spark_sql::{HostFunction, Scope, Value};
use iceberg::spec::PrimitiveType;
use iceberg_txn::arrow_type;

use crate::error::near;
use crate::expr::references::as_outer;
use crate::letter_case::is_same_name;
use crate::sql::bind::query::expressions::Clause;
use crate::sql::bind::query::relations::Columns;
use crate::sql::bind::query::{QueryPlanner, twins, windows};
use crate::sql::resolve::names;

pub(super) struct ClauseScope<'a> {
    pub(super) planner: &'a QueryPlanner<'a>,
    pub(super) clause: Clause<'a>,
}

/// Whether `table`, as it is written, names the table that has `column`.
fn is_in(column: &Column, table: &[Ident]) -> bool {
    let own = column.relation.as_ref().map(|it| it.to_vec()).unwrap_or_default();
    !own.is_empty()
        && own.iter().rev().zip(table.iter().rev()).all(|(a, b)| is_same_name(a, &b.value))
}

/// The column of `columns` that `path` starts with, and the number of parts that name it.
fn find(
    planner: &QueryPlanner,
    columns: &Columns,
    path: &[Ident],
) -> Result<Option<(Column, usize)>> {
    // A table's name has at most three parts.
    for length in (1..path.len().min(4)).rev() {
        let (table, name) = (&path[..length], &path[length].value);
        let is_meant = |it: &Column| {
            is_in(it, table) && is_same_name(twins::shared_name(&it.name).unwrap_or(&it.name), name)
        };
        match &Vec::from_iter(columns.schema.columns().into_iter().filter(is_meant))[..] {
            [] => {}
            [only] if twins::shared_name(&only.name).is_none() => {
                return Ok(Some((only.clone(), length + 1)));
            }
            _ => {
                return plan_err!(
                    "{} is ambiguous",
                    ast::Expr::CompoundIdentifier(path[..=length].to_vec())
                );
            }
        }
    }
    Ok(planner.find(columns, &path[0].value)?.map(|it| (it.clone(), 1)))
}

impl ClauseScope<'_> {
    fn value(&self, expr: Expr) -> Result<Value> {
        let (_, field) = expr.to_field(&self.clause.columns.schema)?;
        Ok(Value::new(expr, &field))
    }
}

impl Scope for ClauseScope<'_> {
    fn options(&self) -> &ConfigOptions {
        self.planner.binder.options()
    }

    fn column(&self, path: &[Ident], is_in_call: bool) -> Result<Option<(Value, usize)>> {
        let Self { planner, clause } = self;
        let found = find(planner, clause.columns, path);
        let gives_way = match &found {
            Ok(Some((column, 1))) => {
                !is_in_call && (clause.yields_to_item)(&Expr::Column(column.clone()))
            }
            Ok(Some(_)) => false,
            Ok(None) | Err(_) => true,
        };
        if gives_way && let Some(item) = planner.reused_item(*clause, &path[0].value)? {
            return Ok(Some((self.value(item)?, 1)));
        } else if let Some((column, length)) = found? {
            return Ok(Some((self.value(clause.columns.read(column))?, length)));
        }
        for outer in planner.outer.iter().rev() {
            if let Some((column, length)) = find(planner, outer, path)? {
                return Ok(Some((
                    self.value(as_outer(outer.read(column), &outer.schema)?)?,
                    length,
                )));
            }
        }
        Ok(None)
    }

    fn marks_stated_casts(&self) -> bool {
        self.planner.binder.reads_text()
    }

    fn unknown_column(&self, path: &[Ident]) -> DataFusionError {
        let known = self.clause.columns.visible.iter();
        let (name, table) = (ObjectName::from(path.to_vec()), &path[..path.len() - 1]);
        let own = known.filter(|it| table.is_empty() || is_in(it, table));
        let prefix = String::from_iter(table.iter().map(|it| format!("{it}.")));
        let hint = near(&name.to_string(), own.map(|it| format!("{prefix}{}", it.name)));
        names::at(&name, plan_datafusion_err!("column {name} not found{hint}"))
    }

    fn wildcard(&self, table: &[Ident]) -> Result<Option<Vec<(String, Value)>>> {
        let Columns { schema, visible, metadata, .. } = self.clause.columns.as_ref();
        let mut columns = if table.is_empty() { visible.clone() } else { schema.columns() };
        columns.retain(|it| table.is_empty() || (is_in(it, table) && !metadata.contains(it)));
        let named = |it: Column| {
            Ok((
                twins::shared_name(&it.name).unwrap_or(&it.name).to_owned(),
                self.value(self.clause.columns.read(it))?,
            ))
        };
        (!columns.is_empty()).then(|| columns.into_iter().map(named).collect()).transpose()
    }

    fn subquery(&self, query: &Query) -> Result<Subquery> {
        self.planner.subquery(query, self.clause, None)
    }

    fn window(&self, over: &WindowType) -> Result<WindowSpec> {
        windows::spelled_out(over.clone(), self.clause.windows, &|name| name.value.to_lowercase())
    }

    fn grouping_keys(&self) -> Vec<ast::Expr> {
        let Some(GroupByExpr::Expressions(written, modifiers)) = self.clause.group_by else {
            return Vec::new();
        };
        let sets = modifiers.iter().filter_map(|it| {
            if let GroupByWithModifier::GroupingSets(sets) = it { Some(sets) } else { None }
        });
        let mut keys = Vec::new();
        for element in written.iter().chain(sets) {
            let members = match element {
                ast::Expr::Rollup(sets) | ast::Expr::Cube(sets) | ast::Expr::GroupingSets(sets) => {
                    sets.concat()
                }
                key => vec![key.clone()],
            };
            for key in members {
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
        keys
    }

    fn parameter(&self, name: &str) -> Result<ScalarValue> {
        self.planner.binder.parameters.value(name).cloned()
    }

    fn function(&self, name: &str) -> Option<HostFunction> {
        let binder = self.planner.binder;
        let aggregate = || {
            binder
                .state
                .aggregate_functions()
                .get(name)
                .map(Arc::clone)
                .map(HostFunction::Aggregate)
        };
        binder.get_function_meta(name).map(HostFunction::Scalar).or_else(aggregate)
    }

    fn other_type(&self, name: &str) -> Option<DataType> {
        let of = match name {
            "TIME" => PrimitiveType::Time,
            "TIMESTAMPTZ" => PrimitiveType::Timestamptz,
            "TIMESTAMP_NS" => PrimitiveType::TimestampNs,
            "TIMESTAMPTZ_NS" => PrimitiveType::TimestamptzNs,
            _ => return None,
        };
        arrow_type(&of.into()).ok()
    }
}
