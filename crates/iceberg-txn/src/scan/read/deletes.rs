//! Reads the positions that position delete files and deletion vectors remove.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH, RESERVED_FIELD_ID_DELETE_FILE_POS as POS,
};
use iceberg::spec::DataFile;
use parquet::file::reader::ChunkReader;
use roaring::RoaringBitmap;

use super::{BATCH_SIZE, ParquetFile, prune};
use crate::error::{Context, Error, Result};
use crate::format::manifest::{Entry, is_deletion_vector, referenced_file};
use crate::format::puffin;
use crate::scan::plan::FileTask;
use crate::spec::filter::Filter;
use crate::spec::value::Value;
use crate::table::Table;

pub(crate) fn deleted_by_position(table: &Table, task: &FileTask) -> Result<RoaringBitmap> {
    let mut deleted = task.erased.as_deref().cloned().unwrap_or_default();
    let mut vectors = task.deletes().filter(|file| is_deletion_vector(file));
    // A deletion vector includes all earlier position deletes of its data file.
    if let Some(vector) = vectors.next() {
        if vectors.next().is_some() {
            return Err(Error::invalid(
                "the data file has two deletion vectors, but Iceberg allows only one",
            )
            .within(task.entry.path()));
        }
        return Ok(load_vector(table, vector, task.data())? | deleted);
    }
    for entry in task.deletes.iter().filter(|entry| !entry.is_equality()) {
        let is_own = referenced_file(&entry.file).is_some();
        if let Some(known) = table.storage.positions.get(entry.path()).filter(|_| is_own) {
            deleted |= known.as_ref();
            continue;
        }
        let file = ParquetFile::open(table, entry)?;
        let listed = listed(table, &file, entry, task.data()).within(entry.path())?;
        deleted |= &listed;
        if is_own {
            remember_positions(table, entry.path(), listed);
        }
    }
    Ok(deleted)
}

/// Spares reading the position delete file at `location`, which is for a single data file.
pub(crate) fn remember_positions(table: &Table, location: &str, positions: RoaringBitmap) {
    // Its vectors may have twice the capacity that they use.
    let bytes = 2 * positions.serialized_size();
    table.storage.positions.add(location.to_owned(), Arc::new(positions), bytes);
}

fn load_vector(table: &Table, vector: &DataFile, data: &DataFile) -> Result<RoaringBitmap> {
    let location = vector.file_path();
    let place = vector.content_offset().zip(vector.content_size_in_bytes());
    let (Some((offset, length)), Some(_)) = (place, vector.referenced_data_file()) else {
        return Err(Error::invalid(
            "the deletion vector's manifest entry lacks its offset, size or referenced data file",
        )
        .within(location));
    };
    let blob = table
        .storage
        .open(location, vector.file_size_in_bytes())?
        .get_bytes(offset as u64, length as usize);
    let mut deleted =
        puffin::decode(&blob.within(location)?, vector.record_count()).within(location)?;
    deleted.remove_range(u32::try_from(data.record_count()).unwrap_or(u32::MAX)..);
    Ok(deleted)
}

/// The positions that a position delete file lists for `data`.
fn listed(
    table: &Table,
    file: &ParquetFile,
    entry: &Entry,
    data: &DataFile,
) -> Result<RoaringBitmap> {
    let mut deleted = RoaringBitmap::new();
    let malformed = || Error::invalid("not a position delete file");
    let (ids, filter): (&[i32], Filter) = match referenced_file(&entry.file) {
        Some(_) => (&[POS], Filter::ALL),
        None => (&[POS, PATH], Filter::one_of(PATH, [Value::Bytes(data.file_path().into())])),
    };
    for batch in file.read(ids, &prune::ranges(table, file, entry, &filter)?, BATCH_SIZE)? {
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
        let mut ours = Vec::from_iter(ours);
        ours.sort_unstable();
        ours.dedup();
        // This is several times as fast as inserting each.
        deleted |= RoaringBitmap::from_sorted_iter(ours).map_err(|_| malformed())?;
    }
    Ok(deleted)
}
