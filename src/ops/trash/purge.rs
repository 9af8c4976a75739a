//! Erases sessions for good, and leaves tombstones so that no source brings them back.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::holders::{self, Holder};
use super::meant_key;
use super::wanted::{is_named, session_entry};
use crate::openclaw::{Source, SourceLog};
use crate::ops::folder::Folder;
use crate::ops::generations::session_ids;
use crate::ops::import::{history_of, marks_of};
use crate::ops::target::retrying;
use crate::ops::{Owner, Swept, Target, Venue, resolve_each};
use crate::session::{Detail, Digest, Log, LogName, Session, Sessions, clock};
use crate::store::{Removal, Snapshot, StoredLog, Tombstone, TrashEntry};
use crate::{Error, Result};

/// Keeps a tombstone far below the size limit of a block.
const MARKS_PER_TOMBSTONE: usize = 1 << 20;

/// What a purge erases, or would.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Purge {
    /// The keys, live or in the trash, that go with all of their history.
    pub keys: BTreeSet<String>,
    /// The logs that go.
    pub logs: Swept,
    /// Where some of the text can still be found afterwards.
    pub still_held_by: BTreeSet<Holder>,
}

/// All that goes.
pub(super) struct Doomed<'a> {
    pub keys: BTreeSet<String>,
    entries: Vec<&'a TrashEntry>,
    pub stored: Vec<StoredLog>,
    /// History that stays, because another session has it too.
    pub shared: Vec<Log>,
    /// The same history in the source, and whether the file is the trash's own to delete.
    pub in_source: Vec<(&'a SourceLog, bool)>,
}

impl Target {
    /// What [`Target::purge`] would do.
    pub fn plan_purge(&self, names: &[String]) -> Result<Purge> {
        retrying(|| {
            let (live, venue) = self.live_keys(names)?;
            let store = self.store()?.ok_or_else(|| unknown(&names.join(", ")))?;
            self.with_doomed(&store.snapshot()?, names, &live, venue, |_, _| Ok(()))
        })
    }

    /// Erases sessions, live or in the trash, by key; or logs, by session id or name. Afterwards
    /// no file of the store holds them. Waits until nobody else has the store open.
    ///
    /// If this is cut short, `verify` says so, and any later purge finishes the work.
    pub fn purge(&self, names: &[String]) -> Result<Purge> {
        retrying(|| {
            let (live, venue) = self.live_keys(names)?;
            drop(self.store()?.ok_or_else(|| unknown(&names.join(", ")))?);
            let alone = self.options.open_alone(self.store_dir())?;
            let (snapshot, mut work) = (alone.store().snapshot()?, None);
            let purge = self.with_doomed(&snapshot, names, &live, venue, |doomed, source| {
                let tombstones = doomed.tombstones(&snapshot, source)?;
                if let Some(source) = source.filter(|_| venue == Some(Venue::Files)) {
                    // First, since only the trash entry tells whose these files are.
                    let folder = Folder::new(self.options.disk.as_ref(), source);
                    doomed
                        .in_source
                        .iter()
                        .filter(|(_, ours)| *ours)
                        .try_for_each(|(found, _)| folder.remove(&found.path))?;
                    folder.sync()?;
                }
                work = Some((
                    doomed.keys.clone(),
                    doomed.entries.iter().map(|entry| entry.id).collect::<HashSet<_>>(),
                    doomed.stored.clone(),
                    tombstones,
                ));
                Ok(())
            })?;
            drop(snapshot);
            let (keys, mut entries, logs, tombstones) = work.unwrap_or_default();
            alone.erase(|txn| {
                tombstones.iter().try_for_each(|tombstone| txn.add_tombstone(tombstone))?;
                logs.iter().try_for_each(|log| txn.delete_log(log))?;
                for key in &keys {
                    entries
                        .extend(txn.trash_session(key, &Removal::new("purge", clock::now_ms()))?);
                    txn.removed_row(key)?
                        .map(|seen| {
                            txn.add_tombstone(&Tombstone::Row { key: Digest::of(key), seen })
                        })
                        .transpose()?;
                }
                txn.discard(&entries)
            })?;
            Ok(purge)
        })
    }

    /// The live session that each name means, if any. Only the owner can part with one.
    fn live_keys(&self, names: &[String]) -> Result<(HashMap<String, String>, Option<Venue>)> {
        let (owner, trash, mut live) = (self.owner()?, self.trash()?, HashMap::new());
        for (given, found) in names.iter().zip(resolve_each(std::slice::from_ref(self), names)?) {
            let Some((_, session)) = found else { continue };
            let in_trash = session_entry(given, self.agent_id(), &trash)?
                .and_then(|entry| entry.session.as_ref());
            // The exact key of a removed session does not mean a live one in another case.
            if in_trash.is_some_and(|removed| {
                removed.key != session.key && removed.key.ends_with(given.as_str())
            }) {
                continue;
            }
            if owner != Owner::Store {
                return Err(Error::refused(
                    format!("{} belongs to {}, which would keep it", session.key, owner.describe()),
                    "remove it with `clawstore sessions delete` first, or take the sessions over with `clawstore doctor --fix`",
                ));
            }
            live.insert(given.clone(), session.key);
        }
        match self.venue() {
            Err(Error::Refused { .. }) => Ok((live, None)),
            venue => Ok((live, Some(venue?))),
        }
    }

    fn with_doomed(
        &self,
        store: &Snapshot,
        names: &[String],
        live: &HashMap<String, String>,
        venue: Option<Venue>,
        then: impl FnOnce(&Doomed<'_>, Option<&Source>) -> Result<()>,
    ) -> Result<Purge> {
        let (trash, source) = (store.trash()?, self.source()?);
        let mut doomed = self.doom(store, source.as_ref(), &trash, names, live)?;
        if let Some(source) = &source {
            doomed.find_in_source(source, venue == Some(Venue::Files))?;
        }
        let still_held_by = holders::find(&doomed, store, source.as_ref())?;
        then(&doomed, source.as_ref())?;
        let files = doomed
            .in_source
            .iter()
            .filter(|(_, ours)| *ours)
            .map(|(found, _)| found.log.stored_bytes);
        Ok(Purge {
            logs: doomed.stored.iter().map(|log| log.record.stored_bytes).chain(files).collect(),
            keys: doomed.keys,
            still_held_by,
        })
    }

    fn doom<'a>(
        &self,
        store: &Snapshot,
        source: Option<&Source>,
        trash: &'a [TrashEntry],
        names: &[String],
        live: &HashMap<String, String>,
    ) -> Result<Doomed<'a>> {
        let (logs, users) = (store.logs()?, store.transcript_users()?);
        let (mut keys, mut named) = (BTreeSet::new(), HashSet::<&LogName>::new());
        let mut removed_ids = HashSet::new();
        for given in names {
            let removed = session_entry(given, self.agent_id(), trash)?
                .and_then(|entry| entry.session.as_ref());
            if let Some(removed) = removed
                && !live.contains_key(given)
                && removed.session_id().as_deref() == Some(given.trim())
                && has_namesake(removed, store, source, trash)?
            {
                removed_ids.insert((removed.key.as_str(), removed.session_id()));
                continue;
            }
            let in_trash = removed.map(|session| session.key.clone());
            let of_logs = meant_key(
                given,
                self.agent_id(),
                logs.iter().filter_map(|log| log.key.as_deref()),
            )?;
            match live.get(given).cloned().or(in_trash).or(of_logs) {
                Some(key) => drop(keys.insert(key)),
                None => {
                    let found: Vec<_> = logs
                        .iter()
                        .filter(|log| is_named(log, &log.name, given.trim()))
                        .map(|log| &log.name)
                        .collect();
                    if found.is_empty() && !store.is_erasing()? {
                        return Err(unknown(given));
                    }
                    named.extend(found);
                }
            }
        }

        let is_doomed = |session: &Session| {
            keys.contains(&session.key)
                || removed_ids.contains(&(session.key.as_str(), session.session_id()))
        };
        let (mut entries, others): (Vec<_>, Vec<_>) =
            trash.iter().partition(|entry| entry.session.as_ref().is_some_and(is_doomed));
        let rows = store.sessions(&keys, Detail::Brief)?;
        let sessions =
            || rows.values().chain(entries.iter().filter_map(|entry| entry.session.as_ref()));
        let ids: HashSet<String> = sessions().flat_map(session_ids).collect();
        let history: HashSet<&LogName> = entries
            .iter()
            .flat_map(|entry| &entry.logs)
            .map(|(_, log)| &log.name)
            .chain(rows.values().flat_map(|session| &session.transcript))
            .collect();
        let needed: HashSet<&LogName> = others
            .iter()
            .filter(|entry| entry.session.is_some())
            .flat_map(|entry| &entry.logs)
            .map(|(_, log)| &log.name)
            .collect();
        let is_used = |name: &LogName| {
            users.get(name).is_some_and(|users| users.iter().any(|user| !keys.contains(user)))
        };
        let is_history = |log: &Log| {
            let has_id =
                || ids.contains(log.session_id.as_deref().unwrap_or(log.name.session_id_hint()));
            named.contains(&log.name)
                || history.contains(&log.name)
                || log.key.as_ref().map_or_else(has_id, |key| keys.contains(key))
        };
        let is_shared = |log: &Log| {
            is_used(&log.name)
                || (!named.contains(&log.name)
                    && (is_used(&log.name.transcript()) || needed.contains(&log.name)))
        };
        let (shared, own): (Vec<_>, Vec<_>) =
            logs.iter().filter(|log| is_history(log)).cloned().partition(is_shared);
        let stored: Vec<StoredLog> = own
            .iter()
            .filter_map(|log| store.log_named(&log.name).transpose())
            .collect::<Result<_>>()?;
        let gone: HashSet<&LogName> = stored.iter().map(|log| &log.record.name).collect();
        entries.extend(others.into_iter().filter(|entry| {
            entry.session.is_none() && entry.logs.iter().any(|(_, log)| gone.contains(&log.name))
        }));
        Ok(Doomed { keys, entries, stored, shared, in_source: Vec::new() })
    }
}

impl<'a> Doomed<'a> {
    fn find_in_source(&mut self, source: &'a Source, may_delete: bool) -> Result<()> {
        let left: HashSet<&LogName> = self
            .entries
            .iter()
            .flat_map(|entry| &entry.left_in_folder)
            .map(|(_, now)| now)
            .collect();
        let ids: HashSet<String> =
            self.entries.iter().flat_map(|entry| &entry.session).flat_map(session_ids).collect();
        let transcripts: HashSet<&LogName> = self
            .entries
            .iter()
            .flat_map(|entry| &entry.session)
            .flat_map(|row| &row.transcript)
            .collect();
        let histories: HashSet<Digest> = self
            .stored
            .iter()
            .map(|log| log.clone().into())
            .chain(self.shared.clone())
            .flat_map(|log| history_of(&log))
            .collect();
        for found in source.source_logs()? {
            let (log, is_left) = (&found.log, left.contains(&found.log.name) && !found.is_current);
            let is_history = log.key.as_ref().map_or_else(
                || ids.contains(log.name.session_id_hint()),
                |key| self.keys.contains(key),
            );
            if is_left
                || is_history
                || transcripts.contains(&log.name)
                || history_of(log).iter().any(|history| histories.contains(history))
            {
                self.in_source.push((found, is_left && may_delete));
            }
        }
        Ok(())
    }

    fn tombstones(&self, store: &Snapshot, source: Option<&Source>) -> Result<Vec<Tombstone>> {
        let mut tombstones = Vec::new();
        let mut bury = |sessions: &dyn Sessions, log: &Log, id| -> Result<()> {
            let mut marks = Vec::new();
            for chunk in sessions.read(&log.name)? {
                match chunk {
                    // Damage must not stand in the way of erasing.
                    Err(Error::Damaged { .. } | Error::Unreadable { .. }) => break,
                    chunk => marks.extend(marks_of(log.kind(), &chunk?)),
                }
            }
            let parts =
                marks.chunks(MARKS_PER_TOMBSTONE).chain(marks.is_empty().then_some(&[][..]));
            tombstones.extend(parts.map(|marks| Tombstone::Log {
                log: id,
                history: history_of(log),
                marks: marks.to_vec(),
            }));
            Ok(())
        };
        self.stored.iter().try_for_each(|log| bury(store, &log.clone().into(), Some(log.id)))?;
        // A later migration would bring in what stays in the source. What another key uses is its own.
        let migrated = store.source_state()?.migrated;
        if let Some(source) = source.filter(|_| !migrated) {
            let stays = self.in_source.iter().filter(|(found, ours)| {
                !ours && found.log.key.as_ref().is_none_or(|key| self.keys.contains(key))
            });
            stays.into_iter().try_for_each(|(found, _)| bury(source, &found.log, None))?;
        }
        Ok(tombstones)
    }
}

/// Whether another session has, or had, the key of `removed`. Its id does not mean that one.
fn has_namesake(
    removed: &Session,
    store: &Snapshot,
    source: Option<&Source>,
    trash: &[TrashEntry],
) -> Result<bool> {
    let in_store = store.session(&removed.key, Detail::Brief)?;
    let in_source = source.map(|source| source.session(&removed.key, Detail::Brief)).transpose()?;
    let in_trash = trash.iter().flat_map(|entry| &entry.session);
    let mut all = in_trash.chain(&in_store).chain(in_source.iter().flatten());
    Ok(all.any(|other| other.key == removed.key && other.session_id() != removed.session_id()))
}

fn unknown(given: &str) -> Error {
    Error::NotFound(format!(
        "{given} is no session or transcript that clawstore holds, live or in the trash"
    ))
}
