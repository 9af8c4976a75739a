//! Which logs go: those of removed rows, expired ones, those over the budget, unreferenced ones.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::rows::oldest_first;
use super::settings::is_sidecar;
use super::{Action, DiskBudget, Inventory, RowPlan, Rules};
use crate::Result;
use crate::session::{ArchiveReason, Log, LogKind, LogName};

/// A log that is not in the trash.
#[derive(Debug, Clone)]
pub(crate) struct File {
    pub log: Log,
    /// The keys whose current transcript it is, or accompanies.
    pub users: Vec<String>,
    /// Whether [`Log::key`] has a row.
    pub has_owner: bool,
    /// Whether a trash entry or another agent needs it where it is.
    pub held: bool,
}

/// An entry of the trash.
#[derive(Debug, Clone)]
pub(crate) struct Trashed {
    pub removed_at_ms: i64,
    pub kept_until_ms: Option<i64>,
    /// Its share of the disk budget.
    pub bytes: u64,
    pub has_sidecars: bool,
}

/// What the disk budget found and did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetOutcome {
    /// In use once the other rules had had their turn.
    pub total_bytes_before: u64,
    /// In use afterwards.
    pub total_bytes_after: u64,
    /// Logs deleted outright.
    pub removed_files: u64,
    /// Rows deleted outright.
    pub removed_entries: u64,
    /// The bytes of those logs, and of the trash that was emptied.
    pub freed_bytes: u64,
    /// The limit.
    pub max_bytes: u64,
    /// What it cuts back to.
    pub high_water_bytes: u64,
    /// Whether the limit was exceeded beforehand.
    pub over_budget: bool,
}

/// Files and trash entries are named by their position in what the planner was given.
#[derive(Debug, Default)]
pub(crate) struct FilePlan {
    /// For each removed key, the files that go with it.
    pub history: HashMap<String, Vec<usize>>,
    /// To the trash, each by itself.
    pub unreferenced: Vec<usize>,
    /// Archives past their retention, which are deleted.
    pub expired: Vec<usize>,
    /// Deleted outright for the budget.
    pub evicted: HashSet<usize>,
    /// Removed by this run, and then deleted outright for the budget.
    pub evicted_keys: HashSet<String>,
    pub expired_trash: Vec<usize>,
    pub evicted_trash: Vec<usize>,
    /// Entries that are kept, while their trajectories and checkpoints have expired.
    pub thinned_trash: Vec<usize>,
    pub budget: Option<BudgetOutcome>,
}

/// What the file rules work on.
pub(crate) struct Holdings<'a> {
    pub files: &'a [File],
    pub trash: &'a [Trashed],
    /// True in a store. In a folder, what goes to the trash leaves, except for transcripts.
    pub trash_is_inside: bool,
    /// For the budget: each row's bytes, and the bytes of everything that is no row, file or trash.
    pub row_bytes: &'a HashMap<String, u64>,
    pub other_bytes: u64,
    /// If set, no other file may be touched for its own sake.
    pub only: Option<&'a HashSet<LogName>>,
}

/// May add to `rows`, for the budget. Unless `enforce`, it only follows the rows and measures.
pub(crate) fn plan_files(
    rows: &mut RowPlan,
    inventory: &dyn Inventory,
    holdings: &Holdings<'_>,
    rules: &Rules<'_>,
    enforce: bool,
) -> Result<FilePlan> {
    let mut by_key: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, file) in holdings.files.iter().enumerate() {
        file.users
            .iter()
            .chain(&file.log.key)
            .for_each(|key| by_key.entry(key).or_default().push(index));
    }
    let mut planner =
        Planner { holdings, rules, by_key, taken: HashSet::new(), plan: FilePlan::default() };
    for (candidate, action) in &rows.removals {
        // In a folder, OpenClaw leaves the stub of a transcript where it is.
        if holdings.trash_is_inside || *action != Action::PruneMissing {
            planner.take_history(&candidate.key, rows);
        }
    }
    if enforce {
        planner.expire();
    }
    if let Some(budget) = rules.retention.budget {
        planner.keep_budget(rows, inventory, budget, enforce)?;
    }
    if enforce {
        let is_old =
            |log: &Log| log.modified_at_ms <= rules.now_ms - rules.retention.prune_after_ms;
        planner.plan.unreferenced =
            planner.free_files(|file| is_unreferenced(file, rows) && is_old(&file.log));
    }
    Ok(planner.plan)
}

/// A live session's earlier generations are its history, and not unreferenced.
fn is_unreferenced(file: &File, rows: &RowPlan) -> bool {
    let kind = file.log.kind();
    let is_history = kind.is_conversation()
        && file.has_owner
        && file.log.key.as_ref().is_some_and(|key| !rows.removes(key));
    (kind == LogKind::Transcript || is_sidecar(kind)) && file.users.is_empty() && !is_history
}

struct Planner<'a> {
    holdings: &'a Holdings<'a>,
    rules: &'a Rules<'a>,
    by_key: HashMap<&'a str, Vec<usize>>,
    /// The files whose fate is settled.
    taken: HashSet<usize>,
    plan: FilePlan,
}

impl Planner<'_> {
    fn bytes_of(&self, files: &[usize]) -> u64 {
        files.iter().map(|&index| self.holdings.files[index].log.stored_bytes).sum()
    }

    /// The files that are `wanted` and may be touched.
    fn free_files(&self, wanted: impl Fn(&File) -> bool) -> Vec<usize> {
        let is_free = |index: usize, file: &File| {
            !self.taken.contains(&index)
                && !file.held
                && self.holdings.only.is_none_or(|only| only.contains(&file.log.name))
        };
        self.holdings
            .files
            .iter()
            .enumerate()
            .filter(|&(index, file)| is_free(index, file) && wanted(file))
            .map(|(index, _)| index)
            .collect()
    }

    /// What another row still uses stays. So do the archives in a folder.
    fn take_history(&mut self, key: &str, rows: &RowPlan) -> Vec<usize> {
        let goes = |file: &File| {
            let stays_in_folder = !self.holdings.trash_is_inside
                && matches!(file.log.kind(), LogKind::Archive(_) | LogKind::Quarantine);
            !file.held && !stays_in_folder && file.users.iter().all(|user| rows.removes(user))
        };
        let mine = self
            .by_key
            .get(key)
            .into_iter()
            .flatten()
            .copied()
            .filter(|&index| goes(&self.holdings.files[index]));
        let history: Vec<usize> = mine.filter(|&index| self.taken.insert(index)).collect();
        self.plan.history.insert(key.to_owned(), history.clone());
        history
    }

    fn expire(&mut self) {
        let (retention, now_ms) = (self.rules.retention, self.rules.now_ms);
        self.plan.expired = self.free_files(|file| {
            let is_archive = matches!(
                file.log.kind(),
                LogKind::Archive(ArchiveReason::Reset | ArchiveReason::Deleted)
            );
            let expired = |(at_ms, kept_ms): (i64, i64)| at_ms < now_ms - kept_ms;
            is_archive
                && file.users.is_empty()
                && file
                    .log
                    .name
                    .archived_at_ms()
                    .zip(retention.archive_retention_ms)
                    .is_some_and(expired)
        });
        self.taken.extend(&self.plan.expired);
        for (index, entry) in self.holdings.trash.iter().enumerate() {
            if entry.kept_until_ms.is_some_and(|until_ms| until_ms < now_ms) {
                self.plan.expired_trash.push(index);
            } else if entry.has_sidecars && entry.removed_at_ms < now_ms - retention.prune_after_ms
            {
                self.plan.thinned_trash.push(index);
            }
        }
    }

    /// The trash goes first, then archives and unreferenced files, then unprotected rows.
    fn keep_budget(
        &mut self,
        rows: &mut RowPlan,
        inventory: &dyn Inventory,
        budget: DiskBudget,
        enforce: bool,
    ) -> Result<()> {
        let Holdings { files, trash, trash_is_inside, row_bytes, other_bytes, .. } = *self.holdings;
        let bytes_of_row = |key: &str| row_bytes.get(key).copied().unwrap_or(0);
        // In a folder a removed row's transcript stays, as an archive.
        let mut renamed = Vec::new();
        let mut just_removed = Vec::new();
        for (candidate, _) in &rows.removals {
            let history = self.plan.history.get(&candidate.key).map_or(&[][..], Vec::as_slice);
            match trash_is_inside {
                true => just_removed.push((
                    candidate.key.clone(),
                    bytes_of_row(&candidate.key) + self.bytes_of(history),
                )),
                false => renamed
                    .extend(history.iter().filter(|&&index| files[index].is_current_transcript())),
            }
        }
        let kept_trash: Vec<usize> = (0..trash.len())
            .filter(|index| self.plan.expired_trash.binary_search(index).is_err())
            .collect();
        let staying: Vec<usize> = (0..files.len())
            .filter(|index| !self.taken.contains(index))
            .chain(renamed.iter().copied())
            .collect();
        let used = other_bytes
            + self.bytes_of(&staying)
            + row_bytes
                .iter()
                .filter(|(key, _)| !rows.removes(key))
                .map(|(_, bytes)| bytes)
                .sum::<u64>()
            + kept_trash.iter().map(|&index| trash[index].bytes).sum::<u64>()
            + just_removed.iter().map(|(_, bytes)| bytes).sum::<u64>();

        let DiskBudget { max_bytes, high_water_bytes } = budget;
        let over_budget = used > max_bytes;
        let mut outcome = BudgetOutcome {
            total_bytes_before: used,
            total_bytes_after: used,
            max_bytes,
            high_water_bytes,
            over_budget,
            ..Default::default()
        };
        let needs_room = |outcome: &BudgetOutcome| {
            enforce && over_budget && outcome.total_bytes_after > high_water_bytes
        };
        let free = |outcome: &mut BudgetOutcome, bytes: u64, files: usize| {
            outcome.total_bytes_after = outcome.total_bytes_after.saturating_sub(bytes);
            outcome.freed_bytes += bytes;
            outcome.removed_files += files as u64;
        };

        for index in kept_trash.into_iter().filter(|&index| trash[index].bytes > 0) {
            if needs_room(&outcome) {
                free(&mut outcome, trash[index].bytes, 0);
                self.plan.evicted_trash.push(index);
            }
        }
        for (key, bytes) in just_removed {
            if needs_room(&outcome) {
                free(&mut outcome, bytes, 0);
                self.plan.evicted_keys.insert(key);
            }
        }
        let is_spare = |file: &File| {
            (matches!(file.log.kind(), LogKind::Archive(_)) && file.users.is_empty())
                || is_unreferenced(file, rows)
        };
        let mut spare = [self.free_files(is_spare), renamed].concat();
        spare.sort_by_key(|&index| (files[index].log.modified_at_ms, index));
        for index in spare {
            if needs_room(&outcome) {
                free(&mut outcome, files[index].log.stored_bytes, 1);
                self.taken.insert(index);
                self.plan.evicted.insert(index);
            }
        }
        let mut candidates = oldest_first(inventory, self.rules);
        while needs_room(&outcome)
            && let Some(candidate) = candidates.next().transpose()?
        {
            if !rows.removes(&candidate.key) {
                let key = candidate.key.clone();
                rows.remove(candidate, Action::EvictBudget);
                let history = self.take_history(&key, rows);
                free(&mut outcome, self.bytes_of(&history), history.len());
                outcome.total_bytes_after =
                    outcome.total_bytes_after.saturating_sub(bytes_of_row(&key));
                outcome.removed_entries += 1;
                self.plan.evicted.extend(history);
                self.plan.evicted_keys.insert(key);
            }
        }
        self.plan.budget = Some(outcome);
        Ok(())
    }
}

impl File {
    pub fn is_current_transcript(&self) -> bool {
        self.log.kind() == LogKind::Transcript && !self.users.is_empty()
    }
}
