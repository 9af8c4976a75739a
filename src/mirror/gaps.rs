//! Remembers which conversations have lost events to a damaged database, and which older copies may
//! fill those gaps.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::line_filter::sound_lines_of;
use super::{Mirror, stored_copy};
use crate::Result;
use crate::openclaw::Gap;
use crate::session::{Digest, Entry, Json, Log, LogKind, LogName, Severity, clock};
use crate::store::{Notes, Snapshot, StoredLog, Transaction};

pub(crate) const GAP_CODE: &str = "events_missing";

/// When a damaged database was last read. Not every gap can be noticed, so any conversation that
/// existed then may have one.
const SALVAGED_AT_MS: Notes<i64> = Notes::named("salvaged");
/// By the digest of a session id: how many events the store's copy lacks at least.
const GAPS: Notes<u64> = Notes::named("gaps/");
/// For each entry of `GAPS`: the least number of events in a complete copy, and the time of that
/// count.
const WHOLE_COUNTS: Notes<(u64, i64)> = Notes::named("whole/");
/// By a log's id, since its name can change: the *fillers*. Each is a chat's transcript from before the damage,
/// from a backup or from before the move to SQLite, that has not yet been used to fill its gaps.
const FILLERS: Notes<()> = Notes::named("filler/");

/// Returns how many of the events that the database lacks the store lacks too.
pub(super) fn note(txn: &mut Transaction<'_>, snapshot: &Snapshot, gaps: &[Gap]) -> Result<u64> {
    let mut lacked = 0_u64;
    for gap in gaps {
        // The store may have copied the missing events before the damage.
        let copy = stored_copy(txn, &LogName::for_session(&gap.session_id))?;
        let whole_count = gap.found.saturating_add(gap.missing);
        let missing = match &copy {
            Some(copy) if !gap.lacks_end && has_every_parent(snapshot, copy)? => 0,
            Some(copy) => gap.missing.min(whole_count.saturating_sub(copy.record.lines)),
            None => gap.missing,
        };
        let key = Digest::of(&gap.session_id).0;
        lacked = lacked.saturating_add(missing);
        if missing > 0 {
            GAPS.put(txn, &key, &missing)?;
            WHOLE_COUNTS.put(txn, &key, &(whole_count, clock::now_ms()))?;
        }
    }
    SALVAGED_AT_MS.put(txn, &[], &clock::now_ms()).map(|()| lacked)
}

/// How many events of these gaps, which have been noted, the store lacks at least.
pub(super) fn lacked(snapshot: &Snapshot, gaps: &[Gap]) -> Result<u64> {
    gaps.iter().try_fold(0_u64, |sum, gap| {
        Ok(sum.saturating_add(GAPS.get(snapshot, &Digest::of(&gap.session_id).0)?.unwrap_or(0)))
    })
}

/// Makes `log` a filler if its conversation is known to have a gap.
pub(super) fn offer_filler_if_needed(txn: &mut Transaction<'_>, log: &Log) -> Result<()> {
    if GAPS.get(txn, &Digest::of(log.generation_id()).0)?.is_none() {
        return Ok(());
    }
    mark_filler(txn, log)
}

/// `log` was a chat's transcript in a backup, and has lines that the store lacked. It becomes a
/// filler if it is known to have a gap, or a damaged database has been read since it was written.
pub(crate) fn offer_filler(txn: &mut Transaction<'_>, log: &Log) -> Result<()> {
    if SALVAGED_AT_MS.get(txn, &[])? >= Some(log.modified_at_ms) {
        return mark_filler(txn, log);
    }
    offer_filler_if_needed(txn, log)
}

fn mark_filler(txn: &mut Transaction<'_>, log: &Log) -> Result<()> {
    let Some(stored) = txn.log_named(&log.name)? else { return Ok(()) };
    FILLERS.put(txn, &stored.id.0.to_be_bytes(), &())
}

fn is_filler(snapshot: &Snapshot, log: &Log) -> Result<bool> {
    let Some(stored) = snapshot.log_named(&log.name)? else { return Ok(false) };
    Ok(FILLERS.get(snapshot, &stored.id.0.to_be_bytes())?.is_some())
}

/// The fillers that are outside the trash, latest first.
pub(crate) fn fillers(snapshot: &Snapshot) -> Result<Vec<Log>> {
    let ids = HashMap::<_, _>::from_iter(FILLERS.all(snapshot)?);
    let mut stored = if ids.is_empty() { Vec::new() } else { snapshot.stored_logs()? };
    stored.retain(|log| !log.record.trashed && ids.contains_key(&log.id.0.to_be_bytes()[..]));
    let mut logs = Vec::from_iter(stored.into_iter().map(Log::from));
    logs.sort_by_key(|log| std::cmp::Reverse(log.modified_at_ms));
    Ok(logs)
}

/// Notes that `filler` has given its chat `events` events, and has no more to give.
pub(crate) fn use_up_filler(txn: &mut Transaction<'_>, filler: &Log, events: u64) -> Result<()> {
    let key = Digest::of(filler.generation_id()).0;
    match GAPS.get(txn, &key)? {
        Some(missing) if missing > events => GAPS.put(txn, &key, &(missing - events))?,
        _ => GAPS.remove(txn, &key)?,
    }
    let Some(stored) = txn.log_named(&filler.name)? else { return Ok(()) };
    FILLERS.remove(txn, &stored.id.0.to_be_bytes())
}

/// Whether every entry's parent is present, so that nothing is missing before the last entry. This
/// is more reliable than the database's sequence numbers, which can have gaps or be garbled.
fn has_every_parent(snapshot: &Snapshot, log: &StoredLog) -> Result<bool> {
    let mut ids = HashSet::new();
    let mut is_chained = false;
    for line in sound_lines_of(LogKind::Transcript, snapshot, log) {
        let line = line?;
        let record = Json::scanned(line.trim_ascii());
        if let Some(parent) = record.text("parentId") {
            if !ids.contains(&*parent) {
                return Ok(false);
            }
            is_chained = true;
        }
        ids.extend(record.text("id").map(String::from));
    }
    Ok(is_chained)
}

/// Whether the missing events have arrived since, for example from a restored copy of the database.
fn has_become_whole(snapshot: &Snapshot, log: &Log, key: &[u8]) -> Result<bool> {
    let Some((whole_count, by_ms)) = WHOLE_COUNTS.get(snapshot, key)? else { return Ok(false) };
    let Some(log) = snapshot.log_named(&log.name)? else { return Ok(false) };
    let mut count = 0;
    for line in sound_lines_of(LogKind::Transcript, snapshot, &log) {
        let at_ms = Entry::of(Json::scanned(line?.trim_ascii())).at_ms();
        count += u64::from(at_ms <= Some(by_ms));
    }
    Ok(count >= whole_count)
}

impl Mirror {
    /// Adds a finding for each of `logs` that lacks events.
    pub fn report_gaps(
        &self,
        snapshot: &Snapshot,
        logs: impl FnOnce() -> Result<Vec<Log>>,
    ) -> Result<()> {
        let gaps: HashMap<_, _> = GAPS.all(snapshot)?.into_iter().collect();
        if gaps.is_empty() {
            return Ok(());
        }
        // The store may have both a complete and a salvaged copy of one transcript. The gap is
        // reported only if no copy is complete. A filler does not count, since the chat lacks it.
        let mut lacking = BTreeMap::new();
        let (mut whole, mut fillable) = (HashSet::new(), HashSet::new());
        for log in logs()?.into_iter().filter(|log| log.kind().is_conversation() && !log.trashed) {
            let key = Digest::of(log.generation_id()).0;
            let Some(missing) = gaps.get(&key[..]) else { continue };
            if is_filler(snapshot, &log)? {
                fillable.insert(key);
                continue;
            }
            if has_become_whole(snapshot, &log, &key)? {
                whole.insert(key);
            }
            lacking.entry(key).or_insert((log, missing));
        }
        for (key, (log, missing)) in lacking.iter().filter(|(key, _)| !whole.contains(*key)) {
            let (name, chat) = (&log.name, log.key.as_deref().unwrap_or("a chat without a key"));
            let lacks = format!(
                "lacks at least {missing} event(s), which were lost when OpenClaw's database was damaged"
            );
            let is_earlier = match snapshot.row_state(chat)? {
                Some(row) => row.transcript != Some(name.transcript()),
                None => false,
            };
            let mut message = if is_earlier {
                format!(
                    "an earlier version of {chat} ({name}) {lacks}. This warning stays as long as that \
                     version is kept, even if the chat itself is whole. To see whether it is, read it with \
                     `clawstore sessions show KEY`"
                )
            } else {
                format!("{chat} ({name}) {lacks}")
            };
            if fillable.contains(key) {
                message += "; the store has an older copy, and `clawstore sessions restore --all` \
                            fills the gaps that it can from that";
            }
            let dir = self.location.store_dir();
            self.findings.add(Severity::Warning, GAP_CODE, &dir, message);
        }
        Ok(())
    }
}
