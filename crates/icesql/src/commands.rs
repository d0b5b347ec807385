//! The shell's own commands, such as `\d` and `\q`.

use crate::Result;

pub(crate) const HELP: &str = r"\d           List the tables of the current namespace
\d NAME      Show a table's columns
\dn          List the namespaces
\timing      Turn the times of statements on or off
\x           Turn on or off a table for each row
\q           Quit
Tab          Complete a name
Ctrl-C       Cancel the statement
A statement ends with a semicolon.";

pub(crate) enum Command {
    Sql(String),
    Timing(Option<bool>),
    Expanded(Option<bool>),
    Help,
    Quit,
}

impl Command {
    /// `None` if the line is SQL.
    pub(crate) fn parse(line: &str) -> Option<Result<Self>> {
        let line = line.trim().trim_end_matches(';');
        let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        Some(Ok(match (name, argument.trim()) {
            (r"\q" | "quit" | "exit", "") => Self::Quit,
            (r"\?" | r"\h" | "help", "") => Self::Help,
            (r"\d" | r"\dt", "") => Self::Sql("SHOW TABLES".into()),
            (r"\d", table) => Self::Sql(format!("DESCRIBE {table}")),
            (r"\dn", "") => Self::Sql("SHOW SCHEMAS".into()),
            (r"\timing", "") => Self::Timing(None),
            (r"\timing", state @ ("on" | "off")) => Self::Timing(Some(state == "on")),
            (r"\x", "") => Self::Expanded(None),
            (r"\x", state @ ("on" | "off")) => Self::Expanded(Some(state == "on")),
            _ if name.starts_with('\\') => {
                return Some(Err(format!(r"there is no such command as {name}: see \?").into()));
            }
            _ => return None,
        }))
    }
}
