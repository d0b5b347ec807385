//! The table properties that choose how a write runs.

use datafusion::common::{Result, plan_err};
use iceberg_txn::{Isolation, Table};

use super::write::Mode;
use crate::logical::Command;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "cluster", derive(serde::Deserialize, serde::Serialize))]
pub(super) struct Settings {
    pub(super) mode: Mode,
    /// Whether workers pool a partition's new rows, rather than each writing its own.
    pub(super) gathers_partitions: bool,
    /// Whether a worker may have files of several partitions open.
    pub(super) fanout: bool,
}

impl Settings {
    /// No command means a write that only inserts.
    pub(super) fn new(table: &Table, command: Option<Command>) -> Result<Self> {
        let prefix = command.map_or("write".into(), |command| format!("write.{}", command.name()));
        let modes = [("copy-on-write", Mode::CopyOnWrite), ("merge-on-read", Mode::MergeOnRead)];
        let distributions = [("hash", true), ("range", true), ("none", false)];
        let distributes = choice(table, &format!("{prefix}.distribution-mode"), &distributions)?;
        let mode = match command {
            Some(_) => choice(table, &format!("{prefix}.mode"), &modes)?,
            None => Mode::Insert,
        };
        Ok(Self {
            mode,
            gathers_partitions: distributes
                || table.metadata().default_partition_spec().is_unpartitioned(),
            fanout: choice(
                table,
                "write.spark.fanout.enabled",
                &[("true", true), ("false", false)],
            )?,
        })
    }
}

/// What the table asks of a `statement`, if anything.
pub(super) fn isolation(table: &Table, statement: &str) -> Result<Option<Isolation>> {
    let key = format!("write.{statement}.isolation-level");
    let levels = [("serializable", Isolation::Serializable), ("snapshot", Isolation::Snapshot)];
    table.metadata().properties().get(&key).map(|_| choice(table, &key, &levels)).transpose()
}

/// Refuses a new table whose properties would fail its first write.
pub(crate) fn check_settings(table: &Table) -> Result<()> {
    for statement in ["merge", "update", "delete", "insert", "overwrite"] {
        isolation(table, statement)?;
    }
    [None, Some(Command::Merge), Some(Command::Update), Some(Command::Delete)]
        .into_iter()
        .try_for_each(|command| Settings::new(table, command).map(drop))
}

/// The first choice is the default.
fn choice<T: Copy>(table: &Table, key: &str, choices: &[(&str, T)]) -> Result<T> {
    let value = table.metadata().properties().get(key).map_or(choices[0].0, |value| value.trim());
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
        Some((_, chosen)) => Ok(*chosen),
        None => {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            plan_err!(
                "invalid value '{value}' for table property {key}: use {}",
                names.join(" or ")
            )
        }
    }
}
