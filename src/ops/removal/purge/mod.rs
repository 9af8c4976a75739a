//! Erases sessions for good, and then looks for what is left of them.

mod choice;
mod holders;
mod tombstones;
mod traces;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::choice::{Choice, Erasure};
pub use self::holders::Holder;
pub(super) use self::holders::{agent_files, file_has};
use self::traces::Traces;
use super::costs::Costs;
use super::venue::{self, Folder, Presence, RowChange};
use crate::derived::{self, Ledger};
use crate::mirror::retrying;
use crate::openclaw::Source;
use crate::ops::{Owner, Scope, Target};
use crate::session::{Detail, Digest, Sessions, Severity, SourceFormat, clock};
use crate::store::{Removal, Snapshot, Store, Thoroughness, Tombstone};
use crate::{Refusal, Result};

/// What a purge erases, or would.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Purge {
    /// The keys, live or in the trash, that go with all of their history.
    pub keys: BTreeSet<String>,
    /// How many logs go, from the store and from OpenClaw's folder.
    pub log_count: u64,
    /// Their size where they are kept.
    pub log_bytes: u64,
    /// The ids of the generations that go.
    pub session_ids: BTreeSet<String>,
    /// Where some of the text can still be found afterwards.
    pub still_held_by: BTreeSet<Holder>,
}

/// What [`purge`] would do.
pub fn plan_purge(target: &Target, names: &[String]) -> Result<Purge> {
    retrying(|| run(target, names, false))
}

/// Erases sessions, live or in the trash, by key; or logs, by session id or name. Afterwards no file
/// of the store holds them, and neither do legacy files that OpenClaw is not using. Waits until
/// nobody else has the store open.
///
/// If this is cut short, `verify` says so, and any later purge finishes the work.
pub fn purge(target: &Target, names: &[String]) -> Result<Purge> {
    retrying(|| run(target, names, true)).inspect_err(|error| {
        if error.is_disk_full() {
            let message = "the purge has freed what it could, and needs room for a second copy of \
                           sessions.json or sessions.redb to finish; then run it again";
            warn(target, "purge_cut_short", message);
        }
    })
}

fn warn(target: &Target, code: &'static str, message: impl Into<String>) {
    target.findings.add(Severity::Warning, code, target.store_dir(), message.into());
}

fn run(target: &Target, names: &[String], erases: bool) -> Result<Purge> {
    let presence = venue::look_for_openclaw(target)?;
    let choice = Choice::of(target, names)?;
    let mut traces = target.read(Scope::Everything, |view| Traces::of(view, &choice))?;
    let is_idle = matches!(presence, Presence::Absent);
    let files_are_free = is_idle && venue::source_format(target)? == Some(SourceFormat::Legacy);
    if !files_are_free && target.owner()? != Owner::Store {
        take_from_openclaw(target, presence, &choice, erases)?;
    }

    let (shared, alone);
    let store: Option<&Store> = if erases {
        alone = match target.create_store().map(drop) {
            // A new store would only remember what the calls cost, which can wait.
            Err(full) if full.is_disk_full() && files_are_free => None,
            created => Some(created.and_then(|()| target.store_alone())?),
        };
        alone.as_ref()
    } else {
        shared = target.store()?;
        shared.as_deref()
    };
    let snapshot = store.map(Store::snapshot).transpose()?;
    let source = target.mirror.as_ref().map(|mirror| mirror.source()).transpose()?;
    let source = source.filter(Source::exists);
    let edits_files =
        files_are_free && source.as_ref().map(Source::is_whole).transpose()? == Some(true);
    let erasure = Erasure::of(&choice, snapshot.as_ref(), source.as_ref(), edits_files)?;

    let files = erasure.in_source.iter().filter(|_| edits_files).map(|found| &found.log);
    let stored = Vec::from_iter(erasure.stored.iter().map(|log| log.clone().into()));
    let purge = Purge {
        keys: choice.keys.clone(),
        log_count: (stored.len() + files.clone().count()) as u64,
        log_bytes: files.chain(&stored).map(|log| log.stored_bytes).sum(),
        session_ids: std::mem::take(&mut traces.session_ids),
        still_held_by: traces.holders(target, &erasure, snapshot.as_ref(), source.as_ref())?,
    };
    if !erases {
        return Ok(purge);
    }
    if snapshot.as_ref().map(Snapshot::is_erasing).transpose()? == Some(true) {
        let message = "this finishes an earlier purge, whose text can no longer be looked for; \
                       use `sessions search` to find any copies of it";
        warn(target, "purge_resumed", message);
    }
    let erased = erase(target, store.zip(snapshot), source.as_ref(), &erasure);
    if erased.is_err() {
        // Another run would not know the text any more.
        for holder in &purge.still_held_by {
            warn(target, "still_held", format!("some of the text is also in {holder}"));
        }
    }
    erased.map(|()| purge)
}

fn erase(
    target: &Target,
    store: Option<(&Store, Snapshot)>,
    source: Option<&Source>,
    erasure: &Erasure<'_>,
) -> Result<()> {
    let erase_files = || {
        let source = source.filter(|_| erasure.edits_files);
        source.map_or(Ok(()), |source| erase_files(target, source, erasure))
    };
    let ledger = ledger_after(erasure, store.as_ref().map(|(_, snapshot)| snapshot), source)?;
    let Some((store, snapshot)) = store else {
        let erased = erase_files();
        Costs(ledger).save_after_erasing(target);
        return erased;
    };

    let mut tombstones = tombstones::of(erasure, &snapshot, source)?;
    drop(snapshot);
    let save_if_room = || match ledger.save(store) {
        Err(full) if full.is_disk_full() => Ok(false),
        outcome => outcome.map(|()| true),
    };
    let is_saved = save_if_room()?;
    // Before the store, which alone can tell whose some of the files are.
    erase_files()?;
    if !is_saved && !save_if_room()? {
        empty_logs(store, erasure, &mut tombstones)?;
        ledger.save(store)?;
    }
    let logs = erasure.stored.iter().map(|log| log.id).collect();
    derived::keeping_other_words(store, &logs, || erase_in_store(store, erasure, &tombstones))
}

/// What the erased calls cost stays known, and whose they were does not.
fn ledger_after(
    erasure: &Erasure<'_>,
    store: Option<&Snapshot>,
    source: Option<&Source>,
) -> Result<Ledger> {
    let mut ledger = store.map(Ledger::of).transpose()?.unwrap_or_default();
    if let Some(store) = store {
        let logs = erasure.stored.iter().map(|log| (log.clone().into(), 0));
        ledger.read(store, logs.collect(), &|_, _| Ok(()))?;
    }
    if let Some(source) = source {
        let logs = erasure.in_source.iter().map(|found| (found.log.clone(), 0));
        ledger.read(source, logs.collect(), &|_, _| Ok(()))?;
    }
    ledger.forget_keys(|key| erasure.choice.keys.contains(key));
    Ok(ledger)
}

/// Makes room on a full disk. The sessions keep their names, by which another purge can finish.
///
/// It stores the marks of `tombstones` and leaves them their ids, since those logs are still live.
fn empty_logs(store: &Store, erasure: &Erasure<'_>, tombstones: &mut [Tombstone]) -> Result<()> {
    store.begin_erasing(&erasure.purged(), |txn| {
        for tombstone in tombstones {
            if let Tombstone::Log { history, marks, .. } = tombstone {
                let (history, marks) = (history.clone(), std::mem::take(marks));
                txn.add_tombstone(&Tombstone::Log { log: None, history, marks })?;
            }
        }
        let names = erasure.stored.iter().map(|log| &log.record.name);
        let emptied = names.map(|name| txn.rewrite_log(name, Box::new(std::iter::empty())));
        let emptied = emptied.collect::<Result<_>>()?;
        derived::forget_deleted(&store.snapshot()?, txn, &emptied)
    })?;
    store.reclaim_locked(Thoroughness::Complete, false).map(drop)
}

/// For sessions that are live in a database, or in files that OpenClaw is using.
fn take_from_openclaw(
    target: &Target,
    presence: Presence,
    choice: &Choice,
    erases: bool,
) -> Result<()> {
    let Some(source) = venue::whole_source_if_any(target)? else { return Ok(()) };
    let (live, database) =
        (source.sessions(&choice.keys, Detail::Brief)?, source.path().to_owned());
    drop(source);
    match presence {
        _ if live.is_empty() => Ok(()),
        Presence::Absent => Err(Refusal::GatewayStopped { database }.into()),
        Presence::Running(how) => Err(Refusal::OpenClawRunning { how }.into()),
        #[cfg(feature = "gateway")]
        Presence::Gateway(mut client) => {
            for key in live.keys().filter(|_| erases) {
                venue::erase_through(&mut client, target, key)?;
            }
            target.read(Scope::Everything, |_| Ok(()))
        }
    }
}

fn erase_files(target: &Target, source: &Source, erasure: &Erasure<'_>) -> Result<()> {
    let folder = Folder::new(target.options.disk.as_ref(), source);
    erasure.in_source.iter().try_for_each(|found| folder.remove(&found.path))?;
    folder.sync()?;
    let rows = source.sessions(&erasure.choice.keys, Detail::Brief)?;
    if rows.is_empty() {
        return Ok(());
    }
    let changes: HashMap<_, _> = rows.keys().map(|key| (key.as_str(), RowChange::Remove)).collect();
    folder.change_index(&changes, std::iter::empty())
}

fn erase_in_store(store: &Store, erasure: &Erasure<'_>, tombstones: &[Tombstone]) -> Result<()> {
    store.erase(&erasure.purged(), |txn| {
        tombstones.iter().try_for_each(|tombstone| txn.add_tombstone(tombstone))?;
        erasure.stored.iter().try_for_each(|log| txn.delete_log(log))?;
        let mut entries: HashSet<_> = erasure.entries.iter().map(|entry| entry.id).collect();
        for key in &erasure.choice.keys {
            entries.extend(txn.trash_session(key, &Removal::new("purge", clock::now_ms()))?);
            if let Some(seen) = txn.removed_row(key)? {
                txn.add_tombstone(&Tombstone::Row { key: Digest::of(key), seen })?;
            }
            // What another session still needs must not go on naming this one.
            for log in txn.logs_of(key)? {
                txn.relabel(&log, |record| record.key = None)?;
            }
        }
        txn.discard(&entries)?;
        derived::forget_deleted(&store.snapshot()?, txn, &HashSet::new())
    })
}
