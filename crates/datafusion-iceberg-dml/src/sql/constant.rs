//! Evaluates an expression that stands where only its value matters.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::future::BoxFuture;

use super::context::Binder;
use super::tokens::keywords;
use crate::config::time_zone;

/// Boxed, since a query in the expression may travel in time too.
pub(super) fn evaluate<'a>(
    state: &'a SessionState,
    expression: &'a [TokenWithSpan],
) -> BoxFuture<'a, Result<ScalarValue>> {
    Box::pin(async move {
        let select = [&keywords(&["SELECT"]), expression].concat();
        let (binder, statement) = Binder::prepare(state, select).await?;
        let rows = DataFrame::new(state.clone(), binder.plan_query(statement)?).collect().await?;
        let row = rows.iter().find(|rows| rows.num_rows() > 0 && rows.num_columns() > 0);
        let row = row.ok_or_else(|| plan_datafusion_err!("expected a value"))?;
        ScalarValue::try_from_array(row.column(0), 0)
    })
}

/// Milliseconds since 1970. As in Spark, a number counts seconds.
pub(super) fn millis(state: &SessionState, time: &ScalarValue) -> Result<i64> {
    let zone = Some(time_zone(state.config_options()).into());
    let micros = match time.data_type() {
        of if of.is_numeric() => match time.cast_to(&DataType::Float64)? {
            ScalarValue::Float64(seconds) => seconds.map(|seconds| (seconds * 1e6).round() as i64),
            _ => None,
        },
        DataType::Date32 => {
            return millis(
                state,
                &time.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, None))?,
            );
        }
        _ => match time.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone))? {
            ScalarValue::TimestampMicrosecond(micros, _) => micros,
            _ => None,
        },
    };
    micros.map_or_else(|| plan_err!("{time} is not a time"), |micros| Ok(micros.div_euclid(1000)))
}
