//! Removed sessions that can still be restored.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::logs::{self, StoredLog};
use super::schema::{LogId, ROWS, RowOrigin, RowRecord, TRASH, TrashRecord, id_key, id_of};
use super::table::{ALL, Order, View};
use super::{Snapshot, Transaction, rows};
use crate::policy::Retention;
use crate::policy::retention::is_sidecar;
use crate::session::{ArchiveReason, Detail, Digest, Log, LogKind, LogName, Session, clock};
use crate::{Error, Result};

/// Names an entry of the trash. A later removal has a greater id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrashId(u64);

impl TrashId {
    pub(super) fn key(self) -> [u8; 8] {
        id_key(self.0)
    }
}

/// When and why something was removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Removal {
    /// Shared by everything that one command removed.
    pub run_id: String,
    /// When.
    pub at_ms: i64,
    /// Why, in a word or two, such as `prune-stale`.
    pub reason: String,
}

impl Removal {
    /// The reason for a row that catching up found gone from the source.
    pub const BY_OPENCLAW: &str = "removed-by-openclaw";

    /// The start of a new run. Its id is the time and a few random digits.
    pub fn new(reason: &str, at_ms: i64) -> Self {
        let time = clock::to_iso(at_ms).replace(['-', ':'], "");
        let salt = RandomState::new().hash_one(at_ms) as u16;
        Self {
            run_id: format!("{}-{salt:04x}", &time[.."20260102T030405".len()]),
            at_ms,
            reason: reason.to_owned(),
        }
    }

    /// The same run, with another reason.
    pub fn because(&self, reason: &str) -> Self {
        Self { reason: reason.to_owned(), ..self.clone() }
    }
}

/// A removed session with its history, or one removed log that no session had.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TrashEntry {
    /// Its id.
    pub id: TrashId,
    /// When and why it was removed.
    pub removal: Removal,
    /// The session as it was.
    pub session: Option<Session>,
    /// The logs that are still kept, each with the name that it had.
    pub logs: Vec<(LogName, Log)>,
    /// Files that stayed in OpenClaw's folder: the name each had, and the name it has.
    pub left_in_folder: Vec<(LogName, LogName)>,
}

impl TrashEntry {
    /// When an enforcing cleanup may delete it. `None` means never.
    pub fn kept_until_ms(&self, retention: &Retention) -> Option<i64> {
        let kinds = self.logs.iter().map(|(was, _)| was.kind());
        retention.kept_until_ms(self.session.as_ref(), kinds, self.removal.at_ms)
    }
}

pub(super) fn records(view: &impl View) -> impl Iterator<Item = Result<(TrashId, TrashRecord)>> {
    TRASH.scan(view, ALL, Order::Ascending).map(|entry| {
        let (key, record) = entry?;
        Ok((TrashId(id_of(&key).ok_or_else(|| view.damaged("a trash entry has no id"))?), record))
    })
}

fn entry(view: &impl View, id: TrashId, record: TrashRecord, detail: Detail) -> Result<TrashEntry> {
    let TrashRecord { run_id, removed_at_ms, reason, session, logs, left_in_folder } = record;
    let kept = |(id, name)| Ok(logs::by_id(view, id)?.map(|log| (name, Log::from(log))));
    Ok(TrashEntry {
        id,
        removal: Removal { run_id, at_ms: removed_at_ms, reason },
        session: session.map(|(key, row)| row.into_session(view, key, detail)).transpose()?,
        logs: logs.into_iter().filter_map(|log| kept(log).transpose()).collect::<Result<_>>()?,
        left_in_folder,
    })
}

impl Snapshot {
    /// Everything in the trash, oldest removal first, with brief rows.
    pub fn trash(&self) -> Result<Vec<TrashEntry>> {
        records(self)
            .map(|found| found.and_then(|(id, record)| entry(self, id, record, Detail::Brief)))
            .collect()
    }

    /// One entry, with its whole row.
    pub fn trash_entry(&self, id: TrashId) -> Result<TrashEntry> {
        entry(self, id, record(self, id)?, Detail::Whole)
    }
}

pub(super) fn record(view: &impl View, id: TrashId) -> Result<TrashRecord> {
    TRASH
        .get(view, &id.key())?
        .ok_or_else(|| Error::NotFound("that entry is no longer in the trash".into()))
}

impl Transaction<'_> {
    /// Moves a session and its history to the trash. `None` if there is no such session.
    ///
    /// Its transcript takes a `.deleted.` name, unless another session is using it too.
    pub fn trash_session(&mut self, key: &str, removal: &Removal) -> Result<Option<TrashId>> {
        let Some(row) = ROWS.get(self, key.as_bytes())? else { return Ok(None) };
        self.replace_row(key, Some(&row), None)?;
        if let Some(origin) = row.origin {
            self.set_removed_row(Digest::of(key), Some(&origin.seen))?;
        }

        let mut history = logs::of_key(self, key)?;
        history.retain(|log| !log.record.trashed);
        if let Some(name) = row
            .transcript
            .as_ref()
            .filter(|name| history.iter().all(|log| log.record.name != **name))
        {
            history.extend(logs::named(self, name)?);
        }
        for log in &history {
            let name = &log.record.name;
            let sharers =
                [rows::using(self, name)?, rows::using(self, &name.transcript())?].concat();
            if let Some(heir) = sharers.into_iter().next() {
                self.relabel(log, |record| record.key = Some(heir))?;
                continue;
            }
            let new_name =
                match row.transcript.as_ref() == Some(name) && name.kind() == LogKind::Transcript {
                    true => self.free_archive_name(name, ArchiveReason::Deleted, removal.at_ms)?,
                    false => name.clone(),
                };
            self.relabel(log, |record| (record.name, record.trashed) = (new_name, true))?;
        }
        self.add_to_trash(
            removal,
            Some((key.to_owned(), row)),
            history.into_iter().map(|log| (log.id, log.record.name)),
        )
        .map(Some)
    }

    /// Moves to the trash a log that is no session's transcript.
    pub(crate) fn trash_log(
        &mut self,
        log: &StoredLog,
        removal: &Removal,
    ) -> Result<Option<TrashId>> {
        if log.record.trashed || !rows::using(self, &log.record.name)?.is_empty() {
            return Ok(None);
        }
        self.relabel(log, |record| record.trashed = true)?;
        self.add_to_trash(removal, None, [(log.id, log.record.name.clone())].into_iter()).map(Some)
    }

    pub(super) fn add_to_trash(
        &mut self,
        removal: &Removal,
        session: Option<(String, RowRecord)>,
        logs: impl Iterator<Item = (LogId, LogName)>,
    ) -> Result<TrashId> {
        let Removal { run_id, at_ms: removed_at_ms, reason } = removal.clone();
        let (logs, left_in_folder) = (logs.collect(), Vec::new());
        let id = self.next_id(|counters| &mut counters.trash)?;
        TRASH.put(
            self,
            &id_key(id),
            &TrashRecord { run_id, removed_at_ms, reason, session, logs, left_in_folder },
        )?;
        Ok(TrashId(id))
    }

    /// Brings an entry back, under `new_key` if one is given. Never replaces a session.
    pub fn restore(&mut self, id: TrashId, new_key: Option<&str>) -> Result<()> {
        let record = record(self, id)?;
        let key = new_key.or(record.session.as_ref().map(|(key, _)| key.as_str()));
        if let Some(key) = key.filter(|_| record.session.is_some())
            && ROWS.get(self, key.as_bytes())?.is_some()
        {
            return Err(Error::refused(
                format!("{key} is in use again"),
                "restore it beside that session with --as NEW_KEY",
            ));
        }

        let transcript = self.untrash_logs(&record, key)?;
        if let Some(((old_key, row), key)) = record.session.clone().zip(key) {
            let (bulky, origin) = (row.bulky.clone(), row.origin);
            let session =
                Session { transcript, ..row.into_session(self, key.to_owned(), Detail::Whole)? };
            // Marked as changed here, or a catch-up would remove again what the source lacks.
            let origin = origin
                .filter(|_| old_key == key)
                .map(|origin| RowOrigin { changed_here: true, ..origin });
            self.put_packed(rows::PackedSession::new(&session)?, origin)?;
            self.release_shared(&bulky)?;
        }
        TRASH.remove(self, &id.key())
    }

    /// Gives an entry's logs their old names, where those are free. Returns its transcript.
    pub(super) fn untrash_logs(
        &mut self,
        record: &TrashRecord,
        key: Option<&str>,
    ) -> Result<Option<LogName>> {
        let mut transcript = None;
        for (log, old_name) in &record.logs {
            let Some(mut log) = logs::by_id(self, *log)? else { continue };
            if log.record.trashed {
                let name = if logs::named(self, old_name)?.is_none() {
                    old_name
                } else {
                    &log.record.name
                }
                .clone();
                let key = key.map(str::to_owned).or(log.record.key.clone());
                log = self.relabel(&log, |record| {
                    (record.name, record.key, record.trashed) = (name, key, false)
                })?;
            }
            if record
                .session
                .as_ref()
                .is_some_and(|(_, row)| row.transcript.as_ref() == Some(old_name))
            {
                transcript = Some(log.record.name);
            }
        }
        // Before a migration, one that another row used, or that had no message, was not copied.
        let in_place = record.session.as_ref().and_then(|(_, row)| row.transcript.as_ref());
        let in_place = in_place.map(|name| logs::named(self, name)).transpose()?.flatten();
        Ok(transcript.or(in_place.filter(|log| !log.record.trashed).map(|log| log.record.name)))
    }

    /// Deletes an entry's trajectories and checkpoints.
    pub(crate) fn discard_sidecars(&mut self, id: TrashId) -> Result<()> {
        for (log, was) in record(self, id)?.logs {
            if let Some(log) =
                logs::by_id(self, log)?.filter(|log| log.record.trashed && is_sidecar(was.kind()))
            {
                self.delete_log(&log)?;
            }
        }
        Ok(())
    }

    /// Deletes entries for good, with those of their logs that nothing else needs.
    pub(crate) fn discard(&mut self, ids: &HashSet<TrashId>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let (mut discarded, mut needed) = (Vec::new(), HashSet::<LogId>::new());
        for found in records(self) {
            match found? {
                (id, record) if ids.contains(&id) => discarded.push((id, record)),
                (_, record) => needed.extend(record.logs.iter().map(|(log, _)| log)),
            }
        }
        for (id, record) in discarded {
            for (log, _) in record.logs.iter().filter(|(log, _)| !needed.contains(log)) {
                if let Some(log) = logs::by_id(self, *log)?.filter(|log| log.record.trashed) {
                    self.delete_log(&log)?;
                }
            }
            self.release_shared(record.session.as_ref().map_or(&[], |(_, row)| &row.bulky))?;
            TRASH.remove(self, &id.key())?;
        }
        Ok(())
    }
}
