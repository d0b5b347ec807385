//! An expression together with its Spark type.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ScalarUDF, Volatility, cast, lit, try_cast};
use datafusion::physical_expr::create_physical_expr;

use crate::cast::CAST;
use crate::kernel::{Binding, Function, Kernel};
use crate::time::Zone;
use crate::types::Type;
use crate::types::coercion::{is_castable, is_plain_widening};

/// A bound expression: one that DataFusion can evaluate, and that means what it does in Spark.
#[derive(Clone, Debug)]
pub struct Value {
    pub(crate) expr: Expr,
    pub(crate) of: Type,
    /// The Arrow type of `expr`. For a column it need not be the plain form of `of`.
    pub(crate) stored: DataType,
    /// Whether it is a literal as written, which beside a decimal has only the digits it needs.
    pub(crate) is_written: bool,
    /// What it is called as a member of a struct.
    pub(crate) name: Option<String>,
}

impl Value {
    /// An expression that the host has bound, such as a column, and the field that it gives.
    pub fn new(expr: Expr, field: &Field) -> Self {
        Self { stored: field.data_type().clone(), ..Self::typed(expr, Type::of(field)) }
    }

    /// The expression, for an item of a SELECT or any other place in a plan.
    pub fn into_expr(self) -> Expr {
        // A CASE or an aggregate has no metadata, and so would lose an interval's fields.
        let keeps_metadata = match &self.expr {
            Expr::ScalarFunction(call) => call.func.inner().is::<Function>(),
            other => matches!(other, Expr::Column(_) | Expr::Literal(..)),
        };
        if self.of.is_duration() && !keeps_metadata { self.relabelled() } else { self.expr }
    }

    /// `expr` must have the plain Arrow form of `of`.
    pub(crate) fn typed(expr: Expr, of: Type) -> Self {
        Self { expr, stored: of.arrow(), of, is_written: false, name: None }
    }

    pub(crate) fn literal(value: ScalarValue, of: Type) -> Self {
        let metadata = of.is_duration().then(|| FieldMetadata::from(of.field("").metadata()));
        Self::typed(Expr::Literal(value, metadata), of)
    }

    pub(crate) fn null(of: &Type) -> Self {
        Self::literal(
            ScalarValue::try_new_null(&of.arrow()).unwrap_or(ScalarValue::Null),
            of.clone(),
        )
    }

    pub(crate) fn condition(expr: Expr) -> Self {
        Self::typed(expr, Type::Boolean)
    }

    /// Calls `kernel`, at once if the arguments are literals. If that fails, the error is left for
    /// the rows that reach the call.
    pub(crate) fn apply(
        kernel: &Kernel,
        args: Vec<Self>,
        returns: Type,
        zone: Zone,
        is_try: bool,
    ) -> Self {
        let (takes, args): (_, Vec<_>) = args.into_iter().map(|it| (it.of, it.expr)).unzip();
        let binding = Binding { takes, returns: returns.clone(), zone, is_try };
        let function = Function::new(kernel.clone(), binding);
        let literals = args.iter().map(|arg| arg.as_literal()?.to_array().ok());
        if kernel.volatility == Volatility::Immutable
            && let Some(literals) = literals.collect::<Option<Vec<_>>>()
            && let Ok(result) = function.evaluate(&literals, 1)
            && let Ok(result) = ScalarValue::try_from_array(&result, 0)
        {
            return Self::literal(result, returns);
        }
        Self::typed(ScalarUDF::from(function).call(args), returns)
    }

    pub(crate) fn cast(self, to: &Type, zone: Zone, is_try: bool) -> Result<Self> {
        let (from, is_literal) = (&self.of, self.expr.as_literal().is_some());
        if from == to {
            return Ok(self);
        } else if !is_castable(from, to) {
            return plan_err!("cannot cast {from} to {to}");
        } else if *from == Type::Null && is_literal {
            return Ok(Self::null(to));
        }
        let is_relabelled = (from, to, zone) == (&Type::TimestampNtz, &Type::Timestamp, Zone::UTC);
        if to.has_nanoseconds() && from.is_datetime() && *from != to.nearest() {
            return self.cast(&to.nearest(), zone, is_try)?.cast(to, zone, is_try);
        }
        let native = match to {
            Type::Foreign(_) if from.becomes_local(to) => {
                return Ok(Self::apply(&CAST, vec![self], to.clone(), zone, is_try));
            }
            Type::Foreign(_) if is_try => try_cast,
            Type::Foreign(_) => cast,
            _ if !is_literal && (is_plain_widening(from, to) || is_relabelled) => cast,
            _ => return Ok(Self::apply(&CAST, vec![self], to.clone(), zone, is_try)),
        };
        Ok(Self::typed(native(self.expr, to.arrow()), to.clone()))
    }

    /// A cast that stays a call, even of a literal.
    pub(crate) fn cast_later(self, to: &Type, zone: Zone) -> Self {
        let binding = Binding { takes: vec![self.of], returns: to.clone(), zone, is_try: false };
        Self::typed(
            ScalarUDF::from(Function::new(CAST.clone(), binding)).call(vec![self.expr]),
            to.clone(),
        )
    }

    /// The expression in the plain Arrow form of its type, for an operator of DataFusion's.
    pub(crate) fn plain(self) -> Expr {
        match &self.of {
            of if self.stored == of.arrow() => self.expr,
            of if of.is_nested() || of.is_datetime() => self.relabelled(),
            of => cast(self.expr, of.arrow()),
        }
    }

    pub(crate) fn is_stored_like(&self, other: &Self) -> bool {
        self.stored == other.stored
    }

    /// The field of a struct's member, as the expression has it.
    pub(crate) fn stored_member(&self, at: usize) -> Option<FieldRef> {
        if let DataType::Struct(members) = &self.stored { members.get(at).cloned() } else { None }
    }

    fn relabelled(self) -> Expr {
        let of = self.of.clone();
        Self::apply(&CAST, vec![self], of, Zone::UTC, false).expr
    }

    /// The value, if it is the same for every row and every run.
    pub(crate) fn constant(&self) -> Result<Option<ScalarValue>> {
        if let Some(value) = self.expr.as_literal() {
            return Ok(Some(value.clone()));
        }
        let varies = self.expr.exists(|part| {
            Ok(match part {
                Expr::ScalarFunction(call) => {
                    call.func.signature().volatility != Volatility::Immutable
                }
                other => is_input(other),
            })
        });
        if varies? {
            return Ok(None);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options)?;
        let expr = create_physical_expr(&self.expr, &DFSchema::empty(), &ExecutionProps::new())?;
        ScalarValue::try_from_array(&expr.evaluate(&row)?.into_array(1)?, 0).map(Some)
    }

    /// Beside a decimal, an integer that is written out counts with just its own digits.
    pub(crate) fn beside(self, other: &Type) -> Result<Self> {
        let digits = match self.expr.as_literal() {
            _ if !self.is_written || !other.is_decimal() => return Ok(self),
            Some(ScalarValue::Int16(Some(value))) => i64::from(*value),
            Some(ScalarValue::Int32(Some(value))) => i64::from(*value),
            Some(ScalarValue::Int64(Some(value))) => *value,
            _ => return Ok(self),
        };
        let precision = digits.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
        self.cast(&Type::Decimal(precision, 0), Zone::UTC, false)
    }
}

/// Whether the plan, and not the expression around it, computes `expr`.
pub(crate) fn is_input(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Column(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Placeholder(_)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::Unnest(_)
            | Expr::ScalarSubquery(_)
            | Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
    )
}

macro_rules! literals {
    ($($rust:ty => $of:ident),*) => {$(
        impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Self::typed(lit(value), Type::$of)
            }
        }
    )*};
}

literals!(bool => Boolean, i32 => Int, i64 => Long, f64 => Double, &str => Text);
