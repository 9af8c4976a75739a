//! Masks a secret in all that the agent has said or been told, and then looks for what is left.

mod mask;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::mask::Mask;
use super::Holder;
use super::purge::{agent_files, file_has};
use super::venue::{self, Folder, RowChange};
use crate::Result;
use crate::derived;
use crate::mirror::{history_of, marks_of, retrying};
use crate::openclaw::{Source, wal_of};
use crate::ops::edit::Rewrite;
use crate::ops::ingest::Receipt;
use crate::ops::read::credentials;
use crate::ops::spool::Records;
use crate::ops::{Owner, Scope, Target};
use crate::session::{Chunk, Chunks, Detail, Log, LogKind, Session, Sessions, SourceFormat};
use crate::store::{Purged, Store, Tombstone, Transaction};
use crate::sync::map_in_order;

/// What to mask.
#[derive(Clone, Default)]
pub struct Secrets {
    /// These, as they are written.
    pub texts: BTreeSet<String>,
    /// And all that looks like a credential.
    pub finds_credentials: bool,
}

/// What a scrub changes, or would. It quotes no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scrub {
    /// How many texts were looked for.
    pub text_count: usize,
    /// The sessions that have one in their row or their history, and the logs that have no session.
    pub names: BTreeSet<String>,
    /// How many records and rows have one, in all copies.
    pub record_count: u64,
    /// The generations that have one.
    pub session_ids: BTreeSet<String>,
    /// Where one can still be found afterwards. A plan does not look.
    pub still_held_by: BTreeSet<Holder>,
}

/// What [`scrub`] would do.
pub fn plan_scrub(target: &Target, secrets: &Secrets) -> Result<Scrub> {
    plan(target, secrets).map(|(_, plan)| plan)
}

fn plan(target: &Target, secrets: &Secrets) -> Result<(Mask, Scrub)> {
    let mut texts = secrets.texts.clone();
    if secrets.finds_credentials {
        texts.extend(credentials::by_session(target)?.into_values().flatten());
    }
    let mask = Mask::of(&texts)?;
    let plan = target.read(Scope::Everything, |view| {
        let mut plan = Scrub { text_count: texts.len(), ..Scrub::default() };
        for (log, count) in logs_with_text(&**view, view.logs()?, &mask)? {
            plan.session_ids.insert(log.generation_id().to_owned());
            plan.names.insert(log.key.unwrap_or_else(|| log.name.to_string()));
            plan.record_count += count;
        }
        for session in masked_rows(&**view, &mask)? {
            plan.names.insert(session.key);
            plan.record_count += 1;
        }
        Ok(plan)
    })?;
    Ok((mask, plan))
}

/// Masks `secrets` in the store, its trash and index included, and in OpenClaw's files. A session
/// that is live in OpenClaw's database gets a masked generation through its import. OpenClaw must
/// be stopped, and this waits until nobody else has the store open.
///
/// If this is cut short, running it again finishes the work.
pub fn scrub(target: &Target, secrets: &Secrets, now_ms: i64) -> Result<Scrub> {
    venue::refuse_if_running(target)?;
    let (mask, mut done) = plan(target, secrets)?;
    let has_database =
        venue::source_format(target)?.is_some_and(|format| format != SourceFormat::Legacy);
    if has_database && target.owner()? != Owner::Store {
        replace_live_sessions(target, &mask, &done.names, now_ms)?;
    }
    target.read(Scope::Everything, |_| Ok(()))?;
    let has_store = target.store()?.is_some();
    let store = has_store.then(|| target.store_alone()).transpose()?;
    // The files first: what they still had would be copied in again.
    if let Some(mirror) = &target.mirror {
        let is_owner = |store: &Store| mirror.is_owned_by(store);
        let was_owner = store.as_ref().map(is_owner).transpose()?.unwrap_or(false);
        let has_changed = retrying(|| mask_files(target, &mirror.source()?, &mask))?;
        store.iter().try_for_each(|store| mask_store(store, &mask, has_database))?;
        if let Some(store) = store.as_ref().filter(|_| has_changed && was_owner) {
            // That write was not OpenClaw's.
            mirror.stay_owner(store)?;
        }
        done.still_held_by = retrying(|| holders(target, &mirror.source()?, &mask))?;
    } else {
        store.iter().try_for_each(|store| mask_store(store, &mask, false))?;
    }
    Ok(done)
}

/// Each of `logs` that has one of the texts, with the number of its records that do.
fn logs_with_text(sessions: &dyn Sessions, logs: Vec<Log>, mask: &Mask) -> Result<Vec<(Log, u64)>> {
    let count = |(): &mut (), log: Log| -> Result<_> {
        let counts = sessions.read(&log.name)?.map(|chunk| Ok(mask.chunk(log.kind(), &mut chunk?)));
        let count = counts.sum::<Result<u64>>()?;
        Ok((count > 0).then_some((log, count)))
    };
    let logs = logs.into_iter().filter(|_| mask.spellings.patterns_len() > 0);
    map_in_order(logs, 64, |_| 1, count, |each| each.filter_map(Result::transpose).collect())
}

/// The sessions whose row has one of the texts, masked.
fn masked_rows(sessions: &dyn Sessions, mask: &Mask) -> Result<Vec<Session>> {
    let mut found = Vec::new();
    sessions.scan(Detail::Whole, &mut |session| {
        found.extend(mask.row(&session.row).map(|row| Session { row, ..session }));
        Ok(())
    })?;
    Ok(found)
}

fn masked<'s>(sessions: &'s dyn Sessions, log: &Log, mask: &'s Mask) -> Result<Chunks<'s>> {
    let kind = log.kind();
    Ok(Box::new(sessions.read(&log.name)?.map(move |chunk| {
        let mut chunk = chunk?;
        mask.chunk(kind, &mut chunk);
        Ok(chunk)
    })))
}

fn replace_live_sessions(
    target: &Target,
    mask: &Mask,
    keys: &BTreeSet<String>,
    now_ms: i64,
) -> Result<()> {
    let live = target.read(Scope::Rows, |view| view.sessions(keys, Detail::Brief))?;
    let mut edit = |sessions: &dyn Sessions, mut session: Session| {
        let Some(transcript) = session.transcript.clone() else { return Ok(None) };
        let mut has_changed = mask.row(&session.row).map(|row| session.row = row).is_some();
        let mut records = Records::default();
        sessions.for_each_record(&transcript, &mut |record| {
            let masked = mask.record(record.raw());
            has_changed |= masked.is_some();
            records.push(masked.as_deref().unwrap_or(record.raw()))
        })?;
        Ok(has_changed.then_some(Rewrite { session, transcript, appends: false, records }))
    };
    for key in live.keys() {
        retrying(|| venue::choose(target)?.rewrite(key, now_ms, &mut edit))?;
    }
    Ok(())
}

/// Returns whether it changed any.
fn mask_files(target: &Target, source: &Source, mask: &Mask) -> Result<bool> {
    let folder = Folder::new(target.options.disk.as_ref(), source);
    let files =
        source.source_logs()?.iter().filter(|found| !found.in_database && !found.is_leftover);
    let paths: HashMap<_, _> = files.clone().map(|found| (&found.log.name, &found.path)).collect();
    let logs = logs_with_text(source, files.map(|found| found.log.clone()).collect(), mask)?;
    for (log, _) in &logs {
        folder.rewrite_file(paths[&log.name], masked(source, log, mask)?, log.modified_at_ms)?;
    }
    if source.format() != SourceFormat::Legacy || !source.is_whole()? {
        return Ok(!logs.is_empty());
    }
    let rows = masked_rows(source, mask)?;
    if !rows.is_empty() {
        let changes =
            rows.iter().map(|session| (session.key.as_str(), RowChange::Replace(session.clone())));
        folder.change_index(&changes.collect(), std::iter::empty())?;
    }
    Ok(!logs.is_empty() || !rows.is_empty())
}

/// With `has_database`, OpenClaw keeps the text, and must not bring it back.
fn mask_store(store: &Store, mask: &Mask, has_database: bool) -> Result<()> {
    let snapshot = store.snapshot()?;
    let (logs, rows) =
        (logs_with_text(&snapshot, snapshot.logs()?, mask)?, masked_rows(&snapshot, mask)?);
    let (mut removed, mut tombstones) = (Vec::new(), Vec::new());
    for entry in snapshot.trash()? {
        let session = snapshot.trashed_session(entry.id)?;
        removed.extend(session.and_then(|session| {
            Some((entry.id, Session { row: mask.row(&session.row)?, ..session }))
        }));
    }
    // A masked line of a conversation is known by its id. A trajectory's lines have none.
    for (log, _) in logs.iter().filter(|(log, _)| has_database && log.kind() == LogKind::Trajectory)
    {
        let mut marks = Vec::new();
        snapshot.for_each_record(&log.name, &mut |record| {
            let masked =
                mask.json(record.raw()).map(|_| Chunk::Data([record.raw(), b"\n"].concat()));
            marks.extend(masked.iter().flat_map(|line| marks_of(log.kind(), line)));
            Ok(())
        })?;
        tombstones.push(Tombstone::Log { log: None, history: history_of(log), marks });
    }
    let mut rewritten = HashSet::new();
    for (log, _) in &logs {
        rewritten.extend(snapshot.log_named(&log.name)?.map(|stored| stored.id));
    }
    drop(snapshot);
    // Even with nothing to mask: a log that was deleted may have left the text in dead blocks.
    let purged = Purged {
        keys: rows.iter().map(|session| session.key.as_str()).collect(),
        names: logs.iter().map(|(log, _)| log.name.as_str()).collect(),
        has_text: Some(&|bytes| mask.is_in(bytes)),
    };
    let rewrite = |txn: &mut Transaction<'_>| {
        let before = store.snapshot()?;
        for (log, _) in &logs {
            txn.rewrite_log(&log.name, masked(&before, log, mask)?)?;
        }
        rows.iter().try_for_each(|session| txn.replace_row_text(session))?;
        removed.iter().try_for_each(|(id, session)| txn.replace_trashed_row(*id, session))?;
        txn.edit_event_answers(|answer| {
            let (head, json) = Receipt::split_stored(answer);
            Some([head, &mask.json(json)?].concat())
        })?;
        tombstones.iter().try_for_each(|tombstone| txn.add_tombstone(tombstone))?;
        derived::forget_deleted(&before, txn, &rewritten)
    };
    derived::keeping_other_words(store, &rewritten, || store.erase(&purged, rewrite))
}

fn holders(target: &Target, source: &Source, mask: &Mask) -> Result<BTreeSet<Holder>> {
    let Some(location) = target.location() else { return Ok(BTreeSet::new()) };
    let in_database = source.source_logs()?.iter().filter(|found| found.in_database);
    let logs = logs_with_text(source, in_database.map(|found| found.log.clone()).collect(), mask)?;
    let mut holders = BTreeSet::from_iter(
        logs.first().map(|_| Holder::DatabaseArchive(source.path().to_owned())),
    );
    let database = location.database()?;
    for path in agent_files(location, &HashSet::from([target.store_dir().to_owned()]))? {
        let is_database =
            database.as_ref().is_some_and(|main| *main == path || wal_of(main) == path);
        if (logs.is_empty() || !is_database) && file_has(&path, &mask.spellings)? {
            holders.insert(if is_database {
                Holder::DatabasePages(path)
            } else {
                Holder::File(path)
            });
        }
    }
    Ok(holders)
}
