//! Keeps the secret options of a statement out of its errors and its EXPLAIN.
//!
//! DataFusion quotes a statement that it cannot plan, and shows the options of `COPY` in its plan.

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use iceberg_txn::is_secret;

use super::tokens::starts_with;

/// A secret's key is among this many texts before it.
const KEY_DISTANCE: usize = 3;

/// The keys and values of a statement's options or properties that are secret.
pub(in crate::sql) struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub(super) fn of(tokens: &[TokenWithSpan]) -> Result<Self> {
        let mut found = Vec::new();
        if tokens
            .chunks(1)
            .any(|it| starts_with(it, &["OPTIONS"]) || starts_with(it, &["TBLPROPERTIES"]))
        {
            // In a malformed pair, the value may be anywhere up to the next comma.
            let ends_pair = |it: &TokenWithSpan| matches!(it.token, Token::Comma | Token::RParen);
            for pair in tokens.split(ends_pair) {
                let texts = Vec::from_iter(pair.iter().filter_map(|it| match &it.token {
                    Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => Some(text),
                    _ => None,
                }));
                for (nth, value) in texts.iter().enumerate() {
                    let mut keys = texts[..nth].iter().rev().take(KEY_DISTANCE);
                    let key = keys.find(|key| is_secret(key, value));
                    found.extend(key.map(|key| ((*key).clone(), (*value).clone())));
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
