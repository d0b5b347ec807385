//! The one kind of scalar function that all of Spark's become.
//!
//! A [`Function`] is made for one call, after its arguments have been converted to the types that
//! it takes. So DataFusion has nothing to coerce, and none of its own rewrites applies to it.

mod call;
mod conform;
pub(crate) mod keys;
pub(crate) mod nested;
mod rows;
mod vectors;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) use call::Call;
pub(crate) use conform::conform;
use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
pub(crate) use rows::{Input, Items, Output, Rest, Row, integers, natives};
pub(crate) use vectors::on_integers;

use crate::time::{HOUR, Zone, days_of};
use crate::types::Type;

pub(crate) type Run = dyn Fn(&Call) -> Result<ArrayRef> + Send + Sync;

/// Computes one function for whole arrays.
#[derive(Clone)]
pub(crate) struct Kernel {
    /// Identifies the kernel: two of one name compute the same.
    pub(crate) name: Arc<str>,
    pub(crate) run: Arc<Run>,
    pub(crate) volatility: Volatility,
}

impl Kernel {
    pub(crate) fn new(
        name: &str,
        run: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), run: Arc::new(run), volatility: Volatility::Immutable }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// What a kernel is told besides its arguments' values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    pub(crate) takes: Vec<Type>,
    pub(crate) returns: Type,
    pub(crate) zone: Zone,
    /// Whether a row that fails becomes NULL.
    pub(crate) is_try: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub(crate) kernel: Kernel,
    pub(crate) binding: Binding,
    /// Has a prefix, so that no rule takes this for DataFusion's function of the same name.
    name: String,
    signature: Signature,
}

impl Function {
    pub(crate) fn new(kernel: Kernel, binding: Binding) -> Self {
        let name = format!("spark_{}{}", if binding.is_try { "try_" } else { "" }, kernel.name);
        let signature = match binding.takes.len() {
            0 => Signature::nullary(kernel.volatility),
            count => Signature::any(count, kernel.volatility),
        };
        Self { kernel, binding, name, signature }
    }

    /// Each of `args` has one value, or one for each of the `rows`.
    pub(crate) fn evaluate(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let Binding { takes, returns, .. } = &self.binding;
        if rows == 0 {
            return Ok(new_empty_array(&returns.arrow()));
        }
        let args = args.iter().zip(takes).map(|(values, of)| conform(values, of));
        let call = Call::new(args.collect::<Result<_>>()?, rows, &self.binding);
        conform(&(self.kernel.run)(&call)?, returns)
    }

    /// The arguments for which `year` or a cast to a date gives `result`, as a half-open range.
    fn range(&self, result: &ScalarValue) -> Option<[ScalarValue; 2]> {
        let Binding { takes, returns, zone, .. } = &self.binding;
        match (&*self.kernel.name, &takes[..], result) {
            ("year", [Type::Date], ScalarValue::Int32(Some(year))) => {
                let start = |year: i64| Some(days_of(year, 1, 1).ok()?? as i32);
                let ends = [start((*year).into())?, start(i64::from(*year) + 1)?];
                Some(ends.map(|day| ScalarValue::Date32(Some(day))))
            }
            ("cast", [from], ScalarValue::Date32(Some(day))) if *returns == Type::Date => {
                let DataType::Timestamp(_, label) = from.arrow() else { return None };
                let zone = if label.is_some() { *zone } else { Zone::UTC };
                // Clocks that change near midnight can make a day start twice.
                let start = |day: i64| {
                    let start = zone.start_of_day(day).ok().filter(|_| from.is_timestamp())?;
                    let offset = |hours: i64| zone.offset(start.saturating_add(hours * HOUR));
                    (offset(-1) == offset(1)).then_some(())?;
                    Some(ScalarValue::TimestampMicrosecond(Some(start), label.clone()))
                };
                Some([start((*day).into())?, start(i64::from(*day) + 1)?])
            }
            _ => None,
        }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    /// DataFusion tells expressions apart by this name, and two casts differ only in their types.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let args = Vec::from_iter(args.iter().map(|it| it.schema_name().to_string())).join(",");
        Ok(format!("{}({args})::{}", self.name, self.binding.returns))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.binding.returns.arrow())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(self.binding.returns.field(&self.name)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = self.kernel.volatility != Volatility::Volatile
            && args.number_rows > 0
            && args.args.iter().all(|it| matches!(it, ColumnarValue::Scalar(_)));
        let arrays = args.args.into_iter().map(|value| value.into_array(1));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        if is_constant {
            ScalarValue::try_from_array(&self.evaluate(&arrays, 1)?, 0).map(ColumnarValue::Scalar)
        } else {
            self.evaluate(&arrays, args.number_rows).map(ColumnarValue::Array)
        }
    }

    /// Lets `year(ts) = 2024` become a range of `ts`, by which a scan can skip files.
    fn preimage(
        &self,
        args: &[Expr],
        result: &Expr,
        info: &SimplifyContext,
    ) -> Result<PreimageResult> {
        Ok(match (args, result.as_literal().and_then(|it| self.range(it))) {
            ([arg], Some([start, end]))
                if !arg.is_volatile() && info.get_data_type(arg)? == start.data_type() =>
            {
                let interval = Box::new(Interval::try_new(start, end)?);
                PreimageResult::Range { expr: arg.clone(), interval }
            }
            _ => PreimageResult::None,
        })
    }
}
