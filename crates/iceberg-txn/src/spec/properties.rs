//! Typed access to table properties.

use std::collections::HashMap;
use std::str::FromStr;

use iceberg::spec::FormatVersion;

use crate::error::{Error, Result};

/// The table property that asks for upkeep as commits go by. Here it makes each commit delete the
/// metadata files that leave the log, unless `write.metadata.delete-after-commit.enabled` is false.
pub(crate) const AUTO_UPKEEP: &str = "apply-changes.auto-upkeep";

#[derive(Clone, Copy)]
pub(crate) struct Properties<'a>(pub(crate) &'a HashMap<String, String>);

impl<'a> Properties<'a> {
    pub(crate) fn text(self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(String::as_str)
    }

    /// Parses a property, ignoring letter case as Java does.
    pub(crate) fn get<T: FromStr>(self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().to_lowercase().parse().map_err(|_| self.bad(key));
        self.text(key).map(parse).transpose()
    }

    pub(crate) fn or<T: FromStr>(self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub(crate) fn positive(self, key: &str, default: usize) -> Result<usize> {
        match self.or(key, default)? {
            0 => Err(self.bad(key)),
            value => Ok(value),
        }
    }

    pub(crate) fn bad(self, key: &str) -> Error {
        let value = self.text(key).unwrap_or_default();
        Error::invalid(format!("invalid value '{value}' for table property {key}"))
    }
}

/// Removes `format-version` from `properties` and parses it. It is set like a property, but not
/// stored as one.
pub(crate) fn take_format_version(
    properties: &mut HashMap<String, String>,
) -> Result<Option<FormatVersion>> {
    let version = Properties(properties).get::<u8>("format-version")?;
    properties.remove("format-version");
    match version {
        None => Ok(None),
        Some(1) => Ok(Some(FormatVersion::V1)),
        Some(2) => Ok(Some(FormatVersion::V2)),
        Some(3) => Ok(Some(FormatVersion::V3)),
        Some(other) => Err(Error::unsupported(format!("format version {other}"))),
    }
}
