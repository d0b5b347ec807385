//! SET and RESET of our settings, whose names may have capitals and hyphens.

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::output::nothing;
use super::tokens::starts_with;

/// Spark's names for them, or for their beginnings.
const ALIASES: [(&str, &str); 3] = [
    ("spark.sql.sources.partitionOverwriteMode", "iceberg.partition_overwrite_mode"),
    ("spark.sql.iceberg.snapshot-property.", "iceberg.snapshot-property."),
    ("iceberg.snapshot-property.", "iceberg.snapshot-property."),
];

/// `None` if the setting is DataFusion's.
pub(super) fn run(
    context: &SessionContext,
    state: &SessionState,
    tokens: &[TokenWithSpan],
) -> Result<Option<DataFrame>> {
    let end = tokens.iter().rposition(|it| it.token != Token::SemiColon).unwrap_or(0);
    let (resets, tokens) = (starts_with(tokens, &["RESET"]), &tokens[1..=end]);
    let is_sign =
        |at: &usize| tokens[*at].token == Token::Eq || starts_with(&tokens[*at..], &["TO"]);
    let sign = (0..tokens.len()).find(is_sign).unwrap_or(tokens.len());
    let key: String = tokens[..sign].iter().map(text).collect();
    let renamed = ALIASES.iter().find_map(|(alias, ours)| {
        let (start, rest) = key.split_at_checked(alias.len())?;
        start.eq_ignore_ascii_case(alias).then(|| format!("{ours}{rest}"))
    });
    let key = renamed.unwrap_or_else(|| key.to_lowercase());
    if !key.starts_with("iceberg.") {
        return Ok(None);
    }
    let value = match &tokens[sign..] {
        [] if resets => String::new(),
        [_, value] if !resets => text(value),
        _ if resets => return plan_err!("RESET {key} takes no value"),
        _ => return plan_err!("SET {key} takes one value: a word, a number or a string"),
    };
    context.state_ref().write().config_mut().options_mut().set(&key, &value)?;
    nothing(state).map(Some)
}

fn text(token: &TokenWithSpan) -> String {
    match &token.token {
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) => text.clone(),
        other => other.to_string(),
    }
}
