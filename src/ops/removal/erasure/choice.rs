//! What the names given to a purge stand for. It acts on no guess: a name has to fit exactly.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::slice;

use crate::error::if_sound;
use crate::ops::read::resolve::{self, Fit, Found, Match, Pool};
use crate::ops::{Scope, Target, View};
use crate::session::{Detail, Json, Log, LogKind, LogName, Session, key};
use crate::store::{TrashEntry, TrashId};
use crate::{Missing, Result};

/// The sessions and logs that a purge erases. The default value erases nothing.
#[derive(Clone, Default)]
pub(super) struct Choice {
    /// Every session that has had one of these keys goes.
    pub keys: BTreeSet<String>,
    /// These keep their rows and their earlier generations, and lose the current one.
    pub emptied_keys: BTreeSet<String>,
    /// Removed sessions that go, while another session that has had their key stays.
    entries: HashSet<TrashId>,
    /// The generations of all the sessions that go.
    pub session_ids: HashSet<String>,
    /// Logs that were named by their own name, or by their generation's id.
    pub logs: HashSet<LogName>,
    /// The current transcripts of `keys`.
    transcripts: HashSet<LogName>,
}

impl Choice {
    pub fn of(target: &Target, names: &[String]) -> Result<Self> {
        let pools = [Pool::Live, Pool::Trash, Pool::Logs(&|_, _| true)];
        let matches = resolve::find(slice::from_ref(target), names, &pools)?;
        let mut choice = Self::default();
        let mut named_by_id = Vec::new();
        for (given, found) in names.iter().zip(matches) {
            match found {
                None => choice.add_leftovers(target, given)?,
                // Refused, because on some channels an id in another case is another person.
                Some(Match { fit: Fit::OtherCase, found, .. }) => {
                    let near = keys_of(found);
                    return Err(Missing::Session { given: given.clone(), near }.into());
                }
                Some(Match { fit: Fit::Key | Fit::ShortKey, found, .. }) => {
                    choice.keys.extend(keys_of(found));
                }
                Some(Match { found: Found::Logs(logs), .. }) => {
                    choice.logs.extend(logs.into_iter().map(|log| log.name));
                }
                Some(Match { found, .. }) => named_by_id.push(found),
            }
        }
        target.read(Scope::Everything, |view| {
            let mut choice = choice.clone();
            let trash = view.trash()?;
            named_by_id.iter().try_for_each(|found| choice.add_generation(view, &trash, found))?;
            choice.emptied_keys = &choice.emptied_keys - &choice.keys;

            let live = Vec::from_iter(view.sessions(&choice.keys, Detail::Brief)?.into_values());
            let removed = trash.iter().filter(|entry| choice.takes_entry(entry));
            let sessions = live.iter().chain(removed.filter_map(|entry| entry.session.as_ref()));
            choice.session_ids = sessions.flat_map(Session::session_ids).collect();
            choice.session_ids.extend(ids_of_orphans(view, &choice.keys)?);
            choice.transcripts = live.into_iter().filter_map(|one| one.transcript).collect();
            Ok(choice)
        })
    }

    /// Adds the current generation of a session. Its row goes too if it has no other.
    fn add_generation(&mut self, view: &View, trash: &[TrashEntry], found: &Found) -> Result<()> {
        let (session, entry) = match found {
            Found::Live(session) => (session, None),
            Found::Removed(entry @ TrashEntry { session: Some(session), .. }) => {
                (session, Some(entry))
            }
            _ => return Ok(()),
        };
        let id = session.session_id().unwrap_or_default();
        let is_other = |log: &Log| log.kind().is_conversation() && log.generation_id() != id;
        let logs = view.logs()?;
        let live = view.session(&session.key, Detail::Brief)?;
        let mut namesakes = trash.iter().flat_map(|entry| &entry.session).chain(&live);
        let has_namesake = namesakes
            .any(|other| other.key == session.key && other.session_id().as_ref() != Some(&id));
        let own_ids = session.session_ids();
        let is_its_own = |log: &Log| {
            own_ids.iter().any(|own| own == log.generation_id())
                || entry.is_some_and(|entry| entry.logs.iter().any(|(_, held)| held == log))
        };
        let others = || logs.iter().filter(|log| is_other(log));
        let has_history = others().any(is_its_own);
        let key_has_more =
            has_namesake || others().any(|log| log.key.as_ref() == Some(&session.key));

        match entry {
            _ if !has_history && !key_has_more => _ = self.keys.insert(session.key.clone()),
            Some(entry) if !has_history => {
                self.entries.insert(entry.id);
            }
            _ => {
                let own = logs.into_iter().filter(|log| log.generation_id() == id);
                self.logs.extend(own.map(|log| log.name));
                if entry.is_none() {
                    self.emptied_keys.insert(session.key.clone());
                }
            }
        }
        Ok(())
    }

    /// For a name that no read finds: an earlier purge may have erased it here and not in OpenClaw,
    /// or may have been cut short and left nothing to name.
    fn add_leftovers(&mut self, target: &Target, given: &str) -> Result<()> {
        let source = target.mirror.as_ref().map(|mirror| mirror.source()).transpose()?;
        let whole_key = key::qualified(target.agent_id(), given);
        let mut is_known = false;
        for found in source.iter().map(|source| source.source_logs()) {
            for log in found?.iter().map(|found| &found.log) {
                if log.key.as_ref() == Some(&whole_key) {
                    self.keys.insert(whole_key.clone());
                    is_known = true;
                } else if [log.generation_id(), log.name.as_str()].contains(&given) {
                    self.logs.insert(log.name.clone());
                    is_known = true;
                }
            }
        }
        if is_known || super::was_cut_short(target)? {
            return Ok(());
        }
        Err(Missing::Anywhere { given: given.to_owned() }.into())
    }

    pub fn takes_entry(&self, entry: &TrashEntry) -> bool {
        self.entries.contains(&entry.id) || entry.key().is_some_and(|key| self.keys.contains(key))
    }

    /// Whether a log is part of what was named, whoever else may need it.
    pub fn covers(&self, log: &Log) -> bool {
        let has_id = self.session_ids.contains(log.generation_id());
        self.logs.contains(&log.name)
            || self.transcripts.contains(&log.name)
            || match &log.key {
                Some(key) => self.keys.contains(key) || (has_id && log.is_removed()),
                None => has_id,
            }
    }

    /// Whether a session that stays has `log` as its transcript or, unless the log was named by
    /// itself, as a part of that transcript's history. `users` has the keys that use each log.
    pub fn is_in_use(&self, log: &Log, users: &HashMap<LogName, Vec<String>>) -> bool {
        let stays = |key: &String| !self.keys.contains(key) && !self.emptied_keys.contains(key);
        let is_used = |name: &LogName| users.get(name).is_some_and(|keys| keys.iter().any(stays));
        is_used(&log.name) || (!self.logs.contains(&log.name) && is_used(&log.name.transcript()))
    }
}

/// The generations that no row leads to, and whose trajectories show that they last ran under one
/// of `keys`. An export leaves earlier generations so, since legacy files cannot give them a key.
fn ids_of_orphans(view: &View, keys: &BTreeSet<String>) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    if keys.is_empty() {
        return Ok(ids);
    }
    let is_orphaned = |log: &Log| log.kind() == LogKind::Trajectory && log.key.is_none();
    for log in view.logs()?.into_iter().filter(is_orphaned) {
        let last = if_sound(view.last_records(&log.name, 1))?.unwrap_or_default();
        let key = last.first().and_then(|event| Json::scanned(event).text("sessionKey"));
        if key.is_some_and(|key| keys.contains(&*key)) {
            ids.push(log.generation_id().to_owned());
        }
    }
    Ok(ids)
}

fn keys_of(found: Found) -> Vec<String> {
    let keys = match found {
        Found::Live(session) => BTreeSet::from([session.key]),
        Found::Removed(entry) => entry.session.into_iter().map(|session| session.key).collect(),
        Found::Logs(logs) => logs.into_iter().filter_map(|log| log.key).collect(),
    };
    keys.into_iter().collect()
}
