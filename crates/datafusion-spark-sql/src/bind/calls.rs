//! Binds calls. Each clause of one is honoured or refused.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, ReturnFieldArgs, cast};
use datafusion::sql::sqlparser::ast::{
    self, Function, FunctionArg, FunctionArgExpr, FunctionArguments, NullTreatment,
};

use super::{Binder, HostFunction};
use crate::error::refused;
use crate::functions::{Body, Builtin, Clauses, Kind, Lambdas, REGISTRY, is_not_built};
use crate::types::Type;
use crate::value::Value;

/// The functions that tell one of the session's settings.
pub(crate) const SESSION_FUNCTIONS: [&str; 4] =
    ["current_catalog", "current_database", "current_schema", "current_timezone"];

/// The name of a function in lower case, with periods between its parts.
pub(super) fn name_of(call: &Function) -> String {
    let parts = call.name.0.iter().filter_map(|part| part.as_ident());
    Vec::from_iter(parts.map(|part| part.value.to_lowercase())).join(".")
}

pub(super) fn written_arguments(call: &Function) -> (&[FunctionArg], bool) {
    match &call.args {
        FunctionArguments::List(list) => (&list.args, list.duplicate_treatment.is_some()),
        _ => (&[], false),
    }
}

pub(super) fn as_expr(argument: &FunctionArg) -> std::borrow::Cow<'_, ast::Expr> {
    let (FunctionArg::Unnamed(arg)
    | FunctionArg::Named { arg, .. }
    | FunctionArg::ExprNamed { arg, .. }) = argument;
    let token = ast::helpers::attached_token::AttachedToken::empty();
    std::borrow::Cow::Owned(match arg {
        FunctionArgExpr::Expr(expr) => return std::borrow::Cow::Borrowed(expr),
        FunctionArgExpr::QualifiedWildcard(name) => {
            ast::Expr::QualifiedWildcard(name.clone(), token)
        }
        _ => ast::Expr::Wildcard(token),
    })
}

struct LambdaArguments<'a> {
    binder: &'a Binder<'a>,
    arguments: &'a [FunctionArg],
}

impl LambdaArguments<'_> {
    fn get(&self, at: usize) -> Option<&ast::LambdaFunction> {
        match self.arguments.get(at)? {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda))) => Some(lambda),
            _ => None,
        }
    }
}

impl Lambdas for LambdaArguments<'_> {
    fn arity(&self, at: usize) -> Option<usize> {
        self.get(at).map(|it| it.params.len())
    }

    fn body(&self, at: usize, parameters: &[Type]) -> Result<Body> {
        self.get(at).map_or_else(
            || plan_err!("expected a lambda"),
            |it| self.binder.lambda_body(it, parameters),
        )
    }
}

impl Binder<'_> {
    pub(super) fn function(&self, call: &Function) -> Result<Value> {
        let (name, (arguments, _)) = (name_of(call), written_arguments(call));
        let Some(builtin) = REGISTRY.get(&name) else { return self.other_function(&name, call) };
        match builtin.kind {
            Kind::Generator => refused(format!(
                "{name} anywhere but as an item of SELECT, in FROM or in LATERAL VIEW"
            )),
            Kind::Aggregate | Kind::Window => {
                self.spanning_rows(|| self.builtin(builtin, &name, call))
            }
            // The clock is read by the plan.
            _ if arguments.is_empty()
                && !matches!(name.as_str(), "rand" | "random" | "randn" | "uuid") =>
            {
                self.outside_lambdas(|| self.builtin(builtin, &name, call))
            }
            _ => self.builtin(builtin, &name, call),
        }
    }

    fn spanning_rows(&self, bind: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let was_in_call = self.is_in_call.replace(true);
        let value = self.outside_lambdas(bind);
        self.is_in_call.set(was_in_call);
        value
    }

    pub(super) fn grouping_id(&self) -> Result<Value> {
        let keys = self.scope.grouping_keys();
        if keys.is_empty() {
            return plan_err!("grouping_id needs ROLLUP, CUBE or GROUPING SETS");
        }
        self.spanning_rows(|| self.call("grouping_id", &Vec::from_iter(&keys)))
    }

    pub(super) fn builtin(&self, builtin: &Builtin, name: &str, call: &Function) -> Result<Value> {
        let clauses = self.clauses(name, call, builtin.kind)?;
        let unfit = [
            (
                call.null_treatment.is_some() && !builtin.takes_null_treatment,
                "IGNORE NULLS or RESPECT NULLS",
            ),
            (!call.within_group.is_empty() && !builtin.takes_within_group, "WITHIN GROUP"),
        ];
        if let Some((_, clause)) = unfit.iter().find(|it| it.0) {
            return refused(format!("{name} with {clause}"));
        }
        let lambdas = LambdaArguments { binder: self, arguments: written_arguments(call).0 };
        let values = match (name, lambdas.arguments) {
            ("count", [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
                if !clauses.is_distinct =>
            {
                vec![1.into()]
            }
            ("count", [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))]) => {
                return refused("count(table.*)");
            }
            ("grouping_id", []) => return self.grouping_id(),
            _ => self.arguments(builtin, name, &lambdas)?,
        };
        builtin.bind(name, values, self.context(), &clauses, Some(&lambdas))
    }

    /// The arguments in the order of the parameters. A lambda stands as NULL.
    fn arguments(
        &self,
        builtin: &Builtin,
        name: &str,
        lambdas: &LambdaArguments,
    ) -> Result<Vec<Value>> {
        let mut values: Vec<Option<Value>> = Vec::new();
        for (nth, argument) in lambdas.arguments.iter().enumerate() {
            let expr = as_expr(argument);
            let FunctionArg::Named { name: parameter, .. } = argument else {
                if lambdas.arguments[..nth]
                    .last()
                    .is_some_and(|it| matches!(it, FunctionArg::Named { .. }))
                {
                    return plan_err!(
                        "in {name}, an argument without a name follows one with a name"
                    );
                } else if builtin.kind == Kind::HigherOrder && lambdas.get(nth).is_some() {
                    values.push(Some(Value::null(&Type::Null)));
                } else {
                    values.extend(self.spread(std::slice::from_ref(&expr))?.into_iter().map(Some));
                }
                continue;
            };
            let Some(at) =
                builtin.parameters.iter().position(|it| it.eq_ignore_ascii_case(&parameter.value))
            else {
                return refused(format!("{name} with an argument named {parameter}"));
            };
            values.resize(values.len().max(at + 1), None);
            if values[at].replace(self.value(&expr)?).is_some() {
                return plan_err!("{name} is given {parameter} twice");
            }
        }
        let given = |(at, value): (usize, Option<Value>)| {
            value
                .or_else(|| builtin.default_of(at).cloned())
                .map_or_else(|| plan_err!("{name} lacks its argument {}", at + 1), Ok)
        };
        values.into_iter().enumerate().map(given).collect()
    }

    fn clauses(&self, name: &str, call: &Function, kind: Kind) -> Result<Clauses> {
        let (is_distinct, has_window) = (written_arguments(call).1, call.over.is_some());
        let unfit = [
            (is_distinct && (kind != Kind::Aggregate || has_window), "DISTINCT"),
            (call.filter.is_some() && kind != Kind::Aggregate, "FILTER"),
            (has_window && !matches!(kind, Kind::Aggregate | Kind::Window), "OVER"),
        ];
        if let Some((_, clause)) = unfit.iter().find(|it| it.0) {
            return refused(format!("this call of {name} with {clause}"));
        } else if kind == Kind::Window && !has_window {
            return plan_err!("{name} needs OVER");
        }
        let pivot = self.pivot.borrow().clone().filter(|_| kind == Kind::Aggregate);
        let filter = call.filter.as_ref().map(|it| self.condition(it)).transpose()?;
        let skips_nulls = pivot.as_ref().is_some_and(|it| it.skips_nulls)
            && ["first", "last"].iter().any(|it| name.starts_with(it));
        Ok(Clauses {
            is_distinct,
            filter: filter.into_iter().chain(pivot.map(|it| it.condition)).reduce(Expr::and),
            ignores_nulls: skips_nulls || call.null_treatment == Some(NullTreatment::IgnoreNulls),
            within_group: call
                .within_group
                .iter()
                .map(|it| self.sort_key(it))
                .collect::<Result<_>>()?,
            window: call.over.as_ref().map(|it| self.window(it)).transpose()?,
        })
    }

    /// Binds a name that is not one of this crate's functions.
    fn other_function(&self, name: &str, call: &Function) -> Result<Value> {
        let (arguments, options) = (written_arguments(call).0, self.scope.options());
        if is_not_built(name) {
            return Err(datafusion::common::not_impl_datafusion_err!(
                "{name} is one of Spark's functions, and is not built here"
            ));
        } else if name == "identifier" {
            return refused("IDENTIFIER(...)");
        } else if matches!(name, "rollup" | "cube") {
            return refused(format!("{} within GROUPING SETS", name.to_uppercase()));
        } else if call.null_treatment.is_some()
            || !call.within_group.is_empty()
            || arguments.iter().any(|it| !matches!(it, FunctionArg::Unnamed(_)))
        {
            return refused(format!("{name} with IGNORE NULLS, WITHIN GROUP or named arguments"));
        } else if SESSION_FUNCTIONS.contains(&name) && arguments.is_empty() {
            self.clauses(name, call, Kind::Scalar)?;
            return Ok(Value::from(match name {
                "current_catalog" => &options.catalog.default_catalog,
                "current_timezone" => options.execution.time_zone.as_deref().unwrap_or("UTC"),
                _ => &options.catalog.default_schema,
            }));
        }
        let values =
            || self.spread(&Vec::from_iter(arguments.iter().map(|it| as_expr(it).into_owned())));
        let fields =
            |values: &[Value]| Vec::from_iter(values.iter().map(|it| Arc::new(it.of.field(""))));
        match self.scope.function(name) {
            Some(HostFunction::Scalar(function)) => {
                let values = self.clauses(name, call, Kind::Scalar).and_then(|_| values())?;
                let arg_fields = &fields_with_udf(&fields(&values), function.as_ref())?;
                let args = coerced(values, arg_fields)?;
                let scalar_arguments = &Vec::from_iter(args.iter().map(Expr::as_literal));
                let field = function
                    .return_field_from_args(ReturnFieldArgs { arg_fields, scalar_arguments })?;
                Ok(Value::new(function.call(args), &field))
            }
            Some(HostFunction::Aggregate(function)) => self.spanning_rows(|| {
                let (clauses, values) = (self.clauses(name, call, Kind::Aggregate)?, values()?);
                let arg_fields = fields_with_udf(&fields(&values), function.as_ref())?;
                let field = function.return_field(&arg_fields)?;
                Ok(Value::new(
                    clauses.call(function, coerced(values, &arg_fields)?, Vec::new()),
                    &field,
                ))
            }),
            None => {
                let near = REGISTRY
                    .names()
                    .map(|it| (strsim::osa_distance(name, it), it))
                    .min()
                    .filter(|it| it.0 <= name.len() / 4);
                plan_err!(
                    "there is no function {name}{}",
                    near.map(|it| format!(". Did you mean {}?", it.1)).unwrap_or_default()
                )
            }
        }
    }
}

/// Converts the arguments of a host's function as DataFusion would.
fn coerced(values: Vec<Value>, fields: &[FieldRef]) -> Result<Vec<Expr>> {
    let convert = |(value, field): (Value, &FieldRef)| match (value.of.arrow(), value.plain()) {
        (of, expr) if of == *field.data_type() => Ok(expr),
        (_, Expr::Literal(value, _)) => Ok(Expr::Literal(value.cast_to(field.data_type())?, None)),
        (_, expr) => Ok(cast(expr, field.data_type().clone())),
    };
    values.into_iter().zip(fields).map(convert).collect()
}
