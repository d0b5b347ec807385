//! Turns the syntax tree of an expression into a typed [`Value`].
//!
//! Each operator and function is given operands of exactly the types that it takes, by Spark's
//! rules, so DataFusion is left nothing to coerce.

mod calls;
mod frames;
mod literals;
mod names;
mod naming;
mod predicates;
mod reshaping;
mod scope;

use std::cell::{Cell, RefCell};

pub(crate) use calls::SESSION_FUNCTIONS;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Subscript, UnaryOperator,
};
pub use naming::column_name;
pub use reshaping::Generator;
pub use scope::{HostFunction, Scope};

use crate::error::refused;
use crate::functions::conditions::copy;
use crate::functions::{Context, element, member};
use crate::syntax::types::resolve;
use crate::time::Zone;
use crate::types::Type;
use crate::types::coercion::{TextRule, common_by_position};
use crate::value::Value;

/// Binds the expressions of one clause.
pub struct Binder<'a> {
    scope: &'a dyn Scope,
    zone: Zone,
    /// What [`Scope::marks_stated_casts`] says.
    marks_casts: bool,
    /// The enclosing lambdas, outermost first.
    lambdas: RefCell<Vec<names::Lambda>>,
    /// Whether an aggregate or a window call encloses the expression.
    is_in_call: Cell<bool>,
    /// Within PIVOT, which rows the aggregates of the current column take.
    pivot: RefCell<Option<reshaping::PivotRows>>,
}

impl<'a> Binder<'a> {
    /// Fails if the session's time zone is not one of Spark's.
    pub fn new(scope: &'a dyn Scope) -> Result<Self> {
        let (lambdas, is_in_call, pivot) = Default::default();
        Ok(Self {
            scope,
            zone: Zone::of(scope.options())?,
            marks_casts: scope.marks_stated_casts(),
            lambdas,
            is_in_call,
            pivot,
        })
    }

    /// Binds the condition of WHERE, ON, HAVING or the like.
    pub fn condition(&self, condition: &ast::Expr) -> Result<Expr> {
        self.context().truth(self.value(condition)?)
    }

    /// `left = right`, as for a key of USING.
    pub fn equal(&self, left: Value, right: Value) -> Result<Expr> {
        Ok(self.context().compare(left, Operator::Eq, right)?.expr)
    }

    /// Converts one column of each side of a set operation to their common type.
    pub fn unify_sides(&self, values: Vec<Value>) -> Result<Vec<Expr>> {
        self.unify(values, TextRule::Converts)
    }

    /// Converts the cells of one column of VALUES to their common type. Text meets no other type.
    pub fn unify_cells(&self, values: Vec<Value>) -> Result<Vec<Expr>> {
        // Spark's older rules still hold here, by which a float takes in an integer.
        let fits_float =
            |it: &Value| it.of.is_integral() || matches!(it.of, Type::Float | Type::Null);
        if values.iter().any(|it| it.of == Type::Float) && values.iter().all(fits_float) {
            return values
                .into_iter()
                .map(|it| Ok(self.context().cast(it, &Type::Float)?.plain()))
                .collect();
        }
        self.unify(values, TextRule::Stays)
    }

    fn unify(&self, values: Vec<Value>, text: TextRule) -> Result<Vec<Expr>> {
        let mut of = Type::Null;
        for value in &values {
            match common_by_position(&of, &value.of, text) {
                Some(both) => of = both,
                None => return plan_err!("one column cannot have both {of} and {}", value.of),
            }
        }
        let is_uniform = values.iter().all(|it| it.of == of && it.is_stored_like(&values[0]));
        let convert =
            |value: Value| Ok(Value::typed(self.context().cast(value, &of)?.plain(), of.clone()));
        values
            .into_iter()
            .map(|it| if is_uniform { Ok(it) } else { convert(it) }.map(Value::into_expr))
            .collect()
    }

    fn context(&self) -> Context {
        Context {
            lambdas: self.lambdas.borrow().len(),
            keeps_strings: self.marks_casts,
            ..Context::new(self.zone)
        }
    }

    fn call(&self, name: &str, operands: &[&ast::Expr]) -> Result<Value> {
        let operands = operands.iter().map(|it| self.value(it)).collect::<Result<Vec<_>>>()?;
        self.context().call(name, operands)
    }

    fn resolve_type(&self, of: &ast::DataType) -> Result<Type> {
        resolve(of, &|name| self.scope.other_type(name).map(|it| Type::of_arrow(&it, None)))
    }

    /// Binds any expression but a generator.
    pub fn value(&self, expr: &ast::Expr) -> Result<Value> {
        let context = self.context();
        let value = match expr {
            ast::Expr::Value(literal) => return self.literal(literal),
            ast::Expr::Nested(inner) => return self.value(inner),
            ast::Expr::Identifier(name) => return self.path(std::slice::from_ref(name)),
            ast::Expr::CompoundIdentifier(path) => return self.path(path),
            ast::Expr::Named { expr, name } => {
                return Ok(Value { name: Some(name.value.clone()), ..self.value(expr)? });
            }
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                return access_chain
                    .iter()
                    .try_fold(self.value(root)?, |parent, it| self.access(parent, it));
            }
            ast::Expr::TypedString(literal) => self.typed_literal(literal)?,
            ast::Expr::Interval(interval) => literals::interval(interval)?,
            ast::Expr::Function(call) => self.function(call)?,
            ast::Expr::Tuple(members) => context.call("struct", self.spread(members)?)?,
            ast::Expr::Cast { kind, expr, data_type, .. } => {
                let to = self.resolve_type(data_type)?;
                let value = self.value(expr)?.cast(&to, self.zone, *kind == CastKind::TryCast)?;
                if (to.is_numeric() || to.is_timestamp()) && self.marks_casts {
                    context.run("stated", [value], to)?
                } else {
                    value
                }
            }
            ast::Expr::UnaryOp { op, expr } => {
                let name = match op {
                    UnaryOperator::Minus => "negative",
                    UnaryOperator::Plus => "positive",
                    UnaryOperator::BitwiseNot => "~",
                    _ => "not",
                };
                self.call(name, &[expr])?
            }
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Value::condition(self.condition(left)?.and(self.condition(right)?))
            }
            ast::Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
                Value::condition(self.condition(left)?.or(self.condition(right)?))
            }
            ast::Expr::BinaryOp { left, op, right } => {
                self.call(&op.to_string().to_lowercase(), &[left, right])?
            }
            ast::Expr::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|it| self.value(it)).transpose()?;
                let branch = |it: &ast::CaseWhen| {
                    let when = self.value(&it.condition)?;
                    let when = match &operand {
                        Some(operand) => context.compare(copy(operand)?, Operator::Eq, when)?,
                        None => when,
                    };
                    Ok((when, self.value(&it.result)?))
                };
                let otherwise = else_result
                    .as_ref()
                    .map_or(Ok(Value::null(&Type::Null)), |it| self.value(it))?;
                context.case(conditions.iter().map(branch).collect::<Result<_>>()?, otherwise)?
            }
            ast::Expr::Collate { .. } => return refused("COLLATE"),
            ast::Expr::Lambda(_) => {
                return plan_err!("only a function such as transform takes a lambda");
            }
            other => self.predicate(other)?,
        };
        Ok(Value { name: None, is_written: false, ..value })
    }

    fn access(&self, parent: Value, access: &AccessExpr) -> Result<Value> {
        let context = self.context();
        match access {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => member(context, parent, &name.value),
            AccessExpr::Subscript(Subscript::Index { index }) => {
                let key = self.value(index)?;
                match key.expr.as_literal().and_then(|it| it.try_as_str()?) {
                    Some(name) if !matches!(parent.of, Type::Map(..)) => {
                        member(context, parent, name)
                    }
                    _ => Ok(Value { name: None, ..element(context, parent, key)? }),
                }
            }
            other => refused(other),
        }
    }
}
