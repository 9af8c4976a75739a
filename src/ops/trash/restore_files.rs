//! Restores into OpenClaw's legacy files: logs first, then the index, and only then is the trash
//! let go. Cut short at any point, it can be run again.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::copies::is_same_log;
use super::restore::{free_session_id, outcome, session_of};
use super::wanted::{self, Wanted};
use super::{Restore, Restored};
use crate::Result;
use crate::openclaw::Source;
use crate::ops::Target;
use crate::ops::folder::Folder;
use crate::ops::venue::Reserved;
use crate::session::{ArchiveReason, Detail, Log, LogName, Session, Sessions, Severity};
use crate::store::{Snapshot, TrashEntry, TrashId};

/// A row to add to the index. A whole row from the trash is read only when it is written.
enum Addition {
    FromTrash { id: TrashId, key: String, new_file: Option<LogName> },
    New(Session),
}

struct Files<'a> {
    target: &'a Target,
    source: &'a Source,
    store: Snapshot,
    folder: Folder<'a>,
    /// What the trash has left in the folder, by the name that it had.
    left: HashMap<&'a LogName, &'a LogName>,
}

/// What this restore has put into the folder, which `source` is too old to show. Sessions that
/// shared a log must share it again.
#[derive(Default)]
struct Back {
    /// The name that each file has now, by the one that the trash had given it.
    renamed: HashMap<LogName, LogName>,
    /// The same for the store's logs.
    stored: HashMap<LogName, LogName>,
    /// Those of them that were written out under their old names.
    written: Vec<LogName>,
}

pub(super) fn restore(
    target: &Target,
    reserved: &Reserved,
    source: &Source,
    request: &Restore,
    now_ms: i64,
) -> Result<Vec<Restored>> {
    let store = reserved.store.snapshot()?;
    let trash = store.trash()?;
    let left = trash.iter().flat_map(|entry| &entry.left_in_folder);
    let files = Files {
        target,
        source,
        store,
        left: left.map(|(was, now)| (was, now)).collect(),
        folder: Folder::new(target.options.disk.as_ref(), source),
    };
    let idle_logs = || {
        source
            .source_logs()?
            .iter()
            .filter(|found| !found.is_current && !found.is_shared)
            .filter_map(|found| source.describe(found).transpose())
            .collect()
    };
    let wanted = wanted::find(request, target.agent_id(), &trash, &idle_logs)?;
    let keys: BTreeSet<String> = wanted.iter().filter_map(|wanted| wanted.key.clone()).collect();
    let live = source.sessions(&keys, Detail::Brief)?;

    let (mut outcomes, mut chosen, mut claimed) = (Vec::new(), Vec::new(), HashSet::new());
    for wanted in &wanted {
        let holder = wanted.key.as_ref().and_then(|key| live.get(key));
        let in_store = wanted
            .key
            .as_ref()
            .map(|key| files.store.row_state(key))
            .transpose()?
            .flatten()
            .is_some();
        // After a restore that was cut short, or a removal that only the store saw.
        let is_there = holder
            .zip(wanted.entry.and_then(|entry| entry.session.as_ref()))
            .is_some_and(|(holder, removed)| {
                holder.row == removed.row
                    || (reserved.migrated
                        && !in_store
                        && holder.session_id() == removed.session_id())
            });
        let taken = (!is_there && (holder.is_some() || in_store))
            || wanted.key.as_ref().is_some_and(|key| !claimed.insert(key));
        outcomes.push(outcome(wanted, request, taken)?);
        chosen.extend((!taken).then_some((wanted, is_there)));
    }

    let (mut additions, mut back) = (Vec::new(), Back::default());
    for (wanted, is_there) in &chosen {
        additions.extend(files.put_back(wanted, &mut back, now_ms)?.filter(|_| !is_there));
    }
    files.folder.sync()?;
    if !additions.is_empty() {
        files.folder.replace_index(
            |_| true,
            additions.into_iter().filter_map(|addition| files.row(addition).transpose()),
        )?;
    }
    files.folder.sync_index()?;
    drop(files);
    let ids =
        chosen.iter().filter_map(|(wanted, _)| Some((wanted.entry?.id, wanted.key.as_deref())));
    reserved.store.transact(|txn| txn.hand_back(&Vec::from_iter(ids), &back.written))?;
    Ok(outcomes)
}

impl Files<'_> {
    fn put_back(
        &self,
        wanted: &Wanted<'_>,
        back: &mut Back,
        now_ms: i64,
    ) -> Result<Option<Addition>> {
        if let Some((log, key)) = wanted.generation.as_ref().zip(wanted.key.as_ref()) {
            return self.promote(log, key, now_ms).map(|session| Some(Addition::New(session)));
        }
        let Some(entry) = wanted.entry else { return Ok(None) };
        let new_file = self.put_logs_back(entry, back)?;
        Ok(wanted.key.clone().map(|key| Addition::FromTrash { id: entry.id, key, new_file }))
    }

    /// Returns the transcript's name, if its old one has been taken.
    fn put_logs_back(&self, entry: &TrashEntry, back: &mut Back) -> Result<Option<LogName>> {
        let (folder, transcript) =
            (&self.folder, entry.session.as_ref().and_then(|session| session.transcript.as_ref()));
        let free_name = |was: &LogName| match folder.has(was) {
            false => was.clone(),
            true if Some(was) == transcript => {
                LogName::for_session(&free_session_id(was.stem(), |name| !folder.has(name)))
            }
            true => folder.free_archive_name(was, ArchiveReason::Backup, entry.removal.at_ms),
        };
        // A transcript that sessions shared went with one of them, and comes back with any.
        let shared =
            transcript.filter(|was| !folder.has(was)).and_then(|was| self.left.get_key_value(was));
        let own = entry.left_in_folder.iter().map(|(was, now)| (was, now));
        let mut placed = HashMap::new();
        for (was, now) in own.chain(shared.map(|(was, now)| (*was, *now))) {
            if !placed.contains_key(was) && folder.has(now) {
                let name = free_name(was);
                folder.rename(&folder.path(now), &name)?;
                back.renamed.insert(now.clone(), name);
            }
            if let Some(name) = back.renamed.get(now) {
                placed.entry(was).or_insert_with(|| name.clone());
            }
        }
        for (was, log) in &entry.logs {
            let name = match placed.get(was).or(back.stored.get(&log.name)) {
                Some(name) => name.clone(),
                None if is_same_log(&self.store, &log.name, self.source, was)? => continue,
                None => {
                    let name = free_name(was);
                    folder.write_log(&name, self.store.read(&log.name)?, log.modified_at_ms)?;
                    back.written.extend((name == *was).then(|| log.name.clone()));
                    name
                }
            };
            back.stored.insert(log.name.clone(), name.clone());
            placed.insert(was, name);
        }
        let new_file = transcript.and_then(|was| placed.remove(was).filter(|name| name != was));
        if let Some(name) = transcript.filter(|name| !folder.has(name)) {
            let message = "something else has deleted this transcript since it was removed; its session is restored without it";
            self.target.findings.add(
                Severity::Warning,
                "transcript_gone",
                &folder.path(name),
                message,
            );
        }
        Ok(new_file)
    }

    fn promote(&self, log: &Log, key: &str, now_ms: i64) -> Result<Session> {
        let sessions: &dyn Sessions = if log.trashed { &self.store } else { self.source };
        let in_place = |name: &LogName| !log.trashed && *name == log.name;
        let session = session_of(
            sessions,
            log,
            key,
            |name| in_place(name) || !self.folder.has(name),
            now_ms,
        )?;
        // A copy, since an archive may be compressed, or be what a trash entry counts on.
        if let Some(name) = session.transcript.as_ref().filter(|name| !self.folder.has(name)) {
            self.folder.write_log(name, sessions.read(&log.name)?, log.modified_at_ms)?;
        }
        Ok(session)
    }

    fn row(&self, addition: Addition) -> Result<Option<Session>> {
        Ok(match addition {
            Addition::New(session) => Some(session),
            Addition::FromTrash { id, key, new_file } => {
                self.store.trash_entry(id)?.session.map(|mut session| {
                    new_file.iter().for_each(|name| session.row.set("sessionFile", name.as_str()));
                    Session { key, ..session }
                })
            }
        })
    }
}
