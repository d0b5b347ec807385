//! Runs each file in `suites/` under every write mode and session, as `suite::mode::session`.

mod catalog;
mod engine;

use std::path::{Path, PathBuf};

use engine::{Engine, Session};
use sqllogictest::harness::{Arguments, Failed, Trial, run};
use sqllogictest::{Record, Runner, parse_file};

const MODES: [&str; 2] = ["copy-on-write", "merge-on-read"];

fn main() -> std::io::Result<()> {
    let suites = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("suites"))?;
    let mut suites: Vec<PathBuf> =
        suites.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    suites.sort();
    let (mut trials, mut arguments) = (Vec::new(), Arguments::from_args());
    // The suites share it.
    if catalog::remote().is_some() {
        arguments.test_threads = Some(1);
    }
    for suite in suites {
        for (mode, session) in MODES
            .into_iter()
            .flat_map(|mode| Session::all().iter().map(move |session| (mode, *session)))
        {
            let (name, suite) =
                (suite.file_stem().unwrap_or_default().display().to_string(), suite.clone());
            trials.push(Trial::test(format!("{name}::{mode}::{}", session.label()), move || {
                run_suite(suite, mode, session)
            }));
        }
    }
    run(&arguments, trials).exit()
}

fn run_suite(suite: PathBuf, mode: &'static str, session: Session) -> Result<(), Failed> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(16 << 20)
        .build()?;
    let warehouse = tempfile::tempdir()?;
    let engine = runtime.block_on(Engine::open(warehouse.path(), mode, session))?;
    let mut runner = Runner::new(|| async { Ok(engine.clone()) });
    runner.add_label(mode);
    catalog::remote().inspect(|_| runner.add_label("remote"));
    runner.add_label(session.label());
    runner.with_column_validator(|found, wanted| found.len() == wanted.len());
    let mut failures = Vec::new();
    for record in parse_file(suite)? {
        engine.expect_count(matches!(record, Record::Statement { .. }));
        if let Err(error) = runtime.block_on(runner.run_async(record)) {
            failures.push(error.display(false).to_string());
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}
