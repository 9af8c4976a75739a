//! Keeps in the trash what is removed from OpenClaw's own data.
//!
//! Before migration the store gets copies. Afterwards it has everything already, and follows.

use std::collections::{BTreeSet, HashSet};

use crate::openclaw::{Source, SourceLog};
use crate::ops::folder::Folder;
use crate::policy::KeyClass;
use crate::session::{ArchiveReason, Chunk, Detail, Digest, Log, LogKind, LogName, Sessions};
use crate::store::{Packer, Removal, Snapshot, Store, StoredLog, Transaction, TrashEntry, TrashId};
use crate::{Error, Result};

/// A row with its logs, or one log by itself, that is about to leave the source.
pub(in crate::ops) struct Outgoing<'s> {
    pub key: Option<String>,
    pub removal: Removal,
    pub logs: Vec<&'s SourceLog>,
    /// Files that stay in the folder, each under a new name.
    pub renamed: Vec<(&'s SourceLog, LogName)>,
}

/// What is remembered of an [`Outgoing`] once the source is closed.
pub(in crate::ops) struct Parting {
    key: Option<String>,
    removal: Removal,
    logs: Vec<LogName>,
    left_in_folder: Vec<(LogName, LogName)>,
}

impl Outgoing<'_> {
    pub fn parting(&self) -> Parting {
        Parting {
            key: self.key.clone(),
            removal: self.removal.clone(),
            logs: self.logs.iter().map(|found| found.log.name.clone()).collect(),
            left_in_folder: self
                .renamed
                .iter()
                .map(|(found, to)| (found.log.name.clone(), to.clone()))
                .collect(),
        }
    }
}

/// Makes sure that the store has all of `outgoing`. Returns the entry made for each, if any.
pub(in crate::ops) fn save(
    txn: &mut Transaction<'_>,
    source: &Source,
    outgoing: &[Outgoing<'_>],
) -> Result<Vec<Option<TrashId>>> {
    if txn.source_state()?.migrated {
        for found in outgoing.iter().flat_map(|going| &going.logs) {
            if txn.seen_log(&found.log.name)?.and_then(|seen| seen.version) != Some(found.version) {
                return Err(Error::SourceChanged { path: found.path.clone() });
            }
        }
        return Ok(vec![None; outgoing.len()]);
    }
    txn.read_back_before_commit();
    let keys: BTreeSet<String> = outgoing.iter().filter_map(|going| going.key.clone()).collect();
    let (mut rows, mut packer) = (std::collections::HashMap::new(), Packer::default());
    let mut automation = HashSet::new();
    // Straight into the store, since whole rows can be too many to hold.
    source.scan_keys(Detail::Whole, &|key| keys.contains(key), &mut |session| {
        automation.extend(KeyClass::of(&session).synthetic.then(|| session.key.clone()));
        rows.insert(session.key.clone(), txn.detach(&session)?);
        Ok(())
    })?;
    let mut entries = Vec::new();
    for going in outgoing {
        // OpenClaw expires the archives in its folder, so a conversation needs a spare here.
        let is_automation = going.key.as_ref().is_some_and(|key| automation.contains(key));
        let spares = going.renamed.iter().filter(|_| !is_automation);
        let logs = (going.logs.iter().map(|found| (found, ArchiveReason::Deleted)))
            .chain(spares.map(|(found, _)| (found, ArchiveReason::Backup)));
        let logs = logs.map(|(found, reason)| {
            Ok((copy(txn, source, found, going, reason, &mut packer)?, found.log.name.clone()))
        });
        let logs = logs.collect::<Result<_>>()?;
        let row = going.key.as_ref().and_then(|key| rows.remove(key));
        entries.push(Some(txn.trash_from_source(
            &going.removal,
            row,
            logs,
            going.parting().left_in_folder,
        )?));
    }
    source.confirm().map(|()| entries)
}

fn copy(
    txn: &mut Transaction<'_>,
    source: &Source,
    found: &SourceLog,
    going: &Outgoing<'_>,
    reason: ArchiveReason,
    packer: &mut Packer,
) -> Result<StoredLog> {
    let log = source.describe(found)?.unwrap_or_else(|| found.log.clone());
    let name = match found.is_current || txn.log_named(&log.name)?.is_some() {
        true => txn.free_archive_name(&log.name, reason, going.removal.at_ms)?,
        false => log.name.clone(),
    };
    let mut stored = txn.insert_log(Log { name, trashed: true, key: going.key.clone(), ..log })?;
    for chunk in source.read(&found.log.name)? {
        match chunk? {
            Chunk::Data(data) => {
                txn.append_data(&mut stored, packer.pack_data(found.log.kind(), data))?
            }
            Chunk::Quarantine { offset_bytes, bytes } => {
                txn.add_quarantine(&mut stored, offset_bytes, packer.pack(bytes, 1)).map(drop)?
            }
        }
    }
    Ok(stored)
}

/// Does in a migrated store what has been done in the source. If this never happens, catching up
/// moves the row to the trash, only without its run and reason.
pub(in crate::ops) fn follow(txn: &mut Transaction<'_>, parting: &Parting) -> Result<()> {
    if !txn.source_state()?.migrated {
        return Ok(());
    }
    if let Some(key) = &parting.key {
        let entry = txn.trash_session(key, &parting.removal)?;
        // The source has no such row now, so any that it has later is a new one.
        txn.set_removed_row(Digest::of(key), None)?;
        return entry
            .map_or(Ok(()), |entry| txn.set_left_in_folder(entry, parting.left_in_folder.clone()));
    }
    for name in &parting.logs {
        if let Some(log) = txn
            .seen_log(name)?
            .and_then(|seen| seen.log)
            .map(|id| txn.log_by_id(id))
            .transpose()?
            .flatten()
        {
            txn.trash_log(&log, &parting.removal)?;
        }
    }
    Ok(())
}

/// Finishes or takes back a change to unmigrated files that was cut short. Says whether the folder
/// changed.
pub(in crate::ops) fn settle(store: &Store, source: &Source, folder: &Folder<'_>) -> Result<bool> {
    let snapshot = store.snapshot()?;
    let mut unsettled = snapshot.trash()?;
    unsettled.retain(|entry| {
        entry.left_in_folder.iter().all(|(was, now)| folder.has(was) && !folder.has(now))
    });
    let keys =
        unsettled.iter().filter_map(|entry| Some(entry.session.as_ref()?.key.clone())).collect();
    let (live, logs) = (source.sessions(&keys, Detail::Brief)?, source.source_logs()?);
    let (mut needless, mut renamed) = (HashSet::new(), false);
    for entry in &unsettled {
        let row_is_live = entry.session.as_ref().is_none_or(|session| {
            live.get(&session.key).is_some_and(|live| live.row == session.row)
        });
        if row_is_live && logs_are_in_source(entry, &snapshot, source)? {
            needless.insert(entry.id);
            continue;
        }
        for (was, now) in &entry.left_in_folder {
            let is_free = |found: &SourceLog| {
                found.log.name == *was
                    && !found.is_current
                    && !found.is_shared
                    && found.log.key.is_none()
            };
            if was.kind() == LogKind::Transcript && logs.iter().any(is_free) && folder.has(was) {
                folder.rename(&folder.path(was), now)?;
                renamed = true;
            }
        }
    }
    drop(snapshot);
    if renamed || !needless.is_empty() {
        // What the folder shows must be durable before a copy is given up on its word.
        folder.sync_index().and_then(|()| folder.sync())?;
        store.transact(|txn| txn.discard(&needless))?;
    }
    Ok(renamed)
}

fn logs_are_in_source(entry: &TrashEntry, store: &Snapshot, source: &Source) -> Result<bool> {
    entry
        .logs
        .iter()
        .try_fold(true, |all, (was, log)| Ok(all && is_same_log(store, &log.name, source, was)?))
}

/// Whether the source's log `theirs` exists and holds just what the store's log `ours` does.
pub(super) fn is_same_log(
    store: &Snapshot,
    ours: &LogName,
    source: &Source,
    theirs: &LogName,
) -> Result<bool> {
    let digests = |sessions: &dyn Sessions, name| -> Result<[u32; 2]> {
        let mut hashers = [crc32fast::Hasher::new(), crc32fast::Hasher::new()];
        for chunk in sessions.read(name)? {
            match chunk? {
                Chunk::Data(data) => hashers[0].update(&data),
                Chunk::Quarantine { bytes, .. } => hashers[1].update(&bytes),
            }
        }
        Ok(hashers.map(crc32fast::Hasher::finalize))
    };
    match digests(source, theirs) {
        Err(Error::NotFound(_)) => Ok(false),
        found => Ok(found? == digests(store, ours)?),
    }
}
