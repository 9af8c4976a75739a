//! Carries out a plan in a store, in one transaction.

use std::collections::HashSet;

use super::planner::{Plan, Planner};
use super::{Cleanup, Removed};
use crate::Result;
use crate::policy::retention::{RowPlan, Rules};
use crate::policy::{Action, MaintenanceMode, Retention};
use crate::session::{Detail, Digest, Log, key};
use crate::store::{Removal, Store, StoredLog, Transaction, TrashId};

pub(super) fn apply(planner: &Planner<'_>, store: &Store, run: &Removal) -> Result<Cleanup> {
    let plan = planner.in_store(&store.snapshot()?)?;
    let mut done = plan.report.clone();
    if done.changes_anything() {
        done.removed = store.transact(|txn| remove(txn, &plan, run))?;
    }
    Ok(done)
}

/// Writers were not kept away while the plan was made, so each thing is looked at once more.
fn remove(txn: &mut Transaction<'_>, plan: &Plan, run: &Removal) -> Result<Vec<Removed>> {
    let Plan { report, files, stock } = plan;
    let log_at = |txn: &Transaction<'_>, index: &usize| -> Result<Option<StoredLog>> {
        let planned = &stock.files[*index].log;
        let unused = txn.keys_using(&planned.name)?.is_empty();
        Ok(txn.log_named(&planned.name)?.filter(|log| unused && Log::from(log.clone()) == *planned))
    };
    let histories: HashSet<&usize> = files.history.values().flatten().collect();
    for index in
        files.expired.iter().chain(&files.evicted).filter(|index| !histories.contains(index))
    {
        log_at(txn, index)?.map(|log| txn.delete_log(&log)).transpose()?;
    }
    for index in &files.unreferenced {
        log_at(txn, index)?
            .map(|log| txn.trash_log(&log, &run.because(UNREFERENCED)))
            .transpose()?;
    }
    let (mut removed, mut evicted) = (Vec::new(), HashSet::new());
    for row in &report.removed {
        let now = txn.session(&row.key, Detail::Brief)?;
        if now.is_some_and(|now| Digest::of(now.row.as_bytes()) == row.row) {
            let entry = txn.trash_session(&row.key, &run.because(row.action.as_str()))?;
            evicted.extend(entry.filter(|_| files.evicted_keys.contains(&row.key)));
            removed.push(row.clone());
        }
    }
    empty_trash(txn, plan, evicted)?;
    Ok(removed)
}

/// The reason given for a log that goes by itself.
pub(super) const UNREFERENCED: &str = "unreferenced";

/// Deletes what the plan takes out of the trash, and `more`.
pub(super) fn empty_trash(
    txn: &mut Transaction<'_>,
    Plan { files, stock, .. }: &Plan,
    mut more: HashSet<TrashId>,
) -> Result<()> {
    files
        .thinned_trash
        .iter()
        .try_for_each(|&index| txn.discard_sidecars(stock.trash[index].id))?;
    more.extend(
        files.expired_trash.iter().chain(&files.evicted_trash).map(|&index| stock.trash[index].id),
    );
    txn.discard(&more)
}

/// The rule for ordinary writes: in `enforce` mode, once the rows reach the high-water mark, old
/// probes and then the oldest sessions go to the trash, down to the cap. Never `active_key`.
pub fn keep_under_cap(
    txn: &mut Transaction<'_>,
    retention: &Retention,
    active_key: &str,
    now_ms: i64,
) -> Result<()> {
    if retention.mode != MaintenanceMode::Enforce {
        return Ok(());
    }
    let mut rows = RowPlan::new(txn)?;
    if rows.counted(retention) < retention.high_water_entries() {
        return Ok(());
    }
    let rules = Rules { active_key: Some(key::fold(active_key)), ..Rules::new(retention, now_ms) };
    rows.prune_probes(txn, &rules)?;
    rows.cap(txn, &rules)?;
    let run = Removal::new(Action::CapOverflow.as_str(), now_ms);
    rows.removals.iter().try_for_each(|(found, action)| {
        txn.trash_session(&found.key, &run.because(action.as_str())).map(drop)
    })
}
