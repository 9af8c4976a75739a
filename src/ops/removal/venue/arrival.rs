//! Something that a restore brings back.

use crate::ops::Target;
use crate::ops::removal::plan::retention_for;
use crate::policy::Action;
use crate::session::clock::DAY_MS;
use crate::session::{Detail, Header, Log, LogName, Row, Session, Sessions, records};
use crate::store::{Snapshot, TrashEntry};
use crate::{Missing, Result};

/// A session or a log that is to come back.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Arrival {
    /// Where its row goes. `None` for a log that comes back as it was.
    pub key: Option<String>,
    pub origin: Origin,
}

/// Where an arrival is kept until it has been restored.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Origin {
    Trash(TrashEntry),
    /// The store lists it, and OpenClaw lacks it. Each log comes with its own name.
    Listed {
        session: Session,
        logs: Vec<(LogName, Log)>,
    },
    /// A log that gets a new row, and the entry of the trash that holds it, if any does.
    Generation {
        log: Log,
        entry: Option<TrashEntry>,
    },
}

impl Arrival {
    pub fn of_entry(entry: TrashEntry, new_key: Option<&String>) -> Self {
        let key = entry.session.as_ref().map(|session| new_key.unwrap_or(&session.key).clone());
        Self { key, origin: Origin::Trash(entry) }
    }

    pub fn of_listed(store: &Snapshot, key: &str) -> Result<Self> {
        let session = store.session(key, Detail::Brief)?.ok_or(Missing::session(key))?;
        let mut logs = store.logs_of(key)?;
        logs.retain(|log| !log.trashed && Some(&log.name) != session.transcript.as_ref());
        // A transcript that two keys share is filed under only one of them.
        if let Some(name) = &session.transcript {
            logs.extend(store.log_named(name)?.map(Log::from));
        }
        let logs = logs.into_iter().map(|log| (log.name.clone(), log)).collect();
        Ok(Self { key: Some(key.to_owned()), origin: Origin::Listed { session, logs } })
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The trash entry that is removed once the restore has succeeded.
    pub fn entry(&self) -> Option<&TrashEntry> {
        match &self.origin {
            Origin::Trash(entry) => Some(entry),
            Origin::Listed { .. } => None,
            Origin::Generation { entry, .. } => entry.as_ref(),
        }
    }

    /// The log that a new row is made for.
    pub fn generation(&self) -> Option<&Log> {
        match &self.origin {
            Origin::Generation { log, .. } => Some(log),
            _ => None,
        }
    }

    /// The session as it was, with a brief row.
    pub fn session(&self) -> Option<&Session> {
        match &self.origin {
            Origin::Trash(entry) => entry.session.as_ref(),
            Origin::Listed { session, .. } => Some(session),
            Origin::Generation { .. } => None,
        }
    }

    /// The session as it was, with its whole row.
    pub(super) fn whole_session(&self, store: &Snapshot) -> Result<Option<Session>> {
        match &self.origin {
            Origin::Trash(entry) => store.trashed_session(entry.id),
            Origin::Listed { session, .. } => store.session(&session.key, Detail::Whole),
            Origin::Generation { .. } => Ok(None),
        }
    }

    /// The store's logs that come with it, each with the name that it had.
    pub fn logs(&self) -> &[(LogName, Log)] {
        match &self.origin {
            Origin::Listed { logs, .. } => logs,
            _ => self.entry().map_or(&[], |entry| &entry.logs),
        }
    }

    /// The log that is to be its transcript.
    pub fn transcript(&self) -> Option<&Log> {
        self.generation().or_else(|| {
            let name = self.session()?.transcript.as_ref()?;
            self.logs().iter().find(|(was, _)| was == name).map(|(_, log)| log)
        })
    }

    /// The session id of its transcript, if it has one.
    pub fn made_from(&self) -> Vec<String> {
        Vec::from_iter(self.transcript().map(|log| log.generation_id().to_owned()))
    }

    /// The name of the log that is restored, or `None` if a session is.
    pub fn log(&self) -> Option<LogName> {
        if self.session().is_some() {
            return None;
        }
        let was = self.logs().first().map(|(was, _)| was);
        was.or(self.generation().map(|log| &log.name)).cloned()
    }

    /// Whether `live` is this very session, already back under its key.
    pub fn is_session(&self, live: &Session) -> bool {
        self.session().is_some_and(|own| own.session_id() == live.session_id())
    }

    /// Keeps OpenClaw's own maintenance, which knows nothing of a restore, from removing the row
    /// again. A row that the cap removed, or that is past half of `pruneAfter`, gets the time of
    /// the restore.
    pub(super) fn protect_from_openclaw(
        &self,
        session: &mut Session,
        target: &Target,
        now_ms: i64,
    ) {
        let mode = target.settings.config().get_lenient("session.maintenance.mode");
        let life_ms = retention_for(target, None).map_or(30 * DAY_MS, |rules| rules.prune_after_ms);
        let is_old = session.updated_at_ms().is_some_and(|at_ms| at_ms < now_ms - life_ms / 2);
        let reason = self.entry().map(|entry| &*entry.removal.reason);
        let was_capped = reason == Some(Action::CapOverflow.as_str());
        if mode.is_none_or(|mode| mode != "warn") && (is_old || was_capped) {
            session.row.set("updatedAt", now_ms);
        }
    }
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
    let id = free_session_id(log.generation_id(), is_free);
    let first = sessions.read(&log.name)?.next().transpose()?;
    let header = first.and_then(|chunk| Header::of(records(chunk.data()?).next()?));
    let started_at_ms = header.and_then(|header| header.started_at_ms);
    let mut row = Row::default();
    row.set("sessionId", id.as_str());
    row.set("updatedAt", now_ms);
    row.set("sessionStartedAt", started_at_ms.unwrap_or(log.modified_at_ms));
    Ok(Session { transcript: Some(LogName::for_session(&id)), ..Session::new(key, row) })
}

pub(super) fn free_session_id(id: &str, is_free: impl Fn(&LogName) -> bool) -> String {
    let mut ids = std::iter::once(id.to_owned())
        .chain((1..u16::MAX).map(|number| format!("{id}-restored-{number}")));
    ids.find(|id| is_free(&LogName::for_session(id))).unwrap_or_else(|| id.to_owned())
}

/// Marks a row as archived in place, as OpenClaw does.
pub(super) fn mark_archived(row: &mut Row, action: Action, at_ms: i64) {
    let reason = match action {
        Action::PruneStale => "age-retention",
        Action::CapOverflow => "active-session-cap",
        Action::ArchiveDashboard => "stale-dashboard",
        _ => "manual",
    };
    row.set("archivedAt", at_ms);
    row.set("archiveReason", reason);
}

pub(super) fn mark_unarchived(row: &mut Row, now_ms: i64) {
    row.retain(|member| !["archivedAt", "archivedBy", "archiveReason"].contains(&member));
    row.set("updatedAt", now_ms);
}
