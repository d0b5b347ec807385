//! Functions on arrays, maps and structs.

mod arrays;
mod generators;
mod lambdas;
mod maps;
mod sequences;
mod sets;
mod structs;

use datafusion::common::Result;
pub(crate) use structs::{member, struct_of};

use super::{Args, Context, Registry};
use crate::error::failure;
use crate::kernel::Items;
use crate::kernel::nested::Pick;
use crate::types::Type::{self, *};
use crate::types::coercion::{TextRule, common};
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    arrays::register(r);
    generators::register(r);
    lambdas::register(r);
    maps::register(r);
    sequences::register(r);
    sets::register(r);
    structs::register(r);

    r.custom("size cardinality", 1..=1, |args| match args.of(0) {
        Map(..) => args.apply([args.value(0)], Int),
        _ => args.apply([args.array(0)?.0], Int),
    });
    r.custom("array_size", 1..=1, |args| args.run("size", [args.array(0)?.0], Int));
    r.kernel("size", |call| call.map(|items: Items| items.len() as i64));

    r.custom("element_at", 2..=2, |args| match args.of(0) {
        Map(..) => maps::lookup(args),
        _ => indexed(args, "element_at"),
    });
    r.tried("try_element_at", "element_at");
    r.kernel("element_at", |call| {
        call.pick(&[call.items(0)], |(items, nth): (Items, i64)| match nth {
            0 => crate::error::refused("the position 0 in element_at, which counts from 1,"),
            _ => nth_item(&items, if nth < 0 { items.len() as i64 + nth } else { nth - 1 }, nth),
        })
    });
    r.custom("get", 2..=2, |args| {
        let (array, of) = args.array(0)?;
        Context { is_try: true, ..**args }.run("item", [array, args.get(1, &Int)?], of)
    });
    r.kernel("item", |call| call.pick(&[call.items(0)], |(items, at)| nth_item(&items, at, at)));
}

/// Binds `collection[key]`. An array counts from 0.
pub(crate) fn element(context: Context, collection: Value, key: Value) -> Result<Value> {
    match &collection.of {
        Array(of) if key.of.is_integral() || key.of == Null => {
            let of = of.as_ref().clone();
            context.run("item", [collection, context.cast(key, &Int)?], of)
        }
        Map(..) => context.call("element_at", [collection, key]),
        of => datafusion::common::plan_err!(
            "a value of the type {of} has no element for a {}",
            key.of
        ),
    }
}

fn indexed(args: &Args, kernel: &str) -> Result<Value> {
    let (array, of) = args.array(0)?;
    args.run(kernel, [array, args.get(1, &Int)?], of)
}

/// `written` is the position as the call has it.
fn nth_item(items: &Items, at: i64, written: i64) -> Result<Option<Pick>> {
    match usize::try_from(at).ok().and_then(|at| items.clone().nth(at)) {
        Some(at) => Ok(Some((0, at))),
        None => Err(failure(format_args!(
            "an array of {} elements has no position {written}",
            items.len()
        ))),
    }
}

/// The array that is the first argument, and the argument `at`, converted to be one of its elements.
fn with_element(args: &Args, at: usize) -> Result<(Value, Value)> {
    let of = match (&args.array(0)?.1, args.of(at)) {
        // Spark's older rules still hold here, by which a float takes in an integer.
        (Float, other) | (other, Float) if other.is_integral() => Float,
        (element, item) => {
            common(element, item, TextRule::Stays).map_or_else(|| args.mismatch(), Ok)?
        }
    };
    Ok((args.cast(args.value(0), &Type::array(of.clone()))?, args.cast(args.value(at), &of)?))
}

/// The picks of `items` from the array `source`.
fn picks(source: usize, items: Items) -> impl DoubleEndedIterator<Item = Pick> + Clone {
    items.map(move |at| (source, at))
}
