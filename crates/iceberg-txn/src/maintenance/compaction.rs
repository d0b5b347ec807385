//! Chooses the data files to rewrite, by Spark's rules.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::options::Options;
use crate::error::{Error, Result};
use crate::format::manifest::referenced_file;
use crate::scan::plan::FileTask;
use crate::spec::filter::Filter;
use crate::spec::partition::Partition;
use crate::table::Table;
use crate::transaction::{Rewrite, dangling};
use crate::write::NewFile;

/// Plans a compaction of data files, like Spark's `rewrite_data_files`.
///
/// [`plan`](Self::plan) chooses groups of files. The caller writes each group's live rows to new
/// files, for example with [`DataWriter::append`](crate::DataWriter::append), and commits the
/// operation that [`rewrite`](Self::rewrite) returns. In format version 3, make the writer [with
/// lineage](crate::DataWriter::with_lineage), so that rows keep their ids.
#[derive(Clone, Debug)]
pub struct Compaction {
    target_bytes: u64,
    good_bytes: RangeInclusive<u64>,
    min_input_files: u64,
    max_group_bytes: u64,
    delete_files: u64,
    delete_ratio: f64,
    rewrite_all: bool,
    drops_dangling: bool,
    max_commits: Option<u64>,
}

impl Compaction {
    /// Parses the `options` of Spark's procedure, and refuses unknown ones.
    /// `remove-dangling-deletes` defaults to true.
    pub fn new(table: &Table, options: HashMap<String, String>) -> Result<Self> {
        let mut options = Options(options);
        let target = table.properties().positive("write.target-file-size-bytes", 512 << 20)?;
        let target_bytes = options.positive("target-file-size-bytes", target as u64)?;
        let min = options.take("min-file-size-bytes", (target_bytes as f64 * 0.75) as u64)?;
        let max = options.take("max-file-size-bytes", (target_bytes as f64 * 1.8).ceil() as u64)?;
        if min >= target_bytes || max <= target_bytes {
            return Err(Error::invalid(format!(
                "the target file size, {target_bytes}, must lie between {min} and {max}"
            )));
        }
        let max_commits = options.positive("partial-progress.max-commits", 10)?;
        let compaction = Self {
            target_bytes,
            good_bytes: min..=max,
            min_input_files: options.positive("min-input-files", 5)?,
            max_group_bytes: options.positive("max-file-group-size-bytes", 100 << 30)?,
            delete_files: options.take("delete-file-threshold", u64::MAX)?,
            delete_ratio: options.take("delete-ratio-threshold", 0.3)?,
            rewrite_all: options.take("rewrite-all", false)?,
            drops_dangling: options.take("remove-dangling-deletes", true)?,
            max_commits: options.take("partial-progress.enabled", false)?.then_some(max_commits),
        };
        if !(compaction.delete_ratio > 0.0 && compaction.delete_ratio <= 1.0) {
            return Err(Error::invalid("delete-ratio-threshold must be above 0 and at most 1"));
        }
        if !options.take("use-starting-sequence-number", true)? {
            return Err(Error::unsupported("turning off use-starting-sequence-number"));
        }
        let spec_id = table.metadata().default_partition_spec_id();
        if options.take("output-spec-id", spec_id)? != spec_id {
            return Err(Error::unsupported("an output-spec-id other than the current one"));
        }
        options.finish().map(|()| compaction)
    }

    /// Chooses the groups of files to rewrite together, largest first, among the files that
    /// `filter` may match.
    ///
    /// A group holds either files of one partition of the current spec, or files of earlier specs.
    pub async fn plan(&self, table: &Table, filter: &Filter) -> Result<Vec<Vec<FileTask>>> {
        let spec_id = table.metadata().default_partition_spec_id();
        let mut partitions: HashMap<Option<Partition>, Vec<FileTask>> = HashMap::new();
        for task in table.plan(filter).await? {
            if self.rewrite_all
                || !self.good_bytes.contains(&size(&task))
                || self.has_deletes(&task)
            {
                let partition = Some(task.partition().clone()).filter(|it| it.spec_id == spec_id);
                partitions.entry(partition).or_default().push(task);
            }
        }
        let fits = |filled, next| filled + next <= self.max_group_bytes;
        let groups = partitions.into_values().flat_map(|tasks| pack(tasks, fits));
        let mut groups = Vec::from_iter(groups.filter(|group| self.is_worthwhile(group)));
        groups.sort_by_cached_key(|group| std::cmp::Reverse(total(group)));
        Ok(groups)
    }

    /// Whether a file has enough delete files, or deleted rows, to be rewritten whatever its size.
    fn has_deletes(&self, task: &FileTask) -> bool {
        task.deletes().len() as u64 >= self.delete_files || deleted_share(task) >= self.delete_ratio
    }

    pub(super) fn is_small(&self, task: &FileTask) -> bool {
        size(task) < *self.good_bytes.start()
    }

    fn is_worthwhile(&self, group: &[FileTask]) -> bool {
        let (files, bytes) = (group.len() as u64, total(group));
        self.rewrite_all
            || (files > 1 && (files >= self.min_input_files || bytes > self.target_bytes))
            || bytes > *self.good_bytes.end()
            || group.iter().any(|task| self.has_deletes(task))
    }

    /// Splits a group of one partition into runs of files that can be rewritten in parallel.
    pub fn split(&self, group: Vec<FileTask>) -> Vec<Vec<FileTask>> {
        let bytes = self.file_size(&group) as u64;
        // End each run where its size comes closest to the output file size.
        pack(group, |filled, next| filled + next / 2 < bytes)
    }

    /// The output file size for rewriting `tasks`: the target size, raised if that avoids a tiny
    /// last file.
    pub fn file_size(&self, tasks: &[FileTask]) -> usize {
        let bytes = total(tasks);
        let count = (bytes.saturating_add(self.target_bytes / 2) / self.target_bytes).max(1);
        let even = bytes / count;
        even.saturating_add(even / 20).clamp(self.target_bytes, *self.good_bytes.end()) as usize
    }

    /// The most commits to spread the groups over, or `None` if partial progress is off.
    pub fn max_commits(&self) -> Option<usize> {
        self.max_commits.map(|count| count as usize)
    }

    /// Whether a commit that rewrites no file would still remove a delete file.
    pub async fn finds_dangling_deletes(&self, table: &Table) -> Result<bool> {
        Ok(self.drops_dangling && !dangling(table, &table.live_entries().await?).is_empty())
    }

    /// The operation that puts `added` in the place of `removed`.
    pub fn rewrite(&self, removed: Vec<FileTask>, added: Vec<NewFile>) -> Rewrite {
        let rewrite = Rewrite::new(removed, added);
        if self.drops_dangling { rewrite } else { rewrite.keeping_dangling_deletes() }
    }
}

/// The share of a file's rows that its own delete files remove.
pub(super) fn deleted_share(task: &FileTask) -> f64 {
    let own = task.deletes().filter(|file| referenced_file(file).is_some());
    own.map(|file| file.record_count()).sum::<u64>() as f64 / task.data().record_count() as f64
}

pub(super) fn size(task: &FileTask) -> u64 {
    task.data().file_size_in_bytes()
}

fn total(tasks: &[FileTask]) -> u64 {
    tasks.iter().map(size).sum()
}

/// Packs `tasks` into groups, in order. `fits` takes the bytes of the group so far and of the next
/// file.
fn pack(tasks: Vec<FileTask>, fits: impl Fn(u64, u64) -> bool) -> Vec<Vec<FileTask>> {
    let (mut groups, mut filled) = (Vec::<Vec<FileTask>>::new(), 0);
    for task in tasks {
        if groups.is_empty() || !fits(filled, size(&task)) {
            groups.push(Vec::new());
            filled = 0;
        }
        filled += size(&task);
        if let Some(group) = groups.last_mut() {
            group.push(task);
        }
    }
    groups
}
