//! What the layers above make of the lines and keep beside them, such as an index of their words.
//!
//! The engine keeps the bytes, and the list of the lines that have not been read for them yet.

use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::ops::Bound::{Excluded, Included};
use std::ops::Range;

use super::block::{Block, Packer, Payload, Stream};
use super::logs::{self, StoredLog};
use super::pieces::BODY_BYTES;
use super::schema::LOGS_BY_NAME;
use super::schema::{BLOCKS, BlockKey, BlockRecord, LogId, SegmentKind, UNREAD, id_key, id_of};
use super::shelf::Shelf;
use super::table::{ALL, Order, View, prefixed};
use super::{Snapshot, Store, Transaction, log_reader};
use crate::Result;
use crate::session::LogName;

/// A family of attachments. Each has a number within it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attachments {
    /// A repair drops these, and makes every line unread.
    Derived,
    /// These outlive the lines that they were made of.
    Kept,
}

impl Attachments {
    fn key(self, number: u64) -> BlockKey {
        let stream = if self == Self::Derived { Stream::Derived } else { Stream::Kept };
        BlockKey { log: LogId::NONE, stream, position: number }
    }

    /// Those of `numbers` that are in use, in order.
    pub fn numbers(
        self,
        snapshot: &Snapshot,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = Result<u64>> {
        let range = (
            Included(self.key(numbers.start).to_bytes()),
            Excluded(self.key(numbers.end).to_bytes()),
        );
        log_reader::blocks(snapshot, range, Order::Ascending).map(|block| Ok(block?.0.position))
    }

    pub fn decode<T: DeserializeOwned>(self, snapshot: &Snapshot, number: u64) -> Result<T> {
        postcard::from_bytes(&self.read(snapshot, number)?)
            .map_err(|_| snapshot.damaged("an attachment cannot be decoded"))
    }

    pub fn read(self, snapshot: &Snapshot, number: u64) -> Result<Vec<u8>> {
        let key = self.key(number);
        Ok(log_reader::load(snapshot, key, BLOCKS.require(snapshot, &key.to_bytes())?)?.1)
    }

    pub fn remove(self, txn: &mut Transaction<'_>, number: u64) -> Result<()> {
        let key = self.key(number);
        BLOCKS.get(txn, &key.to_bytes())?.map_or(Ok(()), |block| txn.forget_block(key, &block))
    }
}

/// New attachments, on their way to the disk.
pub(crate) struct Attaching<'s> {
    store: &'s Store,
    shelf: Shelf,
    packer: Packer,
    written: Vec<(BlockKey, BlockRecord)>,
}

impl Store {
    /// The caller holds the maintenance lock.
    pub(crate) fn attaching(&self) -> Result<Attaching<'_>> {
        self.transact(|_| Ok(()))?;
        let shelf = Shelf::new(&self.snapshot()?, HashSet::new())?;
        Ok(Attaching { store: self, shelf, packer: Packer::default(), written: Vec::new() })
    }
}

impl Attaching<'_> {
    pub fn use_new_segments(&mut self) {
        self.shelf.close_all();
    }

    /// `number` must be free once the transaction of [`Attaching::commit`] has run.
    pub fn add(&mut self, family: Attachments, number: u64, bytes: Vec<u8>) -> Result<()> {
        let payload = self.packer.compressed(bytes, 0);
        self.add_payload(family, number, payload)
    }

    /// Like [`Attaching::add`], for bytes that are not worth compressing.
    pub fn add_plain(&mut self, family: Attachments, number: u64, bytes: Vec<u8>) -> Result<()> {
        self.add_payload(family, number, Payload { packed: true, ..Payload::plain(bytes, 0) })
    }

    fn add_payload(&mut self, family: Attachments, number: u64, payload: Payload) -> Result<()> {
        let block = Block::unowned(family.key(number), payload);
        self.written.push((block.at, self.shelf.append(SegmentKind::Derived, &block)?));
        Ok(())
    }

    /// Commits them, together with what `work` does first.
    pub fn commit(self, work: impl FnOnce(&mut Transaction<'_>) -> Result<()>) -> Result<()> {
        let shelved = self.shelf.finish()?;
        self.store.transact(|txn| {
            txn.adopt(shelved)?;
            work(txn)?;
            self.written.iter().try_for_each(|(key, block)| BLOCKS.put(txn, &key.to_bytes(), block))
        })
    }
}

impl Snapshot {
    /// False for a store of format 1, and for one that has never been written.
    pub(crate) fn has_log(&self) -> bool {
        self.end.is_some()
    }

    /// The logs of records that have unread lines, each with the first of those.
    pub(crate) fn unread(&self) -> Result<Vec<(StoredLog, u64)>> {
        if !self.has_log() {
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

    /// Cuts a log's lines from `first` on where its blocks end, so that each can be read alone.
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

    /// The names that start like those of the logs of one generation.
    pub(crate) fn names_with_stem(&self, stem: &str) -> Result<Vec<LogName>> {
        let found =
            LOGS_BY_NAME.scan(self, prefixed(format!("{stem}.").into_bytes()), Order::Ascending);
        found
            .filter_map(|entry| {
                entry.map(|(name, _)| LogName::parse(str::from_utf8(&name).ok()?)).transpose()
            })
            .collect()
    }
}

impl Transaction<'_> {
    pub(super) fn note_unread(&mut self, log: &StoredLog, line: u64) -> Result<()> {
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

    /// The lines of a log from `line` on have to be read again, if it still exists.
    pub(crate) fn mark_unread(&mut self, id: LogId, line: u64) -> Result<()> {
        logs::by_id(self, id)?.map_or(Ok(()), |log| self.note_unread(&log, line))
    }

    /// The lines of a log before `line` have been read.
    pub(crate) fn mark_read(&mut self, id: LogId, line: u64) -> Result<()> {
        match logs::by_id(self, id)? {
            Some(log) if line < log.record.lines => UNREAD.put(self, &id_key(id.0), &line),
            _ => UNREAD.remove(self, &id_key(id.0)),
        }
    }
}
