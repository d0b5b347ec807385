//! Runs statements from scripts, a pipe or a terminal.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use datafusion::common::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::IcebergSession;

use crate::args::{Args, Script};
use crate::print::{Format, print};
use crate::split::Splitter;
use crate::{Result, session};

pub(crate) struct Shell {
    context: SessionContext,
    format: Format,
    max_rows: usize,
    quiet: bool,
}

impl Shell {
    pub(crate) async fn open(args: &Args) -> Result<Self> {
        Ok(Self {
            context: session::open(args).await?,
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
    pub(crate) async fn run(&self, scripts: &[Script]) -> Result<()> {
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

    async fn read_input(&self) -> Result<()> {
        let (mut splitter, is_interactive) = (Splitter::default(), io::stdin().is_terminal());
        loop {
            if is_interactive {
                eprint!("{}", if splitter.is_empty() { "> " } else { ". " });
            }
            let read = tokio::task::spawn_blocking(|| {
                let mut line = String::new();
                io::stdin().read_line(&mut line).map(|_| line)
            });
            let line = unless_stopped(async {
                Ok(read.await?.map_err(|error| format!("cannot read standard input: {error}"))?)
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
                    Err(error) if is_interactive => report(error.as_ref()),
                    result => result?,
                }
            }
            if line.is_empty() {
                return Ok(());
            }
        }
    }

    async fn execute(&self, statement: &str) -> Result<()> {
        let started = Instant::now();
        let rows = unless_stopped(async {
            let batches = self.context.iceberg_sql(statement).await?.execute_stream().await?;
            print(batches, self.format, self.max_rows, &mut io::stdout()).await
        });
        let rows = rows.await?;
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
}

/// Some editors start a UTF-8 file with a byte order mark.
fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Dropping a write removes its files, which dying of the signal would not.
async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(unix)]
    let terminated = terminate.recv();
    #[cfg(not(unix))]
    let terminated = std::future::pending::<()>();
    tokio::select! {
        biased;
        result = work => result,
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
        _ = terminated => Err("terminated".into()),
    }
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
