//! Decides what a purge erases. A log goes if it belongs to what was named, and nothing else needs it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::slice;

use crate::mirror::SeenLog;
use crate::openclaw::{Source, SourceLog};
use crate::ops::read::resolve::{self, Fit, Found, Match, Pool};
use crate::ops::removal::stock::SourceRows;
use crate::ops::{Scope, Target};
use crate::session::{Detail, Log, LogName, Session};
use crate::store::{Purged, Snapshot, StoredLog, TrashEntry, TrashId};
use crate::{Missing, Result};

/// What the names given to a purge stand for.
#[derive(Default)]
pub(super) struct Choice {
    /// Every session that has had one of these keys goes.
    pub keys: BTreeSet<String>,
    /// Removed sessions that were named by their id, while another session has had their key.
    entries: HashSet<TrashId>,
    /// The generations of all those sessions.
    session_ids: HashSet<String>,
    /// Logs that were named by themselves.
    logs: HashSet<LogName>,
    /// The current transcripts of `keys`.
    transcripts: HashSet<LogName>,
}

impl Choice {
    pub fn of(target: &Target, names: &[String]) -> Result<Self> {
        let pools = [Pool::Live, Pool::Trash, Pool::Logs(&|_, _| true)];
        let found = resolve::find(slice::from_ref(target), names, &pools)?;
        let is_erasing = match target.store()? {
            Some(store) => store.snapshot()?.is_erasing()?,
            None => false,
        };
        target.read(Scope::Everything, |view| {
            let (mut choice, trash) = (Self::default(), view.trash()?);
            let has_namesake = |removed: &Session| -> Result<bool> {
                let live = view.session(&removed.key, Detail::Brief)?;
                let mut all = trash.iter().flat_map(|entry| &entry.session).chain(&live);
                Ok(all.any(|other| {
                    other.key == removed.key && other.session_id() != removed.session_id()
                }))
            };
            for (given, found) in names.iter().zip(found.clone()) {
                let Some(Match { fit, found, .. }) = found else {
                    // A purge that was cut short has left nothing to name.
                    if is_erasing {
                        continue;
                    }
                    return Err(Missing::Anywhere { given: given.clone() }.into());
                };
                match found {
                    Found::Live(session) => _ = choice.keys.insert(session.key),
                    Found::Removed(TrashEntry { id, session: Some(removed), .. }) => {
                        if fit == Fit::SessionId && has_namesake(&removed)? {
                            choice.entries.insert(id);
                        } else {
                            choice.keys.insert(removed.key);
                        }
                    }
                    Found::Removed(_) => {}
                    Found::Logs(logs) if matches!(fit, Fit::SessionId | Fit::FileName) => {
                        choice.logs.extend(logs.into_iter().map(|log| log.name));
                    }
                    Found::Logs(logs) => {
                        choice.keys.extend(logs.into_iter().filter_map(|log| log.key))
                    }
                }
            }
            let live = Vec::from_iter(view.sessions(&choice.keys, Detail::Brief)?.into_values());
            let removed = trash.iter().filter(|entry| choice.takes_entry(entry));
            let sessions = live.iter().chain(removed.filter_map(|entry| entry.session.as_ref()));
            choice.session_ids = sessions.flat_map(Session::session_ids).collect();
            choice.transcripts =
                live.into_iter().filter_map(|session| session.transcript).collect();
            Ok(choice)
        })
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
    fn is_in_use(&self, log: &Log, users: &HashMap<LogName, Vec<String>>) -> bool {
        let is_used = |name: &LogName| {
            users.get(name).is_some_and(|keys| keys.iter().any(|key| !self.keys.contains(key)))
        };
        is_used(&log.name) || (!self.logs.contains(&log.name) && is_used(&log.name.transcript()))
    }
}

/// All that goes, and all that stays.
pub(super) struct Erasure<'a> {
    pub choice: &'a Choice,
    pub entries: Vec<TrashEntry>,
    pub stored: Vec<StoredLog>,
    /// The store's other logs.
    pub staying: Vec<Log>,
    /// The source's logs that have the same text. They are deleted if `edits_files`.
    pub in_source: Vec<&'a SourceLog>,
    pub staying_in_source: Vec<&'a SourceLog>,
    pub edits_files: bool,
}

impl<'a> Erasure<'a> {
    pub fn of(
        choice: &'a Choice,
        store: Option<&Snapshot>,
        source: Option<&'a Source>,
        edits_files: bool,
    ) -> Result<Self> {
        let (entries, stored, staying, in_source, staying_in_source) = Default::default();
        let mut erasure =
            Self { choice, entries, stored, staying, in_source, staying_in_source, edits_files };
        if let Some(store) = store {
            erasure.add_store(store)?;
        }
        if let Some(source) = source {
            erasure.add_source(source, store)?;
        }
        Ok(erasure)
    }

    pub fn purged(&self) -> Purged<'_> {
        let former_names = self.entries.iter().flat_map(|entry| &entry.logs).map(|(was, _)| was);
        let names = self.stored.iter().map(|log| &log.record.name).chain(former_names);
        let staying: HashSet<_> = self.staying.iter().map(|log| &log.name).collect();
        Purged {
            keys: self.choice.keys.iter().map(String::as_str).collect(),
            names: names.filter(|name| !staying.contains(name)).map(LogName::as_str).collect(),
            has_text: None,
        }
    }

    fn add_store(&mut self, store: &Snapshot) -> Result<()> {
        let (choice, users) = (self.choice, store.transcript_users()?);
        let (taken, others): (Vec<_>, Vec<_>) =
            store.trash()?.into_iter().partition(|entry| choice.takes_entry(entry));
        let logs_of = |entries: &mut dyn Iterator<Item = &TrashEntry>| -> HashSet<LogName> {
            entries.flat_map(|entry| &entry.logs).map(|(_, log)| log.name.clone()).collect()
        };
        let held_by_taken = logs_of(&mut taken.iter());
        let held_by_others = logs_of(&mut others.iter().filter(|entry| entry.session.is_some()));
        for stored in store.stored_logs()? {
            let log = Log::from(stored.clone());
            let is_needed = choice.is_in_use(&log, &users)
                || (held_by_others.contains(&log.name) && !choice.logs.contains(&log.name));
            if (choice.covers(&log) || held_by_taken.contains(&log.name)) && !is_needed {
                self.stored.push(stored);
            } else {
                self.staying.push(log);
            }
        }
        let gone: HashSet<&LogName> = self.stored.iter().map(|log| &log.record.name).collect();
        let is_emptied = |entry: &TrashEntry| {
            entry.session.is_none() && entry.logs.iter().all(|(_, log)| gone.contains(&log.name))
        };
        self.entries = taken.into_iter().chain(others.into_iter().filter(is_emptied)).collect();
        Ok(())
    }

    fn add_source(&mut self, source: &'a Source, store: Option<&Snapshot>) -> Result<()> {
        let (choice, users) = (self.choice, SourceRows::read(source)?.users);
        let erased: HashSet<_> = self.stored.iter().map(|log| log.id).collect();
        let erased_names: HashSet<_> = self.stored.iter().map(|log| &log.record.name).collect();
        // The archive of a transcript that a session in the trash still needs is that session's.
        let kept_names: HashSet<_> =
            self.staying.iter().filter(|log| log.trashed).map(|log| &log.name).collect();
        for found in source.source_logs()? {
            let seen =
                store.map(|store| SeenLog::of(store, &found.log.name)).transpose()?.flatten();
            let is_copied = seen.and_then(|seen| seen.log).is_some_and(|id| erased.contains(&id));
            let belongs =
                is_copied || choice.covers(&found.log) || erased_names.contains(&found.log.name);
            let is_needed = found.is_shared
                || found.is_leftover
                || kept_names.contains(&found.log.name)
                || choice.is_in_use(&found.log, &users);
            if belongs && !is_needed { &mut self.in_source } else { &mut self.staying_in_source }
                .push(found);
        }
        Ok(())
    }
}
