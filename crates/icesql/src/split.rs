//! Cuts SQL text into statements, as it arrives.

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Code,
    /// With the closing character, and whether a backslash escapes it.
    Quotes(char, bool),
    DollarQuotes,
    LineComment,
    /// With its depth.
    BlockComment(usize),
}

#[derive(Default)]
pub(crate) struct Splitter {
    statement: String,
    /// Whether `statement` is more than space and comments.
    has_code: bool,
    within: Within,
}

impl Splitter {
    /// Takes whole lines, and returns the statements that they complete.
    pub(crate) fn push(&mut self, text: &str) -> Vec<String> {
        let mut complete = Vec::new();
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let (within, takes_next) = match (self.within, character, characters.peek()) {
                (Within::Code, ';', _) => {
                    complete.extend(self.finish());
                    continue;
                }
                (Within::Code, '-', Some('-')) => (Within::LineComment, true),
                (Within::Code, '/', Some('*')) => (Within::BlockComment(1), true),
                (Within::Code, '$', Some('$')) => (Within::DollarQuotes, true),
                (Within::Code, '\'' | '"' | '`', _) => (
                    Within::Quotes(character, character == '\'' && self.after_escape_prefix()),
                    false,
                ),
                (Within::Quotes(_, true), '\\', Some(_)) => (self.within, true),
                (Within::Quotes(quote, _), _, Some(next))
                    if quote == character && quote == *next =>
                {
                    (self.within, true)
                }
                (Within::Quotes(quote, _), ..) if quote == character => (Within::Code, false),
                (Within::LineComment, '\n', _) => (Within::Code, false),
                (Within::DollarQuotes, '$', Some('$'))
                | (Within::BlockComment(1), '*', Some('/')) => (Within::Code, true),
                (Within::BlockComment(depth), '*', Some('/')) => {
                    (Within::BlockComment(depth - 1), true)
                }
                (Within::BlockComment(depth), '/', Some('*')) => {
                    (Within::BlockComment(depth + 1), true)
                }
                _ => (self.within, false),
            };
            let is_comment = [self.within, within]
                .iter()
                .any(|within| matches!(within, Within::LineComment | Within::BlockComment(_)));
            self.has_code |= !is_comment && !character.is_whitespace();
            self.statement.push(character);
            self.statement.extend(characters.next_if(|_| takes_next));
            self.within = within;
        }
        complete
    }

    /// What is left, if it is a statement. An open comment counts, so that it is reported.
    pub(crate) fn finish(&mut self) -> Option<String> {
        let has_statement = !self.is_empty();
        Some(std::mem::take(self).statement).filter(|_| has_statement)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_code && !matches!(self.within, Within::BlockComment(_))
    }

    /// As in `E'it\'s'`.
    fn after_escape_prefix(&self) -> bool {
        self.statement
            .strip_suffix(['e', 'E'])
            .is_some_and(|before| !before.ends_with(|c: char| c.is_alphanumeric() || c == '_'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_in_code_ends_a_statement() {
        let statements = [
            r#"a ';''' ";" `;`"#,
            "b -- ;'\n",
            "c /* ; /* ; */ ; */",
            r"d E'\';' date'\'",
            "e $$;$$",
        ];
        let mut splitter = Splitter::default();
        let script = statements.join(";") + ";; -- nothing more";
        let found: Vec<String> =
            script.split_inclusive('\n').flat_map(|line| splitter.push(line)).collect();
        assert_eq!(found, statements);
        assert_eq!(splitter.finish(), None);
    }
}
