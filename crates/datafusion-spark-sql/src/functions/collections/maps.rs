//! Functions on maps. A key is never NULL, and never there twice.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};

use super::picks;
use crate::error::failure;
use crate::functions::text::{Patterns, split};
use crate::functions::{Args, MANY, Registry};
use crate::kernel::keys::{comparator, encoded, normalized};
use crate::kernel::nested::{Shape, gather, items, list, map, member, shape};
use crate::kernel::{Call, Items, Rest, Row};
use crate::types::Type::{self, *};
use crate::types::coercion::{TextRule, common, is_implicit};
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    r.custom("map", 0..=MANY, |args| {
        if args.len() % 2 == 1 {
            return plan_err!("map takes a value for each key");
        }
        let every_other = |first| {
            args.call("array", Vec::from_iter(args.values.iter().skip(first).step_by(2).cloned()))
        };
        args.call("map_from_arrays", [every_other(0)?, every_other(1)?])
    });
    r.custom("map_from_arrays", 2..=2, |args| {
        let ((keys, key), (values, value)) = (args.array(0)?, args.array(1)?);
        args.apply([keys, values], map_type(args, key, value)?)
    });
    r.kernel("map_from_arrays", |call| {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        let shape = call.extend(&mut keys, |(a, b): (Items, Items), keys| {
            if a.len() != b.len() {
                return Err(failure("a map needs as many values as keys"));
            }
            keys.extend(picks(0, a));
            values.extend(picks(0, b));
            Ok(true)
        })?;
        checked_map(
            &call.returns,
            shape,
            &gather(&[call.items(0)], &keys)?,
            &gather(&[call.items(1)], &values)?,
        )
    });
    r.custom("map_from_entries", 1..=1, |args| match args.array(0)? {
        (array, Struct(parts)) if parts.len() == 2 => {
            args.run("map_concat", [array], map_type(args, parts[0].1.clone(), parts[1].1.clone())?)
        }
        _ => args.wrong(0, "an array of structs with two members"),
    });
    r.custom("map_concat", 1..=MANY, |args| {
        (0..args.len()).try_for_each(|at| args.map(at).map(drop))?;
        args.unify(args.name, args.values.clone(), TextRule::Converts)
            .and_then(|(maps, of)| args.apply(maps, of))
    });
    r.kernel("map_concat", |call| {
        let (sources, mut all) = (Vec::from_iter(call.args.iter().map(items)), Vec::new());
        let shape = call.extend(&mut all, |maps: Rest<Items>, all| {
            let start = all.len();
            all.extend(
                maps.into_iter().enumerate().flat_map(|(source, items)| picks(source, items)),
            );
            Ok(all[start..].iter().all(|(source, at)| sources[*source].is_valid(*at)))
        })?;
        let entries = gather(&sources, &all)?;
        checked_map(&call.returns, shape, &member(&entries, 0)?, &member(&entries, 1)?)
    });
    r.scalar("str_to_map", [Text, Text, Text], Type::map(Text, Text), from_text)
        .defaults([",".into(), ":".into()]);

    for (name, part) in [("map_keys", Some(0)), ("map_values", Some(1)), ("map_entries", None)] {
        r.custom(name, 1..=1, move |args| {
            let (map, key, value) = args.map(0)?;
            let mut members = vec![("key".to_owned(), key), ("value".to_owned(), value)];
            let of = part.map(|at| members.remove(at).1).unwrap_or(Struct(members));
            args.apply([map], Type::array(of))
        });
        r.kernel(name, move |call| {
            let entries = call.items(0);
            list(
                call.element_type(),
                shape(&call.args[0]),
                part.map_or(&entries, |at| entries.as_struct().column(at)),
            )
        });
    }
    r.custom("map_contains_key", 2..=2, |args| {
        args.call("array_contains", [args.call("map_keys", [args.value(0)])?, args.value(1)])
    });
    r.kernel("lookup", |call| {
        let maps = call.args[0].as_map();
        let compare = comparator(maps.keys(), &call.args[1])?;
        call.pick(&[Arc::clone(maps.values())], |(items, Row(key))| {
            Ok(picks(0, items).find(|(_, at)| compare(*at, key).is_eq()))
        })
    });
}

pub(super) fn map_type(args: &Args, key: Type, value: Type) -> Result<Type> {
    if key.contains(|it| matches!(it, Map(..))) {
        return plan_err!("the keys of {} cannot have maps in them", args.name);
    }
    Ok(Type::map(key, value))
}

/// Binds `element_at` of a map, which is NULL for a missing key.
pub(super) fn lookup(args: &Args) -> Result<Value> {
    let (map, key, value) = args.map(0)?;
    let own = Some(key.clone()).filter(|key| is_implicit(args.of(1), key));
    let Some(key) = common(&key, args.of(1), TextRule::Stays).or(own) else {
        return args.mismatch();
    };
    let map = args.cast(map, &Type::map(key.clone(), value.clone()))?;
    args.run("lookup", [map, args.cast(args.value(1), &key)?], value)
}

/// Makes maps of the type `of`. All of `keys` belong to one of them.
pub(super) fn checked_map(
    of: &Type,
    shape: Shape,
    keys: &ArrayRef,
    values: &ArrayRef,
) -> Result<ArrayRef> {
    let Map(key, value) = of else { return internal_err!("{of} is no map") };
    if keys.logical_null_count() > 0 {
        return Err(failure("the key of a map cannot be NULL"));
    }
    let (codes, mut seen) = (encoded(std::slice::from_ref(keys))?, HashSet::new());
    for ends in shape.0.windows(2) {
        seen.clear();
        if let Some(at) =
            (ends[0] as usize..ends[1] as usize).find(|at| !seen.insert(codes[0].row(*at)))
        {
            return Err(failure(format_args!(
                "a map has the key {} twice",
                ScalarValue::try_from_array(keys, at)?
            )));
        }
    }
    map(
        key,
        value,
        shape,
        &if key.is_floating() { normalized(keys)? } else { Arc::clone(keys) },
        values,
    )
}

/// Both delimiters are regular expressions.
fn from_text(call: &Call) -> Result<ArrayRef> {
    let (mut between, mut within, mut entries) = (Patterns::new(), Patterns::new(), Vec::new());
    let shape = call.extend(&mut entries, |(text, pairs, parts), entries| {
        let (mut all, mut two) = (Vec::new(), Vec::new());
        split(&mut between, text, pairs, -1, &mut all)?;
        for pair in all {
            two.clear();
            split(&mut within, pair, parts, 2, &mut two)?;
            entries.push((two[0], two.get(1).copied()));
        }
        Ok(true)
    })?;
    let keys: ArrayRef = Arc::new(StringArray::from_iter_values(entries.iter().map(|it| it.0)));
    let values: ArrayRef = Arc::new(StringArray::from_iter(entries.iter().map(|it| it.1)));
    checked_map(&call.returns, shape, &keys, &values)
}
