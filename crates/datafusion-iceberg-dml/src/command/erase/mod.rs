//! Runs `system.erase`, which removes rows from every ref, snapshot and file of a table.
//!
//! It searches all stored files, rewrites each ref that has traces of the rows, and then searches
//! again. Only once no ref has a trace does it expire snapshots and delete files. The tombstones go
//! first, since the target's files tell which keys they must lose.

mod refs;
mod search;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, exec_err};
use iceberg::TableIdent;
use iceberg_txn::maintenance::{FileKind, Ref, Spared, StoredFiles, Traces};
use iceberg_txn::{Catalog, Filter, Table};
pub(crate) use search::Search;
use search::{Files, Rows};

use super::TableName;
use super::output::{file_kind, schema};
use super::tombstones;
use crate::error::External;
use crate::plan::{Command, CommandRun};

pub(crate) const RESULT: &[(&str, DataType)] =
    &[("table", Utf8), ("kind", Utf8), ("name", Utf8), ("action", Utf8), ("reason", Utf8)];

/// How often the refs are rewritten before giving up on writers that keep adding the rows.
const MAX_PASSES: usize = 4;

pub(crate) struct Erase {
    pub(crate) table: TableName,
    pub(crate) search: Search,
    /// Holds for all rows that the search finds, and maybe for others.
    pub(crate) filter: Filter,
    pub(crate) dry_run: bool,
}

/// The target, or its tombstones.
struct Subject<'a> {
    erase: &'a Erase,
    run: &'a CommandRun,
    catalog: &'a Arc<dyn Catalog>,
    ident: TableIdent,
    /// For the tombstones: the target's files with erased rows.
    target: Option<Files>,
}

/// The rows of the result.
type Report = Vec<[Option<String>; RESULT.len()]>;

#[async_trait]
impl Command for Erase {
    fn name(&self) -> &str {
        "CALL"
    }

    fn schema(&self) -> SchemaRef {
        schema(RESULT)
    }

    fn reruns_after_conflict(&self) -> bool {
        true
    }

    async fn run(&self, run: &CommandRun) -> Result<Vec<ArrayRef>> {
        let (catalog, table) = (&self.table.catalog.inner, self.table.load().await?);
        let subject = |table: &Table, target| Subject {
            erase: self,
            run,
            catalog,
            ident: table.ident().clone(),
            target,
        };
        // Its own scans cache nothing, and it may fail after some files have gone.
        run.statement.session.key_cache.clear();
        let (target, mut report) = (subject(&table, None), Report::new());
        if let Some(kept) = tombstones::load(catalog.as_ref(), &table).await? {
            let (traces, files) = target.find(&table).await?;
            traces.refs().external()?;
            traces.check_may_purge(catalog.as_ref()).await.external()?;
            if !self.dry_run {
                tombstones::follow_rollback(&run.statement, catalog, &kept, &table).await?;
            }
            subject(&kept, Some(files)).erase(&mut report).await?;
        }
        target.erase(&mut report).await?;
        let column = |at: usize| StringArray::from_iter(report.iter().map(|it| it[at].as_deref()));
        Ok((0..RESULT.len()).map(|at| Arc::new(column(at)) as ArrayRef).collect())
    }
}

impl Subject<'_> {
    async fn load(&self) -> Result<Table> {
        self.catalog.load_table(&self.ident).await.external()
    }

    /// Returns all traces of the rows in `table`, and the data files that have the rows themselves.
    async fn find(&self, table: &Table) -> Result<(Traces, Files)> {
        let (Erase { search, filter, .. }, state) = (self.erase, &self.run.state);
        let stored = StoredFiles::of(table).await.external()?;
        let table = Arc::new(table.clone());
        let files = |tasks| Files { table: Arc::clone(&table), tasks };
        let filter = if self.target.is_some() { &Filter::ALL } else { filter };
        let mut data = files(stored.data_files(filter).external()?);
        let mut rows: Rows = match &self.target {
            Some(target) => search.related(state, &data, &tombstones::keys(&table), target).await?,
            None => {
                search.check_fits(&table)?;
                search.matches(state, &data).await?
            }
        };
        data.tasks.retain(|task| rows.contains_key(task.data().file_path()));
        for (keys, tasks) in stored.equality_deletes() {
            rows.extend(search.related(state, &files(tasks), &keys, &data).await?);
        }
        Ok((stored.traces(rows, filter).external()?, data))
    }

    async fn erase(&self, report: &mut Report) -> Result<()> {
        let dry_run = self.erase.dry_run;
        let mut note = |kind: &str, name: String, action: &str, reason: Option<&str>| {
            let cells = [self.ident.to_string(), kind.into(), name, action.into()].map(Some);
            let [table, kind, name, action] = cells;
            report.push([table, kind, name, action, reason.map(str::to_owned)]);
        };
        if !dry_run {
            self.drop_scratch_branch().await?;
        }
        let (mut traces, _) = self.find(&self.load().await?).await?;
        let mut refs = traces.refs().external()?;
        for Ref { name, is_branch, .. } in &refs {
            note(if *is_branch { "branch" } else { "tag" }, name.clone(), "rewrite", None);
        }
        if !dry_run && !refs.is_empty() {
            traces.check_may_purge(self.catalog.as_ref()).await.external()?;
        }
        for _ in 0..MAX_PASSES {
            if dry_run || refs.is_empty() {
                break;
            }
            self.rewrite_refs(&traces, &refs).await?;
            (traces, _) = self.find(&self.load().await?).await?;
            refs = traces.refs().external()?;
        }
        if let Some(left) = refs.first().filter(|_| !dry_run) {
            return self.still_there(&left.name);
        }
        let purged = traces.purge(self.catalog, dry_run).await.external()?;
        if purged.deleted.has_committed() {
            self.run.statement.session.activity.count_commit();
            // A commit that came between the search and the expiry may have brought the rows again.
            if let Some(left) = self.find(&self.load().await?).await?.0.snapshots().next() {
                return self.still_there(&format!("the snapshot {left}"));
            }
        }
        traces.snapshots().for_each(|id| note("snapshot", id.to_string(), "expire", None));
        for (path, kind) in purged.deleted.files() {
            note(file_kind(kind), path, "delete", None);
        }
        let stored = StoredFiles::of(&self.load().await?).await.external()?;
        let unsearched = stored.with_dropped_namesakes(&self.erase.search.tested);
        let (count, table) = (purged.spared.len() + unsearched.len(), &self.ident);
        if count > 0 {
            log::warn!("erase cannot reach {count} files of {table}: see the action keep");
        }
        for path in unsearched {
            let reason = "it has a dropped column with a name in the condition: not searched";
            note(file_kind(FileKind::Data), path, "keep", Some(reason));
        }
        for (path, (kind, why)) in purged.spared {
            note(file_kind(kind), path, "keep", Some(reason(why)));
        }
        Ok(())
    }

    fn still_there(&self, place: &str) -> Result<()> {
        exec_err!(
            "the erasure is not complete: {place} of {} has matching rows again. Stop the writers \
             that add them, and run it once more",
            self.ident
        )
    }
}

fn reason(spared: Spared) -> &'static str {
    match spared {
        Spared::Imported => "it was imported, or lies outside the table's directories",
        Spared::Shared => "another table or catalog uses it",
        _ => "no metadata names it, and it is under a day old or not the table's: not searched",
    }
}
