//! Reads the first records of text files, to find their columns and the shapes of those.

use std::mem::discriminant;
use std::sync::{Arc, Weak};

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::object_store::ObjectStore;
use futures::{StreamExt, TryStreamExt, stream};

use super::chunks::{Chunks, HEAD_BYTES, Layout};
use super::shape::{Members, Shape};
use super::{MAX_COLUMNS, TextOptions, delimited};
use crate::source::listing::DataFile;
use crate::threads::spawn_blocking;

const FILES_AT_ONCE: usize = 16;

/// The columns of the first `budget` bytes, and whether those were all the records.
///
/// The last file is sampled too, since it is often the newest, with members that others lack.
pub(super) async fn sample(
    store: &dyn ObjectStore,
    files: &[DataFile],
    options: &TextOptions,
    budget: u64,
) -> Result<(Members, bool)> {
    let mut before = 0;
    let chosen = Vec::from_iter(files.iter().enumerate().filter(|(nth, file)| {
        before += file.object.size;
        before - file.object.size < budget || nth + 1 == files.len()
    }));
    let (mut all, mut is_whole) = (Members::default(), chosen.len() == files.len());
    let is_wanted = Arc::new(());
    let reads = Vec::from_iter(chosen.into_iter().map(|(_, file)| {
        let (is_wanted, own) = (Arc::downgrade(&is_wanted), options.clone());
        async move {
            let read = async {
                let chunks = Chunks::open(store, file, options).await?;
                spawn_blocking(move || sample_file(chunks, &own, budget, &is_wanted)).await
            };
            read.await.map_err(|error| file.explain(&error))
        }
    }));
    let mut samples = stream::iter(reads).buffered(FILES_AT_ONCE);
    while let Some((columns, is_all)) = samples.try_next().await? {
        columns.0.into_values().for_each(|(name, shape)| all.add(name, shape));
        is_whole &= is_all;
        if all.0.len() > MAX_COLUMNS {
            return Err(
                files[0].explain(&exec_datafusion_err!("there are over {MAX_COLUMNS} columns"))
            );
        }
    }
    if all.0.is_empty() && !options.envelopes.as_ref().is_some_and(|it| it.has_seen_message()) {
        let cause = exec_datafusion_err!("it has no records, and so no columns: declare a schema");
        return Err(files[0].explain(&cause));
    }
    Ok((all, is_whole))
}

/// `is_wanted` dangles once the statement is cancelled.
fn sample_file(
    mut chunks: Chunks,
    options: &TextOptions,
    mut budget: u64,
    is_wanted: &Weak<()>,
) -> Result<(Members, bool)> {
    let mut columns = Members::default();
    if let Layout::Delimited(layout) = &chunks.layout {
        layout.names.iter().for_each(|name| columns.add(name.clone(), Shape::Empty));
    }
    // Small chunks bound the memory of records that each have other members.
    let is_whole = loop {
        let Some(chunk) = chunks.next(HEAD_BYTES)? else { break true };
        if (budget == 0 && !columns.0.is_empty()) || is_wanted.strong_count() == 0 {
            break false;
        }
        columns.add_all(chunk.parse(&chunks.layout, &|_| Ok(true))?.0, options, 0);
        budget = budget.saturating_sub(chunk.bytes.len() as u64);
        if columns.0.len() > MAX_COLUMNS {
            break false;
        }
    };
    if options.is_json {
        return Ok((columns, is_whole));
    }
    let is_data = |(name, shape): &&(String, Shape)| match Shape::of_value(name, false, options) {
        Shape::Text => false,
        value => *shape == Shape::Empty || discriminant(&value) == discriminant(shape),
    };
    if let (None, Some((name, _))) = (options.header, columns.0.values().find(is_data)) {
        return exec_err!(
            "it needs a header, and its first line has the value {name}: set the option header"
        );
    }
    // Drop unnamed, empty columns, such as a trailing delimiter on each line produces.
    let mut places = 0..;
    columns.0.retain(|name, (_, shape)| {
        places.next().is_none_or(|nth| *name != delimited::unnamed(nth)) || *shape != Shape::Empty
    });
    Ok((columns, is_whole))
}
