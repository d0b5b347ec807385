//! Encodes some or all columns of one row group, in memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use hashbrown::HashSet;
use iceberg::spec::NestedFieldRef;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::floats::Floats;
use super::spliced::EncodedPages;
use crate::error::{Error, Result};
use crate::types::{arrow_schema, parquet_schema};

/// Rows are held back until there are enough to tell where a dictionary pays.
const SAMPLE_ROWS: usize = 4096;

pub(super) struct Encoder {
    fields: Vec<NestedFieldRef>,
    schema: SchemaRef,
    properties: WriterPropertiesBuilder,
    sample: Vec<Vec<ArrayRef>>,
    sample_bytes: usize,
    /// One for each leaf; empty while sampling.
    writers: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl Encoder {
    pub(super) fn new(
        fields: &[NestedFieldRef],
        properties: &WriterPropertiesBuilder,
    ) -> Result<Self> {
        Ok(Self {
            fields: fields.to_vec(),
            schema: arrow_schema(fields)?,
            properties: properties.clone(),
            sample: Vec::new(),
            sample_bytes: 0,
            writers: Vec::new(),
            rows: 0,
        })
    }

    pub(super) fn write(&mut self, columns: &[ArrayRef], floats: &mut Floats) -> Result<()> {
        if columns.len() != self.fields.len() {
            return Err(Error::invalid(format!(
                "rows of {} columns do not fit a table of {}",
                columns.len(),
                self.fields.len()
            )));
        }
        for ((field, wanted), column) in self.fields.iter().zip(self.schema.fields()).zip(columns) {
            if !column.data_type().equals_datatype(wanted.data_type()) {
                return Err(Error::invalid(format!(
                    "column {} takes {}, not {}",
                    field.name,
                    wanted.data_type(),
                    column.data_type()
                )));
            }
            if field.required && column.null_count() > 0 {
                return Err(Error::invalid(format!(
                    "column {} is NOT NULL, but a value is NULL",
                    field.name
                )));
            }
            floats.add(field, column);
        }
        self.rows += columns.first().map_or(0, |column| column.len());
        if !self.writers.is_empty() {
            return self.encode(columns);
        }
        for column in columns {
            self.sample_bytes += column.to_data().get_slice_memory_size()?;
        }
        self.sample.push(columns.to_vec());
        if self.rows >= SAMPLE_ROWS { self.start() } else { Ok(()) }
    }

    /// About how large the chunks would be now.
    pub(super) fn encoded_size(&self) -> usize {
        self.sample_bytes
            + self.writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.sample_bytes + self.writers.iter().map(ArrowColumnWriter::memory_size).sum::<usize>()
    }

    /// A chunk for each leaf.
    pub(super) fn finish(mut self) -> Result<Vec<ArrowColumnChunk>> {
        if self.writers.is_empty() {
            self.start()?;
        }
        self.writers.into_iter().map(|writer| Ok(writer.close()?)).collect()
    }

    /// For an encoder of one primitive column. `None` if it has no row.
    pub(super) fn finish_pages(self) -> Result<Option<EncodedPages>> {
        let (schema, has_rows) = (parquet_schema(&self.fields)?, self.rows > 0);
        let Some(chunk) = self.finish()?.pop().filter(|_| has_rows) else { return Ok(None) };
        // A chunk gives up its bytes only to a file.
        let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default())?;
        let (close, start) = (chunk.close().clone(), file.bytes_written());
        let mut group = file.next_row_group()?;
        chunk.append_to_row_group(&mut group)?;
        group.close()?;
        file.flush()?;
        let bytes = Bytes::from(std::mem::take(file.inner_mut()));
        let bytes = bytes.slice(start..start + close.metadata.compressed_size() as usize);
        Ok(Some(EncodedPages { close, bytes }))
    }

    fn start(&mut self) -> Result<()> {
        let sample = std::mem::take(&mut self.sample);
        self.sample_bytes = 0;
        let mut properties = self.properties.clone();
        for (index, field) in self.fields.iter().enumerate() {
            if mostly_distinct(sample.iter().map(|columns| &columns[index])) {
                properties = properties
                    .set_column_dictionary_enabled(ColumnPath::from(field.name.as_str()), false);
            }
        }
        // The only way to column writers leads through a file writer.
        let unused = SerializedFileWriter::new(
            std::io::sink(),
            parquet_schema(&self.fields)?,
            Arc::new(properties.build()),
        )?;
        self.writers = ArrowRowGroupWriterFactory::new(&unused, Arc::clone(&self.schema))
            .create_column_writers(0)?;
        sample.iter().try_for_each(|columns| self.encode(columns))
    }

    fn encode(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let mut writers = self.writers.iter_mut();
        for (field, column) in self.schema.fields().iter().zip(columns) {
            for (leaf, writer) in compute_leaves(field, column)?.iter().zip(&mut writers) {
                writer.write(leaf)?;
            }
        }
        Ok(())
    }
}

fn mostly_distinct<'a>(arrays: impl Iterator<Item = &'a ArrayRef>) -> bool {
    let (mut seen, mut values) = (HashSet::<Vec<u8>>::new(), 0);
    for array in arrays {
        let data = array.to_data();
        for row in (0..array.len()).filter(|row| array.is_valid(*row)).take(SAMPLE_ROWS - values) {
            let bytes = match (array.data_type(), array.data_type().primitive_width()) {
                (DataType::Utf8, _) => array.as_string::<i32>().value(row).as_bytes(),
                (DataType::Binary, _) => array.as_binary::<i32>().value(row),
                (_, Some(width)) => &data.buffers()[0][(data.offset() + row) * width..][..width],
                _ => return false,
            };
            seen.get_or_insert_with(bytes, <[u8]>::to_vec);
            values += 1;
        }
    }
    seen.len() * 10 > values * 9
}
