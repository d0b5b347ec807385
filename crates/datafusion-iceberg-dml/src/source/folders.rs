//! The columns that `key=value` folders give to the files in them, as in Hive and Spark.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use percent_encoding::percent_decode_str;

use crate::letter_case::is_same_name;

/// What Hive, Spark and Arrow call the folder of NULL.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The keys and the values of one file's folders, outermost first, without their escapes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Folders(pub(super) Vec<(String, Option<String>)>);

impl Folders {
    pub(super) fn parse(names: &[&str]) -> Result<Self> {
        let mut all: Vec<(String, Option<String>)> = Vec::new();
        for name in names {
            let unescaped = |text| {
                let decoded = percent_decode_str(text).decode_utf8();
                decoded
                    .map(String::from)
                    .map_err(|_| plan_datafusion_err!("the folder {name} is not named in UTF-8"))
            };
            let (key, value) = name.split_once('=').unwrap_or_default();
            let (key, value) = (unescaped(key)?, unescaped(value)?);
            if key.is_empty() || all.iter().any(|(known, _)| is_same_name(known, &key)) {
                return plan_err!("the folder {name} needs a key of its own before the =");
            }
            all.push((key, Some(value).filter(|it| it != NULL)));
        }
        Ok(Self(all))
    }

    pub(super) fn has_keys_of(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self.0.iter().zip(&other.0).all(|(a, b)| is_same_name(&a.0, &b.0))
    }

    /// The value of `key`, if that is one of the keys.
    pub(super) fn get(&self, key: &str) -> Option<Option<&str>> {
        self.0.iter().find(|(own, _)| is_same_name(own, key)).map(|(_, value)| value.as_deref())
    }

    /// The value of the column `field`.
    pub(super) fn value(&self, field: &Field, zone: &str) -> Result<ScalarValue> {
        let (name, of) = (field.name(), field.data_type());
        let Some(text) = self.get(name) else {
            return plan_err!("it is in no folder {name}=...");
        };
        let mut value = ScalarValue::from(text);
        if matches!(of, DataType::Timestamp(..)) {
            value =
                value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())))?;
        }
        value.cast_to(of)
    }
}

/// A column for each key, with the narrowest of Spark's types that holds all its values.
pub(super) fn columns<'a>(files: impl Iterator<Item = &'a Folders> + Clone) -> Vec<Field> {
    let keys = files.clone().next().into_iter().flat_map(|it| &it.0).enumerate();
    let column = |(at, (key, _)): (usize, &(String, _))| {
        let types = files.clone().filter_map(|it| it.0[at].1.as_deref()).map(type_of);
        Field::new(key, types.reduce(wider).unwrap_or(DataType::Utf8), true)
    };
    keys.map(column).collect()
}

fn instant() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

fn type_of(text: &str) -> DataType {
    let has_form = |form: &str| {
        let fits = |(found, wanted): (u8, u8)| {
            if wanted == b'0' { found.is_ascii_digit() } else { found == wanted }
        };
        text.len() >= form.len() && text.bytes().zip(form.bytes()).all(fits)
    };
    let parses = |of: &DataType| ScalarValue::from(text).cast_to(of).is_ok();
    let is_time = has_form("0000-00-00 00:00:00")
        && text.bytes().skip(19).all(|it| it == b'.' || it.is_ascii_digit());
    // Spark takes `007` and `1.10` for numbers too. They may be codes, which text keeps whole.
    let whole = text.parse::<i64>().ok().filter(|it| it.to_string() == text);
    let is_double = |it: f64| text.contains('.') && format!("{it:?}") == text;
    match text {
        _ if whole.is_some_and(|it| i32::try_from(it).is_ok()) => DataType::Int32,
        _ if whole.is_some() => DataType::Int64,
        _ if text.parse().is_ok_and(is_double) => DataType::Float64,
        _ if has_form("0000-00-00") && text.len() == 10 && parses(&DataType::Date32) => {
            DataType::Date32
        }
        _ if is_time && parses(&instant()) => instant(),
        _ => DataType::Utf8,
    }
}

fn wider(one: DataType, other: DataType) -> DataType {
    use DataType::*;
    match (one, other) {
        (one, other) if one == other => one,
        (Int32, Int64) | (Int64, Int32) => Int64,
        _ => Utf8,
    }
}
