//! A write, bound and typed.

mod merge;
mod node;

pub(crate) use merge::{Action, Clause, Command, JoinKey, Merge, Side};
pub(crate) use node::{Replaces, Write, WriteNode};
