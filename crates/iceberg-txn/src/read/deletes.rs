//! Reads the positions that delete files remove from one data file.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH, RESERVED_FIELD_ID_DELETE_FILE_POS as POS,
};
use iceberg::spec::DataFile;
use roaring::RoaringBitmap;

use super::{ParquetFile, prune};
use crate::error::{Context, Error, Result};
use crate::filter::Filter;
use crate::manifest::referenced_file;
use crate::plan::{FileTask, is_equality};
use crate::storage::Storage;
use crate::value::Value;

const BATCH_SIZE: usize = 8192;

pub(super) fn load(storage: &Storage, task: &FileTask) -> Result<RoaringBitmap> {
    let mut deleted = RoaringBitmap::new();
    for entry in &task.deletes {
        if is_equality(entry) {
            return Err(Error::unsupported("an equality delete file").within(entry.path()));
        }
        let file = ParquetFile::open(storage, &entry.file)?;
        add(&file, &entry.file, task.data(), &mut deleted).within(entry.path())?;
    }
    Ok(deleted)
}

fn add(
    file: &ParquetFile,
    described: &DataFile,
    data: &DataFile,
    deleted: &mut RoaringBitmap,
) -> Result<()> {
    let malformed = || Error::invalid("not a position delete file");
    let (ids, filter): (&[i32], Filter) = match referenced_file(described) {
        Some(_) => (&[POS], Filter::ALL),
        None => (&[POS, PATH], Filter::one_of(PATH, [Value::Bytes(data.file_path().into())])),
    };
    for batch in file.read(ids, &prune::ranges(file, described, &filter), BATCH_SIZE)? {
        let (columns, _) = batch?;
        let positions =
            columns[0].as_ref().and_then(|column| column.as_primitive_opt::<Int64Type>());
        let paths = columns.get(1).map(|column| {
            column.as_ref().and_then(|column| column.as_string_opt::<i32>()).ok_or_else(malformed)
        });
        let paths = paths.transpose()?;
        let ours =
            positions.ok_or_else(malformed)?.iter().enumerate().filter_map(|(row, position)| {
                let position =
                    u32::try_from(position?).ok().filter(|at| u64::from(*at) < data.record_count());
                position.filter(|_| paths.is_none_or(|paths| paths.value(row) == data.file_path()))
            });
        deleted.extend(ours);
    }
    Ok(())
}
