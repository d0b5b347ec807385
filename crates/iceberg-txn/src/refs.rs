//! Branches, tags and time travel.

use std::collections::BTreeMap;
use std::fmt;

use chrono::DateTime;
use iceberg::TableUpdate;
use iceberg::spec::{
    MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention, TableMetadata,
};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::error::{Error, Result};
use crate::table::Table;

/// Names a snapshot of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// The one with this id.
    Snapshot(i64),
    /// The head of this branch.
    Branch(String),
    /// The one with this tag.
    Tag(String),
    /// A branch or a tag.
    Ref(String),
    /// The one that was current at this time, in milliseconds since 1970.
    Time(i64),
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot(id) => write!(f, "snapshot {id}"),
            Self::Branch(name) => write!(f, "branch {name}"),
            Self::Tag(name) => write!(f, "tag {name}"),
            Self::Ref(name) => write!(f, "branch or tag {name}"),
            Self::Time(time) => write!(f, "snapshot as old as {}", show_time(*time)),
        }
    }
}

pub(crate) fn show_time(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).map_or(millis.to_string(), |time| time.to_string())
}

/// Where a [`Table`] is read. Only a branch can be written.
#[derive(Clone, Debug)]
pub(crate) enum Head {
    Branch(String),
    Snapshot(i64),
}

/// The `iceberg` crate does not list them, and in format version 1 it drops them.
#[derive(Clone, Debug)]
pub(crate) struct Refs(pub(crate) BTreeMap<String, SnapshotReference>);

impl Refs {
    pub(crate) fn of(json: &Json, metadata: &TableMetadata) -> Result<Self> {
        let mut refs: BTreeMap<_, _> = Option::deserialize(&json["refs"])?.unwrap_or_default();
        let main = refs.remove(MAIN_BRANCH);
        if let Some(id) = metadata.current_snapshot_id() {
            refs.insert(MAIN_BRANCH.to_owned(), moved(main.as_ref(), id));
        }
        Ok(Self(refs))
    }

    pub(crate) fn after(&self, updates: &[TableUpdate]) -> Self {
        let mut refs = self.0.clone();
        for update in updates {
            match update {
                TableUpdate::SetSnapshotRef { ref_name, reference } => {
                    refs.insert(ref_name.clone(), reference.clone());
                }
                TableUpdate::RemoveSnapshotRef { ref_name } => drop(refs.remove(ref_name)),
                _ => {}
            }
        }
        Self(refs)
    }

    pub(crate) fn snapshot_id(&self, name: &str) -> Option<i64> {
        self.0.get(name).map(|reference| reference.snapshot_id)
    }

    /// Points a branch, which may be new, at a snapshot. It keeps its retention.
    pub(crate) fn move_branch(&self, name: &str, snapshot_id: i64) -> TableUpdate {
        let reference = moved(self.0.get(name), snapshot_id);
        TableUpdate::SetSnapshotRef { ref_name: name.to_owned(), reference }
    }
}

fn moved(branch: Option<&SnapshotReference>, snapshot_id: i64) -> SnapshotReference {
    let retention = branch.map(|branch| branch.retention.clone());
    SnapshotReference::new(
        snapshot_id,
        retention.unwrap_or(SnapshotRetention::branch(None, None, None)),
    )
}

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

    /// The snapshot that is read. A table that was never written has none.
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

    /// The snapshot `id`, its parent, and so on, as far as they have not expired.
    pub(crate) fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &SnapshotRef> {
        let find = |id: Option<i64>| self.metadata().snapshot_by_id(id?);
        std::iter::successors(find(id), move |snapshot| find(snapshot.parent_snapshot_id()))
            // Damaged metadata may have a cycle.
            .take(self.metadata().snapshots().len())
    }
}
