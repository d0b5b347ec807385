//! Rewrites the syntax tree where sqlparser or DataFusion would change a statement's meaning.
//!
//! Each fault, and the reason for its rewrite, is in [`crate::workarounds`].

use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, Value, VisitorMut};

use super::visit::Flow;
use crate::workarounds::decimal_literals::exact_number;
use crate::workarounds::is_distinct_from::reassociate;
use crate::workarounds::list_syntax;
use crate::workarounds::negative_intervals::negate_whole;
use crate::workarounds::timestamps::{keep_digits_of_literal, keep_digits_of_values};
use crate::workarounds::tuples::tuple_equality;

pub(super) struct FixParserQuirks;

impl VisitorMut for FixParserQuirks {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        if let SetExpr::Values(values) = query.body.as_mut() {
            keep_digits_of_values(values);
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        keep_digits_of_literal(expr);
        if let Some(fixed) = exact_number(expr).or_else(|| tuple_equality(expr)) {
            *expr = fixed;
        }
        let parsed = std::mem::replace(expr, Expr::value(Value::Null));
        *expr = reassociate(negate_whole(list_syntax::rewrite(parsed)));
        Flow::Continue(())
    }
}
