//! What the store remembers of its source. Names and keys are hashed, so a purge can leave it.

use std::collections::HashMap;

use super::logs::{self, StoredLog};
use super::schema::{
    LogId, REMOVED_ROWS, ROWS, RowOrigin, RowRecord, SEEN_LOGS, SOURCE, SeenLog, SeenRow,
    SourceState,
};
use super::table::{ALL, Order, View};
use super::{Snapshot, Transaction, log_reader, rows};
use crate::Result;
use crate::session::{Chunk, Digest, LogName};

/// What a catch-up needs to know of a stored row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RowState {
    pub origin: Option<RowOrigin>,
    pub updated_at_ms: Option<i64>,
    pub header_time_ms: Option<i64>,
    pub transcript: Option<LogName>,
}

fn row_state(view: &impl View, key: &str) -> Result<Option<RowState>> {
    Ok(ROWS.get(view, key.as_bytes())?.map(|record| RowState {
        origin: record.origin,
        updated_at_ms: record.updated_at_ms,
        header_time_ms: record.header_time_ms,
        transcript: record.transcript,
    }))
}

impl Snapshot {
    pub(crate) fn source_state(&self) -> Result<SourceState> {
        Ok(SOURCE.0.get(self, SOURCE.1)?.unwrap_or_default())
    }

    pub(crate) fn row_state(&self, key: &str) -> Result<Option<RowState>> {
        row_state(self, key)
    }

    /// How the source last had a key's row, whether or not that is still here.
    pub(crate) fn seen_row(&self, key: &str) -> Result<Option<SeenRow>> {
        match row_state(self, key)? {
            Some(state) => Ok(state.origin.map(|origin| origin.seen)),
            None => REMOVED_ROWS.get(self, &Digest::of(key).0),
        }
    }

    /// The keys whose rows are as the source last had them.
    pub(crate) fn keys_from_source(&self) -> impl Iterator<Item = Result<String>> {
        self.keys_where(false)
    }

    /// All the other keys.
    pub(crate) fn keys_changed_here(&self) -> impl Iterator<Item = Result<String>> {
        self.keys_where(true)
    }

    fn keys_where(&self, changed_here: bool) -> impl Iterator<Item = Result<String>> {
        rows::records(self).filter_map(move |entry| {
            let wanted = |(key, row): (_, RowRecord)| {
                (row.origin.is_none_or(|origin| origin.changed_here) == changed_here).then_some(key)
            };
            entry.map(wanted).transpose()
        })
    }

    pub(crate) fn seen_log(&self, name: &LogName) -> Result<Option<SeenLog>> {
        SEEN_LOGS.get(self, &Digest::of(name.as_str()).0)
    }

    /// By the digest of the name in the source.
    pub(crate) fn seen_logs(&self) -> Result<HashMap<Digest, SeenLog>> {
        let entries = SEEN_LOGS.scan(self, ALL, Order::Ascending).map(|entry| {
            let (key, seen) = entry?;
            Ok((
                Digest(key.try_into().map_err(|_| self.damaged("a source log has no name"))?),
                seen,
            ))
        });
        entries.collect()
    }

    pub(crate) fn log_by_id(&self, id: LogId) -> Result<Option<StoredLog>> {
        logs::by_id(self, id)
    }

    pub(crate) fn log_named(&self, name: &LogName) -> Result<Option<StoredLog>> {
        logs::named(self, name)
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
}

impl Transaction<'_> {
    pub(crate) fn source_state(&self) -> Result<SourceState> {
        Ok(SOURCE.0.get(self, SOURCE.1)?.unwrap_or_default())
    }

    pub(crate) fn set_source_state(&mut self, state: &SourceState) -> Result<()> {
        SOURCE.0.put(self, SOURCE.1, state)
    }

    pub(crate) fn row_state(&self, key: &str) -> Result<Option<RowState>> {
        row_state(self, key)
    }

    pub(crate) fn set_row_origin(&mut self, key: &str, origin: RowOrigin) -> Result<()> {
        self.edit_row(key, |record| record.origin = Some(origin))
    }

    /// How the source had a row that has since been removed here.
    pub(crate) fn removed_row(&self, key: &str) -> Result<Option<SeenRow>> {
        REMOVED_ROWS.get(self, &Digest::of(key).0)
    }

    pub(crate) fn set_removed_row(&mut self, key: Digest, seen: Option<&SeenRow>) -> Result<()> {
        match seen {
            Some(seen) => REMOVED_ROWS.put(self, &key.0, seen),
            None => REMOVED_ROWS.remove(self, &key.0),
        }
    }

    pub(crate) fn seen_log(&self, name: &LogName) -> Result<Option<SeenLog>> {
        SEEN_LOGS.get(self, &Digest::of(name.as_str()).0)
    }

    pub(crate) fn set_seen_log(&mut self, name: Digest, seen: Option<&SeenLog>) -> Result<()> {
        match seen {
            Some(seen) => SEEN_LOGS.put(self, &name.0, seen),
            None => SEEN_LOGS.remove(self, &name.0),
        }
    }
}
