//! Gives each data file one position delete file, or one deletion vector.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::iter::{IntoParallelIterator, ParallelIterator};
use roaring::RoaringBitmap;

use super::options::Options;
use crate::error::Result;
use crate::format::manifest::{Entry, is_deletion_vector, referenced_file};
use crate::scan::plan::FileTask;
use crate::scan::read::deleted_by_position;
use crate::spec::filter::Filter;
use crate::spec::partition::Partition;
use crate::transaction::{Rewrite, dangling};
use crate::write::Staging;
use crate::write::{NewFile, write_position_deletes};

/// Merges position deletes into one delete file or deletion vector per data file, like Spark's
/// `rewrite_position_delete_files`.
#[derive(Clone, Debug)]
pub struct DeleteCompaction {
    min_input_files: u64,
    rewrite_all: bool,
}

impl DeleteCompaction {
    /// Parses the `options` of Spark's procedure. Those for file sizes and partial progress are
    /// accepted and have no effect.
    pub fn new(options: HashMap<String, String>) -> Result<Self> {
        let mut options = Options(options);
        let min_input_files = options.positive("min-input-files", 5)?;
        let rewrite_all = options.take("rewrite-all", false)?;
        // These options do not apply: each data file gets one delete file of any size, and there is
        // one commit.
        for size in ["target-file", "min-file", "max-file", "max-file-group"] {
            options.take(&format!("{size}-size-bytes"), 0u64)?;
        }
        options.take("partial-progress.enabled", false)?;
        options.positive("partial-progress.max-commits", 1)?;
        options.finish().map(|()| Self { min_input_files, rewrite_all })
    }

    /// Writes the new delete files for the partitions that `filter` may match, and returns the
    /// operation that commits them. `None` if there is nothing to rewrite or remove.
    pub async fn write(&self, staging: &Staging, filter: &Filter) -> Result<Option<Rewrite>> {
        let table = &staging.table;
        let wanted: HashSet<Partition> =
            table.plan(filter).await?.iter().map(|task| task.partition().clone()).collect();
        // A delete file may apply to any data file of its partition, so take them all, not only
        // those that match the filter.
        let mut partitions: HashMap<Partition, Vec<FileTask>> = HashMap::new();
        for task in table.plan(&Filter::ALL).await? {
            if wanted.contains(task.partition()) && by_position(&task).next().is_some() {
                partitions.entry(task.partition().clone()).or_default().push(task);
            }
        }
        let (mut tasks, mut folded) = (Vec::new(), Vec::new());
        for mut group in partitions.into_values() {
            let files: HashSet<_> =
                group.iter().flat_map(by_position).map(|it| it.identity()).collect();
            let is_due =
                self.rewrite_all || table.is_v3() || files.len() as u64 >= self.min_input_files;
            group.retain(|task| is_due && self.gains(task, table.is_v3()));
            folded.extend(group.iter().flat_map(by_position).cloned());
            tasks.extend(group);
        }
        if tasks.is_empty() && dangling(table, &table.live_entries().await?).is_empty() {
            return Ok(None);
        }
        let staging = staging.clone();
        let write = move || {
            let written =
                tasks.into_par_iter().filter_map(|task| write(&staging, task).transpose());
            crate::process::thread_pool()?.install(|| written.collect::<Result<Vec<_>>>())
        };
        Ok(Some(Rewrite::deletes(tokio::task::spawn_blocking(write).await??, folded)))
    }

    /// Whether rewriting the position deletes of `task` would improve them.
    fn gains(&self, task: &FileTask, is_v3: bool) -> bool {
        match Vec::from_iter(by_position(task))[..] {
            [only] if is_v3 => !is_deletion_vector(&only.file),
            [only] => self.rewrite_all || referenced_file(&only.file).is_none(),
            _ => true,
        }
    }
}

fn by_position(task: &FileTask) -> impl Iterator<Item = &Arc<Entry>> {
    task.deletes.iter().filter(|entry| !entry.is_equality())
}

fn write(staging: &Staging, task: FileTask) -> Result<Option<(FileTask, NewFile)>> {
    if deleted_by_position(&staging.table, &task)?.is_empty() {
        return Ok(None);
    }
    let file = write_position_deletes(staging, &task, &RoaringBitmap::new())?;
    Ok(Some((task, file)))
}
