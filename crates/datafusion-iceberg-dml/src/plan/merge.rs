//! The logical description of a MERGE. UPDATE and DELETE are special cases of it.

use std::fmt;

use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::Expr;
use iceberg::metadata_columns::is_metadata_field;
use iceberg::spec::NestedFieldRef;

use crate::exec::write::settings::RowCommand;

/// Which sides of the join a row has, and so which WHEN clauses apply to it. Without a source,
/// every row is `TargetOnly`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Matched,
    SourceOnly,
    TargetOnly,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Matched => "MATCHED",
            Self::SourceOnly => "NOT MATCHED",
            Self::TargetOnly => "NOT MATCHED BY SOURCE",
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// A value for every column.
    Insert(Vec<Expr>),
    /// For every column, its new value if it gets one.
    Update(Vec<Option<Expr>>),
    Delete,
}

#[derive(Clone, Debug)]
pub(crate) struct Clause {
    /// The rows of the write's join that the clause applies to.
    pub(crate) side: Side,
    /// The side that the statement names, under which the rows are counted. It differs from `side`
    /// if a query has joined the source to the target beforehand.
    pub(crate) written_side: Side,
    pub(crate) condition: Option<Expr>,
    pub(crate) action: Action,
}

impl Clause {
    pub(crate) fn new(side: Side, condition: Option<Expr>, action: Action) -> Self {
        Self { side, written_side: side, condition, action }
    }

    pub(crate) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let values: Vec<&mut Expr> = match &mut self.action {
            Action::Insert(values) => values.iter_mut().collect(),
            Action::Update(values) => values.iter_mut().flatten().collect(),
            Action::Delete => Vec::new(),
        };
        self.condition.iter_mut().chain(values)
    }
}

/// An equality in ON between an expression over the target and one over the source.
#[derive(Clone, Debug)]
pub(crate) struct JoinKey {
    pub(crate) target: Expr,
    pub(crate) source: Expr,
    pub(crate) null_equals_null: bool,
}

/// A MERGE that is ready to be lowered. Its expressions are coerced and simplified, and contain no
/// subquery.
#[derive(Clone, Debug)]
pub(crate) struct Merge {
    pub(crate) command: RowCommand,
    /// The table's columns and its metadata columns, as the expressions name them.
    pub(crate) target_schema: DFSchemaRef,
    pub(crate) target_columns: Vec<NestedFieldRef>,
    pub(crate) source_schema: DFSchemaRef,
    pub(crate) keys: Vec<JoinKey>,
    /// The terms of ON that are not join keys.
    pub(crate) residual: Option<Expr>,
    pub(crate) clauses: Vec<Clause>,
    /// Whether a second match of a target row is an error. If not, it is ignored.
    pub(crate) check_cardinality: bool,
    /// Whether the join stands for NOT IN: a NULL on either side of its one key matches every row.
    pub(crate) null_matches_all: bool,
    /// The names of all `keys` if no two source rows may have the same values in them, or else none.
    pub(crate) unique_keys: Vec<String>,
}

impl Merge {
    pub(crate) fn has(&self, side: Side) -> bool {
        self.clauses.iter().any(|clause| clause.side == side)
    }

    /// The Iceberg field of a target column, for pruning. `None` for a source column, and for a
    /// metadata column, which has no statistics.
    pub(crate) fn target_field(&self, column: &Column) -> Option<&NestedFieldRef> {
        Some(&self.target_columns[self.target_schema.maybe_index_of_column(column)?])
            .filter(|field| !is_metadata_field(field.id))
    }
}
