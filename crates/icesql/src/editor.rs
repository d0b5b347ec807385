//! Reads from a terminal, with line editing and a history.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::mpsc;

use datafusion_iceberg_dml::ScriptSplitter;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Completer, CompletionType, Config, Helper, Hinter};
use tokio::sync::oneshot;

use crate::commands::Command;
use crate::complete::{KEYWORDS, Names};
use crate::{Result, STACK_BYTES, secrets, session};

const HISTORY_ENTRIES: usize = 10_000;

type Reply = oneshot::Sender<rustyline::Result<String>>;

/// A line editor on its own thread, so that the shell can handle signals while it waits for input.
pub(crate) struct Editor {
    prompts: mpsc::Sender<(&'static str, Reply)>,
    #[cfg(unix)]
    modes: rustix::termios::Termios,
}

#[derive(Completer, Helper, Hinter)]
struct Sql {
    #[rustyline(Completer)]
    names: Names,
    has_color: bool,
}

/// Shows strings in green, and keywords in blue.
impl Highlighter for Sql {
    fn highlight<'a>(&self, line: &'a str, _: usize) -> Cow<'a, str> {
        if !self.has_color {
            return line.into();
        }
        let (mut shown, mut rest) = (String::new(), line);
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '\'' => rest[1..].find('\'').map(|at| at + 2),
                _ => rest.find(|it: char| !it.is_alphanumeric() && it != '_'),
            };
            let part;
            (part, rest) = rest.split_at(length.unwrap_or(rest.len()).max(first.len_utf8()));
            let is_keyword = KEYWORDS.iter().any(|it| it.eq_ignore_ascii_case(part));
            match (first, is_keyword) {
                ('\'', _) => shown.extend(["\x1b[32m", part, "\x1b[0m"]),
                (_, true) => shown.extend(["\x1b[34m", part, "\x1b[0m"]),
                _ => shown.push_str(part),
            }
        }
        shown.into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        self.has_color && kind != CmdKind::MoveCursor
    }
}

/// Enter adds a line until the statement is complete, so it is edited and recalled as one entry.
impl Validator for Sql {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut splitter = ScriptSplitter::default();
        splitter.set_options(session::options(&self.names.context));
        splitter.push(context.input());
        Ok(if splitter.is_empty() || Command::parse(context.input()).is_some() {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Editor {
    pub(crate) fn open(names: Names, has_color: bool) -> Result<Self> {
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .max_history_size(HISTORY_ENTRIES)?;
        let mut editor = rustyline::Editor::<Sql, FileHistory>::with_config(config.build())?;
        editor.set_helper(Some(Sql { names, has_color }));
        // The shell works as well without a history, so its errors are not worth a message.
        let history: Option<PathBuf> = std::env::home_dir().map(|it| it.join(".icesql_history"));
        history.iter().for_each(|path| drop(editor.load_history(path)));
        let (prompts, asked) = mpsc::channel::<(_, Reply)>();
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            for (prompt, reply) in asked {
                let input = editor.readline(prompt);
                let is_private = |text: &str| secrets::may_be_in(text) || secrets::may_erase(text);
                if let Some(text) = input.as_ref().ok().filter(|text| !is_private(text)) {
                    drop(editor.add_history_entry(text.trim_end()));
                    history.iter().for_each(|path| drop(editor.append_history(path)));
                }
                drop(reply.send(input));
            }
        })?;
        Ok(Self {
            prompts,
            #[cfg(unix)]
            modes: rustix::termios::tcgetattr(std::io::stdin())?,
        })
    }

    /// Reads one input. Returns `None` after Ctrl-D, and an empty string after Ctrl-C.
    pub(crate) async fn read(&self, prompt: &'static str) -> Result<Option<String>> {
        let (reply, input) = oneshot::channel();
        self.prompts.send((prompt, reply))?;
        match input.await? {
            Ok(text) => Ok(Some(text)),
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(format!("cannot read the terminal: {error}").into()),
        }
    }
}

/// Restores the terminal's modes: a signal can end the shell during a read, while echo is off.
#[cfg(unix)]
impl Drop for Editor {
    fn drop(&mut self) {
        let now = rustix::termios::OptionalActions::Now;
        let _ = rustix::termios::tcsetattr(std::io::stdin(), now, &self.modes);
    }
}
