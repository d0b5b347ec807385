//! SCD type 2: the target has a version for each run of events with the same tracked values.
//!
//! A key's versions are worked out anew from all its events. A version that one whole event made
//! stands in for that event. The tombstones keep all others, since a late event may split a run.

use datafusion::common::{Result, exec_err};

use super::layout::Tag;
use super::output::Changes;
use super::part::{Event, Part, Values};

struct Version {
    /// The index of its first event.
    first: usize,
    values: Values,
    end: Option<u32>,
}

/// Adds the changes for the `rows` of one key.
pub(super) fn resolve(
    part: &Part,
    rows: &[u32],
    tracked: &[usize],
    changes: &mut Changes,
) -> Result<()> {
    let mut stored = Vec::from_iter(rows.iter().copied().filter(|row| part.tag(*row) == Tag::Row));
    stored.sort_by(|a, b| part.order(*a, *b));
    let mut events = Vec::from_iter(rows.iter().map(|row| part.event(*row)));
    for (nth, row) in stored.iter().enumerate() {
        let next = stored.get(nth + 1);
        if next.is_some_and(|next| part.order(*row, *next).is_eq()) {
            let key = part.key_of(*row)?;
            return exec_err!("the table has two versions of {key} with the same __START_AT");
        }
        let end =
            part.end_of(*row).filter(|end| next.is_none_or(|it| part.order(*end, *it).is_lt()));
        events.extend(end.map(|at| Event { at, row: *row, tag: Tag::End }));
    }
    let mut before = Vec::new();
    if part.attempt.is_in_step && events.iter().any(|it| it.tag.is_kept()) {
        before.extend(events.iter().filter(|it| !it.tag.is_new()));
        part.put_in_order(&mut before)?;
    }
    let mut earlier = versions(part, &before, tracked).0.into_iter().peekable();
    part.put_in_order(&mut events)?;

    let (versions, is_needed) = versions(part, &events, tracked);
    let mut time = part.attempt.now;
    for (event, is_needed) in events.iter().zip(is_needed).rev() {
        if event.tag.is_kept() {
            time = time.min(part.kept_at(event.row).unwrap_or(time));
        } else if is_needed {
            changes.keep(*event, time);
        }
    }

    let mut stored = stored.into_iter().peekable();
    for Version { first, mut values, end } in versions {
        let start = events[first].at;
        while let Some(row) = stored.next_if(|row| part.order(*row, start).is_lt()) {
            changes.remove(row, row);
        }
        let own = stored.next_if(|row| part.order(*row, start).is_eq());
        // Where the batch gives a version no other values, an UPDATE or DELETE of it holds.
        let order = |it: &Version| part.order(before[it.first].at, start);
        while earlier.next_if(|it| order(it).is_lt()).is_some() {}
        if let Some(old) = earlier.next_if(|it| order(it).is_eq())
            && part.all_columns().all(|it| part.is_same_in(it, &old.values, &values))
        {
            let Some(own) = own else { continue };
            values = Values::Of(own);
        }
        let is_same = |row: u32| {
            let ends = (part.end_of(row), end);
            ends.0.zip(ends.1).map_or(ends == (None, None), |(a, b)| part.order(a, b).is_eq())
                && part.all_columns().all(|it| part.is_same_in(it, &values, &Values::Of(row)))
        };
        if !own.is_some_and(is_same) {
            changes.put(values, start, end);
        }
    }
    stored.for_each(|row| changes.remove(row, row));
    Ok(())
}

/// The versions that `events` make, and for each event whether the tombstones must keep it.
fn versions(part: &Part, events: &[Event], tracked: &[usize]) -> (Vec<Version>, Vec<bool>) {
    let (mut all, mut is_needed) = (Vec::<Version>::new(), vec![false; events.len()]);
    for (nth, event) in events.iter().enumerate() {
        let open = all.last_mut().filter(|it| it.end.is_none());
        if event.tag.is_delete() {
            is_needed[nth] = true;
            open.into_iter().for_each(|it| it.end = Some(event.at));
            continue;
        }
        let mut values = Values::Of(event.row);
        if !event.tag.is_row() && part.gaps_of(event.row).next().is_some() {
            let earlier = |column| open.as_ref().and_then(|it| it.values.cell(column));
            let cell = |it| if part.is_gap(it, event.row) { earlier(it) } else { Some(event.row) };
            values = Values::Mixed(part.all_columns().map(cell).collect());
            is_needed[nth] = true;
        }
        match open {
            Some(open) if tracked.iter().all(|it| part.is_same_in(*it, &open.values, &values)) => {
                (is_needed[open.first], is_needed[nth], open.values) = (true, true, values);
            }
            open => {
                open.into_iter().for_each(|it| it.end = Some(event.at));
                all.push(Version { first: nth, values, end: None });
            }
        }
    }
    (all, is_needed)
}
