//! Works out what a restore is asked to bring back.

use super::{Restore, meant_key};
use crate::session::{Log, LogKind, LogName};
use crate::store::TrashEntry;
use crate::{Error, Result};

/// A trash entry, a generation that becomes a session of its own, or an entry that is just that.
pub(super) struct Wanted<'t> {
    pub entry: Option<&'t TrashEntry>,
    pub generation: Option<Log>,
    /// Where the row goes. `None` for a log that comes back as the orphan it was.
    pub key: Option<String>,
}

impl<'t> Wanted<'t> {
    fn entry(entry: &'t TrashEntry, new_key: Option<&String>) -> Self {
        let key = entry.session.as_ref().map(|session| new_key.unwrap_or(&session.key).clone());
        Self { entry: Some(entry), generation: None, key }
    }
}

/// Whether `given` is the log's name or its session id.
pub(super) fn is_named(log: &Log, name: &LogName, given: &str) -> bool {
    [name.as_str(), log.name.as_str(), name.session_id_hint()].contains(&given)
        || log.session_id.as_deref() == Some(given)
}

/// `idle_logs` gives the logs outside the trash that are no session's transcript.
pub(super) fn find<'t>(
    request: &Restore,
    agent_id: &str,
    trash: &'t [TrashEntry],
    idle_logs: &dyn Fn() -> Result<Vec<Log>>,
) -> Result<Vec<Wanted<'t>>> {
    let (names, new_key) = match request {
        Restore::Named { names, new_key } => (names, new_key.as_ref()),
        Restore::Run { id, .. } => {
            let of_run = trash.iter().filter(|entry| entry.removal.run_id == *id);
            let found: Vec<_> = of_run.map(|entry| Wanted::entry(entry, None)).collect();
            return Some(found)
                .filter(|found| !found.is_empty())
                .ok_or_else(|| Error::NotFound(format!("nothing of run {id} is in the trash")));
        }
    };
    let mut wanted: Vec<Wanted<'t>> = Vec::new();
    for given in names {
        let found = match session_entry(given, agent_id, trash)? {
            Some(entry) => vec![Wanted::entry(entry, new_key)],
            None => by_log(given.trim(), new_key, trash, idle_logs)?,
        };
        for new in found {
            let id = |wanted: &Wanted<'_>| {
                (wanted.entry.map(|entry| entry.id), wanted.generation.clone())
            };
            if wanted.iter().all(|known| id(known) != id(&new)) {
                wanted.push(new);
            }
        }
    }
    Ok(wanted)
}

/// The latest removal of a key or of a session id.
pub(super) fn session_entry<'t>(
    given: &str,
    agent_id: &str,
    trash: &'t [TrashEntry],
) -> Result<Option<&'t TrashEntry>> {
    let sessions = || trash.iter().rev().filter_map(|entry| Some((entry, entry.session.as_ref()?)));
    let found =
        match meant_key(given, agent_id, sessions().map(|(_, session)| session.key.as_str()))? {
            Some(key) => sessions().find(|(_, session)| session.key == key),
            None => sessions()
                .find(|(_, session)| session.session_id().as_deref() == Some(given.trim())),
        };
    Ok(found.map(|(entry, _)| entry))
}

fn by_log<'t>(
    given: &str,
    new_key: Option<&String>,
    trash: &'t [TrashEntry],
    idle_logs: &dyn Fn() -> Result<Vec<Log>>,
) -> Result<Vec<Wanted<'t>>> {
    let in_trash = || {
        trash
            .iter()
            .flat_map(|entry| entry.logs.iter().map(move |(was, log)| (entry, was, log)))
            .filter(|(_, was, log)| log.trashed && is_named(log, was, given))
    };
    let orphans: Vec<_> = in_trash()
        .filter(|(entry, ..)| entry.session.is_none())
        .map(|(entry, ..)| Wanted::entry(entry, None))
        .collect();
    if new_key.is_none() && !orphans.is_empty() {
        return Ok(orphans);
    }
    let idle = idle_logs()?.into_iter().filter(|log| is_named(log, &log.name, given));
    let generations = idle
        .chain(in_trash().map(|(.., log)| log.clone()))
        .filter(|log| log.kind().is_conversation());
    let latest = |log: &Log| {
        (log.kind() != LogKind::Checkpoint, log.name.archived_at_ms().unwrap_or(log.modified_at_ms))
    };
    let Some(log) = generations.max_by_key(latest) else {
        return Err(Error::NotFound(format!(
            "{given} is neither in the trash nor an earlier transcript; `clawstore sessions --trash` lists what was removed"
        )));
    };
    let needs_key = || {
        Error::refused(
            format!("{given} has no session key to go back to"),
            "give it one with --as NEW_KEY",
        )
    };
    let key = new_key.or(log.key.as_ref()).ok_or_else(needs_key)?.clone();
    let entry = orphans
        .iter()
        .filter_map(|orphan| orphan.entry)
        .find(|entry| entry.logs.iter().any(|(_, held)| *held == log));
    Ok(vec![Wanted { entry, generation: Some(log), key: Some(key) }])
}
