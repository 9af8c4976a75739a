//! What a purge looks for afterwards: the messages that it erases, and samples of their text.

use std::collections::{BTreeSet, HashMap, HashSet};

use aho_corasick::AhoCorasick;

use super::Choice;
use crate::derived::{self, Need};
use crate::ops::View;
use crate::session::{Chunk, Digest, Entry, Log, LogName, Part, Sessions, records};
use crate::store::Snapshot;
use crate::sync::map_in_order;
use crate::{Error, Input, Result};

/// A shorter text is in too many files to show anything.
const MIN_TEXT_BYTES: usize = 6;
/// Long enough to be nobody else's, and short enough to seldom straddle two pages of a database.
const SAMPLE_BYTES: usize = 32;
pub(super) const LOGS_AHEAD: usize = 64;

#[derive(Default)]
pub(super) struct Traces {
    pub session_ids: BTreeSet<String>,
    /// By entry id, which is cheap to look up and rules out nearly all other messages.
    messages: HashMap<String, HashSet<Digest>>,
    /// When they were written. A copy of an entry keeps its time, as it does its id.
    times_ms: BTreeSet<Option<i64>>,
    /// Pieces of what was said, for files that have no records to compare.
    pub samples: BTreeSet<Vec<u8>>,
}

/// The readable parts of a log.
pub(super) fn readable(
    sessions: &dyn Sessions,
    log: &Log,
    mut visit: impl FnMut(&[u8], bool),
) -> Result<()> {
    for chunk in sessions.read(&log.name)? {
        match chunk {
            Ok(Chunk::Data(data)) => visit(&data, log.kind().is_conversation()),
            Ok(Chunk::Quarantine { bytes, .. }) => visit(&bytes, false),
            Err(Error::Damaged { .. } | Error::Unreadable { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Traces {
    pub fn of(view: &View, choice: &Choice) -> Result<Self> {
        let (mut traces, trash) = (Self::default(), view.trash()?);
        let taken = trash.iter().filter(|entry| choice.takes_entry(entry));
        let held: HashSet<_> =
            taken.flat_map(|entry| &entry.logs).map(|(_, log)| &log.name).collect();
        let mut logs = view.logs()?;
        logs.retain(|log| {
            log.kind().is_conversation() && (choice.covers(log) || held.contains(&log.name))
        });
        for log in &logs {
            traces.session_ids.insert(log.generation_id().to_owned());
            readable(&**view, log, |data, has_records| {
                records(data)
                    .take_while(|_| has_records)
                    .for_each(|record| traces.add(Entry::of(record)));
            })?;
        }
        Ok(traces)
    }

    fn add(&mut self, entry: Entry<'_>) {
        let Some(message) = entry.message() else { return };
        let id = entry.id().unwrap_or_default().into_owned();
        self.messages.entry(id).or_default().insert(Digest::of(message.json().raw()));
        self.times_ms.insert(entry.at_ms());
        for part in entry.parts() {
            let Part::Text(text) = part else { continue };
            // A stretch without escapes reads the same in JSON and in plain text.
            let quoted = text.raw();
            let stretches = quoted[1..quoted.len() - 1].split(|&byte| byte == b'\\');
            let longest = stretches.max_by_key(|stretch| stretch.len()).unwrap_or_default();
            if longest.len() > SAMPLE_BYTES / 2 {
                let (stretch, len) = (&longest[1..], SAMPLE_BYTES.min(longest.len() - 1));
                let starts = [0, (stretch.len() - len) / 2, stretch.len() - len];
                self.samples.extend(starts.map(|start| stretch[start..][..len].to_vec()));
            } else if quoted.len() >= MIN_TEXT_BYTES + 2 {
                self.samples.insert(quoted[..quoted.len().min(2 * SAMPLE_BYTES)].to_vec());
            }
        }
    }

    pub fn has_message_in(&self, sessions: &dyn Sessions, log: &Log) -> Result<bool> {
        let is_known = |entry: Entry<'_>| {
            let texts = self.messages.get(&*entry.id().unwrap_or_default());
            texts
                .zip(entry.message())
                .is_some_and(|(texts, said)| texts.contains(&Digest::of(said.json().raw())))
        };
        let mut has_message = false;
        readable(sessions, log, |data, has_records| {
            has_message =
                has_message || (has_records && records(data).map(Entry::of).any(is_known));
        })?;
        Ok(has_message)
    }

    /// Those of `logs` that have one of the messages.
    pub fn forks_among<'l>(
        &self,
        sessions: &dyn Sessions,
        logs: &[&'l Log],
    ) -> Result<Vec<&'l Log>> {
        let check =
            |(): &mut (), log: &&'l Log| Ok(self.has_message_in(sessions, log)?.then_some(*log));
        map_in_order(
            logs.iter(),
            LOGS_AHEAD,
            |_| 1,
            check,
            |each| each.filter_map(Result::transpose).collect(),
        )
    }

    /// The only logs that can be forks, going by the times in the index. `None` for all.
    pub fn logs_of_the_same_times(&self, store: &Snapshot) -> Result<Option<HashSet<LogName>>> {
        if self.times_ms.contains(&None) {
            return Ok(None);
        }
        let mut passages = derived::candidates(store, &Need::NOTHING)?;
        passages.retain(|passage| {
            passage.times_ms.is_some_and(|(first_ms, last_ms)| {
                self.times_ms.range(Some(first_ms)..).next().is_some_and(|at| *at <= Some(last_ms))
            })
        });
        let logs = BTreeSet::from_iter(passages.iter().map(|passage| passage.log));
        let names = logs.into_iter().filter_map(|id| store.log_by_id(id).transpose());
        names.map(|log| Ok(log?.record.name)).collect::<Result<_>>().map(Some)
    }
}

/// Those of `samples` that none of `logs` has.
pub(super) fn not_in<'s>(
    sessions: &dyn Sessions,
    logs: &[&Log],
    samples: Vec<&'s Vec<u8>>,
) -> Result<Vec<&'s Vec<u8>>> {
    if samples.is_empty() {
        return Ok(samples);
    }
    let wanted = searcher(samples.iter().copied())?;
    let check = |(): &mut (), log: &&Log| -> Result<HashSet<usize>> {
        let mut found = HashSet::new();
        readable(sessions, log, |data, _| {
            found.extend(wanted.find_overlapping_iter(data).map(|at| at.pattern().as_usize()))
        })?;
        Ok(found)
    };
    let found: HashSet<usize> = map_in_order(
        logs.iter(),
        LOGS_AHEAD,
        |_| 1,
        check,
        |each| {
            let mut all = HashSet::new();
            for found in each {
                all.extend(found?);
                if all.len() == samples.len() {
                    break;
                }
            }
            Ok::<_, Error>(all)
        },
    )?;
    let places = (0..samples.len()).filter(|place| !found.contains(place));
    Ok(places.map(|place| samples[place]).collect())
}

pub(super) fn searcher<'s>(samples: impl IntoIterator<Item = &'s Vec<u8>>) -> Result<AhoCorasick> {
    AhoCorasick::new(samples).map_err(|cause| Error::invalid(Input::Argument, cause.to_string()))
}
