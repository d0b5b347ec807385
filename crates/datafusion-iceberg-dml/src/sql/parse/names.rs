//! Collects what a tree names, so that its tables can be loaded before it is planned.

use std::collections::{BTreeSet, HashSet};

use datafusion::common::{DataFusionError, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, ObjectNamePart, Query, TableFactor, Value, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::column_names::alias_of;
use super::time_travel::{VersionClause, VersionClauses};
use super::visit::{Flow, flow};
use crate::catalog::METADATA_COLUMNS;
use crate::source::files::FILE_NAME;

#[derive(Clone, Debug, Default)]
pub(in crate::sql) struct Names {
    /// The tables, without duplicates or CTEs, in order of appearance.
    pub(in crate::sql) tables: Vec<TableMention>,
    /// Those of `tables` that are called with arguments.
    pub(in crate::sql) functions: HashSet<ObjectName>,
    /// The quoted names that may qualify a column: those of tables, CTEs and aliases.
    pub(in crate::sql) quoted_qualifiers: HashSet<String>,
    /// The metadata columns that the tree names, in the order of [`METADATA_COLUMNS`].
    pub(in crate::sql) metadata_columns: Vec<&'static str>,
    /// Whether the tree calls `input_file_name()`. Each call has become a column of that name.
    pub(in crate::sql) has_file_name: bool,
    /// Whether there is a query anywhere in the tree.
    pub(in crate::sql) has_query: bool,
}

/// A table as a statement names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::sql) struct TableMention {
    pub(in crate::sql) name: ObjectName,
    /// If an `AS OF` clause follows the name, that clause's [`table`](VersionClause::table) span.
    pub(in crate::sql) version: Option<Span>,
}

impl TableMention {
    /// `has_version` is given the span of the name's last part, and tells whether `AS OF` follows.
    pub(in crate::sql) fn of(name: &ObjectName, has_version: impl Fn(&Span) -> bool) -> Self {
        let end = name.0.last().and_then(|part| part.as_ident()).map(|part| part.span);
        Self { name: name.clone(), version: end.filter(has_version) }
    }
}

impl Names {
    pub(super) fn note_metadata_column(found: &mut BTreeSet<usize>, name: &Ident) {
        found.extend(METADATA_COLUMNS.iter().position(|it| it.eq_ignore_ascii_case(&name.value)));
    }
}

/// Tracks which names refer to CTEs during a walk of the syntax tree.
///
/// A CTE shadows a table of the same name, except in the CTEs before it and, unless it is
/// recursive, in its own definition.
struct CteScope {
    lowers_names: bool,
    /// For each enclosing query, its CTEs and how many of them are in scope.
    queries: Vec<(Vec<String>, usize)>,
}

impl CteScope {
    fn new(lowers_names: bool) -> Self {
        Self { lowers_names, queries: Vec::new() }
    }

    fn enter(&mut self, query: &Query) {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = ctes.map(|cte| self.normalized(&cte.alias.name)).collect();
        self.queries.push((names, query.with.as_ref().is_some_and(|with| with.recursive).into()));
    }

    /// Ends a query. A query's CTEs are visited before its body, so each nested query that ends
    /// brings the next CTE into scope.
    fn leave(&mut self) {
        self.queries.pop();
        if let Some((_, defined)) = self.queries.last_mut() {
            *defined += 1;
        }
    }

    fn has(&self, name: &ObjectName) -> bool {
        let [only] = &name.0[..] else { return false };
        let Some(name) = only.as_ident().map(|name| self.normalized(name)) else { return false };
        self.queries
            .iter()
            .any(|(ctes, defined)| ctes.iter().take(*defined).any(|cte| *cte == name))
    }

    fn normalized(&self, name: &Ident) -> String {
        normalized(name, self.lowers_names)
    }
}

/// The name that DataFusion looks up.
pub(in crate::sql) fn normalized(name: &Ident, lowers_names: bool) -> String {
    if name.quote_style.is_none() && lowers_names {
        name.value.to_ascii_lowercase()
    } else {
        name.value.clone()
    }
}

pub(super) struct NameCollector<'a> {
    names: Names,
    seen: HashSet<TableMention>,
    ctes: CteScope,
    /// The statement's `AS OF` clauses that have not been matched to a table yet.
    unclaimed: &'a mut VersionClauses,
    versions: Vec<VersionClause>,
    parameters: &'a mut BTreeSet<String>,
}

impl<'a> NameCollector<'a> {
    pub(super) fn new(
        lowers_names: bool,
        unclaimed: &'a mut VersionClauses,
        parameters: &'a mut BTreeSet<String>,
    ) -> Self {
        let (names, seen, versions) = Default::default();
        Self { names, seen, ctes: CteScope::new(lowers_names), unclaimed, versions, parameters }
    }

    fn add_table(&mut self, table: TableMention) {
        if self.seen.insert(table.clone()) {
            self.names.tables.push(table);
        }
    }

    fn add_qualifier(&mut self, name: &Ident) {
        if name.quote_style.is_some() {
            self.names.quoted_qualifiers.insert(name.value.clone());
        }
    }

    /// `metadata_columns` are indexes into [`METADATA_COLUMNS`].
    pub(super) fn finish(
        mut self,
        metadata_columns: BTreeSet<usize>,
    ) -> (Names, Vec<VersionClause>) {
        self.names.metadata_columns =
            metadata_columns.into_iter().map(|at| METADATA_COLUMNS[at]).collect();
        (self.names, self.versions)
    }
}

impl VisitorMut for NameCollector<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.names.has_query = true;
        self.ctes.enter(query);
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        ctes.for_each(|cte| self.add_qualifier(&cte.alias.name));
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.ctes.leave();
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::Table { name, args: Some(_), .. } = factor {
            self.names.functions.insert(name.clone());
        }
        if let Some(alias) = alias_of(factor) {
            self.add_qualifier(&alias.name);
        }
        Flow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        name.0.iter().filter_map(|part| part.as_ident()).for_each(|part| self.add_qualifier(part));
        let table = TableMention::of(name, |end| self.unclaimed.contains_key(end));
        self.versions.extend(table.version.and_then(|end| self.unclaimed.remove(&end)));
        if table.version.is_some() || !self.ctes.has(name) {
            self.add_table(table);
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
        {
            self.parameters.insert(name.clone());
        } else if let Expr::Function(call) = expr
            && let [ObjectNamePart::Identifier(name)] = &call.name.0[..]
            && name.value.eq_ignore_ascii_case("input_file_name")
        {
            if !call.to_string().eq_ignore_ascii_case(FILE_NAME) {
                return flow(plan_err!("input_file_name takes no arguments or clauses"));
            }
            self.names.has_file_name = true;
            *expr = Expr::Identifier(Ident::with_quote_and_span('`', name.span, FILE_NAME));
        }
        Flow::Continue(())
    }
}
