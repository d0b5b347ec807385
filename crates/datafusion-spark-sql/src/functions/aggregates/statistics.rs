//! Variances, correlation and linear regression, on doubles.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::functions_aggregate::{average, count, covariance, min_max, stddev, variance};
use datafusion::logical_expr::AggregateUDF;

use crate::error::division_by_zero;
use crate::functions::{Args, Registry};
use crate::types::Type::{Double, Long};
use crate::value::Value;

/// The count of the pairs, and their covariance and two variances as a population's.
type Moments = (f64, f64, f64, f64);

pub(super) fn register(r: &mut Registry) {
    type Function = fn() -> Arc<AggregateUDF>;
    let spreads: [(_, Function); 4] = [
        ("var_samp variance", variance::var_samp_udaf),
        ("var_pop", variance::var_pop_udaf),
        ("stddev_samp stddev std", stddev::stddev_udaf),
        ("stddev_pop", stddev::stddev_pop_udaf),
    ];
    for (names, function) in spreads {
        r.aggregate(names, 1..=1, move |args| spread(args, function(), args.get(0, &Double)?));
    }
    let covariances: [(_, Function); 2] =
        [("covar_samp", covariance::covar_samp_udaf), ("covar_pop", covariance::covar_pop_udaf)];
    for (name, function) in covariances {
        r.aggregate(name, 2..=2, move |args| {
            Ok(args.aggregated(function(), [args.get(0, &Double)?, args.get(1, &Double)?], &Double))
        });
    }
    r.aggregate("regr_count", 2..=2, |args| {
        Ok(args.aggregated(count::count_udaf(), [paired(args, 0)?], &Long))
    });
    for (name, at) in [("regr_avgy", 0), ("regr_avgx", 1)] {
        r.aggregate(name, 2..=2, move |args| {
            if args.of(at).is_decimal() { args.refuse("of a decimal") } else { mean(args, at) }
        });
    }

    type Formula = fn(Moments) -> Result<Option<f64>>;
    let formulas: [(_, Formula); 6] = [
        ("regr_sxy", |(n, xy, _, _)| Ok(Some(n * xy))),
        ("regr_syy", |(n, _, yy, _)| Ok(Some(n * yy))),
        ("regr_sxx", |(n, _, _, xx)| Ok(Some(n * xx))),
        ("regr_slope", |(_, xy, _, xx)| Ok((xx != 0.0).then(|| xy / xx))),
        ("regr_r2", |(_, xy, yy, xx)| {
            Ok((xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }))
        }),
        ("corr", |(n, xy, yy, xx)| match (xx * yy).sqrt() {
            _ if n == 1.0 => Ok(None),
            0.0 => Err(division_by_zero()),
            spread => Ok(Some(xy / spread)),
        }),
    ];
    for (name, formula) in formulas {
        r.aggregate(name, 2..=2, |args| args.apply(moments(args)?, Double));
        r.kernel(name, move |call| call.try_map(formula));
    }
    r.aggregate("regr_intercept", 2..=2, |args| {
        let slope = args.run("regr_slope", moments(args)?, Double)?;
        args.call("-", [mean(args, 0)?, args.call("*", [slope, mean(args, 1)?])?])
    });
}

/// DataFusion gives one value the spread 0, even NaN or an infinity. Zero times that is NaN.
fn spread(args: &Args, function: Arc<AggregateUDF>, value: Value) -> Result<Value> {
    let largest = args.aggregated(min_max::max_udaf(), [value.clone()], &Double);
    let zero = args.call("*", [largest, 0.0.into()])?;
    args.call("+", [args.aggregated(function, [value], &Double), zero])
}

/// One of the two arguments, in the rows that have the other too.
fn paired(args: &Args, at: usize) -> Result<Value> {
    args.refuse_distinct()?;
    args.only_where(args.is_present(1 - at)?, args.get(at, &Double)?)
}

fn mean(args: &Args, at: usize) -> Result<Value> {
    Ok(args.aggregated(average::avg_udaf(), [paired(args, at)?], &Double))
}

fn moments(args: &Args) -> Result<[Value; 4]> {
    let (y, x) = (paired(args, 0)?, paired(args, 1)?);
    Ok([
        args.cast(args.aggregated(count::count_udaf(), [y.clone()], &Long), &Double)?,
        args.aggregated(covariance::covar_pop_udaf(), [y.clone(), x.clone()], &Double),
        spread(args, variance::var_pop_udaf(), y)?,
        spread(args, variance::var_pop_udaf(), x)?,
    ])
}
