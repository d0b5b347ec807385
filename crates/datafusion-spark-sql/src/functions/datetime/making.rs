//! The functions that make a date, a timestamp or an interval from its fields.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, plan_err};

use crate::error::failure;
use crate::functions::{Memo, Registry};
use crate::kernel::{Call, Rest};
use crate::time::intervals::Calendar;
use crate::time::{DAY, HOUR, MINUTE, Zone, days_of, join, time_of};
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    r.scalar("make_date", [Int, Int, Int], Date, |call| {
        call.try_map(|fields| day(fields).map(Some))
    });
    let kinds = [
        ("make_timestamp make_timestamp_ltz", Timestamp, 7),
        ("make_timestamp_ntz", TimestampNtz, 6),
    ];
    for (names, of, most) in kinds {
        r.custom(names, 1..=most, move |args| match args.len() {
            1 if args.name.ends_with("make_timestamp") => args.cast(args.get(0, &Date)?, &of),
            ..6 => args.refuse("with fewer than six arguments"),
            _ => args.run(
                "make_timestamp",
                args.all(&[Int, Int, Int, Int, Int, Decimal(16, 6), Text])?,
                of.clone(),
            ),
        });
    }
    r.kernel("make_timestamp", timestamp);
    r.tried("try_make_timestamp", "make_timestamp");
    r.tried("try_make_timestamp_ltz", "make_timestamp_ltz");
    r.tried("try_make_timestamp_ntz", "make_timestamp_ntz");

    let zeros = |_| Value::from(0);
    r.scalar("make_ym_interval", [Int, Int], Type::YEAR_TO_MONTH, |call| {
        call.try_map(|(years, months): (i64, i64)| {
            call.fit(Some(years * 12).filter(|it| Int.holds(*it)).map(|it| it + months))
        })
    })
    .defaults([(); 2].map(zeros));
    r.scalar("make_dt_interval", [Int, Int, Int, Decimal(18, 6)], Type::DAY_TO_SECOND, |call| {
        call.try_map(|(days, time): (i64, _)| {
            call.fit(days.checked_mul(DAY).zip(duration(time)).and_then(|(a, b)| a.checked_add(b)))
        })
    })
    .defaults([(); 4].map(zeros));
    r.scalar("make_interval", [Int, Int, Int, Int, Int, Int, Decimal(18, 6)], Interval, |call| {
        call.try_map(|((years, months, weeks, days), time): ((i64, i64, i64, i64), _)| {
            let micros = duration(time).filter(|_| Int.holds(years * 12) && Int.holds(weeks * 7));
            let calendar =
                |micros| Calendar { months: years * 12 + months, days: weeks * 7 + days, micros };
            call.checked(micros)?.map(|micros| calendar(micros).stored()).transpose()
        })
    })
    .defaults([(); 7].map(zeros));
    r.tried("try_make_interval", "make_interval");
}

fn day((year, month, day): (i64, i64, i64)) -> Result<i64> {
    days_of(year, month, day)?
        .ok_or_else(|| failure(format_args!("there is no date {year}-{month}-{day}")))
}

fn duration((hours, minutes, micros): (i64, i64, i128)) -> Option<i64> {
    hours.checked_mul(HOUR)?.checked_add(minutes * MINUTE)?.checked_add(micros.try_into().ok()?)
}

/// Exactly 60 seconds are the start of the next minute.
fn timestamp(call: &Call) -> Result<ArrayRef> {
    let mut zones = Memo::<Zone>::new();
    call.try_map(|(date, (hour, minute, micros), zone): (_, (_, _, i128), Rest<&str>)| {
        let zone = match zone[..] {
            // Spark's `try_` forms do not forgive an unknown zone.
            [name, ..] => {
                *zones.get(name, str::parse).or_else(|it| plan_err!("{}", it.message()))?
            }
            [] if call.returns == Timestamp => call.zone,
            [] => Zone::UTC,
        };
        match time_of(hour, minute, 0).filter(|_| (0..=MINUTE.into()).contains(&micros)) {
            Some(time) => zone.instant(join(day(date)?, time + micros as i64)?).map(Some),
            None => {
                Err(failure("the hour, the minute or the second of a timestamp is out of range"))
            }
        }
    })
}
