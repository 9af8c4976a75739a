//! Restores into a key that is in use: in front of its conversation, or in place of it.

use std::collections::BTreeMap;
use std::slice;

use super::venue::{self, Arrival, Venue};
use crate::ops::edit::branch::{Known, Transcript};
use crate::ops::edit::{Forgetting, Rewrite, endings};
use crate::ops::{Scope, Target};
use crate::session::{Log, LogName, Row, Session};
use crate::{Missing, Result};

/// What people chose for a chat. A row that OpenClaw has made afresh has none of it.
#[rustfmt::skip]
const CHOICES: [&str; 8] = [
    "label", "category", "pinnedAt", "groupActivation", "thinkingLevel", "verboseLevel",
    "reasoningLevel", "ttsAuto",
];

/// Puts the conversation of each arrival in front of the one that its key has now. Of several
/// arrivals with one key, the latest comes first in `arrivals`.
///
/// A conversation that is there already is not added again, so this can be repeated.
pub(super) fn join(
    target: &Target,
    venue: &mut dyn Venue,
    arrivals: &[Arrival],
    now_ms: i64,
) -> Result<()> {
    let mut by_key = BTreeMap::<&str, Vec<&Arrival>>::new();
    for arrival in arrivals {
        by_key.entry(arrival.key().unwrap_or_default()).or_default().push(arrival);
    }
    let store = target.create_store()?;
    let keys = Vec::from_iter(by_key.keys().copied());
    venue.rewrite_each(&keys, now_ms, &mut |sessions, mut session| {
        let snapshot = store.snapshot()?;
        let current = Transcript::of(sessions, session.transcript.as_ref())?;
        let mut branch = current.active();
        let present = Known::of(&branch.lines);
        let joined = by_key.get(&*session.key).map_or(&[][..], Vec::as_slice);
        for arrival in joined {
            let lost = Transcript::of(&snapshot, arrival.transcript().map(|log| &log.name))?;
            branch = lost.active().followed_by(&branch);
            if let Some(Session { row, .. }) = arrival.session() {
                keep_choices(row, &mut session.row);
            }
        }
        if branch.lines.iter().all(|line| present.has(line)) {
            return Ok(None);
        }
        let rewrite = current.replace_with(&branch, session, now_ms)?;
        Ok(Some(rewrite.joining(joined.iter().filter_map(|one| one.transcript()))))
    })?;
    venue::let_go_of(target, arrivals)
}

fn keep_choices(lost: &Row, row: &mut Row) {
    for member in CHOICES {
        if let Some(value) = lost.get(member).filter(|_| row.get(member).is_none()) {
            row.set_json(member, value);
        }
    }
}

/// Makes the conversation of `arrival` the current one of `key`. Returns the name under which the
/// replaced conversation is kept.
pub(super) fn replace(
    target: &Target,
    venue: &mut dyn Venue,
    arrival: &Arrival,
    key: &str,
    now_ms: i64,
) -> Result<Option<LogName>> {
    let log = arrival.transcript().ok_or_else(|| Missing::Transcript { key: key.to_owned() })?;
    let wanted = target.read(Scope::Everything, |view| Transcript::of(&**view, Some(&log.name)))?;
    let kept_as = venue.rewrite(key, now_ms, &mut |sessions, session| {
        let current = Transcript::of(sessions, session.transcript.as_ref())?;
        let rewrite = current.replace_with(&wanted.active(), session, now_ms)?;
        Ok(Some(Rewrite { made_from: arrival.made_from(), ..rewrite }))
    })?;
    endings::note(target, kept_as.as_ref(), Forgetting::Replacement, now_ms)?;
    venue::let_go_of(target, slice::from_ref(arrival)).map(|()| kept_as)
}

/// Takes out of the trash the sessions of `key` whose transcripts are among `logs`, now that those
/// are part of its conversation again.
pub(in crate::ops) fn release_joined(target: &Target, key: &str, logs: &[Log]) -> Result<()> {
    if !logs.iter().any(|log| log.trashed) {
        return Ok(());
    }
    let mut trash = target.read(Scope::Rows, |view| view.trash())?;
    trash.retain(|entry| {
        entry.key() == Some(key) && entry.transcript().is_some_and(|log| logs.contains(log))
    });
    let arrivals = Vec::from_iter(trash.into_iter().map(|entry| Arrival::of_entry(entry, None)));
    venue::let_go_of(target, &arrivals)?;
    super::restore::catch_up_after(target)
}
