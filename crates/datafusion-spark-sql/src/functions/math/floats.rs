//! Functions on doubles, and random numbers.
//!
//! Where Spark calls Java's `StrictMath`, this calls `libm`, which has the same ancestor. The last
//! bit of a result can still differ, as it does between two of Spark's machines.

use std::f64::consts::{E, LN_2, PI};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use rand::Rng;

use crate::functions::{Args, Registry};
use crate::kernel::{Call, Output};
use crate::types::Type::{self, *};
use crate::types::coercion::{TextRule, common};
use crate::value::Value;

type Unary = fn(f64) -> f64;

pub(super) fn register(r: &mut Registry) {
    let unary: [(_, Unary); 19] = [
        ("acos", libm::acos),
        ("acosh", |x| if x < 1.0 { f64::NAN } else { inverse_hyperbolic(x, -1.0) }),
        ("asin", libm::asin),
        ("asinh", |x| inverse_hyperbolic(x, 1.0)),
        ("atan", libm::atan),
        ("atanh", |x| 0.5 * (libm::log1p(x) - libm::log1p(-x))),
        ("cbrt", libm::cbrt),
        ("cos", f64::cos),
        ("cosh", libm::cosh),
        ("cot", |x| 1.0 / x.tan()),
        ("csc", |x| 1.0 / x.sin()),
        ("exp", libm::exp),
        ("expm1", libm::expm1),
        ("rint", f64::round_ties_even),
        ("sec", |x| 1.0 / x.cos()),
        ("sin", f64::sin),
        ("sinh", libm::sinh),
        ("tan", f64::tan),
        ("tanh", libm::tanh),
    ];
    for (name, f) in unary {
        r.scalar(name, [Double], Double, move |call| call.map(f));
    }
    // These are cheaper than a call through a pointer.
    r.scalar("degrees", [Double], Double, |call| call.map(|x: f64| x * (180.0 / PI)));
    r.scalar("radians", [Double], Double, |call| call.map(|x: f64| x * (PI / 180.0)));
    r.scalar("sqrt", [Double], Double, |call| call.map(f64::sqrt));
    // At its asymptote and below, a logarithm is NULL.
    let logarithms: [(_, f64, Unary); 4] = [
        ("ln", 0.0, libm::log),
        ("log10", 0.0, libm::log10),
        ("log2", 0.0, |x| libm::log(x) / LN_2),
        ("log1p", -1.0, libm::log1p),
    ];
    for (name, limit, f) in logarithms {
        r.scalar(name, [Double], Double, move |call| {
            call.try_map(|x: f64| Ok(if x <= limit { None } else { Some(f(x)) }))
        });
    }
    r.custom("log", 1..=2, |args| match args.len() {
        1 => args.call("ln", [args.value(0)]),
        _ => args.apply(args.all(&[Double, Double])?, Double),
    });
    r.kernel("log", |call| {
        let (mut last_base, mut divisor) = (1.0, 0.0);
        call.try_map(|(base, x): (f64, f64)| {
            if base != last_base {
                (last_base, divisor) = (base, libm::log(base));
            }
            Ok(if base <= 0.0 || x <= 0.0 { None } else { Some(libm::log(x) / divisor) })
        })
    });
    r.scalar("pow power", [Double, Double], Double, |call| {
        // The platform's `pow` is faster, but gives another last bit for one value in twelve.
        // C gives 1 for these.
        let is_undefined = |x: f64, y: f64| y.is_nan() || (x.abs() == 1.0 && y.is_infinite());
        call.map(|(x, y)| if is_undefined(x, y) { f64::NAN } else { libm::pow(x, y) })
    });
    r.scalar("atan2", [Double, Double], Double, |call| {
        call.map(|(y, x): (f64, f64)| libm::atan2(y + 0.0, x + 0.0))
    });
    r.scalar("hypot", [Double, Double], Double, |call| call.map(|(x, y)| libm::hypot(x, y)));
    r.custom("e", 0..=0, |_| Ok(E.into()));
    r.custom("pi", 0..=0, |_| Ok(PI.into()));
    r.custom("signum sign", 1..=1, |args| {
        args.apply([args.either(0, Type::is_duration, &Double)?], Double)
    });
    r.kernel("signum", |call| match call.takes[0] {
        Double => call.map(|x: f64| if x == 0.0 { x } else { x.signum() }),
        _ => call.map(|count: i64| count.signum() as f64),
    });

    r.scalar("isnan", [Double], Boolean, |call| {
        call.map(|x: Option<f64>| x.is_some_and(f64::is_nan))
    });
    r.custom("nanvl", 2..=2, |args| {
        let is_narrow = *args.of(0) == Float && matches!(args.of(1), Float | Null);
        let of = if is_narrow { Float } else { Double };
        args.apply(args.all(&[of.clone(), of.clone()])?, of)
    });
    r.kernel("nanvl", |call| {
        call.try_map(|(x, other): (f64, Option<f64>)| Ok(if x.is_nan() { other } else { Some(x) }))
    });
    r.custom("width_bucket", 4..=4, |args| {
        let point = |at| match args.of(0) {
            Months(_) => args.run("as_double", [args.get(at, &Type::YEAR_TO_MONTH)?], Double),
            Micros(_) => args.run("as_double", [args.get(at, &Type::DAY_TO_SECOND)?], Double),
            _ => args.get(at, &Double),
        };
        args.apply([point(0)?, point(1)?, point(2)?, args.get(3, &Long)?], Long)
    });
    r.kernel("as_double", |call| call.map(|count: i64| count as f64));
    r.kernel("width_bucket", |call| {
        call.try_map(|(x, from, to, count)| Ok(bucket(x, from, to, count)))
    });
    random(r);
}

/// The logarithm of `x` plus the root of its square plus `one`. A large `x` is not squared.
fn inverse_hyperbolic(x: f64, one: f64) -> f64 {
    if x.abs() >= f64::MAX.sqrt() {
        (LN_2 + libm::log(x.abs())).copysign(x)
    } else {
        libm::log(x + (x * x + one).sqrt())
    }
}

fn bucket(value: f64, from: f64, to: f64, count: i64) -> Option<i64> {
    if count <= 0
        || count == i64::MAX
        || value.is_nan()
        || from == to
        || !from.is_finite()
        || !to.is_finite()
    {
        return None;
    }
    let (is_before, is_past) =
        if from < to { (value < from, value >= to) } else { (value > from, value <= to) };
    let within = ((count as f64 * (value - from) / (to - from)) as i64).wrapping_add(1);
    Some(if is_before {
        0
    } else if is_past {
        count + 1
    } else {
        within
    })
}

fn random(r: &mut Registry) {
    fn draw(call: &Call, f: fn(&mut rand::rngs::ThreadRng) -> f64) -> Result<ArrayRef> {
        let mut generator = rand::rng();
        f64::array((0..call.rows).map(|_| f(&mut generator)).collect(), None, &Double)
    }
    r.volatile("rand", |call| draw(call, Rng::random));
    // The transform of Box and Muller.
    r.volatile("randn", |call| {
        draw(call, |it| {
            (-2.0 * (1.0 - it.random::<f64>()).ln()).sqrt() * (2.0 * PI * it.random::<f64>()).cos()
        })
    });
    for names in ["rand random", "randn"] {
        r.custom(names, 0..=1, |args| refuse_seed(args, 0).and_then(|()| args.apply([], Double)));
    }
    r.custom("uniform", 2..=3, |args| {
        refuse_seed(args, 2)?;
        let Some(of) = common(args.of(0), args.of(1), TextRule::Stays)
            .filter(|it| it.is_integral() || *it == Double)
        else {
            return args.refuse("of anything but whole numbers and doubles");
        };
        let end = |at| args.constant(at, &Double).map(|it| Value::literal(it, Double));
        let width = args.call("-", [end(1)?, end(0)?])?;
        let offset = args.call("*", [width, args.call("rand", [])?])?;
        args.cast(args.call("+", [end(0)?, offset])?, &of)
    });
    r.volatile("randstr", |call| {
        call.try_text(|length: i64, out| {
            let letters = rand::rng().sample_iter(rand::distr::Alphanumeric);
            out.extend(letters.take(call.check_size(length)?).map(char::from));
            Ok(true)
        })
    });
    r.custom("randstr", 1..=2, |args| {
        match refuse_seed(args, 1).and_then(|()| args.constant_int(0))? {
            Some(length @ 0..) => args.apply([length.into()], Text),
            _ => args.wrong(0, "a length"),
        }
    });
    r.volatile("uuid", |call| {
        let mut generator = rand::rng();
        call.text(|(), out| {
            let uuid = uuid::Builder::from_random_bytes(generator.random::<u128>().to_le_bytes());
            out.push_str(uuid.as_uuid().hyphenated().encode_lower(&mut [0; 36]));
        })
    });
    r.custom("uuid", 0..=1, |args| refuse_seed(args, 0).and_then(|()| args.apply([], Text)));
}

/// What a seed gives in Spark depends on how its rows are partitioned.
pub(in crate::functions) fn refuse_seed(args: &Args, at: usize) -> Result<()> {
    if args.len() > at { args.refuse("with a seed") } else { Ok(()) }
}
