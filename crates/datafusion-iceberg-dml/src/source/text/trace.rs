//! Follows the columns of text files through a logical plan, to find where they go.

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use super::flow::Value;
use super::uses::{Origin, Use, element};
use super::{TextTable, Uses, positions};
use crate::expr::assign::assigned_column;
use crate::expr::subquery_of;
use crate::letter_case::find_field;

/// Functions that give their arguments a common type, and return one or a list of them.
const MEETING: &str = "array array_contains coalesce make_array nullif nvl";
/// Those that also put them in order.
const RANKING: &str = "array_max array_min greatest least max min";
/// Functions that return their first argument, an element of it, or a list of those.
const PASSING: &str = "any_value array_agg array_compact array_distinct array_element collected \
    element_at first_value get item lag last_value lead max_by min_by mode nth_value slice";
const ARITHMETIC: &str = "add avg divide multiply round subtract sum";
/// Functions to which the spelling of a value does not matter, though they give text or take any.
const INDIFFERENT: &str = "arrow_typeof count to_char";

const ORDERED: fn(&mut Use) = |it| it.is_ordered = true;
const COMPUTED: fn(&mut Use) = |it| it.is_computed = true;

/// Which casts a plan has when it is traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Casts {
    /// Those that the statement has.
    OnlyStated,
    /// Also those that give operands a common type. A stated one is within `spark_stated`.
    AlsoCoercions,
}

impl Uses {
    /// Adds the uses in the plans `inputs`, and in `exprs` over their rows.
    pub(crate) fn trace(
        &mut self,
        inputs: &[&LogicalPlan],
        exprs: &[&Expr],
        casts: Casts,
    ) -> Result<()> {
        let asks = |part: &Expr| Ok(subquery_of(part).is_some_and(|it| reads_text(&it.subquery)));
        if inputs.iter().any(|it| reads_text(it))
            || exprs.iter().any(|it| it.exists(asks).unwrap_or(true))
        {
            let mut known = Tracer::new(self, casts).node(inputs, exprs, &[])?;
            // A condition may be nothing but a column.
            let results = known.drain(known.len() - exprs.len()..).map(|(_, value)| value);
            self.mark(&Vec::from_iter(results), COMPUTED);
        }
        Ok(())
    }

    /// Adds that each column of `source` goes to the column of its name in `target`, or to a new one.
    pub(crate) fn trace_by_name(
        &mut self,
        source: &LogicalPlan,
        target: &Fields,
        casts: Casts,
    ) -> Result<()> {
        let values = Tracer::new(self, casts).plan(source)?;
        for (field, value) in source.schema().fields().iter().zip(values) {
            match find_field(target, field.name()) {
                Some(column) => self.store(&value, column.data_type()),
                None => self.mark(&[value], |it| it.is_new = true),
            }
        }
        Ok(())
    }
}

/// Guards `INSERT ... SELECT *`, which stores `query` in `targets`, among the table's `columns`.
pub(crate) fn check_order(
    query: &LogicalPlan,
    targets: &[&str],
    columns: &[&str],
    casts: Casts,
) -> Result<()> {
    if !reads_text(query) {
        return Ok(());
    }
    let values = Tracer::new(&mut Uses::default(), casts).plan(query)?;
    positions::check_insert(query, &values, targets, columns)
}

pub(crate) fn reads_text(plan: &LogicalPlan) -> bool {
    let found = plan.apply_with_subqueries(|plan| {
        Ok(match plan {
            LogicalPlan::TableScan(scan)
                if source_as_provider(&scan.source).is_ok_and(|it| it.is::<TextTable>()) =>
            {
                TreeNodeRecursion::Stop
            }
            _ => TreeNodeRecursion::Continue,
        })
    });
    !matches!(found, Ok(TreeNodeRecursion::Continue))
}

struct Tracer<'a> {
    uses: &'a mut Uses,
    casts: Casts,
    /// The columns in scope, those of outer queries first.
    columns: Vec<(Column, Value)>,
}

impl<'a> Tracer<'a> {
    fn new(uses: &'a mut Uses, casts: Casts) -> Self {
        Self { uses, casts, columns: Vec::new() }
    }

    fn plan(&mut self, plan: &LogicalPlan) -> Result<Vec<Value>> {
        let mut values = match plan {
            LogicalPlan::TableScan(scan) => {
                let table = source_as_provider(&scan.source).ok();
                let text = table.as_ref().and_then(|it| it.downcast_ref::<TextTable>());
                let value = |field: &FieldRef| Value {
                    origins: text.and_then(|it| Origin::of(it, field.name())).into_iter().collect(),
                    is_column: text.is_none(),
                    ..Value::default()
                };
                plan.schema().fields().iter().map(value).collect()
            }
            LogicalPlan::SubqueryAlias(alias) => self.plan(&alias.input)?,
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => self.union(plan)?,
            // DataFusion plans EXCEPT and INTERSECT as these joins.
            LogicalPlan::Join(join)
                if join.null_equality == NullEquality::NullEqualsNull
                    && matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi) =>
            {
                self.union(plan)?
            }
            LogicalPlan::Unnest(unnest) => {
                let inputs = self.plan(&unnest.input)?;
                let outputs = unnest.dependency_indices.iter().zip(plan.schema().fields());
                let value = |(at, field): (&usize, &FieldRef)| match field.name().rsplit_once('.') {
                    Some((_, name)) if unnest.struct_type_columns.contains(at) => {
                        inputs[*at].member(name)
                    }
                    _ => Value { of: None, ..inputs[*at].clone() },
                };
                outputs.map(value).collect()
            }
            _ => {
                let pairs = if let LogicalPlan::Join(join) = plan { &join.on[..] } else { &[] };
                let exprs = plan.expressions();
                let known = self.node(&plan.inputs(), &Vec::from_iter(&exprs), pairs)?;
                let results =
                    || Vec::from_iter(known.iter().rev().take(exprs.len()).map(|it| it.1.clone()));
                match plan {
                    LogicalPlan::Sort(_) => self.uses.mark(&results(), ORDERED),
                    LogicalPlan::Filter(_) => self.uses.mark(&results(), COMPUTED),
                    _ => {}
                }
                plan.schema().columns().iter().map(|column| find(&known, column)).collect()
            }
        };
        // A projection may have coerced a value for the UNION or the IN above it.
        for (value, field) in values.iter_mut().zip(plan.schema().fields()) {
            let before = value.of.take().filter(|_| matches!(plan, LogicalPlan::Projection(_)));
            (value.of, value.literal) = (before.or_else(|| Some(field.data_type().clone())), None);
        }
        Ok(values)
    }

    /// Traces one plan node. Returns the values of its inputs' columns, followed by those of
    /// `exprs` under their output names. `equal` holds the key pairs of a join.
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
            self.uses.meet(&sides);
        }
        Ok([self.columns.split_off(outer), named].concat())
    }

    fn union(&mut self, plan: &LogicalPlan) -> Result<Vec<Value>> {
        let sides = plan.inputs().iter().map(|it| self.plan(it)).collect::<Result<Vec<_>>>()?;
        positions::check_union(plan, &sides)?;
        let column = |at: usize| Vec::from_iter(sides.iter().filter_map(|it| it.get(at).cloned()));
        Ok((0..plan.schema().fields().len()).map(|at| self.uses.meet(&column(at))).collect())
    }

    fn expr(&mut self, expr: &Expr, schema: &DFSchema) -> Result<Value> {
        let mut parts = Vec::new();
        expr.apply_children(|part| {
            parts.push(self.expr(part, schema)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let first = parts.first().cloned().unwrap_or_default();
        // An assignment has no type while its value is read in the wrong one.
        if let Some(column) = assigned_column(expr) {
            self.uses.store(&first, column.data_type());
            return Ok(Value::default());
        }
        let (of, mut value) = (expr.get_type(schema).ok(), Value::default());
        match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                return Ok(find(&self.columns, column));
            }
            Expr::Alias(_) => return Ok(first),
            _ if self.is_coercion(expr, schema) => return Ok(first),
            _ if let Some(query) = subquery_of(expr) => {
                let mut columns = self.plan(&query.subquery)?;
                let found = match columns.len() {
                    1 => columns.swap_remove(0),
                    _ => built(columns.into_iter().map(|it| (String::new(), it)).collect()),
                };
                if let (Expr::InSubquery(it), [only]) =
                    (expr, &query.subquery.schema().fields()[..])
                {
                    positions::check_key(&it.expr, only.name(), &found)?;
                } else if let Expr::ScalarSubquery(_) = expr {
                    return Ok(found);
                }
                self.uses.meet(&[first, found]);
            }
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::StringConcat => self.uses.print(&parts),
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => self.rank(parts),
                other if other.is_numerical_operators() => self.uses.mark(&parts, ORDERED),
                other if other.swap().is_some() => drop(self.uses.meet(&parts)),
                _ => self.uses.mark(&parts, COMPUTED),
            },
            Expr::Between(_) => self.rank(parts),
            Expr::InList(_) => drop(self.uses.meet(&parts)),
            Expr::IsNull(_) | Expr::IsNotNull(_) => {}
            Expr::Like(_) | Expr::SimilarTo(_) => self.uses.print(&parts),
            Expr::Case(case) => {
                let (tested, rest) = parts.split_at(case.expr.iter().len());
                let cases = Vec::from_iter(
                    tested.iter().chain(rest.chunks_exact(2).map(|it| &it[0])).cloned(),
                );
                if tested.is_empty() {
                    self.uses.mark(&cases, COMPUTED)
                } else {
                    drop(self.uses.meet(&cases))
                }
                value = self
                    .uses
                    .meet(&Vec::from_iter(rest.chunks(2).filter_map(<[_]>::last).cloned()));
            }
            // `20240105` is not a count of days.
            Expr::Cast(_) | Expr::TryCast(_)
                if of == Some(DataType::Date32)
                    && first.of.as_ref().is_some_and(DataType::is_numeric) =>
            {
                self.uses.store(&first, &DataType::Date32);
            }
            Expr::Cast(_) | Expr::TryCast(_) => value = self.call("cast", &parts, of.as_ref()),
            Expr::ScalarFunction(call) => value = self.call(call.name(), &parts, of.as_ref()),
            Expr::AggregateFunction(call) => {
                self.uses.mark(parts.get(1..).unwrap_or_default(), ORDERED);
                value = self.call(call.func.name(), &[first], of.as_ref());
            }
            Expr::WindowFunction(call) => {
                let (arguments, keys) = parts.split_at(call.params.args.len());
                self.uses.mark(&keys[call.params.partition_by.len()..], ORDERED);
                value =
                    self.call(call.fun.name(), &arguments[..arguments.len().min(1)], of.as_ref());
            }
            _ => self.uses.mark(&parts, COMPUTED),
        }
        Ok(Value { of, literal: expr.as_literal().cloned(), ..value })
    }

    /// Records that `values` are compared by order.
    fn rank(&mut self, mut values: Vec<Value>) {
        values.retain(|it| it.literal.is_none());
        self.uses.mark(&values, ORDERED);
        self.uses.meet(&values);
    }

    /// Whether `expr` is a cast that would go if its operand were read as another type.
    fn is_coercion(&self, expr: &Expr, schema: &DFSchema) -> bool {
        let operand = match expr {
            _ if self.casts == Casts::OnlyStated => return false,
            Expr::Cast(cast) => &*cast.expr,
            Expr::ScalarFunction(call) if call.name() == "spark_cast" => &call.args[0],
            _ => return false,
        };
        let (Ok(from), Ok(to)) = (operand.get_type(schema), expr.get_type(schema)) else {
            return false;
        };
        let narrows = (to.is_integer() && !from.is_integer()) || to == DataType::Date32;
        !element(&to).is_string() && (from.is_string() || from.is_null() || !narrows)
    }

    fn call(&mut self, name: &str, arguments: &[Value], gives: Option<&DataType>) -> Value {
        let sparks = name.strip_prefix("spark_").map(|it| it.trim_start_matches("try_"));
        let name = sparks.unwrap_or(name);
        let is_in = |list: &str| list.split_whitespace().any(|it| it == name);
        let first = arguments.first().cloned().unwrap_or_default();
        let name_in = |value: &Value| value.text().unwrap_or_default().to_owned();
        // Spark's functions show by a cast where they take text.
        let gives_text =
            gives.is_some_and(|it| element(it).is_string()) && (sparks.is_none() || name == "cast");
        match (name, first.of.as_ref().map(element), gives) {
            ("get_field", ..) => {
                return arguments[1..].iter().fold(first, |it, name| it.member(&name_in(name)));
            }
            ("member", Some(DataType::Struct(members)), _)
                if let Some(ScalarValue::Int32(Some(at))) = arguments[1].literal =>
            {
                return first.member(members[at as usize].name());
            }
            ("named_struct", ..) if sparks.is_none() => {
                return built(
                    arguments.chunks_exact(2).map(|it| (name_in(&it[0]), it[1].clone())).collect(),
                );
            }
            ("struct" | "row", _, Some(DataType::Struct(members))) => {
                return built(
                    members.iter().map(|it| it.name().clone()).zip(arguments.to_vec()).collect(),
                );
            }
            ("explode", ..) => {
                let item = Value { of: first.of.as_ref().map(|it| element(it).clone()), ..first };
                return built(["col", "value"].map(|it| (it.into(), item.clone())).into());
            }
            ("nvl2", ..) => return self.uses.meet(&arguments[1..]),
            ("format_string", ..) if !name_in(&first).replace("%s", "").contains('%') => {
                self.uses.print(arguments)
            }
            _ if is_in(RANKING) || is_in(MEETING) => {
                self.uses.mark(if is_in(RANKING) { arguments } else { &[] }, ORDERED);
                return self.uses.meet(arguments);
            }
            _ if is_in(PASSING) => {
                self.uses.mark(arguments.get(1..).unwrap_or_default(), COMPUTED);
                return Value { is_column: false, ..first };
            }
            _ if is_in(INDIFFERENT) => {}
            _ if is_in(ARITHMETIC) => self.uses.mark(arguments, ORDERED),
            _ if gives_text => self.uses.print(arguments),
            ("cast" | "stated", ..) => self.uses.cast(&first),
            _ => {
                self.uses.mark(arguments, COMPUTED);
                // A function of lists or maps may put a value into one, or take it out.
                if arguments.iter().flat_map(|it| &it.of).chain(gives).any(DataType::is_nested) {
                    let parts = arguments.iter().flat_map(|it| it.origins.iter().chain(&it.traces));
                    return Value {
                        traces: parts.cloned().collect(),
                        members: first.members,
                        ..Value::default()
                    };
                }
            }
        }
        Value::default()
    }
}

fn built(members: Vec<(String, Value)>) -> Value {
    Value { members, ..Value::default() }
}

fn find(known: &[(Column, Value)], column: &Column) -> Value {
    let is_it = |it: &Column| it == column || (column.relation.is_none() && it.name == column.name);
    known.iter().rfind(|(it, _)| is_it(it)).map(|(_, value)| value.clone()).unwrap_or_default()
}
