//! Gathers the sessions that OpenClaw has lost, from the store and from a backup.

use std::path::Path;

use super::is_lost;
use super::venue::{self, Arrival};
use crate::ops::{Owner, Scope, Target, admin};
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
    let Some(location) = target.location() else { return Ok(()) };
    if location.has_rows_file()? || target.store()?.is_none() || target.owner()? != Owner::Store {
        return Ok(());
    }
    // A runtime's own store never had a source.
    if venue::source_format(target)?.is_none() {
        return Ok(());
    }
    let agent_id = target.agent_id().to_owned();
    Err(Refusal::TakenOver { agent_id, folder: location.folder().to_owned() }.into())
}
