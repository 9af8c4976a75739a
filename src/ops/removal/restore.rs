//! Works out what to bring back, and has the venue do it.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::slice;

use super::trash::is_deletion;
use super::venue::{self, Arrival, Origin, Place};
use super::{gaps, lost, merge, renamed, runs};
use crate::mirror::retrying;
use crate::ops::read::resolve::{self, Fit, Found, Match, Pool};
use crate::ops::read::succession::order_deleted_in;
use crate::ops::{Owner, Scope, Target};
use crate::session::key::MAX_KEY_BYTES;
use crate::session::{Detail, Log, LogName, Session, Sessions};
use crate::store::TrashEntry;
use crate::{Error, Input, Missing, Refusal, Result};

/// What to bring back.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restore {
    /// Sessions that are archived or in the trash, orphans, or earlier generations.
    Named {
        /// Each a key, a session id or a log's name. Of several that fit, the latest is taken.
        names: Vec<String>,
        /// Another key to restore under.
        new_key: Option<String>,
    },
    /// Like [`Restore::Named`] with one name. If the key is in use, what is restored becomes that
    /// session's current generation, and the previous one is kept.
    Replacing {
        /// A key in the trash, a session id or a log's name.
        name: String,
        /// Another key to restore under.
        new_key: Option<String>,
    },
    /// All that one run removed or archived.
    Run {
        /// The run's id.
        id: String,
        /// Leaves in the trash the sessions whose keys are in use again, in place of failing.
        skip_taken: bool,
    },
    /// All that OpenClaw has lost, or never had. A key that is in use again gets its lost
    /// conversation back, followed by its newer turns. A chat that lost messages to a damaged
    /// database gets those that a backup had.
    All {
        /// A backup to take the sessions from that are nowhere here, not even in the trash.
        from: Option<PathBuf>,
    },
}

/// The outcome for one session or log that was asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// Its key, unless it is a log that no session has.
    pub key: Option<String>,
    /// The log that it is or was made from, unless it was a session.
    pub log: Option<LogName>,
    /// Whether it stayed in the trash: its key is in use, or a database has no place for it.
    pub skipped: bool,
    /// Whether its key was in use, so that it was put in front of the newer turns.
    pub joined: bool,
    /// Whether it got back, from an older copy, messages that a damaged database had cost it.
    pub filled: bool,
    /// The name under which the conversation that it replaced is kept.
    pub kept_as: Option<LogName>,
    /// Where it was restored.
    pub place: Place,
}

impl Restored {
    fn at(place: &Place, key: Option<&str>, log: Option<LogName>) -> Self {
        let (key, place) = (key.map(str::to_owned), place.clone());
        Self { key, log, skipped: false, joined: false, filled: false, kept_as: None, place }
    }
}

/// The sessions and logs that a request names.
#[derive(Default)]
struct Wanted {
    arrivals: Vec<Arrival>,
    archived: Vec<Session>,
}

/// Restores where the owner sees it, durably. No conversation is overwritten: unless `request` says
/// what to do with a key that is in use again, that gives [`Refusal::KeyInUse`]. What is restored
/// is then safe from cleanup for `pruneAfter`.
pub fn restore(target: &Target, request: &Restore, now_ms: i64) -> Result<Vec<Restored>> {
    let mut outcomes = retrying(|| attempt(target, request, now_ms))?;
    if matches!(request, Restore::All { .. }) {
        for (key, place) in retrying(|| gaps::fill(target, now_ms))? {
            match outcomes.iter_mut().find(|one| one.key.as_ref() == Some(&key)) {
                Some(restored) => restored.filled = true,
                None => outcomes
                    .push(Restored { filled: true, ..Restored::at(&place, Some(&key), None) }),
            }
        }
        // "Restored" alone would pass a chat with gaps off as whole.
        if let Some((mirror, store)) = target.mirror.as_ref().zip(target.store()?) {
            let snapshot = store.snapshot()?;
            mirror.report_gaps(&snapshot, || snapshot.logs())?;
        }
    }
    Ok(outcomes)
}

fn attempt(target: &Target, request: &Restore, now_ms: i64) -> Result<Vec<Restored>> {
    let Wanted { arrivals, archived } = match request {
        Restore::Named { names, new_key } => named(target, names, new_key.as_ref())?,
        Restore::Replacing { name, new_key } => {
            named(target, slice::from_ref(name), new_key.as_ref())?
        }
        Restore::Run { id, .. } => of_run(target, id)?,
        Restore::All { from } => {
            Wanted { arrivals: lost::arrivals(target, from.as_deref())?, archived: Vec::new() }
        }
    };
    if arrivals.is_empty() && archived.is_empty() {
        // What a damaged source has lost cannot be told, so this would be no proof that all is well.
        if target.owner()? != Owner::Store {
            venue::whole_source_if_any(target).map_err(|error| match error {
                Error::Refused(Refusal::SourceMissing { path }) => {
                    Refusal::KeysLost { path }.into()
                }
                error => error,
            })?;
        }
        return Ok(Vec::new());
    }
    let mut venue = venue::choose(target)?;
    let place = venue.place();
    let (free, taken) = free_and_taken(target, arrivals, request, &place)?;
    check_taken(request, &taken)?;
    renamed::note(target, free.iter().chain(&taken))?;
    if !free.is_empty() {
        venue.put_back(&free, now_ms)?;
    }
    if !archived.is_empty() {
        venue.unarchive(&archived, now_ms)?;
    }

    let arrived = |arrival: &Arrival| Restored::at(&place, arrival.key(), arrival.log());
    let mut outcomes = Vec::from_iter(free.iter().map(arrived));
    outcomes.extend(archived.iter().map(|session| Restored::at(&place, Some(&session.key), None)));
    match (request, &taken[..]) {
        (_, []) => {}
        (Restore::All { .. }, _) => {
            merge::join(target, &mut *venue, &taken, now_ms)?;
            outcomes.extend(taken.iter().map(|one| Restored { joined: true, ..arrived(one) }));
        }
        (Restore::Replacing { .. }, [one]) if let Some(key) = one.key() => {
            let kept_as = merge::replace(target, &mut *venue, one, key, now_ms)?;
            outcomes.push(Restored { kept_as, ..arrived(one) });
        }
        _ => outcomes.extend(taken.iter().map(|one| Restored { skipped: true, ..arrived(one) })),
    }

    let keys = outcomes.iter().filter(|one| !one.skipped).filter_map(|one| one.key.as_deref());
    let logs = free.iter().flat_map(Arrival::logs).map(|(was, _)| was.as_str());
    runs::note_restored(&*target.create_store()?, &Vec::from_iter(keys.chain(logs)), now_ms)?;
    catch_up_after(target).map(|()| outcomes)
}

/// Fails if `request` does not allow for these arrivals, whose keys are taken or missing.
fn check_taken(request: &Restore, taken: &[Arrival]) -> Result<()> {
    for arrival in taken {
        match (request, arrival.key(), arrival.log()) {
            (Restore::Named { .. } | Restore::Run { skip_taken: false, .. }, Some(key), _) => {
                return Err(Refusal::KeyInUse { key: key.to_owned() }.into());
            }
            (Restore::Named { .. } | Restore::Replacing { .. }, None, Some(log)) => {
                return Err(Refusal::NoKey { given: log.to_string() }.into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// Catches up after a restore. That clears the warning of a loss if nothing is lost any more, and
/// reports it again otherwise.
pub(super) fn catch_up_after(target: &Target) -> Result<()> {
    if let Some(location) = target.location() {
        target.findings.retract("index_missing", location.index());
    }
    target.read(Scope::Rows, |_| Ok(()))
}

fn of_run(target: &Target, id: &str) -> Result<Wanted> {
    let mut trash = target.read(Scope::Everything, |view| view.trash())?;
    trash.retain(|entry| entry.removal.run_id == id);
    let arrivals = trash.into_iter().map(|entry| Arrival::of_entry(entry, None)).collect();
    let wanted = Wanted { arrivals, archived: runs::archived_by(target, id)? };
    if wanted.arrivals.is_empty() && wanted.archived.is_empty() {
        return Err(Missing::Run { id: id.to_owned() }.into());
    }
    Ok(wanted)
}

fn named(target: &Target, names: &[String], new_key: Option<&String>) -> Result<Wanted> {
    if new_key
        .is_some_and(|key| names.len() > 1 || key.trim().is_empty() || key.len() > MAX_KEY_BYTES)
    {
        let rule = format!("a new key takes one session, and has from 1 to {MAX_KEY_BYTES} bytes");
        return Err(Error::invalid(Input::Key, rule));
    }
    if let Some(wanted) = by_keys_in_trash(target, names, new_key)? {
        return Ok(wanted);
    }
    let (trash, current) = target
        .read(Scope::Everything, |view| Ok((view.trash()?, view.backing.current_transcripts()?)))?;
    let is_idle = |log: &Log, fit| {
        // With a new key, the old key also finds the copies of its transcript that are in the
        // trash.
        let is_saved = log.trashed && new_key.is_some() && log.kind().is_conversation();
        let is_named = matches!(fit, Fit::SessionId | Fit::FileName);
        (is_named || is_saved || is_deletion(log)) && !current.contains(&log.name)
    };
    let targets = slice::from_ref(target);
    let live = resolve::find(targets, names, &[Pool::Live])?;
    let removed = resolve::find(targets, names, &[Pool::Trash, Pool::Logs(&is_idle)])?;

    let mut wanted = Wanted::default();
    for (given, found) in names.iter().zip(live.into_iter().zip(removed)) {
        let arrivals = match found {
            (Some(Match { found: Found::Live(session), .. }), _)
                if session.is_archived() && new_key.is_none() =>
            {
                if !wanted.archived.contains(&session) {
                    wanted.archived.push(session);
                }
                continue;
            }
            (_, Some(Match { found: Found::Removed(entry), .. })) => {
                vec![Arrival::of_entry(entry, new_key)]
            }
            // The id is a live session's. Its checkpoints and backups have that id too, but lack
            // the latest turns, so none of them is restored.
            (Some(Match { found: Found::Live(session), fit: Fit::SessionId, .. }), _) => {
                return Err(Refusal::StillCurrent { id: given.clone(), key: session.key }.into());
            }
            (_, Some(Match { found: Found::Logs(logs), .. })) => {
                of_logs(target, given, logs, new_key, &trash)?
            }
            _ => return Err(Missing::InTrash { given: given.clone() }.into()),
        };
        for arrival in arrivals {
            if !wanted.arrivals.contains(&arrival) {
                wanted.arrivals.push(arrival);
            }
        }
    }
    Ok(wanted)
}

/// A fast path for the usual request: distinct keys, all in the trash and none of them live.
/// Returns `None` for any other request.
fn by_keys_in_trash(
    target: &Target,
    names: &[String],
    new_key: Option<&String>,
) -> Result<Option<Wanted>> {
    let arrival = |found| match found {
        Some(Match { found: Found::Removed(entry), fit: Fit::Key | Fit::ShortKey, .. }) => {
            Some(entry)
        }
        _ => None,
    };
    let found = resolve::find(slice::from_ref(target), names, &[Pool::Trash])?;
    let Some(entries) = found.into_iter().map(arrival).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let keys =
        BTreeSet::from_iter(entries.iter().filter_map(|entry| entry.key().map(str::to_owned)));
    let live = target.read(Scope::Rows, |view| view.sessions(&keys, Detail::Brief))?;
    let arrivals = entries.into_iter().map(|entry| Arrival::of_entry(entry, new_key)).collect();
    Ok((live.is_empty() && keys.len() == names.len())
        .then(|| Wanted { arrivals, archived: Vec::new() }))
}

/// Logs that went to the trash by themselves come back as they were. Otherwise the latest
/// conversation among `logs` becomes a session.
fn of_logs(
    target: &Target,
    given: &str,
    mut logs: Vec<Log>,
    new_key: Option<&String>,
    trash: &[TrashEntry],
) -> Result<Vec<Arrival>> {
    let holding = |log: &Log| {
        let holds = |entry: &&TrashEntry| entry.logs.iter().any(|(_, held)| held.name == log.name);
        trash.iter().filter(|entry| entry.session.is_none()).rfind(holds).cloned()
    };
    let alone = logs.iter().filter(|log| log.trashed && !(is_deletion(log) && log.key.is_some()));
    let entries = Vec::from_iter(alone.filter_map(holding));
    if new_key.is_none() && !entries.is_empty() {
        return Ok(entries.into_iter().map(|entry| Arrival::of_entry(entry, None)).collect());
    }
    logs.retain(|log| log.kind().is_conversation());
    order_deleted_in(target, &mut logs)?;
    let log = logs.pop().ok_or_else(|| Refusal::NoConversation { given: given.to_owned() })?;
    let key = new_key.or(log.key.as_ref()).cloned();
    let key = key.ok_or_else(|| Refusal::NoKey { given: given.to_owned() })?;
    Ok(vec![Arrival { key: Some(key), origin: Origin::Generation { entry: holding(&log), log } }])
}

/// Splits the arrivals into those whose key is free and those whose key another session has.
fn free_and_taken(
    target: &Target,
    arrivals: Vec<Arrival>,
    request: &Restore,
    place: &Place,
) -> Result<(Vec<Arrival>, Vec<Arrival>)> {
    let keys: BTreeSet<String> =
        arrivals.iter().filter_map(|arrival| arrival.key.clone()).collect();
    let live = target.read(Scope::Rows, |view| view.sessions(&keys, Detail::Brief))?;
    let mut claimed = HashSet::new();
    Ok(arrivals.into_iter().partition(|arrival| {
        // A database has no place for a log without a session.
        let Some(key) = &arrival.key else { return matches!(place, Place::Store | Place::Files) };
        // The key counts as free if it holds this very session, left by a restore that was cut
        // short. This restore then finishes that one.
        let is_own = |holder| {
            *place != Place::Store
                && !matches!(request, Restore::Replacing { .. })
                && arrival.is_session(holder)
        };
        live.get(key).is_none_or(is_own) && claimed.insert(key.clone())
    }))
}
