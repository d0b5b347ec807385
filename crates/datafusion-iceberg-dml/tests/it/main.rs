//! What SQL suites cannot show: plans, files, memory, and a session that is someone else's.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

mod apply;
mod batches;
mod bindings;
mod builder;
mod changelog;
mod cleanup;
mod compaction;
mod concurrency;
mod copies;
mod damage;
mod embedding;
mod erasure;
mod explain;
mod faults;
mod files;
mod front_end;
mod lake;
mod letter_case;
mod model;
mod ownership;
mod parameters;
mod planning;
mod properties;
mod released_api;
mod reports;
mod reruns;
mod show_create;
mod sorting;
mod statistics;
mod threads;
mod transactions;
mod upkeep_property;
mod upsert;
mod upstream;
mod witnesses;
