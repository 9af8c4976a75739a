//! What a target's sessions are read from. This is the one place that chooses between the store and
//! OpenClaw's own data, and no reader asks which it has.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::read::tail::Followed;
use super::{Target, losses};
use crate::derived::Ledger;
use crate::mirror::{self, Coverage, Mirror, Relation, lies_with_source};
use crate::openclaw::{self, Source};
use crate::session::{
    Chunks, Detail, Filter, Log, LogName, Page, PageBuilder, Query, Session, Sessions, Severity,
};
use crate::store::{Revision, RowSize, Snapshot, Store, TrashEntry, is_unwritable};
use crate::sync::locked;
use crate::{Error, Missing, Result};

/// An agent's sessions at one moment, the trash included. It dereferences to [`Sessions`].
///
/// Drop it before waiting for anything: it holds up OpenClaw's checkpoints, or the store's reuse
/// of its pages.
pub struct View {
    path: PathBuf,
    pub(crate) backing: Box<dyn Backing>,
}

/// What readers need beyond [`Sessions`].
pub(crate) trait Backing: Sessions {
    /// Everything in the trash, oldest removal first.
    fn trash(&self) -> Result<Vec<TrashEntry>>;
    fn list_filtered(&self, query: &Query, filter: &Filter<'_>) -> Result<Page>;
    /// A value that two views share only if their rows are the same. `None` if there is no such
    /// value, as before a migration.
    fn revision(&self) -> Result<Option<Revision>>;
    /// Those of `logs` that `openclaw memory forget` has named.
    fn forgotten<'l>(&self, logs: &'l [Log]) -> Result<Vec<&'l Log>>;
    /// Each session's row, and the bytes that it takes where it is kept.
    fn row_sizes(&self) -> Result<Vec<RowSize>>;
    /// Reads a log for a caller who reports its bad lines itself.
    fn read_quietly(&self, log: &LogName) -> Result<Chunks<'_>>;
    fn followed(&self) -> &dyn Followed;
    fn current_transcripts(&self) -> Result<HashSet<LogName>> {
        let mut current = HashSet::new();
        match self.indexed() {
            Some(snapshot) => current.extend(snapshot.transcript_users()?.into_keys()),
            None => self.scan(Detail::Brief, &mut |session| {
                current.extend(session.transcript);
                Ok(())
            })?,
        }
        Ok(current)
    }
    /// The store, if its index covers every log.
    fn indexed(&self) -> Option<&Snapshot>;
    fn ledger(&self) -> Result<Ledger>;
    /// The logs that may have calls which the ledger lacks, each with the line to read from.
    fn unread(&self) -> Result<Vec<(Log, u64)>>;
}

impl View {
    /// The store, index or database that is read.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Everything in the trash, oldest removal first.
    pub fn trash(&self) -> Result<Vec<TrashEntry>> {
        self.backing.trash()
    }
}

impl Deref for View {
    type Target = dyn Sessions;

    fn deref(&self) -> &Self::Target {
        self.backing.as_ref()
    }
}

pub(super) fn open(target: &Target, coverage: Coverage<'_>) -> Result<View> {
    match (caught_up(target, coverage), target.store()) {
        (Ok(Some(snapshot)), Ok(Some(store))) => {
            losses::report_lost_writes(target, &store)?;
            if let Coverage::History(key) = coverage {
                losses::report_holes(target, &snapshot, Some(key))?;
            }
            Ok(of_store(target, snapshot))
        }
        (Ok(Some(snapshot)), _) => Ok(of_store(target, snapshot)),
        (Ok(None), _) => {
            target.mirror.iter().try_for_each(|mirror| mirror.report_set_aside(None))?;
            of_source(target)
        }
        (Err(busy @ Error::Busy { .. }), Ok(Some(store))) => {
            report_behind(target, "store_busy", store.dir(), &busy);
            Ok(of_store(target, store.snapshot()?))
        }
        (Err(error), _) => Err(error),
    }
}

/// Opens a view for a listing, which needs only the rows. If other maintenance keeps the store from
/// catching up, this reads OpenClaw's rows instead of waiting.
pub(super) fn open_for_listing(target: &Target) -> Result<View> {
    if let Some((mirror, store)) = target.mirror.as_ref().zip(target.store()?)
        && mirror.is_kept_behind(&store).unwrap_or(false)
        && let Ok(view) = of_source(target)
    {
        return Ok(view);
    }
    open(target, Coverage::ROWS)
}

fn of_store(target: &Target, snapshot: Snapshot) -> View {
    View { path: target.store_dir.clone(), backing: Box::new(snapshot) }
}

fn report_behind(target: &Target, code: &'static str, path: &Path, cause: &Error) {
    let message = format!(
        "{}; this answer is from the store, and lacks whatever OpenClaw has written since it was last read",
        cause.with_causes()
    );
    target.findings.add(Severity::Error, code, path, message);
}

fn of_source(target: &Target) -> Result<View> {
    let missing = || Missing::Store { dir: target.store_dir.clone() };
    let mirror = target.mirror.as_ref().ok_or_else(missing)?;
    let source = match &target.kept_source {
        None => Arc::new(mirror.lazy_source()?),
        Some(kept) => {
            let mut kept = locked(&kept.0);
            let source = kept.take().map_or_else(
                || mirror.lazy_source().map(Source::for_several_scans).map(Arc::new),
                Ok,
            )?;
            Arc::clone(kept.insert(source))
        }
    };
    if let Some(store) = target.store()?.filter(|_| !source.exists()) {
        return Ok(of_store(target, store.snapshot()?));
    }
    let path = source.path().to_owned();
    let backing = Unmigrated { source, target: target.clone(), trash: OnceLock::new() };
    Ok(View { path, backing: Box::new(backing) })
}

/// The store, up to date with its source. `None` if the sessions have not been migrated.
pub(super) fn caught_up(target: &Target, coverage: Coverage<'_>) -> Result<Option<Snapshot>> {
    let Some(store) = target.store()? else { return Ok(None) };
    let Some(mirror) = &target.mirror else { return store.snapshot().map(Some) };
    clear_staged_import(mirror, &store)?;
    if !Relation::of(&store.snapshot()?)?.role.is_migrated() {
        return Ok(None);
    }
    let snapshot = match mirror.catch_up(&store, coverage) {
        Err(error) if lies_with_source(&error, &store) => {
            report_behind(target, "source_unreadable", mirror.location.index(), &error);
            store.snapshot()?
        }
        Err(error) if is_unwritable(&error) => {
            let store = in_memory(target)?;
            mirror.catch_up(&store, coverage).and_then(|()| store.snapshot())?
        }
        outcome => outcome.and_then(|()| store.snapshot())?,
    };
    mirror.report_loss(&snapshot, 0)?;
    if let Coverage::History(key) = coverage {
        mirror.report_gaps(&snapshot, || snapshot.logs_of(key))?;
    }
    Ok(Some(snapshot))
}

/// Removes the files of an import that was cut short, before they are taken for OpenClaw's.
pub(super) fn clear_staged_import(mirror: &Mirror, store: &Store) -> Result<()> {
    if !openclaw::has_staged(&mirror.location) || mirror.running_process().is_some() {
        return Ok(());
    }
    match store.lock_maintenance() {
        Err(error) if is_unwritable(&error) => Ok(()),
        lock => lock.and_then(|_held| openclaw::clear_staged(&mirror.location)),
    }
}

/// The store, with whatever is written to it kept off the disk.
fn in_memory(target: &Target) -> Result<Store> {
    tracing::debug!("catching up in memory");
    let missing = || Missing::Store { dir: target.store_dir.clone() }.into();
    target.options.in_memory().open(&target.store_dir)?.ok_or_else(missing)
}

fn scan_filtered(sessions: &dyn Sessions, query: &Query, filter: &Filter<'_>) -> Result<Page> {
    let mut page = PageBuilder::new(query);
    sessions.scan(Detail::Brief, &mut |session| {
        page.offer_filtered(session, filter);
        Ok(())
    })?;
    Ok(page.finish())
}

impl Backing for Snapshot {
    fn trash(&self) -> Result<Vec<TrashEntry>> {
        self.trash()
    }

    fn list_filtered(&self, query: &Query, filter: &Filter<'_>) -> Result<Page> {
        if filter.only_tests_archived {
            self.list_by_key(query, filter)
        } else {
            scan_filtered(self, query, filter)
        }
    }

    fn revision(&self) -> Result<Option<Revision>> {
        self.revision()
    }

    fn forgotten<'l>(&self, logs: &'l [Log]) -> Result<Vec<&'l Log>> {
        let if_forgotten =
            |log: &'l Log| Ok(mirror::is_forgotten(self, log.generation_id())?.then_some(log));
        logs.iter().filter_map(|log| if_forgotten(log).transpose()).collect()
    }

    fn row_sizes(&self) -> Result<Vec<RowSize>> {
        self.row_sizes()
    }

    fn read_quietly(&self, log: &LogName) -> Result<Chunks<'_>> {
        self.read(log)
    }

    fn followed(&self) -> &dyn Followed {
        self
    }

    fn indexed(&self) -> Option<&Snapshot> {
        Some(self)
    }

    fn ledger(&self) -> Result<Ledger> {
        Ledger::of(self)
    }

    fn unread(&self) -> Result<Vec<(Log, u64)>> {
        Ok(self.unread()?.into_iter().map(|(log, first)| (log.into(), first)).collect())
    }
}

/// OpenClaw's own data, and the store that holds only what clawstore has removed from it.
struct Unmigrated {
    source: Arc<Source>,
    target: Target,
    trash: OnceLock<Result<Option<Trash>>>,
}

struct Trash {
    store: Snapshot,
    entries: Vec<TrashEntry>,
    logs: HashMap<LogName, Log>,
}

impl Trash {
    fn open(target: &Target) -> Result<Option<Self>> {
        let (Some(store), Some(mirror)) = (target.store()?, &target.mirror) else {
            return Ok(None);
        };
        let mut snapshot = store.snapshot()?;
        if Mirror::has_unsettled_trash(&snapshot, &snapshot.trash()?)? {
            let settled = |store: &Store| {
                let store = &store.lock_maintenance()?;
                mirror.settle_trash(store).and_then(|()| store.snapshot())
            };
            snapshot = match settled(&store) {
                Err(error) if is_unwritable(&error) => settled(&in_memory(target)?)?,
                outcome => outcome?,
            };
        }
        let entries = snapshot.trash()?;
        let logs = entries.iter().flat_map(|entry| &entry.logs).filter(|(_, log)| log.trashed);
        let logs = logs.map(|(_, log)| (log.name.clone(), log.clone())).collect();
        Ok(Some(Self { store: snapshot, entries, logs }))
    }
}

impl Unmigrated {
    fn opened_trash(&self) -> Result<Option<&Trash>> {
        let trash = self.trash.get_or_init(|| Trash::open(&self.target));
        trash.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }
}

impl Sessions for Unmigrated {
    fn scan(&self, detail: Detail, visit: &mut dyn FnMut(Session) -> Result<()>) -> Result<()> {
        self.source.scan(detail, visit)
    }

    fn list(&self, query: &Query) -> Result<Page> {
        self.source.list(query)
    }

    fn sessions(
        &self,
        keys: &BTreeSet<String>,
        detail: Detail,
    ) -> Result<HashMap<String, Session>> {
        self.source.sessions(keys, detail)
    }

    /// Lists the source's logs and the trash's. An archive that a removal left in the folder has
    /// the same name as the trash's copy. The copy is listed, because it knows its key.
    fn logs(&self) -> Result<Vec<Log>> {
        let mut logs = self.source.logs()?;
        if let Some(trash) = self.opened_trash()? {
            let in_use: HashSet<_> =
                logs.iter().filter(|log| !log.is_removed()).map(|log| log.name.clone()).collect();
            logs.retain(|log| in_use.contains(&log.name) || !trash.logs.contains_key(&log.name));
            logs.extend(trash.logs.values().filter(|log| !in_use.contains(&log.name)).cloned());
            logs.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(logs)
    }

    fn read(&self, log: &LogName) -> Result<Chunks<'_>> {
        match self.source.read(log) {
            Err(Error::NotFound(_)) if let Some(trash) = self.opened_trash()? => {
                trash.store.read(log)
            }
            read => read,
        }
    }
}

impl Backing for Unmigrated {
    fn trash(&self) -> Result<Vec<TrashEntry>> {
        Ok(self.opened_trash()?.map(|trash| trash.entries.clone()).unwrap_or_default())
    }

    fn list_filtered(&self, query: &Query, filter: &Filter<'_>) -> Result<Page> {
        scan_filtered(self, query, filter)
    }

    fn revision(&self) -> Result<Option<Revision>> {
        Ok(None)
    }

    fn forgotten<'l>(&self, logs: &'l [Log]) -> Result<Vec<&'l Log>> {
        let mut ids: HashSet<String> = self.source.forgotten()?.into_iter().collect();
        // Only the store has the mark of a generation that clawstore made from a forgotten one.
        if let Some(Trash { store, .. }) = self.opened_trash()? {
            ids.extend(store.forgotten(logs)?.into_iter().map(|log| log.generation_id().into()));
        }
        Ok(logs.iter().filter(|log| ids.contains(log.generation_id())).collect())
    }

    fn row_sizes(&self) -> Result<Vec<RowSize>> {
        let mut sizes = Vec::new();
        self.scan(Detail::Whole, &mut |Session { key, row, transcript, .. }| {
            sizes.push(RowSize {
                key,
                in_trash: None,
                transcript,
                bytes: row.as_bytes().len() as u64,
            });
            Ok(())
        })?;
        Ok(sizes)
    }

    fn read_quietly(&self, log: &LogName) -> Result<Chunks<'_>> {
        Ok(Box::new(self.source.reader(log)?.quietly()))
    }

    fn followed(&self) -> &dyn Followed {
        &*self.source
    }

    fn indexed(&self) -> Option<&Snapshot> {
        None
    }

    fn ledger(&self) -> Result<Ledger> {
        self.opened_trash()?.map_or_else(|| Ok(Ledger::default()), |trash| Ledger::of(&trash.store))
    }

    fn unread(&self) -> Result<Vec<(Log, u64)>> {
        Ok(self.logs()?.into_iter().map(|log| (log, 0)).collect())
    }
}
