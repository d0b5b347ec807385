//! Functions that build an array, or rearrange one.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, make_array};
use datafusion::common::Result;
use rand::seq::SliceRandom;

use super::{picks, with_element};
use crate::error::failure;
use crate::functions::math::floats::refuse_seed;
use crate::functions::{Args, MANY, Registry};
use crate::kernel::nested::{NULL, Pick, check_count, gather, items, list, shape, structure};
use crate::kernel::{Call, Items, Rest, Row};
use crate::types::Type::{self, *};
use crate::types::coercion::TextRule;
use crate::value::Value;

pub(super) fn register(r: &mut Registry) {
    r.custom("array", 0..=MANY, |args| {
        let (values, of) = args.unify("an array", args.values.clone(), TextRule::Converts)?;
        args.apply(values, Type::array(of))
    });
    r.kernel("array", |call| {
        let none = [datafusion::arrow::array::new_empty_array(&Null.arrow())];
        call.lists(
            if call.args.is_empty() { &none } else { &call.args },
            |cells: Rest<Option<Row>>, out| {
                out.extend(cells.iter().enumerate().map(|(source, cell)| pick(source, *cell)));
                Ok(true)
            },
        )
    });
    r.custom("array_repeat", 2..=2, |args| {
        args.apply([args.value(0), args.get(1, &Int)?], Type::array(args.of(0).clone()))
    });
    r.kernel("array_repeat", |call| {
        call.lists(&call.args[..1], |(cell, count): (_, i64), out| {
            out.extend(std::iter::repeat_n(pick(0, cell), check_count(count, out.len())?));
            Ok(true)
        })
    });
    r.kernel("concat_arrays", concat);
    r.custom("flatten", 1..=1, |args| match args.array(0)? {
        (array, of @ Array(_)) => args.apply([array], of),
        _ => args.wrong(0, "an array of arrays"),
    });
    r.kernel("flatten", |call| {
        let (inner, (ends, _)) = (call.items(0), shape(&call.items(0)));
        call.lists(&[items(&inner)], |arrays: Items, out| {
            out.extend(picks(0, ends[arrays.start] as usize..ends[arrays.end] as usize));
            Ok(arrays.into_iter().all(|at| inner.is_valid(at)))
        })
    });
    inserting(r);
    rearranging(r);
    r.custom("arrays_zip", 1..=MANY, |args| {
        let member = |at: usize| {
            let name = args.values[at].name.clone().unwrap_or_else(|| at.to_string());
            args.array(at).map(|(array, of)| (array, (name, of)))
        };
        let (arrays, members): (Vec<_>, _) = (0..args.len()).map(member).collect::<Result<_>>()?;
        args.apply(arrays, Type::array(Struct(members)))
    });
    r.kernel("arrays_zip", zip);
    r.custom("array_join", 2..=3, |args| {
        args.apply(args.all(&[Type::array(Text), Text, Text])?, Text)
    });
    r.kernel("array_join", |call| {
        let texts = call.items(0);
        let texts = texts.as_string::<i32>();
        call.text(|(items, separator, for_null): (Items, &str, Rest<&str>), out| {
            let parts = items.filter_map(|at| {
                if texts.is_valid(at) { Some(texts.value(at)) } else { for_null.first().copied() }
            });
            parts
                .enumerate()
                .for_each(|(nth, part)| out.extend([if nth > 0 { separator } else { "" }, part]));
        })
    });
}

/// Copies each array's elements at once, which is faster than picking them.
fn concat(call: &Call) -> Result<ArrayRef> {
    let sources = Vec::from_iter(call.args.iter().map(|it| items(it).to_data()));
    let copies = |at: usize| call.rows / call.args[at].len().max(1);
    let bytes =
        sources.iter().enumerate().map(|(at, it)| Ok(it.get_slice_memory_size()? * copies(at)));
    call.check_size(bytes.sum::<Result<usize>>()?)?;
    let mut all = MutableArrayData::new(sources.iter().collect(), false, call.rows);
    let shape = call.extend(&mut Vec::new(), |arrays: Rest<Items>, counted| {
        for (source, items) in arrays.into_iter().enumerate() {
            counted.resize(counted.len() + items.len(), ());
            all.extend(source, items.start, items.end);
        }
        Ok(true)
    })?;
    list(call.element_type(), shape, &make_array(all.freeze()))
}

fn pick(source: usize, cell: Option<Row>) -> Pick {
    cell.map_or(NULL, |Row(at)| (source, at))
}

fn inserting(r: &mut Registry) {
    let insert = |args: &Args, position: Value| {
        let (array, item) = with_element(args, args.len() - 1)?;
        args.run("array_insert", [array.clone(), position, item], array.of)
    };
    r.custom("array_append", 2..=2, move |args| insert(args, (-1).into()));
    r.custom("array_prepend", 2..=2, move |args| insert(args, 1.into()));
    r.custom("array_insert", 3..=3, move |args| insert(args, args.get(1, &Int)?));
    // A position beyond either end pads the array with NULLs.
    r.kernel("array_insert", |call| {
        call.lists(
            &[call.items(0), std::sync::Arc::clone(&call.args[2])],
            |(items, nth, cell): (Items, i64, _), out| {
                if nth == 0 {
                    return Err(failure("array_insert counts positions from 1, or from -1"));
                }
                if nth.abs() == 1 {
                    out.extend((nth == 1).then(|| pick(1, cell)));
                    out.extend(picks(0, items));
                    out.extend((nth == -1).then(|| pick(1, cell)));
                    return Ok(true);
                }
                let (start, at) = (out.len(), check_count(nth.abs() - 1, out.len())?);
                out.extend(picks(0, items));
                // From the end, it is the same in reverse.
                let turn = |out: &mut Vec<Pick>| {
                    if nth < 0 {
                        out[start..].reverse()
                    }
                };
                turn(out);
                out.resize(out.len().max(start + at), NULL);
                out.insert(start + at, pick(1, cell));
                turn(out);
                Ok(true)
            },
        )
    });
}

fn rearranging(r: &mut Registry) {
    r.kernel("reverse_array", |call| {
        call.lists(&[call.items(0)], |items, out| {
            out.extend(picks(0, items).rev());
            Ok(true)
        })
    });
    r.custom("shuffle", 1..=2, |args| {
        let (array, _) = refuse_seed(args, 1).and_then(|()| args.array(0))?;
        args.apply([array.clone()], array.of)
    });
    r.volatile("shuffle", |call| {
        call.lists(&[call.items(0)], |items, out| {
            let start = out.len();
            out.extend(picks(0, items));
            out[start..].shuffle(&mut rand::rng());
            Ok(true)
        })
    });
    r.custom("slice", 3..=3, |args| {
        let (array, _) = args.array(0)?;
        args.apply([array.clone(), args.get(1, &Int)?, args.get(2, &Int)?], array.of)
    });
    r.kernel("slice", |call| {
        call.lists(&[call.items(0)], |(items, from, length): (Items, i64, i64), out| {
            if from == 0 || length < 0 {
                return Err(failure(
                    "slice needs a start other than 0, and a length that is not negative",
                ));
            }
            let skipped =
                usize::try_from(if from < 0 { items.len() as i64 + from } else { from - 1 });
            out.extend(picks(0, items).skip(skipped.unwrap_or(usize::MAX)).take(length as usize));
            Ok(true)
        })
    });
    r.custom("array_compact", 1..=1, |args| {
        args.array(0).and_then(|(it, _)| args.apply([it.clone()], it.of))
    });
    r.kernel("array_compact", |call| {
        let nulls = call.items(0).logical_nulls();
        call.lists(&[call.items(0)], |items, out| {
            out.extend(
                picks(0, items).filter(|(_, at)| nulls.as_ref().is_none_or(|it| it.is_valid(*at))),
            );
            Ok(true)
        })
    });
}

/// Pairs the elements of arrays by position. Returns each array's picks, padded with NULL.
pub(super) fn side_by_side(
    call: &Call,
    count: usize,
) -> Result<(crate::kernel::nested::Shape, Vec<ArrayRef>)> {
    let (mut columns, mut rows) = (vec![Vec::new(); count], Vec::new());
    let arrays = Call::new(call.args[..count].to_vec(), call.rows, call);
    let shape = arrays.extend(&mut rows, |arrays: Rest<Items>, rows| {
        rows.resize(rows.len() + arrays.iter().map(|it| it.len()).max().unwrap_or(0), ());
        for (column, items) in columns.iter_mut().zip(arrays) {
            column.extend(picks(0, items));
            column.resize(rows.len(), NULL);
        }
        Ok(true)
    })?;
    let columns = columns.iter().enumerate().map(|(at, picks)| gather(&[call.items(at)], picks));
    Ok((shape, columns.collect::<Result<_>>()?))
}

fn zip(call: &Call) -> Result<ArrayRef> {
    let (shape, columns) = side_by_side(call, call.args.len())?;
    let Struct(members) = call.element_type() else { return Err(failure("expected structs")) };
    list(call.element_type(), shape, &structure(members, &columns, None, columns[0].len())?)
}
