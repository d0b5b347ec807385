//! The one rule for which properties are secret, in catalogs, tables and statements alike.

/// Parts of a key, as they are once it is in lower case and without separators.
const SECRET_PARTS: [&str; 16] = [
    "secret",
    "password",
    "passwd",
    "passphrase",
    "token",
    "credential",
    "connectionstring",
    "authorization",
    "accesskey",
    "accountkey",
    "apikey",
    "cryptionkey",
    "privatekey",
    "sharedkey",
    "signingkey",
    "ssekey",
];
/// Under these, any key or shared access signature is a secret. Elsewhere `key` may be a column.
const SERVICES: [&str; 14] = [
    "abfs", "adls", "aws", "azure", "client", "fs", "gcp", "gcs", "google", "hadoop", "jdbc",
    "oss", "rest", "s3",
];
/// A key that ends so says where or whether, and holds no secret itself.
const PLAIN_ENDS: [&str; 4] = ["uri", "endpoint", "enabled", "ms"];

/// Whether the value of a property must stay out of results, errors and logs.
pub fn is_secret(key: &str, value: &str) -> bool {
    has_secret_key(key) || has_login(value)
}

fn has_secret_key(key: &str) -> bool {
    let key = key.to_lowercase();
    // The rest of these is the name of a column or of an application.
    if (key.starts_with("write.") && key.contains(".column."))
        || key.starts_with("committed-batches.")
    {
        return false;
    }
    let words = Vec::from_iter(key.split(['.', '-', '_']));
    let is_of_service = words.iter().any(|word| SERVICES.contains(word));
    let is_key = |word: &&str| word.ends_with("key") || *word == "sas";
    let joined = words.concat();
    let has_sign = SECRET_PARTS.iter().any(|part| joined.contains(part))
        || (is_of_service && words.iter().any(is_key));
    words.contains(&"header") && words.last() != Some(&"header")
        || (has_sign && !words.last().is_some_and(|end| PLAIN_ENDS.contains(end)))
}

/// A URL with a password or a signature, or a connection string.
fn has_login(value: &str) -> bool {
    let value = value.to_lowercase();
    let has_password = |url: &str| {
        let authority = url.split('/').next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    };
    let mut parameters = value.split(['?', '&', ';']).filter_map(|it| it.split_once('='));
    value.split("://").skip(1).any(has_password)
        || parameters
            .any(|(name, _)| name == "sig" || name.ends_with("signature") || has_secret_key(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_any_store_and_spelling_are_secret() {
        for key in [
            "adls.connection-string",
            "adls.sas-token.acct",
            "fs.azure.account.key.acct.dfs.core.windows.net",
            "fs.azure.sas.box.acct.blob.core.windows.net",
            "fs.s3a.access.key",
            "fs.s3a.server-side-encryption.key",
            "gcs.decryption-key",
            "gcs.encryption-key",
            "header.X-Api",
            "s3.sse.key",
            "AWS_SECRET_ACCESS_KEY",
            "myApiKey",
        ] {
            assert!(is_secret(key, "x"), "{key}");
        }
    }

    #[test]
    fn a_login_in_a_value_is_secret_under_any_key() {
        for value in ["postgresql://me:pw@db/x", "https://a/b?sv=1&sig=x", "Host=a;AccountKey=x"] {
            assert!(is_secret("source", value), "{value}");
        }
    }

    #[test]
    fn what_a_table_needs_to_be_made_again_is_not() {
        for (key, value) in [
            ("key", "value"),
            ("primary-key", "id"),
            ("write.metadata.metrics.column.password", "none"),
            ("write.data.path", "abfss://box@acct.dfs.core.windows.net/day=1"),
            ("oauth2-server-uri", "https://login/token"),
            ("token-refresh-enabled", "true"),
        ] {
            assert!(!is_secret(key, value), "{key}");
        }
    }
}
