//! Columns that a plan has shown to need another type. The statement is then planned again.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::DataFusionError;

use crate::letter_case::is_same_name;

/// A column of a file, or a member of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) file: String,
    pub(super) path: Vec<String>,
}

/// As an error, it is for the user only if planning again does not help.
#[derive(Clone, Debug, Default)]
pub(crate) struct Retyped(pub(super) HashMap<Origin, DataType>);

impl Retyped {
    /// Takes on what `error` asks for. False if that is nothing new.
    pub(crate) fn learn(&mut self, error: &DataFusionError) -> bool {
        let DataFusionError::External(cause) = error.find_root() else { return false };
        let before = self.0.len();
        for (origin, wanted) in cause.downcast_ref::<Self>().iter().flat_map(|it| &it.0) {
            self.0.entry(origin.clone()).or_insert_with(|| wanted.clone());
        }
        self.0.len() > before
    }

    pub(super) fn apply(&self, file: &str, column: FieldRef) -> FieldRef {
        let wanted = self.0.iter().filter(|(origin, _)| origin.file == file);
        wanted.fold(column, |column, (origin, to)| retyped(&column, &origin.path, to))
    }
}

fn retyped(field: &FieldRef, path: &[String], to: &DataType) -> FieldRef {
    fn within(of: &DataType, path: &[String], to: &DataType) -> DataType {
        match (of, path) {
            (DataType::List(item), _) => {
                DataType::new_list(within(item.data_type(), path, to), true)
            }
            (_, []) => to.clone(),
            (DataType::Struct(members), _) => {
                DataType::Struct(members.iter().map(|it| retyped(it, path, to)).collect())
            }
            _ => of.clone(),
        }
    }
    match path {
        [name, rest @ ..] if is_same_name(name, field.name()) => {
            Arc::new(field.as_ref().clone().with_data_type(within(field.data_type(), rest, to)))
        }
        _ => Arc::clone(field),
    }
}

impl std::error::Error for Retyped {}

impl fmt::Display for Retyped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().take(1).try_for_each(|(Origin { file, path }, wanted)| {
            let wanted = if wanted.is_string() { "text".into() } else { wanted.to_string() };
            write!(
                f,
                "the column {} of {file} is used as {wanted}, but is read as another type, which \
                 could change its values: if it comes through a view, cast it there, or name the \
                 file here",
                path.join(".")
            )
        })
    }
}
