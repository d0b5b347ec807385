//! Finds all that tells of the rows to erase, and gives a branch a snapshot without it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{DataContentType, FormatVersion, MAIN_BRANCH};
use roaring::RoaringBitmap;

use super::StoredFiles;
use crate::error::{Error, Result};
use crate::maintenance::FileKind;
use crate::scan::plan::{DeleteIndex, FileTask};
use crate::spec::filter::Filter;
use crate::spec::refs::Head;
use crate::table::Table;
use crate::transaction::{Isolation, Operation, Overwrite, Rewrite, Transaction};
use crate::write::NewFile;

/// The rows to erase, and the files and snapshots that hold their values.
pub struct Traces {
    pub(super) table: Table,
    rows: HashMap<String, Arc<RoaringBitmap>>,
    /// By location: data files, delete files, manifests and manifest lists.
    pub(super) files: BTreeMap<String, FileKind>,
    pub(super) snapshots: BTreeSet<i64>,
}

/// A branch or a tag whose snapshot has traces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ref {
    /// Its name.
    pub name: String,
    /// Whether it is a branch.
    pub is_branch: bool,
    /// The snapshot that it points at.
    pub snapshot_id: i64,
}

// Not derived: a path may hold a value that is being erased.
impl std::fmt::Debug for Traces {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Traces").field("snapshots", &self.snapshots).finish_non_exhaustive()
    }
}

impl StoredFiles {
    /// Follows `rows`, the positions in each data or equality delete file, to all that tells of
    /// them.
    ///
    /// A manifest may list a removed file that no snapshot has any longer, and that cannot be
    /// searched. Its bounds and partition count as traces if they may match `filter`.
    pub fn traces(&self, rows: HashMap<String, RoaringBitmap>, filter: &Filter) -> Result<Traces> {
        let mut found = Vec::new();
        for entry in self.entries.values() {
            let has_values = entry.is_data() || entry.is_equality();
            if rows.contains_key(entry.path())
                || (has_values && !entry.is_live() && self.may_match(entry, filter)?)
            {
                found.push(entry);
            }
        }
        // A position delete has the data file's path, with its partition, and may have the row.
        let by_position = self.entries.values().filter(|it| !it.is_data() && !it.is_equality());
        let index = DeleteIndex::new(&self.table, by_position.cloned());
        let deletes = found.iter().filter(|it| it.is_data()).flat_map(|it| index.of(it));
        let mut files = BTreeMap::new();
        for entry in deletes.chain(found.iter().copied()) {
            let kind = match entry.file.content_type() {
                DataContentType::Data => FileKind::Data,
                DataContentType::PositionDeletes => FileKind::PositionDeletes,
                DataContentType::EqualityDeletes => FileKind::EqualityDeletes,
            };
            files.insert(entry.path().to_owned(), kind);
        }
        for (manifest, paths) in &self.manifests {
            if paths.iter().any(|path| files.contains_key(&**path)) {
                files.insert(manifest.to_string(), FileKind::Manifest);
            }
        }
        let mut snapshots = BTreeSet::new();
        for (snapshot, manifests) in &self.snapshots {
            if manifests.iter().any(|path| files.contains_key(&**path)) {
                snapshots.insert(snapshot.snapshot_id());
                files.insert(snapshot.manifest_list().to_owned(), FileKind::ManifestList);
            }
        }
        let rows = rows.into_iter().map(|(path, rows)| (path, Arc::new(rows))).collect();
        Ok(Traces { table: self.table.clone(), rows, files, snapshots })
    }
}

impl Traces {
    /// The ids of the snapshots that must expire.
    pub fn snapshots(&self) -> impl Iterator<Item = i64> {
        self.snapshots.iter().copied()
    }

    /// The refs that need a new snapshot: `main`, then the other branches, then the tags.
    ///
    /// Fails if a tag has a column that the table has dropped, which a rewrite would lose.
    pub fn refs(&self) -> Result<Vec<Ref>> {
        let mut refs = Vec::new();
        for (name, reference) in &self.table.refs.0 {
            let (snapshot_id, is_branch) = (reference.snapshot_id, reference.is_branch());
            if !self.snapshots.contains(&snapshot_id) {
                continue;
            }
            if name != MAIN_BRANCH && self.table.metadata().format_version() == FormatVersion::V1 {
                return Err(Error::unsupported(format!(
                    "erasing rows from {name} before the table is upgraded to format version 2"
                )));
            }
            let then = self.table.with_head(Head::Snapshot(snapshot_id));
            let fields = then.schema().field_id_to_fields().values();
            let mut dropped = fields.filter(|it| self.table.schema().field_by_id(it.id).is_none());
            if let Some(field) = dropped.next().filter(|_| !is_branch) {
                return Err(Error::unsupported(format!(
                    "erasing rows from the tag {name}, whose column {} the table has dropped since,",
                    field.name
                )));
            }
            refs.push(Ref { name: name.clone(), is_branch, snapshot_id });
        }
        refs.sort_by_key(|it| (it.name != MAIN_BRANCH, !it.is_branch));
        Ok(refs)
    }

    /// The data files of `branch` that must be written again. Reading a task skips the erased rows.
    ///
    /// Besides those with such rows, they are the files to which a delete file with traces applies.
    pub async fn files_to_rewrite(&self, branch: &Table) -> Result<Vec<FileTask>> {
        let mut tasks = branch.plan(&Filter::ALL).await?;
        tasks.retain(|task| {
            let mut files = task.deletes().chain([task.data()]);
            files.any(|file| self.files.contains_key(file.file_path()))
        });
        for task in &mut tasks {
            task.erased = self.rows.get(task.entry.path()).cloned();
        }
        Ok(tasks)
    }

    /// Pushes the operations that put `added` in the place of `removed`, and that then leave no
    /// mention of the removed files.
    ///
    /// The first snapshot lists the files as removed, since other writers' validation needs that.
    pub async fn replace(
        &self,
        transaction: &mut Transaction,
        removed: Vec<FileTask>,
        added: Vec<NewFile>,
    ) -> Result<()> {
        if !removed.is_empty() {
            let overwrite = Operation::from(Overwrite::files(removed, added));
            transaction.push(overwrite.reading(Filter::ALL, Isolation::Snapshot)).await?;
        }
        let live = transaction.table().live_entries().await?;
        if live.iter().any(|entry| self.files.contains_key(entry.path())) {
            // These are delete files that no longer apply to any data file.
            transaction.push(Rewrite::new(Vec::new(), Vec::new())).await?;
        }
        let manifests = transaction.table().current_manifests().await?;
        let untidy = manifests.iter().filter(|it| it.has_deleted_files());
        for spec_id in HashSet::<i32>::from_iter(untidy.map(|it| it.partition_spec_id)) {
            transaction.push(Rewrite::manifests(spec_id)).await?;
        }
        Ok(())
    }
}
