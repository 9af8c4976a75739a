//! The changes to logs.

use super::Transaction;
use crate::session::{
    ArchiveReason, CHUNK_BYTES, Json, Log, LogName, MAX_RECORD_BYTES, json, lines,
};
use crate::store::blocks::block::{Packer, Stream};
use crate::store::blocks::log_reader;
use crate::store::blocks::pieces::Packed;
use crate::store::model::logs::{self, StoredLog};
use crate::store::model::rows;
use crate::store::tables::schema::{
    BLOCKS, BlockKey, BlockRecord, LOGS, LOGS_BY_KEY, LOGS_BY_NAME, LogId, LogRecord, UNREAD,
    id_key,
};
use crate::store::tables::table::{Order, View, prefixed};
use crate::sync::map_in_order;
use crate::{Error, Input, Result};

/// A batch of appends is compressed at once if it reaches this size in total, and the size below
/// per log on average. Shorter appends compress better later, together with their neighbours.
const MIN_BULK_BYTES: usize = 256 << 10;
const MIN_BULK_BYTES_PER_LOG: usize = 6 << 10;
const CHUNKS_AHEAD: usize = 256;

impl Transaction<'_> {
    /// The log of this name.
    pub fn log(&self, name: &LogName) -> Result<Option<Log>> {
        Ok(logs::named(self, name)?.map(Log::from))
    }

    /// As [`Sessions::last_records`](crate::session::Sessions::last_records).
    pub fn last_records(&self, name: &LogName, count: usize) -> Result<Vec<Vec<u8>>> {
        log_reader::last_records(self, name, count)
    }

    /// Like [`Transaction::last_records`], but skips damaged records, so that a writer can go on
    /// from whatever is left.
    pub(crate) fn last_sound_records(&self, name: &LogName, count: usize) -> Result<Vec<Vec<u8>>> {
        log_reader::last_sound_records(self, name, count)
    }

    /// Starts an empty transcript or trajectory in the history of `key`. The name must be free.
    pub fn create_log(
        &mut self,
        name: &LogName,
        key: &str,
        session_id: &str,
        at_ms: i64,
    ) -> Result<()> {
        let (key, session_id) = (Some(key.to_owned()), Some(session_id.to_owned()));
        let log = Log {
            name: name.clone(),
            key,
            session_id,
            modified_at_ms: at_ms,
            stored_bytes: 0,
            trashed: false,
        };
        self.insert_log(log).map(drop)
    }

    /// Appends `records`: JSON objects, each on one line that ends in a line feed.
    pub fn append(&mut self, name: &LogName, records: &[u8], at_ms: i64) -> Result<()> {
        if !name.kind().has_records() || records.last().is_some_and(|&last| last != b'\n') {
            return Err(Error::invalid(
                Input::Json,
                format!("only whole lines of a transcript or trajectory can be appended to {name}"),
            ));
        }
        lines(records).try_for_each(|line| check_record(&line[..line.len() - 1]))?;
        let mut log = logs::require(self, name)?;
        log.record.modified_at_ms = log.record.modified_at_ms.max(at_ms);
        let mut packer = Packer::quick();
        chunks(records).try_for_each(|chunk| self.append_data(&mut log, packer.pack_append(chunk)))
    }

    /// Like [`Transaction::append`] for many logs, with records that are known to be valid. Each
    /// `StoredLog` is updated in place. A large batch is compressed on every core and written
    /// straight to its final segments, so that it need not be packed later.
    pub(crate) fn append_all(&mut self, appends: Vec<(&mut StoredLog, &[u8])>) -> Result<()> {
        let total_bytes: usize = appends.iter().map(|(_, records)| records.len()).sum();
        if total_bytes < MIN_BULK_BYTES.max(MIN_BULK_BYTES_PER_LOG * appends.len()) {
            let mut packer = Packer::quick();
            for (log, records) in appends {
                for chunk in chunks(records) {
                    self.append_data(log, packer.pack_append(chunk))?;
                }
            }
            return Ok(());
        }
        self.bypass_journal_if_free()?;
        let (mut logs, records): (Vec<_>, Vec<_>) = appends.into_iter().unzip();
        let all_chunks = records
            .iter()
            .enumerate()
            .flat_map(|(place, records)| chunks(records).map(move |chunk| (place, chunk)));
        let pack = |packer: &mut Option<Packer>, (place, chunk): (usize, &[u8])| {
            (place, packer.get_or_insert_with(Packer::quick).pack_lines(chunk, false))
        };
        map_in_order(
            all_chunks,
            CHUNKS_AHEAD,
            |_| 1,
            pack,
            |packed| {
                for (place, packed) in packed {
                    self.append_data(logs[place], packed)?;
                }
                Ok(())
            },
        )
    }

    /// Puts a log aside under an archive's name, which it returns. Sessions that have it as their
    /// transcript go on doing so until they are given another.
    pub fn archive_log(
        &mut self,
        name: &LogName,
        reason: ArchiveReason,
        at_ms: i64,
    ) -> Result<LogName> {
        let (log, archived) =
            (logs::require(self, name)?, self.free_archive_name(name, reason, at_ms)?);
        self.relabel(&log, |record| record.name = archived.clone())?;
        Ok(archived)
    }

    /// Renames a log to a `.bak.` name, which it returns, and starts an empty log under the old
    /// name. Sessions that used the old log use the new one.
    pub(crate) fn supersede_log(
        &mut self,
        name: &LogName,
        key: &str,
        session_id: &str,
        at_ms: i64,
    ) -> Result<LogName> {
        let users = self.keys_using(name)?;
        let backup = self.archive_log(name, ArchiveReason::Backup, at_ms)?;
        self.create_log(name, key, session_id, at_ms)?;
        users.iter().try_for_each(|user| self.set_transcript(user, name)).map(|()| backup)
    }

    pub(crate) fn free_archive_name(
        &self,
        name: &LogName,
        reason: ArchiveReason,
        at_ms: i64,
    ) -> Result<LogName> {
        name.archived_if_free(reason, at_ms, |name| Ok(logs::named(self, name)?.is_some()))
    }

    pub(crate) fn log_named(&self, name: &LogName) -> Result<Option<StoredLog>> {
        logs::named(self, name)
    }

    pub(crate) fn log_by_id(&self, id: LogId) -> Result<Option<StoredLog>> {
        logs::by_id(self, id)
    }

    pub(crate) fn logs_of(&self, key: &str) -> Result<Vec<StoredLog>> {
        logs::of_key(self, key)
    }

    /// The keys that have `name` as their transcript.
    pub(crate) fn keys_using(&self, name: &LogName) -> Result<Vec<String>> {
        rows::using(self, name)
    }

    pub(crate) fn set_transcript(&mut self, key: &str, name: &LogName) -> Result<()> {
        self.edit_row(key, |row| row.transcript = Some(name.clone()))
    }

    /// Frees `name` by putting aside the log that has it, if any does.
    pub(crate) fn displace(&mut self, name: &LogName) -> Result<()> {
        let Some(holder) = logs::named(self, name)? else { return Ok(()) };
        self.archive_log(name, ArchiveReason::Backup, holder.record.modified_at_ms).map(drop)
    }

    pub(crate) fn insert_log(&mut self, log: Log) -> Result<StoredLog> {
        let Log { name, key, session_id, modified_at_ms, trashed, .. } = log;
        let record = LogRecord {
            name,
            key,
            session_id,
            modified_at_ms,
            trashed,
            lines: 0,
            plain_bytes: 0,
            stored_bytes: 0,
        };
        let log = StoredLog { id: LogId(self.next_id(|counters| &mut counters.log)?), record };
        self.replace_log(None, Some(&log))?;
        Ok(log)
    }

    pub(crate) fn append_data(
        &mut self,
        log: &mut StoredLog,
        Packed(payloads): Packed,
    ) -> Result<()> {
        self.note_unread(log, log.record.lines)?;
        for payload in payloads {
            let block = log.block(Stream::Data, log.record.lines, payload);
            // A stale database page passes its checksums but has too few lines. Without this check,
            // the append would replace an acknowledged line.
            if self.get_raw(BLOCKS.id, &block.at.to_bytes())?.is_some() {
                return Err(self.damaged("a log has more blocks than lines"));
            }
            let block = self.put_block(block)?;
            log.record.lines += u64::from(block.lines);
            log.record.plain_bytes += u64::from(block.plain_bytes);
            log.record.stored_bytes += block.charged_bytes();
        }
        LOGS.put(self, &id_key(log.id.0), &log.record)
    }

    /// Puts lines in the place of those that a repair left missing from `line` on. What they do not
    /// cover stays a hole.
    pub(crate) fn fill_hole(
        &mut self,
        name: &LogName,
        mut line: u64,
        Packed(payloads): Packed,
    ) -> Result<()> {
        let mut log = logs::require(self, name)?;
        self.note_unread(&log, line)?;
        for payload in payloads {
            let block = log.block(Stream::Data, line, payload);
            let hole = BLOCKS.get(self, &block.at.to_bytes())?.filter(BlockRecord::is_hole);
            let left = hole.and_then(|hole| hole.lines.checked_sub(block.payload.lines));
            let left = left.ok_or_else(|| self.damaged("lost lines do not fit their hole"))?;
            line += u64::from(block.payload.lines);
            if left > 0 {
                let rest = BlockKey { position: line, ..block.at };
                BLOCKS.put(self, &rest.to_bytes(), &BlockRecord::hole(left))?;
            }
            let block = self.put_block(block)?;
            log.record.plain_bytes += u64::from(block.plain_bytes);
            log.record.stored_bytes += block.charged_bytes();
        }
        LOGS.put(self, &id_key(log.id.0), &log.record)
    }

    /// Stores bytes that were not a whole record, and returns the position of their first block.
    pub(crate) fn add_quarantine(
        &mut self,
        log: &mut StoredLog,
        offset_bytes: u64,
        Packed(payloads): Packed,
    ) -> Result<u64> {
        // Bytes set aside from an earlier state of the file may have had the same offset.
        let range = prefixed(BlockKey::prefix(log.id, Stream::Quarantine));
        let last = log_reader::blocks(self, range, Order::Descending).next().transpose()?;
        let first = last.map_or(offset_bytes, |(key, _)| offset_bytes.max(key.position + 1));
        for (position, payload) in (first..).zip(payloads) {
            let block = self.put_block(log.block(Stream::Quarantine, position, payload))?;
            log.record.stored_bytes += block.charged_bytes();
        }
        LOGS.put(self, &id_key(log.id.0), &log.record).map(|()| first)
    }

    /// Forgets the quarantined bytes from `offset_bytes` on, because they are being read again.
    pub(crate) fn retract_quarantine(
        &mut self,
        log: &mut StoredLog,
        offset_bytes: u64,
    ) -> Result<()> {
        let from = BlockKey { log: log.id, stream: Stream::Quarantine, position: offset_bytes };
        let range = (
            std::ops::Bound::Included(from.to_bytes()),
            prefixed(BlockKey::prefix(log.id, from.stream)).1,
        );
        log.record.stored_bytes =
            log.record.stored_bytes.saturating_sub(self.forget_blocks(range)?);
        LOGS.put(self, &id_key(log.id.0), &log.record)
    }

    /// Changes a log's name, key or place in the trash. Rows follow it to a new name.
    pub(crate) fn relabel(
        &mut self,
        log: &StoredLog,
        edit: impl FnOnce(&mut LogRecord),
    ) -> Result<StoredLog> {
        let mut new = log.clone();
        edit(&mut new.record);
        if new == *log {
            return Ok(new);
        }
        self.replace_log(Some(log), Some(&new))?;
        if new.record.name != log.record.name {
            for key in rows::using(self, &log.record.name)? {
                self.set_transcript(&key, &new.record.name)?;
            }
        }
        Ok(new)
    }

    /// Deletes a log. Its blocks stay in their segments until those are reclaimed.
    pub(crate) fn delete_log(&mut self, log: &StoredLog) -> Result<()> {
        for key in rows::using(self, &log.record.name)? {
            self.edit_row(&key, |row| row.transcript = None)?;
        }
        self.forget_blocks(prefixed(id_key(log.id.0).to_vec()))?;
        UNREAD.remove(self, &id_key(log.id.0))?;
        self.replace_log(Some(log), None)
    }

    /// The only place where a log's name or key changes, so that no index can be forgotten.
    pub(in crate::store) fn replace_log(
        &mut self,
        old: Option<&StoredLog>,
        new: Option<&StoredLog>,
    ) -> Result<()> {
        if let Some(new) = new {
            new.record.key.as_deref().map(rows::check_key).transpose()?;
            if logs::named(self, &new.record.name)?.is_some_and(|holder| holder.id != new.id) {
                return Err(Error::invalid(
                    Input::Json,
                    format!("the store already has a log named {}", new.record.name),
                ));
            }
        }
        if let Some(old) = old {
            LOGS.remove(self, &id_key(old.id.0))?;
            LOGS_BY_NAME.remove(self, old.record.name.as_str().as_bytes())?;
            old.key_entry().map(|entry| LOGS_BY_KEY.remove(self, &entry)).transpose()?;
        }
        if let Some(new) = new {
            LOGS.put(self, &id_key(new.id.0), &new.record)?;
            LOGS_BY_NAME.put(self, new.record.name.as_str().as_bytes(), &new.id)?;
            new.key_entry().map(|entry| LOGS_BY_KEY.put(self, &entry, &new.id)).transpose()?;
        }
        Ok(())
    }

    pub(in crate::store) fn note_unread(&mut self, log: &StoredLog, line: u64) -> Result<()> {
        let key = id_key(log.id.0);
        let first = self
            .get_raw(UNREAD.id, &key)?
            .map(|first| UNREAD.decode(self, &key, &first))
            .transpose()?;
        if log.record.name.kind().has_records() && first.is_none_or(|first| line < first) {
            UNREAD.put(self, &key, &line)?;
        }
        Ok(())
    }

    /// Marks a log's lines from `line` on as not covered by the attachments, if the log still
    /// exists.
    pub(crate) fn mark_unread(&mut self, id: LogId, line: u64) -> Result<()> {
        logs::by_id(self, id)?.map_or(Ok(()), |log| self.note_unread(&log, line))
    }

    /// Marks a log's lines before `line` as covered by the attachments.
    pub(crate) fn mark_read(&mut self, id: LogId, line: u64) -> Result<()> {
        match logs::by_id(self, id)? {
            Some(log) if line < log.record.lines => UNREAD.put(self, &id_key(id.0), &line),
            _ => UNREAD.remove(self, &id_key(id.0)),
        }
    }
}

/// Cuts whole lines at the first line feed past each [`CHUNK_BYTES`].
fn chunks(mut records: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let feed = records.get(CHUNK_BYTES - 1..).and_then(|rest| memchr::memchr(b'\n', rest));
        let chunk = records.split_off(..feed.map_or(records.len(), |at| CHUNK_BYTES + at))?;
        (!chunk.is_empty()).then_some(chunk)
    })
}

fn check_record(line: &[u8]) -> Result<()> {
    if line.len() > MAX_RECORD_BYTES {
        return Err(Error::TooLarge { what: "a record", limit_bytes: MAX_RECORD_BYTES });
    }
    match Json::parse(line) {
        Some(record) if record.is_object() && !json::layout::has_raw_controls(record.raw()) => {
            Ok(())
        }
        _ => Err(Error::invalid(Input::Json, "a record must be one JSON object on one line")),
    }
}
