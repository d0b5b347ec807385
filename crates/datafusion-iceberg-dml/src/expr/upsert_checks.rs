//! Scalar functions for the upsert's checks that SQL cannot express: whether a row has changed, and
//! whether a key is duplicated.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Whether two values of one type are stored differently, at any depth. -0.0 differs from 0.0.
pub(crate) fn differs(old: Expr, new: Expr) -> Expr {
    Differs::function().call(vec![old, new])
}

/// True if `rank` is 1, and otherwise an error that shows the row's keys.
pub(crate) fn is_only_row(rank: Expr, names: Vec<String>, keys: Vec<Expr>) -> Expr {
    IsOnlyRow::of(names).call([rank].into_iter().chain(keys).collect())
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Differs(Signature);

impl Differs {
    pub(crate) fn function() -> ScalarUDF {
        Self(Signature::any(2, Volatility::Immutable)).into()
    }
}

impl ScalarUDFImpl for Differs {
    fn name(&self) -> &str {
        "differs"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [old, new] = &ColumnarValue::values_to_arrays(&args.args)?[..] else {
            return internal_err!("differs takes two arguments");
        };
        let compare = make_comparator(old, new, SortOptions::default())?;
        let differs: Vec<bool> = (0..old.len()).map(|row| compare(row, row).is_ne()).collect();
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(differs))))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct IsOnlyRow {
    pub(crate) names: Vec<String>,
    signature: Signature,
}

impl IsOnlyRow {
    pub(crate) fn of(names: Vec<String>) -> ScalarUDF {
        Self { names, signature: Signature::variadic_any(Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for IsOnlyRow {
    fn name(&self) -> &str {
        "is_only_row"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [ranks, keys @ ..] = &ColumnarValue::values_to_arrays(&args.args)?[..] else {
            return internal_err!("is_only_row takes a rank");
        };
        let ranks = ranks.as_primitive::<UInt64Type>().values();
        let Some(row) = ranks.iter().position(|rank| *rank > 1) else {
            return Ok(ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))));
        };
        repeated_key(self.names.iter(), keys, row)
    }
}

/// The error for a second source row with the `keys` of `row`.
pub(crate) fn repeated_key<'a, T>(
    names: impl Iterator<Item = &'a String>,
    keys: &[ArrayRef],
    row: usize,
) -> Result<T> {
    let options = FormatOptions::new().with_null("NULL");
    let shown = names.zip(keys).map(|(name, values)| {
        let value = ArrayFormatter::try_new(values, &options)?.value(row).try_to_string()?;
        Ok(format!("{name} = {value}"))
    });
    exec_err!(
        "more than one source row has the key {}: name a column that tells which is the latest",
        shown.collect::<Result<Vec<_>>>()?.join(", ")
    )
}
