//! Changes in OpenClaw's legacy files. The steps of each are ordered so that a crash loses nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::iter;

use super::arrival::{free_session_id, mark_archived, mark_unarchived, session_of};
use super::survey::{Leaving, Survey};
use super::{Arrival, Edit, Folder, Place, RowChange, Venue, locked_store, store, whole_source};
use crate::mirror::{self, Mirror};
use crate::openclaw::Source;
use crate::ops::Target;
use crate::ops::removal::stock::left_in_folder;
use crate::ops::removal::{Cleanup, Kept};
use crate::policy::{Fate, Item, Retention, Step};
use crate::session::{ArchiveReason, Chunk, Detail, Log, LogName, Session, Sessions, Severity};
use crate::store::{Maintained, Removal, Snapshot};
use crate::{Error, Missing, Refusal, Result};

pub(super) struct InFiles<'t> {
    pub target: &'t Target,
    pub mirror: &'t Mirror,
    pub has_made_room: bool,
}

impl InFiles<'_> {
    fn begin(&self) -> Result<(Maintained, Source)> {
        // Check the index before a store is created, so that a refusal leaves nothing behind.
        drop(whole_source(self.target, self.mirror)?);
        let locked = locked_store(self.target, false)?;
        Ok((locked, whole_source(self.target, self.mirror)?))
    }

    fn folder<'s>(&'s self, source: &'s Source) -> Folder<'s> {
        Folder::new(self.target.options.disk.as_ref(), source)
    }
}

impl Venue for InFiles<'_> {
    fn place(&self) -> Place {
        Place::Files
    }

    /// Deletes the files that are to be erased. The rows stay for now, since a new index takes
    /// room.
    fn make_room(&mut self, steps: &[Step], retention: &Retention) -> Result<()> {
        let source = whole_source(self.target, self.mirror)?;
        let steps =
            steps.iter().filter(|step| step.fate == Fate::Erase && !store::is_for_the_store(step));
        let survey = Survey::of(&source, steps.collect(), retention, false)?;
        self.has_made_room = true;
        let alone = survey.erased_alone.iter().filter_map(|step| survey.file_of(step));
        let of_sessions = survey.leaving.iter().map(|leaving| leaving.file.path.as_path());
        let folder = self.folder(&source);
        alone.chain(of_sessions).try_for_each(|path| folder.remove(path))?;
        folder.sync()
    }

    /// Copies go into the store, then the index is replaced, and then the files that it no longer
    /// names go.
    fn remove(&mut self, steps: &[Step], run: &Removal, done: &mut Cleanup) -> Result<()> {
        let (store, source) = self.begin()?;
        let (ours, theirs): (Vec<_>, Vec<_>) =
            steps.iter().partition(|step| store::is_for_the_store(step));
        let survey = Survey::of(&source, theirs, &done.rules.retention, self.has_made_room)?;
        let Survey { rows, sessions, erased_alone, trashed_alone, leaving, .. } = &survey;
        done.kept.extend(survey.changed_keys.iter().map(|key| (key.clone(), Kept::Changed)));
        let folder = self.folder(&source);
        let remove_files = |steps: &[&Step]| {
            steps
                .iter()
                .filter_map(|step| survey.file_of(step))
                .try_for_each(|path| folder.remove(path))
        };

        // What needs no copy goes first, which on a full disk makes room for the rest.
        remove_files(erased_alone)?;
        let emptied: HashSet<u64> =
            HashSet::from_iter(ours.iter().filter_map(|step| match step.item {
                Item::TrashEntry { id, .. } => Some(id),
                _ => None,
            }));
        for entry in store.snapshot()?.trash()?.iter().filter(|entry| emptied.contains(&entry.id.0))
        {
            let mut unused = left_in_folder(entry).filter(|name| !rows.users.contains_key(*name));
            unused.try_for_each(|name| folder.remove(&folder.path(name)))?;
        }
        folder.sync()?;
        store::trash_copies(&store, erased_alone, run, false)?;
        done.removed.extend(erased_alone.iter().copied().cloned());
        store::remove(&store, &ours, run, done)?;

        let trashed = sessions.iter().filter(|step| step.fate == Fate::Trash);
        let keys = trashed.filter_map(|step| step.key().map(str::to_owned)).collect();
        let of_trashed = leaving.iter().filter(|leaving| leaving.fate == Fate::Trash);
        let mut logs = HashSet::from_iter(of_trashed.map(|leaving| leaving.file.log.name.clone()));
        for step in trashed_alone {
            if let Item::Log(log) = &step.item {
                logs.insert(log.name.clone());
            }
        }
        self.mirror.keep_copies(&store, &source, &keys, &logs)?;
        store::trash_copies(&store, trashed_alone, run, false)?;
        done.removed.extend(trashed_alone.iter().copied().cloned());

        if !sessions.is_empty() {
            store::note_pending(&store, sessions, run)?;
            folder.change_index(&index_changes(&source, sessions, run)?, iter::empty())?;
            done.removed.extend(sessions.iter().copied().cloned());
            store::trash_copies(&store, sessions, run, false)?;
        }

        let tidy = || {
            remove_files(trashed_alone)?;
            for Leaving { file, fate, is_current_transcript } in leaving {
                if *fate == Fate::Trash && *is_current_transcript && !file.is_compressed() {
                    let name = &file.log.name;
                    let archive = folder.free_archive_name(name, ArchiveReason::Deleted, run.at_ms);
                    folder.rename(&file.path, &archive)?;
                } else {
                    folder.remove(&file.path)?;
                }
            }
            folder.sync()
        };
        if let Err(error) = tidy() {
            let message = format!(
                "{}; the sessions are in the trash, and a later cleanup takes the files that are left",
                error.with_causes()
            );
            self.target.findings.add(Severity::Warning, "files_left", &source.folder(), message);
        }
        Ok(())
    }

    /// Writes the logs, then the rows, and only then removes the entries from the trash.
    fn put_back(&mut self, arrivals: &[Arrival], now_ms: i64) -> Result<()> {
        let locked = locked_store(self.target, false)?;
        let source = if self.mirror.is_gone(&mirror::Relation::of(&locked.snapshot()?)?)? {
            self.mirror.source()?
        } else {
            whole_source(self.target, self.mirror)?
        };
        let folder = self.folder(&source);
        crate::store::create_dirs(self.target.options.disk.as_ref(), &source.folder())?;
        let store = locked.snapshot()?;
        let keys = arrivals.iter().filter_map(|arrival| arrival.key.clone()).collect();
        let live = source.sessions(&keys, Detail::Brief)?;
        let mut placing = Placing {
            store: &store,
            source: &source,
            folder: &folder,
            placed: HashMap::new(),
            written: Vec::new(),
        };

        let mut rows = Vec::new();
        for arrival in arrivals {
            let holder = arrival.key().and_then(|key| live.get(key));
            if let Some(holder) = holder.filter(|holder| !arrival.is_session(holder)) {
                return Err(Refusal::KeyInUse { key: holder.key.clone() }.into());
            }
            let mut new_row = None;
            if let Some((log, key)) = arrival.generation().zip(arrival.key()) {
                new_row = Some(placing.promote(log, key, now_ms)?);
            } else {
                placing.put_logs_back(arrival, now_ms)?;
            }
            if holder.is_none() && arrival.key.is_some() {
                rows.push((arrival, new_row));
            }
        }
        folder.sync()?;

        // Each whole row is read just before it is written, since all of them may not fit in
        // memory.
        let whole_row = |(arrival, new_row): (&Arrival, Option<Session>)| {
            let (None, Some(key)) = (&new_row, &arrival.key) else { return Ok(new_row) };
            let Some(mut session) = arrival.whole_session(&store)? else { return Ok(None) };
            let file = arrival.transcript().and_then(|log| placing.placed.get(&log.name));
            if let Some(file) = file.filter(|file| session.transcript.as_ref() != Some(file)) {
                session.row.set("sessionFile", file.as_str());
            }
            session.key.clone_from(key);
            arrival.protect_from_openclaw(&mut session, self.target, now_ms);
            Ok(Some(session))
        };
        // This runs even with no row to add: an interrupted restore may not have synced its index.
        folder.change_index(
            &HashMap::new(),
            rows.into_iter().filter_map(|row| whole_row(row).transpose()),
        )?;
        store::let_go(&locked, arrivals.iter(), &placing.placed, &placing.written)
    }

    fn unarchive(&mut self, sessions: &[Session], now_ms: i64) -> Result<()> {
        let (_locked, source) = self.begin()?;
        let keys: BTreeSet<_> = sessions.iter().map(|session| session.key.clone()).collect();
        let mut whole = source.sessions(&keys, Detail::Whole)?;
        let mut changes = HashMap::new();
        for key in &keys {
            let mut session = whole.remove(key).ok_or(Missing::session(key))?;
            mark_unarchived(&mut session.row, now_ms);
            changes.insert(key.as_str(), RowChange::Replace(session));
        }
        self.folder(&source).change_index(&changes, iter::empty())
    }

    fn rewrite(&mut self, key: &str, now_ms: i64, edit: &mut Edit<'_>) -> Result<Option<LogName>> {
        let (_locked, source) = self.begin()?;
        let session = source.session(key, Detail::Whole)?.ok_or(Missing::session(key))?;
        let had_transcript = session.transcript.is_some();
        let Some(mut rewrite) = edit(&source, session)? else { return Ok(None) };
        let (folder, name) = (self.folder(&source), &rewrite.transcript);
        let file = source.source_logs()?.iter().find(|found| found.log.name == *name);
        let file = file.filter(|file| file.path == folder.path(name));

        let records = rewrite.records.map(|chunk| chunk.map(Chunk::Data));
        let mut kept_as = None;
        match file {
            Some(_) if rewrite.appends => {
                folder.write_log(name, Box::new(source.read(name)?.chain(records)), now_ms)?;
            }
            Some(file) => {
                let backup = folder.free_archive_name(name, ArchiveReason::Backup, now_ms);
                folder.copy(&file.path, file.log.stored_bytes, &backup)?;
                folder.write_log(name, Box::new(records), now_ms)?;
                kept_as = Some(backup);
            }
            None if had_transcript || folder.has(name) => return Err(Missing::log(name).into()),
            None => {
                folder.write_log(name, Box::new(records), now_ms)?;
                // The old `sessionFile` would name a file that OpenClaw has not written yet.
                rewrite.session.row.remove("sessionFile");
            }
        }
        folder.sync()?;
        folder.change_index(
            &HashMap::from([(key, RowChange::Replace(rewrite.session))]),
            iter::empty(),
        )?;
        Ok(kept_as)
    }
}

fn index_changes<'s>(
    source: &Source,
    sessions: &[&'s Step],
    run: &Removal,
) -> Result<HashMap<&'s str, RowChange>> {
    let archived = sessions.iter().filter(|step| step.fate == Fate::Archive);
    let archived = archived.filter_map(|step| step.key().map(str::to_owned)).collect();
    let mut whole = source.sessions(&archived, Detail::Whole)?;
    let change = |step: &&'s Step| {
        let change = whole.remove(step.key()?).map_or(RowChange::Remove, |mut session| {
            mark_archived(&mut session.row, step.action, run.at_ms);
            RowChange::Replace(session)
        });
        Some((step.key()?, change))
    };
    Ok(sessions.iter().filter_map(change).collect())
}

/// Puts logs into the folder.
struct Placing<'a> {
    store: &'a Snapshot,
    source: &'a Source,
    folder: &'a Folder<'a>,
    /// The file that each of the store's logs has become. Sessions that shared one share it again.
    placed: HashMap<LogName, LogName>,
    /// Those of the logs that were written out, and not found in the folder.
    written: Vec<LogName>,
}

impl Placing<'_> {
    fn put_logs_back(&mut self, arrival: &Arrival, now_ms: i64) -> Result<()> {
        let folder = self.folder;
        let removed_at_ms = arrival.entry().map_or(now_ms, |entry| entry.removal.at_ms);
        for (was, log) in arrival.logs() {
            if self.placed.contains_key(&log.name) {
                continue;
            }
            let is_transcript = arrival.transcript() == Some(log);
            let was = &if is_transcript { was.unarchived() } else { was.clone() };
            let mut name = was.clone();
            if !self.file_holds(was, log)? {
                if folder.has(was) && is_transcript {
                    name = LogName::for_session(&free_session_id(was.stem(), |name| {
                        !folder.has(name)
                    }));
                } else if folder.has(was) {
                    name = folder.free_archive_name(was, ArchiveReason::Backup, removed_at_ms);
                }
                // Prefer the archive that the removal left, which has the original bytes and line
                // endings.
                if log.name != *was && self.file_holds(&log.name, log)? {
                    folder.rename(&folder.path(&log.name), &name)?;
                } else {
                    folder.write_log(&name, self.store.read(&log.name)?, log.modified_at_ms)?;
                    self.written.push(log.name.clone());
                }
            }
            self.placed.insert(log.name.clone(), name);
        }
        Ok(())
    }

    /// Whether the folder has a file `name` that starts with all the lines of the store's `log`.
    fn file_holds(&self, name: &LogName, log: &Log) -> Result<bool> {
        if !self.folder.has(name) {
            return Ok(false);
        }
        let mut theirs = match self.source.reader(name) {
            Err(Error::NotFound(_)) => return Ok(false),
            reader => mirror::lines_of(log.kind(), reader?.quietly()),
        };
        for ours in mirror::lines_of(log.kind(), self.store.read(&log.name)?) {
            if Some(ours?) != theirs.next().transpose()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn promote(&mut self, log: &Log, key: &str, now_ms: i64) -> Result<Session> {
        let is_in_folder = !log.trashed && self.folder.has(&log.name);
        let is_stored = !is_in_folder && self.store.log_named(&log.name)?.is_some();
        let sessions: &dyn Sessions = if is_stored { self.store } else { self.source };
        let is_free =
            |name: &LogName| (is_in_folder && *name == log.name) || !self.folder.has(name);
        let session = session_of(sessions, log, key, is_free, now_ms)?;
        // The log is copied and not renamed, since an archive may be compressed.
        if let Some(name) = session.transcript.as_ref().filter(|name| !self.folder.has(name)) {
            self.folder.write_log(name, sessions.read(&log.name)?, log.modified_at_ms)?;
            self.placed.extend(is_stored.then(|| (log.name.clone(), name.clone())));
        }
        Ok(session)
    }
}
