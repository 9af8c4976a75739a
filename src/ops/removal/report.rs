//! What a cleanup would do, or did.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde_json::Value;

use super::Place;
use crate::policy::retention::{Candidate, Rules};
use crate::policy::{Action, BudgetOutcome, Fate, Item, Protection, Retention, Step};
use crate::session::{LogKind, Session};

/// A plan, or the outcome of applying one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleanup {
    /// The store, index or database that it concerns.
    pub path: PathBuf,
    /// All that goes or went, each with its reason and its fate.
    pub removed: Vec<Step>,
    /// The sessions that the plan had a step for, and that the run left alone.
    pub kept: BTreeMap<String, Kept>,
    /// What OpenClaw's Gateway answered for each session that it deleted.
    pub gateway_answers: BTreeMap<String, Value>,
    /// Where the run took place. `None` in a plan.
    pub place: Option<Place>,
    /// How many rows there were.
    pub before_count: u64,
    /// How many sessions meet the selectors, and stay because they are protected.
    pub spared: u64,
    /// How many logs were looked at.
    pub scanned_files: u64,
    /// What the disk budget found and did, if there is one.
    pub budget: Option<BudgetOutcome>,
    /// Set if protected rows keep the sessions over the cap or the budget.
    pub over_limit: Option<OverLimit>,
    /// How much the store's files shrank.
    pub reclaimed_bytes: u64,
    pub(super) rules: Rules,
    /// Whether the retention rules had their turn.
    pub(super) enforces: bool,
    /// Whether the budget measured the store as it will be once its appends are compressed.
    pub(super) counts_on_packing: bool,
}

/// Why a run left a session alone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kept {
    /// It was used or removed after the plan was made.
    Changed,
    /// OpenClaw does not remove such a session, for this reason.
    Refused(String),
}

/// Why a limit is still exceeded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OverLimit {
    /// `maxEntries` or `maxDiskBytes`.
    pub setting: &'static str,
    /// How many rows stay for each reason.
    pub protected: BTreeMap<Protection, u64>,
}

impl Cleanup {
    /// The settings that it follows.
    pub fn retention(&self) -> &Retention {
        &self.rules.retention
    }

    /// Why age, the cap and the budget leave `session` alone, if they do.
    pub fn protection(&self, session: &Session) -> Option<Protection> {
        self.rules.protection(&Candidate::of(session))
    }

    /// The steps for live sessions, each with its key.
    pub fn sessions(&self) -> impl Iterator<Item = (&str, &Step)> {
        self.removed.iter().filter_map(|step| Some((step.key()?, step)))
    }

    /// The keys of the live sessions that meet one of these fates.
    pub fn keys(&self, fates: &[Fate]) -> Vec<&str> {
        self.sessions().filter(|(_, step)| fates.contains(&step.fate)).map(|(key, _)| key).collect()
    }

    /// The sessions that cannot be restored afterwards, whether they were live or in the trash.
    pub fn erased_keys(&self) -> BTreeSet<&str> {
        self.removed.iter().filter_map(Step::erased_key).collect()
    }

    /// The names of the logs that are erased on their own, and not as part of a session.
    pub fn erased_files(&self) -> Vec<&str> {
        let erased = self.removed.iter().filter(|step| step.fate == Fate::Erase);
        let names = erased.filter_map(|step| match &step.item {
            Item::Log(log) => Some(log.name.as_str()),
            Item::TrashEntry { file, .. } => file.as_ref().map(|name| name.as_str()),
            _ => None,
        });
        names.collect()
    }

    /// How many rows stay, the archived ones included.
    pub fn after_count(&self) -> u64 {
        self.before_count.saturating_sub(self.keys(&[Fate::Trash, Fate::Erase]).len() as u64)
    }

    /// The number and the total size of the steps with this reason. `archives` chooses between the
    /// steps that archive and all the others.
    pub fn tally(&self, action: Action, archives: bool) -> (u64, u64) {
        let is_wanted =
            |step: &&Step| step.action == action && (step.fate == Fate::Archive) == archives;
        let steps = self.removed.iter().filter(is_wanted);
        steps.fold((0, 0), |(count, bytes), step| (count + 1, bytes + step.bytes()))
    }

    /// The sessions that OpenClaw would not remove, each with its reason.
    pub fn refusals(&self) -> impl Iterator<Item = (&str, &str)> {
        self.kept.iter().filter_map(|(key, kept)| match kept {
            Kept::Refused(why) => Some((key.as_str(), why.as_str())),
            Kept::Changed => None,
        })
    }

    /// What the Gateway said of each git worktree that it could not remove with its session.
    pub fn preserved_worktrees(&self) -> impl Iterator<Item = Value> {
        self.gateway_answers.values().filter_map(|answer| answer.get("worktreePreserved").cloned())
    }

    /// Whether the Gateway has to be stopped: the plan takes a job's old runs out of OpenClaw's
    /// database, and has no step for a live session, which would need the Gateway running.
    pub fn needs_gateway_stopped(&self) -> bool {
        let is_run =
            |step: &Step| matches!(&step.item, Item::Log(log) if log.kind() == LogKind::Transcript);
        self.is_of_database() && self.removed.iter().any(is_run) && self.sessions().next().is_none()
    }

    /// Whether it concerns OpenClaw's database, and not its legacy files or a store.
    pub fn is_of_database(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "sqlite")
    }

    /// Whether `restore --run` has anything to bring back.
    pub fn can_be_undone(&self) -> bool {
        self.removed.iter().any(|step| step.fate != Fate::Erase)
    }

    /// Puts the steps that were carried out in the order that they have in `plan`.
    pub(super) fn keep_order_of(&mut self, plan: &Self) {
        let done: HashSet<&Item> = self.removed.iter().map(|step| &step.item).collect();
        let ordered = plan.removed.iter().filter(|step| done.contains(&step.item)).cloned();
        self.removed = ordered.collect();
    }
}
