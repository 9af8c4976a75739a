//! Gathers the sessions that OpenClaw has lost, from the store and from a backup.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::venue::{self, Arrival};
use super::{Restore, is_lost};
use crate::mirror::Mirror;
use crate::ops::{Owner, Scope, Target, admin};
use crate::store::Store;
use crate::{Refusal, Result};

/// All that is lost. Of several sessions that had one key, the latest comes first.
pub(super) fn arrivals(target: &Target, backup: Option<&Path>) -> Result<Vec<Arrival>> {
    if let Some(backup) = backup {
        admin::take_from_backup(target, backup)?;
    }
    let trash = target.read(Scope::Everything, |view| view.trash())?;
    let mut arrivals = Vec::new();
    if let Some((mirror, store)) = target.mirror.as_ref().zip(target.store()?) {
        let snapshot = store.snapshot()?;
        for key in mirror.keys_that_openclaw_lacks(&snapshot)? {
            arrivals.push(Arrival::of_listed(&snapshot, &key)?);
        }
    }
    let lost = trash.into_iter().rev().filter(|entry| is_lost(entry) && entry.session.is_some());
    arrivals.extend(lost.map(|entry| Arrival::of_entry(entry, None)));
    Ok(arrivals)
}

/// Fails with [`Refusal::TakenOver`] if all of OpenClaw's data is gone and the store owns the
/// sessions. Such a store sees no loss, but whoever asks for a restore may have removed the files by
/// accident.
pub fn refuse_if_taken_over(target: &Target) -> Result<()> {
    if !has_outlived_source(target)? {
        return Ok(());
    }
    Err(Refusal::TakenOver { agent_id: target.agent_id().to_owned() }.into())
}

/// Whether the store owns sessions that were OpenClaw's, and OpenClaw's data is gone.
pub(in crate::ops) fn has_outlived_source(target: &Target) -> Result<bool> {
    // A runtime's own store never had a source.
    Ok(owner_without_source(target)?.is_some() && venue::source_format(target)?.is_some())
}

/// Gives every session to an OpenClaw that has no data, as if it had lost them, and returns their
/// keys. `None` if it has data, or the store is not the owner.
pub(in crate::ops) fn hand_over(target: &Target, now_ms: i64) -> Result<Option<BTreeSet<String>>> {
    let Some((mirror, store)) = owner_without_source(target)? else { return Ok(None) };
    mirror.expect_source(&store, target.reach.program.as_deref(), venue::source_format(target)?)?;
    let restored = super::restore(target, &Restore::All { from: None }, now_ms)?;
    Ok(Some(restored.into_iter().filter_map(|one| one.key).collect()))
}

fn owner_without_source(target: &Target) -> Result<Option<(&Mirror, Arc<Store>)>> {
    let Some((mirror, store)) = target.mirror.as_ref().zip(target.store()?) else {
        return Ok(None);
    };
    let is_alone = !mirror.location.has_rows_file()? && target.owner()? == Owner::Store;
    Ok(is_alone.then_some((mirror, store)))
}
