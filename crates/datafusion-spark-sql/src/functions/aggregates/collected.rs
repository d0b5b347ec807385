//! The aggregates that hold all of a group's values. Each is a kernel on the array of those.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::SortExpr;

use super::Clauses;
use crate::functions::math::bits::BITMAP_BITS;
use crate::functions::{Args, Registry};
use crate::kernel::keys::{comparator, refuse_negative_zero};
use crate::kernel::nested::{Pick, list};
use crate::kernel::{Call, Items, Output, integers, natives};
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    // No rows give an empty array.
    r.kernel("collected", |call| {
        let nulls = call.items(0).logical_nulls().filter(|it| it.null_count() > 0);
        if nulls.is_none() && call.args[0].null_count() == 0 {
            return call.array(0);
        }
        call.lists(&[call.items(0)], |items: Option<Items>, out| {
            let is_valid = |at: &usize| nulls.as_ref().is_none_or(|it| it.is_valid(*at));
            out.extend(items.unwrap_or_default().filter(is_valid).map(|at| (0, at)));
            Ok(true)
        })
    });
    r.aggregate("collect_list array_agg", 1..=1, |args| collect(args, args.value(0), Vec::new()));
    r.aggregate("collect_set", 1..=1, |args| {
        args.check_orderable(args.of(0))?;
        // DISTINCT would hide a -0.0 from `array_distinct`, which refuses it.
        let is_distinct = args.clauses.window.is_none() && !args.of(0).contains(Type::is_floating);
        let (value, clauses) = (args.value(0), Clauses { is_distinct, ..args.clauses.clone() });
        // Spark's order is that of a hash table. Ours at least does not change from run to run.
        sorted(
            args,
            args.call("array_distinct", [collect_with(args, &clauses, value, Vec::new())?])?,
        )
    });
    r.aggregate("listagg string_agg", 2..=2, join).defaults(["".into()]).takes_within_group = true;
    r.aggregate("mode", 0..=2, mode).takes_within_group = true;
    r.kernel("mode", |call| {
        let values = call.items(0);
        let compare = refuse_negative_zero(&values).and_then(|()| comparator(&values, &values))?;
        call.pick(&[values], |(items, takes_last): (Items, bool)| {
            let positions = Vec::from_iter(items);
            let runs = positions.chunk_by(|a, b| compare(*a, *b).is_eq());
            let longest = if takes_last {
                runs.max_by_key(|it| it.len())
            } else {
                runs.rev().max_by_key(|it| it.len())
            };
            Ok(longest.map(|run| (0, run[0])))
        })
    });
    for (name, power) in [("skewness", 3), ("kurtosis", 4)] {
        r.aggregate(name, 1..=1, |args| {
            args.apply([collect(args, args.get(0, &Double)?, Vec::new())?], Double)
        });
        r.kernel(name, move |call| {
            let all = natives::<f64>(&call.items(0)).unwrap_or_default();
            call.try_map(|items: Items| {
                let (values, count) = (&all[items.clone()], items.len() as f64);
                let mean = values.iter().sum::<f64>() / count;
                let moment = |power: i32| {
                    values.iter().map(|it| (it - mean).powi(power)).sum::<f64>() / count
                };
                let shape = moment(power) / moment(2).powf(f64::from(power) / 2.0)
                    - if power == 4 { 3.0 } else { 0.0 };
                Ok(values.iter().any(|it| *it != values[0]).then_some(shape))
            })
        });
    }
    percentiles(r);
    bitmaps(r);
}

/// The values that are not NULL.
fn collect(args: &Args, value: Value, order: Vec<SortExpr>) -> Result<Value> {
    collect_with(args, args.clauses, value, order)
}

fn collect_with(
    args: &Args,
    clauses: &Clauses,
    value: Value,
    order: Vec<SortExpr>,
) -> Result<Value> {
    let of = Type::array(value.of.clone());
    let all = Value::typed(clauses.call(array_agg_udaf(), vec![value.plain()], order), of.clone());
    args.run("collected", [all], of)
}

fn sorted(args: &Args, array: Value) -> Result<Value> {
    args.call("sort_array", [array])
}

fn join(args: &Args) -> Result<Value> {
    if *args.of(0) == Binary
        || (args.clauses.window.is_some() && !args.clauses.within_group.is_empty())
    {
        return args.refuse("of binary values, or with both WITHIN GROUP and OVER,");
    }
    let separator = args.constant_text(1)?.unwrap_or_default();
    let order = args
        .clauses
        .within_group
        .iter()
        .map(|(key, ascends, nulls_first)| key.clone().plain().sort(*ascends, *nulls_first));
    let mut texts = collect(args, args.get(0, &Text)?, order.collect())?;
    if args.clauses.is_distinct && args.clauses.within_group.is_empty() {
        texts = sorted(args, texts)?;
    }
    let has_any = args.call(">", [args.call("size", [texts.clone()])?, 0.into()])?;
    args.only_where(has_any, args.call("array_join", [texts, separator.as_str().into()])?)
}

/// Of equally frequent values it is the least, or with `ORDER BY ... DESC` the greatest.
fn mode(args: &Args) -> Result<Value> {
    let (value, takes_last) = match (&args.clauses.within_group[..], args.len()) {
        ([(key, ascends, _)], 0) => (key.clone(), !ascends),
        ([], 1..) => (args.value(0), false),
        _ => return args.refuse("with anything but an argument or one key in WITHIN GROUP"),
    };
    let of = value.of.clone();
    args.apply([sorted(args, collect(args, value, Vec::new())?)?, takes_last.into()], of)
}

fn percentiles(r: &mut Registry) {
    r.aggregate("median", 1..=1, |args| {
        percentile(args, "percentile", args.value(0), 0.5.into(), true)
    });
    r.aggregate("percentile", 2..=3, |args| match args.len() {
        2 => percentile(args, "percentile", args.value(0), args.value(1), true),
        _ => args.refuse("with frequencies"),
    });
    for (name, kernel) in
        [("percentile_cont", "percentile"), ("percentile_disc", "percentile_disc")]
    {
        r.aggregate(name, 1..=1, move |args| match &args.clauses.within_group[..] {
            [(key, ascends, _)] => percentile(args, kernel, key.clone(), args.value(0), *ascends),
            _ => args.refuse("without one key in WITHIN GROUP"),
        })
        .takes_within_group = true;
    }
    // The exact value is within any accuracy, and is Spark's too unless a group outgrows that.
    r.aggregate("percentile_approx approx_percentile", 3..=3, |args| {
        let value =
            args.either(0, |of| of.is_numeric() || of.is_datetime() || of.is_duration(), &Double)?;
        if args.constant_int(2)? <= Some(0) {
            return args.wrong(2, "a positive accuracy");
        }
        at_fractions(
            args,
            "percentile_approx",
            [collect(args, value.clone(), Vec::new())?, args.value(1), true.into()],
            value.of,
        )
    })
    .defaults([10_000.into()]);
    r.kernel("percentile_approx", |call| {
        let fractions = fractions(call)?;
        call.lists(&[call.items(0)], |items: Items, out: &mut Vec<Pick>| {
            let rank = |fraction: &f64| ((fraction * items.len() as f64).ceil() as usize).max(1);
            out.extend(fractions.iter().map(|it| (0, items.start + rank(it) - 1)));
            Ok(!items.is_empty())
        })
    });
    r.kernel("percentile", |call| exact(call, false));
    r.kernel("percentile_disc", |call| exact(call, true));
}

fn percentile(
    args: &Args,
    kernel: &str,
    value: Value,
    fraction: Value,
    ascends: bool,
) -> Result<Value> {
    let (value, returns) = match value.of {
        Months(_) => (value, Type::YEAR_TO_MONTH),
        Micros(_) => (value, Type::DAY_TO_SECOND),
        ref of if of.is_numeric() || matches!(of, Null | Text) => {
            (args.cast(value, &Double)?, Double)
        }
        _ => return args.mismatch(),
    };
    at_fractions(
        args,
        kernel,
        [collect(args, value, Vec::new())?, fraction, ascends.into()],
        returns,
    )
}

/// Calls a kernel that gives an array with a result for each fraction. One fraction gives its
/// element.
fn at_fractions(
    args: &Args,
    kernel: &str,
    [values, fractions, ascends]: [Value; 3],
    of: Type,
) -> Result<Value> {
    let is_list = matches!(fractions.of, Array(_));
    let fractions = if is_list { fractions } else { args.call("array", [fractions])? };
    let fractions = args.cast(fractions, &Type::array(Double))?;
    let is_valid = |it: &ArrayRef| {
        it.null_count() == 0
            && natives::<f64>(it).is_some_and(|it| it.iter().all(|it| (0.0..=1.0).contains(it)))
    };
    match fractions.constant()? {
        Some(ScalarValue::List(list))
            if list.is_valid(0) && !list.value(0).is_empty() && is_valid(&list.value(0)) => {}
        _ => {
            return datafusion::common::plan_err!(
                "{} takes constant fractions from 0 to 1",
                args.name
            );
        }
    }
    let values = if kernel == "percentile_approx" { sorted(args, values)? } else { values };
    let results = args.run(kernel, [values, fractions, ascends], Type::array(of))?;
    if is_list { Ok(results) } else { args.call("get", [results, 0.into()]) }
}

fn fractions(call: &Call) -> Result<Vec<f64>> {
    Ok(natives::<f64>(&call.args[1].as_list::<i32>().value(0)).unwrap_or_default().to_vec())
}

/// Interpolates between the two nearest values, unless `is_discrete`.
fn exact(call: &Call, is_discrete: bool) -> Result<ArrayRef> {
    let (of, fractions, mut results) = (call.element_type(), fractions(call)?, Vec::new());
    let all = match of {
        Double => natives::<f64>(&call.items(0)).unwrap_or_default(),
        _ => integers(&call.items(0)).unwrap_or_default().iter().map(|it| *it as f64).collect(),
    };
    let (ascends, mut keys) = (call.constant(2)? == Some(true), Vec::new());
    let shape = call.extend(&mut results, |items: Items, out| {
        let count = items.len();
        keys.clear();
        keys.extend(
            all[items]
                .iter()
                .map(|it| ordered(if it.is_nan() { f64::NAN } else { *it }.to_bits() as i64)),
        );
        let mut nth = |at: usize| {
            let key = *keys.select_nth_unstable(if ascends { at } else { count - 1 - at }).1;
            f64::from_bits(ordered(key) as u64)
        };
        let result = |fraction: &f64| {
            if is_discrete {
                return nth(((count as f64 * fraction).ceil() as usize).max(1) - 1);
            }
            let position = (count - 1) as f64 * fraction;
            let (lower, upper) = (nth(position.floor() as usize), nth(position.ceil() as usize));
            if lower == upper {
                lower
            } else {
                (position.ceil() - position) * lower + (position - position.floor()) * upper
            }
        };
        out.extend(fractions.iter().filter(|_| count > 0).map(result));
        Ok(count > 0)
    })?;
    let results = match of {
        Double => f64::array(results, None, of)?,
        _ => i64::array(results.iter().map(|it| *it as i64).collect(), None, of)?,
    };
    list(of, shape, &results)
}

/// Turns the bits of a double into an integer that sorts as the double does, and back.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn bitmaps(r: &mut Registry) {
    const BYTES: usize = BITMAP_BITS as usize / 8;
    for (name, of) in
        [("bitmap_construct_agg", Long), ("bitmap_or_agg", Binary), ("bitmap_and_agg", Binary)]
    {
        r.aggregate(name, 1..=1, move |args| {
            args.apply([collect(args, args.get(0, &of)?, Vec::new())?], Binary)
        });
    }
    r.kernel("bitmap_construct_agg", |call| {
        let positions = integers(&call.items(0)).unwrap_or_default();
        call.try_bytes(|items: Items, out| {
            let mut bitmap = [0; BYTES];
            for at in &positions[items] {
                let byte = usize::try_from(*at).ok().and_then(|at| bitmap.get_mut(at / 8));
                *byte.ok_or_else(|| {
                    crate::error::failure(format_args!("a bitmap has no bit {at}"))
                })? |= 1 << (at % 8);
            }
            out.extend(bitmap);
            Ok(true)
        })
    });
    type Merge = fn(u8, u8) -> u8;
    let merges: [(_, u8, Merge); 2] =
        [("bitmap_or_agg", 0, |a, b| a | b), ("bitmap_and_agg", 0xff, |a, b| a & b)];
    for (name, start, merge) in merges {
        r.kernel(name, move |call| {
            let bitmaps = call.items(0);
            call.try_bytes(|items: Items, out| {
                let byte = |at: usize| {
                    let bytes = items.clone().map(|it| {
                        bitmaps.as_binary::<i32>().value(it).get(at).copied().unwrap_or(0)
                    });
                    bytes.fold(start, merge)
                };
                out.extend((0..BYTES).map(byte));
                Ok(true)
            })
        });
    }
}
