//! OpenClaw's rules as pure functions. Whatever depends on the time takes it as an argument.

mod class;
mod glob;
pub(crate) mod retention;

pub use class::{KeyClass, Kind, ResetType};
pub use glob::Glob;
pub use retention::{
    Action, BudgetOutcome, DiskBudget, MaintenanceMode, Protection, Retention, Selectors,
    parse_duration_ms,
};
