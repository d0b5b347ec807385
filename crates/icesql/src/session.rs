//! Builds the session that the command line asks for.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_iceberg_dml::StandardInput;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::args::Args;
use crate::{Result, catalogs};

pub(crate) async fn open(args: &Args) -> Result<SessionContext> {
    let (mut settings, mut of_catalogs) =
        (vec![("iceberg.dialect", args.dialect.as_str())], Vec::new());
    // No message shows a value, which may be a secret.
    for setting in &args.conf {
        let (key, value) = setting.split_once('=').ok_or("--conf takes KEY=VALUE")?;
        match key.strip_prefix("catalog.").and_then(|rest| rest.split_once('.')) {
            Some((name, key)) => of_catalogs.push([name, key, value]),
            None => settings.push((key, value)),
        }
    }

    let mut config = SessionConfig::new()
        .with_create_default_catalog_and_schema(false)
        .with_default_catalog_and_schema(&args.catalog, "default")
        .with_information_schema(true);
    // Read Parquet strings as plain arrays, since a write would have to convert view types.
    config.options_mut().execution.parquet.schema_force_view_types = false;
    // Collect spans, so that an error can point at its position in the statement.
    config.options_mut().sql_parser.collect_spans = true;
    // Without a script, standard input has the statements.
    if !args.scripts.is_empty() {
        config.set_extension(Arc::new(StandardInput::default()));
    }
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(limit) = args.memory_limit.or_else(default_memory_limit) {
        let top = NonZeroUsize::new(args.top_memory_consumers);
        runtime = runtime.with_memory_pool(match args.mem_pool_type.as_str() {
            "fair" => tracked(FairSpillPool::new(limit), top),
            _ => tracked(GreedyMemoryPool::new(limit), top),
        });
    }
    if let Some(limit) = args.disk_limit {
        runtime = runtime.with_max_temp_directory_size(limit as u64);
    }
    if let Some(rows) = args.batch_size {
        config = config.with_batch_size(rows.get());
    }
    let context =
        SessionContext::new_with_config_rt(config, runtime.build_arc()?).enable_url_table();
    catalogs::register(&context, args, &of_catalogs).await?;
    if let Some(url) = &args.ballista {
        connect(&context, url).await?;
    }
    for (key, value) in settings {
        context
            .state_ref()
            .write()
            .config_mut()
            .options_mut()
            .set(key, value)
            .map_err(|error| format!("cannot set {key}: {}", error.strip_backtrace()))?;
    }
    Ok(context)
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
