//! Runs statements from scripts, a pipe or a terminal.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use datafusion::common::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::{IcebergSession, SessionStatus};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::args::{Args, Script};
use crate::print::{Format, print};
use crate::signals::{Signals, Stopped};
use crate::split::Splitter;
use crate::{BoxError, Result, session};

/// A statement that takes longer to stop is still being planned, so has no files.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

pub(crate) struct Shell {
    workers: Handle,
    context: SessionContext,
    signals: Signals,
    format: Format,
    max_rows: usize,
    quiet: bool,
}

impl Shell {
    pub(crate) async fn open(args: &Args, workers: Handle) -> Result<Self> {
        Ok(Self {
            workers,
            context: session::open(args).await?,
            signals: Signals::listen()?,
            format: args.format.unwrap_or(if io::stdout().is_terminal() {
                Format::Table
            } else {
                Format::Csv
            }),
            max_rows: args.maxrows,
            quiet: args.quiet,
        })
    }

    /// With no scripts, reads standard input. Except at a terminal, the first error ends the run.
    pub(crate) async fn run(&mut self, scripts: &[Script]) -> Result<()> {
        let result = self.run_all(scripts).await;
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

    async fn run_all(&mut self, scripts: &[Script]) -> Result<()> {
        if scripts.is_empty() {
            return self.read_input().await;
        }
        // All are read first, so that a wrong path stops the run before it changes anything.
        let texts = scripts.iter().map(|script| match script {
            Script::Text(text) => Ok(text.clone()),
            Script::File(path) => std::fs::read_to_string(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
        });
        for text in texts.collect::<Result<Vec<_>, _>>()? {
            let mut splitter = Splitter::default();
            for statement in splitter.push(without_mark(&text)).into_iter().chain(splitter.finish())
            {
                self.execute(&statement).await?;
            }
        }
        Ok(())
    }

    async fn read_input(&mut self) -> Result<()> {
        let (mut splitter, is_interactive) = (Splitter::default(), io::stdin().is_terminal());
        loop {
            if is_interactive {
                let mark =
                    if self.context.iceberg_status().await.in_transaction { "*" } else { "" };
                eprint!("{mark}{}", if splitter.is_empty() { "> " } else { ". " });
            }
            let read = tokio::task::spawn_blocking(|| {
                let mut line = String::new();
                io::stdin().read_line(&mut line).map(|_| line)
            });
            let line = self
                .signals
                .unless_stopped(async {
                    Ok(read
                        .await?
                        .map_err(|error| format!("cannot read standard input: {error}"))?)
                })
                .await?;
            if splitter.is_empty() && matches!(line.trim(), "\\q" | "quit" | "exit") {
                return Ok(());
            }
            let statements = if line.is_empty() {
                splitter.finish().into_iter().collect()
            } else {
                splitter.push(without_mark(&line))
            };
            for statement in statements {
                match self.execute(&statement).await {
                    Err(error) if is_interactive && !self.signals.is_terminated => {
                        report(error.as_ref())
                    }
                    result => result?,
                }
            }
            if line.is_empty() {
                return Ok(());
            }
        }
    }

    async fn execute(&mut self, statement: &str) -> Result<()> {
        let (started, before) = (Instant::now(), self.context.iceberg_status().await);
        let (context, statement) = (self.context.clone(), statement.to_owned());
        let (format, max_rows, mut task) = (self.format, self.max_rows, None);
        let work = async move {
            let batches = context.iceberg_sql(&statement).await?.execute_stream().await?;
            print(batches, format, max_rows, &mut io::stdout()).await
        };
        let rows =
            self.signals.unless_stopped(async { task.insert(self.workers.spawn(work)).await? });
        let rows = match (rows.await, task) {
            (Err(stop), Some(task)) if stop.is::<Stopped>() => {
                return Err(self.cancel(task, stop, before).await);
            }
            (other, _) => other?,
        };
        if !self.quiet {
            let cut = match self.format == Format::Table && rows > self.max_rows {
                true => format!("(First {} displayed. Use --maxrows to adjust)", self.max_rows),
                false => String::new(),
            };
            writeln!(
                io::stdout(),
                "{rows} row(s) fetched. {cut}\nElapsed {:.3} seconds.\n",
                started.elapsed().as_secs_f64()
            )?;
        }
        Ok(())
    }

    /// A commit that has begun runs on, and the user must not take it for undone.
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
            format!("{stop} during a commit, which may or may not have happened").into()
        } else if now.commits > before.commits {
            format!("{stop} too late: the statement has committed").into()
        } else if has_finished {
            format!("{stop} after the statement had finished").into()
        } else {
            stop
        }
    }
}

/// Some editors start a UTF-8 file with a byte order mark.
fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

pub(crate) fn report(error: &(dyn Error + 'static)) {
    let message = match error.downcast_ref::<DataFusionError>().map(DataFusionError::find_root) {
        Some(DataFusionError::External(cause)) => cause.to_string(),
        Some(DataFusionError::NotImplemented(message)) if message.contains("not supported") => {
            message.clone()
        }
        Some(root @ (DataFusionError::Execution(_) | DataFusionError::Plan(_))) => {
            root.message().into_owned()
        }
        Some(DataFusionError::ResourcesExhausted(message)) if message.contains("allocate") => {
            format!("out of memory: raise --memory-limit (-m). {message}")
        }
        _ => error.to_string(),
    };
    // With standard error closed there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "error: {message}");
}
