//! Cuts SQL text into statements, as it arrives.

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Code,
    /// With the closing character, and whether a backslash escapes it.
    Quotes(char, bool),
    /// With where its `$tag$` starts and ends in the statement.
    DollarQuotes(usize, usize),
    LineComment,
    /// With its depth.
    BlockComment(usize),
}

/// A line and a column, which count characters from 0.
pub(crate) type Place = (usize, usize);

#[derive(Clone, Debug, Default)]
pub(crate) struct Statement {
    /// With the space and comments before it.
    pub(crate) text: String,
    /// Where `text` starts in the input.
    pub(crate) start: Place,
    /// The line of its first word, if it has one.
    pub(crate) first_line: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Splitter {
    statement: Statement,
    place: Place,
    within: Within,
}

impl Splitter {
    /// Takes whole lines, and returns the statements that they complete.
    pub(crate) fn push(&mut self, text: &str) -> Vec<Statement> {
        let mut complete = Vec::new();
        let mut characters = text.chars().peekable();
        while let Some(mut character) = characters.next() {
            // It ends a comment for editors and for Spark, but not for the parser.
            if (self.within, character) == (Within::LineComment, '\r')
                && characters.peek() != Some(&'\n')
            {
                character = '\n';
            }
            let (within, takes_next) = match (self.within, character, characters.peek()) {
                (Within::Code, ';', _) => {
                    self.place.1 += 1;
                    complete.extend(self.finish());
                    continue;
                }
                (Within::Code, '-', Some('-')) => (Within::LineComment, true),
                (Within::Code, '/', Some('*')) => (Within::BlockComment(1), true),
                (Within::Code, '$', _) if let Some(start) = self.open_tag() => {
                    (Within::DollarQuotes(start, self.statement.text.len() + 1), false)
                }
                (Within::DollarQuotes(start, end), '$', _)
                    if self.statement.text[end..]
                        .ends_with(&self.statement.text[start..end - 1]) =>
                {
                    (Within::Code, false)
                }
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
                (Within::BlockComment(1), '*', Some('/')) => (Within::Code, true),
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
            if !is_comment && !character.is_whitespace() {
                self.statement.first_line.get_or_insert(self.place.0);
            }
            for taken in [character].into_iter().chain(characters.next_if(|_| takes_next)) {
                let (line, column) = self.place;
                self.place = if taken == '\n' { (line + 1, 0) } else { (line, column + 1) };
                self.statement.text.push(taken);
            }
            self.within = within;
        }
        complete
    }

    /// What is left, if it is a statement. An open comment counts, so that it is reported.
    pub(crate) fn finish(&mut self) -> Option<Statement> {
        let has_statement = !self.is_empty();
        let next = Statement { start: self.place, ..Statement::default() };
        self.within = Within::Code;
        Some(std::mem::replace(&mut self.statement, next)).filter(|_| has_statement)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.statement.first_line.is_none() && !matches!(self.within, Within::BlockComment(_))
    }

    /// As in `E'it\'s'`.
    fn after_escape_prefix(&self) -> bool {
        let before = self.statement.text.strip_suffix(['e', 'E']);
        before.is_some_and(|before| !before.ends_with(is_of_word))
    }

    /// Where the `$` or `$tag` starts that the text ends with.
    fn open_tag(&self) -> Option<usize> {
        let before = self.statement.text.trim_end_matches(is_of_word).strip_suffix('$')?;
        // A name may have dollar signs in it.
        (!before.ends_with(|last| is_of_word(last) || matches!(last, '$' | '@' | '#')))
            .then_some(before.len())
    }
}

fn is_of_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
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
            "e $$;$$ $$$$",
            "f $é$;$$;$b$;$é$",
            "g a$b$ a@$c$ a$$ $1",
            "h",
        ];
        let mut splitter = Splitter::default();
        let script = statements.join(";") + ";; -- nothing more";
        let found: Vec<String> = script
            .split_inclusive('\n')
            .flat_map(|line| splitter.push(line))
            .map(|it| it.text)
            .collect();
        assert_eq!(found, statements);
        assert!(splitter.finish().is_none());
    }
}
