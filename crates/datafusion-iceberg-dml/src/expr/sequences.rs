//! Compares the sequence of a stored row with that of an event, and notices if they are equal.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::{BooleanArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Whether one of its comparisons has met equal sequences.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ties(Arc<AtomicBool>);

impl Ties {
    /// Whether the parts `old` come before the parts `new`. NULL comes first.
    pub(crate) fn is_before(&self, old: Vec<Expr>, new: Vec<Expr>) -> Expr {
        let signature = Signature::variadic_any(Volatility::Volatile);
        ScalarUDF::from(IsBefore { ties: self.clone(), signature }).call([old, new].concat())
    }

    pub(crate) fn has_any(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl PartialEq for Ties {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Ties {}

impl Hash for Ties {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct IsBefore {
    ties: Ties,
    signature: Signature,
}

impl ScalarUDFImpl for IsBefore {
    fn name(&self) -> &str {
        "is_before"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let parts = ColumnarValue::values_to_arrays(&args.args)?;
        let (old, new) = parts.split_at(parts.len() / 2);
        let comparators =
            old.iter().zip(new).map(|(a, b)| make_comparator(a, b, SortOptions::default()));
        let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
        let is_before = (0..args.number_rows).map(|row| {
            let order = comparators.iter().map(|compare| compare(row, row)).find(|it| it.is_ne());
            if order.is_none() {
                self.ties.0.store(true, Relaxed);
            }
            order.is_some_and(|it| it.is_lt())
        });
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_iter(is_before))))
    }
}
