//! What tracing knows about a value, and how its use is recorded.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::shape::Shape;
use super::uses::{Origin, Use, Uses, depth, element, in_lists, is_whole};
use crate::letter_case::{find_field, is_same_name};

#[derive(Clone, Default)]
pub(super) struct Value {
    /// The columns of text files that the value may be, or be an element or a list of.
    pub(super) origins: HashSet<Origin>,
    /// Those that it may have in it, or be computed from. They matter only if it becomes text.
    pub(super) traces: HashSet<Origin>,
    /// The fields, if the value is a struct that the statement builds.
    pub(super) members: Vec<(String, Value)>,
    /// Its type before any coercion.
    pub(super) of: Option<DataType>,
    /// Whether it is a column of a table that has types of its own.
    pub(super) is_column: bool,
    pub(super) literal: Option<ScalarValue>,
}

impl Value {
    pub(super) fn text(&self) -> Option<&str> {
        self.literal.as_ref()?.try_as_str()?
    }

    /// Its origin, if that is a column which still has the `name` that its file gives it.
    pub(super) fn named(&self, name: &str) -> Option<&Origin> {
        self.origins.iter().find(|it| matches!(&it.path[..], [only] if is_same_name(only, name)))
    }

    pub(super) fn member(&self, name: &str) -> Self {
        if let Some((_, built)) = self.members.iter().find(|(own, _)| is_same_name(own, name)) {
            return built.clone();
        }
        let origins = self.origins.iter().filter_map(|it| it.member(name)).collect();
        let deeper = self.traces.iter().map(|it| it.member(name).unwrap_or_else(|| it.clone()));
        let of = match &self.of {
            Some(DataType::Struct(fields)) => {
                find_field(fields, name).map(|it| it.data_type().clone())
            }
            _ => None,
        };
        Self { origins, traces: deeper.collect(), of, is_column: self.is_column, ..Self::default() }
    }
}

impl Uses {
    pub(super) fn mark(&mut self, values: &[Value], mark: fn(&mut Use)) {
        values.iter().flat_map(|it| &it.origins).for_each(|origin| mark(self.of(origin)));
    }

    /// Records that `values` are converted to text.
    pub(super) fn print(&mut self, values: &[Value]) {
        self.mark(values, |it| it.is_printed = true);
        values.iter().for_each(|it| self.print_traces(it));
    }

    fn print_traces(&mut self, value: &Value) {
        let is_parsed = |it: &&Origin| !element(&it.shape.data_type()).is_string();
        value.traces.iter().filter(is_parsed).for_each(|origin| self.of(origin).is_printed = true);
    }

    /// A column that is empty so far does not count, since text can be cast to whatever it needs.
    pub(super) fn cast(&mut self, value: &Value) {
        let origins = value.origins.iter().filter(|it| *it.shape != Shape::Empty);
        origins.for_each(|origin| self.of(origin).is_computed = true);
    }

    /// Records that `values` are coerced to a common type. Returns the union of their origins.
    pub(super) fn meet(&mut self, values: &[Value]) -> Value {
        let is_plain = |text: &str| text.parse::<i128>().is_ok_and(|it| it.to_string() == text);
        let origins = HashSet::from_iter(values.iter().flat_map(|it| it.origins.iter().cloned()));
        for origin in &origins {
            let read_as = origin.shape.data_type();
            let own = element(&read_as);
            for other in values.iter().filter(|it| !it.origins.contains(origin)) {
                match (other.text(), other.of.as_ref().map(element)) {
                    (Some(text), _) if own.is_numeric() && !(is_whole(own) && is_plain(text)) => {
                        self.of(origin).is_code = true;
                    }
                    // A column that is always NULL can stand beside a struct, and text cannot.
                    (None, Some(of)) if of.is_nested() && own.is_null() => {
                        self.of(origin).is_computed = true
                    }
                    (None, Some(of)) if other.literal.is_none() && !own.is_nested() => {
                        let of = if of.is_string() { &DataType::Utf8 } else { of };
                        // Two columns of text files that are both text may yet become numbers.
                        let is_text =
                            of.is_string() && (other.origins.is_empty() || !own.is_string());
                        if is_text || (other.is_column && !of.is_nested() && !of.is_null()) {
                            self.of(origin)
                                .compared_with
                                .push(in_lists(of.clone(), depth(&read_as)));
                        }
                    }
                    _ => {}
                }
            }
        }
        let traces = values.iter().flat_map(|it| it.traces.iter().cloned()).collect();
        let is_text = |it: &Value| it.literal.is_none() && it.of.as_ref().is_some_and(has_text);
        if values.len() > 1 && values.iter().any(is_text) {
            values.iter().for_each(|it| self.print_traces(it));
        }
        // Structs that the statement builds meet by position.
        let names = values.iter().map(|it| &it.members).find(|it| !it.is_empty());
        let members = names.into_iter().flatten().enumerate().map(|(at, (name, _))| {
            let part =
                |it: &Value| it.members.get(at).map_or_else(|| it.member(name), |it| it.1.clone());
            (name.clone(), self.meet(&Vec::from_iter(values.iter().map(part))))
        });
        Value { origins, traces, members: members.collect(), ..Value::default() }
    }

    /// Records that `value` is assigned to a column of type `to`.
    pub(super) fn store(&mut self, value: &Value, mut to: &DataType) {
        if has_text(to) {
            self.print_traces(value);
        }
        let mut from = value.of.as_ref().unwrap_or(&DataType::Null);
        while let (DataType::List(found), DataType::List(wanted)) = (from, to) {
            (from, to) = (found.data_type(), wanted.data_type());
        }
        if let DataType::Struct(fields) = to {
            for (at, (name, member)) in value.members.iter().enumerate() {
                let field = find_field(fields, name).or_else(|| fields.get(at));
                field.into_iter().for_each(|it| self.store(member, it.data_type()));
            }
        }
        for origin in &value.origins {
            let lists = depth(&origin.shape.data_type()).saturating_sub(depth(from));
            self.store_whole(origin, in_lists(to.clone(), lists));
        }
    }

    /// Each member of a struct goes to the member of its name, or else to a new one.
    fn store_whole(&mut self, origin: &Origin, to: DataType) {
        if let (DataType::Struct(own), DataType::Struct(fields)) =
            (element(&origin.shape.data_type()), element(&to))
        {
            for (member, name) in
                own.iter().filter_map(|it| Some((origin.member(it.name())?, it.name())))
            {
                match find_field(fields, name) {
                    Some(field) => self.store_whole(&member, field.data_type().clone()),
                    None => self.of(&member).is_new = true,
                }
            }
        }
        self.of(origin).stored_in.push(to);
    }
}

fn has_text(of: &DataType) -> bool {
    match element(of) {
        DataType::Map(entry, _) => has_text(entry.data_type()),
        DataType::Struct(fields) => fields.iter().any(|it| has_text(it.data_type())),
        other => other.is_string(),
    }
}
