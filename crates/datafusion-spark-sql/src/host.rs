//! What a host needs beyond binding: to store values, to guard calls, and to send them elsewhere.

use chrono::DateTime;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarUDF;

use crate::bind::SESSION_FUNCTIONS;
use crate::functions::REGISTRY;
use crate::kernel::{Binding, Function};
use crate::time::Zone;
use crate::time::pattern::Pattern;
use crate::types::Type;
use crate::types::coercion::is_castable;

/// The names of all the functions and operators, in order.
pub fn function_names() -> Vec<&'static str> {
    let mut names = Vec::from_iter(REGISTRY.names().chain(SESSION_FUNCTIONS));
    names.sort_unstable();
    names
}

/// Spark's name for the type of `field`, such as `array<bigint>`.
pub fn type_name(field: &Field) -> String {
    Type::of(field).to_string()
}

/// Casts `values` as Spark does. `None` if Spark has no such cast, or lacks one of the types.
///
/// The result has the type `to`, or another Arrow form of the same Spark type.
pub fn cast_array(values: &ArrayRef, to: &DataType, zone: Zone) -> Option<Result<ArrayRef>> {
    if matches!(to, DataType::FixedSizeBinary(_)) {
        return None;
    }
    let (from, to) = (Type::of_arrow(values.data_type(), None), Type::of_arrow(to, None));
    let is_foreign = |of: &Type| of.contains(|it| matches!(it, Type::Foreign(_)));
    let is_sparks = from.becomes_local(&to) || !(is_foreign(&from.nearest()) || is_foreign(&to));
    (is_sparks && is_castable(&from, &to))
        .then(|| crate::cast::cast(values, &from, &to, zone, false))
}

/// A pattern by which Spark reads dates and timestamps, such as `dd/MM/yyyy`.
#[derive(Debug)]
pub struct TimePattern(Pattern);

impl TimePattern {
    /// Fails for a pattern that Spark refuses.
    pub fn new(pattern: &str) -> Result<Self> {
        Pattern::new(pattern).map(Self)
    }

    /// Respells `text` as a timestamp in ISO 8601. One that has a zone is given in UTC, with a `Z`.
    pub fn to_iso(&self, text: &str) -> Result<String> {
        let (local, zone) = self.0.read(text)?;
        let micros = zone.map_or(Ok(local), |zone| zone.instant(local))?;
        let Some(time) = DateTime::from_timestamp_micros(micros) else {
            return exec_err!("'{text}' is out of range");
        };
        Ok(format!("{:?}{}", time.naive_utc(), if zone.is_some() { "Z" } else { "" }))
    }
}

/// Whether `function` is one of this crate's that commonly fails for some values, such as a
/// division or a cast of text. A query guards those with an earlier term of AND or OR, which Spark
/// evaluates first.
pub fn may_fail(function: &ScalarUDF) -> bool {
    const FALLIBLE: &str = "div divide element_at elt item make_date make_timestamp parse_time pmod raise_error remainder to_number";
    function.inner().downcast_ref::<Function>().is_some_and(
        |Function { kernel, binding, .. }| {
            let is_checked_cast = || {
                binding.takes[0] == Type::Text
                    || (binding.takes[0].is_numeric() && binding.returns.is_numeric())
            };
            !binding.is_try
                && (FALLIBLE.split(' ').any(|it| it == &*kernel.name)
                    || (&*kernel.name == "cast" && is_checked_cast()))
        },
    )
}

/// All that another process needs to make one of this crate's functions again.
#[derive(Clone, Debug)]
pub struct FunctionParts {
    /// Which function it is.
    pub kernel: String,
    /// The fields of its arguments, and then that of its result.
    pub fields: Vec<Field>,
    /// The time zone that it was bound in.
    pub zone: Zone,
    /// Whether it gives NULL for a row that fails.
    pub is_try: bool,
}

impl FunctionParts {
    /// `None` for any other crate's function, and for one that takes a lambda.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let Function { kernel, binding, .. } = function.inner().downcast_ref()?;
        let fields =
            binding.takes.iter().chain([&binding.returns]).map(|of| of.field("")).collect();
        REGISTRY.kernel_named(&kernel.name)?;
        Some(Self {
            kernel: kernel.name.to_string(),
            fields,
            zone: binding.zone,
            is_try: binding.is_try,
        })
    }

    /// Makes the function.
    pub fn build(&self) -> Result<ScalarUDF> {
        let mut takes = Vec::from_iter(self.fields.iter().map(Type::of));
        let Some((kernel, returns)) = REGISTRY.kernel_named(&self.kernel).zip(takes.pop()) else {
            return exec_err!("there is no function {} in this version", self.kernel);
        };
        Ok(Function::new(
            kernel.clone(),
            Binding { takes, returns, zone: self.zone, is_try: self.is_try },
        )
        .into())
    }
}
