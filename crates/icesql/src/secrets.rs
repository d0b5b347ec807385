//! Keeps what may be a credential out of errors and the history file, and erased values out of
//! the history file.

use datafusion_iceberg_dml::iceberg_txn::is_secret;

pub(crate) fn may_be_in(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let has_login = |url: &str| url.split('\'').next().is_some_and(|it| it.contains(['@', '?']));
    // Column names can look like secret keys, so check only statements that take settings.
    let takes_settings = sql.trim_start().starts_with("set")
        || ["options", "properties"].iter().any(|word| sql.contains(word));
    // The statement may not parse, so test each word both as a key and as a value.
    let mut words = sql.split(|it: char| it.is_whitespace() || "'\"`(),".contains(it));
    let is_sign = |word: &str| is_secret(word.split('=').next().unwrap_or(word), word);
    (takes_settings && words.any(is_sign)) || sql.split("://").skip(1).any(has_login)
}

/// Whether `sql` may call `system.erase`, even with a mistake in it.
pub(crate) fn may_erase(sql: &str) -> bool {
    sql.split(|it: char| !it.is_alphanumeric()).any(|word| word.eq_ignore_ascii_case("erase"))
}
