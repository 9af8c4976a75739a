//! Finds where something of what was erased can still be read.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::file_search::{Packing, texts_in};
use super::sightings::CleanLogs;
use super::steps::Steps;
use super::traces::{Echoes, absent_from, absent_from_prompts, each_readable, on_every_core};
use super::venue::{Database, Left};
use super::{Erasure, StoreAndSource};
use crate::Result;
use crate::error::if_sound;
use crate::mirror::retrying;
use crate::openclaw::{Location, wal_of};
use crate::ops::Target;
use crate::ops::removal::renamed;
use crate::policy::mask::Texts;
use crate::session::{Chunk, Detail, Digest, Log, LogKind, LogName, Sessions};
use crate::store::Snapshot;

/// A place that still has some of what was erased.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Holder {
    /// OpenClaw's database, with the obstacle that kept it from being written. If there is no
    /// obstacle, its sessions were erased and the text is elsewhere in it, such as among the
    /// credentials.
    Database(PathBuf, Option<Obstacle>),
    /// Any other file of the agent's, of its memory, or of its CLI backend.
    File(PathBuf),
    /// The store, or one of its files.
    Store(PathBuf),
    /// A fork, another key for the same transcript, or a session that has the text in its key, its
    /// ids or the address of its chat.
    Session(String),
    /// An earlier generation, or a log that no session has.
    Log(LogName),
    /// A tool's result in another conversation, from which the agent had looked the chat up.
    Quotation {
        /// That conversation's chat, if it is known.
        key: Option<String>,
        /// The latest of its generations that has the result.
        log: LogName,
        /// The result's number in the log, counted from 1.
        record: usize,
    },
    /// A log that is damaged, and so could not be masked.
    DamagedLog(LogName),
}

/// Why OpenClaw's database is left as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Obstacle {
    /// No `node` program with a recent SQLite was found.
    NoNode,
    /// Erasing from this version of its schema has not been tested.
    UntestedSchema(u32),
    /// It is damaged.
    Damaged,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode => f.write_str("no Node with SQLite was found to write it"),
            Self::UntestedSchema(schema) => {
                write!(f, "this clawstore has not been tested on its schema {schema}")
            }
            Self::Damaged => f.write_str("it is damaged"),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(path, _) | Self::File(path) | Self::Store(path) => path.display().fmt(f),
            Self::Session(key) => key.fmt(f),
            Self::Log(name) | Self::Quotation { log: name, .. } | Self::DamagedLog(name) => {
                name.fmt(f)
            }
        }
    }
}

/// The holders that erasing is not going to change, so that the preview can name them.
pub(super) fn before_erasing(
    target: &Target,
    plan: &Erasure,
    places: &StoreAndSource,
    steps: &Steps,
) -> Result<BTreeSet<Holder>> {
    let mut holders = other_sessions(plan, places, steps)?;
    holders
        .extend(restored_under_other_keys(plan, places, steps)?.into_iter().map(Holder::Session));
    for (name, tally) in &plan.sightings.by_session {
        if !tally.spared.is_empty() {
            let orphan = LogName::parse(name).filter(|log| plan.sightings.orphans.contains(log));
            holders.insert(orphan.map_or(Holder::Session(name.clone()), Holder::Log));
        }
    }
    if let Some(source) = &places.source
        && (plan.record_count > 0 || steps.in_source.erased.iter().any(|found| found.in_database))
        && let Some(obstacle) = Database::of(target, Some(source)).obstacle()
    {
        holders.insert(Holder::Database(source.path().to_owned(), Some(obstacle)));
    }
    Ok(holders)
}

/// The sessions and logs that stay, and have some of the purged messages or rows.
fn other_sessions(
    plan: &Erasure,
    places: &StoreAndSource,
    steps: &Steps,
) -> Result<BTreeSet<Holder>> {
    let mut holders = BTreeSet::new();
    if plan.is_scrub() {
        return Ok(holders);
    }
    let row_marks = Texts::literal(&row_marks(plan))?;
    let worth_reading = match &places.store {
        Some(store) if places.is_migrated()? => plan.traces.logs_worth_reading(store)?,
        _ => None,
    };
    for (sessions, mut logs) in places.staying(steps)? {
        // The salvaged bytes of a damaged index can contain the purged rows.
        for log in logs.iter().filter(|log| log.kind() == LogKind::Quarantine) {
            each_readable(
                sessions,
                log,
                |(Chunk::Data(bytes) | Chunk::Quarantine { bytes, .. })| {
                    if !row_marks.find(&bytes).is_empty() {
                        holders.insert(Holder::Log(log.name.clone()));
                    }
                },
            )?;
        }
        logs.retain(|log| worth_reading.as_ref().is_none_or(|names| names.contains(&log.name)));
        let Echoes { forks, quotations } = plan.traces.echoes_in((sessions, logs))?;
        holders.extend(quotations.iter().map(|it| Holder::Quotation {
            key: it.log.key.clone(),
            log: it.log.name.clone(),
            record: it.record,
        }));
        for log in forks {
            let mut owners = BTreeSet::from_iter(log.key.clone());
            if let Some(store) = &places.store {
                owners.extend(sessions_that_keep(store, log)?);
            }
            owners.retain(|key| !plan.keys.contains(key) && !plan.emptied_keys.contains(key));
            if owners.is_empty() {
                holders.insert(Holder::Log(log.name.clone()));
            }
            holders.extend(owners.into_iter().map(Holder::Session));
        }
    }
    Ok(holders)
}

/// The keys under which a conversation of a purged chat was restored, and that still have one.
fn restored_under_other_keys(
    plan: &Erasure,
    places: &StoreAndSource,
    steps: &Steps,
) -> Result<BTreeSet<String>> {
    let Some(store) = &places.store else { return Ok(BTreeSet::new()) };
    let heirs = if_sound(renamed::heirs_of(store, &plan.keys))?.unwrap_or_default();
    if heirs.is_empty() {
        return Ok(BTreeSet::new());
    }
    let logs = places.staying(steps)?.into_iter().flat_map(|(_, logs)| logs);
    let keys = logs.filter_map(|log| log.key.as_ref());
    Ok(keys.filter(|key| heirs.contains(&Digest::of(key))).cloned().collect())
}

fn sessions_that_keep(store: &Snapshot, log: &Log) -> Result<Vec<String>> {
    let mut users = store.transcript_users()?;
    let mut keys = users
        .remove(&log.name)
        .or_else(|| users.remove(&log.name.transcript()))
        .unwrap_or_default();
    for entry in store.trash()? {
        if entry.logs.iter().any(|(_, held)| held == log) {
            keys.extend(entry.session.map(|session| session.key));
        }
    }
    Ok(keys)
}

/// How the row of each purged key starts in an index.
fn row_marks(plan: &Erasure) -> BTreeSet<Vec<u8>> {
    plan.keys.iter().map(|key| format!("{}:", serde_json::json!(key)).into_bytes()).collect()
}

/// Works out the steps again after erasing. Whatever they would still erase or mask is reported as
/// a holder.
pub(super) fn steps_still_to_do(
    target: &Target,
    plan: &Erasure,
    places: &StoreAndSource,
    clean: &mut CleanLogs,
    obstacle: Option<Obstacle>,
) -> Result<BTreeSet<Holder>> {
    let mut steps = places.steps(&plan.choice)?;
    steps.add_masking(&plan.mask, places, clean)?;
    let has_rows = |sessions: &dyn Sessions| -> Result<bool> {
        Ok(!plan.keys.is_empty() && !sessions.sessions(&plan.keys, Detail::Brief)?.is_empty()
            || !steps.edited_sessions(plan, sessions)?.is_empty())
    };
    let mut holders = BTreeSet::new();
    if let Some(source) = &places.source {
        let database = || Holder::Database(source.path().to_owned(), obstacle);
        let logs = &steps.in_source;
        for found in logs.erased.iter().chain(&logs.masked).chain(&logs.damaged) {
            holders.insert(if found.in_database {
                database()
            } else {
                Holder::File(found.path.clone())
            });
        }
        if has_rows(source)? {
            let index =
                Holder::File(target.location().map_or(source.path(), Location::index).to_owned());
            holders.insert(if source.has_only_database() || obstacle.is_some() {
                database()
            } else {
                index
            });
        }
    }
    if let Some(store) = &places.store {
        let logs = &steps.in_store;
        // A store that follows OpenClaw copies back whatever OpenClaw has kept, so it is named only
        // if OpenClaw's data is clean.
        if holders.is_empty()
            && (!logs.erased.is_empty() || !logs.masked.is_empty() || has_rows(store)?)
        {
            holders.insert(Holder::Store(target.store_dir().to_owned()));
        }
        holders.extend(logs.damaged.iter().map(|(_, log)| Holder::DamagedLog(log.name.clone())));
    }
    Ok(holders)
}

/// Adds to what is `left` the files in which the bytes of the text can be found.
pub(super) fn after_erasing(
    target: &Target,
    plan: &Erasure,
    left: Left,
) -> Result<BTreeSet<Holder>> {
    let Left { mut holders, obstacle } = left;
    let install = target.mirror.as_ref().and_then(|mirror| mirror.install.as_ref());
    let histories = install.map(|install| install.cli_history_files(&plan.cli_session_ids));
    let mut others =
        install.map(|install| install.memory_files(target.agent_id())).unwrap_or_default();
    if plan.is_scrub() {
        others.extend(histories.unwrap_or_default());
    } else {
        holders.extend(histories.into_iter().flatten().map(Holder::File));
    }
    holders.extend(retrying(|| files_with_text(target, plan, &others, obstacle))?);

    let waits_for_node =
        |holder: &Holder| matches!(holder, Holder::Database(_, Some(Obstacle::NoNode)));
    if let Some(store) = target.store()?.filter(|_| holders.iter().any(waits_for_node)) {
        // Note that work remains, because the next run may find nothing left to name.
        store.transact(|txn| txn.note_unfinished_erasure())?;
    }
    Ok(holders)
}

fn files_with_text(
    target: &Target,
    plan: &Erasure,
    others: &[PathBuf],
    obstacle: Option<Obstacle>,
) -> Result<BTreeSet<Holder>> {
    let row_marks = row_marks(plan);
    let sought: BTreeSet<Vec<u8>> = if plan.is_scrub() {
        plan.texts.iter().map(|text| text.clone().into_bytes()).collect()
    } else {
        &plan.traces.samples | &row_marks
    };
    let texts = if plan.is_scrub() { plan.mask.texts.clone() } else { Texts::literal(&sought)? };
    if texts.is_empty() {
        return Ok(BTreeSet::new());
    }
    let sought = Vec::from_iter(&sought);
    let places = StoreAndSource::of(target)?;
    let steps = places.steps(&plan.choice)?;
    let mut files = suspect_files(target, &places, &steps, obstacle)?;
    files.extend(others.iter().map(|path| (path.clone(), Holder::File(path.clone()))));
    let found = on_every_core(files, |(path, holder)| {
        let packing = match holder {
            Holder::Store(_) => Packing::Blocks,
            _ if path.extension().is_some_and(|extension| extension == "zst") => Packing::Whole,
            _ => Packing::Plain,
        };
        Ok((texts_in(&path, packing, &texts)?, holder))
    })?;

    let mut telling =
        BTreeSet::from_iter(found.iter().flat_map(|(texts, _)| texts).map(|&text| sought[text]));
    if !plan.is_scrub() {
        // A sample shows nothing about this conversation if another has it too, or if the model
        // only quoted its prompt.
        for logs in places.staying(&steps)? {
            telling = absent_from(logs, telling)?;
        }
        telling = absent_from_prompts(&places, telling)?;
    }
    let spared = plan.sightings.total().spared;
    let holds = |(texts, holder): &(BTreeSet<usize>, Holder)| {
        // A session that needs the text has been reported already, so the store or the database
        // with its row is not reported for that text too.
        let keeps_rows = !matches!(holder, Holder::File(_));
        texts
            .iter()
            .any(|text| telling.contains(sought[*text]) && !(keeps_rows && spared.contains(text)))
    };
    Ok(found.into_iter().filter(holds).map(|(_, holder)| holder).collect())
}

/// The agent's files, except those that are known to hold only logs and rows that stay.
fn suspect_files(
    target: &Target,
    places: &StoreAndSource,
    steps: &Steps,
    obstacle: Option<Obstacle>,
) -> Result<Vec<(PathBuf, Holder)>> {
    let mut files = Vec::new();
    if let Some(store) = &places.store {
        let settled = store.segments_without_dead_bytes()?;
        // Only these folders are searched, since a backup has other agents' stores below its own.
        let own = ["", "segments", "damaged"].map(|folder| target.store_dir().join(folder));
        let all = own.iter().flat_map(|dir| files_in(dir, 1, None));
        files.extend(
            all.filter(|path| !settled.contains(path))
                .map(|path| (path.clone(), Holder::Store(path))),
        );
    }
    let Some(location) = target.location() else { return Ok(files) };
    let staying = steps.in_source.staying.iter().filter(|found| found.log.kind().is_conversation());
    let mut settled: HashSet<PathBuf> = staying.map(|found| found.path.clone()).collect();
    settled.insert(location.index().to_owned());
    let database = location.database()?;
    if let Some(database) = &database {
        for path in [database.clone(), wal_of(database)] {
            settled.insert(path.clone());
            files.push((path, Holder::Database(database.clone(), obstacle)));
        }
    }
    // A folder of the user's own choosing can have anything below it.
    let all = match location.agent_dir() {
        Some(dir) => files_in(dir, usize::MAX, Some(target.store_dir())),
        None => files_in(&location.folder(), 1, None),
    };
    for path in all.into_iter().filter(|path| !settled.contains(path)) {
        let is_archive =
            path.starts_with(location.folder()) && path.extension().is_some_and(|end| end == "zst");
        let holder = match &database {
            Some(database) if is_archive && obstacle.is_some() => {
                Holder::Database(database.clone(), obstacle)
            }
            _ => Holder::File(path.clone()),
        };
        files.push((path, holder));
    }
    Ok(files)
}

/// The regular files down to `depth`, outside the folder `skipped`. A folder that cannot be listed
/// is returned too, so that the attempt to read it reports the failure.
fn files_in(dir: &Path, depth: usize, skipped: Option<&Path>) -> Vec<PathBuf> {
    let entries = WalkDir::new(dir).max_depth(depth).into_iter();
    let entries = entries.filter_entry(|entry| Some(entry.path()) != skipped);
    let file = |entry: Result<walkdir::DirEntry, walkdir::Error>| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| entry.into_path()),
        Err(error) => error.path().map(Path::to_owned),
    };
    entries.filter_map(file).collect()
}
