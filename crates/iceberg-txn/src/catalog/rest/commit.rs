//! Sends a commit, and classifies the reply as committed, rejected or unknown.

use std::collections::BTreeMap;

use iceberg::TableUpdate;
use serde_json::{Value as Json, json};

use super::message::{Failure, Request, unusable};
use super::session::Session;
use crate::catalog::refusal::{concurrent_commit, exists, not_found};
use crate::catalog::{Outcome, TableChange, bodies};
use crate::error::{Error, ErrorKind, Result};
use crate::io::storage::UNSTAGED;

impl Session {
    pub(super) async fn commit(&self, changes: &[TableChange]) -> Outcome {
        let request = match self.request(changes).await {
            Ok(request) => request,
            Err(error) => return Outcome::Rejected(error),
        };
        match (self.send(request).await, changes) {
            (Ok(reply), [only]) => match self.table(&only.ident, &reply) {
                Ok(table) => Outcome::Committed(vec![table]),
                Err(error) => Outcome::Unknown(error),
            },
            (Ok(Json::Null), _) => Outcome::Committed(Vec::new()),
            (Ok(_), _) => Outcome::Unknown(unusable("status").within(&self.client.label)),
            // A gateway may have sent the request twice, so that it conflicts with itself.
            (Err(failure), _) if failure.is_conflict() => match self.has_landed(changes).await {
                Ok(true) => Outcome::Committed(Vec::new()),
                Ok(false) => Outcome::Rejected(rejection(failure, changes)),
                Err(error) => Outcome::Unknown(
                    error.within("cannot check the table after the catalog reported a conflict"),
                ),
            },
            (Err(failure), _) if failure.is_outcome_unknown => Outcome::Unknown(failure.error),
            (Err(failure), _) => Outcome::Rejected(rejection(failure, changes)),
        }
    }

    /// Whether the table has a snapshot that `changes` add. `false` if they add none: such changes
    /// name no files, so a wrong rejection deletes nothing that is needed.
    async fn has_landed(&self, changes: &[TableChange]) -> Result<bool> {
        let added = |change: &TableChange| {
            change.updates.iter().find_map(|update| match update {
                TableUpdate::AddSnapshot { snapshot } => Some(snapshot.snapshot_id()),
                _ => None,
            })
        };
        let Some((ident, id)) = changes.iter().find_map(|it| Some((&it.ident, added(it)?))) else {
            return Ok(false);
        };
        match self.send(Request::get(self.routes.table(ident)?)).await {
            Err(failure) if failure.is_missing() => Ok(false),
            reply => Ok(self.table(ident, &reply?)?.metadata().snapshot_by_id(id).is_some()),
        }
    }

    async fn request(&self, changes: &[TableChange]) -> Result<Request> {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            if change.time.is_some() {
                return Err(Error::unsupported("setting the commit time in a REST catalog"));
            }
            self.check_base(change).await?;
            by_table.entry(&change.ident).or_default().push(change);
        }
        if let [only] = changes
            && let Some(initial) = &only.initial
            && let Some(location) = initial.location().strip_prefix(UNSTAGED)
        {
            let built =
                crate::spec::metadata_updates::change(initial.clone(), None, &only.updates, None)?;
            let body = bodies::creation(only.ident.name(), &built.metadata, location, false);
            let url = format!("{}/tables", self.routes.namespace(only.ident.namespace())?);
            return Ok(Request::post(url, &body));
        }
        let bodies: Vec<Json> =
            by_table.values().map(|it| bodies::commit(it)).collect::<Result<_>>()?;
        match (changes.first(), &bodies[..]) {
            (Some(first), [body]) => Ok(Request::post(self.routes.table(&first.ident)?, body)),
            _ if self.lacks("/transactions/commit") => {
                Err(Error::unsupported("a transaction over several tables")
                    .within(&self.client.label))
            }
            _ => {
                let url = format!("{}/transactions/commit", self.routes.root);
                Ok(Request::post(url, &json!({"table-changes": bodies})))
            }
        }
    }

    /// Rejects a change whose base is no longer current, where the server would not.
    ///
    /// No requirement covers properties, retention or a new tag, and Java's server checks the
    /// sequence number only of a snapshot with a parent. Checking first narrows the race, but does
    /// not close it.
    async fn check_base(&self, change: &TableChange) -> Result<()> {
        let is_covered = change.updates.is_empty()
            || change.updates.iter().any(|update| {
                matches!(update, TableUpdate::AddSnapshot { snapshot } if snapshot.parent_snapshot_id().is_some())
            });
        let Some(base) = change.based_on.as_ref().filter(|_| !is_covered) else { return Ok(()) };
        let reply = self.send(Request::get(self.routes.table(&change.ident)?)).await;
        let reply = reply.map_err(|failure| failure.if_missing(not_found(&change.ident)))?;
        if reply["metadata-location"] == **base { Ok(()) } else { Err(concurrent_commit()) }
    }
}

fn rejection(failure: Failure, changes: &[TableChange]) -> Error {
    match changes {
        [only] if only.initial.is_some() && failure.is_conflict() => exists(&only.ident),
        _ if failure.is_conflict() => failure.error.with_kind(ErrorKind::Conflict),
        _ if failure.is_missing() => failure.error.with_kind(ErrorKind::NotFound),
        _ => failure.error,
    }
}
