//! Comparisons, logic, and the functions that choose one of their arguments.
//!
//! Comparisons are DataFusion's own, on operands of one type, so that they can be join keys and can
//! skip files.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{is_not_null, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr};

use super::{Args, Context, MANY, Registry};
use crate::error::{failure, refused};
use crate::kernel::keys::{comparator, normalized};
use crate::kernel::{Call, Row};
use crate::types::Type::{self, *};
use crate::types::coercion::{TextRule, common_by_position};
use crate::value::{Value, is_input};

/// An operand with more nodes is not copied, since copies within copies grow exponentially.
const MAX_COPIED_NODES: usize = 2000;

pub(super) fn register(r: &mut Registry) {
    let comparisons = [
        ("= ==", Operator::Eq),
        ("!= <>", Operator::NotEq),
        ("<", Operator::Lt),
        ("<=", Operator::LtEq),
        (">", Operator::Gt),
        (">=", Operator::GtEq),
        ("<=> equal_null", Operator::IsNotDistinctFrom),
    ];
    for (names, op) in comparisons {
        r.custom(names, 2..=2, move |args| args.compare(args.value(0), op, args.value(1)));
    }
    r.kernel("normalize", |call| normalized(&call.args[0]));
    r.custom("between", 3..=3, between);
    r.custom("in", 2..=MANY, in_list);
    r.custom("not !", 1..=1, |args| Ok(Value::condition(!args.get(0, &Boolean)?.plain())));
    r.custom("isnull", 1..=1, |args| Ok(Value::condition(args.value(0).expr.is_null())));
    r.custom("isnotnull", 1..=1, |args| Ok(Value::condition(args.value(0).expr.is_not_null())));

    r.custom("if", 3..=3, |args| args.case(vec![(args.value(0), args.value(1))], args.value(2)));
    r.custom("coalesce", 1..=MANY, coalesce);
    r.custom("nvl ifnull", 2..=2, coalesce);
    r.kernel("coalesce", first_valid);
    r.custom("nvl2", 3..=3, |args| {
        args.case(vec![(args.call("isnotnull", [args.value(0)])?, args.value(1))], args.value(2))
    });
    r.custom("zeroifnull", 1..=1, |args| args.call("coalesce", [args.value(0), 0.into()]));
    r.custom("nullifzero", 1..=1, |args| args.call("nullif", [args.value(0), 0.into()]));
    r.custom("nullif", 2..=2, |args| {
        let is_equal = args.call("=", [copy(&args.values[0])?, args.value(1)])?;
        args.apply([args.value(0), is_equal], args.of(0).clone())
    });
    r.kernel("nullif", |call| match call.array(0)? {
        values if values.data_type().is_null() => Ok(values),
        values => Ok(nullif(&values, call.array(1)?.as_boolean())?),
    });
    for (name, order) in
        [("greatest", std::cmp::Ordering::Greater), ("least", std::cmp::Ordering::Less)]
    {
        r.custom(name, 2..=MANY, |args| {
            let (values, of) = args.unify(args.name, args.values.clone(), TextRule::Stays)?;
            args.check_orderable(&of).and_then(|()| args.apply(values, of))
        });
        r.kernel(name, move |call| extreme(call, order));
    }

    // Volatile, so that no optimizer raises the error for a row that does not reach it.
    r.volatile("raise_error", |call| Err(failure(call.constant::<&str>(0)?.unwrap_or("null"))));
    r.custom("raise_error", 1..=1, |args| args.apply(args.all(&[Text])?, Null));
    r.custom("assert_true", 2..=2, |args| {
        let failed = args.call("raise_error", [args.value(1)])?;
        args.case(vec![(args.value(0), Value::null(&Null))], failed)
    })
    .defaults(["the condition of assert_true is not true".into()]);
    r.custom("typeof", 1..=1, |args| match args.of(0) {
        of if of.contains(|it| matches!(it, Months(None) | Micros(None))) => {
            args.refuse("of an interval whose fields are unknown")
        }
        of => Ok(of.to_string().as_str().into()),
    });
    let casts = [
        ("boolean", Boolean),
        ("tinyint", Byte),
        ("smallint", Short),
        ("int", Int),
        ("bigint", Long),
        ("float", Float),
        ("double", Double),
        ("decimal", Decimal(10, 0)),
        ("date", Date),
        ("timestamp", Timestamp),
        ("binary", Binary),
        ("string", Text),
    ];
    for (name, to) in casts {
        r.custom(name, 1..=1, move |args| args.cast(args.value(0), &to));
    }
}

/// A second use of an operand.
pub(crate) fn copy(value: &Value) -> Result<Value> {
    let mut nodes = 0;
    value.expr.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if nodes > MAX_COPIED_NODES || value.expr.is_volatile() {
        return refused("a volatile or very large operand that would be evaluated twice");
    }
    Ok(value.clone())
}

impl Context {
    /// Converts operands that are compared to their common type.
    pub(crate) fn comparable(self, values: Vec<Value>, needs_order: bool) -> Result<Vec<Expr>> {
        let mut of = Null;
        for value in &values {
            match common_by_position(&of, &value.of, TextRule::Converts) {
                Some(both) => of = both,
                None => return plan_err!("cannot compare {of} with {}", value.of),
            }
        }
        if of.contains(|it| matches!(it, Map(..))) || (needs_order && !of.is_orderable()) {
            return plan_err!("cannot compare values of the type {of}");
        }
        // A file's UUIDs would match none of a table's, which are text.
        if values.iter().any(|it| it.of == Text)
            && values.iter().any(|it| it.stored == DataType::FixedSizeBinary(16))
        {
            return refused("a comparison of text with 16 bytes, which may be a UUID,");
        }
        let of = if of == Null { Boolean } else { of };
        let normalizes = of.contains(Type::is_floating) && (of.is_nested() || self.lambdas > 0);
        let operand = |value: Value| match &of {
            // DataFusion compares any two forms of text, and any two precisions of time.
            Text if value.of == Text && self.lambdas == 0 => Ok(value.expr),
            Foreign(_)
                if value.of.nearest() == of.nearest()
                    && of.has_nanoseconds()
                    && self.lambdas == 0 =>
            {
                Ok(value.expr)
            }
            Foreign(_) if value.of.is_datetime() && of.has_nanoseconds() && self.lambdas == 0 => {
                Ok(self.cast(value, &of.nearest())?.expr)
            }
            _ if normalizes => {
                Ok(self.run("normalize", [self.cast(value, &of)?], of.clone())?.expr)
            }
            _ => Ok(self.cast(value, &of)?.plain()),
        };
        values.into_iter().map(operand).collect()
    }

    pub(crate) fn compare(self, left: Value, op: Operator, right: Value) -> Result<Value> {
        let left = left.beside(&right.of)?;
        let operands = vec![right.beside(&left.of)?, left];
        let needs_order =
            matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
        let mut operands = self.comparable(operands, needs_order)?;
        let (left, right) = (operands.remove(1), operands.remove(0));
        Ok(Value::condition(binary_expr(left, op, right)))
    }

    /// An operand of AND, OR, WHEN or WHERE.
    pub(crate) fn truth(self, value: Value) -> Result<Expr> {
        match value.of {
            Boolean | Null | Text => Ok(self.cast(value, &Boolean)?.plain()),
            other => {
                plan_err!("a condition must be a boolean, and this one is of the type {other}")
            }
        }
    }

    /// The result of the first condition that is true. No other result is evaluated.
    pub(crate) fn case(self, branches: Vec<(Value, Value)>, otherwise: Value) -> Result<Value> {
        let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
        results.push(otherwise);
        let (mut results, of) = self.unify("CASE", results, TextRule::Converts)?;
        let otherwise = results.pop().map(|it| Box::new(it.plain()));
        let branch =
            |(when, then): (Value, Value)| Ok((self.truth(when)?.into(), then.plain().into()));
        let branches = conditions.into_iter().zip(results).map(branch).collect::<Result<_>>()?;
        Ok(Value::typed(Expr::Case(Case::new(None, branches, otherwise)), of))
    }
}

fn between(args: &Args) -> Result<Value> {
    let above = args.compare(copy(&args.values[0])?, Operator::GtEq, args.value(1))?;
    let below = args.compare(args.value(0), Operator::LtEq, args.value(2))?;
    Ok(Value::condition(above.expr.and(below.expr)))
}

fn in_list(args: &Args) -> Result<Value> {
    let mut items = args.comparable(args.values.clone(), false)?;
    let (value, is_plain) = (items.remove(0), items.iter().all(|it| it.as_literal().is_some()));
    let is_nested = args.values.iter().any(|it| it.of.is_nested());
    if !is_nested && (is_plain || args.lambdas == 0) {
        return Ok(Value::condition(value.in_list(items, false)));
    }
    copy(&args.values[0])?;
    Ok(Value::condition(balanced(
        items.into_iter().map(|item| value.clone().eq(item)).collect(),
        Expr::or,
    )))
}

/// Joins pairs of `terms`, and then pairs of pairs, so that a long list makes a shallow tree.
pub(crate) fn balanced(mut terms: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Expr {
    while terms.len() > 1 {
        let mut rest = terms.into_iter();
        let pair = || rest.next().map(|first| rest.next().into_iter().fold(first, join));
        terms = std::iter::from_fn(pair).collect();
    }
    terms.pop().unwrap_or_default()
}

/// Evaluates all of the arguments, unless a later one could fail where Spark would not reach it.
fn coalesce(args: &Args) -> Result<Value> {
    let (mut values, of) = args.unify(args.name, args.values.clone(), TextRule::Converts)?;
    let may_fail = |value: &Value| {
        let mut found = false;
        let _ = value.expr.apply(|part| {
            found |= matches!(part, Expr::ScalarFunction(_));
            Ok(if is_input(part) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        });
        found
    };
    let last = values.len() - 1;
    if !values[1..].iter().any(may_fail) || values[..last].iter().any(|it| copy(it).is_err()) {
        return args.run("coalesce", values, of);
    }
    let otherwise = values.remove(last);
    let branch = |value: Value| (Value::condition(value.expr.clone().is_not_null()), value);
    args.case(values.into_iter().map(branch).collect(), otherwise)
}

fn first_valid(call: &Call) -> Result<ArrayRef> {
    let mut result = call.array(0)?;
    for at in 1..call.args.len() {
        if result.null_count() > 0 {
            result = zip(&is_not_null(&result)?, &Arc::clone(&result), call.datum(at).as_ref())?;
        }
    }
    Ok(result)
}

/// The first of the arguments that no other is beyond. NULLs are skipped.
fn extreme(call: &Call, beyond: std::cmp::Ordering) -> Result<ArrayRef> {
    let mut best = call.array(0)?;
    for at in 1..call.args.len() {
        let (next, of) = (&call.args[at], &call.returns);
        // Arrow orders floats by their bits, and has no kernel for nested values.
        if best.null_count() + next.null_count() == 0
            && !(of.is_floating() || of.is_nested() || *of == Null)
        {
            let test = if beyond.is_gt() { cmp::gt } else { cmp::lt };
            let next = call.datum(at);
            best = zip(&test(next.as_ref(), &best)?, next.as_ref(), &best)?;
            continue;
        }
        let sources = [best, Arc::clone(next)];
        let compare = comparator(&sources[1], &sources[0])?;
        let pair = Call::new(sources.to_vec(), call.rows, call);
        best = pair.pick(&sources, |(best, next): (Option<Row>, Option<Row>)| {
            Ok(match (best, next) {
                (Some(Row(best)), Some(Row(next))) if compare(next, best) != beyond => {
                    Some((0, best))
                }
                (Some(Row(best)), None) => Some((0, best)),
                (_, next) => next.map(|Row(next)| (1, next)),
            })
        })?;
    }
    Ok(best)
}
