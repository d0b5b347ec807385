//! The `iceberg.*` settings.

use std::any::Any;
use std::collections::BTreeMap;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_datafusion_err, config_err};
use iceberg_txn::Operation;

use crate::error::near;
use crate::source::text::Casts;

const SNAPSHOT_PROPERTY: &str = "snapshot-property.";

/// Whose SQL a session reads: the `iceberg.dialect` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SqlDialect {
    DataFusion,
    Spark,
}

impl SqlDialect {
    /// Which casts a plan has before it is analyzed.
    pub(crate) fn casts(self) -> Casts {
        match self {
            Self::Spark => Casts::AlsoCoercions,
            Self::DataFusion => Casts::OnlyStated,
        }
    }

    pub(crate) fn of(config: &ConfigOptions) -> Self {
        IcebergOptions::of(config).dialect
    }

    fn name(self) -> &'static str {
        ["datafusion", "spark"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct IcebergOptions {
    dialect: SqlDialect,
    pub(crate) buffer_size: usize,
    pub(crate) task_size: u64,
    pub(crate) sample_size: u64,
    pub(crate) max_reruns: u32,
    pub(crate) rerun_timeout_ms: u64,
    pub(crate) overwrites_dynamically: bool,
    commit_time: Option<String>,
    pub(crate) application_id: Option<String>,
    pub(crate) batch_id: Option<u64>,
    pub(crate) has_batch_steps: bool,
    pub(crate) snapshot_properties: BTreeMap<String, String>,
}

static DEFAULTS: IcebergOptions = IcebergOptions {
    dialect: SqlDialect::DataFusion,
    buffer_size: 4 << 30,
    task_size: 64 << 20,
    sample_size: 4 << 20,
    max_reruns: 100,
    rerun_timeout_ms: 1_800_000,
    overwrites_dynamically: false,
    commit_time: None,
    application_id: None,
    batch_id: None,
    has_batch_steps: true,
    snapshot_properties: BTreeMap::new(),
};

impl IcebergOptions {
    pub(crate) fn of(config: &ConfigOptions) -> &Self {
        config.extensions.get().unwrap_or(&DEFAULTS)
    }

    pub(crate) fn with_summary(&self, operation: Operation) -> Operation {
        let properties = self.snapshot_properties.iter();
        properties.fold(operation, |operation, (key, value)| operation.with_summary(key, value))
    }
}

/// The session's time zone, in which a time without an offset is read.
pub(crate) fn time_zone(config: &ConfigOptions) -> &str {
    config.execution.time_zone.as_deref().unwrap_or("+00:00")
}

/// The `iceberg.commit_time` setting, in milliseconds since the epoch.
pub(crate) fn commit_time(config: &ConfigOptions) -> Result<Option<i64>> {
    let text = IcebergOptions::of(config).commit_time.as_deref();
    text.map(|text| millis(text, time_zone(config))).transpose()
}

fn millis(text: &str, zone: &str) -> Result<i64> {
    Ok(string_to_datetime(&zone.parse::<Tz>()?, text)?.timestamp_millis())
}

impl ConfigExtension for IcebergOptions {
    const PREFIX: &'static str = "iceberg";
}

impl ExtensionOptions for IcebergOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    /// An empty value restores the default.
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid = || config_datafusion_err!("invalid value '{value}' for iceberg.{key}");
        let given = Some(value).filter(|value| !value.is_empty());
        match (key, key.strip_prefix(SNAPSHOT_PROPERTY)) {
            ("dialect", _) => {
                let mut known = [SqlDialect::DataFusion, SqlDialect::Spark].into_iter();
                let named = |name: &str| known.find(|it| it.name().eq_ignore_ascii_case(name));
                self.dialect = given.map_or(Some(DEFAULTS.dialect), named).ok_or_else(invalid)?;
            }
            ("buffer_size", _) => {
                let size = given.map_or(Ok(DEFAULTS.buffer_size), str::parse);
                self.buffer_size = size.map_err(|_| invalid())?;
            }
            ("task_size", _) => {
                let size = given.map_or(Ok(DEFAULTS.task_size), str::parse);
                self.task_size = size.ok().filter(|size| *size > 0).ok_or_else(invalid)?;
            }
            ("sample_size", _) => {
                let size = given.map_or(Ok(DEFAULTS.sample_size), str::parse);
                self.sample_size = size.map_err(|_| invalid())?;
            }
            ("max_reruns", _) => {
                let count = given.map_or(Ok(DEFAULTS.max_reruns), str::parse);
                self.max_reruns = count.map_err(|_| invalid())?;
            }
            ("rerun_timeout_ms", _) => {
                let millis = given.map_or(Ok(DEFAULTS.rerun_timeout_ms), str::parse);
                self.rerun_timeout_ms = millis.map_err(|_| invalid())?;
            }
            ("partition_overwrite_mode", _) => {
                self.overwrites_dynamically = match value.to_lowercase().as_str() {
                    "dynamic" => true,
                    "static" | "" => false,
                    _ => return Err(invalid()),
                }
            }
            ("commit_time", _) => {
                given.map(|text| millis(text, "+00:00")).transpose().map_err(|_| invalid())?;
                self.commit_time = given.map(Into::into);
            }
            ("application_id", _) => self.application_id = given.map(Into::into),
            ("batch_id", _) => {
                self.batch_id = given.map(str::parse).transpose().map_err(|_| invalid())?;
            }
            ("batch_steps", _) => {
                let has_steps = given.map_or(Ok(true), |it| it.to_lowercase().parse());
                self.has_batch_steps = has_steps.map_err(|_| invalid())?;
            }
            (_, Some(name)) if given.is_none() => drop(self.snapshot_properties.remove(name)),
            (_, Some(name)) => drop(self.snapshot_properties.insert(name.into(), value.into())),
            _ => {
                let entries = self.entries();
                let known = entries.iter().filter_map(|it| it.key.strip_prefix("iceberg."));
                return config_err!("there is no setting iceberg.{key}{}", near(key, known));
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key: &str, value, description| ConfigEntry {
            key: format!("iceberg.{key}"),
            value,
            description,
        };
        let mode = if self.overwrites_dynamically { "dynamic" } else { "static" };
        let mut entries = vec![
            entry(
                "dialect",
                Some(self.dialect.name().into()),
                "Whose SQL it is: spark or datafusion",
            ),
            entry(
                "buffer_size",
                Some(self.buffer_size.to_string()),
                "The most bytes that one write holds before it spills, if the pool allows more",
            ),
            entry(
                "task_size",
                Some(self.task_size.to_string()),
                "On a cluster, the bytes of input that are worth one more task of a write",
            ),
            entry(
                "sample_size",
                Some(self.sample_size.to_string()),
                "The bytes of CSV or JSON from which columns are inferred, or 0 for all",
            ),
            entry(
                "max_reruns",
                Some(self.max_reruns.to_string()),
                "How often a statement runs again after conflicts with other writers",
            ),
            entry(
                "rerun_timeout_ms",
                Some(self.rerun_timeout_ms.to_string()),
                "How long after its start a statement may still run again",
            ),
            entry(
                "partition_overwrite_mode",
                Some(mode.into()),
                "If dynamic, INSERT OVERWRITE replaces only the partitions that it writes to",
            ),
            entry("commit_time", self.commit_time.clone(), "A past time to give commits"),
            entry("application_id", self.application_id.clone(), "Whose batch batch_id is"),
            entry(
                "batch_id",
                self.batch_id.map(|id| id.to_string()),
                "A write is skipped if its table has this batch already",
            ),
            entry(
                "batch_steps",
                Some(self.has_batch_steps.to_string()),
                "Whether a batch may commit to one table several times",
            ),
        ];
        entries.extend(self.snapshot_properties.iter().map(|(name, value)| {
            let key = format!("{SNAPSHOT_PROPERTY}{name}");
            entry(&key, Some(value.clone()), "An entry for the summaries of new snapshots")
        }));
        entries
    }
}
