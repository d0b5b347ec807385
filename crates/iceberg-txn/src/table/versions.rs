//! Time travel: moves a [`Table`] to a branch, a tag, a snapshot or a point in time.

use iceberg::spec::{MAIN_BRANCH, Operation, SnapshotRef};

use super::Table;
use crate::error::{Error, Result};
use crate::spec::refs::{Head, Version};

impl Table {
    /// The same table at another snapshot.
    ///
    /// A branch has the current schema, and a [`Transaction`](crate::Transaction) on it commits to
    /// it. Any other version has the schema that it was written with, and can only be read.
    pub fn at(&self, version: &Version) -> Result<Self> {
        let find = |name: &str| self.refs.0.get(name);
        let head = match version {
            Version::Branch(name) | Version::Ref(name)
                if name == MAIN_BRANCH || find(name).is_some_and(|found| found.is_branch()) =>
            {
                return Ok(self.with_head(Head::Branch(name.clone())));
            }
            Version::Branch(_) => None,
            Version::Tag(name) | Version::Ref(name) => {
                find(name).filter(|found| !found.is_branch()).map(|tag| tag.snapshot_id)
            }
            Version::Snapshot(id) => Some(*id),
            Version::Time(time) => {
                let mut history = self.metadata().history().iter();
                history.rfind(|entry| entry.timestamp_ms <= *time).map(|entry| entry.snapshot_id)
            }
        };
        match head.filter(|id| self.metadata().snapshot_by_id(*id).is_some()) {
            Some(id) => Ok(self.with_head(Head::Snapshot(id))),
            None => Err(Error::invalid(format!("table {} has no {version}", self.ident()))),
        }
    }

    /// The snapshot that scans read. A table that was never written has none.
    pub fn snapshot(&self) -> Option<&SnapshotRef> {
        self.metadata().snapshot_by_id(self.snapshot_id()?)
    }

    /// The id of [that snapshot](Self::snapshot).
    pub fn snapshot_id(&self) -> Option<i64> {
        match &self.head {
            Head::Branch(name) => self.refs.snapshot_id(name),
            Head::Snapshot(id) => Some(*id),
        }
    }

    /// The branch that is read and written. `None` after time travel.
    pub fn branch(&self) -> Option<&str> {
        match &self.head {
            Head::Branch(name) => Some(name),
            Head::Snapshot(_) => None,
        }
    }

    /// The latest of the snapshot `id` and its ancestors that is not after `time`, in milliseconds
    /// since 1970. `None` if the table had none then, and an error if that one has expired or
    /// was replaced.
    pub async fn ancestor_at(&self, id: Option<i64>, time: i64) -> Result<Option<i64>> {
        let is_by_then = |snapshot: &&SnapshotRef| snapshot.timestamp_ms() <= time;
        if let Some(snapshot) = self.ancestors(id).find(is_by_then) {
            return Ok(Some(snapshot.snapshot_id()));
        }
        let (table, oldest) = (self.ident(), self.ancestors(id).last());
        let Some(oldest) = oldest else { return Ok(None) };
        if !self.is_first(oldest).await? {
            Err(Error::invalid(format!("the snapshots that {table} had at {time} have expired")))
        } else if self.metadata().snapshots().any(|it| is_by_then(&it)) {
            Err(Error::invalid(format!("{table} has been replaced since {time}")))
        } else {
            Ok(None)
        }
    }

    /// Whether `snapshot` is the first since the table was created or replaced.
    ///
    /// It is not enough that it has no parent, since PyIceberg erases the id of one that it
    /// expires.
    pub async fn is_first(&self, snapshot: &SnapshotRef) -> Result<bool> {
        if snapshot.parent_snapshot_id().is_some()
            || snapshot.summary().operation == Operation::Replace
        {
            return Ok(false);
        }
        Ok(self.manifest_list(snapshot).await?.iter().all(|it| {
            it.added_snapshot_id == snapshot.snapshot_id()
                && !it.has_existing_files()
                && !it.has_deleted_files()
        }))
    }

    /// The snapshot `id`, its parent, and so on, as far as they have not expired.
    pub fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &SnapshotRef> {
        let find = |id: Option<i64>| self.metadata().snapshot_by_id(id?);
        std::iter::successors(find(id), move |snapshot| find(snapshot.parent_snapshot_id()))
            // Damaged metadata may have a cycle.
            .take(self.metadata().snapshots().len())
    }
}
