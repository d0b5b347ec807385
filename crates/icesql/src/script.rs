//! The lines of a script, however an editor saved them.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Result;
use crate::args::Script;

pub(crate) struct Lines {
    /// The path, if it is a file.
    pub(crate) origin: Option<String>,
    text: Box<dyn BufRead + Send>,
    /// Whether lines end in CRLF, by the first. In other text, a CR is part of a string.
    has_crlf: Option<bool>,
}

impl Lines {
    pub(crate) fn of_input() -> Self {
        Self { origin: None, text: Box::new(BufReader::new(decoded(io::stdin()))), has_crlf: None }
    }

    /// Reads all of it, so that a bad file fails before any of it has run.
    pub(crate) fn of(script: &Script) -> Result<Self> {
        let path = match script {
            Script::File(path) => path,
            Script::Text(text) => {
                let text = Box::new(Cursor::new(text.clone()));
                return Ok(Self { origin: None, text, has_crlf: Some(false) });
            }
        };
        let text = std::fs::File::open(path).and_then(|file| io::read_to_string(decoded(file)));
        let text = text.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let origin = Some(path.display().to_string());
        Ok(Self { origin, text: Box::new(Cursor::new(text)), has_crlf: None })
    }

    /// With its ending. It blocks on standard input.
    pub(crate) fn next(&mut self) -> Result<Option<String>> {
        let mut line = String::new();
        let read = self.text.read_line(&mut line);
        if read.map_err(|error| format!("cannot read standard input: {error}"))? == 0 {
            return Ok(None);
        }
        // A script whose lines end in CR comes as one line.
        if self.has_crlf.is_none() && !line.ends_with('\n') {
            return Ok(Some(line.replace('\r', "\n")));
        }
        let ends_in_crlf = line.ends_with("\r\n");
        if *self.has_crlf.get_or_insert(ends_in_crlf) && ends_in_crlf {
            line.remove(line.len() - 2);
        }
        Ok(Some(line))
    }
}

fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}
