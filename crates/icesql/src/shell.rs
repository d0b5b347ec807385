//! Runs statements from scripts, a pipe or a terminal.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::DiskManager;
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::{IcebergSession, ScriptSplitter, ScriptStatement, SessionStatus};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::args::{Args, Script};
use crate::commands::{Command, HELP};
use crate::complete::Names;
use crate::editor::Editor;
use crate::print::{Format, Style, print};
use crate::progress::Progress;
use crate::report::{Failure, report};
use crate::requests::{self, Profiling};
use crate::script::Lines;
use crate::signals::{Signals, Stopped};
use crate::status::Late;
use crate::{BoxError, Result, session, statement};

/// How long to wait for a cancelled statement to stop. One that takes longer is still being
/// planned, so it has no files to remove.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

pub(crate) struct Shell {
    workers: Handle,
    context: SessionContext,
    signals: Signals,
    style: Style,
    parameters: Vec<(String, String)>,
    profiling: Profiling,
    quiet: bool,
    shows_times: bool,
}

impl Shell {
    pub(crate) async fn open(args: &Args, workers: Handle) -> Result<Self> {
        let format = match (args.format, io::stdout().is_terminal()) {
            (Format::Automatic, true) => Format::Table,
            (Format::Arrow, true) => return Err("--format arrow is binary: redirect it".into()),
            (other, _) => other,
        };
        let parameters = args.parameters()?;
        Ok(Self {
            workers,
            context: session::open(args).await?,
            signals: Signals::listen()?,
            style: Style { format, max_rows: args.maxrows, is_expanded: false },
            parameters,
            profiling: args.object_store_profiling,
            quiet: args.quiet,
            shows_times: !args.quiet,
        })
    }

    /// With no scripts, reads standard input. Except at a terminal, the first error ends the run.
    pub(crate) async fn run(&mut self, args: &Args) -> Result<()> {
        let result = self.run_all(args).await;
        let status = self.context.iceberg_status().await;
        if status.in_transaction {
            self.context.iceberg_sql("ROLLBACK").await?;
        }
        self.context.iceberg_wait().await;
        match result {
            Ok(()) if status.has_uncommitted_writes => {
                Err("the input ended without COMMIT, so the transaction was rolled back".into())
            }
            other => other,
        }
    }

    pub(crate) fn disk_manager(&self) -> Arc<DiskManager> {
        Arc::clone(&self.context.runtime_env().disk_manager)
    }

    async fn run_all(&mut self, args: &Args) -> Result<()> {
        let is_interactive = args.scripts.is_empty() && io::stdin().is_terminal();
        let usual = std::env::home_dir().map(|it| it.join(".icesqlrc"));
        let usual = Vec::from_iter(usual.filter(|it| is_interactive && it.exists()));
        let first = Vec::from_iter(args.rc.clone().unwrap_or(usual).into_iter().map(Script::File));
        // All are read first, so that a wrong path stops the run before it changes anything.
        for lines in first.iter().chain(&args.scripts).map(Lines::of).collect::<Result<Vec<_>>>()? {
            if self.run_lines(lines, false).await?.is_break() {
                return Ok(());
            }
        }
        if is_interactive {
            self.run_interactive(args.color).await?;
        } else if args.scripts.is_empty() {
            let _ = self.run_lines(Lines::of_input(), true).await?;
        }
        Ok(())
    }

    async fn run_interactive(&mut self, has_color: bool) -> Result<()> {
        let names = Names { context: self.context.clone(), workers: self.workers.clone() };
        let editor = Editor::open(names, has_color)?;
        if !self.quiet {
            writeln!(io::stderr(), r"icesql {}. Type \? for help.", env!("CARGO_PKG_VERSION"))?;
        }
        loop {
            let prompt =
                if self.context.iceberg_status().await.in_transaction { "*> " } else { "> " };
            let Some(text) = self.signals.unless_stopped(editor.read(prompt)).await? else {
                return Ok(());
            };
            match self.run_lines(Lines::of(&Script::Text(text))?, false).await {
                Ok(ControlFlow::Continue(())) => {}
                Err(error) if !self.signals.is_terminated => report(error.as_ref()),
                other => return other.map(drop),
            }
        }
    }

    /// Runs `lines` until the first error. Returns `Break` if one of them is a quit command.
    async fn run_lines(&mut self, mut lines: Lines, may_block: bool) -> Result<ControlFlow<()>> {
        let (mut splitter, origin) = (ScriptSplitter::default(), lines.origin.clone());
        loop {
            let line;
            (line, lines) = if may_block {
                let read = tokio::task::spawn_blocking(move || (lines.next(), lines));
                self.signals.unless_stopped(async { Ok(read.await?) }).await?
            } else {
                (lines.next(), lines)
            };
            let Some(line) = line? else { break };
            splitter.set_options(session::options(&self.context));
            // Concatenated scripts may each start with a byte order mark.
            let between = Some(line.trim_start_matches('\u{feff}')).filter(|_| splitter.is_empty());
            let statements = match between.and_then(Command::parse) {
                Some(command) => match self.run_command(command?).await? {
                    ControlFlow::Break(()) => return Ok(ControlFlow::Break(())),
                    ControlFlow::Continue(()) => splitter.push("\n"),
                },
                None => splitter.push(between.unwrap_or(&line)),
            };
            for statement in statements {
                self.run_statement(statement, &origin).await?;
            }
        }
        if let Some(statement) = splitter.finish() {
            self.run_statement(statement, &origin).await?;
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn run_command(&mut self, command: Command) -> Result<ControlFlow<()>> {
        match command {
            Command::Sql(sql) => self.execute(&sql).await?,
            Command::Timing(state) => self.shows_times = state.unwrap_or(!self.shows_times),
            Command::Expanded(state) => {
                self.style.is_expanded = state.unwrap_or(!self.style.is_expanded);
            }
            Command::Help => writeln!(io::stdout(), "{HELP}")?,
            Command::Quit => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn run_statement(
        &mut self,
        statement: ScriptStatement,
        origin: &Option<String>,
    ) -> Result<()> {
        let result = self.execute(&statement.text).await;
        result.map_err(|cause| Failure { cause, statement, origin: origin.clone() }.into())
    }

    async fn execute(&mut self, statement: &str) -> Result<()> {
        let before = self.context.iceberg_status().await;
        let result = self.execute_and_print(statement, before).await;
        // If only printing failed, say that the write committed, or the user would run it again.
        match result {
            Err(error)
                if error.is::<io::Error>()
                    && self.context.iceberg_status().await.commits > before.commits =>
            {
                let message = "the statement has committed, but its result cannot be printed";
                Err(Late::Committed(format!("{message}: {error}")).into())
            }
            other => other,
        }
    }

    async fn execute_and_print(&mut self, statement: &str, before: SessionStatus) -> Result<()> {
        let started = Instant::now();
        let (context, sql) = (self.context.clone(), statement.to_owned());
        let (style, parameters, mut task) = (self.style, self.parameters.clone(), None);
        let progress = Progress::new(!self.quiet);
        let shown = progress.clone();
        let work = async move {
            let batches = statement::start(&context, &sql, &parameters).await?;
            shown.end();
            print(batches, style, &mut io::stdout()).await
        };
        let rows = self.signals.unless_stopped(async {
            tokio::select! {
                rows = task.insert(self.workers.spawn(work)) => rows?,
                never = progress.follow(&self.context, before) => match never {},
            }
        });
        let rows = rows.await;
        progress.end();
        let rows = match (rows, task) {
            (Err(stop), Some(task)) if stop.is::<Stopped>() => {
                return Err(self.cancel(task, stop, before).await);
            }
            (other, _) => other?,
        };
        // Other formats are read by programs, which would mistake these notes for rows.
        let notes: &mut dyn Write =
            if style.format == Format::Table { &mut io::stdout() } else { &mut io::stderr() };
        if !self.quiet {
            let cut = if style.format == Format::Table && rows > style.max_rows {
                format!("(First {} displayed. Use --maxrows to adjust)", style.max_rows)
            } else {
                String::new()
            };
            writeln!(notes, "{rows} row(s) fetched. {cut}")?;
        }
        requests::report(self.profiling, notes)?;
        if self.shows_times {
            writeln!(notes, "Elapsed {:.3} seconds.\n", started.elapsed().as_secs_f64())?;
        }
        Ok(())
    }

    /// Cancels `task`, and returns an error that says whether it committed. A commit that has begun
    /// runs to completion, and the user must not assume that it was undone.
    async fn cancel(
        &mut self,
        task: JoinHandle<Result<usize>>,
        stop: BoxError,
        before: SessionStatus,
    ) -> BoxError {
        task.abort();
        let has_finished = matches!(tokio::time::timeout(TIME_TO_STOP, task).await, Ok(Ok(Ok(_))));
        let settled = self.signals.unless_stopped(self.context.iceberg_wait().map(Ok)).await;
        let now = self.context.iceberg_status().await;
        if settled.is_err() || now.unknown_commits > before.unknown_commits {
            Late::Unknown(format!("{stop} during a commit, which may or may not have happened"))
                .into()
        } else if now.commits > before.commits {
            Late::Committed(format!("{stop} too late: the statement has committed")).into()
        } else if has_finished {
            Late::Stopped(format!("{stop} after the statement had finished"), stop).into()
        } else {
            stop
        }
    }
}
