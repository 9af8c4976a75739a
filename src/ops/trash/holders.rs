//! Finds where the text of a purged session can still be read.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::purge::Doomed;
use crate::openclaw::Source;
use crate::session::{Chunk, Detail, Digest, Entry, Log, LogKind, LogName, Sessions, records};
use crate::store::Snapshot;
use crate::sync::map_in_order;
use crate::{Error, Result, platform};

/// A place that a purge leaves as it is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// One of OpenClaw's files.
    File(PathBuf),
    /// A fork, or another key for the same transcript.
    Session(String),
    /// A log in the store that no session has.
    Log(LogName),
}

/// The messages that go. The id alone is cheap to look up, and rules out nearly all others.
#[derive(Default)]
struct Messages(HashMap<String, HashSet<Digest>>);

impl Messages {
    fn add(&mut self, sessions: &dyn Sessions, log: &Log) -> Result<()> {
        any_message(sessions, log, |id, text| {
            self.0.entry(id.to_owned()).or_default().insert(Digest::of(text));
            false
        })
        .map(drop)
    }

    fn are_in(&self, sessions: &dyn Sessions, log: &Log) -> Result<bool> {
        let is_known = |id: &str, text: &[u8]| {
            self.0.get(id).is_some_and(|texts| texts.contains(&Digest::of(text)))
        };
        Ok(!self.0.is_empty() && any_message(sessions, log, is_known)?)
    }
}

/// Goes as far as the log can be read.
fn any_message(
    sessions: &dyn Sessions,
    log: &Log,
    mut test: impl FnMut(&str, &[u8]) -> bool,
) -> Result<bool> {
    for chunk in sessions.read(&log.name)?.take_while(|_| log.kind().is_conversation()) {
        let data = match chunk {
            Err(Error::Damaged { .. } | Error::Unreadable { .. })
            | Ok(Chunk::Quarantine { .. }) => continue,
            Ok(Chunk::Data(data)) => data,
            Err(error) => return Err(error),
        };
        let mut entries = records(&data).map(Entry::of);
        if entries.any(|entry| {
            entry
                .message()
                .is_some_and(|message| test(&entry.id().unwrap_or_default(), message.json().raw()))
        }) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn find(
    doomed: &Doomed<'_>,
    store: &Snapshot,
    source: Option<&Source>,
) -> Result<BTreeSet<Holder>> {
    let (mut messages, mut holders) = (Messages::default(), BTreeSet::new());
    let gone: HashSet<&LogName> = doomed.stored.iter().map(|log| &log.record.name).collect();
    let (going, mut staying): (Vec<_>, Vec<_>) =
        store.logs()?.into_iter().partition(|log| gone.contains(&log.name));
    going.iter().chain(&doomed.shared).try_for_each(|log| messages.add(store, log))?;

    let quoted: Vec<String> =
        doomed.keys.iter().map(|key| serde_json::Value::from(key.as_str()).to_string()).collect();
    let has_row = |bytes: &[u8]| {
        quoted.iter().any(|key| memchr::memmem::find(bytes, key.as_bytes()).is_some())
    };
    for log in staying.extract_if(.., |log| log.kind() == LogKind::Quarantine) {
        if store.read(&log.name)?.flatten().any(|chunk| chunk.data().is_some_and(has_row)) {
            holders.insert(Holder::Log(log.name));
        }
    }
    if let Some(source) = source {
        for (found, ours) in &doomed.in_source {
            messages.add(source, &found.log)?;
            holders.extend((!ours).then(|| Holder::File(found.path.clone())));
        }
        holders.extend(
            (!source.sessions(&doomed.keys, Detail::Brief)?.is_empty())
                .then(|| Holder::File(source.path().to_owned())),
        );
        holders.extend(
            source
                .index_backups()
                .iter()
                .filter(|path| any_line(path, has_row))
                .cloned()
                .map(Holder::File),
        );
        if !store.source_state()?.migrated {
            let known: HashSet<&LogName> =
                doomed.in_source.iter().map(|(found, _)| &found.log.name).collect();
            let others =
                source.source_logs()?.iter().filter(|found| !known.contains(&found.log.name));
            let paths: HashMap<_, _> =
                others.clone().map(|found| (&found.log.name, &found.path)).collect();
            let forks = forks(&messages, source, others.map(|found| &found.log))?;
            holders.extend(forks.iter().map(|log| Holder::File(paths[&log.name].clone())));
        }
    }
    let (users, trash) = (store.transcript_users()?, store.trash()?);
    for log in forks(&messages, store, staying.iter())? {
        let in_trash = trash
            .iter()
            .filter(|entry| entry.logs.iter().any(|(_, held)| held == log))
            .filter_map(|entry| Some(&entry.session.as_ref()?.key));
        let keys = users
            .get(&log.name)
            .or(users.get(&log.name.transcript()))
            .into_iter()
            .flatten()
            .chain(&log.key)
            .chain(in_trash);
        let others: Vec<_> =
            keys.filter(|key| !doomed.keys.contains(*key)).cloned().map(Holder::Session).collect();
        holders.extend(if others.is_empty() {
            vec![Holder::Log(log.name.clone())]
        } else {
            others
        });
    }
    Ok(holders)
}

/// Those of `logs` that have any of the messages.
fn forks<'l>(
    messages: &Messages,
    sessions: &dyn Sessions,
    logs: impl Iterator<Item = &'l Log> + Send,
) -> Result<Vec<&'l Log>> {
    let check = |(): &mut (), log| messages.are_in(sessions, log).map(|found| found.then_some(log));
    map_in_order(logs, 64, |_| 1, check, |found| found.filter_map(Result::transpose).collect())
}

fn any_line(path: &Path, test: impl Fn(&[u8]) -> bool) -> bool {
    platform::open_to_read(path).is_ok_and(|file| {
        BufReader::new(file).split(b'\n').map_while(Result::ok).any(|line| test(&line))
    })
}
