//! APPLY CHANGES.

mod model;
mod tables;
