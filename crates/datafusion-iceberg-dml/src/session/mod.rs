//! What a session keeps between its statements.

mod activity;
mod reads;
mod transaction;

pub(crate) use activity::Activity;
pub use activity::SessionStatus;
pub(crate) use reads::{ReadLogs, StatementReads, statement_start};
pub(crate) use transaction::{Level, Modes, OpenTransaction, load_branch};
