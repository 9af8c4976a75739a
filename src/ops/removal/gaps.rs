//! Gives chats the messages that a damaged database cost them, from older copies of them.

use std::collections::BTreeMap;

use super::venue::{self, Place};
use crate::Result;
use crate::mirror;
use crate::ops::edit::branch::{Branch, Known, Transcript};
use crate::ops::{Scope, Target};
use crate::session::{Detail, Log, Session, Sessions};
use crate::store::Snapshot;

/// Returns the keys of the chats that got something, each with where that was done. A filler whose
/// chat is not in use stays for a later restore.
pub(super) fn fill(target: &Target, now_ms: i64) -> Result<Vec<(String, Place)>> {
    let Some(store) = target.store()? else { return Ok(Vec::new()) };
    let mut by_key = BTreeMap::<String, Vec<Log>>::new();
    for filler in mirror::fillers(&store.snapshot()?)? {
        by_key.entry(filler.key.clone().unwrap_or_default()).or_default().push(filler);
    }

    // Rehearsed first, so that OpenClaw is not troubled for nothing.
    let (mut used, mut keys) = (Vec::new(), Vec::new());
    for (key, fillers) in &by_key {
        let gains = target.read(Scope::Session(key), |view| {
            let Some(session) = view.session(key, Detail::Brief)? else { return Ok(Vec::new()) };
            let current = Transcript::of(&**view, session.transcript.as_ref())?;
            Ok(filled(&store.snapshot()?, &session, &current, fillers)?.1)
        })?;
        if gains.iter().any(|&events| events > 0) {
            keys.push(key.as_str());
        }
        used.extend(fillers.iter().zip(gains));
    }

    let mut places = Vec::new();
    if !keys.is_empty() {
        let mut venue = venue::choose(target)?;
        venue.rewrite_each(&keys, now_ms, &mut |sessions, session| {
            let fillers = by_key.get(&session.key).map_or(&[][..], Vec::as_slice);
            let current = Transcript::of(sessions, session.transcript.as_ref())?;
            let (branch, _) = filled(&store.snapshot()?, &session, &current, fillers)?;
            Ok(Some(current.replace_with(&branch, session, now_ms)?.joining(fillers)))
        })?;
        places.extend(keys.iter().map(|&key| (key.to_owned(), venue.place())));
        // That was said of the transcripts that have just been replaced.
        if let Some(location) = target.location() {
            target.findings.retract("parent_missing", &location.database_path());
        }
    }
    if !used.is_empty() {
        store.transact(|txn| {
            used.iter().try_for_each(|(filler, events)| mirror::use_up_filler(txn, filler, *events))
        })?;
        // The restore ends by reporting the gaps that are left.
        target.findings.retract(mirror::GAP_CODE, target.store_dir());
    }
    Ok(places)
}

/// The conversation with what only `fillers` have, the latest first, and how many events each of them gave. An entry
/// that the chat has had since a filler was written is left alone, so a trim or a rewind since the damage
/// holds.
fn filled(
    store: &Snapshot,
    session: &Session,
    current: &Transcript,
    fillers: &[Log],
) -> Result<(Branch, Vec<u64>)> {
    let mut seen = Known::of(&[]);
    seen.add(current);
    let mut others = store.logs_of(&session.key)?;
    others
        .retain(|log| log.kind().is_conversation() && fillers.iter().all(|it| it.name != log.name));
    let (mut branch, mut gains) = (current.active(), Vec::new());
    for filler in fillers {
        // The salvaged transcript can seem older than its filler, if its last events were lost.
        let is_later = |log: &mut Log| {
            log.modified_at_ms > filler.modified_at_ms || log.name == filler.name.transcript()
        };
        for log in others.extract_if(.., is_later) {
            seen.add(&Transcript::of(store, Some(&log.name))?);
        }
        let transcript = Transcript::of(store, Some(&filler.name))?;
        let (whole, len) = (transcript.active(), branch.lines.len());
        // Without a line in common, only the id shows that the chat has not begun again.
        if session.session_id().as_deref() == Some(filler.generation_id())
            || whole.lines.iter().any(|line| seen.has(line))
        {
            branch.fill_from(&whole, &seen);
        }
        // The header is an event too, and was lost with the first entry.
        let gained = branch.lines.len() - len;
        let header = usize::from(gained > 0 && !seen.has(&whole.lines[0]));
        gains.push((gained + header) as u64);
        seen.add(&transcript);
    }
    Ok((branch, gains))
}
