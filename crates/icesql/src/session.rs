//! Builds the session that the command line, or the Python package, asks for.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::iceberg_txn::Catalog;
use datafusion_iceberg_dml::{IcebergSession, StandardInput};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::args::Args;
use crate::{Result, catalogs};

/// How to open a session. The shell's flags of the same names say more.
#[derive(Default)]
pub struct Setup {
    /// The current catalog.
    pub catalog: String,
    /// That catalog itself. If it is given, no other is opened.
    pub own_catalog: Option<Arc<dyn Catalog>>,
    /// The directory of the catalog `local`.
    pub warehouse: Option<String>,
    /// Keys and values: `datafusion.*`, `iceberg.*` or `catalog.NAME.*`.
    pub settings: Vec<(String, String)>,
    /// The size of the memory pool, or else half of the machine's memory.
    pub memory_limit: Option<usize>,
    /// Whether operators get equal shares of the pool.
    pub has_fair_pool: bool,
    /// How many of the largest consumers an error about memory lists.
    pub top_memory_consumers: usize,
    /// The most bytes in spill files.
    pub disk_limit: Option<usize>,
    /// Whether a statement may read standard input as a file.
    pub has_standard_input: bool,
}

pub(crate) async fn open(args: &Args) -> Result<SessionContext> {
    let mut settings = vec![("iceberg.dialect".into(), args.dialect.clone())];
    let size = args.batch_size.map(|it| ("datafusion.execution.batch_size".into(), it.to_string()));
    settings.extend(size);
    // No message shows a value, which may be a secret.
    for setting in &args.conf {
        let (key, value) = setting.split_once('=').ok_or("--conf takes KEY=VALUE")?;
        settings.push((key.into(), value.into()));
    }
    let setup = Setup {
        catalog: args.catalog.clone(),
        own_catalog: None,
        warehouse: args.warehouse.clone(),
        settings,
        memory_limit: args.memory_limit,
        has_fair_pool: args.mem_pool_type == "fair",
        top_memory_consumers: args.top_memory_consumers,
        disk_limit: args.disk_limit,
        // Without a script, standard input has the statements.
        has_standard_input: !args.scripts.is_empty(),
    };
    let context = setup.with_catalogs().await?;
    if let Some(url) = &args.ballista {
        connect(&context, url).await?;
    }
    setup.apply_settings(&context).map(|()| context)
}

impl Setup {
    /// Opens the session and its catalogs.
    pub async fn open(self) -> Result<SessionContext> {
        let context = self.with_catalogs().await?;
        self.apply_settings(&context).map(|()| context)
    }

    async fn with_catalogs(&self) -> Result<SessionContext> {
        let mut config = SessionConfig::new()
            .with_create_default_catalog_and_schema(false)
            .with_default_catalog_and_schema(&self.catalog, "default")
            .with_information_schema(true);
        // Read Parquet strings as plain arrays, since a write would have to convert view types.
        config.options_mut().execution.parquet.schema_force_view_types = false;
        // Collect spans, so that an error can point at its position in the statement.
        config.options_mut().sql_parser.collect_spans = true;
        if self.has_standard_input {
            config.set_extension(Arc::new(StandardInput::default()));
        }
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(limit) = self.memory_limit.or_else(default_memory_limit) {
            let top = NonZeroUsize::new(self.top_memory_consumers);
            runtime = runtime.with_memory_pool(if self.has_fair_pool {
                tracked(FairSpillPool::new(limit), top)
            } else {
                tracked(GreedyMemoryPool::new(limit), top)
            });
        }
        if let Some(limit) = self.disk_limit {
            runtime = runtime.with_max_temp_directory_size(limit as u64);
        }
        let context =
            SessionContext::new_with_config_rt(config, runtime.build_arc()?).enable_url_table();
        if let Some(catalog) = &self.own_catalog {
            context.register_iceberg(&self.catalog, Arc::clone(catalog)).await?;
            return Ok(context);
        }
        let of_catalogs = self.settings.iter().filter_map(|(key, value)| {
            catalog_property(key).map(|(name, key)| [name, key, value.as_str()])
        });
        catalogs::register(&context, self, &Vec::from_iter(of_catalogs)).await.map(|()| context)
    }

    fn apply_settings(&self, context: &SessionContext) -> Result<()> {
        for (key, value) in self.settings.iter().filter(|(key, _)| catalog_property(key).is_none())
        {
            context
                .state_ref()
                .write()
                .config_mut()
                .options_mut()
                .set(key, value)
                .map_err(|error| format!("cannot set {key}: {}", error.strip_backtrace()))?;
        }
        Ok(())
    }
}

/// Splits `catalog.NAME.KEY`.
fn catalog_property(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("catalog.")?.split_once('.')
}

/// Makes an error of `pool` list its `top` consumers.
fn tracked(pool: impl MemoryPool + 'static, top: Option<NonZeroUsize>) -> Arc<dyn MemoryPool> {
    match top {
        Some(top) => Arc::new(TrackConsumersPool::new(pool, top)),
        None => Arc::new(pool),
    }
}

/// Half of the machine's or container's memory, because the pool does not track every allocation.
fn default_memory_limit() -> Option<usize> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let machine = Some(system.total_memory()).filter(|bytes| *bytes > 0)?;
    usize::try_from(machine.min(cgroup_memory(&mut system).unwrap_or(machine)) / 2).ok()
}

/// The memory limit of the process's own cgroup, or else of the root. A systemd unit or a batch job
/// has its limit on its own cgroup.
fn cgroup_memory(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    let own = system.process(pid).and_then(|process| process.cgroup_limits());
    Some(own.or_else(|| system.cgroup_limits())?.total_memory)
}

#[cfg(feature = "ballista")]
async fn connect(context: &SessionContext, url: &str) -> Result<()> {
    Ok(iceberg_dml_ballista::connect(context, url).await?)
}

#[cfg(not(feature = "ballista"))]
async fn connect(_: &SessionContext, _: &str) -> Result<()> {
    Err("--ballista needs a build with the cargo feature `ballista`".into())
}

/// The session's settings, which any `SET` may have changed.
pub(crate) fn options(context: &SessionContext) -> Arc<ConfigOptions> {
    Arc::clone(context.state_ref().read().config_options())
}
