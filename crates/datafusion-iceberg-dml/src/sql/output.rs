//! The results of statements that run at once.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::DataFrame;

pub(super) fn one_row<'a>(
    state: &SessionState,
    cells: impl IntoIterator<Item = (&'a str, ScalarValue)>,
) -> Result<DataFrame> {
    let columns = cells.into_iter().map(|(name, cell)| Ok((name, cell.to_array()?)));
    show(state, RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

pub(super) fn texts(values: impl IntoIterator<Item = String>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<StringArray>())
}

pub(super) fn show(state: &SessionState, rows: RecordBatch) -> Result<DataFrame> {
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
    Ok(DataFrame::new(
        state.clone(),
        LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(table)), None)?
            .build()?,
    ))
}

pub(super) fn nothing(state: &SessionState) -> Result<DataFrame> {
    Ok(DataFrame::new(state.clone(), LogicalPlanBuilder::empty(false).build()?))
}
