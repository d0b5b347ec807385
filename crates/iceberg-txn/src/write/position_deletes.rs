//! Writes the position delete file or the deletion vector of one data file.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH, RESERVED_FIELD_ID_DELETE_FILE_POS as POS,
};
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, Datum};
use roaring::RoaringBitmap;

use super::file::FileWriter;
use super::{NewFile, Options};
use crate::error::{Error, Result};
use crate::format::puffin;
use crate::scan::plan::FileTask;
use crate::scan::read::{check_positions, deleted_by_position, remember_positions};
use crate::table::locations::data_location;
use crate::write::Staging;

/// Batches are small because each row holds a copy of the data file's path.
const BATCH_SIZE: usize = 512;

/// Writes a delete file for `positions` in the task's data file, together with the positions
/// already deleted from it. In format version 3 it is a deletion vector. This blocks.
///
/// Pass the result to [`RowDelta::delete_rows`](crate::RowDelta::delete_rows), which replaces the
/// earlier delete files with it.
pub fn write_position_deletes(
    staging: &Staging,
    task: &FileTask,
    positions: &RoaringBitmap,
) -> Result<NewFile> {
    check_positions(task, positions)?;
    let positions = deleted_by_position(&staging.table, task)? | positions;
    if positions.is_empty() {
        return Err(Error::invalid("a delete file needs at least one position"));
    }
    let mut file = if staging.table.is_v3() {
        write_vector(staging, task, &positions)?
    } else {
        write_parquet(staging, task, &positions)?
    };
    file.referenced_data_file(Some(task.data().file_path().to_owned()));
    let file = file.build()?;
    if !staging.table.is_v3() {
        remember_positions(&staging.table, file.file_path(), positions);
    }
    Ok(NewFile::new(task.partition().spec_id, file))
}

fn write_vector(
    staging: &Staging,
    task: &FileTask,
    positions: &RoaringBitmap,
) -> Result<DataFileBuilder> {
    let name = format!("{}-deletes.puffin", staging.new_name());
    let location = data_location(&staging.table, task.partition(), &name)?;
    let cardinality = positions.len();
    let (bytes, blob) = puffin::encode(task.data().file_path(), positions)?;
    staging.files.put_blocking(&location, &bytes)?;
    let mut file = DataFileBuilder::default();
    file.content(DataContentType::PositionDeletes)
        .file_path(location)
        .file_format(DataFileFormat::Puffin)
        .partition_spec_id(task.partition().spec_id)
        .partition(task.partition().values.clone())
        .record_count(cardinality)
        .file_size_in_bytes(bytes.len() as u64)
        .content_offset(Some(blob.start as i64))
        .content_size_in_bytes(Some(blob.len() as i64));
    Ok(file)
}

/// The options for position delete files. All files share them, so that compression is tuned only
/// once.
fn shared_options(staging: &Staging) -> Result<&Arc<Options>> {
    if let Some(options) = staging.of_positions.get() {
        return Ok(options);
    }
    let options = Options::for_position_deletes(&staging.table)?;
    Ok(staging.of_positions.get_or_init(|| Arc::new(options)))
}

fn write_parquet(
    staging: &Staging,
    task: &FileTask,
    positions: &RoaringBitmap,
) -> Result<DataFileBuilder> {
    let mut writer = FileWriter::create(staging, task.partition(), shared_options(staging)?)?;
    let path = task.data().file_path();
    let paths =
        StringArray::from_iter_values(repeat_n(path, BATCH_SIZE.min(positions.len() as usize)));
    let mut rest = positions.iter();
    while rest.len() > 0 {
        let batch = Int64Array::from_iter_values(rest.by_ref().take(BATCH_SIZE).map(i64::from));
        writer.write(&[Arc::new(paths.slice(0, batch.len())), Arc::new(batch)])?;
    }
    // Older readers ignore `referenced_data_file`, and recognise a file-scoped delete file by its
    // equal, untruncated path bounds.
    let bounds = |position: Option<u32>| {
        HashMap::from([(PATH, Datum::string(path)), (POS, Datum::long(position.unwrap_or(0)))])
    };
    let mut file = writer.close()?;
    file.lower_bounds(bounds(positions.min())).upper_bounds(bounds(positions.max()));
    Ok(file)
}
