//! Tells in which order a deleted chat had its generations. A deletion archives them all at once
//! and in any order, so the times in their names do not say.

use std::collections::HashMap;

use crate::Result;
use crate::ops::{Scope, Target, View};
use crate::session::{ArchiveReason, Entry, Log, LogKind, LogName, records};

/// Reorders `logs`, which are sorted by [`Log::ended_at_ms`], so that deleted generations come
/// oldest first. The other logs keep their places.
pub(in crate::ops) fn order_deleted(view: &View, logs: &mut [Log]) -> Result<()> {
    if !has_deleted_neighbours(logs) {
        return Ok(());
    }
    let trash = view.trash()?;
    let current_until_ms: HashMap<&LogName, i64> = (trash.iter())
        .filter(|entry| entry.session.is_some())
        .filter_map(|entry| Some((&entry.transcript()?.name, entry.removal.at_ms)))
        .collect();
    for deleted in logs.chunk_by_mut(are_both_deleted).filter(|run| run.len() > 1) {
        deleted.sort_by_cached_key(|log| match current_until_ms.get(&log.name) {
            Some(&at_ms) => at_ms,
            None => last_written_ms(view, log),
        });
    }
    Ok(())
}

/// Like [`order_deleted`], for a caller that has no view. It reads nothing unless it has to.
pub(in crate::ops) fn order_deleted_in(target: &Target, logs: &mut [Log]) -> Result<()> {
    if !has_deleted_neighbours(logs) {
        return Ok(());
    }
    target.read(Scope::Everything, |view| order_deleted(view, logs))
}

fn has_deleted_neighbours(logs: &[Log]) -> bool {
    logs.windows(2).any(|pair| are_both_deleted(&pair[0], &pair[1]))
}

fn are_both_deleted(first: &Log, second: &Log) -> bool {
    [first, second].iter().all(|log| {
        log.is_removed()
            && matches!(log.kind(), LogKind::Transcript | LogKind::Archive(ArchiveReason::Deleted))
    })
}

/// An archive in OpenClaw's database is dated by its deletion, so its entries have to tell. One
/// that cannot be read must not keep the others from being restored.
fn last_written_ms(view: &View, log: &Log) -> i64 {
    if log.name.archived_at_ms() != Some(log.modified_at_ms) {
        return log.modified_at_ms;
    }
    let chunks = view.backing.read_quietly(&log.name).into_iter().flatten().map_while(Result::ok);
    let latest = chunks.filter_map(|chunk| {
        records(chunk.data()?).filter_map(|record| Entry::of(record).at_ms()).max()
    });
    latest.max().unwrap_or(log.modified_at_ms)
}
