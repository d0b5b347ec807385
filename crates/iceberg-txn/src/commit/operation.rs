//! What a transaction can do to a table. Each operation becomes one snapshot.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use iceberg::spec::{DataContentType, FormatVersion};

use super::BatchId;
use crate::error::{Context, Error, Result};
use crate::filter::Filter;
use crate::manifest::{Entry, is_vector, referenced_file};
use crate::partition::Partition;
use crate::plan::FileTask;
use crate::staging::{Owned, is_staged_elsewhere};
use crate::storage::Place;
use crate::table::Table;
use crate::write::NewFile;

/// Which concurrent commits make an operation fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Those that removed a file that the operation changes, or deleted rows from it.
    Snapshot,
    /// Those too that added, deleted or changed a row that the operation may have read.
    Serializable,
}

impl FromStr for Isolation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "snapshot" => Ok(Self::Snapshot),
            "serializable" => Ok(Self::Serializable),
            _ => Err(Error::invalid(format!(
                "isolation level '{text}' is neither serializable nor snapshot"
            ))),
        }
    }
}

/// An [`Append`], [`Overwrite`], [`RowDelta`] or [`Rewrite`], with what it read.
#[derive(Clone, Debug)]
pub struct Operation {
    pub(super) added: Vec<NewFile>,
    pub(super) removed: Vec<FileTask>,
    pub(super) replaces: Option<Replaced>,
    /// Which commits to the rows that it `replaces` make it fail.
    pub(super) guard: Option<Isolation>,
    /// Position delete files whose rows `row_deletes` hold now.
    pub(super) folded: Vec<Arc<Entry>>,
    /// Whether it removes the delete files that no longer apply to any data file.
    pub(super) drops_dangling: bool,
    /// The spec whose manifests it writes anew.
    pub(super) reclusters: Option<i32>,
    /// Data files, each with its new position delete file.
    pub(super) row_deletes: Vec<(FileTask, NewFile)>,
    /// Equality delete files.
    pub(super) key_deletes: Vec<NewFile>,
    pub(super) is_rewrite: bool,
    /// The rows that no other commit may have changed.
    pub(super) serial_reads: Option<Filter>,
    pub(super) summary: HashMap<String, String>,
    pub(super) batch: Option<BatchId>,
}

/// Files that an overwrite finds anew at each attempt to commit.
#[derive(Clone, Debug)]
pub(super) enum Replaced {
    Matching(Filter),
    /// Those in the partitions of the added files.
    Partitions,
}

impl Operation {
    fn new(added: Vec<NewFile>, serial_reads: Option<Filter>) -> Self {
        Self {
            added,
            removed: Vec::new(),
            replaces: None,
            guard: None,
            folded: Vec::new(),
            drops_dangling: false,
            reclusters: None,
            row_deletes: Vec::new(),
            key_deletes: Vec::new(),
            is_rewrite: false,
            serial_reads,
            summary: HashMap::new(),
            batch: None,
        }
    }

    /// Those of the added files. `None` for all, which is what a file of no partition replaces.
    pub(super) fn written_partitions(&self, table: &Table) -> Result<Option<HashSet<Partition>>> {
        let written: HashSet<_> = self.added.iter().map(NewFile::partition).collect();
        for partition in &written {
            if table.spec(partition.spec_id)?.spec.is_unpartitioned() {
                return Ok(None);
            }
        }
        Ok(Some(written))
    }

    /// Says which rows the operation depends on, and how strictly.
    pub fn reading(self, filter: Filter, isolation: Isolation) -> Self {
        Self { serial_reads: (isolation == Isolation::Serializable).then_some(filter), ..self }
    }

    /// Adds an entry to the snapshot's summary. The keys that Iceberg itself writes are refused.
    pub fn with_summary(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.summary.insert(key.into(), value.into());
        self
    }

    /// Makes the operation safe to replay: if the table has this batch of this application, the
    /// push or the commit fails with [`AlreadyCommitted`](crate::ErrorKind::AlreadyCommitted).
    pub fn with_batch(self, application: impl Into<String>, number: u64) -> Self {
        self.with_batch_id(BatchId { application: application.into(), number, step: 0 })
    }

    /// Like [`with_batch`](Self::with_batch), for a batch that takes several commits.
    #[doc(hidden)]
    pub fn with_batch_id(self, batch: BatchId) -> Self {
        Self { batch: Some(batch), ..self }
    }

    /// The data files whose rows the operation takes to be as they were planned.
    pub(super) fn changed(&self) -> impl Iterator<Item = &FileTask> + Clone {
        self.removed.iter().chain(self.row_deletes.iter().map(|(task, _)| task))
    }

    pub(super) fn new_files(&self) -> impl Iterator<Item = &NewFile> {
        self.added
            .iter()
            .chain(self.row_deletes.iter().map(|(_, file)| file))
            .chain(&self.key_deletes)
    }

    /// Refuses what was planned or written for another transaction than the one on `base`, whose
    /// files are `staged`.
    pub(super) async fn check_origin(&self, base: &Table, staged: &[&Owned]) -> Result<()> {
        if let Some(task) = self.changed().find(|task| task.read != base.committed) {
            return Err(Error::invalid(format!(
                "{} was planned on another snapshot than the transaction's",
                task.entry.path()
            )));
        }
        for location in Vec::from_iter(self.new_files().map(|new| new.file.file_path())) {
            let place = Place::of(location)?;
            if is_staged_elsewhere(&place, staged) {
                return Err(Error::invalid(format!(
                    "{location} was written for another transaction, which removes it when it ends"
                )));
            }
            base.storage.require(&place).await.within(location)?;
        }
        Ok(())
    }

    pub(super) fn check(&self, table: &Table) -> Result<()> {
        if let Some(key) = self.summary.keys().find(|key| super::summary::is_reserved(key)) {
            return Err(Error::invalid(format!("the snapshot property '{key}' is reserved")));
        }
        let mut seen = HashSet::new();
        if let Some(task) = self.changed().find(|task| !seen.insert(task.entry.path())) {
            return Err(Error::invalid(format!(
                "{} is changed twice: the table may list it twice",
                task.entry.path()
            )));
        }
        if let Some(filter) = &self.serial_reads {
            filter.check(table.schema())?;
        }
        let has_deletes = !self.row_deletes.is_empty() || !self.key_deletes.is_empty();
        if has_deletes && table.metadata().format_version() == FormatVersion::V1 {
            return Err(Error::unsupported("merge-on-read on format version 1"));
        }
        if let Some(new) =
            self.added.iter().find(|new| new.file.content_type() != DataContentType::Data)
        {
            return Err(Error::invalid(format!("{} is not a data file", new.file.file_path())));
        }
        let holds_keys = |new: &NewFile| {
            new.file.content_type() == DataContentType::EqualityDeletes
                && new.file.equality_ids().is_some_and(|ids| !ids.is_empty())
        };
        if let Some(new) = self.key_deletes.iter().find(|new| !holds_keys(new)) {
            return Err(Error::invalid(format!(
                "{} is not an equality delete file",
                new.file.file_path()
            )));
        }
        for (task, new) in &self.row_deletes {
            if is_vector(&new.file) != table.is_v3() {
                return Err(Error::invalid(format!(
                    "{} must be a deletion vector if, and only if, the format version is 3",
                    new.file.file_path()
                )));
            }
            if referenced_file(&new.file).as_deref() != Some(task.entry.path())
                || new.partition() != *task.partition()
            {
                return Err(Error::invalid(format!(
                    "{} holds no position deletes of {}",
                    new.file.file_path(),
                    task.entry.path()
                )));
            }
        }
        let added: u64 = self.added.iter().map(|new| new.file.record_count()).sum();
        if self.is_rewrite
            && added > self.removed.iter().map(|task| task.data().record_count()).sum()
        {
            return Err(Error::invalid("a rewrite may not add more rows than it removes"));
        }
        Ok(())
    }
}

/// Adds data files. It reads nothing, so it conflicts with nothing.
#[derive(Clone, Debug)]
pub struct Append(Operation);

impl Append {
    /// Adds `files`.
    pub fn new(files: Vec<NewFile>) -> Self {
        Self(Operation::new(files, None))
    }
}

/// Removes data files and adds others.
#[derive(Clone, Debug)]
pub struct Overwrite(Operation);

impl Overwrite {
    /// Replaces planned files. It counts as having read the whole table, serializably.
    pub fn files(removed: Vec<FileTask>, added: Vec<NewFile>) -> Self {
        Self(Operation { removed, ..Operation::new(added, Some(Filter::ALL)) })
    }

    /// Replaces the rows that match `filter`, which it counts as having read, serializably.
    ///
    /// It fails if metadata cannot prove that each file matches either wholly or not at all.
    pub fn matching(filter: Filter, added: Vec<NewFile>) -> Self {
        Self(Operation {
            replaces: Some(Replaced::Matching(filter.clone())),
            drops_dangling: true,
            ..Operation::new(added, Some(filter))
        })
    }

    /// Replaces the partitions that `added` are in, or all of a table that has none. It counts as
    /// having read nothing.
    ///
    /// It fails if metadata cannot prove that each file of another spec lies either wholly in those
    /// partitions or wholly outside them.
    pub fn partitions(added: Vec<NewFile>) -> Self {
        let replaces = Some(Replaced::Partitions);
        Self(Operation { replaces, drops_dangling: true, ..Operation::new(added, None) })
    }

    /// Fails if another commit deleted or changed a row that a filter or a partition replaces, or,
    /// if serializable, added one.
    pub fn guarded(self, isolation: Isolation) -> Self {
        Self(Operation { guard: Some(isolation), ..self.0 })
    }
}

/// Deletes rows by position or by key, and adds others.
///
/// It counts as having read the whole table, serializably.
#[derive(Clone, Debug)]
pub struct RowDelta(Operation);

impl RowDelta {
    /// Adds the data files `added`.
    pub fn new(added: Vec<NewFile>) -> Self {
        Self(Operation::new(added, Some(Filter::ALL)))
    }

    /// Adds what [`write_position_deletes`](crate::write_position_deletes) wrote for this very `task`, and
    /// removes the task's earlier delete files that are about no other data file.
    pub fn delete_rows(mut self, task: FileTask, deletes: NewFile) -> Self {
        self.0.row_deletes.push((task, deletes));
        self
    }

    /// Adds a file of [`DataWriter::for_keys`](crate::DataWriter::for_keys). It deletes rows of
    /// earlier operations and commits, not those that this one adds.
    pub fn delete_keys(mut self, deletes: NewFile) -> Self {
        self.0.key_deletes.push(deletes);
        self
    }

    /// Deletes all rows of a data file, by removing it.
    pub fn delete_file(mut self, task: FileTask) -> Self {
        self.0.removed.push(task);
        self
    }
}

/// Replaces data files by others that hold the same live rows, as compaction does.
#[derive(Clone, Debug)]
pub struct Rewrite(Operation);

impl Rewrite {
    /// Replaces `removed` by `added`, which keep the sequence number that was read.
    ///
    /// Their rows keep their ids only if [`Patch`](crate::internal::Patch) or
    /// [`DataWriter::with_lineage`](crate::DataWriter::with_lineage) wrote them.
    pub fn new(removed: Vec<FileTask>, added: Vec<NewFile>) -> Self {
        let operation = Operation::new(added, None);
        Self(Operation { removed, is_rewrite: true, drops_dangling: true, ..operation })
    }

    /// Leaves the delete files that are about several data files, even if none of these is left.
    #[doc(hidden)]
    pub fn keeping_dangling_deletes(self) -> Self {
        Self(Operation { drops_dangling: false, ..self.0 })
    }

    pub(crate) fn deletes(row_deletes: Vec<(FileTask, NewFile)>, folded: Vec<Arc<Entry>>) -> Self {
        Self(Operation { row_deletes, folded, ..Self::new(Vec::new(), Vec::new()).0 })
    }

    pub(crate) fn manifests(spec_id: i32) -> Self {
        Self(Operation { reclusters: Some(spec_id), ..Self::manifest_list().0 })
    }

    /// Changes no file, and so only writes the manifest list anew.
    pub(crate) fn manifest_list() -> Self {
        Self::new(Vec::new(), Vec::new()).keeping_dangling_deletes()
    }
}

macro_rules! operations {
    ($($name:ident),*) => {$(
        impl From<$name> for Operation {
            fn from(operation: $name) -> Self {
                operation.0
            }
        }
    )*};
}

operations!(Append, Overwrite, RowDelta, Rewrite);
