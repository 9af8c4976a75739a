//! Carries out a plan in OpenClaw's legacy files.
//!
//! The order makes any point safe to stop at: copies into the trash, then the index, then the
//! files that it no longer names. The next change settles what was left half done.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Cleanup;
use super::in_store::{UNREFERENCED, empty_trash};
use super::planner::{Plan, Planner};
use crate::openclaw::{Source, SourceLog};
use crate::ops::folder::Folder;
use crate::ops::trash::{self, Outgoing};
use crate::ops::venue::Reserved;
use crate::session::{ArchiveReason, LogName, Severity};
use crate::store::Removal;
use crate::{Error, Result};

pub(super) fn apply(
    planner: &Planner<'_>,
    reserved: &Reserved,
    source: &Source,
    run: &Removal,
) -> Result<Cleanup> {
    let (store, folder) =
        (&reserved.store, Folder::new(planner.target.options.disk.as_ref(), source));
    if !reserved.migrated && trash::settle(store, source, &folder)? {
        return Err(Error::SourceChanged { path: source.folder() });
    }
    let plan = planner.in_source(source, Some(&store.snapshot()?))?;
    if !plan.report.changes_anything() {
        return Ok(plan.report);
    }
    let by_name: HashMap<&LogName, &SourceLog> =
        source.source_logs()?.iter().map(|found| (&found.log.name, found)).collect();
    let log_at = |index: &usize| by_name[&plan.stock.files[*index].log.name];
    let outgoing = outgoing(&plan, &folder, run, log_at);

    // What needs no copy goes first, which on a full disk makes room for the rest.
    let histories: HashSet<&usize> = plan.files.history.values().flatten().collect();
    let (with_rows, alone): (Vec<_>, Vec<_>) = plan
        .files
        .expired
        .iter()
        .chain(&plan.files.evicted)
        .partition(|index| histories.contains(index));
    let emptied = plan
        .files
        .expired_trash
        .iter()
        .chain(&plan.files.evicted_trash)
        .flat_map(|&index| &plan.stock.trash[index].left_in_folder);
    (alone.into_iter().map(|index| log_at(index).path.clone()))
        .chain(plan.stock.unfinished_indexes.iter().map(|file| file.path.clone()))
        .chain(emptied.map(|(_, now)| folder.path(now)))
        .try_for_each(|path| folder.remove(&path))?;
    folder.sync()?;

    let copies = store.transact(|txn| {
        empty_trash(txn, &plan, HashSet::new())?;
        trash::save(txn, source, &outgoing)
    })?;
    if !plan.report.removed.is_empty() {
        let keys: BTreeSet<&str> = plan.report.removed.iter().map(|row| row.key.as_str()).collect();
        // If the copies cannot be taken back either, the next change does that.
        let take_back = |_: &Error| {
            drop(store.transact(|txn| txn.discard(&copies.into_iter().flatten().collect())))
        };
        folder
            .replace_index(|key| !keys.contains(key), std::iter::empty())
            .inspect_err(take_back)?;
        folder.sync_index()?;
    }

    let finish = || {
        for going in &outgoing {
            going.logs.iter().try_for_each(|log| folder.remove(&log.path))?;
            going.renamed.iter().try_for_each(|(log, to)| folder.rename(&log.path, to))?;
        }
        with_rows.into_iter().try_for_each(|index| folder.remove(&log_at(index).path))?;
        folder.sync()?;
        store.transact(|txn| {
            outgoing.iter().try_for_each(|going| trash::follow(txn, &going.parting()))
        })
    };
    if let Err(error) = finish() {
        let message = format!(
            "{}; the sessions are in the trash, and a later cleanup takes the files that are left",
            error.with_causes()
        );
        planner.target.findings.add(Severity::Warning, "files_left", &source.folder(), message);
    }
    Ok(plan.report)
}

/// What goes to the trash. A removed row's transcript stays in the folder as an archive.
fn outgoing<'s>(
    plan: &Plan,
    folder: &Folder<'_>,
    run: &Removal,
    log_at: impl Fn(&usize) -> &'s SourceLog,
) -> Vec<Outgoing<'s>> {
    let Plan { report, files, stock } = plan;
    let archive = |index: &usize| {
        let log = log_at(index);
        (log, folder.free_archive_name(&log.log.name, ArchiveReason::Deleted, run.at_ms))
    };
    let rows =
        report.removed.iter().filter(|row| !files.evicted_keys.contains(&row.key)).map(|row| {
            let history = files
                .history
                .get(&row.key)
                .into_iter()
                .flatten()
                .filter(|index| !files.evicted.contains(index));
            let (renamed, copied): (Vec<_>, Vec<_>) = history.partition(|index| {
                stock.files[**index].is_current_transcript() && !log_at(index).is_compressed()
            });
            Outgoing {
                key: Some(row.key.clone()),
                removal: run.because(row.action.as_str()),
                logs: copied.into_iter().map(&log_at).collect(),
                renamed: renamed.into_iter().map(archive).collect(),
            }
        });
    let alone = |index| Outgoing {
        key: None,
        removal: run.because(UNREFERENCED),
        logs: vec![log_at(index)],
        renamed: Vec::new(),
    };
    rows.chain(files.unreferenced.iter().map(alone)).collect()
}
