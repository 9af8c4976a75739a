//! The ids of the events that have been stored, so that one that is sent again is stored once.
//!
//! Each belongs to the log that its event went to, and is forgotten when that log is deleted.

use super::logs::{self, StoredLog};
use super::schema::{EVENTS, EVENTS_BY_LOG, EventRecord, LogId, id_key};
use super::table::{ALL, Order, View, prefixed};
use super::transaction::Transaction;
use crate::Result;
use crate::session::{Digest, LogName};

/// Names one event. Ids that count up lie together, so a commit rewrites few pages.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct EventKey(Vec<u8>);

impl EventKey {
    /// `id` has to be unique only among the events with the same `scope`.
    pub fn new(scope: &[&str], id: &str) -> Self {
        let scope: Vec<u8> = scope.iter().flat_map(|part| super::schema::text_key(part)).collect();
        Self([&Digest::of(scope).0, id.as_bytes()].concat())
    }
}

fn by_log_key(log: LogId, event: &[u8]) -> Vec<u8> {
    [&id_key(log.0), event].concat()
}

/// Whether each event belongs to a log that exists, and the index lists exactly those.
pub(super) fn are_consistent(view: &impl View) -> Result<bool> {
    for entry in EVENTS.scan(view, ALL, Order::Ascending) {
        let (key, EventRecord { log, .. }) = entry?;
        if logs::by_id(view, log)?.is_none()
            || EVENTS_BY_LOG.get(view, &by_log_key(log, &key))?.is_none()
        {
            return Ok(false);
        }
    }
    Ok(view.count(EVENTS.id)? == view.count(EVENTS_BY_LOG.id)?)
}

impl Transaction<'_> {
    /// What was answered when this event was stored, if it was.
    pub(crate) fn event_answer(&self, event: &EventKey) -> Result<Option<Vec<u8>>> {
        Ok(EVENTS.get(self, &event.0)?.map(|record| record.answer.into_vec()))
    }

    /// None of `answers` may be known yet.
    pub(crate) fn remember_events(
        &mut self,
        log: &LogName,
        answers: impl IntoIterator<Item = (EventKey, Vec<u8>)>,
    ) -> Result<()> {
        let log = logs::require(self, log)?.id;
        answers.into_iter().try_for_each(|(EventKey(key), answer)| {
            self.put_event(&key, &EventRecord { log, answer: answer.into() })
        })
    }

    pub(super) fn put_event(&mut self, key: &[u8], event: &EventRecord) -> Result<()> {
        EVENTS.put(self, key, event)?;
        EVENTS_BY_LOG.put(self, &by_log_key(event.log, key), &())
    }

    pub(super) fn forget_events(&mut self, log: &StoredLog) -> Result<()> {
        let prefix = id_key(log.id.0);
        let entries: Vec<_> = EVENTS_BY_LOG
            .scan(self, prefixed(prefix.to_vec()), Order::Ascending)
            .collect::<Result<_>>()?;
        entries.iter().try_for_each(|(entry, ())| {
            EVENTS.remove(self, &entry[prefix.len()..])?;
            EVENTS_BY_LOG.remove(self, entry)
        })
    }
}
