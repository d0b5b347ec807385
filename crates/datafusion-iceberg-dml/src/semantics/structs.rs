//! A member of a NULL struct is NULL.
//!
//! DataFusion gives whatever the array holds there, such as 0 for a required number.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

/// The struct or map that `expr` looks into, and the names that it follows.
pub(crate) fn as_member(expr: &Expr) -> Option<(&Expr, &[Expr])> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => {
            call.args.split_first()
        }
        _ => None,
    }
}

pub(super) fn mask(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    if let Some((parent, _)) = as_member(&expr)
        && matches!(parent.get_type(schema), Ok(DataType::Struct(_)))
        && let Expr::ScalarFunction(call) = &mut expr
    {
        let function = function();
        call.args[0] = function.call(vec![std::mem::take(&mut call.args[0])]);
    }
    Ok(expr)
}

fn masked(array: ArrayRef) -> Result<ArrayRef> {
    let Some(parent) = array.as_struct_opt().filter(|parent| parent.num_columns() > 0) else {
        return Ok(array);
    };
    let absent = (parent.null_count() > 0).then(|| is_null(parent)).transpose()?;
    let members = parent.columns().iter().map(|member| match &absent {
        Some(absent) if !member.data_type().is_null() => masked(nullif(member, absent)?),
        _ => masked(Arc::clone(member)),
    });
    let members = members.collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(parent.fields().clone(), members, parent.nulls().cloned())?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Masked(Signature);

pub(super) fn function() -> ScalarUDF {
    ScalarUDF::from(Masked(Signature::any(1, Volatility::Immutable)))
}

impl ScalarUDFImpl for Masked {
    fn name(&self) -> &str {
        "masked"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let field = args.arg_fields.first().cloned();
        field.ok_or_else(|| internal_datafusion_err!("masked takes one argument"))
    }

    fn invoke_with_args(&self, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let structs = args.args.pop();
        let structs =
            structs.ok_or_else(|| internal_datafusion_err!("masked takes one argument"))?;
        masked(structs.into_array(args.number_rows)?).map(ColumnarValue::Array)
    }
}
