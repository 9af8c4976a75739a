//! What a purge knows of the conversations that it erases, so as to find their copies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;

use super::StoreAndSource;
use super::quotations::{self, Mention, Names};
use crate::derived::{self, Need};
use crate::error::if_sound;
use crate::policy::mask::Texts;
use crate::session::{
    BULKY_MEMBERS, Chunk, Detail, Digest, Entry, Log, LogName, Part, Role, Session, Sessions,
    records,
};
use crate::store::Snapshot;
use crate::sync::{locked, map_in_order};
use crate::{Error, Result};

/// A shorter text is in too many files to show anything.
const MIN_TEXT_BYTES: usize = 6;
/// Long enough to be nobody else's, and short enough to seldom straddle two pages of a database.
const SAMPLE_BYTES: usize = 32;
const ITEMS_AHEAD: usize = 64;

/// Some logs, and what they are read from.
pub(super) type LogsIn<'s> = (&'s dyn Sessions, Vec<&'s Log>);

#[derive(Clone, Default)]
pub(super) struct Traces {
    /// The digests of the messages, by entry id. An id is cheap to look up, and rules out nearly
    /// all other messages.
    messages: HashMap<String, HashSet<Digest>>,
    /// When they were written. A copy of an entry keeps its time, as it does its id.
    times_ms: BTreeSet<Option<i64>>,
    /// Pieces of what was said, for files that have no records to compare.
    pub samples: BTreeSet<Vec<u8>>,
    /// The names of the files that came with the messages.
    pub attachments: BTreeSet<String>,
    pub names: Names,
}

/// What the logs that stay have of the purged conversations.
#[derive(Default)]
pub(super) struct Echoes<'l> {
    /// The logs that have one of the messages.
    pub forks: Vec<&'l Log>,
    /// The tools' results, in other logs than those, that quote one.
    pub quotations: Vec<Mention<'l>>,
}

impl Traces {
    pub fn add_log(&mut self, sessions: &dyn Sessions, log: &Log) -> Result<()> {
        self.names.add_log(log);
        each_entry(sessions, log, |entry| self.add(entry))
    }

    fn add(&mut self, entry: Entry<'_>) {
        let Some(message) = entry.message() else { return };
        let id = entry.id().unwrap_or_default().into_owned();
        self.messages.entry(id).or_default().insert(Digest::of(message.json().raw()));
        self.times_ms.insert(entry.at_ms());
        let attachments = entry.attachments();
        self.attachments
            .extend(attachments.iter().filter_map(|it| it.inbound_name()).map(String::from));
        // A tool's output is not sampled. The file that it read has the same text, but is not a
        // copy of the conversation.
        if message.role() == Role::Tool {
            return;
        }
        for part in entry.parts() {
            let Part::Text(text) = part else { continue };
            // A stretch without escapes reads the same in JSON and in plain text.
            let quoted = text.raw();
            let stretches = quoted[1..quoted.len() - 1].split(|&byte| byte == b'\\');
            let longest = stretches.max_by_key(|stretch| stretch.len()).unwrap_or_default();
            if longest.len() > SAMPLE_BYTES / 2 {
                let stretch = &longest[1..];
                let len = SAMPLE_BYTES.min(stretch.len());
                let starts = [0, (stretch.len() - len) / 2, stretch.len() - len];
                self.samples.extend(starts.map(|start| stretch[start..][..len].to_vec()));
            } else if quoted.len() >= MIN_TEXT_BYTES + 2 {
                self.samples.insert(quoted[..quoted.len().min(2 * SAMPLE_BYTES)].to_vec());
            }
        }
    }

    pub fn echoes_in<'l>(&self, (sessions, logs): LogsIn<'l>) -> Result<Echoes<'l>> {
        if self.messages.is_empty() {
            return Ok(Echoes::default());
        }
        let is_known = |entry: Entry<'_>| {
            let known = self.messages.get(&*entry.id().unwrap_or_default()).zip(entry.message());
            known.is_some_and(|(known, said)| known.contains(&Digest::of(said.json().raw())))
        };
        let finder = self.names.finder()?;
        let found = on_every_core(logs, |log| {
            let (mut is_fork, mut mentions, mut record) = (false, Vec::new(), 0);
            each_entry(sessions, log, |entry| {
                record += 1;
                is_fork = is_fork || is_known(entry);
                mentions.extend(finder.mention_in(log, record, entry));
            })?;
            Ok(if is_fork { (Some(log), Vec::new()) } else { (None, mentions) })
        })?;
        let forks = found.iter().filter_map(|(fork, _)| *fork).collect();
        let mentions = found.into_iter().flat_map(|(_, mentions)| mentions).collect();
        Ok(Echoes { forks, quotations: quotations::among(mentions, &self.samples)? })
    }

    /// The only logs that can have echoes, going by the times and the words in the index. `None` if
    /// any log can.
    pub fn logs_worth_reading(&self, store: &Snapshot) -> Result<Option<HashSet<LogName>>> {
        if self.times_ms.contains(&None) {
            return Ok(None);
        }
        let Some(mut passages) = if_sound(derived::candidates(store, &Need::NOTHING))? else {
            return Ok(None);
        };
        passages.retain(|passage| {
            passage.times_ms.is_some_and(|(first_ms, last_ms)| {
                self.times_ms.range(Some(first_ms)..).next().is_some_and(|at| *at <= Some(last_ms))
            })
        });
        let Some(naming) = if_sound(derived::candidates(store, &self.names.need()))? else {
            return Ok(None);
        };
        let logs = BTreeSet::from_iter(passages.iter().chain(&naming).map(|passage| passage.log));
        let names = logs.into_iter().filter_map(|id| store.log_by_id(id).transpose());
        names.map(|log| Ok(log?.record.name)).collect::<Result<_>>().map(Some)
    }
}

/// Those of `texts` that none of the logs has. It stops reading once all have been found.
pub(super) fn absent_from<T: AsRef<[u8]> + Ord + Sync>(
    (sessions, logs): LogsIn<'_>,
    texts: BTreeSet<T>,
) -> Result<BTreeSet<T>> {
    let wanted = Texts::literal(&texts)?;
    let found = Mutex::new(HashSet::new());
    on_every_core(logs, |log| {
        if locked(&found).len() == texts.len() {
            return Ok(());
        }
        each_readable(sessions, log, |(Chunk::Data(bytes) | Chunk::Quarantine { bytes, .. })| {
            let hits = wanted.find(&bytes);
            locked(&found).extend(hits.iter().map(|hit| hit.text));
        })
        .map(drop)
    })?;
    Ok(without(texts, &locked(&found)))
}

/// Those of `texts` that are not in the prompts that OpenClaw keeps in each row, such as its list
/// of skills. A damaged row only leaves more of the texts.
pub(super) fn absent_from_prompts<T: AsRef<[u8]> + Ord>(
    places: &StoreAndSource,
    texts: BTreeSet<T>,
) -> Result<BTreeSet<T>> {
    if texts.is_empty() {
        return Ok(texts);
    }
    let wanted = Texts::literal(&texts)?;
    let mut found = HashSet::new();
    let mut search = |session: Session| {
        for prompt in BULKY_MEMBERS.iter().filter_map(|name| session.row.get(name)) {
            found.extend(wanted.find(prompt.raw()).iter().map(|hit| hit.text));
        }
        Ok(())
    };
    if let Some(source) = &places.source {
        if_sound(source.scan(Detail::Whole, &mut search))?;
    }
    if let Some(store) = &places.store {
        if_sound(store.scan(Detail::Whole, &mut search))?;
        for entry in store.trash()? {
            if let Some(Some(session)) = if_sound(store.trashed_session(entry.id))? {
                search(session)?;
            }
        }
    }
    Ok(without(texts, &found))
}

/// `texts`, less those at the places that are `found`.
fn without<T: Ord>(texts: BTreeSet<T>, found: &HashSet<usize>) -> BTreeSet<T> {
    let absent = texts.into_iter().enumerate().filter(|(place, _)| !found.contains(place));
    absent.map(|(_, text)| text).collect()
}

/// Visits the parts of a log that can be read, so that damage cannot prevent erasing. Returns
/// whether the whole log was read.
pub(super) fn each_readable(
    sessions: &dyn Sessions,
    log: &Log,
    mut visit: impl FnMut(Chunk),
) -> Result<bool> {
    let mut is_whole = true;
    let chunks =
        sessions.read(&log.name).unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
    for chunk in chunks {
        match chunk {
            Err(Error::Damaged { .. } | Error::Unreadable { .. }) => is_whole = false,
            chunk => visit(chunk?),
        }
    }
    Ok(is_whole)
}

fn each_entry(sessions: &dyn Sessions, log: &Log, mut visit: impl FnMut(Entry<'_>)) -> Result<()> {
    if !log.kind().is_conversation() {
        return Ok(());
    }
    each_readable(sessions, log, |chunk| {
        records(chunk.data().unwrap_or_default()).map(Entry::of).for_each(&mut visit);
    })
    .map(drop)
}

pub(super) fn on_every_core<T: Send, U: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    map_in_order(
        items.into_iter(),
        ITEMS_AHEAD,
        |_| 1,
        |(): &mut (), item| work(item),
        |each| each.collect(),
    )
}
