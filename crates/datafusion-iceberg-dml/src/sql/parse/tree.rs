//! A syntax tree in sqlparser's types, plus the clauses that those types cannot represent.

use std::collections::BTreeSet;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::sql::parser::{CopyToSource, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, SelectItem, SetExpr, Statement, TableFactor, TableWithJoins, With,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::ColumnNames;
use super::aggregate_calls::AggregateRefusals;
use super::limits::DepthLimiter;
use super::names::{NameCollector, Names};
use super::quirks::FixParserQuirks;
use super::refusals::{MisreadByDataFusion, Refusals};
use super::spark::SparkClauses;
use super::time_travel::{VersionClause, VersionClauses};
use super::tokens::Grammar;
use super::visit::{Visitor, walk};
use crate::plan::builder::ChangeClauses;
use crate::source::files::FileSource;

#[derive(Clone, Debug)]
pub(in crate::sql) struct Tree {
    pub(in crate::sql) statement: DataFusionStatement,
    /// Whether it is a MERGE WITH SCHEMA EVOLUTION.
    pub(in crate::sql) evolves_schema: bool,
    /// Whether it is an `INSERT ... BY NAME`.
    pub(in crate::sql) inserts_by_name: bool,
    /// The condition of `INSERT ... REPLACE WHERE`.
    pub(in crate::sql) replace_where: Option<Box<Expr>>,
    /// The clauses of APPLY CHANGES, whose target and source are those of the tree's MERGE.
    pub(in crate::sql) changes: Option<Box<ChangeClauses<Expr>>>,
    /// The `AS OF` clauses of the tree's tables.
    pub(in crate::sql) versions: Vec<VersionClause>,
    /// The files that table functions read, each with the name that has replaced its call.
    pub(in crate::sql) files: Vec<(String, FileSource)>,
    pub(in crate::sql) names: Box<Names>,
}

impl Tree {
    pub(super) fn new(statement: DataFusionStatement) -> Self {
        let (versions, names) = Default::default();
        Self {
            statement,
            evolves_schema: false,
            inserts_by_name: false,
            replace_where: None,
            changes: None,
            files: Vec::new(),
            versions,
            names,
        }
    }

    pub(super) fn of(statement: Statement) -> Self {
        Self::new(DataFusionStatement::Statement(Box::new(statement)))
    }

    /// The tree of a statement that was not parsed, but put together.
    pub(in crate::sql) fn checked(statement: Statement, options: &ConfigOptions) -> Result<Self> {
        let mut tree = Self::of(statement);
        tree.check(&Grammar::new(options)?, &mut Default::default(), &mut Default::default())?;
        Ok(tree)
    }

    /// `SELECT value`.
    pub(super) fn constant(value: Expr) -> Result<Self> {
        let mut query = select_from(None)?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.projection = vec![SelectItem::UnnamedExpr(value)];
        }
        Ok(Self::of(Statement::Query(query)))
    }

    /// `SELECT * FROM table WHERE condition`.
    pub(super) fn condition(table: ObjectName, condition: Expr) -> Result<Self> {
        let mut query = select_from(Some(table))?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.selection = Some(condition);
        }
        Ok(Self::of(Statement::Query(query)))
    }

    /// The statement, without any EXPLAIN, if it is in sqlparser's syntax.
    pub(in crate::sql) fn inner(&self) -> Option<&Statement> {
        let statement = match &self.statement {
            DataFusionStatement::Explain(explain) => &explain.statement,
            other => other,
        };
        match statement {
            DataFusionStatement::Statement(statement) => Some(statement),
            _ => None,
        }
    }

    pub(in crate::sql) fn inner_mut(&mut self) -> Option<&mut Statement> {
        let statement = match &mut self.statement {
            DataFusionStatement::Explain(explain) => &mut explain.statement,
            other => other,
        };
        if let DataFusionStatement::Statement(statement) = statement {
            Some(statement)
        } else {
            None
        }
    }

    /// The INSERT, MERGE, UPDATE or DELETE in this tree, looking through EXPLAIN, and its CTEs.
    pub(in crate::sql) fn explained_write(&self) -> Option<(&Statement, Option<&With>)> {
        match self.inner()? {
            Statement::Query(query) => match query.body.as_ref() {
                SetExpr::Insert(write)
                | SetExpr::Merge(write)
                | SetExpr::Update(write)
                | SetExpr::Delete(write) => Some((write, query.with.as_ref())),
                _ => None,
            },
            write @ (Statement::Insert(_)
            | Statement::Merge(_)
            | Statement::Update(_)
            | Statement::Delete(_)) => Some((write, None)),
            _ => None,
        }
    }

    /// Like [`explained_write`](Self::explained_write), but `None` under EXPLAIN.
    pub(in crate::sql) fn write(&self) -> Option<&Statement> {
        match self.statement {
            DataFusionStatement::Explain(_) => None,
            _ => Some(self.explained_write()?.0),
        }
    }

    /// Whether it is a DROP or a CREATE SCHEMA, which are commands in an Iceberg catalog.
    pub(super) fn is_catalog_change(&self) -> bool {
        matches!(self.inner(), Some(Statement::Drop { .. } | Statement::CreateSchema { .. }))
    }

    /// Shows each node to every visitor, in order.
    pub(in crate::sql) fn visit(&mut self, visitors: &mut [Visitor]) -> Result<()> {
        walk_statement(&mut self.statement, visitors)?;
        if let Some(clauses) = &mut self.changes {
            let conditions = clauses.deletes.iter_mut().chain(&mut clauses.truncates);
            conditions.chain(&mut clauses.sequence).try_for_each(|it| walk(it, visitors))?;
        }
        walk(&mut self.replace_where, visitors)
    }

    /// Refuses unsupported syntax, fixes parser quirks, limits depth, and collects the names.
    ///
    /// Moves the tree's own clauses out of `versions`, and adds its placeholders to `parameters`.
    pub(super) fn check(
        &mut self,
        grammar: &Grammar,
        versions: &mut VersionClauses,
        parameters: &mut BTreeSet<String>,
    ) -> Result<()> {
        // Fix the quirks in a walk of their own: that flattens chains which the parser has nested,
        // and which the depth limit would otherwise refuse.
        copy_from_query(&mut self.statement)?;
        if grammar.is_sparks() {
            self.visit(&mut [&mut SparkClauses::default(), &mut Refusals])?;
        } else {
            self.visit(&mut [
                &mut Refusals,
                &mut MisreadByDataFusion,
                &mut FixParserQuirks,
                &mut AggregateRefusals,
            ])?;
        }

        let mut collector = NameCollector::new(grammar.lowers_names, versions, parameters);
        let mut metadata_columns = BTreeSet::new();
        let mut columns =
            ColumnNames::new(|name, _| Names::note_metadata_column(&mut metadata_columns, name));
        self.visit(&mut [&mut DepthLimiter::default(), &mut collector, &mut columns])?;
        (*self.names, self.versions) = collector.finish(metadata_columns);
        self.versions.iter_mut().try_for_each(|it| it.value.check(grammar, versions, parameters))
    }
}

/// Turns `COPY table TO` into the COPY of a query, so that visitors find the table.
fn copy_from_query(statement: &mut DataFusionStatement) -> Result<()> {
    match statement {
        DataFusionStatement::Explain(explain) => copy_from_query(&mut explain.statement)?,
        DataFusionStatement::CopyTo(copy) if let CopyToSource::Relation(table) = &copy.source => {
            copy.source = CopyToSource::Query(select_from(Some(table.clone()))?);
        }
        _ => {}
    }
    Ok(())
}

fn walk_statement(statement: &mut DataFusionStatement, visitors: &mut [Visitor]) -> Result<()> {
    match statement {
        DataFusionStatement::Statement(statement) => walk(statement, visitors),
        DataFusionStatement::Explain(explain) => walk_statement(&mut explain.statement, visitors),
        DataFusionStatement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => walk(query, visitors),
            CopyToSource::Relation(_) => Ok(()),
        },
        DataFusionStatement::CreateExternalTable(_) | DataFusionStatement::Reset(_) => Ok(()),
    }
}

/// `SELECT * FROM table`, or just `SELECT *`.
///
/// The query is parsed from text, because sqlparser's nodes have dozens of fields and no defaults.
pub(in crate::sql) fn select_from(table: Option<ObjectName>) -> Result<Box<Query>> {
    let text = if table.is_some() { "SELECT * FROM t" } else { "SELECT *" };
    let mut query = Parser::new(&GenericDialect).try_with_sql(text)?.parse_query()?;
    if let (SetExpr::Select(select), Some(table)) = (query.body.as_mut(), table)
        && let [TableWithJoins { relation: TableFactor::Table { name, .. }, .. }] =
            &mut select.from[..]
    {
        *name = table;
    }
    Ok(query)
}
