//! What SQL suites cannot show: plans, files, memory, and a session that is someone else's.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

mod cleanup;
mod compaction;
mod concurrency;
mod damage;
mod embedding;
mod explain;
mod faults;
mod files;
mod front_end;
mod lake;
mod model;
mod properties;
mod reruns;
mod show_create;
mod sorting;
mod transactions;
mod upsert;
mod upstream;
