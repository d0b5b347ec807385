//! Merge-on-read: a changed file stays, and gets a position delete file or a deletion vector.
//!
//! If no live row would remain, the data file is removed instead.

use datafusion::common::Result;
use iceberg_txn::{FileTask, write_position_deletes};

use super::worker::Worker;
use crate::error::External;

impl Worker {
    pub(super) fn write_deletes(&mut self, file: u32, task: &FileTask) -> Result<()> {
        let job = &self.shared.job;
        let deleted = self.shared.changes.take_deleted(file);
        let rows = task.data().record_count();
        let may_be_empty = deleted.len()
            + task.deletes().map(|earlier| earlier.record_count()).sum::<u64>()
            >= rows;
        if may_be_empty && job.target.scan.deleted(task)?.union_len(&deleted) == rows {
            self.written.removed.push(task.data().file_path().to_owned());
        } else {
            let task = job.target.with_replaced_deletes(task)?;
            self.written
                .files
                .push(write_position_deletes(&job.staging, &task, &deleted).external()?);
        }
        Ok(())
    }
}
