//! Moves sessions to the trash, and back or out of it.

use std::collections::HashSet;

use crate::session::{ArchiveReason, Detail, Digest, LogKind, LogName, RowOrigin, Session};
use crate::store::Transaction;
use crate::store::model::logs::{self, StoredLog};
use crate::store::model::rows;
use crate::store::model::trash::{self, EXPIRIES, Removal, TrashId, record};
use crate::store::tables::schema::{LogId, ROWS, RowRecord, TRASH, TrashRecord, id_key};
use crate::{Refusal, Result};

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
                if row.transcript.as_ref() == Some(name) && name.kind() == LogKind::Transcript {
                    self.free_archive_name(name, ArchiveReason::Deleted, removal.at_ms)?
                } else {
                    name.clone()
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

    /// Makes a trash entry from a session that is not in the store, and from logs that are already
    /// marked as trashed. Each log comes with the name that a restore gives it. No live row is
    /// touched.
    pub(crate) fn put_in_trash(
        &mut self,
        session: Option<&Session>,
        logs: Vec<(LogId, LogName)>,
        removal: &Removal,
    ) -> Result<TrashId> {
        let row = match session {
            Some(session) => Some((session.key.clone(), self.detached_record(session)?)),
            None => None,
        };
        self.add_to_trash(removal, row, logs.into_iter())
    }

    pub(in crate::store) fn add_to_trash(
        &mut self,
        removal: &Removal,
        session: Option<(String, RowRecord)>,
        logs: impl Iterator<Item = (LogId, LogName)>,
    ) -> Result<TrashId> {
        let Removal { run_id, at_ms: removed_at_ms, reason } = removal.clone();
        let (logs, kept_outside) = (logs.collect(), Vec::new());
        let id = self.next_id(|counters| &mut counters.trash)?;
        TRASH.put(
            self,
            &id_key(id),
            &TrashRecord { run_id, removed_at_ms, reason, session, logs, kept_outside },
        )?;
        Ok(TrashId(id))
    }

    /// Brings an entry back, under `new_key` if one is given. Never replaces a session.
    pub fn restore(&mut self, id: TrashId, new_key: Option<&str>) -> Result<()> {
        let record = trash::record(self, id)?;
        let key = new_key.or(record.session.as_ref().map(|(key, _)| key.as_str()));
        if let Some(key) = key.filter(|_| record.session.is_some())
            && ROWS.get(self, key.as_bytes())?.is_some()
        {
            return Err(Refusal::KeyInUse { key: key.to_owned() }.into());
        }

        let transcript = self.untrash_logs(&record, key)?;
        if let Some(((old_key, row), key)) = record.session.clone().zip(key) {
            let (bulky, origin) = (row.bulky.clone(), row.origin);
            let session =
                Session { transcript, ..row.into_session(self, key.to_owned(), Detail::Whole)? };
            // The row is marked as changed here. Otherwise a catch-up would remove it again,
            // because the source lacks it.
            let origin = origin
                .filter(|_| old_key == key)
                .map(|origin| RowOrigin { changed_here: true, ..origin });
            self.put_packed(rows::PackedSession::new(&session)?, origin)?;
            self.release_shared(&bulky)?;
        }
        self.remove_entry(id)
    }

    /// Removes an entry whose session has come back without a restore. Its logs become the history
    /// of `key` again.
    pub(crate) fn dissolve(&mut self, id: TrashId, key: Option<&str>) -> Result<()> {
        let record = trash::record(self, id)?;
        self.untrash_logs(&record, key)?;
        self.release_shared(record.session.as_ref().map_or(&[], |(_, row)| &row.bulky))?;
        self.remove_entry(id)
    }

    fn remove_entry(&mut self, id: TrashId) -> Result<()> {
        EXPIRIES.remove(self, &id.key())?;
        TRASH.remove(self, &id.key())
    }

    /// Gives an entry's logs their old names, where those are free. Returns its transcript.
    fn untrash_logs(&mut self, record: &TrashRecord, key: Option<&str>) -> Result<Option<LogName>> {
        let mut transcript = None;
        for (log, old_name) in &record.logs {
            let Some(mut log) = logs::by_id(self, *log)? else { continue };
            let is_transcript = record
                .session
                .as_ref()
                .is_some_and(|(_, row)| row.transcript.as_ref() == Some(old_name));
            if log.record.trashed {
                let wanted = if is_transcript { old_name.unarchived() } else { old_name.clone() };
                let name = if logs::named(self, &wanted)?.is_none() {
                    wanted
                } else {
                    log.record.name.clone()
                };
                let key = key.map(str::to_owned).or(log.record.key.clone());
                log = self.relabel(&log, |record| {
                    (record.name, record.key, record.trashed) = (name, key, false)
                })?;
            }
            if is_transcript {
                transcript = Some(log.record.name);
            }
        }
        Ok(transcript)
    }

    pub(crate) fn has_in_trash(&self, id: TrashId) -> Result<bool> {
        Ok(TRASH.get(self, &id.key())?.is_some())
    }

    /// Files an entry under another run, time and reason.
    pub(crate) fn set_removal(&mut self, id: TrashId, removal: &Removal) -> Result<()> {
        let Removal { run_id, at_ms: removed_at_ms, reason } = removal.clone();
        let record = TrashRecord { run_id, removed_at_ms, reason, ..record(self, id)? };
        TRASH.put(self, &id.key(), &record)
    }

    pub(crate) fn set_expiry(&mut self, id: TrashId, at_ms: i64) -> Result<()> {
        EXPIRIES.put(self, &id.key(), &at_ms)
    }

    /// Gives an entry `logs`, each with the name that it had, in place of those kept outside.
    pub(crate) fn take_in(&mut self, id: TrashId, logs: &[(LogId, LogName)]) -> Result<()> {
        let mut record = trash::record(self, id)?;
        record.logs.extend_from_slice(logs);
        record.kept_outside.clear();
        TRASH.put(self, &id.key(), &record)
    }

    /// Deletes entries for good, with those of their logs that no other entry holds.
    pub(crate) fn discard(&mut self, ids: &HashSet<TrashId>) -> Result<()> {
        self.discard_parts(ids, true, |_| true)
    }

    /// Deletes parts of the entries `ids`: the row if `with_row`, and each log whose former name
    /// `goes` accepts. A log that another entry also holds is kept for that entry. An entry that is
    /// left empty is deleted too.
    pub(crate) fn discard_parts(
        &mut self,
        ids: &HashSet<TrashId>,
        with_row: bool,
        goes: impl Fn(&LogName) -> bool,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let (mut changed, mut released) = (Vec::new(), Vec::new());
        let mut still_held = HashSet::<LogId>::new();
        for found in trash::records(self) {
            let (id, mut record) = found?;
            if ids.contains(&id) {
                released.extend(record.logs.extract_if(.., |(_, was)| goes(was)));
            }
            still_held.extend(record.logs.iter().map(|(log, _)| log));
            changed.extend(ids.contains(&id).then_some((id, record)));
        }
        for (log, _) in released.iter().filter(|(log, _)| !still_held.contains(log)) {
            if let Some(log) = logs::by_id(self, *log)?.filter(|log| log.record.trashed) {
                self.delete_log(&log)?;
            }
        }
        for (id, mut record) in changed {
            if let Some((_, row)) = record.session.take_if(|_| with_row) {
                self.release_shared(&row.bulky)?;
            }
            if record.session.is_none() && record.logs.is_empty() {
                self.remove_entry(id)?;
            } else {
                TRASH.put(self, &id.key(), &record)?;
            }
        }
        Ok(())
    }
}
