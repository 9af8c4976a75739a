//! Finds a conversation that may be current, earlier, orphaned or removed.

use std::collections::HashSet;

use super::resolve::{self, Fit, Found, Match, Pool};
use super::succession::order_deleted_in;
use crate::ops::{Scope, Target};
use crate::session::{ArchiveReason, Detail, Log, LogKind};
use crate::{Error, Missing, Result};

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

impl Subject {
    /// What `given` means: whatever [`resolve`](super::resolve()) accepts, an earlier session id or
    /// a log's name. With `removed`, a key or an id means its latest conversation that was removed.
    pub fn find<'t>(
        targets: &'t [Target],
        given: &str,
        removed: bool,
    ) -> Result<(&'t Target, Self)> {
        let is_meant = |log: &Log, fit: Fit, removed: bool| {
            log.kind().is_conversation()
                && match fit {
                    Fit::FileName => true,
                    _ if removed => log.is_removed(),
                    Fit::SessionId => !log.trashed,
                    _ => !log.is_removed(),
                }
        };
        let look = |removed: bool| {
            let logs = Pool::Logs(&|log, fit| is_meant(log, fit, removed));
            let pools = if removed { &[logs][..] } else { &[Pool::Live, logs] };
            Ok::<_, Error>(resolve::find(targets, &[given.to_owned()], pools)?.pop().flatten())
        };
        match look(removed)? {
            Some(Match { target, found: Found::Live(session), .. }) => {
                Ok((target, Self::Session(session.key)))
            }
            Some(Match { target, found: Found::Logs(mut logs), .. }) => {
                order_deleted_in(target, &mut logs)?;
                Ok((target, Self::Log(logs.pop().ok_or_else(|| Missing::log(given))?)))
            }
            _ if removed => Err(Missing::InTrash { given: given.to_owned() }.into()),
            _ if look(true)?.is_some() => {
                Err(Missing::RemovedSession { given: given.to_owned() }.into())
            }
            _ => Err(resolve::unknown(targets, given)),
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

/// Every conversation log, or those in the same history as `of`. Current ones come first, then
/// the newest.
pub fn generations(target: &Target, of: Option<&Subject>) -> Result<Vec<Generation>> {
    target.read(Scope::Everything, |view| {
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
        found.sort_by_key(|found| std::cmp::Reverse((found.is_current, found.log.modified_at_ms)));
        Ok(found)
    })
}
