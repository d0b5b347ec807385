//! Guesses which added file is the copy of which removed one. No metadata records that.
//!
//! A copy is in the same partition, and usually keeps most of its columns' bounds.

use std::collections::HashMap;

use iceberg::spec::PrimitiveLiteral;

use super::Files;
use crate::scan::plan::FileTask;
use crate::spec::partition::Partition;

/// A trait that more files than this share tells them apart too little to be worth comparing.
const MAX_SHARING: usize = 8;

/// A partition, by itself or together with a field's id and one of its bounds.
type Trait<'a> = (&'a Partition, Option<(i32, &'a PrimitiveLiteral)>);

fn traits(task: &FileTask) -> impl Iterator<Item = Trait<'_>> {
    let bounds = task.data().lower_bounds().iter().chain(task.data().upper_bounds());
    let bounds = bounds.map(|(id, bound)| Some((*id, bound.literal())));
    bounds.chain([None]).map(|bound| (task.partition(), bound))
}

pub(super) fn paired(removed: Vec<FileTask>, added: Vec<FileTask>) -> Vec<Files> {
    let mut having: HashMap<Trait, Vec<usize>> = HashMap::new();
    for (new, task) in added.iter().enumerate().filter(|_| !removed.is_empty()) {
        traits(task).for_each(|it| having.entry(it).or_default().push(new));
    }
    let mut candidates = Vec::new();
    for (old, task) in removed.iter().enumerate() {
        let mut shared: HashMap<usize, usize> = HashMap::new();
        let sharing = traits(task).filter_map(|it| having.get(&it));
        for new in sharing.filter(|files| files.len() <= MAX_SHARING).flatten() {
            *shared.entry(*new).or_default() += 1;
        }
        candidates.extend(shared.into_iter().map(|(new, count)| (count, old, new)));
    }
    candidates.sort_unstable();

    let unpaired = |tasks: Vec<FileTask>| Vec::from_iter(tasks.into_iter().map(Some));
    let (mut removed, mut added, mut files) = (unpaired(removed), unpaired(added), Vec::new());
    for (_, old, new) in candidates.into_iter().rev() {
        if removed[old].is_some() && added[new].is_some() {
            let pair = removed[old].take().zip(added[new].take());
            files.extend(pair.map(|(old, new)| Files::Rewritten(old, new)));
        }
    }
    files.extend(removed.into_iter().flatten().map(Files::Removed));
    files.extend(added.into_iter().flatten().map(Files::Added));
    files
}
