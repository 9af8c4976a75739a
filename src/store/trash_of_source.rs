//! The trash, for what is removed from OpenClaw's own data and restored to it.

use std::collections::HashMap;

use super::logs::{self, StoredLog};
use super::schema::{RowRecord, SourceState, TRASH};
use super::trash::{self, Removal, TrashId};
use super::{Transaction, rows};
use crate::Result;
use crate::session::{ArchiveReason, Digest, LogKind, LogName, Session};

/// A row that is stored and belongs to nothing yet. It must go to the trash in this transaction.
pub(crate) struct DetachedRow(String, RowRecord);

impl Transaction<'_> {
    pub(crate) fn detach(&mut self, session: &Session) -> Result<DetachedRow> {
        Ok(DetachedRow(session.key.clone(), self.detached_record(session)?))
    }

    /// `copies` come with the names that they have in the source.
    pub(crate) fn trash_from_source(
        &mut self,
        removal: &Removal,
        row: Option<DetachedRow>,
        copies: Vec<(StoredLog, LogName)>,
        left_in_folder: Vec<(LogName, LogName)>,
    ) -> Result<TrashId> {
        let logs = copies.into_iter().map(|(log, was)| (log.id, was));
        let id = self.add_to_trash(removal, row.map(|DetachedRow(key, row)| (key, row)), logs)?;
        self.set_left_in_folder(id, left_in_folder).map(|()| id)
    }

    pub(crate) fn set_left_in_folder(
        &mut self,
        id: TrashId,
        files: Vec<(LogName, LogName)>,
    ) -> Result<()> {
        let mut record = trash::record(self, id)?;
        record.left_in_folder = files;
        TRASH.put(self, &id.key(), &record)
    }

    /// Once a migration has copied the files that entries left in the folder, they are trash here,
    /// in place of their spares.
    pub(crate) fn take_in_left_files(&mut self) -> Result<()> {
        let entries: Vec<_> = trash::records(self)
            .filter(|found| {
                found.as_ref().map_or(true, |(_, record)| !record.left_in_folder.is_empty())
            })
            .collect::<Result<_>>()?;
        for (id, mut record) in entries {
            for (was, now) in record.left_in_folder.clone() {
                // Under its old name if the removal was cut short.
                let Some(log) = logs::named(self, &now)?.or(logs::named(self, &was)?) else {
                    continue;
                };
                if !rows::using(self, &log.record.name)?.is_empty() {
                    continue;
                }
                if let Some(at) = record.logs.iter().position(|(_, known)| *known == was) {
                    let is_spare = |held: &StoredLog| {
                        held.record.name.kind() == LogKind::Archive(ArchiveReason::Backup)
                            && held.record.lines <= log.record.lines
                    };
                    let Some(spare) = logs::by_id(self, record.logs[at].0)?.filter(is_spare) else {
                        continue;
                    };
                    self.delete_log(&spare)?;
                    record.logs.remove(at);
                }
                let key = record.session.as_ref().map(|(key, _)| key.clone());
                self.relabel(&log, |log| (log.key, log.trashed) = (key, true))?;
                record.logs.push((log.id, was));
                TRASH.put(self, &id.key(), &record)?;
            }
        }
        self.link_shared_transcripts()
    }

    /// A transcript that another session had too was not copied. The entry needs it all the same.
    fn link_shared_transcripts(&mut self) -> Result<()> {
        let entries: Vec<_> = trash::records(self).collect::<Result<_>>()?;
        let held = entries.iter().flat_map(|(_, record)| record.logs.clone());
        let held: HashMap<_, _> = held.map(|(log, was)| (was, log)).collect();
        for (id, mut record) in entries {
            let transcript = record.session.as_ref().and_then(|(_, row)| row.transcript.clone());
            if let Some(name) = transcript
                && record.logs.iter().all(|(_, was)| *was != name)
                && let Some(log) =
                    logs::named(self, &name)?.map(|log| log.id).or(held.get(&name).copied())
            {
                record.logs.push((log, name));
                TRASH.put(self, &id.key(), &record)?;
            }
        }
        Ok(())
    }

    /// Lets go of entries that are back in the source, each under the key given. A migrated store
    /// keeps their logs, and takes the rows when it next catches up. The logs that were `written`
    /// out lose their quarantined bytes, which that catch-up brings in as files of their own.
    pub(crate) fn hand_back(
        &mut self,
        entries: &[(TrashId, Option<&str>)],
        written: &[LogName],
    ) -> Result<()> {
        let state = self.source_state()?;
        if state.migrated {
            for name in written {
                self.retract_quarantine(&mut logs::require(self, name)?, 0)?;
            }
            for &(id, key) in entries {
                self.untrash_logs(&trash::record(self, id)?, key)?;
                key.map(|key| self.set_removed_row(Digest::of(key), None)).transpose()?;
            }
            self.set_source_state(&SourceState { fingerprint: None, ..state })?;
        }
        self.discard(&entries.iter().map(|(id, _)| *id).collect())
    }
}
