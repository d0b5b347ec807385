//! A SQL shell that changes rows in Apache Iceberg tables.

mod args;
mod print;
mod session;
mod shell;
mod signals;
mod split;

use std::process::ExitCode;

use args::Args;
use shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Planning recurses over expressions, which generated SQL makes deep.
const STACK_BYTES: usize = 64 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = BoxError> = std::result::Result<T, E>;

fn main() -> ExitCode {
    match run(Args::from_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            shell::report(error.as_ref());
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    let work = runtime.spawn(async move { Shell::open(&args).await?.run(&args.scripts).await });
    let result = runtime.block_on(work)?;
    // A read of standard input may still be waiting, and cannot be cancelled.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    result
}
