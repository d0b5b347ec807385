//! The functions that need OVER.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{Expr, WindowUDF, cast, lit};

use crate::functions::{Args, Kind, MANY, Registry};
use crate::types::Type::{self, *};
use crate::value::Value;

type Function = fn() -> Arc<WindowUDF>;

pub(super) fn register(r: &mut Registry) {
    // Spark lets a rank repeat the window's sort keys as arguments, and does not use them.
    let ranks: [(_, Function, _, _); 5] = [
        ("row_number", row_number::row_number_udwf, 0, Int),
        ("rank", rank::rank_udwf, MANY, Int),
        ("dense_rank", rank::dense_rank_udwf, MANY, Int),
        ("percent_rank", rank::percent_rank_udwf, MANY, Double),
        ("cume_dist", cume_dist::cume_dist_udwf, 0, Double),
    ];
    for (name, function, most, of) in ranks {
        r.custom(name, 0..=most, move |args| Ok(number(args, function, Vec::new(), &of)))
            .kind(Kind::Window);
    }
    r.custom("ntile", 1..=1, |args| {
        Ok(number(args, ntile::ntile_udwf, vec![positive(args, 0)?], &Int))
    })
    .kind(Kind::Window);
    r.custom("nth_value", 2..=2, |args| {
        let value = args.clauses.call(
            nth_value::nth_value_udwf(),
            vec![args.value(0).plain(), positive(args, 1)?],
            Vec::new(),
        );
        Ok(Value::typed(value, args.of(0).clone()))
    })
    .kind(Kind::Window)
    .takes_null_treatment = true;
    let shifts: [(_, Function); 2] = [("lag", lead_lag::lag_udwf), ("lead", lead_lag::lead_udwf)];
    for (name, function) in shifts {
        r.custom(name, 3..=3, move |args| shifted(args, function))
            .defaults([1.into(), Value::null(&Null)])
            .kind(Kind::Window)
            .takes_null_treatment = true;
    }
}

/// DataFusion's ranks are unsigned.
fn number(args: &Args, function: Function, values: Vec<Expr>, of: &Type) -> Value {
    let rank = args.clauses.call(function(), values, Vec::new());
    Value::typed(if *of == Int { cast(rank, DataType::Int32) } else { rank }, of.clone())
}

fn positive(args: &Args, at: usize) -> Result<Expr> {
    match args.constant_int(at)? {
        Some(count @ 1..) => Ok(lit(i64::from(count))),
        _ => args.wrong(at, "a positive number"),
    }
}

fn shifted(args: &Args, function: Function) -> Result<Value> {
    let Some(offset) = args.constant_int(1)? else { return args.wrong(1, "a number of rows") };
    let of = if *args.of(0) == Null { args.of(2) } else { args.of(0) };
    let (value, default) = (args.get(0, of)?, args.get(2, of)?);
    let shift = |value: Value| {
        let of = value.of.clone();
        Value::typed(
            args.clauses.call(function(), vec![value.plain(), lit(i64::from(offset))], Vec::new()),
            of,
        )
    };
    if default.expr.as_literal().is_some_and(|it| it.is_null()) {
        return Ok(shift(value));
    }
    // DataFusion takes only a constant for the rows that have no such neighbour.
    let marker =
        if args.clauses.ignores_nulls && offset != 0 { value.clone() } else { true.into() };
    args.case(vec![(args.call("isnull", [shift(marker)])?, default)], shift(value))
}
