//! SCD type 1: the target has each key's latest row, unless the latest event deletes it.
//!
//! An event may give no value for some columns, which then have that of the latest event that does.
//! The tombstones keep all events that such a row is made of, so that a late one finds its place
//! among them.

use datafusion::common::Result;

use super::layout::{Kept, Tag};
use super::output::Changes;
use super::part::{Event, Part, Values};

/// Adds the changes for the `rows` of one key. Returns false if they depend on the target's row,
/// and that was not read.
pub(super) fn resolve(part: &Part, rows: &[u32], changes: &mut Changes) -> Result<bool> {
    let tagged = |tag: Tag| rows.iter().copied().filter(move |row| part.tag(*row) == tag);
    let last = |tag: Tag| tagged(tag).max_by(|a, b| part.order(*a, *b));
    let (stored, seen) = (last(Tag::Row), last(Tag::Seen));
    let kept = Vec::from_iter(rows.iter().copied().filter(|row| part.tag(*row).is_kept()));
    let is_beside = matches!(part.rules.kept, Kept::Beside);

    let mut events = std::mem::take(&mut changes.scratch);
    events.clear();
    events.extend(rows.iter().map(|row| part.event(*row)).filter(|it| it.tag != Tag::Row));
    // A row whose sequence is unknown is older than any event, since NULL comes first.
    let at = if is_beside && !kept.is_empty() { seen } else { stored };
    events.extend(stored.zip(at).map(|(row, at)| Event { at, row, tag: Tag::Row }));
    part.put_in_order(&mut events)?;
    events.retain(|it| !part.is_truncated(it));

    let mut wanted = Vec::new();
    let is_replay =
        |it: &Event| it.tag.is_new() && seen.is_some_and(|at| part.order(at, it.at).is_eq());
    match events.last() {
        None if part.attempt.truncates => stored.iter().for_each(|row| changes.remove(*row, *row)),
        None => {}
        Some(latest) if !part.attempt.has_rows && is_replay(latest) => return Ok(false),
        Some(latest) if latest.tag == Tag::Seen => wanted.push(*latest),
        Some(latest) if latest.tag.is_delete() => {
            if stored.is_some() || !part.attempt.has_rows {
                changes.remove(latest.row, latest.at);
            }
            wanted.push(*latest);
        }
        Some(latest) => {
            let is_whole = part.gaps_of(latest.row).next().is_none();
            if !(part.attempt.has_rows || (is_whole && latest.tag.is_new())) {
                return Ok(false);
            }
            let mut values = Values::Of(latest.row);
            if !is_whole {
                values = completed(part, &events, stored, &mut wanted);
            }
            // The target's row shows a lone event exactly, unless it has NULL for a placeholder.
            if wanted.len() <= 1 && !part.has_placeholder(latest.row) {
                wanted.clear();
                wanted.extend(is_beside.then_some(Event { tag: Tag::Seen, ..*latest }));
            }
            let is_same =
                |row| part.all_columns().all(|it| part.is_same_in(it, &values, &Values::Of(row)));
            if stored.is_none() || !tagged(Tag::Row).all(is_same) {
                changes.put(values, latest.at, None);
            }
        }
    }
    keep_only(part, &wanted, &kept, stored, changes);
    changes.scratch = events;
    Ok(true)
}

/// The values of the last of `events`, with its gaps filled from the others. Adds to `needed` the
/// events that decide them, latest first.
fn completed(
    part: &Part,
    events: &[Event],
    stored: Option<u32>,
    needed: &mut Vec<Event>,
) -> Values {
    let mut cells = vec![None; part.rules.columns.len()];
    let mut open = Vec::from_iter(part.all_columns());
    for event in events.iter().rev().take_while(|it| it.tag != Tag::Seen) {
        let before = open.len();
        if event.tag.is_delete() {
            open.clear();
        }
        for column in open.extract_if(.., |column| !part.is_gap(*column, event.row)) {
            let is_shown =
                event.tag.is_kept() && part.attempt.is_in_step && !part.attempt.truncates;
            cells[column] = stored.filter(|_| is_shown).or(Some(event.row));
        }
        needed.extend((open.len() < before).then_some(event));
    }
    // The events that gave the stored row its other values have expired, or were never seen.
    if !part.attempt.truncates {
        open.into_iter().for_each(|column| cells[column] = stored);
    }
    Values::Mixed(cells)
}

/// Makes the tombstones of a key `wanted`, which come latest first, instead of `kept`.
fn keep_only(
    part: &Part,
    wanted: &[Event],
    kept: &[u32],
    stored: Option<u32>,
    changes: &mut Changes,
) {
    let is_at = |row: u32, event: &Event| part.order(row, event.at).is_eq();
    let mut time = part.attempt.now;
    for event in wanted {
        match kept.iter().find(|row| is_at(**row, event) && part.tag(**row) == event.tag.kept()) {
            Some(row) => time = time.min(part.kept_at(*row).unwrap_or(time)),
            None => changes.keep(*event, time),
        }
    }
    for row in kept.iter().filter(|row| !wanted.iter().any(|it| is_at(**row, it))) {
        // A delete stays if only the target will know better, since its commit may yet fail.
        let event = part.event(*row);
        let guards = event.tag.is_delete() && wanted.is_empty() && !part.is_truncated(&event);
        // So does the last event of the stored row, which would else pass for a whole event.
        let explains = !part.attempt.is_in_step && stored.is_some_and(|it| is_at(it, &event));
        if !(guards || explains) {
            changes.forget(event);
        }
    }
}
