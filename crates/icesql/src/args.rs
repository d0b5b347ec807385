//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use crate::print::Format;
use crate::requests::Profiling;

#[derive(Debug, Parser)]
#[command(version, about)]
pub(crate) struct Args {
    /// Where the catalog `local` and its tables live [default: warehouse]
    #[arg(long, value_name = "DIR")]
    pub(crate) warehouse: Option<String>,

    /// The current catalog
    #[arg(long, value_name = "NAME", default_value = "local")]
    pub(crate) catalog: String,

    /// Whose SQL the statements are
    #[arg(long, value_parser = ["spark", "datafusion"], default_value = "spark")]
    pub(crate) dialect: String,

    /// A setting: datafusion.*, iceberg.* or catalog.NAME.*
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) conf: Vec<String>,

    /// Run statements on the cluster of this icesql-scheduler
    #[arg(long, value_name = "df://HOST:PORT")]
    pub(crate) ballista: Option<String>,

    /// Run these statements, then exit
    #[arg(short, long, value_name = "SQL", num_args = 1..)]
    command: Vec<String>,

    /// Run the statements in this file, then exit
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    file: Vec<PathBuf>,

    /// Run these files first [default at a terminal: ~/.icesqlrc]
    #[arg(short, long, value_name = "FILE", num_args = 0..)]
    pub(crate) rc: Option<Vec<PathBuf>>,

    /// A value for :NAME, which is bound as a string and never becomes part of the SQL
    #[arg(long, value_name = "NAME=VALUE")]
    param: Vec<String>,

    /// The directory in which relative paths start [default: the current one]
    #[arg(short = 'p', long, value_name = "DIR")]
    pub(crate) data_path: Option<PathBuf>,

    /// How to print results
    #[arg(long, value_enum, default_value = "automatic")]
    pub(crate) format: Format,

    /// Highlight the SQL that is typed at a terminal
    #[arg(long)]
    pub(crate) color: bool,

    /// The most rows that a table shows, or `inf`
    #[arg(long, value_name = "ROWS", default_value = "40", value_parser = parse_rows)]
    pub(crate) maxrows: usize,

    /// The size of the memory pool, such as 512m or 4g [default: half of the machine's or
    /// container's memory]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) memory_limit: Option<usize>,

    /// Whether operators take memory as they come, or in equal shares
    #[arg(long, value_parser = ["greedy", "fair"], default_value = "greedy")]
    pub(crate) mem_pool_type: String,

    /// How many of the largest consumers an error about memory lists
    #[arg(long, value_name = "COUNT", default_value = "3")]
    pub(crate) top_memory_consumers: usize,

    /// The most that spill files may take [default: 100g]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) disk_limit: Option<usize>,

    /// The rows in a batch [default: 8192]
    #[arg(short, long, value_name = "ROWS")]
    pub(crate) batch_size: Option<NonZeroUsize>,

    /// Report each statement's requests to object stores
    #[arg(long, value_enum, default_value = "disabled")]
    pub(crate) object_store_profiling: Profiling,

    /// Print results only
    #[arg(short, long)]
    pub(crate) quiet: bool,

    /// `command` and `file`, in the order given.
    #[arg(skip)]
    pub(crate) scripts: Vec<Script>,
}

#[derive(Debug)]
pub(crate) enum Script {
    Text(String),
    File(PathBuf),
}

impl Args {
    pub(crate) fn from_command_line(arguments: impl Iterator<Item = OsString>) -> Self {
        let matches = Self::command().get_matches_from(arguments.map(with_comment_as_text));
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let places = |id: &str| matches.indices_of(id).into_iter().flatten();
        let texts = places("command").zip(args.command.drain(..).map(Script::Text));
        let mut scripts: Vec<_> =
            texts.chain(places("file").zip(args.file.drain(..).map(Script::File))).collect();
        scripts.sort_by_key(|(place, _)| *place);
        args.scripts = scripts.into_iter().map(|(_, script)| script).collect();
        if let Err(message) = args.parameters() {
            Self::command().error(clap::error::ErrorKind::InvalidValue, message).exit();
        }
        args
    }

    /// The names and values of `--param`. No error shows a value, which may be a secret.
    pub(crate) fn parameters(&self) -> Result<Vec<(String, String)>, String> {
        let mut all: Vec<(String, String)> = Vec::new();
        for parameter in &self.param {
            let is_name =
                |it: &str| !it.is_empty() && it.chars().all(|c| c.is_alphanumeric() || c == '_');
            let pair = parameter.split_once('=').filter(|(name, _)| is_name(name));
            let (name, value) = pair.ok_or("--param takes NAME=VALUE")?;
            if all.iter().any(|(known, _)| known == name) {
                return Err(format!("--param {name} is given twice"));
            }
            all.push((name.into(), value.into()));
        }
        Ok(all)
    }
}

/// Prefixes a space to SQL that starts with a `--` comment, which clap would take for a flag. A
/// known flag, or an argument with no code on a later line, is left unchanged.
fn with_comment_as_text(argument: OsString) -> OsString {
    let Some(text) = argument.to_str().and_then(|it| it.strip_prefix("--")) else {
        return argument;
    };
    let name = text.split(|it: char| it == '=' || it.is_whitespace()).next();
    let is_flag =
        || Args::command().get_arguments().filter_map(Arg::get_long).any(|it| Some(it) == name);
    let mut later = text.split(['\r', '\n']).skip(1).map(str::trim);
    let has_code = later.any(|line| !line.is_empty() && !line.starts_with("--"));
    if has_code && !is_flag() { format!(" --{text}").into() } else { argument }
}

fn parse_rows(text: &str) -> Result<usize, String> {
    if text == "inf" {
        Ok(usize::MAX)
    } else {
        text.parse().map_err(|_| "expected a number or inf".into())
    }
}

/// Reads a number of bytes, with an optional unit of 1024: `512m`, `4g` or `4GB`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let text = text.to_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| unit.strip_suffix('b').unwrap_or(unit) == *prefix);
    let bytes = number
        .parse::<usize>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1024usize.checked_pow(power as u32)?));
    bytes.filter(|bytes| *bytes > 0).ok_or_else(|| "expected a size such as 512m or 4g".into())
}
