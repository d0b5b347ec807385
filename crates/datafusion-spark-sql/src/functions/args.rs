//! What a function's binder works with: its arguments, and the means to build expressions.

use std::ops::Deref;

use datafusion::common::{
    Result, ScalarValue, internal_datafusion_err, plan_datafusion_err, plan_err,
};

use super::{Builtin, Clauses, Lambdas, MANY, REGISTRY};
use crate::error::refused;
use crate::time::Zone;
use crate::types::Type;
use crate::types::coercion::{TextRule, common, is_implicit};
use crate::value::Value;

/// What an expression depends on besides its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    pub(crate) zone: Zone,
    /// Whether the kernels that are called give NULL for a row that fails.
    pub(crate) is_try: bool,
    /// How many lambdas enclose the expression. The host's rules do not reach into one.
    pub(crate) lambdas: usize,
    /// Whether a string that is converted to a number stays in the expression, for the host to see.
    pub(crate) keeps_strings: bool,
}

impl Context {
    pub(crate) fn new(zone: Zone) -> Self {
        Self { zone, is_try: false, lambdas: 0, keeps_strings: false }
    }

    /// Binds a call of one of Spark's scalar functions.
    pub(crate) fn call(self, name: &str, values: impl Into<Vec<Value>>) -> Result<Value> {
        let builtin = REGISTRY.get(name).ok_or_else(|| internal_datafusion_err!("no {name}"))?;
        builtin.bind(name, values.into(), self, &Clauses::default(), None)
    }

    /// Calls a kernel with arguments of the very types that it reads.
    pub(crate) fn run(
        self,
        kernel: &str,
        values: impl Into<Vec<Value>>,
        returns: Type,
    ) -> Result<Value> {
        let found = REGISTRY.kernel_named(kernel);
        let found = found.ok_or_else(|| internal_datafusion_err!("no kernel {kernel}"))?;
        Ok(Value::apply(found, values.into(), returns, self.zone, self.is_try))
    }

    pub(crate) fn cast(self, value: Value, to: &Type) -> Result<Value> {
        if self.keeps_strings && value.of == Type::Text && to.is_numeric() {
            return Ok(value.cast_later(to, self.zone));
        }
        value.cast(to, self.zone, false)
    }

    /// Converts `values` to their common type. `what` names the construct, for an error.
    pub(crate) fn unify(
        self,
        what: &str,
        values: Vec<Value>,
        text: TextRule,
    ) -> Result<(Vec<Value>, Type)> {
        let of = values.iter().try_fold(Type::Null, |all, it| {
            common(&all, &it.of, text)
                .ok_or_else(|| plan_datafusion_err!("{what} cannot mix {all} and {}", it.of))
        })?;
        Ok((values.into_iter().map(|it| self.cast(it, &of)).collect::<Result<_>>()?, of))
    }
}

pub(crate) struct Args<'a> {
    /// The name by which the function was called.
    pub(super) name: &'a str,
    kernel: &'a str,
    /// A lambda stands here as NULL.
    pub(super) values: Vec<Value>,
    context: Context,
    pub(super) clauses: &'a Clauses,
    pub(super) lambda_arguments: Option<&'a dyn Lambdas>,
}

impl Deref for Args<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Builtin {
    pub(crate) fn bind(
        &self,
        name: &str,
        mut values: Vec<Value>,
        context: Context,
        clauses: &Clauses,
        lambda_arguments: Option<&dyn Lambdas>,
    ) -> Result<Value> {
        if !self.arity.contains(&values.len()) {
            let wanted = match (*self.arity.start(), *self.arity.end()) {
                (least, MANY) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            };
            return plan_err!("{name} takes {wanted} arguments, not {}", values.len());
        }
        while let Some(default) = self.default_of(values.len()) {
            values.push(default.clone());
        }
        let context = Context { is_try: context.is_try || self.is_try, ..context };
        (self.bind)(&Args { name, kernel: self.name, values, context, clauses, lambda_arguments })
    }
}

impl Args<'_> {
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn of(&self, at: usize) -> &Type {
        &self.values[at].of
    }

    /// An argument as it is.
    pub(super) fn value(&self, at: usize) -> Value {
        self.values[at].clone()
    }

    /// An argument, converted as Spark converts one for a parameter of the type `to`.
    pub(super) fn get(&self, at: usize, to: &Type) -> Result<Value> {
        if !is_implicit(self.of(at), to) {
            return self.wrong(at, to);
        }
        self.cast(self.value(at), to)
    }

    /// The leading arguments, each converted to its type.
    pub(super) fn all(&self, types: &[Type]) -> Result<Vec<Value>> {
        (0..self.len()).zip(types).map(|(at, to)| self.get(at, to)).collect()
    }

    /// An argument as it is if `accepts` its type, and otherwise converted to `to`.
    pub(super) fn either(&self, at: usize, accepts: fn(&Type) -> bool, to: &Type) -> Result<Value> {
        match self.of(at).nearest() {
            own if accepts(&own) => self.cast(self.value(at), &own),
            _ => self.get(at, to),
        }
    }

    /// A number of any type. Text and NULL become doubles.
    pub(super) fn number(&self, at: usize) -> Result<Value> {
        self.either(at, Type::is_numeric, &Type::Double)
    }

    /// An array, and the type of its elements.
    pub(super) fn array(&self, at: usize) -> Result<(Value, Type)> {
        match self.of(at) {
            Type::Array(element) => Ok((self.value(at), element.as_ref().clone())),
            Type::Null => Ok((self.get(at, &Type::array(Type::Null))?, Type::Null)),
            _ => self.wrong(at, "an array"),
        }
    }

    /// A map, and the types of its keys and values.
    pub(super) fn map(&self, at: usize) -> Result<(Value, Type, Type)> {
        match self.of(at) {
            Type::Map(key, value) => {
                Ok((self.value(at), key.as_ref().clone(), value.as_ref().clone()))
            }
            _ => self.wrong(at, "a map"),
        }
    }

    /// An argument that must be a constant, converted to `to`.
    pub(super) fn constant(&self, at: usize, to: &Type) -> Result<ScalarValue> {
        self.get(at, to)?.constant()?.map_or_else(|| self.wrong(at, "a constant"), Ok)
    }

    pub(super) fn constant_text(&self, at: usize) -> Result<Option<String>> {
        Ok(self.constant(at, &Type::Text)?.try_as_str().flatten().map(str::to_owned))
    }

    pub(super) fn constant_int(&self, at: usize) -> Result<Option<i32>> {
        Ok(self.constant(at, &Type::Int)?.try_into().ok())
    }

    pub(super) fn constant_flag(&self, at: usize) -> Result<bool> {
        self.constant(at, &Type::Boolean)?.try_into().or_else(|_| self.wrong(at, "true or false"))
    }

    /// Calls the function's own kernel.
    pub(super) fn apply(&self, values: impl Into<Vec<Value>>, returns: Type) -> Result<Value> {
        self.run(self.kernel, values, returns)
    }

    pub(super) fn wrong<T>(&self, at: usize, wanted: impl std::fmt::Display) -> Result<T> {
        let (name, found) = (self.name, self.of(at));
        plan_err!("argument {} of {name} must be {wanted}, and is of the type {found}", at + 1)
    }

    pub(super) fn mismatch<T>(&self) -> Result<T> {
        let types = Vec::from_iter(self.values.iter().map(|it| it.of.to_string()));
        plan_err!("{} does not take {}", self.name, types.join(" and "))
    }

    pub(super) fn refuse<T>(&self, what: impl std::fmt::Display) -> Result<T> {
        refused(format!("{} {what}", self.name))
    }

    pub(super) fn check_orderable(&self, of: &Type) -> Result<()> {
        if of.is_orderable() { Ok(()) } else { plan_err!("{} cannot compare {of}", self.name) }
    }
}
