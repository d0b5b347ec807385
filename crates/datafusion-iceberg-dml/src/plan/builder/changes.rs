//! Checks an `APPLY CHANGES` against its target, and plans the query that gives its events.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit, when};
use iceberg::spec::{FormatVersion, MAIN_BRANCH, NestedField, NestedFieldRef, PrimitiveType, Type};

use super::assignments::{in_dialect, position_of, source_column, stored, value_by_name};
use super::new_columns::builder_for;
use super::{analyzed_schema, evolution};
use crate::catalog::IcebergTable;
use crate::error::{near, refuse, unsupported};
use crate::exec::apply::{Kept, RULES, Rules, Tag, names};
use crate::expr::assign::Members;
use crate::letter_case::is_same_name;
use crate::session::SqlDialect;
use crate::source::text::{Uses, reads_text};

const BOUNDS: [&str; 2] = ["__START_AT", "__END_AT"];

/// A choice of columns: `a, b` or `* EXCEPT (a, b)`.
#[derive(Clone, Debug)]
pub(crate) enum Chosen {
    Only(Vec<String>),
    Except(Vec<String>),
}

impl Chosen {
    pub(crate) const ALL: Self = Self::Except(Vec::new());

    pub(crate) fn names(&self) -> &[String] {
        let (Self::Only(names) | Self::Except(names)) = self;
        names
    }

    fn has(&self, name: &str) -> bool {
        self.names().iter().any(|it| is_same_name(it, name)) == matches!(self, Self::Only(_))
    }
}

/// The clauses of the statement, with expressions of the type `E`.
#[derive(Clone, Debug)]
pub(crate) struct ChangeClauses<E> {
    pub(crate) keys: Vec<String>,
    pub(crate) ignores_nulls: bool,
    pub(crate) deletes: Option<E>,
    pub(crate) truncates: Option<E>,
    pub(crate) sequence: Vec<E>,
    /// The parts of the sequence that are written with a CAST. Binding drops one that changes nothing.
    pub(crate) casts: Vec<E>,
    pub(crate) columns: Chosen,
    /// For SCD type 2, the tracked columns.
    pub(crate) history: Option<Chosen>,
}

pub(crate) struct BoundChanges {
    pub(crate) target: IcebergTable,
    pub(crate) rules: Arc<Rules>,
    /// For SCD type 2, `__START_AT` and `__END_AT`.
    pub(crate) bounds: Option<[NestedFieldRef; 2]>,
    /// Gives the values of [`Rules::columns`], the parts of the sequence, and a [`Tag`].
    pub(crate) events: LogicalPlan,
}

impl ChangeClauses<Expr> {
    /// Adds to `table` the chosen columns of `source` that it lacks, and those of a history.
    ///
    /// `spell` restores the spelling of the source's names.
    pub(crate) fn evolve(
        &self,
        state: &SessionState,
        table: IcebergTable,
        source: &LogicalPlan,
        spell: impl Fn(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<IcebergTable> {
        let mut columns = source.schema().columns();
        columns.retain(|it| self.columns.has(&it.name) && !is_bound(&it.name));
        let mut columns = Vec::from_iter(columns.into_iter().map(Expr::Column));
        let is_missing =
            |name: &&str| self.history.is_some() && position_of(table.fields(), name).is_none();
        for name in BOUNDS.into_iter().filter(is_missing) {
            let member = |(nth, part): (usize, &Expr)| {
                let name =
                    part.try_as_col().map_or(format!("col{}", nth + 1), |it| it.name.clone());
                [lit(name), part.clone()]
            };
            columns.push(match &self.sequence[..] {
                [only] => only.clone().alias(name),
                parts => {
                    named_struct(parts.iter().enumerate().flat_map(member).collect()).alias(name)
                }
            });
        }
        let chosen = spell(LogicalPlanBuilder::from(source.clone()).project(columns)?.build()?)?;
        evolution::evolve(state, table, &chosen, vec![Vec::new()])
    }

    /// Under schema evolution, which `evolves` says, a column that the source lacks has its
    /// default.
    pub(crate) fn bind(
        self,
        state: &SessionState,
        target: IcebergTable,
        source: LogicalPlan,
        evolves: bool,
        uses: &mut Uses,
    ) -> Result<BoundChanges> {
        self.check(&target, source.schema())?;
        let bounds = self.history.as_ref().map(|_| bounds_of(&target)).transpose()?;
        let is_given = |it: &&NestedFieldRef| {
            self.columns.has(&it.name) && !(bounds.is_some() && is_bound(&it.name))
        };
        let columns = Vec::from_iter(target.fields().iter().filter(is_given).map(optional));
        let keys = self.keys_among(&columns)?;
        let mut values = Vec::new();
        for (at, field) in columns.iter().enumerate() {
            values.push(if evolves && !keys.contains(&at) {
                evolution::value_or_default(&target, field, source.schema())?
            } else {
                value_by_name(&target, field, source.schema())?
            });
        }

        let parts = parts_of(state, &source, &self.sequence)?;
        let stored_in = |(part, of): &(Expr, DataType)| {
            let is_its = |it: &NestedFieldRef| {
                source_column(&target, source.schema(), &it.name)
                    .is_ok_and(|it| it.as_ref() == Some(part))
                    && keeps_order(of, &it.field_type)
            };
            columns.iter().position(is_its)
        };
        let (kept, types) = match (&bounds, parts.iter().map(stored_in).collect::<Option<Vec<_>>>())
        {
            (Some([start, _]), _) => {
                let kept = Kept::History { tracked: self.tracked(&columns, &keys)? };
                (kept, types_of_bound(start, &parts)?)
            }
            (None, Some(at)) => {
                let types = at.iter().map(|it| columns[*it].field_type.as_ref().clone()).collect();
                (Kept::InColumns(at), types)
            }
            (None, None) => (Kept::Beside, types_beside(&target, &source, &parts, &self.casts)?),
        };
        let is_unsure = |nth: &usize| {
            let is_text = types[*nth] == PrimitiveType::String.into();
            let part = &parts[*nth].0;
            is_text && is_member(part) && !self.casts.contains(part) && reads_text(&source)
        };
        let unsure_parts = Vec::from_iter((0..parts.len()).filter(is_unsure));
        let mut row = Vec::from_iter(
            values.into_iter().enumerate().map(|(at, it)| it.alias(names::value(at))),
        );
        for (nth, ((part, _), of)) in parts.into_iter().zip(&types).enumerate() {
            let field = NestedField::optional(0, "SEQUENCE BY", of.clone());
            row.push(stored(&field, &field.name, Some(part))?.alias(names::sequence(nth)));
        }
        row.push(self.tag(state, &source)?.alias(names::TAG));
        let row = row.into_iter().map(|it| in_dialect(it, state.config_options(), Members::ByName));
        let row = row.collect::<Result<Vec<_>>>()?;
        uses.trace(
            &[&source],
            &Vec::from_iter(&row),
            SqlDialect::of(state.config_options()).casts(),
        )?;
        let rules = Rules {
            columns,
            keys,
            sequence: types,
            kept,
            ignores_nulls: self.ignores_nulls,
            unsure_parts,
        };
        let events = LogicalPlanBuilder::from(source).project(row)?.build()?;
        Ok(BoundChanges { target, rules: Arc::new(rules), bounds, events })
    }

    fn check(&self, target: &IcebergTable, source: &DFSchema) -> Result<()> {
        let table = &target.table;
        let clauses = [
            (table.branch() != Some(MAIN_BRANCH), "a branch or a past version as its target"),
            (table.metadata().format_version() == FormatVersion::V1, "a table of format version 1"),
            (self.history.is_some() && self.truncates.is_some(), "both TRUNCATE and SCD TYPE 2"),
        ];
        refuse("APPLY CHANGES", &clauses)?;
        let own = || target.fields().iter().map(|it| it.name.as_str());
        let may_be_sources = matches!(self.columns, Chosen::Except(_));
        let others = source.fields().iter().map(|it| it.name().as_str()).filter(|_| may_be_sources);
        let known = Vec::from_iter(own().chain(others));
        match self
            .columns
            .names()
            .iter()
            .find(|name| !known.iter().any(|it| is_same_name(it, name)))
        {
            Some(name) => plan_err!("{} has no column {name}{}", table.ident(), near(name, known)),
            None => Ok(()),
        }
    }

    fn keys_among(&self, columns: &[NestedFieldRef]) -> Result<Vec<usize>> {
        let mut keys = positions(columns, &self.keys, "the key")?;
        keys.sort_by_key(|at| columns[*at].id);
        keys.dedup();
        let is_unfit = |it: &&NestedFieldRef| {
            !it.field_type.is_primitive() || it.field_type.is_floating_type()
        };
        match keys.iter().map(|at| &columns[*at]).find(is_unfit) {
            Some(key) => {
                unsupported(format!("the key {}, which is nested or floating-point,", key.name))
            }
            None => Ok(keys),
        }
    }

    fn tracked(&self, columns: &[NestedFieldRef], keys: &[usize]) -> Result<Vec<usize>> {
        let chosen = self.history.as_ref().unwrap_or(&Chosen::ALL).clone();
        positions(columns, chosen.names(), "TRACK HISTORY ON")?;
        Ok((0..columns.len())
            .filter(|at| !keys.contains(at) && chosen.has(&columns[*at].name))
            .collect())
    }

    fn tag(&self, state: &SessionState, source: &LogicalPlan) -> Result<Expr> {
        let mut tag = lit(Tag::Upsert as u8);
        for (condition, then) in [(&self.deletes, Tag::Delete), (&self.truncates, Tag::Truncate)] {
            let Some(condition) = condition else { continue };
            let of = type_of(state, source, condition)?;
            if !matches!(of, DataType::Boolean | DataType::Null) {
                return plan_err!("a condition must be boolean, and {condition} is {of}");
            }
            tag = when(condition.clone(), lit(then as u8)).otherwise(tag)?;
        }
        Ok(tag)
    }
}

fn positions(columns: &[NestedFieldRef], names: &[String], what: &str) -> Result<Vec<usize>> {
    let position = |name: &String| {
        position_of(columns, name).ok_or_else(|| {
            let hint = near(name, columns.iter().map(|it| &it.name));
            plan_datafusion_err!(
                "{what} {name} is not among the columns that the events give{hint}"
            )
        })
    };
    names.iter().map(position).collect()
}

/// A delete has no values, so NOT NULL is checked only when a row is written.
fn optional(field: &NestedFieldRef) -> NestedFieldRef {
    Arc::new(NestedField { required: false, ..field.as_ref().clone() })
}

/// Whether `part` is a member of a struct, as it is. JSON may quote a number there, as Debezium does
/// Oracle's `scn`, but also has true text, such as the name of MySQL's log file.
fn is_member(part: &Expr) -> bool {
    matches!(part, Expr::ScalarFunction(it) if it.name() == "get_field")
}

fn is_bound(name: &str) -> bool {
    BOUNDS.iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn bounds_of(target: &IcebergTable) -> Result<[NestedFieldRef; 2]> {
    let find = |name| position_of(target.fields(), name).map(|at| optional(&target.fields()[at]));
    match BOUNDS.map(find) {
        [Some(start), Some(end)] if types_in(&start) == types_in(&end) => Ok([start, end]),
        _ => plan_err!(
            "SCD TYPE 2 needs the columns __START_AT and __END_AT, both of the sequence's type: add \
             them to {}, or apply the changes WITH SCHEMA EVOLUTION",
            target.table.ident()
        ),
    }
}

fn types_in(bound: &NestedField) -> Vec<Type> {
    match bound.field_type.as_ref() {
        Type::Struct(of) => of.fields().iter().map(|it| it.field_type.as_ref().clone()).collect(),
        other => vec![other.clone()],
    }
}

fn types_of_bound(start: &NestedField, parts: &[(Expr, DataType)]) -> Result<Vec<Type>> {
    let types = types_in(start);
    if types.len() == parts.len() && parts.iter().zip(&types).all(|((_, a), b)| keeps_order(a, b)) {
        return Ok(types);
    }
    let given = Vec::from_iter(parts.iter().map(|(_, of)| of.to_string())).join(", ");
    plan_err!("{} cannot hold the sequence in its order, which is of the type {given}", start.name)
}

/// Whether values of the type `from` stay in order, and apart, in a column of the type `to`. Text
/// stands for the value that it spells.
fn keeps_order(from: &DataType, to: &Type) -> bool {
    use PrimitiveType::*;
    let Some(to) = to.as_primitive_type() else { return false };
    from.is_string()
        || from.is_null()
        || match to {
            Int | Long => from.is_integer(),
            Decimal { .. } => from.is_integer() || from.is_decimal(),
            Float | Double => from.is_numeric(),
            Date => matches!(from, DataType::Date32 | DataType::Date64),
            Timestamp | Timestamptz | TimestampNs | TimestamptzNs | Time => from.is_temporal(),
            String => false,
            _ => true,
        }
}

fn type_of(state: &SessionState, source: &LogicalPlan, value: &Expr) -> Result<DataType> {
    let query = LogicalPlanBuilder::from(source.clone()).project([value.clone()])?.build()?;
    Ok(analyzed_schema(state, &query)?.field(0).data_type().clone())
}

/// The parts of the sequence and their types, with a struct replaced by its members.
fn parts_of(
    state: &SessionState,
    source: &LogicalPlan,
    sequence: &[Expr],
) -> Result<Vec<(Expr, DataType)>> {
    let mut parts = Vec::new();
    for part in sequence {
        if part.is_volatile() {
            return plan_err!(
                "SEQUENCE BY must give the same answer each time, and {part} does not"
            );
        }
        match type_of(state, source, part)? {
            DataType::Struct(members) if !members.is_empty() => {
                let members = members.iter().map(|it| get_field(part.clone(), it.name().as_str()));
                parts.extend(parts_of(state, source, &Vec::from_iter(members))?);
            }
            of if of.is_nested() => return unsupported(format!("a sequence of the type {of}")),
            of => parts.push((part.clone(), of)),
        }
    }
    Ok(parts)
}

/// Types for a sequence that no column holds: those of the earlier batches, if it fits them. The
/// first batch's are made wide, since it may have narrower ones than another.
fn types_beside(
    target: &IcebergTable,
    source: &LogicalPlan,
    parts: &[(Expr, DataType)],
    casts: &[Expr],
) -> Result<Vec<Type>> {
    let fits = |((_, of), to): (&(Expr, DataType), &Type)| !of.is_decimal() && keeps_order(of, to);
    let recorded = target.table.metadata().properties().get(RULES);
    if let Some(types) = recorded.and_then(|it| Rules::recorded_types(it))
        && types.len() == parts.len()
        && parts.iter().zip(&types).all(fits)
    {
        return Ok(types);
    }
    // One value such as 007 makes a file's column text, in which 9 comes after 10.
    let is_unsure = |(part, of): &&(Expr, DataType)| {
        of.is_string() && part.try_as_col().is_some() && !casts.contains(part)
    };
    if let Some((part, _)) = parts.iter().find(is_unsure).filter(|_| reads_text(source)) {
        return plan_err!(
            "the sequence {part} may be text or a number, whose orders differ: CAST it to say which"
        );
    }
    let mut types = builder_for(source)?;
    let widest = |(_, of): &(Expr, DataType)| {
        let of = if of.is_null() { &DataType::Int64 } else { of };
        Ok(match types.type_for(of, "SEQUENCE BY")? {
            Type::Primitive(PrimitiveType::Int) => PrimitiveType::Long.into(),
            Type::Primitive(PrimitiveType::Float) => PrimitiveType::Double.into(),
            Type::Primitive(PrimitiveType::Decimal { scale, .. }) => {
                PrimitiveType::Decimal { precision: 38, scale }.into()
            }
            other => other,
        })
    };
    parts.iter().map(widest).collect()
}
