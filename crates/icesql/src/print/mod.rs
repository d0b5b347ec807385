//! Prints a result. Only the table format is limited by `--maxrows`.

mod delimited;
mod json;
mod table;

use std::io::Write;

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// A table on a terminal, otherwise CSV
    Automatic,
    Table,
    Csv,
    Tsv,
    Json,
    NdJson,
    /// An Arrow IPC stream for each result
    Arrow,
}

#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) format: Format,
    pub(crate) max_rows: usize,
    /// Whether the table format gives each row a table of its own.
    pub(crate) is_expanded: bool,
}

/// Returns the number of rows in the result. One without columns, as of DDL, prints nothing.
pub(crate) async fn print(
    mut batches: SendableRecordBatchStream,
    style: Style,
    output: &mut (impl Write + Send),
) -> Result<usize> {
    let (schema, Style { format, max_rows, .. }) = (batches.schema(), style);
    let (mut rows, mut shown) = (0, vec![RecordBatch::new_empty(batches.schema())]);
    if schema.fields().is_empty() {
        return Ok(batches.try_fold(0, async |rows, it| Ok(rows + it.num_rows())).await?);
    }
    let delimiter = if format == Format::Tsv { b'\t' } else { b',' };
    // The start waits here for the first rows, so that a statement which fails prints nothing.
    let (mut text, mut arrow) = (Vec::new(), None);
    match format {
        Format::Automatic | Format::Csv | Format::Tsv => {
            delimited::write_header(&schema, delimiter, &mut text);
        }
        Format::Json => text.push(b'['),
        Format::Arrow => arrow = Some(StreamWriter::try_new(Vec::new(), &schema)?),
        Format::Table | Format::NdJson => {}
    }
    while let Some(batch) = batches.try_next().await? {
        match (format, &mut arrow) {
            _ if batch.num_rows() == 0 => continue,
            (_, Some(arrow)) => {
                arrow.write(&batch)?;
                text = std::mem::take(arrow.get_mut());
            }
            (Format::Table, _) if rows >= max_rows => {}
            (Format::Table, _) => shown.push(batch.slice(0, batch.num_rows().min(max_rows - rows))),
            (Format::Json, _) => json::write_items(&batch, rows == 0, &mut text)?,
            (Format::NdJson, _) => json::write_lines(&batch, &mut text)?,
            _ => delimited::write_rows(&batch, delimiter, &mut text)?,
        }
        output.write_all(&text)?;
        text.clear();
        rows += batch.num_rows();
    }
    match (format, arrow) {
        (_, Some(arrow)) => text = arrow.into_inner()?,
        (Format::Json, _) => text.extend(b"]\n"),
        (Format::Table, _) if style.is_expanded && rows > 0 => {
            table::write_expanded(&shown, &mut text)?
        }
        (Format::Table, _) => table::write_table(&shown, rows > max_rows, &mut text)?,
        _ => {}
    }
    output.write_all(&text)?;
    output.flush()?;
    Ok(rows)
}
