//! Builds the snapshot that an operation makes on top of a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{ManifestContentType, ManifestFile, Snapshot};

use super::manifests::{Changes, ManifestWriter};
use super::summary::summarize;
use super::{Operation, validate};
use crate::error::{Error, Result};
use crate::manifest::{Entry, referenced_file};
use crate::plan::{DeleteIndex, FileTask};
use crate::staging::Uncommitted;
use crate::table::Table;

/// Writes the manifests into `files`. `id` stays the same over the attempts of a commit.
pub(super) async fn produce(
    table: &Table,
    operation: &Operation,
    id: i64,
    files: &Arc<Uncommitted>,
) -> Result<Snapshot> {
    operation.check(table)?;
    let manifests = table.current_manifests().await?;

    let changes = Changes {
        added: operation.new_files().collect(),
        removed: removed_entries(table, operation, &manifests).await?,
        // Deletes that are committed during a rewrite must reach its output.
        data_sequence: operation
            .removed
            .iter()
            .map(|task| task.read.sequence)
            .max()
            .filter(|_| operation.is_rewrite),
    };
    let metadata = table.metadata();
    let writer = ManifestWriter { table, snapshot_id: id, files };
    let list = writer.write(manifests, &changes).await?;
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(metadata.current_snapshot_id())
        .with_sequence_number(metadata.next_sequence_number())
        // Later than the last change even if clocks differ, since v1 has no other order.
        .with_timestamp_ms(
            chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms() + 1),
        )
        .with_manifest_list(list.location)
        .with_summary(summarize(
            operation,
            &changes,
            list.counts,
            metadata.current_snapshot().map(|parent| parent.summary()),
        ))
        .with_schema_id(metadata.current_schema_id());
    Ok(match list.row_ids {
        Some(count) => snapshot.with_row_range(metadata.next_row_id(), count).build(),
        None => snapshot.build(),
    })
}

/// The entries, as `manifests` have them, of the data and delete files that the operation removes.
async fn removed_entries(
    table: &Table,
    operation: &Operation,
    manifests: &[ManifestFile],
) -> Result<Vec<Arc<Entry>>> {
    let of =
        |content| manifests.iter().filter(move |manifest| manifest.content == content).cloned();
    let mut removed: HashMap<(String, Option<i64>), Arc<Entry>> = HashMap::new();
    let mut remove = |entry: &Arc<Entry>| {
        let (path, offset) = entry.identity();
        removed.insert((path.to_owned(), offset), Arc::clone(entry));
    };
    let is_file_scoped = |delete: &&Arc<Entry>| referenced_file(&delete.file).is_some();

    if let Some(filter) = &operation.remove_matching {
        for task in table.plan(filter).await? {
            if !task.matches_fully() {
                return Err(Error::invalid(format!(
                    "only some rows of {} may match the overwrite's filter",
                    task.entry.path()
                )));
            }
            task.deletes.iter().filter(is_file_scoped).chain([&task.entry]).for_each(&mut remove);
        }
    }
    if operation.changed().next().is_some() {
        // Manifests never change, so a file is where it was planned unless that manifest has gone.
        let planned: HashSet<&str> =
            operation.changed().map(|task| task.entry.manifest.as_ref()).collect();
        let mut homes: Vec<ManifestFile> = of(ManifestContentType::Data).collect();
        let is_planned =
            |manifest: &ManifestFile| planned.contains(manifest.manifest_path.as_str());
        if homes.iter().filter(|manifest| is_planned(manifest)).count() == planned.len() {
            homes.retain(is_planned);
        }
        let (data, deletes) = futures::try_join!(
            table.entries(homes),
            table.entries(of(ManifestContentType::Deletes).collect())
        )?;
        let live: HashMap<_, &Arc<Entry>> = data
            .iter()
            .chain(&deletes)
            .filter(|entry| entry.is_live())
            .map(|entry| (entry.identity(), entry))
            .collect();
        let find = |planned: &Entry| {
            live.get(&planned.identity()).copied().ok_or_else(|| {
                Error::conflict(format!("another commit removed {}", planned.path()))
            })
        };
        let index =
            DeleteIndex::new(table, deletes.iter().filter(|entry| entry.is_live()).cloned());
        validate::against_deletes(operation, &index)?;
        for FileTask { entry, .. } in &operation.removed {
            let entry = find(entry)?;
            index.of(entry).filter(is_file_scoped).chain([entry]).for_each(&mut remove);
        }
        for (task, _) in &operation.row_deletes {
            find(&task.entry)?;
            for folded in task.deletes.iter().filter(is_file_scoped) {
                remove(find(folded)?);
            }
        }
    }
    Ok(removed.into_values().collect())
}
