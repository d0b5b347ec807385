//! Keeps the secret options of a statement out of its errors and its EXPLAIN.
//!
//! DataFusion quotes a statement that it cannot plan, and shows the options of `COPY` in its plan.

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use iceberg_txn::is_secret;

use super::tokens::starts_with;

/// A secret's key is among this many words and texts before it.
const KEY_DISTANCE: usize = 3;

/// The keys and values of a statement's options or properties that are secret.
pub(in crate::sql) struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub(super) fn of(tokens: &[TokenWithSpan]) -> Result<Self> {
        let mut found = Vec::new();
        let is_start = |it: &TokenWithSpan| {
            ["OPTIONS", "TBLPROPERTIES"]
                .iter()
                .any(|word| starts_with(std::slice::from_ref(it), &[*word]))
        };
        let lists = tokens.split(is_start).skip(1);
        let lists = lists.filter_map(|rest| rest.split(|it| it.token == Token::RParen).next());
        // In a malformed pair, the value may be anywhere up to the next comma.
        for pair in lists.flat_map(|list| list.split(|it| it.token == Token::Comma)) {
            let mut keys: Vec<&String> = Vec::new();
            for token in pair {
                match &token.token {
                    Token::Word(word) => keys.push(&word.value),
                    Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => {
                        let key =
                            keys.iter().rev().take(KEY_DISTANCE).find(|key| is_secret(key, text));
                        found.extend(key.map(|key| ((*key).clone(), text.clone())));
                        keys.push(text);
                    }
                    _ => {}
                }
            }
        }
        match found.first() {
            Some((key, _)) if starts_with(tokens, &["EXPLAIN"]) => {
                plan_err!("EXPLAIN would show the secret {key}: leave that out")
            }
            _ => Ok(Self(found)),
        }
    }

    pub(in crate::sql) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Redacts the secret values from `error`. An error that contains none is returned unchanged.
    pub(in crate::sql) fn hide(&self, error: DataFusionError) -> DataFusionError {
        let shown = error.message();
        let hide = |text: String, (_, value): &(String, String)| {
            let quoted =
                [Token::SingleQuotedString, Token::DoubleQuotedString].map(|it| it(value.clone()));
            quoted.iter().fold(text, |text, it| text.replace(&it.to_string(), "'***'"))
        };
        let hidden = self.0.iter().fold(shown.to_string(), hide);
        if hidden == shown { error } else { plan_datafusion_err!("{hidden}") }
    }
}
