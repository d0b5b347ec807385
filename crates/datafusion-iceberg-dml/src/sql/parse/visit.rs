//! Lets several visitors share one walk over a syntax tree.
//!
//! Every walk goes through [`walk`]. The compiler copies sqlparser's whole traversal, some 8,000
//! functions, for each type of visitor that it is given, which makes a build minutes longer.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, VisitMut, VisitorMut,
};

pub(in crate::sql) type Flow = ControlFlow<DataFusionError>;

pub(in crate::sql) fn flow(result: Result<()>) -> Flow {
    result.map_or_else(Flow::Break, Flow::Continue)
}

pub(in crate::sql) type Visitor<'a> = &'a mut dyn VisitorMut<Break = DataFusionError>;

/// Shows each node of `syntax` to every visitor, in order.
pub(in crate::sql) fn walk(syntax: &mut impl VisitMut, visitors: &mut [Visitor]) -> Result<()> {
    syntax.visit(&mut Visitors(visitors)).break_value().map_or(Ok(()), Err)
}

/// Whether `test` holds for an expression within `syntax`.
pub(in crate::sql) fn has_expr(
    syntax: &(impl VisitMut + Clone),
    test: &dyn Fn(&Expr) -> bool,
) -> bool {
    struct Finder<'a>(&'a dyn Fn(&Expr) -> bool, bool);

    impl VisitorMut for Finder<'_> {
        type Break = DataFusionError;

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
            self.1 = self.1 || self.0(expr);
            Flow::Continue(())
        }
    }

    let mut finder = Finder(test, false);
    walk(&mut syntax.clone(), &mut [&mut finder]).is_ok() && finder.1
}

struct Visitors<'a, 'b>(&'a mut [Visitor<'b>]);

macro_rules! forward {
    ($($hook:ident: $node:ty),* $(,)?) => {$(
        fn $hook(&mut self, node: &mut $node) -> Flow {
            self.0.iter_mut().try_for_each(|visitor| visitor.$hook(node))
        }
    )*};
}

impl VisitorMut for Visitors<'_, '_> {
    type Break = DataFusionError;

    forward! {
        pre_visit_statement: Statement,
        post_visit_statement: Statement,
        pre_visit_query: Query,
        post_visit_query: Query,
        pre_visit_select: Select,
        post_visit_select: Select,
        pre_visit_table_factor: TableFactor,
        post_visit_table_factor: TableFactor,
        pre_visit_relation: ObjectName,
        post_visit_relation: ObjectName,
        pre_visit_expr: Expr,
        post_visit_expr: Expr,
    }
}
