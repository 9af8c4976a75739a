//! Changes in the store: as the venue, and to keep it in step with a change made in the source.

use std::collections::{HashMap, HashSet};

use super::arrival::{mark_archived, mark_unarchived, session_of};
use super::forgotten::pass_on_in_store;
use super::{Arrival, Edit, Origin, Place, Venue, locked_store};
use crate::mirror;
use crate::ops::Target;
use crate::ops::edit::Rewrite;
use crate::ops::removal::erasure::expiry;
use crate::ops::removal::{Cleanup, Kept};
use crate::policy::{Action, Fate, Item, SessionState, Step};
use crate::session::{Detail, Digest, Log, LogName, Session, Sessions};
use crate::store::{Removal, Snapshot, Store, Transaction, TrashId};
use crate::{Missing, Result};

pub(super) struct InStore<'t>(pub &'t Target);

impl Venue for InStore<'_> {
    fn place(&self) -> Place {
        Place::Store
    }

    fn remove(&mut self, steps: &[Step], run: &Removal, done: &mut Cleanup) -> Result<()> {
        let store = locked_store(self.0, true)?;
        // Check the pages first, so that a rule does not remove sessions that a damaged index
        // chose.
        if steps.iter().any(|step| !matches!(step.action, Action::Delete | Action::Archive)) {
            store.check_pages()?;
        }
        remove(&store, &Vec::from_iter(steps), run, done)
    }

    fn put_back(&mut self, arrivals: &[Arrival], now_ms: i64) -> Result<()> {
        let store = locked_store(self.0, true)?;
        let snapshot = store.snapshot()?;
        store.transact(|txn| {
            for arrival in arrivals {
                if let Some((log, key)) = arrival.generation().zip(arrival.key()) {
                    promote(txn, &snapshot, log, key, now_ms)?;
                }
                if let Some(entry) = arrival.entry() {
                    txn.restore(entry.id, arrival.key())?;
                }
            }
            Ok(())
        })
    }

    fn unarchive(&mut self, sessions: &[Session], now_ms: i64) -> Result<()> {
        locked_store(self.0, true)?.transact(|txn| {
            for Session { key, .. } in sessions {
                let mut session = txn.session(key, Detail::Brief)?.ok_or(Missing::session(key))?;
                mark_unarchived(&mut session.row, now_ms);
                txn.put_session(&session)?;
            }
            Ok(())
        })
    }

    fn rewrite(&mut self, key: &str, now_ms: i64, edit: &mut Edit<'_>) -> Result<Option<LogName>> {
        let store = self.0.create_store()?;
        crate::ops::ownership::confirm(self.0, &store, &[key])?;
        store.transact(|txn| {
            // No other write can commit now, so this is the state that the transaction starts from.
            let before = store.snapshot()?;
            let session = before.session(key, Detail::Brief)?.ok_or(Missing::session(key))?;
            let Some(rewrite) = edit(&before, session)? else { return Ok(None) };
            let Rewrite { mut session, transcript: name, appends, records, made_from } = rewrite;
            let session_id = session.session_id().unwrap_or(name.session_id_hint().into());
            pass_on_in_store(txn, &before, &made_from, &session_id)?;
            let mut kept_as = None;
            if txn.log(&name)?.is_none() {
                txn.create_log(&name, key, &session_id, now_ms)?;
            } else if !appends {
                kept_as = Some(txn.supersede_log(&name, key, &session_id, now_ms)?);
            }
            for chunk in records {
                txn.append(&name, &chunk?, now_ms)?;
            }
            session.transcript = Some(name);
            txn.put_session(&session).map(|()| kept_as)
        })
    }
}

fn promote(
    txn: &mut Transaction<'_>,
    before: &Snapshot,
    log: &Log,
    key: &str,
    now_ms: i64,
) -> Result<()> {
    if txn.session(key, Detail::Brief)?.is_some() {
        return Err(crate::Refusal::KeyInUse { key: key.to_owned() }.into());
    }
    let is_free = |name: &LogName| *name == log.name || matches!(txn.log(name), Ok(None));
    let session = session_of(before, log, key, is_free, now_ms)?;
    let id = session.session_id().unwrap_or_default();
    pass_on_in_store(txn, before, &[log.generation_id().to_owned()], &id)?;
    let stored = txn.log_named(&log.name)?.ok_or(Missing::log(&log.name))?;
    if let Some(name) = session.transcript.clone() {
        txn.relabel(&stored, |record| {
            (record.name, record.key, record.trashed) = (name, Some(key.to_owned()), false)
        })?;
    }
    txn.put_session(&session)
}

/// To be called once OpenClaw has `arrivals`. `placed` and `written` are as in
/// [`mirror::hand_back`].
pub(super) fn let_go<'a>(
    store: &Store,
    arrivals: impl Iterator<Item = &'a Arrival>,
    placed: &HashMap<LogName, LogName>,
    written: &[LogName],
) -> Result<()> {
    let mut entries = Vec::new();
    let mut listed = Vec::new();
    for arrival in arrivals {
        if let Origin::Listed { session, .. } = &arrival.origin {
            listed.push(&session.key);
        } else if let Some(entry) = arrival.entry() {
            entries.push((entry, arrival.key()));
        }
    }
    let mut still_held = Vec::new();
    store.transact(|txn| {
        for (entry, key) in entries {
            // A watcher that has seen the session come back may have removed the entry already.
            if txn.has_in_trash(entry.id)? {
                still_held.push((entry, key));
            }
        }
        // The next catch-up takes OpenClaw's rows, which would otherwise conflict with ours.
        listed.iter().try_for_each(|key| txn.delete_row(key))
    })?;
    mirror::hand_back(store, &still_held, placed, written)
}

/// Whether a step concerns the store alone, whoever owns the sessions.
pub(super) fn is_for_the_store(step: &Step) -> bool {
    match &step.item {
        Item::TrashEntry { .. } | Item::Sidecars { .. } => true,
        Item::Session { as_planned, .. } => as_planned.is_only_here,
        Item::Log(_) | Item::Leftover { .. } => false,
    }
}

/// Carries out `steps` in one transaction, and records the outcome in `done`.
pub(super) fn remove(
    store: &Store,
    steps: &[&Step],
    run: &Removal,
    done: &mut Cleanup,
) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    let carried_out = store.transact(|txn| carry_out(txn, steps, run))?;
    for (&step, was_done) in steps.iter().zip(carried_out) {
        if was_done {
            done.removed.push(step.clone());
        } else if let Some(key) = step.key() {
            done.kept.insert(key.to_owned(), Kept::Changed);
        }
    }
    Ok(())
}

impl SessionState {
    /// Whether a session is unchanged since the plan. `written_at_ms` is the latest write to its
    /// logs.
    pub(super) fn still_holds(&self, session: &Session, written_at_ms: Option<i64>) -> bool {
        Digest::of(session.row.as_bytes()) == self.row
            && self.written_at_ms.is_none_or(|planned_ms| written_at_ms <= Some(planned_ms))
    }
}

/// Says of each step whether it was carried out. Writers were not kept away while the plan was
/// made, so each item is looked at once more.
pub(in crate::ops::removal) fn carry_out(
    txn: &mut Transaction<'_>,
    steps: &[&Step],
    run: &Removal,
) -> Result<Vec<bool>> {
    let (mut erased, mut thinned) = (HashSet::new(), HashSet::new());
    let mut carry_out = |step: &Step| -> Result<bool> {
        let removal = run.because(step.action.as_str());
        match &step.item {
            Item::Session { key, as_planned } => {
                let logs = if step.fate == Fate::Erase { txn.logs_of(key)? } else { Vec::new() };
                let live = logs.iter().filter(|log| !log.record.trashed);
                let written_at_ms = live.map(|log| log.record.modified_at_ms).max();
                let found = txn.session(key, Detail::Brief)?;
                let Some(mut session) =
                    found.filter(|now| as_planned.still_holds(now, written_at_ms))
                else {
                    return Ok(false);
                };
                if step.fate == Fate::Archive {
                    mark_archived(&mut session.row, step.action, run.at_ms);
                    txn.put_session(&session)?;
                } else {
                    let entry = txn.trash_session(key, &removal)?;
                    erased.extend(entry.filter(|_| step.fate == Fate::Erase));
                }
            }
            Item::Log(planned) => {
                let is_unused = txn.keys_using(&planned.name)?.is_empty();
                let Some(log) = txn.log_named(&planned.name)?.filter(|log| {
                    is_unused
                        && !log.record.trashed
                        && log.record.modified_at_ms == planned.modified_at_ms
                }) else {
                    return Ok(false);
                };
                match step.fate {
                    Fate::Erase => txn.delete_log(&log)?,
                    _ => _ = txn.trash_log(&log, &removal)?,
                }
            }
            Item::TrashEntry { id, .. } if txn.has_in_trash(TrashId(*id))? => {
                erased.insert(TrashId(*id));
            }
            Item::Sidecars { id } => _ = thinned.insert(TrashId(*id)),
            Item::TrashEntry { .. } | Item::Leftover { .. } => return Ok(false),
        }
        Ok(true)
    };
    // Logs first: a session that goes to the trash takes all its logs along.
    let mut order = Vec::from_iter(0..steps.len());
    order.sort_by_key(|&place| steps[place].key().is_some());
    let mut carried_out = vec![false; steps.len()];
    for place in order {
        carried_out[place] = carry_out(steps[place])?;
    }
    let done = steps.iter().zip(&carried_out).filter(|(_, was_done)| **was_done);
    expiry::note(txn, done.map(|(step, _)| *step))?;
    txn.discard_parts(&thinned, false, |was| was.kind().is_sidecar())?;
    txn.discard(&erased).map(|()| carried_out)
}

/// Records the intent to remove the sessions of `steps`. Call this before they are removed from the
/// source, and [`trash_copies`] afterwards.
pub(super) fn note_pending(store: &Store, steps: &[&Step], run: &Removal) -> Result<()> {
    let trashed = steps.iter().filter(|step| step.fate == Fate::Trash);
    let removals =
        trashed.filter_map(|step| Some((step.key()?, run.because(step.action.as_str()))));
    store.transact(|txn| mirror::intend_removals(txn, removals))
}

/// Applies to the store's copies what `steps` did in the source, unless a catch-up has done so.
pub(super) fn trash_copies(
    store: &Store,
    steps: &[&Step],
    run: &Removal,
    has_database: bool,
) -> Result<()> {
    store.transact(|txn| {
        mirror::end_intended_removals(txn, run)?;
        expiry::note(txn, steps.iter().copied())?;
        let mut erased = HashSet::new();
        for step in steps.iter().filter(|step| step.fate != Fate::Archive) {
            let removal = run.because(step.action.as_str());
            match &step.item {
                Item::Session { key, .. }
                    if let Some(session) = txn.session(key, Detail::Brief)? =>
                {
                    let Some(entry) = txn.trash_session(key, &removal)? else { continue };
                    // The source has no such row now, so any that it has later is a new one.
                    txn.set_removed_row(Digest::of(key), None)?;
                    if step.fate == Fate::Erase {
                        erased.insert(entry);
                    } else if has_database {
                        mirror::await_archive(txn, entry, &session)?;
                    }
                }
                Item::Log(log) if let Some(copy) = mirror::stored_copy(txn, &log.name)? => {
                    if step.fate == Fate::Trash {
                        // An older entry may hold it too, from a removal that only the store saw.
                        let copy = txn.relabel(&copy, |record| record.trashed = false)?;
                        txn.trash_log(&copy, &removal)?;
                    } else if !copy.record.trashed && copy.record.name == log.name {
                        // A copy under another name, such as a trim's backup, was not in the plan,
                        // and stays.
                        txn.delete_log(&copy)?;
                    }
                }
                _ => {}
            }
        }
        txn.discard(&erased)
    })
}
