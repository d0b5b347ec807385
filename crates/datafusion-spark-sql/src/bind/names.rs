//! Binds names: columns, their members, wildcards and the parameters of lambdas.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{self, Ident, LambdaFunction};

use super::Binder;
use crate::error::refused;
use crate::functions::{Body, is_not_built, member, variable};
use crate::types::Type;
use crate::value::Value;

/// The functions that need no brackets, unless a column has their name.
const BARE_FUNCTIONS: [&str; 2] = ["current_date", "current_timestamp"];

/// A lambda whose body is being bound.
pub(super) struct Lambda {
    /// Their names are in lower case.
    parameters: Vec<(String, Type)>,
    captures: Vec<Value>,
}

impl Binder<'_> {
    pub(super) fn path(&self, path: &[Ident]) -> Result<Value> {
        let members = |start: Value, rest: &[Ident]| {
            rest.iter().try_fold(start, |parent, name| member(self.context(), parent, &name.value))
        };
        let first = path[0].value.to_lowercase();
        let parameter = self.lambdas.borrow().iter().enumerate().rev().find_map(|(depth, it)| {
            let at = it.parameters.iter().position(|(name, _)| *name == first)?;
            Some((depth, variable(at, &it.parameters[at].1)))
        });
        let value = match parameter {
            Some((depth, value)) => members(self.captured(value, depth + 1), &path[1..])?,
            None => {
                self.outside_lambdas(|| match self.scope.column(path, self.is_in_call.get())? {
                    Some((column, length)) => members(column, &path[length..]),
                    None if path.len() > 1 => Err(self.scope.unknown_column(path)),
                    None if first == "grouping__id" => self.grouping_id(),
                    None if BARE_FUNCTIONS.contains(&first.as_str()) => self.call(&first, &[]),
                    None if first.starts_with("current_") && is_not_built(&first) => {
                        refused(format!("Spark's {first}"))
                    }
                    None => Err(self.scope.unknown_column(path)),
                })?
            }
        };
        Ok(Value { name: path.last().map(|it| it.value.clone()), is_written: false, ..value })
    }

    /// Binds what the plan computes, and not a lambda around it, which then captures it.
    pub(super) fn outside_lambdas(&self, bind: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let lambdas = self.lambdas.take();
        let value = bind();
        self.lambdas.replace(lambdas);
        Ok(self.captured(value?, 0))
    }

    /// Passes `value` into each lambda from `depth` on.
    fn captured(&self, value: Value, depth: usize) -> Value {
        if value.expr.as_literal().is_some() {
            return value;
        }
        self.lambdas.borrow_mut()[depth..].iter_mut().fold(value, |value, lambda| {
            let known = lambda.captures.iter().position(|it| it.expr == value.expr);
            let inner = variable(
                lambda.parameters.len() + known.unwrap_or(lambda.captures.len()),
                &value.of,
            );
            lambda.captures.extend(known.is_none().then_some(value));
            inner
        })
    }

    pub(super) fn lambda_body(&self, lambda: &LambdaFunction, types: &[Type]) -> Result<Body> {
        let names = Vec::from_iter(lambda.params.iter().map(|it| it.name.value.to_lowercase()));
        if let Some(at) = (1..names.len()).find(|at| names[..*at].contains(&names[*at])) {
            return plan_err!("a lambda has two parameters named {}", names[at]);
        }
        let parameters = names.into_iter().zip(types.iter().cloned()).collect();
        self.lambdas.borrow_mut().push(Lambda { parameters, captures: Vec::new() });
        let value = self.value(&lambda.body);
        let captures = self.lambdas.borrow_mut().pop().map(|it| it.captures).unwrap_or_default();
        Ok(Body { value: value?, captures })
    }

    /// Binds the items of a list, in which a wildcard stands for several.
    pub(super) fn spread(&self, items: &[ast::Expr]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for item in items {
            let qualifier = match item {
                ast::Expr::Wildcard(_) => Vec::new(),
                ast::Expr::QualifiedWildcard(name, _) => {
                    name.0.iter().filter_map(|it| it.as_ident().cloned()).collect()
                }
                other => {
                    values.push(self.value(other)?);
                    continue;
                }
            };
            let named = |(name, value)| Value { name: Some(name), ..value };
            values.extend(match self.scope.wildcard(&qualifier)? {
                Some(columns) => Vec::from_iter(
                    columns.into_iter().map(|(name, it)| named((name, self.captured(it, 0)))),
                ),
                None if qualifier.is_empty() => return refused("* here"),
                None => self
                    .members(&ast::Expr::CompoundIdentifier(qualifier))?
                    .into_iter()
                    .map(named)
                    .collect(),
            });
        }
        Ok(values)
    }

    /// The name and the value of each member of a struct, which is what `value.*` stands for.
    pub fn members(&self, value: &ast::Expr) -> Result<Vec<(String, Value)>> {
        let parent = self.value(value)?;
        let Type::Struct(members) = &parent.of else {
            return plan_err!("{value}.* needs a table or a struct, and not {}", parent.of);
        };
        let member = |(at, (name, _)): (usize, &(String, Type))| {
            Ok((
                name.clone(),
                crate::functions::conditions::copy(&parent)?.member_at(self.context(), at)?,
            ))
        };
        members.iter().enumerate().map(member).collect()
    }
}
