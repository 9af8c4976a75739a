//! What a cleanup would do, or did.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::planner::Goal;
use crate::policy::{Action, BudgetOutcome, Protection, Retention};
use crate::session::{Digest, LogName};

/// A plan, or the outcome of applying one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cleanup {
    /// The store, index or database that it concerns.
    pub path: PathBuf,
    /// The settings that it follows.
    pub retention: Retention,
    /// How many rows there were.
    pub before_count: u64,
    /// The rows that go.
    pub removed: Vec<Removed>,
    /// How many files were looked at.
    pub scanned_files: u64,
    /// Old files that no row refers to. Logs among them go to the trash.
    pub unreferenced: Swept,
    /// Archives and trash entries whose time is up. These are deleted.
    pub expired: Swept,
    /// What the disk budget found and did, if there is one.
    pub budget: Option<BudgetOutcome>,
    /// Set if protected rows keep the sessions over the cap or the budget.
    pub over_limit: Option<OverLimit>,
    /// How much the store's files shrank.
    pub reclaimed_bytes: u64,
    pub(super) goal: Goal,
    pub(super) now_ms: i64,
    /// The logs that go for their own sake.
    pub(super) logs: HashSet<LogName>,
}

/// One row that goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Removed {
    /// Its key.
    pub key: String,
    /// Its `updatedAt`.
    pub updated_at_ms: Option<i64>,
    /// Why.
    pub action: Action,
    pub(super) row: Digest,
}

/// A number of things, and their size where they are kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swept {
    /// How many.
    pub count: u64,
    /// Their size.
    pub bytes: u64,
}

impl FromIterator<u64> for Swept {
    fn from_iter<I: IntoIterator<Item = u64>>(sizes: I) -> Self {
        sizes.into_iter().fold(Self::default(), |sum, bytes| Self {
            count: sum.count + 1,
            bytes: sum.bytes + bytes,
        })
    }
}

/// Why a limit is still exceeded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OverLimit {
    /// `maxEntries` or `maxDiskBytes`.
    pub setting: &'static str,
    /// How many rows stay for each reason.
    pub protected: BTreeMap<Protection, u64>,
}

impl Cleanup {
    /// How many rows stay.
    pub fn after_count(&self) -> u64 {
        self.before_count - self.removed.len() as u64
    }

    /// How many rows go for this reason.
    pub fn count(&self, action: Action) -> u64 {
        self.removed.iter().filter(|removed| removed.action == action).count() as u64
    }

    /// Whether anything goes at all.
    pub fn changes_anything(&self) -> bool {
        !self.removed.is_empty() || self.unreferenced.count > 0 || self.deletes_anything()
    }

    /// Whether anything goes that cannot be restored.
    pub(super) fn deletes_anything(&self) -> bool {
        self.expired.count > 0
            || self.budget.is_some_and(|budget| {
                budget.total_bytes_after < budget.total_bytes_before || budget.removed_files > 0
            })
    }
}
