//! Finds the files that a filter can reach, and the delete files of each.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{DataContentType, DataFile, ManifestContentType};

use crate::error::Result;
use crate::filter::{FileEvidence, Filter, ManifestEvidence};
use crate::manifest::{Entry, path_bounds, referenced_file};
use crate::partition::Partition;
use crate::table::{BoundSpec, Committed, Table};

/// A data file of a snapshot, with the delete files that apply to it there.
#[derive(Clone, Debug)]
pub struct FileTask {
    pub(crate) entry: Arc<Entry>,
    pub(crate) deletes: Vec<Arc<Entry>>,
    /// Deletes with a later sequence number were committed after this was planned.
    pub(crate) read: Committed,
    matches_fully: bool,
}

impl FileTask {
    /// The file, as its manifest describes it.
    pub fn data(&self) -> &DataFile {
        &self.entry.file
    }

    /// The file's partition.
    pub fn partition(&self) -> &Partition {
        &self.entry.partition
    }

    /// The delete files that apply.
    pub fn deletes(&self) -> impl ExactSizeIterator<Item = &DataFile> {
        self.deletes.iter().map(|entry| &entry.file)
    }

    /// Whether metadata proves that every row matches the filter that was planned.
    pub fn matches_fully(&self) -> bool {
        self.matches_fully
    }
}

impl Table {
    /// The files of the current snapshot that may hold a row that matches `filter`, oldest first.
    pub async fn plan(&self, filter: &Filter) -> Result<Vec<FileTask>> {
        self.check_supported()?;
        filter.check(self.schema())?;
        let mut specs = Specs::new(self);
        let mut manifests = Vec::new();
        for manifest in self.current_manifests().await? {
            let spec = specs.get(manifest.partition_spec_id)?;
            if (manifest.has_added_files() || manifest.has_existing_files())
                && filter.may_match(&ManifestEvidence { manifest: &manifest, spec })
            {
                manifests.push(manifest);
            }
        }
        let (data, deletes) = manifests
            .into_iter()
            .partition(|manifest| manifest.content == ManifestContentType::Data);
        let (data, deletes) = futures::try_join!(self.entries(data), self.entries(deletes))?;
        let deletes = DeleteIndex::new(deletes.into_iter().filter(|entry| entry.is_live()));

        let mut tasks = Vec::new();
        for entry in data.into_iter().filter(|entry| entry.is_live()) {
            let evidence = specs.evidence(&entry)?;
            if filter.may_match(&evidence) {
                tasks.push(FileTask {
                    matches_fully: filter.must_match(&evidence),
                    deletes: deletes.of(&entry).cloned().collect(),
                    read: self.committed,
                    entry,
                });
            }
        }
        tasks.sort_by_key(|task| task.entry.sequence);
        Ok(tasks)
    }
}

/// Binds each spec of a table once.
pub(crate) struct Specs<'a> {
    table: &'a Table,
    bound: HashMap<i32, BoundSpec>,
}

impl<'a> Specs<'a> {
    pub(crate) fn new(table: &'a Table) -> Self {
        Self { table, bound: HashMap::new() }
    }

    fn get(&mut self, spec_id: i32) -> Result<&BoundSpec> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        Ok(match self.bound.entry(spec_id) {
            Occupied(slot) => slot.into_mut(),
            Vacant(slot) => slot.insert(self.table.spec(spec_id)?),
        })
    }

    pub(crate) fn evidence<'b>(&'b mut self, entry: &'b Entry) -> Result<FileEvidence<'b>> {
        Ok(FileEvidence { file: &entry.file, spec: self.get(entry.partition.spec_id)? })
    }
}

/// Delete files by what they can apply to.
#[derive(Default)]
pub(crate) struct DeleteIndex {
    by_file: HashMap<String, Vec<Arc<Entry>>>,
    by_partition: HashMap<Partition, Vec<Arc<Entry>>>,
    global: Vec<Arc<Entry>>,
}

impl DeleteIndex {
    pub(crate) fn new(deletes: impl IntoIterator<Item = Arc<Entry>>) -> Self {
        let mut index = Self::default();
        for entry in deletes {
            // All-null values may be a real partition; taking it for none only errs towards more.
            let unpartitioned = entry.partition.values.iter().all(|value| value.is_none());
            let list = match referenced_file(&entry.file) {
                Some(path) => index.by_file.entry(path).or_default(),
                None if unpartitioned && is_equality(&entry) => &mut index.global,
                None => index.by_partition.entry(entry.partition.clone()).or_default(),
            };
            list.push(entry);
        }
        index
    }

    pub(crate) fn of<'a>(&'a self, data: &'a Entry) -> impl Iterator<Item = &'a Arc<Entry>> {
        let scoped =
            self.by_file.get(data.path()).into_iter().chain(self.by_partition.get(&data.partition));
        scoped.flatten().chain(&self.global).filter(|delete| {
            if is_equality(delete) {
                return data.sequence < delete.sequence;
            }
            data.sequence <= delete.sequence
                && path_bounds(&delete.file)
                    .is_none_or(|(min, max)| (min..=max).contains(&data.path()))
        })
    }
}

pub(crate) fn is_equality(entry: &Entry) -> bool {
    entry.file.content_type() == DataContentType::EqualityDeletes
}
