//! The equality deletes of a blind upsert.

use datafusion::common::Result;
use iceberg_txn::Transaction;

use crate::error::External;

#[derive(Debug)]
pub(in crate::physical) struct DeletedKeys {
    pub(super) field_ids: Vec<i32>,
    /// The spec of the delete files.
    pub(super) spec_id: i32,
}

impl DeletedKeys {
    /// A delete keeps to its row's partition only if no older row of that key can be elsewhere.
    pub(in crate::physical) fn new(
        transaction: &mut Transaction,
        field_ids: &[i32],
    ) -> Result<Self> {
        let metadata = transaction.table().metadata();
        let spec = metadata.default_partition_spec();
        let is_scoped = metadata.partition_specs_iter().len() == 1
            && spec.fields().iter().all(|field| field_ids.contains(&field.source_id));
        let spec_id = match is_scoped {
            true => spec.spec_id(),
            false => transaction.unpartitioned().external()?.spec_id(),
        };
        Ok(Self { field_ids: field_ids.to_vec(), spec_id })
    }
}
