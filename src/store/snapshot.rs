//! A consistent view for reading.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound::Included;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::blocks::block::Stream;
use super::blocks::log_reader;
use super::blocks::pieces::BODY_BYTES;
use super::blocks::segment::SegmentReader;
use super::engine::Engine;
use super::model::losses::{self, HAS_HOLES, Holes, LOST_KEPT};
use super::model::rows::{self, RowState, key_text};
use super::model::trash::{self, EXPIRIES, TrashEntry, TrashId, entry};
use super::model::{listing, logs, sizes, tombstones};
use super::tables::changes::Changes;
use super::tables::checkpointed::Checkpointed;
use super::tables::schema::{
    BlockKey, END_OF_TEXT, ERASING, FORMAT, FORMAT_VERSION, LOGS_BY_NAME, LogId, Position,
    REMOVED_ROWS, REVISION, ROWS, Revision, TableId, Tombstone, UNREAD, id_of, row_index,
};
use super::tables::table::{ALL, Order, View, prefixed};
use super::upkeep::{erase, reclaim};
use super::{RowSize, StoredLog};
use crate::session::{
    Chunk, Chunks, Detail, Digest, Filter, Log, LogName, Page, Query, SeenRow, Session, Sessions,
};
use crate::{Error, Result};

/// The store as it stood at one commit. It blocks no writer.
///
/// Drop it before waiting for anything: while it lives, the database cannot reuse the pages that
/// later commits free.
pub struct Snapshot {
    pub(super) checkpointed: Arc<Checkpointed>,
    /// How far into the journal the database's checkpoint reaches.
    pub(super) checkpoint: Option<Position>,
    /// What the journal has after the checkpoint, the later changes first.
    pub(super) tail: [Changes; 2],
    /// `None` until the journal has been started.
    pub(super) end: Option<Position>,
    pub(super) segments: SegmentReader,
    pub(super) engine: Arc<Engine>,
}

impl Snapshot {
    /// A snapshot of the database alone, without the journal's tail.
    pub(super) fn new(engine: Arc<Engine>, checkpointed: Arc<Checkpointed>) -> Self {
        let (tail, segments) = Default::default();
        Self { checkpointed, checkpoint: None, tail, end: None, segments, engine }
    }

    /// How many sessions there are.
    pub fn session_count(&self) -> Result<u64> {
        Ok(rows::census(self)?.total())
    }

    pub(crate) fn has_rows_written_here(&self) -> Result<bool> {
        for row in self.row_states() {
            if row?.1.is_written_here() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn log_by_id(&self, id: LogId) -> Result<Option<StoredLog>> {
        logs::by_id(self, id)
    }

    pub(crate) fn log_named(&self, name: &LogName) -> Result<Option<StoredLog>> {
        logs::named(self, name)
    }

    /// Every log, oldest first.
    pub(crate) fn stored_logs(&self) -> Result<Vec<StoredLog>> {
        logs::all(self).collect()
    }

    pub(crate) fn chunks<'s>(
        &'s self,
        log: &StoredLog,
    ) -> impl Iterator<Item = Result<Chunk>> + use<'s> {
        log_reader::chunks(self, log.clone())
    }

    /// A log's quarantined blocks, each with its position.
    pub(crate) fn quarantine(&self, log: LogId) -> impl Iterator<Item = Result<(u64, Vec<u8>)>> {
        log_reader::quarantine(self, log)
    }

    /// Two snapshots with the same revision have the same contents.
    pub(crate) fn revision(&self) -> Result<Option<Revision>> {
        let Some(Position { commit, chain, .. }) = self.end else {
            return REVISION.0.get(self, REVISION.1);
        };
        Ok(Some(Revision((u128::from(commit) << 64 | u128::from(chain)).to_be_bytes())))
    }

    /// A page for a filter that [only tests archived rows](Filter::only_tests_archived).
    pub(crate) fn list_by_key(&self, query: &Query, filter: &Filter<'_>) -> Result<Page> {
        listing::list_by_key(self, query, filter)
    }

    /// The size of each live row, and then of each in the trash.
    pub(crate) fn row_sizes(&self) -> Result<Vec<RowSize>> {
        sizes::row_sizes(self)
    }

    /// By how many bytes each log would shrink if its appends were packed.
    pub(crate) fn savings_by_packing(&self) -> Result<HashMap<LogId, u64>> {
        reclaim::savings_by_packing(self)
    }

    pub(super) fn check_format(&self) -> Result<()> {
        match FORMAT.0.require(self, FORMAT.1)? {
            ..=FORMAT_VERSION => Ok(()),
            found => Err(Error::NewerFormat {
                path: self.engine.dir.clone(),
                found,
                supported: FORMAT_VERSION,
            }),
        }
    }

    pub(crate) fn row_state(&self, key: &str) -> Result<Option<RowState>> {
        Ok(ROWS.get(self, key.as_bytes())?.map(RowState::from))
    }

    /// Every row, by key.
    pub(crate) fn row_states(&self) -> impl Iterator<Item = Result<(String, RowState)>> {
        rows::records(self).map(|entry| entry.map(|(key, record)| (key, record.into())))
    }

    /// The source's version of the row of `key`, if that row has been removed from the store.
    pub(crate) fn removed_row(&self, key: &str) -> Result<Option<SeenRow>> {
        REMOVED_ROWS.get(self, &Digest::of(key).0)
    }

    /// For each log that is a current transcript, the keys that have it.
    pub(crate) fn transcript_users(&self) -> Result<HashMap<LogName, Vec<String>>> {
        let mut users: HashMap<_, Vec<_>> = HashMap::new();
        for entry in row_index(TableId::ByTranscript).scan(self, ALL, Order::Ascending) {
            let (entry, _) = entry?;
            let mut parts =
                entry.splitn(2, |&byte| byte == END_OF_TEXT).map(|part| key_text(self, part));
            let name = parts.next().transpose()?.and_then(|name| LogName::try_from(name).ok());
            let (name, key) = name
                .zip(parts.next().transpose()?)
                .ok_or_else(|| self.damaged("an index entry has no key"))?;
            users.entry(name).or_default().push(key);
        }
        Ok(users)
    }

    /// Everything in the trash, oldest removal first, with brief rows.
    pub fn trash(&self) -> Result<Vec<TrashEntry>> {
        let expiries: HashMap<_, _> = EXPIRIES.all(self)?.into_iter().collect();
        let with_expiry = |(id, record): (TrashId, _)| {
            let expires_at_ms = expiries.get(&id.key()[..]).copied();
            Ok(TrashEntry { expires_at_ms, ..entry(self, id, record, Detail::Brief)? })
        };
        trash::records(self).map(|found| found.and_then(with_expiry)).collect()
    }

    /// The session of one entry, with its whole row.
    pub fn trashed_session(&self, id: TrashId) -> Result<Option<Session>> {
        Ok(trash::entry(self, id, trash::record(self, id)?, Detail::Whole)?.session)
    }

    /// False for a store of format 1, and for one that has never been written.
    pub(crate) fn has_journal(&self) -> bool {
        self.end.is_some()
    }

    /// The logs with lines that the attachments do not cover yet, each with its first such line.
    pub(crate) fn unread(&self) -> Result<Vec<(StoredLog, u64)>> {
        if !self.has_journal() {
            let logs = self.stored_logs()?.into_iter();
            return Ok(logs
                .filter(|log| log.record.name.kind().has_records())
                .map(|log| (log, 0))
                .collect());
        }
        let with_log = |entry: Result<(Vec<u8>, u64)>| {
            let (key, line) = entry?;
            let log = id_of(&key).map(|id| logs::by_id(self, LogId(id))).transpose()?.flatten();
            Ok((log.ok_or_else(|| self.damaged("a log that is unread is missing"))?, line))
        };
        UNREAD.scan(self, ALL, Order::Ascending).map(with_log).collect()
    }

    /// Splits a log's lines from `first` on into ranges that end where blocks end, so that each
    /// range can be read alone.
    pub(crate) fn passages(
        &self,
        log: &StoredLog,
        mut first: u64,
    ) -> impl Iterator<Item = Result<Range<u64>>> + use<'_> {
        let range = prefixed(BlockKey::prefix(log.id, Stream::Data));
        let from = BlockKey { log: log.id, stream: Stream::Data, position: first };
        let mut blocks =
            log_reader::blocks(self, (Included(from.to_bytes()), range.1), Order::Ascending);
        let last = log.record.lines;
        std::iter::from_fn(move || {
            let (mut end, mut bytes) = (last, 0);
            for block in blocks.by_ref() {
                let (key, block) = match block {
                    Ok(found) => found,
                    Err(error) => return Some(Err(error)),
                };
                bytes += block.plain_bytes as usize;
                if bytes >= BODY_BYTES * 3 / 4 {
                    end = last.min(key.position + u64::from(block.lines));
                    break;
                }
            }
            (first < end).then(|| Ok(std::mem::replace(&mut first, end)..end))
        })
    }

    /// As [`Sessions::read_from`](crate::session::Sessions::read_from), with an end.
    pub(crate) fn lines_of(
        &self,
        log: &StoredLog,
        lines: Range<u64>,
    ) -> impl Iterator<Item = Result<Vec<u8>>> + use<'_> {
        let mut log = log.clone();
        log.record.lines = log.record.lines.min(lines.end);
        log_reader::records_from(self, &log, lines.start)
    }

    /// The log names that start with `stem` and a dot, as those of one generation do.
    pub(crate) fn names_with_stem(&self, stem: &str) -> Result<Vec<LogName>> {
        let found =
            LOGS_BY_NAME.scan(self, prefixed(format!("{stem}.").into_bytes()), Order::Ascending);
        found
            .filter_map(|entry| {
                entry.map(|(name, _)| LogName::parse(str::from_utf8(&name).ok()?)).transpose()
            })
            .collect()
    }

    /// The holes in the history of `key`, or without a key in every log.
    pub(crate) fn holes(&self, key: Option<&str>) -> Result<Vec<Holes>> {
        if HAS_HOLES.get(self, &[])?.is_none() {
            return Ok(Vec::new());
        }
        let logs = match key {
            Some(key) => logs::of_key(self, key)?,
            None => self.stored_logs()?,
        };
        logs.iter().filter_map(|log| self.holes_in(log).transpose()).collect()
    }

    /// `None` if the log is whole.
    pub(crate) fn holes_in(&self, log: &StoredLog) -> Result<Option<Holes>> {
        losses::holes_of(self, log)
    }

    /// Whether a repair has lost one of the [kept](crate::store::Attachments::Kept) attachments.
    pub(crate) fn has_lost_kept_attachments(&self) -> Result<bool> {
        Ok(LOST_KEPT.get(self, &[])?.is_some())
    }

    /// Whether a purge was cut short, so that what it deleted may still be in some file.
    pub(crate) fn is_erasing(&self) -> Result<bool> {
        Ok(ERASING.0.get(self, ERASING.1)?.is_some())
    }

    pub(crate) fn segments_without_dead_bytes(&self) -> Result<HashSet<PathBuf>> {
        erase::segments_without_dead_bytes(self)
    }

    pub(crate) fn tombstones(&self) -> impl Iterator<Item = Result<Tombstone>> {
        tombstones::all(self)
    }

    pub(crate) fn tombstone(&self, position: u64) -> Result<Option<Tombstone>> {
        tombstones::at(self, position)
    }

    pub(crate) fn tombstone_count(&self) -> Result<u64> {
        tombstones::count(self)
    }
}

impl View for Snapshot {
    fn snapshot(&self) -> &Snapshot {
        self
    }
}

impl Sessions for Snapshot {
    fn scan(&self, detail: Detail, visit: &mut dyn FnMut(Session) -> Result<()>) -> Result<()> {
        rows::all(self, detail).try_for_each(|session| visit(session?))
    }

    fn logs(&self) -> Result<Vec<Log>> {
        Ok(logs::by_name(self.stored_logs()?))
    }

    fn read(&self, log: &LogName) -> Result<Chunks<'_>> {
        Ok(Box::new(log_reader::chunks(self, logs::require(self, log)?)))
    }

    fn list(&self, query: &Query) -> Result<Page> {
        listing::page(self, query)
    }

    fn session(&self, key: &str, detail: Detail) -> Result<Option<Session>> {
        rows::get(self, key, detail)
    }

    fn sessions(
        &self,
        keys: &BTreeSet<String>,
        detail: Detail,
    ) -> Result<HashMap<String, Session>> {
        let found = keys.iter().filter_map(|key| rows::get(self, key, detail).transpose());
        found.map(|session| session.map(|session| (session.key.clone(), session))).collect()
    }

    fn logs_of(&self, key: &str) -> Result<Vec<Log>> {
        Ok(logs::by_name(logs::of_key(self, key)?))
    }

    fn record_count(&self, log: &LogName) -> Result<Option<usize>> {
        Ok(logs::require(self, log)?.record.lines.try_into().ok())
    }

    fn read_from(&self, log: &LogName, first: usize) -> Result<Chunks<'_>> {
        let data = log_reader::records_from(self, &logs::require(self, log)?, first as u64);
        Ok(Box::new(data.map(|data| data.map(Chunk::Data))))
    }

    fn last_records(&self, log: &LogName, count: usize) -> Result<Vec<Vec<u8>>> {
        log_reader::last_records(self, log, count)
    }
}
