//! Counts each task's output once.
//!
//! When Ballista starts a stage over, it forgets that some of its tasks had finished, but not where
//! their output is. Whoever read that stage would get their rows twice.

use std::collections::HashSet;

use ballista_core::serde::protobuf::ballista_physical_plan_node::PhysicalPlanType;
use ballista_core::serde::protobuf::{BallistaPhysicalPlanNode, PartitionLocation};
use datafusion::common::{Result, internal_datafusion_err};
use prost::Message;

/// They are listed in the order in which tasks finished.
pub(crate) fn keep_latest(locations: &mut Vec<PartitionLocation>) {
    let mut seen = HashSet::new();
    locations.reverse();
    locations.retain(|it| seen.insert((it.map_partition_id, it.partition_id.clone())));
    locations.reverse();
}

/// Takes and returns one of Ballista's operators, encoded.
pub(crate) fn read_latest(operator: &[u8]) -> Result<Vec<u8>> {
    let node = BallistaPhysicalPlanNode::decode(operator);
    let mut node = node.map_err(|error| internal_datafusion_err!("no operator: {error}"))?;
    if let Some(PhysicalPlanType::ShuffleReader(reader)) = &mut node.physical_plan_type {
        reader.partition.iter_mut().for_each(|partition| keep_latest(&mut partition.location));
    }
    Ok(node.encode_to_vec())
}
