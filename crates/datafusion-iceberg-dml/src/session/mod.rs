//! What a session keeps between its statements.

mod activity;
mod transaction;

pub(crate) use activity::Activity;
pub use activity::SessionStatus;
pub(crate) use transaction::{Level, Modes, OpenTransaction, load_branch};
