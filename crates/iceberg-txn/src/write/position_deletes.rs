//! Writes the position delete file of one data file.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH, RESERVED_FIELD_ID_DELETE_FILE_POS as POS,
};
use iceberg::spec::{DataContentType, Datum, NestedField, PrimitiveType};
use roaring::RoaringBitmap;

use super::file::FileWriter;
use super::{NewFile, Options};
use crate::error::{Error, Result};
use crate::plan::FileTask;
use crate::read::{FileReader, check_positions};
use crate::staging::Staging;

const BATCH_SIZE: usize = 4096;

/// Writes a delete file for `positions` and for the rows already deleted from the task's file.
///
/// [`RowDelta::delete_rows`](crate::RowDelta::delete_rows) puts it in the place of earlier ones.
pub fn write_position_deletes(
    staging: &Staging,
    task: &FileTask,
    positions: &RoaringBitmap,
) -> Result<NewFile> {
    check_positions(task, positions)?;
    let positions = FileReader::deleted_positions(&staging.table, task)? | positions;
    if positions.is_empty() {
        return Err(Error::invalid("a delete file needs at least one position"));
    }
    let fields = vec![
        NestedField::required(PATH, "file_path", PrimitiveType::String.into()).into(),
        NestedField::required(POS, "pos", PrimitiveType::Long.into()).into(),
    ];
    let options = Arc::new(Options::new(staging.table.properties(), fields, "write.delete")?);
    let mut writer = FileWriter::create(staging, task.partition(), &options, "-deletes")?;

    let path = task.data().file_path();
    let paths =
        StringArray::from_iter_values(repeat_n(path, BATCH_SIZE.min(positions.len() as usize)));
    let mut rest = positions.iter();
    while rest.len() > 0 {
        let batch = Int64Array::from_iter_values(rest.by_ref().take(BATCH_SIZE).map(i64::from));
        writer.write(&[Arc::new(paths.slice(0, batch.len())), Arc::new(batch)])?;
    }
    // Older readers know a file-scoped delete file only by its bounds.
    let bounds = |position: Option<u32>| {
        HashMap::from([(PATH, Datum::string(path)), (POS, Datum::long(position.unwrap_or(0)))])
    };
    let mut file = writer.close(DataContentType::PositionDeletes)?;
    file.referenced_data_file(Some(path.to_owned()))
        .lower_bounds(bounds(positions.min()))
        .upper_bounds(bounds(positions.max()));
    Ok(NewFile::new(task.partition().spec_id, file.build()?))
}
