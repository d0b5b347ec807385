//! Reads manifest lists and manifests.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, Datum, Literal, Manifest, ManifestEntry,
    ManifestFile, ManifestList, ManifestStatus, PrimitiveLiteral, PrimitiveType, Snapshot, Struct,
    StructType,
};
use parking_lot::Mutex;

use crate::avro_names;
use crate::error::{Context, Error, Result};
use crate::partition::Partition;
use crate::table::Table;

const CONCURRENT_READS: usize = 8;

pub(crate) type Entries = Arc<[Arc<Entry>]>;

/// By path and sequence number, since entries inherit the latter.
pub(crate) type ManifestCache = Mutex<HashMap<(String, i64), Entries>>;

/// A manifest entry, with what it inherits filled in.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) status: ManifestStatus,
    pub(crate) snapshot_id: i64,
    pub(crate) sequence: i64,
    pub(crate) file_sequence: i64,
    pub(crate) file: DataFile,
    pub(crate) partition: Partition,
    pub(crate) manifest: Arc<str>,
}

impl Entry {
    pub(crate) fn is_live(&self) -> bool {
        self.status != ManifestStatus::Deleted
    }

    pub(crate) fn path(&self) -> &str {
        self.file.file_path()
    }
}

/// The least and greatest data file path that a position delete file names, if it says.
pub(crate) fn path_bounds(file: &DataFile) -> Option<(&str, &str)> {
    fn text(bounds: &HashMap<i32, Datum>) -> Option<&str> {
        match bounds.get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?.literal() {
            PrimitiveLiteral::String(path) => Some(path),
            _ => None,
        }
    }
    text(file.lower_bounds()).zip(text(file.upper_bounds()))
}

/// The one data file that a position delete file is about, if it is about only one.
pub(crate) fn referenced_file(file: &DataFile) -> Option<String> {
    if file.content_type() != DataContentType::PositionDeletes {
        return None;
    }
    let by_bounds =
        || path_bounds(file).filter(|(min, max)| min == max).map(|(path, _)| path.to_owned());
    file.referenced_data_file().or_else(by_bounds)
}

impl Table {
    pub(crate) async fn manifest_list(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let location = snapshot.manifest_list();
        let bytes = self.storage.read(location).await?;
        let list = ManifestList::parse_with_version(&bytes, self.metadata().format_version());
        let manifests: Vec<ManifestFile> =
            list.within(location)?.consume_entries().into_iter().collect();
        // Avro has no end mark. Other writers' totals can be off, so only this much is certain.
        let total = snapshot
            .summary()
            .additional_properties
            .get("total-data-files")
            .and_then(|files| files.parse::<u64>().ok());
        if manifests.is_empty() && total.is_some_and(|files| files > 0) {
            return Err(Error::invalid("the file is cut short").within(location));
        }
        Ok(manifests)
    }

    pub(crate) async fn current_manifests(&self) -> Result<Vec<ManifestFile>> {
        match self.metadata().current_snapshot() {
            Some(snapshot) => self.manifest_list(snapshot).await,
            None => Ok(Vec::new()),
        }
    }

    /// The entries of `manifests`, in order, deleted ones too.
    pub(crate) async fn entries(&self, manifests: Vec<ManifestFile>) -> Result<Vec<Arc<Entry>>> {
        let reads = stream::iter(manifests).map(|manifest| self.read_manifest(manifest));
        let entries: Vec<Entries> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        Ok(entries.concat())
    }

    async fn read_manifest(&self, manifest: ManifestFile) -> Result<Entries> {
        let key = (manifest.manifest_path.clone(), manifest.sequence_number);
        if let Some(entries) = self.manifests.lock().get(&key) {
            return Ok(Arc::clone(entries));
        }
        let partition_type = self.spec(manifest.partition_spec_id)?.partition_type;
        let bytes = self.storage.read(&manifest.manifest_path).await?;
        let parse = move || -> Result<Entries> {
            if (bytes.len() as i64) < manifest.manifest_length {
                return Err(Error::invalid("the file is cut short"));
            }
            let path: Arc<str> = manifest.manifest_path.as_str().into();
            let (entries, _) = Manifest::parse_avro(&avro_names::readable(&bytes)?)?.into_parts();
            let resolve = |entry| {
                resolve(Arc::unwrap_or_clone(entry), &manifest, &path, &partition_type)
                    .map(Arc::new)
            };
            entries.into_iter().map(resolve).collect()
        };
        let entries = tokio::task::spawn_blocking(parse).await?.within(&key.0)?;
        self.manifests.lock().insert(key, Arc::clone(&entries));
        Ok(entries)
    }
}

fn resolve(
    entry: ManifestEntry,
    manifest: &ManifestFile,
    path: &Arc<str>,
    partition_type: &StructType,
) -> Result<Entry> {
    let inherits = entry.status == ManifestStatus::Added || manifest.sequence_number == 0;
    let inherited = inherits.then_some(manifest.sequence_number);
    let sequence = entry.sequence_number.or(inherited);
    let sequence = sequence.ok_or_else(|| Error::invalid("an entry has no sequence number"))?;
    let values = promote(entry.data_file.partition(), partition_type);
    let file = match values == *entry.data_file.partition() {
        true => entry.data_file,
        false => with_partition(&entry.data_file, values.clone())?,
    };
    Ok(Entry {
        status: entry.status,
        snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
        sequence,
        file_sequence: entry.file_sequence_number.or(inherited).unwrap_or(sequence),
        file,
        partition: Partition { spec_id: manifest.partition_spec_id, values },
        manifest: Arc::clone(path),
    })
}

/// A manifest keeps the types that its source columns had when it was written.
fn promote(values: &Struct, to: &StructType) -> Struct {
    let promoted = values.iter().zip(to.fields()).map(|(value, field)| {
        Some(match (value?, field.field_type.as_primitive_type()) {
            (Literal::Primitive(PrimitiveLiteral::Int(value)), Some(PrimitiveType::Long)) => {
                Literal::long(*value)
            }
            (Literal::Primitive(PrimitiveLiteral::Float(value)), Some(PrimitiveType::Double)) => {
                Literal::double(value.0)
            }
            (value, _) => value.clone(),
        })
    });
    promoted.collect()
}

fn with_partition(file: &DataFile, partition: Struct) -> Result<DataFile> {
    let mut copy = DataFileBuilder::default();
    copy.content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(partition)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(Into::into))
        .split_offsets(file.split_offsets().map(Into::into))
        .equality_ids(file.equality_ids())
        .first_row_id(file.first_row_id())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(id) = file.sort_order_id() {
        copy.sort_order_id(id);
    }
    Ok(copy.build()?)
}
