//! Store assignment: converts a value to the type of the column that it is written to.
//!
//! A value that cannot be converted is an error. It never silently becomes NULL.

mod convert;

use std::sync::Arc;

use convert::convert;
use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use datafusion_spark_sql::Zone;
use iceberg::spec::NestedField;
use iceberg_txn::write_default;

use crate::error::External;
use crate::letter_case::is_same_name;

/// How an assignment converts in Spark's dialect: with Spark's casts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SparkRules {
    pub(crate) zone: Zone,
    pub(crate) members: Members,
}

/// How the members of a struct find their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Members {
    ByName,
    ByPosition,
}

/// Gives each call of [`assign`] within `expr` Spark's `rules`.
pub(crate) fn as_in_spark(expr: Expr, rules: SparkRules) -> Result<Expr> {
    let rewritten = expr.transform_up(|mut part| {
        if let Expr::ScalarFunction(call) = &mut part
            && let Some(Assign { column, .. }) = call.func.inner().downcast_ref()
        {
            call.func = Assign::to(column.clone(), Some(rules)).into();
        }
        Ok(Transformed::yes(part))
    });
    Ok(rewritten?.data)
}

/// Wraps `value` in a function that converts it to the type of `column` and enforces NOT NULL.
pub(crate) fn assign(value: Expr, column: Field) -> Expr {
    Assign::to(column, None).call(vec![value])
}

/// Applies the conversion of [`assign`] to an array.
pub(crate) fn converted(
    values: &ArrayRef,
    column: Field,
    config: &ConfigOptions,
) -> Result<ArrayRef> {
    Assign::new(column, None).convert(values, config)
}

/// What a column takes when it is given no value: NULL, unless it has a default.
pub(crate) fn default_value(column: &NestedField) -> Result<Expr> {
    ScalarValue::try_from_array(&write_default(column).external()?, 0).map(lit)
}

/// The argument of `expr`, if it is a call of [`assign`].
pub(crate) fn assigned_value(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.func.inner().is::<Assign>() => call.args.first(),
        _ => None,
    }
}

/// The column that `expr` converts a value for, if it is a call of [`assign`].
pub(crate) fn assigned_column(expr: &Expr) -> Option<&Field> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<Assign>().map(|it| &it.column)
}

/// Constant-folds the assignment of a literal, which is far slower if left to the optimizer. On an
/// error, `expr` is returned unchanged and fails later.
pub(crate) fn folded(expr: Expr, config: &ConfigOptions) -> Expr {
    let constant = || {
        let Expr::ScalarFunction(call) = &expr else { return None };
        let (assign, value) = (call.func.inner().downcast_ref::<Assign>()?, call.args.first()?);
        let value = value.as_literal()?.to_array().ok()?;
        check(value.data_type(), assign.column.data_type(), assign.column.name(), assign.spark)
            .ok()?;
        ScalarValue::try_from_array(&assign.convert(&value, config).ok()?, 0).ok()
    };
    constant().map_or(expr, lit)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Assign {
    pub(crate) column: Field,
    pub(crate) spark: Option<SparkRules>,
    signature: Signature,
}

impl Assign {
    fn new(column: Field, spark: Option<SparkRules>) -> Self {
        Self { column, spark, signature: Signature::any(1, Volatility::Immutable) }
    }

    pub(crate) fn to(column: Field, spark: Option<SparkRules>) -> ScalarUDF {
        Self::new(column, spark).into()
    }

    fn convert(&self, values: &ArrayRef, config: &ConfigOptions) -> Result<ArrayRef> {
        // A value without an offset is in the session's zone.
        let local = config.execution.time_zone.as_ref().map(|zone| in_zone(&self.column, zone));
        match local.filter(|local| *local != self.column) {
            Some(local) => {
                let values = convert(values, &local, local.name(), None, self.spark)?;
                convert(&values, &self.column, local.name(), None, self.spark)
            }
            None => convert(values, &self.column, self.column.name(), None, self.spark),
        }
    }
}

impl ScalarUDFImpl for Assign {
    fn name(&self) -> &str {
        "assign"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.column.data_type().clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        args.arg_fields.iter().try_for_each(|value| {
            check(value.data_type(), self.column.data_type(), self.column.name(), self.spark)
        })?;
        Ok(Arc::new(self.column.clone().with_nullable(true)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let convert = |values: &ArrayRef| self.convert(values, &args.config_options);
        match args.args.as_slice() {
            [ColumnarValue::Array(values)] => convert(values).map(ColumnarValue::Array),
            [_] if args.number_rows == 0 => {
                Ok(ColumnarValue::Array(new_null_array(self.column.data_type(), 0)))
            }
            [ColumnarValue::Scalar(value)] => {
                ScalarValue::try_from_array(&convert(&value.to_array()?)?, 0)
                    .map(ColumnarValue::Scalar)
            }
            _ => exec_err!("assign takes one argument"),
        }
    }
}

fn in_zone(field: &Field, zone: &str) -> Field {
    let inner = |field: &FieldRef| Arc::new(in_zone(field, zone));
    field.clone().with_data_type(match field.data_type() {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.into())),
        DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entry, sorted) => DataType::Map(inner(entry), *sorted),
        other => other.clone(),
    })
}

/// Checks that `from` may be assigned to `to`. The rules are Spark's ANSI store assignment, plus a
/// string to any type that has a text form.
fn check(from: &DataType, to: &DataType, path: &str, spark: Option<SparkRules>) -> Result<()> {
    use DataType::*;
    let is_date = |of: &DataType| matches!(of, Date32 | Date64 | Timestamp(..));
    let allowed = match (from, to) {
        (Null, _) => true,
        (Dictionary(_, values), _) => return check(values, to, path, spark),
        (Struct(from), Struct(to)) => {
            for (index, wanted) in members(from, to, path, spark)?.into_iter().zip(to) {
                check(
                    from[index].data_type(),
                    wanted.data_type(),
                    &format!("{path}.{}", wanted.name()),
                    spark,
                )?;
            }
            true
        }
        (List(from) | LargeList(from) | FixedSizeList(from, _), List(to)) => {
            return check(from.data_type(), to.data_type(), path, spark);
        }
        (Map(from, _), Map(to, _)) => {
            let mut parts = entry_fields(from).iter().zip(entry_fields(to));
            return parts
                .try_for_each(|(from, to)| check(from.data_type(), to.data_type(), path, spark));
        }
        _ if from.is_nested() || to.is_nested() => false,
        (_, Utf8) => true,
        (Utf8 | LargeUtf8 | Utf8View, _) => {
            !matches!(to, Binary | FixedSizeBinary(_)) || *to == FixedSizeBinary(16)
        }
        (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => {
            matches!(to, Binary | FixedSizeBinary(_))
        }
        (Time32(_) | Time64(_), Time64(_)) | (Boolean, Boolean) => true,
        _ => (from.is_numeric() && to.is_numeric()) || (is_date(from) && is_date(to)),
    };
    if allowed { Ok(()) } else { plan_err!("cannot assign {from} to column {path} of type {to}") }
}

fn entry_fields(entry: &FieldRef) -> &[FieldRef] {
    match entry.data_type() {
        DataType::Struct(fields) => fields,
        _ => &[],
    }
}

/// The index in `given` of the value for the member `wanted`. Letter case is ignored, except in a
/// name that `is_member` as it stands.
pub(crate) fn member_for(
    wanted: &str,
    given: &Fields,
    is_member: impl Fn(&str) -> bool,
) -> Option<usize> {
    let alike = |it: &FieldRef| is_same_name(it.name(), wanted) && !is_member(it.name());
    given.find(wanted).map(|(index, _)| index).or_else(|| given.iter().position(alike))
}

/// For each member of `to`, its index in `from`.
fn members(
    from: &Fields,
    to: &Fields,
    path: &str,
    spark: Option<SparkRules>,
) -> Result<Vec<usize>> {
    if spark.is_some_and(|it| it.members == Members::ByPosition) {
        if from.len() != to.len() {
            return plan_err!(
                "cannot assign to column {path}: it has {} fields, and the value {}",
                to.len(),
                from.len()
            );
        }
        // Spark goes by name in some such places, and a JSON file's members have no fixed order.
        for (found, wanted) in from.iter().zip(to) {
            let (found, wanted) = (found.name(), wanted.name());
            if !is_same_name(found, wanted) && to.iter().any(|it| is_same_name(it.name(), found)) {
                return plan_err!(
                    "INSERT goes by position, and would put the field {found} into {path}.{wanted}: \
                     write INSERT INTO ... BY NAME"
                );
            }
        }
        return Ok((0..to.len()).collect());
    }
    let find = |wanted: &FieldRef| match member_for(wanted.name(), from, |name| {
        to.find(name).is_some()
    }) {
        Some(index) => Ok(index),
        None => {
            plan_err!("cannot assign to column {path}: the value has no field {}", wanted.name())
        }
    };
    let indexes: Vec<usize> = to.iter().map(find).collect::<Result<_>>()?;
    match (0..from.len()).find(|index| !indexes.contains(index)) {
        Some(extra) => {
            plan_err!("cannot assign to column {path}: it has no field {}", from[extra].name())
        }
        None => Ok(indexes),
    }
}
