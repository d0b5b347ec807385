//! Arithmetic on dates, timestamps and intervals.
//!
//! Days and months are counted on the wall clock of the session's zone, and anything finer in
//! elapsed time.

use chrono::Datelike;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::{timestamp, zone_of};
use crate::error::{division_by_zero, failure};
use crate::functions::{Args, Registry};
use crate::kernel::Call;
use crate::numbers::decimal;
use crate::time::intervals::{self, Calendar};
use crate::time::{DAY, SECOND, Zone, add_months, date, split};
use crate::types::Type::{self, *};
use crate::types::Unit;
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    for (names, sign) in [("date_add dateadd", 1), ("date_sub", -1)] {
        r.scalar(names, [Date, Int], Date, move |call| {
            call.try_map(|(day, count): (i64, i64)| call.fit(Some(day + sign * count)))
        });
    }
    r.scalar("datediff date_diff", [Date, Date], Int, |call| {
        call.try_map(|(end, start): (i64, i64)| call.fit(Some(end - start)))
    });
    r.scalar("add_months", [Date, Int], Date, |call| {
        call.try_map(|(day, count)| add_months(day, count).map(Some))
    });
    r.scalar("months_between", [Timestamp, Timestamp, Boolean], Double, months_between)
        .defaults([true.into()]);
    r.kernel("add_interval", add_interval);
    r.kernel("subtract_times", |call| {
        let zone = zone_of(call, 0);
        let elapsed =
            |end: i64, start: i64| (end.wrapping_sub(start), end.checked_sub(start).is_some());
        if zone == Zone::UTC
            && let Some(all) = call.vectors(elapsed)
        {
            return Ok(all);
        }
        call.try_map(|(end, start): (i64, i64)| match call.takes[0] {
            Date => call.fit((end - start).checked_mul(DAY)),
            _ => call.fit(zone.local(end)?.checked_sub(zone.local(start)?)),
        })
    });
    r.kernel("multiply_interval", |call| scale(call, false));
    r.kernel("divide_interval", |call| scale(call, true));

    // The parser gives these their unit as a string.
    r.custom("timestampadd", 3..=3, |args| {
        let start = timestamp(args, 2)?;
        args.apply([start.clone(), args.get(1, &Long)?, unit(args)?], start.of)
    });
    r.kernel("timestampadd", |call| {
        let (zone, step) = (zone_of(call, 0), step(call)?);
        call.try_map(|(start, count): (i64, i64)| {
            let [months, days, micros] =
                [step.months, step.days, step.micros].map(|it| it.checked_mul(count));
            let Some(((months, days), micros)) = months.zip(days).zip(micros) else {
                return call.checked(None);
            };
            zone.add(start, months, days, micros).map(Some)
        })
    });
    r.custom("timestampdiff", 3..=3, |args| {
        args.apply([args.get(1, &Timestamp)?, args.get(2, &Timestamp)?, unit(args)?], Long)
    });
    r.kernel("timestampdiff", |call| {
        let step = step(call)?;
        call.try_map(|(start, end)| {
            let (start, end) = (call.zone.local(start)?, call.zone.local(end)?);
            match step.duration() {
                Some(length @ 1..) => call.fit(end.checked_sub(start).map(|it| it / length)),
                _ => Ok(Some(whole_months(start, end)? / step.months)),
            }
        })
    });
}

fn one(unit: &str) -> Option<Calendar> {
    match unit {
        "quarter" => Some(Calendar { months: 3, ..Calendar::default() }),
        "dayofyear" => one("day"),
        _ => Calendar::parse(&format!("1 {unit}")).map(|it| it.0),
    }
}

fn unit(args: &Args) -> Result<Value> {
    match args.constant_text(0)?.map(|it| it.to_lowercase()) {
        Some(name) if !name.contains(' ') && one(&name).is_some() => Ok(name.as_str().into()),
        _ => args.wrong(0, "a unit from YEAR to MICROSECOND"),
    }
}

fn step(call: &Call) -> Result<Calendar> {
    call.constant(2)?.and_then(one).ok_or_else(|| failure("the unit is unknown"))
}

/// The number of whole months from one local time to another.
fn whole_months(start: i64, end: i64) -> Result<i64> {
    let place = |local: i64| {
        date(split(local).0).map(|it| {
            (i64::from(it.year()) * 12 + i64::from(it.month())) * 32 + i64::from(it.day())
        })
    };
    // A last day that is not complete does not count.
    let (start_time, end_time) = (split(start).1, split(end).1);
    let end = match split(end).0.cmp(&split(start).0) {
        std::cmp::Ordering::Greater if end_time < start_time => end - DAY,
        std::cmp::Ordering::Less if end_time > start_time => end + DAY,
        _ => end,
    };
    Ok((place(end)? - place(start)?) / 32)
}

/// A month has 31 days, and two last days of a month are whole months apart.
fn months_between(call: &Call) -> Result<ArrayRef> {
    let place = |instant: i64| -> Result<_> {
        let day = call.zone.day(instant)?;
        let (date, seconds) = (date(day)?, (instant - call.zone.start_of_day(day)?) / SECOND);
        let is_last = date.day() == u32::from(date.num_days_in_month());
        Ok((
            f64::from(date.year() * 12 + date.month() as i32),
            i64::from(date.day()),
            is_last,
            seconds,
        ))
    };
    call.try_map(|(end, start, rounds): (_, _, bool)| {
        let (end, start) = (place(end)?, place(start)?);
        if end.1 == start.1 || (end.2 && start.2) {
            return Ok(Some(end.0 - start.0));
        }
        let seconds = (end.1 - start.1) * 86_400 + end.3 - start.3;
        let months = end.0 - start.0 + seconds as f64 / (31.0 * 86_400.0);
        Ok(Some(if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months }))
    })
}

/// Binds `+` or `-` where one operand is a date, a timestamp or an interval.
pub(in crate::functions) fn sum(args: &Args, subtracts: bool) -> Result<Value> {
    let is_step = |at: usize| {
        args.of(at).is_duration() || args.of(at).is_integral() || *args.of(at) == Interval
    };
    let (point, step) = if !subtracts && is_step(0) { (1, 0) } else { (0, 1) };
    let (from, by) = (args.of(point).nearest(), args.of(step).nearest());
    let start = match (&from, &by) {
        (Date, Byte | Short | Int) => {
            return args.call(
                if subtracts { "date_sub" } else { "date_add" },
                [args.value(point), args.value(step)],
            );
        }
        (Date, Micros(span)) if intervals::known(*span)?.1 != Unit::Day => {
            args.get(point, &Timestamp)?
        }
        (Date, Months(_) | Micros(_) | Interval) => args.value(point),
        (Timestamp | TimestampNtz, Months(_))
        | (Timestamp | TimestampNtz | Text, Micros(_) | Interval) => timestamp(args, point)?,
        _ if subtracts && [&from, &by].iter().all(|of| of.is_datetime() || **of == Text) => {
            let of =
                [TimestampNtz, Timestamp, Date].into_iter().find(|it| [&from, &by].contains(&it));
            let of = of.unwrap_or(Date);
            let returns =
                if of == Date { Micros(Some((Unit::Day, Unit::Day))) } else { Type::DAY_TO_SECOND };
            return args.run("subtract_times", args.all(&[of.clone(), of])?, returns);
        }
        _ => return args.mismatch(),
    };
    let step =
        if subtracts { args.call("negative", [args.value(step)])? } else { args.value(step) };
    let moved = args.run("add_interval", [start.clone(), step], start.of)?;
    if from == Text { args.cast(moved, &Text) } else { Ok(moved) }
}

fn add_interval(call: &Call) -> Result<ArrayRef> {
    let zone = zone_of(call, 0);
    let moved = |start: i64, Calendar { months, days, micros }| match call.returns {
        Date if micros != 0 => {
            Err(failure("an interval that is added to a date cannot have a time of day"))
        }
        Date => call.fit(Some(add_months(start, months)? + days)),
        _ => zone.add(start, months, days, micros).map(Some),
    };
    match call.takes[1] {
        Interval => call.try_map(|(start, step)| moved(start, Calendar::of(step))),
        _ => call
            .try_map(|(start, count)| moved(start, Calendar::of_duration(count, &call.takes[1]))),
    }
}

/// Binds the product or the quotient of the interval that is the argument `at`, and a number.
pub(in crate::functions) fn scaled(args: &Args, kernel: &str, at: usize) -> Result<Value> {
    let returns = match args.of(at) {
        Months(_) => Type::YEAR_TO_MONTH,
        Micros(_) => Type::DAY_TO_SECOND,
        Interval => return args.refuse("of an interval that has both months and days"),
        _ => return args.mismatch(),
    };
    args.run(kernel, [args.value(at), args.number(1 - at)?], returns)
}

fn scale(call: &Call, divides: bool) -> Result<ArrayRef> {
    let exact = |count: i64, by: i128| {
        let (count, by, whole) = ((count.into(), 0), (by, call.takes[1].scale()), &Decimal(38, 0));
        let result = match by.0 {
            0 if divides => return Err(division_by_zero()),
            _ if divides => decimal::divide(count, by, whole),
            _ => decimal::multiply(count, by, whole),
        };
        call.fit(result.and_then(|it| it.try_into().ok()))
    };
    match call.takes[1] {
        Decimal(..) => call.try_map(|(count, by)| exact(count, by)),
        Float | Double => call.try_map(|(count, by): (i64, f64)| {
            if divides && by == 0.0 {
                return Err(division_by_zero());
            }
            let result = if divides { count as f64 / by } else { count as f64 * by };
            call.fit(
                Some(result.round())
                    .filter(|it| (i64::MIN as f64..i64::MAX as f64).contains(it))
                    .map(|it| it as i64),
            )
        }),
        _ => call.try_map(|(count, by): (i64, i64)| exact(count, by.into())),
    }
}
