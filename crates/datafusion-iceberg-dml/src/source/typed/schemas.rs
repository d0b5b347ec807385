//! Merges the schemas of files that several tools, or several versions of a job, have written.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};
use datafusion::common::{Result, plan_err};

use crate::letter_case::is_same_name;

/// The columns of all the files, each of which is given by its name and its schema.
pub(super) fn merge(files: &[(&str, SchemaRef)]) -> Result<Vec<Field>> {
    // Each column, and the file that first had it.
    let mut all: Vec<(Field, &str)> = Vec::new();
    // The indexes in `all` of the columns with each name, in lower case.
    let (mut namesakes, mut last) = (HashMap::<String, Vec<usize>>::new(), None);
    for (file, schema) in files {
        if last.replace(schema) == Some(schema) {
            continue;
        }
        let mut seen = HashSet::new();
        for own in schema.fields() {
            let name = own.name();
            if !seen.insert(name) {
                return plan_err!("{file} has the column {name} twice");
            }
            let own = plain(own).with_nullable(true);
            let namesakes = namesakes.entry(name.to_lowercase()).or_default();
            let is_it = |at: &usize| spelling_in(schema.fields(), all[*at].0.name()) == Some(name);
            let exact = namesakes.iter().copied().find(|at| all[*at].0.name() == name);
            let Some(known) = exact.or_else(|| namesakes.iter().copied().find(is_it)) else {
                namesakes.push(all.len());
                all.push((own, file));
                continue;
            };
            let (known, first) = &mut all[known];
            let before = known.data_type().clone();
            if known.try_merge(&own.clone().with_name(known.name())).is_err() {
                return plan_err!(
                    "the column {name} is {before} in {first}, and {} in {file}",
                    own.data_type()
                );
            } else if has_twins(known.data_type())
                && !has_twins(&before)
                && !has_twins(own.data_type())
            {
                return plan_err!(
                    "{first} and {file} spell a member of {name} in different letter case"
                );
            }
        }
    }
    Ok(all.into_iter().map(|(column, _)| column).collect())
}

/// Whether a file with `fields` has `column`, with all its members.
pub(super) fn has_all_of(fields: &Fields, column: &Field) -> bool {
    fn covers(own: &DataType, all: &DataType) -> bool {
        use DataType::*;
        match (own, all) {
            (Struct(own), Struct(all)) => all.iter().all(|member| has_all_of(own, member)),
            (List(own) | LargeList(own) | Map(own, _), List(all) | Map(all, _)) => {
                covers(own.data_type(), all.data_type())
            }
            _ => true,
        }
    }
    let own = spelling_in(fields, column.name()).and_then(|name| fields.find(name));
    own.is_some_and(|(_, own)| covers(own.data_type(), column.data_type()))
}

/// Whether both have the same names and types in the same order.
pub(super) fn are_alike(one: &Fields, other: &Fields) -> bool {
    let is_alike =
        |(a, b): (&FieldRef, &FieldRef)| a.name() == b.name() && a.data_type() == b.data_type();
    one.len() == other.len() && one.iter().zip(other).all(is_alike)
}

/// What a file with `fields` calls the column `name`: the same, or else that in another case.
pub(super) fn spelling_in<'a>(fields: &'a Fields, name: &str) -> Option<&'a String> {
    let mut names = fields.iter().map(|it| it.name());
    names.clone().find(|it| *it == name).or_else(|| names.find(|it| is_same_name(it, name)))
}

/// Whether a struct within `of` has two members whose names differ only in case.
fn has_twins(of: &DataType) -> bool {
    match of {
        DataType::Struct(members) => members.iter().enumerate().any(|(at, member)| {
            has_twins(member.data_type())
                || members[..at].iter().any(|it| is_same_name(it.name(), member.name()))
        }),
        DataType::List(inner) | DataType::Map(inner, _) => has_twins(inner.data_type()),
        _ => false,
    }
}

/// `field` without what tells only how its writer held the values: a dictionary, 64-bit offsets, or
/// the zone in which it showed an instant. The session's zone applies instead.
pub(in crate::source) fn plain(field: &Field) -> Field {
    fn plain_type(of: &DataType) -> DataType {
        let inner = |field: &FieldRef| Arc::new(plain(field));
        match of {
            DataType::Dictionary(_, values) => plain_type(values),
            DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
            DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("+00:00".into())),
            DataType::List(element) | DataType::LargeList(element) => {
                DataType::List(inner(element))
            }
            DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
            DataType::Map(entry, sorted) => DataType::Map(inner(entry), *sorted),
            other => other.clone(),
        }
    }
    Field::new(field.name(), plain_type(field.data_type()), field.is_nullable())
}
