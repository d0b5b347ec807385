//! Ballista's scheduler, with the extension installed.

mod common;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{Config, SchedulerConfig};
use ballista_scheduler::scheduler_process::start_server;
use common::Log;

fn main() -> ExitCode {
    let flags: Config = common::flags("icesql-scheduler");
    common::run(async {
        let log = Log {
            level: &flags.log_level_setting,
            shows_threads: flags.print_thread_info,
            directory: flags.log_dir.as_deref(),
            file_prefix: format!("scheduler_{}_{}", flags.external_host, flags.bind_port),
            rotation: flags.log_rotation_policy,
        };
        log.start()?;
        let host = flags.bind_host.parse().map_err(|_| "--bind-host takes an IP address")?;
        let address = SocketAddr::new(host, flags.bind_port);
        let mut config = SchedulerConfig::try_from(flags)?;
        config.override_physical_codec = Some(iceberg_dml_ballista::physical_codec());
        let cluster = BallistaCluster::new_from_config(&config).await?;
        Ok(start_server(cluster, address, Arc::new(config)).await?)
    })
}
