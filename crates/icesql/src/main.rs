//! The program `icesql`.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    icesql::run_shell(std::env::args_os()).into()
}
