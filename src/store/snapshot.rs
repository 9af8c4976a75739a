//! A consistent view for reading.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::changes::Changes;
use super::checkpointed::Checkpointed;
use super::engine::Engine;
use super::schema::{FORMAT, FORMAT_VERSION, LogId, Position, REVISION, Revision};
use super::segment::SegmentReader;
use super::table::View;
use super::{StoredLog, log_reader, logs, rows};
use crate::session::{Chunk, Chunks, Detail, Log, LogName, Page, Query, Session, Sessions};
use crate::{Error, Result};

/// The store as it stood at one commit. It blocks no writer.
///
/// Drop it before waiting for anything: while it lives, the database cannot reuse the pages that
/// later commits free.
pub struct Snapshot {
    pub(super) checkpointed: Checkpointed,
    /// What the log has after the checkpoint.
    pub(super) tail: Changes,
    /// `None` until the log has been started.
    pub(super) end: Option<Position>,
    pub(super) segments: SegmentReader,
    pub(super) engine: Arc<Engine>,
}

impl Snapshot {
    /// Of the database alone.
    pub(super) fn new(engine: Arc<Engine>, checkpointed: Checkpointed) -> Self {
        let (tail, segments) = Default::default();
        Self { checkpointed, tail, end: None, segments, engine }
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
        super::listing::page(self, query)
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
