//! Brings what only a backup has into an install: the first half of `restore --all --from`.

use std::collections::BTreeSet;
use std::path::Path;

use super::contents::{OnlyInBackup, Taken};
use super::{attachments, holes, place_of_agent, places_of_agents};
use crate::error::if_sound;
use crate::mirror::{Coverage, LOST, Relation, retrying};
use crate::ops::removal::venue;
use crate::ops::{Target, view};
use crate::session::{Sessions, clock, key};
use crate::store::{Options, Removal, Snapshot, Store};
use crate::{Missing, Result};

/// The agents that the backup in `dir` has sessions of.
pub fn agents_in_backup(dir: &Path, options: &Options) -> Result<BTreeSet<String>> {
    let mut agents = BTreeSet::new();
    for place in places_of_agents(dir) {
        let name = place.parent().and_then(Path::file_name).unwrap_or_default();
        agents.insert(key::agent_id(&name.to_string_lossy()));
    }
    if let Some(top) = if_sound(options.open(dir))?.flatten() {
        agents.extend(agent_of(&top.snapshot()?)?);
    }
    Ok(agents)
}

/// The agent that most of a store's keys name.
fn agent_of(store: &Snapshot) -> Result<Option<String>> {
    let mut keys = Vec::from_iter(store.logs()?.into_iter().filter_map(|log| log.key));
    for row in store.row_states() {
        keys.push(row?.0);
    }
    let mut agents = Vec::from_iter(
        keys.iter().filter_map(|key| key::split(key)).map(|(id, _)| key::agent_id(id)),
    );
    agents.sort();
    Ok(agents.chunk_by(String::eq).max_by_key(|same| same.len()).map(|same| same[0].clone()))
}

/// Copies from the backup in `dir` all that the target's agent has there and lacks here: sessions,
/// earlier generations, the trash, costs and attachments. What was deleted, reset or purged since
/// the backup is not undone.
///
/// The sessions wait in the trash, as lost, until
/// [`Restore::All`](crate::ops::removal::Restore::All) hands them to OpenClaw. Nothing is taken if
/// that could not be done now.
pub fn take_from_backup(target: &Target, dir: &Path) -> Result<Taken> {
    let Some(backup) = open_backup(target, dir)? else { return Ok(Taken::default()) };
    let snapshot = backup.snapshot()?;
    let store = target.create_store()?;
    // An install with neither a source nor a migrated store takes on the backup's role.
    let theirs = Relation::of(&snapshot)?;
    if let Some(mirror) = &target.mirror
        && theirs.role.follows()
        && !Relation::of(&store.snapshot()?)?.role.is_migrated()
        && !mirror.location.has_rows_file()?
    {
        mirror.expect_source(&store, target.reach.program.as_deref(), theirs.format)?;
    }
    // Migrate first, or no command would read what the store is about to get.
    if retrying(|| view::caught_up(target, Coverage::Everything))?.is_none() {
        target.migrate(&|_| {})?;
    }

    let records = holes::fill(&snapshot, &store)?;
    let only_there = OnlyInBackup::find(&snapshot, &store.snapshot()?)?;
    if only_there.session_count() > 0 {
        venue::choose(target)?.check_can_write()?;
    }
    let lost = Removal::new(LOST, clock::now_ms());
    let taken = only_there.copy_into(&store, &lost, &target.findings)?;
    let attachments = attachments::restore(target, backup.dir(), &store.snapshot()?)?;
    Ok(Taken { attachments, records, ..taken })
}

/// `dir` is the agent's backup, or holds those of several agents. `None` if it has none of this
/// one.
fn open_backup(target: &Target, dir: &Path) -> Result<Option<Store>> {
    if let Some(own) = target.options.open(place_of_agent(dir, target.agent_id()))? {
        return Ok(Some(own));
    }
    let Some(top) = target.options.open(dir)? else {
        if dir.join("agents").is_dir() {
            return Ok(None);
        }
        return Err(Missing::Store { dir: dir.to_owned() }.into());
    };
    let is_ours = agent_of(&top.snapshot()?)?.is_some_and(|agent| agent == target.agent_id());
    Ok(is_ours.then_some(top))
}
