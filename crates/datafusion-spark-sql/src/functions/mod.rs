//! Spark's functions and operators.
//!
//! Each has a binder, which checks and converts its arguments as Spark does and returns an
//! expression. That is a call of a kernel, or a rewrite in terms of other functions.

mod aggregates;
mod args;
mod ciphers;
mod closure;
mod collections;
pub(crate) mod conditions;
mod datetime;
mod hashes;
mod json;
mod math;
mod names;
mod text;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

pub(crate) use aggregates::{Clauses, Window};
pub(crate) use args::{Args, Context};
pub(crate) use closure::{Body, Lambdas, variable};
pub(crate) use collections::{element, member, struct_of};
use datafusion::arrow::array::ArrayRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, Volatility,
};
pub(crate) use names::is_not_built;

use crate::cast::CAST;
use crate::kernel::{Call, Kernel};
use crate::types::Type;
use crate::value::Value;

/// The upper end of the arity of a function that takes any number of arguments.
const MANY: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Scalar,
    /// A scalar function that takes lambdas.
    HigherOrder,
    Aggregate,
    /// A function that needs OVER.
    Window,
    /// Its value is an array of structs, each of which becomes a row.
    Generator,
}

type Bind = dyn Fn(&Args) -> Result<Value> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Builtin {
    /// The first of its names, which is also that of its kernel.
    name: &'static str,
    pub(crate) kind: Kind,
    arity: RangeInclusive<usize>,
    /// The values of the last arguments, where a call leaves them out.
    defaults: Vec<Value>,
    /// The names of the parameters, if a call may use them.
    pub(crate) parameters: &'static [&'static str],
    pub(crate) takes_null_treatment: bool,
    pub(crate) takes_within_group: bool,
    is_try: bool,
    bind: Arc<Bind>,
}

#[derive(Default)]
pub(crate) struct Registry {
    builtins: Vec<Builtin>,
    positions: HashMap<&'static str, usize>,
    kernels: HashMap<&'static str, Kernel>,
}

pub(crate) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    registry.kernels.insert("cast", CAST.clone());
    registry.kernel("stated", |call| Ok(Arc::clone(&call.args[0])));
    let groups = [
        aggregates::register,
        ciphers::register,
        collections::register,
        conditions::register,
        datetime::register,
        hashes::register,
        json::register,
        math::register,
        text::register,
    ];
    groups.iter().for_each(|register| register(&mut registry));
    registry
});

impl Registry {
    /// `name` is in lower case.
    pub(crate) fn get(&self, name: &str) -> Option<&Builtin> {
        self.positions.get(name).map(|at| &self.builtins[*at])
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.positions.keys().copied()
    }

    pub(crate) fn kernel_named(&self, name: &str) -> Option<&Kernel> {
        self.kernels.get(name)
    }

    /// Adds a function with a binder of its own. `names` are separated by blanks.
    fn custom(
        &mut self,
        names: &'static str,
        arity: RangeInclusive<usize>,
        bind: impl Fn(&Args) -> Result<Value> + Send + Sync + 'static,
    ) -> &mut Builtin {
        let builtin = Builtin {
            name: first(names),
            kind: Kind::Scalar,
            arity,
            defaults: Vec::new(),
            parameters: &[],
            takes_null_treatment: false,
            takes_within_group: false,
            is_try: false,
            bind: Arc::new(bind),
        };
        self.add(names, builtin)
    }

    fn add(&mut self, names: &'static str, builtin: Builtin) -> &mut Builtin {
        let at = self.builtins.len();
        self.positions.extend(names.split(' ').map(|name| (name, at)));
        self.builtins.push(builtin);
        &mut self.builtins[at]
    }

    fn kernel(
        &mut self,
        name: &'static str,
        run: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) {
        self.kernels.insert(name, Kernel::new(name, run));
    }

    /// Adds a kernel that gives another result each time.
    fn volatile(&mut self, name: &'static str, run: fn(&Call) -> Result<ArrayRef>) {
        let kernel = Kernel { volatility: Volatility::Volatile, ..Kernel::new(name, run) };
        self.kernels.insert(name, kernel);
    }

    /// Adds a function of fixed types, and its kernel.
    fn scalar<const N: usize>(
        &mut self,
        names: &'static str,
        takes: [Type; N],
        returns: Type,
        run: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> &mut Builtin {
        self.kernel(first(names), run);
        self.custom(names, N..=N, move |args| args.apply(args.all(&takes)?, returns.clone()))
    }

    /// Adds `name`, which is `plain` but gives NULL for a row on which that fails.
    fn tried(&mut self, name: &'static str, plain: &str) {
        if let Some(plain) = self.get(plain).cloned() {
            self.add(name, Builtin { is_try: true, ..plain });
        }
    }
}

fn first(names: &'static str) -> &'static str {
    names.split(' ').next().unwrap_or(names)
}

impl Builtin {
    /// Makes the last arguments optional.
    fn defaults<const N: usize>(&mut self, values: [Value; N]) -> &mut Self {
        self.arity = self.arity.end() - N..=*self.arity.end();
        self.defaults = values.into();
        self
    }

    fn kind(&mut self, kind: Kind) -> &mut Self {
        self.kind = kind;
        self
    }

    /// The value of the argument `at`, if a call may leave it out.
    pub(crate) fn default_of(&self, at: usize) -> Option<&Value> {
        self.defaults.get(at.checked_sub(*self.arity.start())?)
    }
}

/// A kernel that is another crate's function, where that gives what Spark does.
fn delegate(function: fn() -> Arc<ScalarUDF>) -> impl Fn(&Call) -> Result<ArrayRef> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
    move |call| {
        let function = function();
        let arg_fields = Vec::from_iter(call.takes.iter().map(|of| Arc::new(of.field(""))));
        let scalar_arguments = &vec![None; arg_fields.len()];
        let return_field = function.return_field_from_args(ReturnFieldArgs {
            arg_fields: &arg_fields,
            scalar_arguments,
        })?;
        let args = call.args.iter().map(|values| match values.len() {
            length if length == call.rows => Ok(ColumnarValue::Array(Arc::clone(values))),
            _ => ScalarValue::try_from_array(values, 0).map(ColumnarValue::Scalar),
        });
        let args = ScalarFunctionArgs {
            args: args.collect::<Result<_>>()?,
            arg_fields,
            number_rows: call.rows,
            return_field,
            config_options: Arc::clone(&OPTIONS),
        };
        function.invoke_with_args(args)?.into_array(call.rows)
    }
}

/// Keeps what was last made of a text, such as a compiled pattern, which most calls have one of.
struct Memo<T>(Option<(String, T)>);

impl<T> Memo<T> {
    fn new() -> Self {
        Self(None)
    }

    fn get(&mut self, key: &str, make: impl FnOnce(&str) -> Result<T>) -> Result<&T> {
        self.0.take_if(|(known, _)| known != key);
        match &mut self.0 {
            Some((_, made)) => Ok(made),
            empty => Ok(&empty.insert((key.to_owned(), make(key)?)).1),
        }
    }
}
