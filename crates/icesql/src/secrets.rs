//! Keeps what may be a credential out of errors and the history file.

const SIGNS: [&str; 8] =
    ["secret", "password", "token", "credential", "_key", "-key", ".key", "connection-string"];

pub(crate) fn may_be_in(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let has_login = |url: &str| url.split('\'').next().is_some_and(|it| it.contains(['@', '?']));
    // Columns have such names too, but only these statements take settings.
    let takes_settings = sql.trim_start().starts_with("set")
        || ["options", "properties"].iter().any(|word| sql.contains(word));
    (takes_settings && SIGNS.iter().any(|sign| sql.contains(sign)))
        || sql.split("://").skip(1).any(has_login)
}
