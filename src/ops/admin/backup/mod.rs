//! Backs an install up, and takes from a backup what is nowhere else.
//!
//! A backup's directory is the store of one agent. Those of the others are in `agents/ID/clawstore`
//! within it.

mod agent;
pub(in crate::ops) mod attachments;
mod contents;
mod holes;
mod restore;

use std::path::{Path, PathBuf};

pub use self::agent::{Check, backup};
pub use self::contents::Taken;
pub use self::restore::{agents_in_backup, take_from_backup};
use crate::error::IoContext;
use crate::ops::{Intent, Selection, Target, watch};
use crate::session::{Findings, clock};
use crate::store::{Verification, is_unwritable};
use crate::{Refusal, Result, platform};

/// One agent's part of a backup.
#[derive(Debug)]
#[non_exhaustive]
pub struct AgentBackup {
    /// The agent.
    pub agent_id: String,
    /// The directory of its copy, which opens as a store.
    pub dir: PathBuf,
    /// What the check of the copy found. `None` if the agent has no sessions.
    pub outcome: Result<Option<Verification>>,
}

/// Backs each of `targets` up: `at_top` into `dir` itself, and the others into
/// `dir/agents/ID/clawstore`. One agent's failure does not keep the others from their backup.
pub fn back_up_all(
    targets: &[Target],
    at_top: Option<&Target>,
    dir: &Path,
    check: Check,
) -> Result<Vec<AgentBackup>> {
    let started_at_ms = clock::now_ms();
    let place = |target: &Target| {
        let own = place_of_agent(dir, target.agent_id());
        let is_at_top = at_top.is_some_and(|top| top.store_dir() == target.store_dir());
        if is_at_top && !own.exists() { dir.to_owned() } else { own }
    };
    let mut places = Vec::from_iter(targets.iter().map(|target| (target, place(target))));
    if has_files(dir) && !places.iter().any(|(_, place)| has_files(place)) {
        return Err(Refusal::NotOurBackup { dir: dir.to_owned() }.into());
    }
    // The agent at the top is backed up first, while the directory is still empty.
    places.sort_by_key(|(_, place)| place != dir);

    let mut backups = Vec::new();
    for (target, dir) in places {
        let outcome = agent::back_up(target, &dir, check);
        target.release();
        backups.push(AgentBackup { agent_id: target.agent_id().to_owned(), dir, outcome });
    }
    if backups.iter().all(AgentBackup::is_sound) {
        note_if_whole_install(targets, dir, started_at_ms)?;
    }
    Ok(backups)
}

impl AgentBackup {
    fn is_sound(&self) -> bool {
        self.outcome.as_ref().is_ok_and(|found| found.iter().all(|found| found.problems.is_empty()))
    }
}

/// Records the backup, if every agent was backed up. An install that has no store is
/// left untouched.
fn note_if_whole_install(targets: &[Target], dir: &Path, at_ms: i64) -> Result<()> {
    let Some(first) = targets.iter().find(|target| target.store_dir().exists()) else {
        return Ok(());
    };
    let (install, findings) = (&first.settings, Findings::default());
    let all =
        Target::select(install, &Selection::Everything, Intent::Read, &first.options, &findings)?;
    let is_covered =
        |agent: &Target| targets.iter().any(|done| done.store_dir() == agent.store_dir());
    if !all.iter().all(is_covered) {
        return Ok(());
    }
    match watch::note_backup(install, &std::path::absolute(dir).at("find", dir)?, at_ms) {
        Err(error) if is_unwritable(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Where the backup in `dir` has an agent that is not at its top.
pub fn place_of_agent(dir: &Path, agent_id: &str) -> PathBuf {
    dir.join("agents").join(agent_id).join("clawstore")
}

/// The directories of the agents that the backup in `dir` has below its top.
pub fn places_of_agents(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let agents = dir.join("agents").read_dir().into_iter().flatten().flatten();
    let places = agents.map(|agent| place_of_agent(dir, &agent.file_name().to_string_lossy()));
    places.filter(|place| place.is_dir())
}

/// Whether `dir` has any entry, apart from litter that the system leaves, such as `.DS_Store`.
pub(in crate::ops) fn has_files(dir: &Path) -> bool {
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| !platform::is_litter(&entry.file_name().to_string_lossy()))
}
