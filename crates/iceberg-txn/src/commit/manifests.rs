//! Writes a snapshot's manifests and its manifest list.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, FormatVersion, ManifestContentType, ManifestFile, ManifestListWriter,
    ManifestWriterBuilder, UNASSIGNED_SEQUENCE_NUMBER,
};
use uuid::Uuid;

use crate::avro_names::escaped_spec;
use crate::error::Result;
use crate::manifest::Entry;
use crate::staging::Uncommitted;
use crate::table::Table;
use crate::write::NewFile;

/// The `iceberg` crate's writers do not sync, so they write here and we store the bytes.
const SCRATCH: &str = "memory://manifest";

pub(super) struct Changes<'a> {
    pub(super) added: Vec<&'a NewFile>,
    pub(super) removed: Vec<Arc<Entry>>,
    /// For added files that do not take the new snapshot's.
    pub(super) data_sequence: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ManifestCounts {
    pub(super) created: usize,
    pub(super) kept: usize,
    pub(super) replaced: usize,
}

enum Item<'a> {
    Added(&'a NewFile, Option<i64>),
    Existing(Arc<Entry>),
    Deleted(Arc<Entry>),
}

/// What can share a manifest: files of one spec, and either data or deletes.
#[derive(Default)]
struct Group<'a> {
    manifests: Vec<ManifestFile>,
    items: Vec<Item<'a>>,
}

pub(super) struct ManifestWriter<'a> {
    pub(super) table: &'a Table,
    pub(super) snapshot_id: i64,
    pub(super) files: &'a Arc<Uncommitted>,
}

impl ManifestWriter<'_> {
    /// Returns the location of the new manifest list.
    pub(super) async fn write(
        &self,
        parent: Vec<ManifestFile>,
        changes: &Changes<'_>,
    ) -> Result<(String, ManifestCounts)> {
        let properties = self.table.properties();
        let target_bytes = properties.positive("commit.manifest.target-size-bytes", 8 << 20)?;
        let merge_at = match properties.or("commit.manifest-merge.enabled", true)? {
            true => properties.or("commit.manifest.min-count-to-merge", 100)?,
            false => usize::MAX,
        };
        let entry_bytes = 200 + 60 * self.table.schema().field_id_to_fields().len();

        let mut groups: BTreeMap<(bool, i32), Group> = BTreeMap::new();
        for new in &changes.added {
            let key = (new.file.content_type() != DataContentType::Data, new.spec_id);
            groups.entry(key).or_default().items.push(Item::Added(new, changes.data_sequence));
        }
        // A manifest of nothing but removals was only for checks against the snapshot that wrote it.
        for manifest in parent
            .into_iter()
            .filter(|manifest| manifest.has_added_files() || manifest.has_existing_files())
        {
            let key =
                (manifest.content == ManifestContentType::Deletes, manifest.partition_spec_id);
            groups.entry(key).or_default().manifests.push(manifest);
        }
        let removed: HashSet<&str> = changes.removed.iter().map(|entry| entry.path()).collect();
        let touched: HashSet<&str> =
            changes.removed.iter().map(|entry| entry.manifest.as_ref()).collect();

        let (mut list, mut counts) = (Vec::new(), ManifestCounts::default());
        for ((deletes, spec_id), Group { manifests, mut items }) in groups {
            let is_small =
                |manifest: &ManifestFile| (manifest.manifest_length as usize) < target_bytes / 2;
            let merge =
                manifests.iter().filter(|manifest| is_small(manifest)).count() + 1 >= merge_at;
            let (replaced, kept): (Vec<_>, Vec<_>) = manifests.into_iter().partition(|manifest| {
                touched.contains(manifest.manifest_path.as_str()) || (merge && is_small(manifest))
            });
            counts.replaced += replaced.len();
            counts.kept += kept.len();
            let carried =
                self.table.entries(replaced).await?.into_iter().filter(|entry| entry.is_live());
            items.extend(carried.map(|entry| {
                if removed.contains(entry.path()) {
                    Item::Deleted(entry)
                } else {
                    Item::Existing(entry)
                }
            }));
            for items in items.chunks((target_bytes / entry_bytes).max(1)) {
                list.push(self.write_manifest(deletes, spec_id, items).await?);
                counts.created += 1;
            }
            list.extend(kept);
        }
        Ok((self.write_list(list).await?, counts))
    }

    async fn write_manifest(
        &self,
        deletes: bool,
        spec_id: i32,
        items: &[Item<'_>],
    ) -> Result<ManifestFile> {
        let (scratch, spec) = (FileIO::new_with_memory(), self.table.spec(spec_id)?);
        let builder = ManifestWriterBuilder::new(
            scratch.new_output(SCRATCH)?,
            Some(self.snapshot_id),
            spec.schema,
            escaped_spec(&spec.spec)?,
        );
        let mut writer = match (self.table.metadata().format_version(), deletes) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (_, false) => builder.build_v2_data(),
            (_, true) => builder.build_v2_deletes(),
        };
        for item in items {
            match item {
                Item::Added(new, sequence) => writer
                    .add_file(new.file.clone(), sequence.unwrap_or(UNASSIGNED_SEQUENCE_NUMBER)),
                Item::Existing(old) => writer.add_existing_file(
                    old.file.clone(),
                    old.snapshot_id,
                    old.sequence,
                    Some(old.file_sequence),
                ),
                Item::Deleted(old) => {
                    writer.add_delete_file(old.file.clone(), old.sequence, Some(old.file_sequence))
                }
            }?;
        }
        let manifest = writer.write_manifest_file().await?;
        let manifest_path = self.store(&scratch, format!("{}-m0.avro", Uuid::new_v4())).await?;
        Ok(ManifestFile { manifest_path, ..manifest })
    }

    async fn write_list(&self, manifests: Vec<ManifestFile>) -> Result<String> {
        let (scratch, metadata, id) =
            (FileIO::new_with_memory(), self.table.metadata(), self.snapshot_id);
        let output = scratch.new_output(SCRATCH)?.writer().await?;
        let mut writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, metadata.current_snapshot_id()),
            _ => ManifestListWriter::v2(
                output,
                id,
                metadata.current_snapshot_id(),
                metadata.next_sequence_number(),
            ),
        };
        writer.add_manifests(manifests.into_iter())?;
        writer.close().await?;
        self.store(&scratch, format!("snap-{id}-1-{}.avro", Uuid::new_v4())).await
    }

    async fn store(&self, scratch: &FileIO, name: String) -> Result<String> {
        let location = format!("{}/{name}", self.table.directory("metadata"));
        self.files.put(&location, &scratch.new_input(SCRATCH)?.read().await?)?;
        Ok(location)
    }
}
