//! Brings back what is in the trash, or makes a session of an earlier transcript.

use super::restore_files;
use super::wanted::{self, Wanted};
use crate::ops::Target;
use crate::ops::target::retrying;
use crate::session::key::MAX_KEY_BYTES;
use crate::session::{Detail, Header, Log, LogName, Row, Session, Sessions, records};
use crate::store::{Store, Transaction};
use crate::{Error, Result};

/// What to bring back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Restore {
    /// Sessions in the trash, orphans, or earlier generations.
    Named {
        /// Each a key, a session id or a log's name. Of several that fit, the latest is taken.
        names: Vec<String>,
        /// Another key to restore under.
        new_key: Option<String>,
    },
    /// All that one run removed.
    Run {
        /// The run.
        id: String,
        /// Leaves in the trash the sessions whose keys are in use again, in place of failing.
        skip_taken: bool,
    },
}

/// One thing that was asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Restored {
    /// Its key, unless it is a log that no session has.
    pub key: Option<String>,
    /// The log that it is or was made from, unless it was a session in the trash.
    pub log: Option<LogName>,
    /// Whether it stayed in the trash because its key is in use.
    pub skipped: bool,
}

impl Target {
    /// Restores in the [venue](Target::venue), durably, and all or nothing. Never replaces a
    /// session: a key that is in use again gives [`Error::Refused`].
    pub fn restore(&self, request: &Restore, now_ms: i64) -> Result<Vec<Restored>> {
        if let Restore::Named { names, new_key: Some(key) } = request
            && (names.len() > 1 || key.trim().is_empty() || key.len() > MAX_KEY_BYTES)
        {
            return Err(Error::Invalid(format!(
                "a new key takes one session, and has from 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        if self.store()?.is_none() {
            // So that a mistyped name leaves no store behind.
            let logs = || self.source()?.map_or(Ok(Vec::new()), |source| source.logs());
            wanted::find(request, self.agent_id(), &[], &logs)?;
        }
        retrying(|| {
            let reserved = self.reserve()?;
            match &reserved.files {
                Some(source) => restore_files::restore(self, &reserved, source, request, now_ms),
                None => self.restore_in_store(&reserved.store, request, now_ms),
            }
        })
    }

    fn restore_in_store(
        &self,
        store: &Store,
        request: &Restore,
        now_ms: i64,
    ) -> Result<Vec<Restored>> {
        let snapshot = store.snapshot()?;
        let idle_logs = || {
            let (mut logs, users) = (snapshot.logs()?, snapshot.transcript_users()?);
            logs.retain(|log| !log.trashed && !users.contains_key(&log.name));
            Ok(logs)
        };
        let trash = snapshot.trash()?;
        let wanted = wanted::find(request, self.agent_id(), &trash, &idle_logs)?;
        store.transact(|txn| {
            let restore = |wanted: &Wanted<'_>| {
                let taken = wanted
                    .key
                    .as_ref()
                    .map(|key| txn.session(key, Detail::Brief))
                    .transpose()?
                    .flatten()
                    .is_some();
                let outcome = outcome(wanted, request, taken)?;
                if !outcome.skipped {
                    if let Some((log, key)) = wanted.generation.as_ref().zip(wanted.key.as_ref()) {
                        promote(txn, &snapshot, log, key, now_ms)?;
                    }
                    wanted
                        .entry
                        .map(|entry| txn.restore(entry.id, wanted.key.as_deref()))
                        .transpose()?;
                }
                Ok(outcome)
            };
            wanted.iter().map(restore).collect()
        })
    }
}

/// Fails if the key is `taken`, unless the request says to skip such keys.
pub(super) fn outcome(wanted: &Wanted<'_>, request: &Restore, taken: bool) -> Result<Restored> {
    let in_use = |way_forward| {
        Error::refused(
            format!("{} is in use", wanted.key.as_deref().unwrap_or_default()),
            way_forward,
        )
    };
    match request {
        Restore::Named { .. } if taken => {
            Err(in_use("restore it beside that session with --as NEW_KEY"))
        }
        Restore::Run { skip_taken: false, .. } if taken => Err(in_use(
            "restore that key by itself with --as NEW_KEY, or leave it in the trash with --skip-taken",
        )),
        _ => {
            let orphan = || {
                wanted
                    .entry
                    .filter(|entry| entry.session.is_none())?
                    .logs
                    .first()
                    .map(|(was, _)| was.clone())
            };
            Ok(Restored {
                key: wanted.key.clone(),
                log: orphan().or_else(|| Some(wanted.generation.as_ref()?.name.clone())),
                skipped: taken,
            })
        }
    }
}

fn promote(
    txn: &mut Transaction<'_>,
    sessions: &dyn Sessions,
    log: &Log,
    key: &str,
    now_ms: i64,
) -> Result<()> {
    let is_free =
        |name: &LogName| *name == log.name || txn.log(name).is_ok_and(|holder| holder.is_none());
    let session = session_of(sessions, log, key, is_free, now_ms)?;
    let stored = txn
        .log_named(&log.name)?
        .ok_or_else(|| Error::NotFound(format!("{} is gone", log.name)))?;
    if let Some(name) = session.transcript.clone() {
        txn.relabel(&stored, |record| {
            (record.name, record.key, record.trashed) = (name, Some(key.to_owned()), false)
        })?;
    }
    txn.put_session(&session)
}

/// A new session for a generation, with a transcript name that `is_free`. It keeps its session id
/// unless a later state of that conversation has it.
pub(super) fn session_of(
    sessions: &dyn Sessions,
    log: &Log,
    key: &str,
    is_free: impl Fn(&LogName) -> bool,
    now_ms: i64,
) -> Result<Session> {
    let id = log.session_id.as_deref().unwrap_or(log.name.session_id_hint());
    let id = free_session_id(id, is_free);
    let first = sessions.read(&log.name)?.next().transpose()?;
    let header = first.and_then(|chunk| Header::of(records(chunk.data()?).next()?));
    let mut row = Row::default();
    row.set("sessionId", id.as_str());
    // Now, or the next cleanup would take it for stale.
    row.set("updatedAt", now_ms);
    row.set(
        "sessionStartedAt",
        header.and_then(|header| header.started_at_ms).unwrap_or(log.modified_at_ms),
    );
    Ok(Session { transcript: Some(LogName::for_session(&id)), ..Session::new(key, row) })
}

pub(super) fn free_session_id(id: &str, is_free: impl Fn(&LogName) -> bool) -> String {
    let mut ids = std::iter::once(id.to_owned())
        .chain((1..u16::MAX).map(|number| format!("{id}-restored-{number}")));
    ids.find(|id| is_free(&LogName::for_session(id))).unwrap_or_else(|| id.to_owned())
}
