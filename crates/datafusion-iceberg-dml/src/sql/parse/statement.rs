//! The parser's output: typed fields for our own statements, and a [`Tree`] for DataFusion's.
//!
//! An expression that must be a constant is stored as the tree `SELECT expression`, which the
//! binder evaluates.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::ExplainStatement;
use datafusion::sql::sqlparser::ast::ObjectName;
use iceberg::spec::SnapshotRetention;
use iceberg_txn::Version;
use iceberg_txn::alter::{Alteration, IfExists};

use super::{FileView, JobStatement, TableMention, Tree};
use crate::command::alter_table::ColumnChanges;
use crate::command::create_table::TableDefinition;
use crate::command::transactions::Control;
use crate::error::refuse;

#[derive(Debug)]
pub(in crate::sql) enum Statement {
    /// A query, an INSERT, MERGE, UPDATE or DELETE, or any other statement in DataFusion's syntax.
    Tree(Tree),
    /// EXPLAIN of one of the variants below. The EXPLAIN of a `Tree` is part of that tree.
    Explain(Explain, Box<Statement>),
    CreateTable(Box<CreateTable>),
    FileView(FileView),
    AlterTable {
        table: ObjectName,
        action: AlterAction,
    },
    Call {
        procedure: ObjectName,
        arguments: Vec<Argument>,
    },
    Optimize {
        table: ObjectName,
        condition: Option<Tree>,
    },
    Vacuum {
        table: ObjectName,
        retained_ms: Option<i64>,
        dry_run: bool,
    },
    ShowProperties(ObjectName),
    Transaction(Control),
    Job(JobStatement),
    /// SET or RESET. RESET is stored as the empty string, which restores the default.
    Set {
        key: String,
        value: SettingValue,
    },
}

#[derive(Debug)]
pub(in crate::sql) struct Explain {
    pub(in crate::sql) analyze: bool,
    pub(in crate::sql) verbose: bool,
    pub(in crate::sql) format: Option<String>,
}

/// CREATE TABLE, with the part before the query parsed by both grammars.
///
/// Iceberg catalogs and DataFusion's accept different types and clauses, and only the binder knows
/// which kind `name` is in. It reports a syntax error only from the grammar that applies.
#[derive(Debug)]
pub(in crate::sql) struct CreateTable {
    pub(in crate::sql) name: ObjectName,
    pub(in crate::sql) iceberg: Result<(TableDefinition, Defaults), Arc<DataFusionError>>,
    pub(in crate::sql) datafusion: Result<Tree, Arc<DataFusionError>>,
    /// Whether it says `USING iceberg`.
    pub(in crate::sql) asks_for_iceberg: bool,
    pub(in crate::sql) query: Option<Tree>,
    /// The table after LIKE.
    pub(in crate::sql) model: Option<ObjectName>,
}

/// Each DEFAULT expression, with the index of its column or column change.
type Defaults = Vec<(usize, Tree)>;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a statement has one, and it is moved once")]
pub(in crate::sql) enum AlterAction {
    Rename(ObjectName),
    Columns(ColumnChanges, Defaults),
    SetRef {
        name: String,
        snapshot: Option<Tree>,
        retention: SnapshotRetention,
        if_exists: IfExists,
    },
    DropRef {
        version: Version,
        if_exists: bool,
    },
    Other(Vec<Alteration>),
}

#[derive(Debug)]
pub(in crate::sql) struct Argument {
    pub(in crate::sql) name: Option<String>,
    /// One value, or the items of `array(...)` or `map(...)`.
    pub(in crate::sql) values: Vec<Tree>,
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::sql) enum SettingValue {
    Text(String),
    /// The name of a placeholder.
    Parameter(String),
}

impl Statement {
    /// Refuses `AS OF` after the table of a CREATE TABLE or an OPTIMIZE. A tree within the statement
    /// names that table too, and so has claimed a clause that the command would ignore.
    pub(super) fn refuse_version_of_target(&self) -> Result<()> {
        let (command, name, tree) = match self {
            Self::Explain(_, statement) => return statement.refuse_version_of_target(),
            Self::CreateTable(it) => ("CREATE TABLE", &it.name, it.datafusion.as_ref().ok()),
            Self::Optimize { table, condition } => ("OPTIMIZE", table, condition.as_ref()),
            _ => return Ok(()),
        };
        let has_version =
            |end: &_| tree.iter().flat_map(|it| &it.versions).any(|it| it.table == *end);
        refuse(command, &[(TableMention::of(name, has_version).version.is_some(), "AS OF")])
    }

    /// The existing table that a command is about.
    pub(in crate::sql) fn table_mut(&mut self) -> Option<&mut ObjectName> {
        match self {
            Self::AlterTable { table, .. }
            | Self::Optimize { table, .. }
            | Self::Vacuum { table, .. }
            | Self::ShowProperties(table) => Some(table),
            _ => None,
        }
    }

    pub(super) fn trees_mut(&mut self) -> Vec<&mut Tree> {
        fn values(defaults: &mut [(usize, Tree)]) -> impl Iterator<Item = &mut Tree> {
            defaults.iter_mut().map(|(_, value)| value)
        }
        match self {
            Self::Tree(tree) => vec![tree],
            Self::Explain(_, statement) => statement.trees_mut(),
            Self::CreateTable(create) => {
                let CreateTable { iceberg, datafusion, query, .. } = create.as_mut();
                let defaults = iceberg.iter_mut().flat_map(|(_, defaults)| values(defaults));
                defaults.chain(datafusion).chain(query).collect()
            }
            Self::AlterTable { action: AlterAction::Columns(_, defaults), .. } => {
                values(defaults).collect()
            }
            Self::AlterTable { action: AlterAction::SetRef { snapshot: tree, .. }, .. }
            | Self::Optimize { condition: tree, .. } => tree.iter_mut().collect(),
            Self::Call { arguments, .. } => {
                arguments.iter_mut().flat_map(|it| &mut it.values).collect()
            }
            Self::AlterTable { .. }
            | Self::Vacuum { .. }
            | Self::FileView(_)
            | Self::ShowProperties(_)
            | Self::Transaction(_)
            | Self::Job(_)
            | Self::Set { .. } => Vec::new(),
        }
    }
}

impl From<&ExplainStatement> for Explain {
    fn from(of: &ExplainStatement) -> Self {
        Self { analyze: of.analyze, verbose: of.verbose, format: of.format.clone() }
    }
}
