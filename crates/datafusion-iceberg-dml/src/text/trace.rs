//! Follows the columns of text files through a plan, to where a conversion would change a value.
//!
//! `1.10` that was read as a number must not be stored as `1.1`, nor `7` match the key `007`.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Subquery};

use super::TextTable;
use super::retype::{Origin, Retyped};
use super::shape::is_same_name;
use crate::assign::assigned_value;
use crate::logical::subquery_of;

/// Their result is one of their arguments, or of its values.
const CHOOSING: [&str; 15] = [
    "any_value",
    "array_agg",
    "array_element",
    "coalesce",
    "first_value",
    "greatest",
    "lag",
    "last_value",
    "lead",
    "least",
    "max",
    "min",
    "nth_value",
    "nullif",
    "nvl",
];
/// They make text of a value on purpose.
const FORMATTING: [&str; 3] = ["arrow_typeof", "format_string", "to_char"];

/// Fails with [`Retyped`] if `exprs`, over the rows of `inputs`, or those plans misuse a column.
pub(crate) fn check(inputs: &[&LogicalPlan], exprs: &[&Expr]) -> Result<()> {
    if !inputs.iter().any(|plan| reads_text(plan)) && !exprs.iter().any(|it| asks_text(it)) {
        return Ok(());
    }
    let mut tracer = Tracer::default();
    tracer.node(inputs, exprs, &[])?;
    match tracer.wanted.0.is_empty() {
        true => Ok(()),
        false => Err(DataFusionError::External(Box::new(tracer.wanted))),
    }
}

/// For a `SELECT *` whose columns go by position to `targets`, among the table's `columns`.
pub(crate) fn check_order(query: &LogicalPlan, targets: &[&str], columns: &[&str]) -> Result<()> {
    if !reads_text(query) {
        return Ok(());
    }
    let (values, mut file, mut has_header) = (Tracer::default().plan(query)?, None, false);
    for ((field, value), target) in query.schema().fields().iter().zip(&values).zip(targets) {
        let Some(origin) = value.named(field.name()) else { continue };
        let is_known = columns.iter().any(|column| is_same_name(column, field.name()));
        if is_known && !is_same_name(target, field.name()) {
            return plan_err!(
                "INSERT goes by position, and would put the column {} of {} into {target}: select \
                 the columns by name",
                field.name(),
                origin.file
            );
        }
        (file, has_header) = (Some(&origin.file), has_header || is_known);
    }
    match file.filter(|_| !has_header) {
        Some(file) => plan_err!(
            "the first line of {file} names no column of the table: if it is a header, select the \
             columns by name"
        ),
        None => Ok(()),
    }
}

fn file_of(plan: &LogicalPlan) -> Option<String> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<TextTable>()?.name.clone())
}

fn reads_text(plan: &LogicalPlan) -> bool {
    let found = plan.apply_with_subqueries(|plan| {
        Ok(file_of(plan).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
    });
    !matches!(found, Ok(TreeNodeRecursion::Continue))
}

fn asks_text(expr: &Expr) -> bool {
    let asks = |part: &Expr| Ok(subquery_of(part).is_some_and(|it| reads_text(&it.subquery)));
    expr.exists(asks).unwrap_or(true)
}

/// What an expression gives: for each column of a file that it may be, the type that it has.
#[derive(Clone, Default)]
struct Value {
    origins: HashSet<(Origin, DataType)>,
    is_text: bool,
    is_literal: bool,
}

impl Value {
    fn named(&self, name: &str) -> Option<&Origin> {
        let mut origins = self.origins.iter().map(|(origin, _)| origin);
        origins.find(|it| matches!(&it.path[..], [only] if is_same_name(only, name)))
    }

    fn member(&self, name: &str) -> Self {
        let origins = self.origins.iter().filter_map(|(origin, of)| {
            let DataType::Struct(members) = element(of) else { return None };
            let member = members.iter().find(|it| is_same_name(it.name(), name))?;
            let path = [&origin.path[..], std::slice::from_ref(member.name())].concat();
            Some((Origin { path, ..origin.clone() }, member.data_type().clone()))
        });
        Self { origins: origins.collect(), ..Self::default() }
    }
}

fn element(of: &DataType) -> &DataType {
    if let DataType::List(item) = of { element(item.data_type()) } else { of }
}

fn is_whole(of: &DataType) -> bool {
    of.is_integer() || matches!(of, DataType::Decimal128(_, 0))
}

#[derive(Default)]
struct Tracer {
    wanted: Retyped,
    /// The columns in sight, those of outer queries first.
    columns: Vec<(Column, Value)>,
}

impl Tracer {
    fn plan(&mut self, plan: &LogicalPlan) -> Result<Vec<Value>> {
        let mut values = match plan {
            LogicalPlan::TableScan(_) => {
                let file = file_of(plan);
                let value = |field: &FieldRef| {
                    let origin = |file| Origin { file, path: vec![field.name().clone()] };
                    let origins = file.clone().map(|it| (origin(it), field.data_type().clone()));
                    Value { origins: origins.into_iter().collect(), ..Value::default() }
                };
                plan.schema().fields().iter().map(value).collect()
            }
            LogicalPlan::SubqueryAlias(alias) => self.plan(&alias.input)?,
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => self.union(plan)?,
            _ => {
                let pairs = if let LogicalPlan::Join(join) = plan { &join.on[..] } else { &[] };
                let known =
                    self.node(&plan.inputs(), &Vec::from_iter(&plan.expressions()), pairs)?;
                plan.schema().columns().iter().map(|column| find(&known, column)).collect()
            }
        };
        for (value, field) in values.iter_mut().zip(plan.schema().fields()) {
            (value.is_text, value.is_literal) = (field.data_type().is_string(), false);
        }
        Ok(values)
    }

    /// Returns the inputs' columns, and then the expressions by their names.
    fn node(
        &mut self,
        inputs: &[&LogicalPlan],
        exprs: &[&Expr],
        equal: &[(Expr, Expr)],
    ) -> Result<Vec<(Column, Value)>> {
        let (outer, schema) = (self.columns.len(), merge_schema(inputs));
        for input in inputs {
            let values = self.plan(input)?;
            self.columns.extend(input.schema().columns().into_iter().zip(values));
        }
        let mut named = Vec::new();
        for expr in exprs {
            let (relation, name) = expr.qualified_name();
            named.push((Column::new(relation, name), self.expr(expr, &schema)?));
        }
        for (left, right) in equal {
            let sides = [self.expr(left, &schema)?, self.expr(right, &schema)?];
            self.meet(&sides);
        }
        Ok([self.columns.split_off(outer), named].concat())
    }

    fn union(&mut self, plan: &LogicalPlan) -> Result<Vec<Value>> {
        let inputs = plan.inputs();
        let sides = inputs.iter().map(|input| self.plan(input)).collect::<Result<Vec<_>>>()?;
        let names = Vec::from_iter(plan.schema().fields().iter().map(|it| it.name()));
        for (input, side) in inputs.iter().zip(&sides).skip(1) {
            for (at, (field, value)) in input.schema().fields().iter().zip(side).enumerate() {
                let name = field.name();
                if let Some(own) = value.named(name)
                    && let Some(first) = names.iter().position(|it| is_same_name(it, name))
                    && first != at
                    && sides[0][first].named(name).is_some_and(|it| it.file != own.file)
                {
                    return plan_err!(
                        "UNION goes by position, and {} has its column {name} elsewhere: use \
                         UNION ALL BY NAME",
                        own.file
                    );
                }
            }
        }
        let column = |at: usize| Vec::from_iter(sides.iter().filter_map(|it| it.get(at).cloned()));
        Ok((0..names.len()).map(|at| self.meet(&column(at))).collect())
    }

    fn expr(&mut self, expr: &Expr, schema: &DFSchema) -> Result<Value> {
        let mut parts = Vec::new();
        expr.apply_children(|part| {
            parts.push(self.expr(part, schema)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let (of, first) = (expr.get_type(schema).ok(), parts.first().cloned().unwrap_or_default());
        let is_text = of.as_ref().is_some_and(DataType::is_string);
        let mut value = Value::default();
        match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                value = find(&self.columns, column);
            }
            Expr::Alias(_) => value = first,
            Expr::ScalarSubquery(query) => value = self.selected(query)?,
            _ if let Some(query) = subquery_of(expr) => {
                let sides = [first, self.selected(query)?];
                self.meet(&sides);
            }
            Expr::BinaryExpr(binary) if binary.op == Operator::StringConcat => self.spell(&parts),
            Expr::BinaryExpr(binary) if binary.op.swap().is_some() => drop(self.meet(&parts)),
            Expr::InList(_) | Expr::Between(_) => drop(self.meet(&parts)),
            Expr::Case(case) => {
                let (tested, rest) = parts.split_at(case.expr.iter().len());
                let results = rest.chunks(2).filter_map(<[_]>::last);
                let cases =
                    rest.chunks_exact(2).map(|pair| &pair[0]).filter(|_| !tested.is_empty());
                self.meet(&Vec::from_iter(tested.iter().chain(cases).cloned()));
                value = self.meet(&Vec::from_iter(results.cloned()));
            }
            Expr::Cast(_) | Expr::TryCast(_) if is_text => self.spell(&parts),
            Expr::ScalarFunction(call) => match call.name() {
                _ if assigned_value(expr).is_some() => {
                    of.iter().for_each(|to| self.store(&first, to))
                }
                "get_field" => {
                    let names = call.args[1..].iter().map(|it| it.as_literal()?.try_as_str()?);
                    value = names.fold(first, |value, name| value.member(name.unwrap_or_default()));
                }
                name if CHOOSING.contains(&name) => value = self.meet(&parts),
                name if is_text && !FORMATTING.contains(&name) => self.spell(&parts),
                _ => {}
            },
            Expr::AggregateFunction(call) if CHOOSING.contains(&call.func.name()) => value = first,
            Expr::WindowFunction(call) if CHOOSING.contains(&call.fun.name()) => value = first,
            _ => {}
        }
        Ok(Value { is_text, is_literal: expr.as_literal().is_some(), ..value })
    }

    fn selected(&mut self, query: &Subquery) -> Result<Value> {
        Ok(self.plan(&query.subquery)?.into_iter().next().unwrap_or_default())
    }

    /// For values that get one type. Returns what any of them may be.
    fn meet(&mut self, values: &[Value]) -> Value {
        let origins = HashSet::from_iter(values.iter().flat_map(|it| it.origins.iter().cloned()));
        for (origin, of) in &origins {
            // A date or a boolean in quotes is no text.
            let is_text = |other: &Value| other.is_text && (!other.is_literal || of.is_numeric());
            if !of.is_string() && !of.is_nested() && !of.is_null() && values.iter().any(is_text) {
                self.wanted.0.insert(origin.clone(), DataType::Utf8);
            }
        }
        Value { origins, ..Value::default() }
    }

    fn spell(&mut self, values: &[Value]) {
        values.iter().for_each(|value| self.store(value, &DataType::Utf8));
    }

    fn store(&mut self, value: &Value, to: &DataType) {
        let to = element(to);
        if let DataType::Struct(members) = to {
            return members
                .iter()
                .for_each(|it| self.store(&value.member(it.name()), it.data_type()));
        }
        for (origin, of) in &value.origins {
            let wanted = match element(of) {
                of if of.is_string() || of.is_nested() || of.is_null() || is_whole(of) => continue,
                DataType::Date32 => continue,
                _ if to.is_string() => DataType::Utf8,
                of if of.is_numeric() && to.is_integer() => DataType::Int64,
                DataType::Timestamp(..) if *to == DataType::Date32 => DataType::Date32,
                _ => continue,
            };
            self.wanted.0.insert(origin.clone(), wanted);
        }
    }
}

fn find(known: &[(Column, Value)], column: &Column) -> Value {
    let is_it = |it: &Column| it == column || (column.relation.is_none() && it.name == column.name);
    known.iter().rfind(|(it, _)| is_it(it)).map(|(_, value)| value.clone()).unwrap_or_default()
}
