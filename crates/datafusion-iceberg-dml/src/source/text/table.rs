//! Text files as a table: which columns it has, and in which types it reads them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;

use super::sample::sample;
use super::shape::{Members, Shape};
use super::{Envelopes, Mentions, TextOptions, Uses};
use crate::source::listing::{DataFile, Location};

#[derive(Clone, Debug)]
pub(crate) struct TextTable {
    pub(super) source: Arc<Source>,
    /// The columns of the files, and then those of their folders.
    pub(super) columns: Members,
    /// Has a field for each of `columns`, and then perhaps one for the file's name.
    pub(super) schema: SchemaRef,
}

/// What stays the same while a statement settles the types of the columns.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) location: Location,
    pub(super) files: Vec<DataFile>,
    /// As they were given. `options` also says whether there is a header.
    stated: TextOptions,
    pub(super) options: TextOptions,
    pub(super) mentions: Arc<Mentions>,
    /// Whether the columns were inferred from only some of the records.
    pub(super) is_sampled: bool,
}

impl TextTable {
    /// Reads about `sample_size` bytes to find the columns, or all of them if it is 0.
    pub(in crate::source) async fn open(
        location: Location,
        files: Vec<DataFile>,
        stated: TextOptions,
        mentions: &Arc<Mentions>,
        sample_size: u64,
    ) -> Result<Self> {
        let takes_all = sample_size == 0 || stated.infers_schema == Some(true);
        let budget = if takes_all { u64::MAX } else { sample_size };
        let (store, mut options) = (location.store.as_ref(), stated.clone());
        if options.is_sparks && !options.is_json && options.header.is_none() {
            // Spark takes the first line for data, and would refuse a statement that uses its
            // names.
            let trial = TextOptions { header: Some(true), ..options.clone() };
            let is_header = options.columns.is_none()
                && sample(store, &files[..1], &trial, 1)
                    .await
                    .is_ok_and(|(columns, _)| are_meant(&columns, mentions));
            options.header = Some(is_header);
        }
        let (mut columns, mut is_whole) = (Members::default(), true);
        match &options.columns {
            Some(declared) => declared.iter().for_each(|field| {
                columns.add(field.name().clone(), Shape::Given(field.data_type().clone()));
            }),
            None => (columns, is_whole) = sample(store, &files, &options, budget).await?,
        }
        if let Some(envelopes) = &options.envelopes {
            declare(&mut columns, envelopes, mentions);
        }
        if options.is_sparks && options.is_json && options.columns.is_none() {
            sort_members(&mut columns);
        }
        for (key, value) in files.iter().flat_map(|file| &file.folders.0) {
            let shape = value.as_ref().map(|it| Shape::of_value(it, false, &Default::default()));
            if !matches!(columns.get(key), Some(Shape::Given(_))) {
                columns.add(key.clone(), shape.unwrap_or_default());
            }
        }
        for (name, (_, shape)) in &mut columns.0 {
            *shape = match (&*shape, mentions.namesake(name)) {
                (Shape::Given(_) | Shape::Struct(_) | Shape::List(_), _) => continue,
                (_, Some(DataType::Utf8)) => Shape::Given(DataType::Utf8),
                (Shape::Empty, _) if mentions.texts.contains(name) => {
                    Shape::AsText(Shape::Text.into())
                }
                (own, _) if mentions.texts.contains(name) => Shape::AsText(own.clone().into()),
                (Shape::Float(it), Some(near)) if near.is_decimal() => Shape::Number(it.near(near)),
                (Shape::Number(it), Some(near)) if near.is_numeric() => {
                    Shape::Number(it.near(near))
                }
                _ => continue,
            };
        }
        let (mentions, is_sampled) = (Arc::clone(mentions), !is_whole);
        let source = Arc::new(Source { location, files, stated, options, mentions, is_sampled });
        Ok(Self { source, schema: Arc::new(Schema::new(columns.fields())), columns })
    }

    /// Lists and samples the files again, for another statement.
    pub(crate) async fn reopen(&self, mentions: &Arc<Mentions>, sample_size: u64) -> Result<Self> {
        let Source { location, stated, .. } = self.source.as_ref();
        let files = location.list().await.map_err(|error| location.explain(&error))?;
        Self::open(location.clone(), files, stated.clone(), mentions, sample_size).await
    }

    /// Whether records that were not sampled may have more columns.
    pub(crate) fn may_have_more_columns(&self) -> bool {
        self.source.is_sampled && self.source.options.is_json
    }

    /// Advice for a statement that cannot be planned, if it names a member of an empty column.
    pub(crate) fn advice(&self) -> Option<String> {
        let Source { mentions, location, .. } = self.source.as_ref();
        let (_, (name, _)) = self.columns.0.iter().find(|(key, (_, shape))| {
            *shape == Shape::AsText(Shape::Empty.into())
                && mentions.has(key)
                && !mentions.wholes.contains(*key)
        })?;
        Some(format!(
            "{name} is always NULL in {}, so its members are unknown: declare a schema",
            location.written
        ))
    }

    /// Adds `column`, which has the URL of each row's file.
    pub(crate) fn with_file_names(mut self, column: Field) -> Self {
        let fields = self.schema.fields().iter().cloned().chain([Arc::new(column)]);
        self.schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        self
    }

    /// The table with the types that `uses` call for. `None` if it has those already.
    pub(crate) fn retyped(&self, uses: &Uses) -> Result<Option<Self>> {
        let mut columns = self.columns.clone();
        uses.apply(&self.source, &mut columns).map(|()| self.with_columns(columns))
    }

    /// Like [`retyped`](Self::retyped), but a column that has the name of one of the target's goes
    /// there.
    pub(crate) fn typed_by_name(&self) -> Option<Self> {
        let mut columns = self.columns.clone();
        for (name, (_, shape)) in columns.0.iter_mut() {
            match (&*shape, self.source.mentions.namesake(name)) {
                (Shape::Given(_), _) | (_, None) => {}
                (Shape::AsText(inner), _) if **inner != Shape::Empty => {}
                // These have been adapted to the column already, and must not be rounded.
                (Shape::Number(_) | Shape::Float(_), Some(of)) if of.is_numeric() => {}
                (_, Some(of)) => *shape = Shape::Given(of.clone()),
            }
        }
        self.with_columns(columns)
    }

    fn with_columns(&self, columns: Members) -> Option<Self> {
        let fields = [&columns.fields()[..], &self.schema.fields()[columns.0.len()..]].concat();
        let (source, schema) = (Arc::clone(&self.source), Arc::new(Schema::new(fields)));
        (columns != self.columns).then_some(Self { source, columns, schema })
    }
}

/// Gives `columns` the types in the schemas of Debezium's events, unless they go to a table's.
fn declare(columns: &mut Members, envelopes: &Envelopes, mentions: &Mentions) {
    // Files of nothing but Kafka's tombstones have no records, and so any member will do.
    if columns.0.is_empty() {
        let mut source = Members::default();
        let mut names = Vec::from_iter(&mentions.names);
        names.sort();
        names.into_iter().for_each(|name| source.add(name.clone(), Shape::Empty));
        columns.add("_op".into(), Shape::Text);
        columns.add("_source".into(), Shape::Struct(source));
        columns.add("_ts_ms".into(), Shape::Empty);
    }
    for (name, of) in envelopes.declared() {
        columns.add(name.clone(), Shape::Empty);
        if let (Some(of), None) = (of, mentions.namesake(&name)) {
            columns.0.insert(name.to_lowercase(), (name, Shape::Given(of)));
        }
    }
    // A batch of nothing but deletes and truncations may not show all columns.
    for field in mentions.target.iter().filter(|_| !envelopes.has_seen_row()) {
        columns.add(field.name().clone(), Shape::Empty);
    }
    for name in ["_op", "_source", "_ts_ms"] {
        let last = columns.0.len().saturating_sub(1);
        columns.0.get_index_of(name).into_iter().for_each(|at| columns.0.move_index(at, last));
    }
}

/// Whether a statement means a file's first line as the header `columns`.
fn are_meant(columns: &Members, mentions: &Mentions) -> bool {
    let is_numbered =
        |name: &String| name.strip_prefix("_c").is_some_and(|it| it.parse::<u32>().is_ok());
    let mut names = columns.0.keys();
    let goes_by_position = mentions.has_column_aliases || mentions.names.iter().any(is_numbered);
    (!goes_by_position && names.clone().any(|it| mentions.wholes.contains(it)))
        || names.all(|it| mentions.namesake(it).is_some())
}

/// Spark puts the members of JSON in the order of their names.
fn sort_members(members: &mut Members) {
    members.0.sort_by(|_, one, _, other| one.0.cmp(&other.0));
    for (_, shape) in members.0.values_mut() {
        if let Shape::Struct(inner) = shape.element_mut() {
            sort_members(inner);
        }
    }
}
