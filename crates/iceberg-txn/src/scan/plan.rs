//! Scan planning: finds the data files that a filter may match, and the delete files of each.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{DataFile, ManifestContentType, PrimitiveType};
use roaring::RoaringBitmap;

use crate::error::{Error, Result};
use crate::format::manifest::{
    Entry, is_deletion_vector, is_foreign, is_suspect, path_bounds, referenced_file,
};
use crate::scan::read::{DeletedKeys, audit};
use crate::spec::filter::{FileEvidence, Filter, ManifestEvidence, may_share_keys};
use crate::spec::partition::Partition;
use crate::table::{Committed, Table};

/// A delete file is settled if it has this many positions, and this many times those of the others.
const SETTLED_POSITIONS: u64 = 4096;
const SETTLED_RATIO: u64 = 8;

/// A data file of a snapshot, with the delete files that apply to it. Java's `FileScanTask`.
///
/// [`Table::plan`] makes it, and a [`FileReader`](crate::FileReader) reads it.
#[derive(Clone, Debug)]
pub struct FileTask {
    pub(crate) entry: Arc<Entry>,
    pub(crate) deletes: Vec<Arc<Entry>>,
    /// The snapshot that was planned. Deletes with a later sequence number were committed since.
    pub(crate) read: Committed,
    /// `None` until a commit has given the file's rows their ids.
    pub(crate) first_row_id: Option<i64>,
    /// The keys of equality deletes, shared by the tasks of one plan.
    pub(crate) deleted_keys: Arc<DeletedKeys>,
    /// Rows that an erasure leaves out, as if a delete file named them.
    pub(crate) erased: Option<Arc<RoaringBitmap>>,
    matches_fully: bool,
}

impl FileTask {
    pub(super) fn new(
        table: &Table,
        entry: &Arc<Entry>,
        deletes: Vec<Arc<Entry>>,
        deleted_keys: &Arc<DeletedKeys>,
    ) -> Self {
        let first_row_id = entry.file.first_row_id();
        Self {
            entry: Arc::clone(entry),
            deletes,
            read: table.committed,
            first_row_id: first_row_id.filter(|id| (*id as u64) < table.committed_row_ids),
            deleted_keys: Arc::clone(deleted_keys),
            erased: None,
            matches_fully: false,
        }
    }

    /// A task without delete files, only for looking at the file's rows.
    pub(crate) fn bare(table: &Table, entry: &Arc<Entry>) -> Self {
        Self { first_row_id: None, ..Self::new(table, entry, Vec::new(), &Arc::default()) }
    }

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

    /// If one position delete file has most of the deleted rows, returns a task with only that
    /// file, and one with only the others.
    ///
    /// Deleting from the second task leaves the large file as it is, so a small change need not
    /// copy it.
    pub fn split_settled_deletes(&self) -> Option<(Self, Self)> {
        let is_own = |it: &DataFile| referenced_file(it).is_some() && !is_deletion_vector(it);
        let settled = self.deletes.iter().max_by_key(|it| it.file.record_count())?;
        let count = settled.file.record_count();
        let others = self.deletes().map(DataFile::record_count).sum::<u64>() - count;
        // A pending operation's file would pass for another writer's, were it left out.
        let is_settled = count >= SETTLED_POSITIONS.max(others.saturating_mul(SETTLED_RATIO))
            && settled.sequence <= self.read.sequence
            && self.deletes().all(is_own);
        is_settled.then(|| {
            let (one, rest) = self.deletes.iter().cloned().partition(|it| Arc::ptr_eq(it, settled));
            (Self { deletes: one, ..self.clone() }, Self { deletes: rest, ..self.clone() })
        })
    }

    /// Whether metadata proves that every row matches the filter that was planned.
    pub fn matches_fully(&self) -> bool {
        self.matches_fully
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Read,
    Drop,
}

impl Table {
    /// The files of the current snapshot that may hold a row that matches `filter`, oldest first.
    ///
    /// The footer of an imported file is read before its metrics rule it out.
    pub async fn plan(&self, filter: &Filter) -> Result<Vec<FileTask>> {
        self.plan_for(Purpose::Read, filter).await
    }

    /// Like [`plan`](Self::plan), for a caller that will drop, unread, the files that [match
    /// fully](FileTask::matches_fully). If another writer's metrics are what proves the match, they
    /// are first checked against the file's footer.
    pub async fn plan_deletion(&self, filter: &Filter) -> Result<Vec<FileTask>> {
        self.plan_for(Purpose::Drop, filter).await
    }

    async fn plan_for(&self, purpose: Purpose, filter: &Filter) -> Result<Vec<FileTask>> {
        self.check_supported()?;
        filter.check(self.schema())?;
        let mut manifests = Vec::new();
        for manifest in self.current_manifests().await? {
            let spec = &self.spec(manifest.partition_spec_id)?;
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
        let deletes = DeleteIndex::new(self, deletes.into_iter().filter(|entry| entry.is_live()));

        let data = Vec::from_iter(data.into_iter().filter(|entry| entry.is_live()));
        audit(self, self.to_audit(&data, filter, purpose)?).await?;

        let (mut tasks, deleted_keys) = (Vec::new(), Arc::default());
        for entry in data {
            let spec = self.spec(entry.partition.spec_id)?;
            let evidence = FileEvidence::of(&entry, &spec, self.primitive_types());
            if filter.may_match(&evidence) {
                let deletes = deletes.of(&entry).cloned().collect();
                let task = FileTask::new(self, &entry, deletes, &deleted_keys);
                tasks.push(FileTask { matches_fully: filter.must_match(&evidence), ..task });
            }
        }
        tasks.sort_by_key(|task| task.entry.sequence);
        Ok(tasks)
    }

    /// The files whose metrics must be checked against their footers, because untrusted metrics
    /// alone would skip them or prove that they match fully.
    fn to_audit(
        &self,
        data: &[Arc<Entry>],
        filter: &Filter,
        purpose: Purpose,
    ) -> Result<Vec<Arc<Entry>>> {
        let mut doubted = Vec::new();
        for entry in data.iter().filter(|it| it.has_sound_metrics.get().is_none()) {
            let is_suspect = is_suspect(&entry.file, self.primitive_types());
            if !(is_suspect || (purpose == Purpose::Drop && is_foreign(&entry.file))) {
                continue;
            }
            let spec = self.spec(entry.partition.spec_id)?;
            let [with, without] = [true, false].map(|uses_metrics| FileEvidence {
                file: &entry.file,
                spec: &spec,
                uses_metrics,
            });
            let is_skipped = is_suspect && !filter.may_match(&with) && filter.may_match(&without);
            if is_skipped || (filter.must_match(&with) && !filter.must_match(&without)) {
                doubted.push(Arc::clone(entry));
            }
        }
        Ok(doubted)
    }

    /// Like [`plan_deletion`](Self::plan_deletion), but fails unless every file [matches
    /// fully](FileTask::matches_fully).
    pub async fn plan_whole_files(&self, filter: &Filter) -> Result<Vec<FileTask>> {
        let tasks = self.plan_deletion(filter).await?;
        match tasks.iter().find(|task| !task.matches_fully) {
            Some(task) => Err(Error::invalid(format!(
                "only some rows of {} may match the overwrite's filter",
                task.entry.path()
            ))),
            None => Ok(tasks),
        }
    }
}

/// Delete files indexed by scope: one data file, one partition, or the whole table. Java's
/// `DeleteFileIndex`.
pub(crate) struct DeleteIndex<'a> {
    types: &'a HashMap<i32, PrimitiveType>,
    by_file: HashMap<String, Vec<Arc<Entry>>>,
    by_partition: HashMap<Partition, Vec<Arc<Entry>>>,
    global: Vec<Arc<Entry>>,
}

impl<'a> DeleteIndex<'a> {
    pub(crate) fn new(table: &'a Table, deletes: impl IntoIterator<Item = Arc<Entry>>) -> Self {
        let mut index = Self {
            types: table.primitive_types(),
            by_file: HashMap::new(),
            by_partition: HashMap::new(),
            global: Vec::new(),
        };
        for entry in deletes {
            let list = match referenced_file(&entry.file) {
                Some(path) => index.by_file.entry(path).or_default(),
                None if entry.is_unpartitioned && entry.is_equality() => &mut index.global,
                None => index.by_partition.entry(entry.partition.clone()).or_default(),
            };
            list.push(entry);
        }
        index
    }

    /// The delete files that apply to `data`. Equality deletes apply only to older files; position
    /// deletes also apply to files of the same commit.
    pub(crate) fn of(&'a self, data: &'a Entry) -> impl Iterator<Item = &'a Arc<Entry>> {
        let scoped =
            self.by_file.get(data.path()).into_iter().chain(self.by_partition.get(&data.partition));
        scoped.flatten().chain(&self.global).filter(|delete| {
            if delete.is_equality() {
                return data.sequence < delete.sequence
                    && (is_suspect(&data.file, self.types)
                        || may_share_keys(&data.file, &delete.file, self.types));
            }
            data.sequence <= delete.sequence
                && path_bounds(&delete.file)
                    .is_none_or(|(min, max)| (min..=max).contains(&data.path()))
        })
    }
}
