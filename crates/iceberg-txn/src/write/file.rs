//! One Parquet file, made of row groups that are encoded, copied, or partly each.

use std::sync::Arc;

use arrow::array::ArrayRef;
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat};
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::reader::ChunkReader;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use uuid::Uuid;

use super::encoder::Encoder;
use super::floats::Floats;
use super::metrics::describe;
use super::options::Options;
use super::spliced::Spliced;
use crate::error::{Context, Result};
use crate::partition::{Partition, data_location};
use crate::staging::{StagedFile, Staging};
use crate::types::parquet_schema;

pub(super) enum Chunk {
    Encoded(ArrowColumnChunk),
    /// Offsets are those of the file that it is copied from.
    Copied(ColumnCloseResult),
    Spliced(Spliced),
}

pub(super) struct FileWriter {
    options: Arc<Options>,
    location: String,
    partition: Partition,
    writer: SerializedFileWriter<StagedFile>,
    group: Option<Encoder>,
    pub(super) floats: Floats,
    /// Either every chunk of a file has a page index, or none has.
    pub(super) page_index: bool,
    pub(super) sort_order_id: Option<i32>,
}

impl FileWriter {
    pub(super) fn create(
        staging: &Staging,
        partition: &Partition,
        options: &Arc<Options>,
    ) -> Result<Self> {
        let suffix = if options.content == DataContentType::Data { "" } else { "-deletes" };
        let name = format!("{}{suffix}.parquet", Uuid::new_v4());
        let location = data_location(&staging.table, partition, &name)?;
        let schema = parquet_schema(&options.fields)?;
        let properties = Arc::new(options.parquet.clone().build());
        Ok(Self {
            writer: SerializedFileWriter::new(
                staging.files.create(&location)?,
                schema,
                properties,
            )?,
            options: Arc::clone(options),
            location,
            partition: partition.clone(),
            group: None,
            floats: Floats::default(),
            page_index: true,
            sort_order_id: None,
        })
    }

    pub(super) fn schema(&self) -> &SchemaDescriptor {
        self.writer.schema_descr()
    }

    pub(super) fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let group = match &mut self.group {
            Some(group) => group,
            none => none.insert(Encoder::new(&self.options.fields, &self.options.parquet)?),
        };
        group.write(columns, &mut self.floats)?;
        if group.encoded_size() >= self.options.row_group_bytes { self.flush() } else { Ok(()) }
    }

    pub(super) fn size(&self) -> usize {
        self.writer.bytes_written() + self.group.as_ref().map_or(0, Encoder::encoded_size)
    }

    pub(super) fn memory_size(&self) -> usize {
        self.group.as_ref().map_or(0, Encoder::memory_size)
    }

    /// Ends the row group in progress.
    pub(super) fn flush(&mut self) -> Result<()> {
        match self.group.take() {
            Some(group) => self.append(
                group.finish()?.into_iter().map(Chunk::Encoded).collect(),
                &bytes::Bytes::new(),
            ),
            None => Ok(()),
        }
    }

    /// Adds a whole row group: a chunk for each leaf. Call `flush` first.
    pub(super) fn append(
        &mut self,
        chunks: Vec<Chunk>,
        copied_from: &impl ChunkReader,
    ) -> Result<()> {
        let strip = |close: &mut ColumnCloseResult| {
            if !self.page_index {
                (close.column_index, close.offset_index) = (None, None);
            }
        };
        let mut group = self.writer.next_row_group().within(&self.location)?;
        for chunk in chunks {
            match chunk {
                Chunk::Encoded(mut chunk) => {
                    strip(chunk.close_mut());
                    chunk.append_to_row_group(&mut group)
                }
                Chunk::Copied(mut close) => {
                    strip(&mut close);
                    group.append_column(copied_from, close)
                }
                Chunk::Spliced(Spliced { mut close, pieces }) => {
                    strip(&mut close);
                    group.append_column(&pieces, close)
                }
            }
            .within(&self.location)?;
        }
        group.close().within(&self.location).map(drop)
    }

    pub(super) fn close(mut self) -> Result<DataFileBuilder> {
        self.flush()?;
        let footer = self.writer.finish().within(&self.location)?;
        self.writer.inner_mut().finish()?;
        let mut file = describe(&footer, &self.options, &self.floats);
        file.content(self.options.content)
            .equality_ids(self.options.equality_ids.clone())
            .file_path(self.location)
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(self.writer.bytes_written() as u64)
            .partition_spec_id(self.partition.spec_id)
            .partition(self.partition.values);
        if let Some(id) = self.sort_order_id {
            file.sort_order_id(id);
        }
        Ok(file)
    }
}
