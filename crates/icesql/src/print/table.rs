//! Draws rows as a table, or each row as a table of its own.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use terminal_size::{Width, terminal_size_of};
use unicode_width::UnicodeWidthStr;

use crate::Result;

const CELLS: FormatOptions = FormatOptions::new().with_null("NULL");

/// Draws a name and a value for each column, as `\x` asks.
pub(super) fn write_expanded(batches: &[RecordBatch], output: &mut impl Write) -> Result<()> {
    let rows = batches.iter().flat_map(|it| (0..it.num_rows()).map(|row| it.slice(row, 1)));
    rows.into_iter().try_for_each(|row| Ok(writeln!(output, "{}", draw(&[transposed(&row)?])?)?))
}

/// `batches` start with an empty one, which gives the header.
pub(super) fn write_table(
    batches: &[RecordBatch],
    is_cut: bool,
    output: &mut impl Write,
) -> Result<()> {
    let mut table = draw(batches)?;
    if let [_, row] = batches
        && row.num_rows() == 1
        && !is_cut
    {
        let is_merge = row.column_by_name("num_target_rows_copied").is_some();
        let fits = |table: &str| match terminal_size_of(std::io::stdout()) {
            Some((Width(width), _)) => table.lines().all(|line| line.width() <= width.into()),
            None => true,
        };
        let transposed = draw(&[transposed(row)?])?;
        if is_merge || (!fits(&table) && fits(&transposed)) {
            table = transposed;
        }
    }
    match table.rsplit_once('\n').filter(|_| is_cut) {
        Some((rows, border)) => {
            let dots = format!("| .{:width$}|\n", "", width = border.len().saturating_sub(4));
            writeln!(output, "{rows}\n{}{border}", dots.repeat(3))?;
        }
        None => writeln!(output, "{table}")?,
    }
    Ok(())
}

fn draw(batches: &[RecordBatch]) -> Result<String> {
    Ok(pretty_format_batches_with_options(batches, &CELLS)?.to_string())
}

/// Transposes a one-row batch into a name and a value for each column.
fn transposed(row: &RecordBatch) -> Result<RecordBatch> {
    let text =
        |column: &ArrayRef| ArrayFormatter::try_new(column, &CELLS)?.value(0).try_to_string();
    let names = StringArray::from_iter_values(row.schema_ref().fields().iter().map(|it| it.name()));
    let values = StringArray::from(row.columns().iter().map(text).collect::<Result<Vec<_>, _>>()?);
    let columns: [(_, ArrayRef); 2] = [("name", Arc::new(names)), ("value", Arc::new(values))];
    Ok(RecordBatch::try_from_iter(columns)?)
}
