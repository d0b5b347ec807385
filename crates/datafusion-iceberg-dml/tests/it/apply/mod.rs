//! APPLY CHANGES.

mod model;
mod rivals;
mod tables;
