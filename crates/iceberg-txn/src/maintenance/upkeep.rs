//! Chooses the files to rewrite between the commits of a feed, so that no turn costs much.
//!
//! Small files are combined by size tiers: a file joins the smaller ones of its partition once they
//! add up to half of it. So a partition's files, and the times that a row is rewritten, grow only
//! with the logarithm of its size.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::compaction::{Compaction, deleted_share, size};
use crate::error::Result;
use crate::scan::plan::FileTask;
use crate::spec::filter::Filter;
use crate::spec::partition::Partition;
use crate::table::Table;

const TIER_RATIO: u64 = 2;
/// Of the files that are not below the first size, a turn takes up to the second.
const TINY_BYTES: u64 = 4 << 20;
const TURN_BYTES: u64 = 256 << 20;
/// A file is due once a share of its rows is deleted, which bounds the cost of reads. Each has its
/// own share in this range, or files with evenly spread keys would all become due together.
const DUE_SHARES: Range<f64> = 0.12..0.24;
/// A turn takes only this fraction of the table, and the files that cannot wait.
const TURN_FRACTION: u64 = 16;
const URGENT_SHARE: f64 = 0.3;

impl Compaction {
    /// Like [`plan`](Self::plan), for a compaction that runs every few commits.
    pub async fn plan_upkeep(&self, table: &Table) -> Result<Vec<Vec<FileTask>>> {
        let tasks = table.plan(&Filter::ALL).await?;
        let worn = worn_files(&tasks);
        let is_worn = |task: &FileTask| worn.contains(task.entry.path());
        let mut partitions: HashMap<&Partition, Vec<FileTask>> = HashMap::new();
        for task in tasks.iter().filter(|it| self.is_small(it) || is_worn(it)) {
            partitions.entry(task.partition()).or_default().push(task.clone());
        }
        let mut room = TURN_BYTES;
        let group = |mut files: Vec<FileTask>| {
            files.sort_by_key(size);
            let (mut taken, mut smaller, mut cost) = ((0, 0), 0, 0);
            files.retain(|file| {
                let bytes = if is_worn(file) || size(file) < TINY_BYTES { 0 } else { size(file) };
                cost += bytes;
                bytes == 0 || cost <= room
            });
            for (nth, file) in files.iter().enumerate() {
                if is_worn(file) || size(file) <= smaller * TIER_RATIO {
                    taken = (nth + 1, smaller + size(file));
                }
                smaller += size(file);
            }
            files.truncate(taken.0);
            room = room.saturating_sub(taken.1);
            files.sort_by_key(|it| it.entry.sequence);
            Some(files).filter(|it| !it.is_empty())
        };
        Ok(partitions.into_values().filter_map(group).collect())
    }
}

/// The paths of the files to rewrite in this turn because of their deleted rows.
fn worn_files(tasks: &[FileTask]) -> HashSet<&str> {
    let mut due = Vec::from_iter(tasks.iter().map(|it| (deleted_share(it), it)));
    due.retain(|(share, task)| *share >= due_share(task));
    due.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut room = TURN_BYTES.min(tasks.iter().map(size).sum::<u64>() / TURN_FRACTION);
    let mut worn = HashSet::new();
    for (share, task) in due {
        if worn.is_empty() || size(task) <= room || share >= URGENT_SHARE {
            worn.insert(task.entry.path());
            room = room.saturating_sub(size(task));
        }
    }
    worn
}

fn due_share(task: &FileTask) -> f64 {
    let fraction = f64::from(crc32fast::hash(task.entry.path().as_bytes())) / f64::from(u32::MAX);
    DUE_SHARES.start + fraction * (DUE_SHARES.end - DUE_SHARES.start)
}
