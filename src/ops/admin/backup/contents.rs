//! Finds what a backup has and a store lacks, by comparing the logs' contents and not their names,
//! and copies it into the store. What was purged or scrubbed in the store is not copied back.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::derived::Ledger;
use crate::error::if_sound;
use crate::mirror::{self, LOST, Purged, Relation, RoleEvent, SeenLog};
use crate::policy::KeyClass;
use crate::session::{
    ArchiveReason, Chunk, Detail, Digest, Findings, Json, LOST_RECORD, Log, LogKind, LogName,
    Session, Sessions, Severity, records,
};
use crate::store::{LogId, Packer, Removal, Snapshot, Store, StoredLog, Transaction};
use crate::sync::map_all;
use crate::{Error, Result};

const GROUPS_PER_COMMIT: usize = 256;

pub(super) struct OnlyInBackup<'b> {
    backup: &'b Snapshot,
    groups: Vec<Group>,
}

/// Logs that go to the same place in the store, with their session if the store has no trace of it.
struct Group {
    session: Option<Session>,
    /// The logs, each with the name that it has outside the trash.
    logs: Vec<(LogName, StoredLog)>,
    destination: Destination,
}

enum Destination {
    /// The trash, marked as lost: OpenClaw ought to have the session.
    Lost,
    /// The trash, on the terms that it had in the backup.
    Trash { removal: Removal, expires_at_ms: Option<i64> },
    /// The history of the log's key.
    History,
}

/// How much was taken from a backup.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Taken {
    /// Sessions that were in use. They wait in the trash, as lost, for a restore.
    pub sessions: u64,
    /// Conversations that were not current: from before a reset, a trim or a compaction.
    pub generations: u64,
    /// Entries of the backup's trash.
    pub trash_entries: u64,
    /// Files that came with messages.
    pub attachments: u64,
    /// Records that the store had lost to damage. They are back in their places.
    pub records: u64,
}

impl<'b> OnlyInBackup<'b> {
    /// Compares the backup with the store. This reads the conversations that both have, on every
    /// core.
    pub fn find(backup: &'b Snapshot, store: &Snapshot) -> Result<Self> {
        let purged = Purged::load(store)?;
        let logs = missing_logs(backup, store, &purged)?;
        let known_ids = session_ids_in(store, backup)?;
        let is_unknown = |session: &Session, transcript: Option<&Log>| -> Result<bool> {
            let is_purged = transcript.map_or(Ok(false), |log| purged.has_any_of(log))?;
            Ok(!is_purged && session.session_id().is_some_and(|id| !known_ids.contains(&*id)))
        };
        // A session needs its transcript, even if another log here has the same lines.
        let if_needed = |session: Option<&Session>, was: &LogName, name: &LogName| {
            let is_transcript = session.is_some_and(|it| it.transcript.as_ref() == Some(was));
            let log = if is_transcript { backup.log_named(name)? } else { logs.get(name).cloned() };
            Ok::<_, Error>(log.map(|log| (was.clone(), log)))
        };

        let mut groups = Vec::new();
        let mut placed = HashSet::new();
        backup.scan(Detail::Whole, &mut |session| {
            let transcript = match &session.transcript {
                Some(name) => backup.log_named(name)?.map(Log::from),
                None => None,
            };
            if is_unknown(&session, transcript.as_ref())? {
                let mut history = backup.logs_of(&session.key)?;
                history.retain(|log| !log.is_removed() && Some(log) != transcript.as_ref());
                history.extend(transcript);
                let mut logs = Vec::new();
                for Log { name, .. } in history {
                    logs.extend(if_needed(Some(&session), &name, &name)?);
                    placed.insert(name);
                }
                groups.push(Group { session: Some(session), logs, destination: Destination::Lost });
            }
            Ok(())
        })?;
        for entry in backup.trash()? {
            let session = backup.trashed_session(entry.id)?;
            let session = match session {
                Some(session) if is_unknown(&session, entry.transcript())? => Some(session),
                _ => None,
            };
            let mut held = Vec::new();
            for (was, log) in &entry.logs {
                held.extend(if_needed(session.as_ref(), was, &log.name)?);
            }
            let destination = if entry.removal.reason != LOST {
                Destination::Trash { removal: entry.removal, expires_at_ms: entry.expires_at_ms }
            } else if session.is_some() {
                Destination::Lost
            } else {
                // The lost session is in the store again, so its logs are copied below as history.
                continue;
            };
            placed.extend(entry.logs.into_iter().map(|(_, log)| log.name));
            if session.is_some() || !held.is_empty() {
                groups.push(Group { session, logs: held, destination });
            }
        }

        let mut others =
            Vec::from_iter(logs.into_iter().filter(|(name, _)| !placed.contains(name)));
        others.sort_by_key(|(_, log)| log.id);
        let deleted = deleted_keys(store)?;
        for (name, log) in others {
            // A log whose chat has since been deleted here goes to the trash too.
            let destination = match log.record.key.as_ref().and_then(|key| deleted.get(key)) {
                Some(removal) => {
                    Destination::Trash { removal: removal.clone(), expires_at_ms: None }
                }
                None => Destination::History,
            };
            groups.push(Group { session: None, logs: vec![(name, log)], destination });
        }
        Ok(Self { backup, groups })
    }

    /// How many sessions were in use in the backup.
    pub fn session_count(&self) -> u64 {
        self.lost().count() as u64
    }

    /// How many of those sessions are conversations: they have logs, and are not runs of a job.
    pub fn conversation_count(&self) -> u64 {
        let is_chat = |session: &Session| !KeyClass::of(session).synthetic;
        let chats = self.lost().filter(|group| group.session.as_ref().is_some_and(is_chat));
        chats.filter(|group| !group.logs.is_empty()).count() as u64
    }

    /// How many logs have something that the store lacks.
    pub fn log_count(&self) -> usize {
        self.groups.iter().map(|group| group.logs.len()).sum()
    }

    fn lost(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| matches!(group.destination, Destination::Lost))
    }

    /// Drops the rows that come without logs. A purge leaves no record of a row that had no
    /// transcript, so such a row may have been purged.
    pub fn leave_out_bare_rows(&mut self) {
        self.groups.retain(|group| !group.logs.is_empty());
    }

    /// Copies everything into `store`. The sessions that were in use go to the trash under
    /// `removal`. If this is cut short, the next run copies only the rest.
    pub fn copy_into(self, store: &Store, removal: &Removal, findings: &Findings) -> Result<Taken> {
        let store = &store.lock_maintenance()?;
        // The marks of forgotten conversations come first, so that no such log is ever here
        // unmarked and open to recall.
        mirror::copy_forgotten(self.backup, store)?;
        let mut copier = Copier {
            backup: self.backup,
            findings,
            packer: Packer::default(),
            copies: HashMap::new(),
        };
        for groups in self.groups.chunks(GROUPS_PER_COMMIT) {
            let mut relation = Relation::of(&store.snapshot()?)?;
            if removal.reason == LOST && self.session_count() > 0 {
                relation = relation.after(RoleEvent::LossFound);
            }
            store.transact(|txn| {
                txn.bypass_journal(store)?;
                groups.iter().try_for_each(|group| copier.copy_group(txn, group, removal))?;
                relation.save(txn)
            })?;
        }
        // The ledger outlives erased lines, so the backup can have calls that none of its logs
        // shows.
        if let Some(calls) = if_sound(Ledger::of(self.backup))? {
            let mut ledger = Ledger::of(&store.snapshot()?)?;
            ledger.add_all_of(&calls);
            ledger.save(store)?;
        }
        Ok(self.tally())
    }

    fn tally(&self) -> Taken {
        let mut taken = Taken { sessions: self.session_count(), ..Taken::default() };
        for Group { session, logs, destination } in &self.groups {
            if matches!(destination, Destination::Trash { .. }) {
                taken.trash_entries += 1;
                continue;
            }
            let current = session.as_ref().and_then(|session| session.transcript.as_ref());
            let is_earlier = |was: &LogName| was.kind().is_conversation() && Some(was) != current;
            taken.generations += logs.iter().filter(|(was, _)| is_earlier(was)).count() as u64;
        }
        taken
    }
}

/// The backup's logs that have something which the store lacks, by name.
fn missing_logs(
    backup: &Snapshot,
    store: &Snapshot,
    purged: &Purged<'_>,
) -> Result<HashMap<LogName, StoredLog>> {
    let mut by_history: HashMap<Digest, Vec<StoredLog>> = HashMap::new();
    for log in store.stored_logs()? {
        for history in mirror::history_of(&log.clone().into()) {
            by_history.entry(history).or_default().push(log.clone());
        }
    }
    let holed_here = logs_with_lost_strings(store)?;
    let holed_in_backup = logs_with_lost_strings(backup)?;
    let is_missing = |theirs: &StoredLog| -> Result<bool> {
        let log = Log::from(theirs.clone());
        if purged.has_any_of(&log)? {
            return Ok(false);
        }
        let histories = mirror::history_of(&log);
        let relatives = histories.iter().filter_map(|history| by_history.get(history)).flatten();
        // A record that has lost its image keeps its mark. So if the backup's log is whole, a log
        // with holes here does not count as a copy of it.
        let is_whole = !holed_in_backup.contains(&theirs.record.name);
        let may_be_copy = |ours: &&StoredLog| {
            let name = &ours.record.name;
            (log.kind().is_conversation() || name.kind() == log.kind())
                && !(is_whole && holed_here.contains(name))
        };
        let mut relatives = relatives.filter(may_be_copy).peekable();
        if relatives.peek().is_none() {
            return Ok(true);
        }
        if !log.kind().has_records() {
            return Ok(false);
        }
        let mut unmatched = marks(backup, theirs)?;
        for ours in relatives {
            if unmatched.is_empty() {
                break;
            }
            unmatched = &unmatched - &marks(store, ours)?;
        }
        Ok(!unmatched.is_empty())
    };
    let logs = backup.stored_logs()?;
    let verdicts = map_all(&logs, is_missing);
    let mut missing = HashMap::new();
    for (log, is_missing) in logs.into_iter().zip(verdicts) {
        if is_missing? {
            missing.insert(log.record.name.clone(), log);
        }
    }
    Ok(missing)
}

fn logs_with_lost_strings(snapshot: &Snapshot) -> Result<HashSet<LogName>> {
    let holes = snapshot.holes(None)?.into_iter().filter(|holes| holes.strings > 0);
    Ok(holes.map(|holes| holes.file).collect())
}

/// The marks (fingerprints) of the log's readable records. A mark stays the same when a record's
/// parent or spelling changes, or a secret in it is masked.
fn marks(snapshot: &Snapshot, log: &StoredLog) -> Result<HashSet<u64>> {
    let (kind, mut marks) = (log.record.name.kind(), HashSet::new());
    for chunk in snapshot.chunks(log) {
        if let Some(data @ Chunk::Data(_)) = if_sound(chunk)? {
            marks.extend(marks_in(kind, &data));
        }
    }
    for placeholder in marks_in(kind, &Chunk::Data(format!("{LOST_RECORD}\n").into())) {
        marks.remove(&placeholder);
    }
    Ok(marks)
}

pub(super) fn marks_in(kind: LogKind, chunk: &Chunk) -> Vec<u64> {
    match kind {
        LogKind::Trajectory => {
            chunk.data().into_iter().flat_map(records).map(mark_of_event).collect()
        }
        kind => mirror::marks_of(kind, chunk),
    }
}

/// A trajectory's events have no ids.
fn mark_of_event(event: Json<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    ["type", "ts", "seq"].map(|member| event.get(member).map(Json::raw)).hash(&mut hasher);
    hasher.finish()
}

/// Every session id that the store knows, from rows, logs and the trash. This includes sessions
/// that were deleted or reset since the backup.
fn session_ids_in(store: &Snapshot, backup: &Snapshot) -> Result<HashSet<String>> {
    let mut ids = HashSet::new();
    for log in store.logs()?.into_iter().filter(|log| log.kind().is_conversation()) {
        if tells_of_its_session(&log, backup)? {
            ids.insert(log.generation_id().to_owned());
        }
    }
    ids.extend(
        store.trash()?.iter().flat_map(|entry| &entry.session).flat_map(Session::session_ids),
    );
    store.scan(Detail::Brief, &mut |session| {
        ids.extend(session.session_ids());
        Ok(())
    })?;
    Ok(ids)
}

/// Whether `log` shows what has become of its session since the backup. Some files outlast the loss
/// of a session and say nothing of it: a copy, a transcript whose row is gone, and the archive of a
/// deletion that was undone before the backup.
fn tells_of_its_session(log: &Log, backup: &Snapshot) -> Result<bool> {
    if log.kind() == LogKind::Transcript {
        return Ok(log.key.is_some());
    }
    if log.is_copy() {
        return Ok(false);
    }
    if SeenLog::of(backup, &log.name)?.is_none() {
        return Ok(true);
    }
    // A backup that was updated after a loss still lists the session, with the archive as its
    // transcript. That deletion was never undone.
    let key = backup.log_named(&log.name)?.and_then(|theirs| theirs.record.key);
    let Some(key) = key else { return Ok(false) };
    Ok(backup.row_state(&key)?.is_some_and(|row| row.transcript.as_ref() == Some(&log.name)))
}

/// The keys that were removed on purpose and are not in use again, each with its latest removal.
fn deleted_keys(store: &Snapshot) -> Result<HashMap<String, Removal>> {
    let mut deleted = HashMap::new();
    for entry in store.trash()? {
        if let Some(key) = entry.key()
            && entry.removal.reason != LOST
            && store.row_state(key)?.is_none()
        {
            deleted.insert(key.to_owned(), entry.removal.clone());
        }
    }
    Ok(deleted)
}

struct Copier<'c> {
    backup: &'c Snapshot,
    findings: &'c Findings,
    packer: Packer,
    /// The store's id for each of the backup's logs. Two sessions can share a transcript.
    copies: HashMap<LogId, LogId>,
}

impl Copier<'_> {
    fn copy_group(
        &mut self,
        txn: &mut Transaction<'_>,
        group: &Group,
        if_lost: &Removal,
    ) -> Result<()> {
        let (removal, expires_at_ms) = match &group.destination {
            Destination::Lost => (Some(if_lost), None),
            Destination::Trash { removal, expires_at_ms } => (Some(removal), *expires_at_ms),
            Destination::History => (None, None),
        };
        let mut held = Vec::new();
        for (was, log) in &group.logs {
            let id = match self.copies.get(&log.id) {
                Some(id) => *id,
                None => self.copy_log(txn, log, removal)?,
            };
            self.copies.insert(log.id, id);
            held.push((id, was.clone()));
        }
        if let Some(removal) = removal {
            let entry = txn.put_in_trash(group.session.as_ref(), held, removal)?;
            if let Some(at_ms) = expires_at_ms {
                txn.set_expiry(entry, at_ms)?;
            }
        }
        Ok(())
    }

    fn copy_log(
        &mut self,
        txn: &mut Transaction<'_>,
        theirs: &StoredLog,
        removal: Option<&Removal>,
    ) -> Result<LogId> {
        let mut log = Log::from(theirs.clone());
        log.trashed = removal.is_some();
        let row = log.key.as_ref().map(|key| self.backup.row_state(key)).transpose()?.flatten();
        // A transcript's name may be free now, but its session needs it once it is restored.
        let was_current =
            !log.trashed && row.is_some_and(|row| row.transcript.as_ref() == Some(&log.name));
        if let Some(removal) = removal.filter(|_| log.kind() == LogKind::Transcript) {
            log.name = txn.free_archive_name(&log.name, ArchiveReason::Deleted, removal.at_ms)?;
        } else if was_current
            || txn.log(&log.name)?.is_some()
            || (theirs.record.trashed && !log.trashed)
        {
            log.name =
                txn.free_archive_name(&log.name, ArchiveReason::Backup, log.modified_at_ms)?;
        }
        let kind = log.kind();
        let mut ours = txn.insert_log(log.clone())?;
        if was_current {
            mirror::offer_filler(txn, &log)?;
        }
        for chunk in self.backup.chunks(theirs) {
            match chunk {
                Ok(Chunk::Data(data)) => {
                    txn.append_data(&mut ours, self.packer.pack_data(kind, data))?
                }
                Ok(Chunk::Quarantine { offset_bytes, bytes }) => {
                    txn.add_quarantine(&mut ours, offset_bytes, self.packer.pack(bytes))?;
                }
                Err(Error::Damaged { path, .. }) => {
                    let message = format!(
                        "a part of {} cannot be read; the rest was copied",
                        theirs.record.name
                    );
                    self.findings.add(Severity::Error, "backup_damaged", &path, message);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(ours.id)
    }
}
