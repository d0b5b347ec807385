//! What a statement does with the columns of text files, and the types that follow from it.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, plan_err};

use super::TextTable;
use super::shape::{Members, Shape};
use super::table::Source;

/// A column of a text file, or a member of one.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) source: Arc<Source>,
    /// In lower case. It passes through lists.
    pub(super) path: Vec<String>,
    /// How it is read in the plan at hand.
    pub(super) shape: Arc<Shape>,
}

impl Origin {
    pub(super) fn of(table: &TextTable, column: &str) -> Option<Self> {
        let (source, shape) =
            (Arc::clone(&table.source), table.columns.get(column)?.clone().into());
        Some(Self { source, path: vec![column.to_lowercase()], shape })
    }

    pub(super) fn member(&self, name: &str) -> Option<Self> {
        let mut shape = self.shape.as_ref();
        while let Shape::List(element) = shape {
            shape = element;
        }
        let Shape::Struct(members) = shape else { return None };
        let path = [&self.path[..], &[name.to_lowercase()]].concat();
        Some(Self { path, shape: members.get(name)?.clone().into(), ..self.clone() })
    }

    pub(super) fn file(&self) -> &str {
        &self.source.location.written
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.path == other.path
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

#[derive(Debug, Default)]
pub(super) struct Use {
    /// The types of the columns in which the values are stored.
    pub(super) stored_in: Vec<DataType>,
    /// The types of the columns, and of any other text, with which they are compared.
    pub(super) compared_with: Vec<DataType>,
    /// Whether they are converted to text.
    pub(super) is_printed: bool,
    /// Whether they are compared with a literal such as `'07'`, which a number would take for 7.
    pub(super) is_code: bool,
    /// Whether they are sorted or calculated with. As text, they would sort 9 after 10.
    pub(super) is_ordered: bool,
    /// Whether they are cast, or passed to any other function.
    pub(super) is_computed: bool,
    /// Whether they go to a column that the statement adds, which takes its type from them.
    pub(super) is_new: bool,
}

impl Use {
    /// The shape in which to read the values of `origin`.
    fn shape(&self, origin: &Origin) -> Result<Shape> {
        let (own, read_as) = (origin.shape.as_ref(), origin.shape.data_type());
        let is_text = |of: &&DataType| element(of).is_string();
        let stored_text = self.stored_in.iter().find(is_text);
        let text =
            self.compared_with.iter().find(is_text).or(stored_text.filter(|_| !self.is_ordered));
        let all = self
            .stored_in
            .iter()
            .chain(&self.compared_with)
            .filter(|it| !(self.is_new && **it == read_as));
        let others = Vec::from_iter(all.filter(|it| !is_text(it)));
        let becomes_text = stored_text.is_some() || (self.is_printed && self.stored_in.is_empty());
        let needs_spelling = (becomes_text && !prints_as_written(element(&read_as)))
            || (self.is_code && self.stored_in.is_empty());
        // Times that are stored as text are ordered as that text.
        let has_own_order = element(&read_as).is_numeric()
            || (element(&read_as).is_temporal() && stored_text.is_none());
        Ok(match (own, text, &others[..]) {
            (Shape::Given(_), ..) => own.clone(),
            (Shape::AsText(inner), None, _)
                if self.is_ordered && inner.data_type().is_numeric() =>
            {
                if self.is_printed {
                    return refuse_order(origin);
                } else {
                    Shape::clone(inner)
                }
            }
            (Shape::AsText(inner), ..) if **inner != Shape::Empty => own.clone(),
            (_, Some(text), _) => Shape::Given(text.clone()),
            _ if needs_spelling && self.is_ordered && has_own_order => return refuse_order(origin),
            // Values that come later may be numbers, which text would put in the wrong order.
            (Shape::AsText(_), _, []) if self.is_ordered && origin.source.is_sampled => {
                Shape::Given(DataType::Null)
            }
            (Shape::Empty, _, []) if needs_spelling || !(self.is_ordered || self.is_computed) => {
                Shape::AsText(Shape::Empty.into())
            }
            (Shape::AsText(_), _, []) => own.clone(),
            _ if needs_spelling => Shape::Given(in_lists(DataType::Utf8, depth(&read_as))),
            (.., []) => own.clone(),
            (.., [first, rest @ ..]) if let Some(members) = with_members_of(own, first) => {
                if rest.iter().all(|it| it == first) { members } else { own.clone() }
            }
            (.., [first, ..]) if let Some(exact) = self.exact_shape(origin, first) => exact,
            (.., [first, rest @ ..]) if rest.iter().all(|it| it == first) => {
                Shape::Given((*first).clone())
            }
            // A fraction must be an error there, and not be cut off.
            _ if self.stored_in.iter().any(DataType::is_integer) => Shape::Given(DataType::Int64),
            _ => own.clone(),
        })
    }

    /// A shape that loses nothing of the values, if the type of `column` could and they are not only
    /// stored in it. A value that is compared by order need not fit the column either.
    fn exact_shape(&self, origin: &Origin, column: &DataType) -> Option<Shape> {
        let (own, is_computed) = (origin.shape.as_ref(), self.is_ordered || self.is_computed);
        let is_bound = self.is_ordered && self.stored_in.is_empty();
        let digits = match own {
            Shape::Number(digits) | Shape::Float(digits) => Some(*digits),
            Shape::Empty | Shape::AsText(_) => Some(Default::default()),
            _ => None,
        };
        match (own, column) {
            (_, DataType::Decimal128(_, scale))
                if is_computed || !self.compared_with.is_empty() =>
            {
                // Further digits would show in a result, but not in a comparison.
                let has_room =
                    origin.source.is_sampled && *scale > 0 && !is_computed && !self.is_printed;
                let near = digits?.near(column);
                Some(Shape::Number(if has_room { near.with_most_digits() } else { near }))
            }
            (Shape::Number(digits), _) if column.is_numeric() && is_bound => {
                Some(Shape::Number(digits.near(column)))
            }
            (Shape::Float(_), _) if column.is_integer() && is_bound => Some(own.clone()),
            (Shape::Number(_) | Shape::Float(_), DataType::Float32)
                if is_computed && self.compared_with.is_empty() =>
            {
                Some(Shape::Given(DataType::Float64))
            }
            (Shape::Timestamp { .. }, DataType::Date32) if is_bound => Some(own.clone()),
            (Shape::Timestamp { has_nanos: true, .. }, DataType::Timestamp(_, zone))
                if is_computed =>
            {
                Some(Shape::Given(DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())))
            }
            _ => None,
        }
    }
}

fn refuse_order<T>(origin: &Origin) -> Result<T> {
    plan_err!(
        "the column {} of {} is used as text, and also ordered or calculated with: cast it there to \
         the type that you mean",
        origin.path.join("."),
        origin.file()
    )
}

/// If both are structs, `own` with all the members of `column` in their order, and then any others.
/// Each member is then typed by its own uses.
fn with_members_of(own: &Shape, column: &DataType) -> Option<Shape> {
    match (own, column) {
        (Shape::List(own), DataType::List(element)) => {
            Some(Shape::List(with_members_of(own, element.data_type())?.into()))
        }
        (Shape::Struct(own), DataType::Struct(fields)) => {
            let mut all = Members::default();
            for field in fields {
                let given = || Shape::Given(field.data_type().clone());
                all.add(field.name().clone(), own.get(field.name()).cloned().unwrap_or_else(given));
            }
            for (key, member) in &own.0 {
                all.0.entry(key.clone()).or_insert_with(|| member.clone());
            }
            Some(Shape::Struct(all))
        }
        _ => None,
    }
}

#[derive(Debug, Default)]
pub(crate) struct Uses(HashMap<Origin, Use>);

impl Uses {
    pub(super) fn of(&mut self, origin: &Origin) -> &mut Use {
        self.0.entry(origin.clone()).or_default()
    }

    /// Gives the `columns` of `source` the shapes that their uses call for.
    pub(super) fn apply(&self, source: &Arc<Source>, columns: &mut Members) -> Result<()> {
        self.apply_within(source, &[], columns)
    }

    fn apply_within(
        &self,
        source: &Arc<Source>,
        parent: &[String],
        members: &mut Members,
    ) -> Result<()> {
        for (name, (_, shape)) in &mut members.0 {
            let path = [parent, std::slice::from_ref(name)].concat();
            let origin = Origin { source: Arc::clone(source), path, shape: shape.clone().into() };
            *shape = self.0.get(&origin).unwrap_or(&Use::default()).shape(&origin)?;
            let is_list = matches!(shape, Shape::List(_));
            match shape.element_mut() {
                Shape::Struct(inner) => self.apply_within(source, &origin.path, inner)?,
                element @ Shape::Empty if is_list => *element = Shape::Text,
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if a column is not read as its use calls for, and its values could change by that. It
    /// can happen where a view has fixed the types.
    pub(crate) fn check(&self) -> Result<()> {
        for (origin, it) in &self.0 {
            let (found, wanted) = (origin.shape.data_type(), it.shape(origin)?.data_type());
            let (found, wanted) = (element(&found), element(&wanted));
            let may_change = match wanted {
                _ if found == wanted || found.is_null() => false,
                _ if found.is_string() => {
                    let has_values = origin.source.is_sampled
                        || *origin.shape != Shape::AsText(Shape::Empty.into());
                    it.is_ordered && has_values
                }
                DataType::Utf8 => {
                    it.is_code || !it.compared_with.is_empty() || !prints_as_written(found)
                }
                _ if wanted.is_integer() => !it.stored_in.is_empty() && !prints_as_written(found),
                _ => *wanted == DataType::Date32 && !it.stored_in.is_empty(),
            };
            if may_change {
                let wanted = match wanted {
                    DataType::Utf8 => "text".into(),
                    DataType::Null => "values in order".into(),
                    other => other.to_string(),
                };
                return plan_err!(
                    "the column {} of {} is used as {wanted}, but is read as another type, which \
                     could change its values: if it comes through a view, cast it there, or name \
                     the file here",
                    origin.path.join("."),
                    origin.file()
                );
            }
        }
        Ok(())
    }
}

pub(super) fn element(of: &DataType) -> &DataType {
    if let DataType::List(item) = of { element(item.data_type()) } else { of }
}

/// How many lists enclose the [`element`].
pub(super) fn depth(of: &DataType) -> usize {
    if let DataType::List(item) = of { 1 + depth(item.data_type()) } else { 0 }
}

pub(super) fn in_lists(element: DataType, depth: usize) -> DataType {
    (0..depth).fold(element, |inner, _| DataType::new_list(inner, true))
}

pub(super) fn is_whole(of: &DataType) -> bool {
    of.is_integer() || matches!(of, DataType::Decimal128(_, 0))
}

fn prints_as_written(of: &DataType) -> bool {
    is_whole(of) || matches!(of, DataType::Date32 | DataType::Struct(_))
}
