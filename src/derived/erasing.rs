//! Takes the words of erased logs out of the index.
//!
//! An erasure drops every run that lists one of them, which needs no room on the disk. What those
//! runs had of other logs is put back afterwards, so that no search has to read all of that again.

use std::collections::{HashMap, HashSet};

use super::builder::{attach, write_subset};
use super::index::{Passage, runs};
use crate::Result;
use crate::error::if_sound;
use crate::store::{LogId, Snapshot, Store, Transaction, is_unwritable};

/// Bounds the memory of an erasure. If it drops more, the next search indexes those lines again.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Removes the runs that list words of a log that `txn` has deleted or `rewritten`.
pub(crate) fn forget_deleted(
    snapshot: &Snapshot,
    txn: &mut Transaction<'_>,
    rewritten: &HashSet<LogId>,
) -> Result<()> {
    for run in runs(snapshot)? {
        for passages in run.head().passages.chunk_by(|a, b| a.log == b.log) {
            if rewritten.contains(&passages[0].log) || txn.log_by_id(passages[0].log)?.is_none() {
                run.remove(snapshot, txn)?;
                break;
            }
        }
    }
    Ok(())
}

/// Runs `erase`, and then puts back what the index had of logs other than `erased`.
///
/// `erase` has to call [`forget_deleted`] itself, and the store must have been opened alone.
pub(crate) fn keeping_other_words(
    store: &Store,
    erased: &HashSet<LogId>,
    erase: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let remainder = if_sound(Remainder::of(&store.snapshot()?, erased))?.flatten();
    erase()?;
    match remainder.map_or(Ok(()), |remainder| remainder.put_back(store)) {
        Err(error) if is_unwritable(&error) => Ok(()),
        outcome => outcome,
    }
}

/// The runs that an erasure is going to drop, without what it erases.
#[derive(Default)]
struct Remainder {
    parts: Vec<(u64, Vec<u8>)>,
    /// Each log that they list, with its first unread line.
    first_unread: HashMap<LogId, u64>,
    /// The numbers of the other runs.
    untouched: Vec<u64>,
}

impl Remainder {
    fn of(snapshot: &Snapshot, erased: &HashSet<LogId>) -> Result<Option<Self>> {
        let runs = runs(snapshot)?;
        if runs.is_empty() {
            return Ok(None);
        }
        let logs = snapshot.stored_logs()?.into_iter().map(|log| (log.id, log.record.lines));
        let unread = snapshot.unread()?.into_iter().map(|(log, first)| (log.id, first));
        // Of each log that stays.
        let first_unread: HashMap<_, _> =
            logs.chain(unread).filter(|(id, _)| !erased.contains(id)).collect();
        let stays = |passage: &Passage| first_unread.contains_key(&passage.log);

        let mut remainder = Self::default();
        for run in runs {
            let passages = &run.head().passages;
            if passages.iter().all(stays) {
                remainder.untouched.push(run.number());
                continue;
            }
            let held_bytes: usize = remainder.parts.iter().map(|(_, part)| part.len()).sum();
            if held_bytes > MAX_HELD_BYTES || run.is_of_other_rules() {
                return Ok(None);
            }
            write_subset(&run, snapshot, stays, &mut |number, part| {
                remainder.parts.push((number, part));
                Ok(())
            })?;
            let listed =
                passages.iter().filter_map(|passage| first_unread.get_key_value(&passage.log));
            remainder.first_unread.extend(listed);
        }
        Ok(Some(remainder).filter(|remainder| !remainder.parts.is_empty()))
    }

    /// Does nothing if the erasure has taken more, or less, than was foreseen.
    fn put_back(self, store: &Store) -> Result<()> {
        let snapshot = store.snapshot()?;
        let left: HashSet<_> = snapshot.stored_logs()?.iter().map(|log| log.id).collect();
        if !runs(&snapshot)?.iter().map(|run| run.number()).eq(self.untouched)
            || !self.first_unread.keys().all(|log| left.contains(log))
        {
            return Ok(());
        }
        drop(snapshot);
        let mut attaching = store.attaching()?;
        self.parts
            .into_iter()
            .try_for_each(|(number, part)| attach(&mut attaching, number, part))?;
        attaching.commit(|txn| {
            self.first_unread.into_iter().try_for_each(|(log, line)| txn.mark_read(log, line))
        })
    }
}
