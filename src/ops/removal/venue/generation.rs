//! The row and the id with which a conversation enters OpenClaw's database.

use std::collections::HashSet;

use super::Arrival;
use super::arrival::session_of;
use crate::openclaw::Source;
use crate::session::{LogKind, LogName, Session, Sessions};
use crate::store::Snapshot;
use crate::{Missing, Result};

/// The session ids that the database has a transcript for.
pub(super) struct Ids(HashSet<String>);

impl Ids {
    pub(super) fn in_use(source: &Source) -> Result<Self> {
        let logs = source.source_logs()?.iter().filter(|found| found.in_database);
        let transcripts = logs.filter(|found| found.log.kind() == LogKind::Transcript);
        Ok(Self(transcripts.map(|found| found.log.generation_id().to_owned()).collect()))
    }

    /// Treats `id` as in use from now on.
    #[cfg(feature = "gateway")]
    pub(super) fn reserve(&mut self, id: &str) {
        self.0.insert(id.to_owned());
    }

    /// Lets `session` keep its id only if that is unused, and its key has no `live` session.
    pub(super) fn assign(&mut self, session: &mut Session, live: Option<&Session>, now_ms: i64) {
        match live {
            Some(live) => succeed(session, live, now_ms),
            None if session.session_id().is_some_and(|id| self.0.insert(id.into_owned())) => {}
            None => give_new_id(session),
        }
    }
}

/// A log, and what it is read from.
pub(super) type LogIn<'s> = (&'s dyn Sessions, LogName);

/// The whole row of an arrival, and the log that is to be its transcript.
pub(super) fn session_and_log<'s>(
    arrival: &Arrival,
    key: &str,
    store: &'s Snapshot,
    source: &'s Source,
    now_ms: i64,
) -> Result<(Session, Option<LogIn<'s>>)> {
    if let Some(log) = arrival.generation() {
        let holder: &dyn Sessions =
            if store.log_named(&log.name)?.is_some() { store } else { source };
        let session = session_of(holder, log, key, |_| true, now_ms)?;
        return Ok((session, Some((holder, log.name.clone()))));
    }
    let gone = || Missing::InTrash { given: key.to_owned() };
    let session = arrival.whole_session(store)?.ok_or_else(gone)?;
    let log = arrival.transcript().map(|log| (store as &dyn Sessions, log.name.clone()));
    Ok((Session { key: key.to_owned(), ..session }, log))
}

/// Makes `session` the next generation after `live`, which then stays in the database as it is.
pub(super) fn succeed(session: &mut Session, live: &Session, now_ms: i64) {
    give_new_id(session);
    session.row.set("previousSessionId", live.session_id().as_deref());
    session.row.set("updatedAt", live.updated_at_ms().map_or(now_ms, |at_ms| at_ms.max(now_ms)));
}

fn give_new_id(session: &mut Session) {
    session.row.set("sessionId", uuid::Uuid::new_v4().to_string());
}
