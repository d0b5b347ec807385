//! Spark 2 wrote old dates in the Julian calendar, and later versions do so on request.
//!
//! Read as they are, such values are off by up to ten days: 0001-01-01 becomes 0000-12-30. So they
//! are refused. The rest of such a file is read as usual.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_array};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{DataType, Date32Type, Schema};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::file::metadata::FileMetaData;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::error::unsupported;

/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1900-01-01. Before it, the old calendar also had other offsets for time zones.
const FIRST_STANDARD_TIME: i32 = -25_567;

/// Whether Spark has marked the file as one in the old calendar.
pub(super) fn is_legacy(footer: &FileMetaData) -> bool {
    footer.key_value_metadata().into_iter().flatten().any(|it| match it.key.as_str() {
        "org.apache.spark.legacyDateTime" | "org.apache.spark.legacyINT96" => true,
        // Spark 3.0 still wrote INT96 in the old way.
        "org.apache.spark.version" => it.value.as_deref().is_some_and(|it| it < "3.1"),
        _ => false,
    })
}

/// Makes `column` of `schema` fail for a value that the old calendar gives another meaning.
pub(super) fn checked(
    column: Arc<dyn PhysicalExpr>,
    schema: &Schema,
    config: &ConfigOptions,
) -> Result<Arc<dyn PhysicalExpr>> {
    let field = column.return_field(schema)?;
    let leaves = Schema::new([Arc::clone(&field)]);
    if !leaves.flattened_fields().iter().any(|it| it.data_type().is_temporal()) {
        return Ok(column);
    }
    let (name, of) = (field.name().clone(), field.data_type());
    let body = move |args: &[ColumnarValue]| {
        if has_old_value(&args[0].to_array(1)?)? {
            return unsupported(format!(
                "a date before 1582 or a timestamp before 1900 in Spark 2's calendar, as in the \
                 column {name},"
            ));
        }
        Ok(args[0].clone())
    };
    let check = create_udf(
        "check_calendar",
        vec![of.clone()],
        of.clone(),
        Volatility::Immutable,
        Arc::new(body),
    );
    let config = Arc::new(config.clone());
    Ok(Arc::new(ScalarFunctionExpr::new(
        "check_calendar",
        check.into(),
        vec![column],
        field,
        config,
    )))
}

fn has_old_value(values: &ArrayRef) -> Result<bool> {
    let first = match values.data_type() {
        DataType::Date32 => FIRST_GREGORIAN_DAY,
        DataType::Timestamp(..) => FIRST_STANDARD_TIME,
        _ => {
            let mut children = values.to_data().into_parts().5.into_iter().map(make_array);
            return children.try_fold(false, |found, it| Ok(found || has_old_value(&it)?));
        }
    };
    let days = cast(values, &DataType::Date32)?;
    Ok(min(days.as_primitive::<Date32Type>()).is_some_and(|day| day < first))
}
