//! What is remembered of runs, so that they can be undone and an undo lasts.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Cleanup;
use crate::error::IoContext;
use crate::mirror::{DROPPED, LOST};
use crate::ops::target::each_in_turn;
use crate::ops::{Scope, Target};
use crate::policy::Fate;
use crate::policy::retention::Rules;
use crate::session::{Detail, Digest, Session};
use crate::store::{Access, Disk, Notes, OsDisk, Removal, Store, create_dirs};
use crate::{Missing, Result};

/// When each session or log was restored, by the digest of its key or its name.
pub(super) const RESTORED: Notes<i64> = Notes::named("restored/");
/// The run that archived a session, by the digest of its key.
const ARCHIVED: Notes<Run> = Notes::named("archived/");
const MAX_LISTED_RUNS: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Run {
    id: String,
    at_ms: i64,
}

/// Makes `rules` spare what was restored within `pruneAfter`. `notes` are all of [`RESTORED`].
pub(super) fn spare_restored(notes: Vec<(Vec<u8>, i64)>, rules: &mut Rules) {
    let since_ms = rules.now_ms - rules.retention.prune_after_ms;
    let recent = notes.into_iter().filter(|(_, at_ms)| *at_ms >= since_ms);
    rules.restored = recent.filter_map(|(key, _)| key.try_into().ok().map(Digest)).collect();
}

/// `names` are keys, and names of logs.
pub(super) fn note_restored(store: &Store, names: &[&str], now_ms: i64) -> Result<()> {
    store.transact(|txn| {
        names.iter().map(Digest::of).try_for_each(|name| {
            ARCHIVED.remove(txn, &name.0)?;
            RESTORED.put(txn, &name.0, &now_ms)
        })
    })
}

pub(super) fn note_removal(
    target: &Target,
    store: &Store,
    done: &Cleanup,
    run: &Removal,
) -> Result<()> {
    if !done.can_be_undone() {
        return Ok(());
    }
    let mut outdated = if done.enforces { RESTORED.all(&store.snapshot()?)? } else { Vec::new() };
    let since_ms = done.rules.now_ms - done.retention().prune_after_ms;
    outdated.retain(|(_, at_ms)| *at_ms < since_ms);
    let (archived, note) =
        (done.keys(&[Fate::Archive]), Run { id: run.run_id.clone(), at_ms: run.at_ms });
    if !archived.is_empty() || !outdated.is_empty() {
        store.transact(|txn| {
            outdated.iter().try_for_each(|(name, _)| RESTORED.remove(txn, name))?;
            archived.iter().try_for_each(|key| ARCHIVED.put(txn, &Digest::of(key).0, &note))
        })?;
    }
    // A failure is ignored: without the list, `last_run` goes by the clock.
    _ = add_to_list(target, &run.run_id).inspect_err(|error| tracing::debug!(%error, "not listed"));
    Ok(())
}

/// The file that lists the install's latest runs, one to a line. A store knows only the order of
/// its own runs. This gives the order across agents, even if the clock steps back.
fn list_path(target: &Target) -> Option<PathBuf> {
    Some(target.mirror.as_ref()?.install.as_ref()?.state_dir().join("clawstore/runs"))
}

fn listed_runs(target: &Target) -> Vec<String> {
    let text = list_path(target).and_then(|path| std::fs::read_to_string(path).ok());
    text.iter().flat_map(|text| text.lines()).map(str::to_owned).collect()
}

fn add_to_list(target: &Target, run_id: &str) -> Result<()> {
    let Some(path) = list_path(target) else { return Ok(()) };
    let mut runs = listed_runs(target);
    runs.retain(|id| id != run_id);
    runs.drain(..runs.len().saturating_sub(MAX_LISTED_RUNS));
    let text = runs.iter().map(String::as_str).chain([run_id, ""]).collect::<Vec<_>>().join("\n");
    create_dirs(&OsDisk, path.parent().unwrap_or(&path))?;
    let file = OsDisk.open(&path, Access::Create).at("create", &path)?;
    file.write_at(0, text.as_bytes())
        .and_then(|()| file.resize(text.len() as u64))
        .at("write", &path)
}

/// The sessions that are archived, each with the run of ours that did it.
fn archived_by_runs(target: &Target) -> Result<Vec<(Run, Session)>> {
    let Some(store) = target.store()? else { return Ok(Vec::new()) };
    let runs: HashMap<_, _> = ARCHIVED.all(&store.snapshot()?)?.into_iter().collect();
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    target.read(Scope::Rows, |view| {
        let mut found = Vec::new();
        view.scan(Detail::Brief, &mut |session| {
            let run = session.is_archived().then(|| runs.get(&Digest::of(&session.key).0[..]));
            found.extend(run.flatten().map(|run| (run.clone(), session)));
            Ok(())
        })?;
        Ok(found)
    })
}

pub(super) fn archived_by(target: &Target, run_id: &str) -> Result<Vec<Session>> {
    let of_run = archived_by_runs(target)?.into_iter().filter(|(run, _)| run.id == run_id);
    Ok(of_run.map(|(_, session)| session).collect())
}

/// The id of the latest cleanup, deletion or archiving that has anything left to undo.
pub fn last_run(targets: &[Target]) -> Result<String> {
    let candidates = each_in_turn(targets, |target| {
        let trash = target.read(Scope::Rows, |view| view.trash())?;
        let mut ours = trash.into_iter().map(|entry| entry.removal);
        let latest = ours.rfind(|removal| ![DROPPED, LOST].contains(&&*removal.reason));
        let latest = latest.map(|removal| Run { id: removal.run_id, at_ms: removal.at_ms });
        let archiving = archived_by_runs(target)?.into_iter().map(|(run, _)| run);
        Ok(Vec::from_iter(archiving.chain(latest)))
    })?;
    let listed = targets.first().map(listed_runs).unwrap_or_default();
    let order = |run: &Run| (listed.iter().position(|id| *id == run.id), run.at_ms);
    let latest = candidates.into_iter().flatten().max_by_key(order);
    Ok(latest.ok_or(Missing::AnyRun)?.id)
}

/// Those of `targets` in which the run has anything left to undo. One run can span agents.
pub fn targets_of_run<'t>(targets: &'t [Target], run_id: &str) -> Result<Vec<&'t Target>> {
    let found = each_in_turn(targets, |target| {
        let trash = target.read(Scope::Rows, |view| view.trash())?;
        let has_trash = trash.iter().any(|entry| entry.removal.run_id == run_id);
        Ok((has_trash || !archived_by(target, run_id)?.is_empty()).then_some(target))
    })?;
    let found = Vec::from_iter(found.into_iter().flatten());
    if found.is_empty() { Err(Missing::Run { id: run_id.to_owned() }.into()) } else { Ok(found) }
}
