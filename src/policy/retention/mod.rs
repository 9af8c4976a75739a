//! What cleanup removes. One planner serves the preview and the real run, on a store and on files.

mod files;
mod rows;
mod settings;
mod standing;
#[cfg(test)]
mod tests;
mod units;

pub use files::BudgetOutcome;
pub(crate) use files::{File, FilePlan, Holdings, Trashed, plan_files};
pub use rows::{Action, Selectors};
pub(crate) use rows::{Candidate, Candidates, Inventory, RowPlan, Rules};
pub(crate) use settings::is_sidecar;
pub use settings::{DiskBudget, MaintenanceMode, Protection, Retention};
pub(crate) use standing::{Census, Standing};
pub use units::parse_duration_ms;
