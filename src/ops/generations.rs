//! Finds a conversation that may be current, earlier, orphaned or removed.

use std::collections::HashSet;

use super::{Scope, Target, resolve};
use crate::session::{ArchiveReason, Detail, Json, Log, LogKind, LogName, Session, key};
use crate::{Error, Result};

/// A conversation to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// Whichever generation of this key is current.
    Session(String),
    /// One generation.
    Log(Log),
}

/// One conversation log, and what it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Generation {
    /// The log.
    pub log: Log,
    /// Whether a session has it as its transcript.
    pub is_current: bool,
}

impl Generation {
    /// Whether it is in the trash, or OpenClaw deleted its session.
    pub fn is_removed(&self) -> bool {
        is_removed(&self.log)
    }

    /// `current`, `trash`, `deleted`, `reset`, `backup`, `checkpoint`, `earlier` or `orphan`.
    pub fn state(&self) -> &'static str {
        match self.log.kind() {
            _ if self.is_current => "current",
            _ if self.log.trashed => "trash",
            LogKind::Archive(ArchiveReason::Deleted) => "deleted",
            LogKind::Archive(ArchiveReason::Reset) => "reset",
            LogKind::Archive(ArchiveReason::Backup) => "backup",
            LogKind::Checkpoint => "checkpoint",
            _ if self.log.key.is_some() => "earlier",
            _ => "orphan",
        }
    }
}

pub(super) fn is_removed(log: &Log) -> bool {
    log.trashed || log.kind() == LogKind::Archive(ArchiveReason::Deleted)
}

pub(super) fn ended_at_ms(log: &Log) -> i64 {
    log.name.archived_at_ms().unwrap_or(log.modified_at_ms)
}

/// A copy from before a trim, a repair or a compaction.
pub(super) fn is_copy(log: &Log) -> bool {
    matches!(log.kind(), LogKind::Checkpoint | LogKind::Archive(ArchiveReason::Backup))
}

/// The ids of a session's generations, as far as its row tells.
pub(super) fn session_ids(session: &Session) -> Vec<String> {
    let family = session.row.get("usageFamilySessionIds").into_iter().flat_map(Json::items);
    let ids = ["sessionId", "previousSessionId"]
        .into_iter()
        .filter_map(|name| session.row.get(name))
        .chain(family);
    ids.filter_map(Json::as_str).map(Into::into).collect()
}

impl Subject {
    /// What `given` means: a log's name, whatever [`resolve`] accepts, or an earlier session id.
    /// With `removed`, a key or an id means its latest conversation that was removed.
    pub fn find<'t>(
        targets: &'t [Target],
        given: &str,
        removed: bool,
    ) -> Result<(&'t Target, Self)> {
        let is_name = LogName::parse(given).is_some();
        let unknown = match (!removed).then(|| resolve(targets, given)) {
            Some(Ok((target, session))) => return Ok((target, Self::Session(session.key))),
            Some(Err(unknown @ Error::NotFound(_))) => unknown,
            Some(Err(error)) => return Err(error),
            None => Error::NotFound(format!(
                "nothing of {given} is in the trash; `clawstore sessions show --trash` lists it"
            )),
        };
        let mut found = Vec::new();
        for target in targets {
            let keys = [given, &format!("agent:{}:{given}", target.agent_id())].map(key::fold);
            let fits = |log: &Log| match is_name {
                true => log.name.as_str() == given,
                false => {
                    log.session_id.as_deref() == Some(given)
                        || log.name.session_id_hint() == given
                        || log.key.as_ref().is_some_and(|key| keys.contains(&key::fold(key)))
                }
            };
            let logs = target.read_with_trash(Scope::Everything, |all, _| all.logs())?.into_iter();
            let logs = logs.filter(|log| log.kind().is_conversation() && fits(log));
            found.extend(logs.map(|log| (target, log)));
        }
        let any = !found.is_empty();
        let is_meant = |log: &Log| match removed {
            _ if is_name => true,
            true => is_removed(log),
            false => !log.trashed && (!is_removed(log) || log.name.session_id_hint() == given),
        };
        found.retain(|(_, log)| is_meant(log));
        match found.into_iter().max_by_key(|(_, log)| (!is_copy(log), ended_at_ms(log))) {
            Some((target, log)) => Ok((target, Self::Log(log))),
            None if any && !removed => {
                Err(Error::NotFound(format!("{given} was removed; add --trash to read it")))
            }
            None => Err(unknown),
        }
    }

    /// The key whose history it is.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Session(key) => Some(key),
            Self::Log(log) => log.key.as_deref(),
        }
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        self.key().map_or(Scope::Everything, Scope::Session)
    }
}

impl Target {
    /// Every conversation log, or those in the same history as `of`. Current ones come first, then
    /// the newest.
    pub fn generations(&self, of: Option<&Subject>) -> Result<Vec<Generation>> {
        self.read_with_trash(Scope::Everything, |view, _| {
            let (mut current, mut own) = (HashSet::new(), None);
            let key = of.and_then(Subject::key);
            view.scan(Detail::Brief, &mut |session| {
                if Some(&*session.key) == key {
                    own.clone_from(&session.transcript);
                }
                current.extend(session.transcript);
                Ok(())
            })?;
            if let Some(Subject::Log(log)) = of {
                own = Some(log.name.clone());
            }
            let belongs = |log: &Log| {
                of.is_none()
                    || (key.is_some() && log.key.as_deref() == key)
                    || own.as_ref().is_some_and(|own| own.stem() == log.name.stem())
            };
            let mut found: Vec<_> = (view.logs()?.into_iter())
                .filter(|log| log.kind().is_conversation() && belongs(log))
                .map(|log| Generation { is_current: current.contains(&log.name), log })
                .collect();
            found.sort_by_key(|found| {
                std::cmp::Reverse((found.is_current, found.log.modified_at_ms))
            });
            Ok(found)
        })
    }
}
