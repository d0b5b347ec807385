//! Functions that compare the elements of arrays. Results keep the order of first appearance.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{HashSet, Result};

use super::{picks, with_element};
use crate::functions::{Args, Registry};
use crate::kernel::keys::{comparator, encoded, refuse_negative_zero};
use crate::kernel::nested::{compacted, items, list};
use crate::kernel::{Call, Items, Output, Rest, Row, integers};
use crate::types::Type::{self, *};
use crate::types::coercion::TextRule;
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    for (name, returns) in
        [("array_contains", Some(Boolean)), ("array_position", Some(Long)), ("array_remove", None)]
    {
        r.custom(name, 2..=2, move |args| {
            let (array, item) = with_element(args, 1)?;
            args.check_orderable(&item.of)?;
            args.apply([array.clone(), item], returns.clone().unwrap_or(array.of))
        });
    }
    r.kernel("array_contains", |call| {
        let (compare, is_null) = (comparator(&call.items(0), &call.args[1])?, null_test(call, 0));
        call.try_map(|(items, Row(wanted)): (Items, _)| {
            let is_found = items.clone().any(|at| compare(at, wanted).is_eq());
            Ok((is_found || !items.into_iter().any(&is_null)).then_some(is_found))
        })
    });
    r.kernel("array_position", |call| {
        let compare = comparator(&call.items(0), &call.args[1])?;
        call.map(|(mut items, Row(wanted)): (Items, _)| {
            items.position(|at| compare(at, wanted).is_eq()).map_or(0, |at| at as i64 + 1)
        })
    });
    r.kernel("array_remove", |call| {
        let compare = comparator(&call.items(0), &call.args[1])?;
        call.lists(&[call.items(0)], |(items, Row(wanted)), out| {
            out.extend(picks(0, items).filter(|(_, at)| compare(*at, wanted).is_ne()));
            Ok(true)
        })
    });

    for (name, arity) in
        [("array_distinct", 1), ("array_union", 2), ("array_intersect", 2), ("array_except", 2)]
    {
        r.custom(name, arity..=arity, |args| {
            alike(args).and_then(|(arrays, of)| args.apply(arrays, of))
        });
    }
    r.kernel("array_distinct", distinct);
    r.kernel("array_union", distinct);
    r.kernel("array_intersect", |call| filtered(call, true));
    r.kernel("array_except", |call| filtered(call, false));
    r.custom("arrays_overlap", 2..=2, |args| args.apply(alike(args)?.0, Boolean));
    r.kernel("arrays_overlap", |call| {
        let (keys, is_null) = (encoded(&sources(call)?)?, [0, 1].map(|at| null_test(call, at)));
        let mut known = HashSet::new();
        call.try_map(|(a, b): (Items, Items)| {
            known.clear();
            known.extend(a.clone().filter(|at| !is_null[0](*at)).map(|at| keys[0].row(at)));
            let is_found = b.clone().any(|at| known.contains(&keys[1].row(at)));
            let is_open = !a.is_empty()
                && !b.is_empty()
                && (a.into_iter().any(&is_null[0]) || b.into_iter().any(&is_null[1]));
            Ok((is_found || !is_open).then_some(is_found))
        })
    });
    ordering(r);
}

fn null_test(call: &Call, at: usize) -> impl Fn(usize) -> bool + use<> {
    let nulls = call.items(at).logical_nulls();
    move |at| nulls.as_ref().is_some_and(|it| it.is_null(at))
}

/// The arguments, as arrays of one type that can be compared.
fn alike(args: &Args) -> Result<(Vec<Value>, Type)> {
    let arrays = (0..args.len()).map(|at| Ok(args.array(at)?.0)).collect::<Result<_>>()?;
    let (arrays, of) = args.unify(args.name, arrays, TextRule::Stays)?;
    args.check_orderable(&of).map(|()| (arrays, of))
}

/// The elements of each argument.
fn sources(call: &Call) -> Result<Vec<ArrayRef>> {
    let sources = Vec::from_iter(call.args.iter().map(items));
    sources.iter().try_for_each(refuse_negative_zero).map(|()| sources)
}

/// The distinct elements of all the arguments.
fn distinct(call: &Call) -> Result<ArrayRef> {
    let sources = sources(call)?;
    let (keys, mut seen) = (encoded(&sources)?, HashSet::new());
    call.lists(&sources, |arrays: Rest<Items>, out| {
        seen.clear();
        let all = arrays.into_iter().enumerate().flat_map(|(source, items)| picks(source, items));
        out.extend(all.filter(|(source, at)| seen.insert(keys[*source].row(*at))));
        Ok(true)
    })
}

/// The distinct elements of the first argument that the second has, or that it lacks.
fn filtered(call: &Call, keeps_shared: bool) -> Result<ArrayRef> {
    let sources = sources(call)?;
    let (keys, mut others) = (encoded(&sources)?, HashSet::new());
    call.lists(&sources[..1], |(a, b): (Items, Items), out| {
        others.clear();
        others.extend(b.map(|at| keys[1].row(at)));
        // Changing the set as well makes a second equal element fail the test.
        let mut is_kept = |key| if keeps_shared { others.remove(&key) } else { others.insert(key) };
        out.extend(picks(0, a).filter(|(_, at)| is_kept(keys[0].row(*at))));
        Ok(true)
    })
}

fn ordering(r: &mut Registry) {
    for (name, beyond) in [("array_max", Ordering::Greater), ("array_min", Ordering::Less)] {
        r.custom(name, 1..=1, |args| {
            let (array, of) = args.array(0)?;
            args.check_orderable(&of).and_then(|()| args.apply([array], of))
        });
        r.kernel(name, move |call| {
            let (elements, is_null) = (call.items(0), null_test(call, 0));
            let compare = comparator(&elements, &elements)?;
            call.pick(&[elements], |items: Items| {
                let best = items
                    .filter(|at| !is_null(*at))
                    .reduce(|best, at| if compare(at, best) == beyond { at } else { best });
                Ok(best.map(|at| (0, at)))
            })
        });
    }
    r.custom("sort_array", 2..=2, |args| {
        let ((array, of), ascends) = (args.array(0)?, args.constant_flag(1)?);
        args.check_orderable(&of)?;
        args.apply([array.clone(), ascends.into(), ascends.into()], array.of)
    })
    .defaults([true.into()]);
    r.kernel("sort_array", |call| {
        let (elements, is_null) = (call.items(0), null_test(call, 0));
        let of = call.element_type();
        if (of.is_integral() || of.is_datetime()) && elements.null_count() == 0 {
            return sorted_integers(call);
        }
        let compare = comparator(&elements, &elements)?;
        call.lists(&[elements], |(items, ascends, nulls_first): (_, bool, bool), out| {
            let start = out.len();
            out.extend(picks(0, items));
            out[start..].sort_by(|(_, a), (_, b)| {
                let values = || if ascends { compare(*a, *b) } else { compare(*b, *a) };
                (is_null(*a) != nulls_first).cmp(&(is_null(*b) != nulls_first)).then_with(values)
            });
            Ok(true)
        })
    });
}

/// Sorts the values themselves, which is several times faster than sorting their positions.
fn sorted_integers(call: &Call) -> Result<ArrayRef> {
    let (shape, elements) = compacted(&call.array(0)?)?;
    let (mut values, ascends) =
        (integers(&elements).unwrap_or_default().to_vec(), call.constant(1)?);
    for ends in shape.0.windows(2) {
        let row = &mut values[ends[0] as usize..ends[1] as usize];
        row.sort_unstable();
        if ascends == Some(false) {
            row.reverse();
        }
    }
    list(call.element_type(), shape, &i64::array(values, None, call.element_type())?)
}
