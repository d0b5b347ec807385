//! Ballista's executor, with the extension installed.

mod common;

use std::process::ExitCode;
use std::sync::Arc;

use ballista_executor::config::Config;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use common::Log;

fn main() -> ExitCode {
    let flags: Config = common::flags("icesql-executor");
    common::run(async {
        let mut config = ExecutorProcessConfig::try_from(flags)?;
        config.override_physical_codec = Some(iceberg_dml_ballista::physical_codec());
        let log = Log {
            level: &config.special_mod_log_level,
            shows_threads: config.print_thread_info,
            directory: config.log_dir.as_deref(),
            file_prefix: config.log_file_name_prefix(),
            rotation: config.log_rotation_policy,
        };
        log.start()?;
        Ok(start_executor_process(Arc::new(config)).await?)
    })
}
