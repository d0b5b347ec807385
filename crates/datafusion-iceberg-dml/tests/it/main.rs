//! What SQL suites cannot show: plans, files, memory, and a session that is someone else's.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

mod cleanup;
mod compaction;
mod concurrency;
mod embedding;
mod files;
mod lake;
mod model;
mod properties;
mod show_create;
mod sorting;
mod upsert;
mod upstream;
