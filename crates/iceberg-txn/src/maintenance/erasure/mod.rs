//! Erases rows from every snapshot and file of a table.
//!
//! The caller evaluates the condition and writes the new data files, since this crate has no query
//! engine. The steps are:
//!
//! 1. [`StoredFiles`] lists the files of all snapshots. The caller searches them for the rows.
//! 2. [`StoredFiles::traces`] follows those files to the delete files, manifests and snapshots that
//!    tell of them.
//! 3. [`Traces::files_to_rewrite`] and [`Traces::replace`] give each ref a snapshot without them.
//! 4. [`Traces::purge`] expires the snapshots that have them, and deletes the files.
//!
//! Nothing records the progress. After a crash, all steps run again and find what is left.

mod purge;
mod traces;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::SnapshotRef;
pub use purge::{Purged, Spared};
pub use traces::{Ref, Traces};

use crate::error::{Context, Result};
use crate::format::manifest::Entry;
use crate::scan::plan::FileTask;
use crate::spec::filter::{FileEvidence, Filter};
use crate::table::Table;

/// The data and delete files that any snapshot of a table lists, even as removed.
#[derive(Debug)]
pub struct StoredFiles {
    table: Table,
    /// The paths of each snapshot's manifests.
    snapshots: Vec<(SnapshotRef, Vec<Arc<str>>)>,
    /// The paths that each manifest lists.
    manifests: HashMap<Arc<str>, Vec<Arc<str>>>,
    /// One entry for each file or deletion vector: a live one, if any snapshot has that.
    entries: BTreeMap<(Arc<str>, Option<i64>), Arc<Entry>>,
}

impl StoredFiles {
    /// Reads all manifests. Fails at once if the table's files may not be deleted.
    pub async fn of(table: &Table) -> Result<Self> {
        Self::read(table).await.within(table.ident())
    }

    async fn read(table: &Table) -> Result<Self> {
        table.check_supported()?;
        table.check_may_delete()?;
        let (snapshots, manifests, entries) = Default::default();
        let mut this = Self { table: table.clone(), snapshots, manifests, entries };
        // Snapshots share most manifests, and manifests most files. Each path is held once.
        let mut paths = HashSet::<Arc<str>>::new();
        let mut shared = |path: &str| match paths.get(path) {
            Some(known) => (Arc::clone(known), false),
            None => {
                let path = Arc::from(path);
                paths.insert(Arc::clone(&path));
                (path, true)
            }
        };
        for snapshot in table.metadata().snapshots() {
            let (mut own, mut unread) = (Vec::new(), Vec::new());
            for manifest in table.manifest_list(snapshot).await? {
                let (path, is_new) = shared(&manifest.manifest_path);
                own.push(path);
                unread.extend(is_new.then_some(manifest));
            }
            for entry in table.entries(unread).await? {
                let (manifest, path) = (shared(&entry.manifest).0, shared(entry.path()).0);
                this.manifests.entry(manifest).or_default().push(Arc::clone(&path));
                let key = (path, entry.file.content_offset());
                if this.entries.get(&key).is_none_or(|known| !known.is_live()) {
                    this.entries.insert(key, entry);
                }
            }
            this.snapshots.push((Arc::clone(snapshot), own));
        }
        Ok(this)
    }

    /// The table as it was listed.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The data files that may have a row that matches `filter`. The tasks have no deletes, so that
    /// deleted rows are read too.
    pub fn data_files(&self, filter: &Filter) -> Result<Vec<FileTask>> {
        let mut tasks = Vec::new();
        for entry in self.entries.values().filter(|it| it.is_live() && it.is_data()) {
            if self.may_match(entry, filter)? {
                tasks.push(FileTask::bare(&self.table, entry));
            }
        }
        Ok(tasks)
    }

    /// The equality delete files, to be read like data files, by the field ids of their keys.
    pub fn equality_deletes(&self) -> BTreeMap<Vec<i32>, Vec<FileTask>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for entry in self.entries.values().filter(|it| it.is_live() && it.is_equality()) {
            let keys = entry.file.equality_ids().unwrap_or_default();
            groups.entry(keys).or_default().push(FileTask::bare(&self.table, entry));
        }
        groups
    }

    /// The data files that may have a dropped field with the name of one in the columns `tested`.
    ///
    /// A search by today's field ids does not see its values, and they may mean something else.
    pub fn with_dropped_namesakes(&self, tested: &[i32]) -> Vec<String> {
        let (metadata, current) = (self.table.metadata(), self.table.schema());
        let is_tested = |name: &str| {
            let column = current.field_by_name_case_insensitive(name.split('.').next()?)?;
            current.field_by_name_case_insensitive(name).filter(|_| tested.contains(&column.id))
        };
        let mut dropped = HashSet::new();
        for (id, name) in metadata.schemas_iter().flat_map(|it| it.field_id_to_name_map()) {
            let is_dropped = current.field_by_id(*id).is_none();
            dropped.extend((is_dropped && is_tested(name).is_some()).then_some(*id));
        }
        let may_have = |entry: &&Arc<Entry>| {
            let sizes = entry.file.column_sizes();
            dropped.iter().any(|id| sizes.is_empty() || sizes.contains_key(id))
        };
        let files = self.entries.values().filter(|it| it.is_live() && it.is_data());
        files.filter(may_have).map(|it| it.path().to_owned()).collect()
    }

    fn may_match(&self, entry: &Entry, filter: &Filter) -> Result<bool> {
        let spec = self.table.spec(entry.partition.spec_id)?;
        Ok(filter.may_match(&FileEvidence::of(entry, &spec, self.table.primitive_types())))
    }
}
