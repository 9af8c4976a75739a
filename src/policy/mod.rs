//! OpenClaw's rules as pure functions. Whatever depends on the time takes it as an argument.

mod class;

pub(crate) use class::Removable;
pub use class::{KeyClass, Kind, ResetType};
