//! A SQL shell that changes rows in Apache Iceberg tables.
//!
//! It is a library only so that the Python package can hold the shell, and open sessions as it does.

mod args;
mod catalogs;
mod commands;
mod complete;
mod editor;
mod print;
mod progress;
mod pyiceberg;
mod report;
mod requests;
mod script;
mod secrets;
mod session;
mod shell;
mod signals;
mod statement;
mod status;

use std::ffi::OsString;

use args::Args;
pub use args::parse_size;
use log::LevelFilter;
pub use report::describe;
use requests::Profiling;
pub use session::Setup;
use shell::Shell;
use tokio::runtime::{Builder, Runtime};

/// Planning recurses over expressions, which generated SQL makes deep.
const STACK_BYTES: usize = 64 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = BoxError> = std::result::Result<T, E>;

/// Runs the shell with a command line, and returns its exit status.
pub fn run_shell(command_line: impl Iterator<Item = OsString>) -> u8 {
    let args = Args::from_command_line(command_line);
    if log::set_logger(&report::Warnings).is_ok() {
        let has_requests = args.object_store_profiling != Profiling::Disabled;
        log::set_max_level(if has_requests { LevelFilter::Trace } else { LevelFilter::Warn });
    }
    match run(args) {
        Ok(()) => 0,
        Err(error) => {
            report::report(error.as_ref());
            status::exit_status(error.as_ref())
        }
    }
}

/// Starts the threads that plan and run statements.
pub fn new_runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        // Idle threads take turns, so with Tokio's ten seconds a stream of statements would keep
        // hundreds alive, each with megabytes of heap.
        .thread_keep_alive(std::time::Duration::from_millis(10))
        .on_thread_start(datafusion_iceberg_dml::allow_scans_to_block)
        .build()
}

fn run(args: Args) -> Result<()> {
    if let Some(directory) = &args.data_path {
        std::env::set_current_dir(directory)
            .map_err(|error| format!("cannot go to {}: {error}", directory.display()))?;
    }
    let workers = new_runtime()?;
    // The shell has its own runtime, so that it handles signals however busy the workers are.
    let front = Builder::new_current_thread().enable_all().build()?;
    let mut disk = None;
    let result = front.block_on(async {
        let mut shell = Shell::open(&args, workers.handle().clone()).await?;
        let result = shell.run(&args).await;
        disk = Some(shell.disk_manager());
        result
    });
    // Planning, or a read of standard input, may still be going on, and cannot be cancelled.
    workers.shutdown_timeout(std::time::Duration::from_millis(200));
    front.shutdown_background();
    // A cancelled task may still be running too, and will never drop its spill files. These paths
    // are the directories that DataFusion created, not the user's temporary directories.
    for directory in disk.iter().flat_map(|disk| disk.temp_dir_paths()) {
        let _ = std::fs::remove_dir_all(directory);
    }
    result
}
