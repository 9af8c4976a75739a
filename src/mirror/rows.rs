//! Copies rows, and gives each stored log the name and the key that the source has for it.

use std::collections::{HashMap, HashSet};

use super::texts::RowTexts;
use super::{Mode, Pass, RowCheck, SeenLog, stored_copy};
use crate::Result;
use crate::openclaw::Source;
use crate::session::{
    ArchiveReason, Detail, Digest, LogKind, LogName, RowOrigin, SeenRow, Session, Severity,
    SourceFormat,
};
use crate::store::{PackedSession, RowState, Snapshot, Transaction, TrashId};

/// Rows are committed once this many bytes have gathered. A larger batch would rewrite the pages of
/// an index less often, but take more memory.
const BATCH_BYTES: usize = 12 << 20;
/// Rows pass between threads in parcels of this size.
const PARCEL_BYTES: usize = 256 << 10;

/// A row of the source that the store is to take.
struct Incoming {
    packed: PackedSession,
    origin: RowOrigin,
    /// Its transcript's name in the source, unless it keeps the one that it has here.
    transcript: Option<LogName>,
    /// The trash entry that holds this same session, if the session has come back in the source.
    revives: Option<TrashId>,
    row_bytes: u64,
}

/// What becomes of one row of the source.
enum Verdict {
    /// The store is left as it is, with or without a row.
    Leave,
    Take,
    /// The store keeps its row, and only records the version of the source's row.
    Note,
    /// A repair lost the row of a conversation that continued in the store. The source's row takes
    /// its place, with the store's time.
    Complete,
}

/// The latest entry of the trash for each key and session id.
type Revivable = HashMap<(String, Option<String>), TrashId>;

impl Pass<'_> {
    pub(super) fn copy_rows(&mut self, texts: &RowTexts) -> Result<()> {
        let (source, store, keys) =
            (self.source, self.store, self.subset.as_ref().map(|of| of.keys));
        let (is_whole, is_migration) = (source.is_whole()?, self.mode == Mode::Migrate);
        let mut snapshot = store.snapshot()?;
        let (mut in_source, mut batch, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
        let (mut revivable, mut needed_whole) = (None, HashSet::new());
        (self.tally.rows, self.tally.row_bytes) = (0, 0);
        let mut check = is_migration.then(RowCheck::default);
        // Returns the key of a brief row that has to be read again, whole.
        let mut take = |session: Session| -> Result<Option<String>> {
            let is_brief = session.row.detail() == Detail::Brief;
            if is_brief && !has_as_it_is(&snapshot, &session, texts, source.format())? {
                return Ok(Some(session.key));
            }
            in_source.push(Digest::of(&session.key));
            self.tally.count_row(&session);
            if let Some(check) = &mut check {
                check.push(source, &session, self.findings());
            }
            if !is_brief
                && let Some(incoming) =
                    self.incoming(&snapshot, session, texts, is_whole, &mut revivable)?
            {
                batch_bytes += incoming.packed.memory_bytes();
                batch.push(incoming);
            }
            if batch_bytes >= BATCH_BYTES {
                self.put_rows(std::mem::take(&mut batch))?;
                // An old snapshot would keep the database from reusing its pages.
                (snapshot, batch_bytes) = (store.snapshot()?, 0);
            }
            Ok(None)
        };
        let wanted = |key: &str| keys.is_none_or(|keys| keys.contains(key));
        let detail = |key: &str, text: &[u8]| {
            let enough = texts.detail_for(key, text);
            if is_migration { Detail::Whole } else { enough }
        };
        scan_ahead(source, |visit| source.scan_chosen(&detail, &wanted, visit), &mut |session| {
            take(session).map(|key| needed_whole.extend(key))
        })?;
        if !needed_whole.is_empty() {
            let wanted = |key: &str| needed_whole.contains(key);
            source.scan_keys(Detail::Whole, &wanted, &mut |session| take(session).map(drop))?;
        }
        drop(snapshot);
        if let Some(check) = check {
            check.report(source, self.findings());
        }
        self.put_rows(batch)?;
        self.tally.row_bytes_copied = self.tally.row_bytes_copied.min(self.tally.row_bytes);
        in_source.sort_unstable();
        let in_source = |key: &str| in_source.binary_search(&Digest::of(key)).is_ok();
        if is_whole && keys.is_none() && !source.is_narrowed() {
            self.trash_missing(in_source)?;
        }
        self.align_logs(in_source)
    }

    /// Decides what to do with one row of the source. `None` if there is nothing to copy.
    fn incoming(
        &mut self,
        snapshot: &Snapshot,
        mut session: Session,
        texts: &RowTexts,
        is_whole: bool,
        revivable: &mut Option<Revivable>,
    ) -> Result<Option<Incoming>> {
        let state = snapshot.row_state(&session.key)?;
        let is_made_up =
            self.source.damage().is_some_and(|of| of.remade.contains_key(&session.key));
        if is_made_up && state.is_some() {
            return Ok(None);
        }
        let mut transcript = session.transcript.take();
        // If the source's file was deleted, keep our copy of its transcript.
        if let Some(state) = state.as_ref().filter(|_| transcript.is_none())
            && let Some(name) = &state.transcript
            && let Some(log) = snapshot.log_named(name)?
            && log.record.session_id.as_deref() == session.session_id().as_deref()
        {
            session.transcript = Some(name.clone());
            session.header_time_ms = state.header_time_ms;
        }
        let mut packed = PackedSession::new(&session)?;
        let (digest, format) = (packed.digest(), self.source.format());
        texts.learn(&session.key, session.row.as_bytes().len(), digest);
        let seen = SeenRow { digest, updated_at_ms: packed.updated_at_ms, format };
        let mut origin = RowOrigin { seen, changed_here: false };
        let verdict = match &state {
            Some(ours)
                if ours.origin == Some(RowOrigin::REMADE) && !self.relation.role.follows() =>
            {
                judge_remade(snapshot, ours, &seen, transcript.as_ref())?
            }
            Some(ours) => self.judge_known(ours, &packed, &seen, transcript.as_ref(), is_whole)?,
            None => self.judge_new(snapshot, &session.key, &seen, is_whole)?,
        };
        match verdict {
            Verdict::Leave => return Ok(None),
            Verdict::Take => {}
            Verdict::Note => {
                origin.changed_here = true;
                return self.commit(|txn| txn.set_row_origin(&session.key, origin)).map(|()| None);
            }
            Verdict::Complete => {
                session.row.set("updatedAt", state.as_ref().and_then(|ours| ours.updated_at_ms));
                session.transcript = transcript.take();
                (packed, origin.changed_here) = (PackedSession::new(&session)?, true);
            }
        }
        let mut revives = None;
        if state.is_none() && self.subset.is_none() {
            if revivable.is_none() {
                *revivable = Some(sessions_in_trash(snapshot)?);
            }
            let identity = (session.key.clone(), session.session_id().map(Into::into));
            revives = revivable.as_mut().and_then(|entries| entries.remove(&identity));
        }
        let row_bytes = session.row.as_bytes().len() as u64;
        Ok(Some(Incoming { packed, origin, transcript, revives, row_bytes }))
    }

    /// The verdict for a key that has no row in the store.
    fn judge_new(
        &mut self,
        snapshot: &Snapshot,
        key: &str,
        seen: &SeenRow,
        is_whole: bool,
    ) -> Result<Verdict> {
        let removed = snapshot.removed_row(key)?;
        if removed.is_some() && self.mode == Mode::OwnEdit {
            return self
                .commit(|txn| txn.set_removed_row(Digest::of(key), Some(seen)))
                .map(|()| Verdict::Leave);
        }
        // A damaged index is filled in from its backup, so a row that is no newer is not a change.
        let is_unchanged = removed.is_some_and(|before| {
            before.digest == seen.digest
                || (!is_whole && seen.updated_at_ms <= before.updated_at_ms)
        });
        if is_unchanged && !self.relation.role.follows() {
            return Ok(Verdict::Leave);
        }
        // While the store follows, a removal reaches OpenClaw, so a different row is a new chat.
        let is_back = is_unchanged || (removed.is_some() && !self.relation.role.follows());
        if !is_unchanged && !self.relation.is_recovering {
            self.note_write()?;
        }
        if is_back {
            let message = format!(
                "{key} was removed from the store only, and OpenClaw still has it, so it is listed again; `clawstore sessions delete` removes it from both"
            );
            self.findings().add(
                Severity::Warning,
                "removed_only_here",
                self.source.path(),
                message,
            );
        }
        Ok(Verdict::Take)
    }

    /// The verdict for a key whose row in the store is `ours`.
    fn judge_known(
        &mut self,
        ours: &RowState,
        theirs: &PackedSession,
        seen: &SeenRow,
        transcript: Option<&LogName>,
        is_whole: bool,
    ) -> Result<Verdict> {
        let before = ours.origin.map(|origin| origin.seen);
        let has_changed = before.is_none_or(|before| before.digest != seen.digest);
        // The row may be from a backup of the index, or from legacy files that a database replaced.
        let may_be_outdated = !is_whole
            || (seen.format == SourceFormat::Legacy
                && before.is_some_and(|before| before.format != SourceFormat::Legacy));
        if may_be_outdated && seen.updated_at_ms < ours.updated_at_ms {
            return Ok(Verdict::Leave);
        }
        if has_changed && ours.origin != Some(RowOrigin::REMADE) {
            self.note_write()?;
        }
        if ours.is_written_here() && !self.relation.role.follows() {
            return Ok(if has_changed && self.mode == Mode::OwnEdit {
                Verdict::Note
            } else {
                Verdict::Leave
            });
        }
        if ours.is_written_here() && ours.origin != Some(RowOrigin::REMADE) {
            let message = format!(
                "the store had its own version of {}, and the chat goes on with OpenClaw's; the transcripts of both versions are kept",
                theirs.key
            );
            self.findings().add(Severity::Warning, "row_conflict", self.source.path(), message);
        }
        let is_current = !ours.is_written_here()
            && before == Some(*seen)
            && leads_to_the_same(ours, transcript, theirs.header_time_ms);
        Ok(if is_current { Verdict::Leave } else { Verdict::Take })
    }

    fn put_rows(&mut self, mut batch: Vec<Incoming>) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        batch.sort_unstable_by(|a, b| a.packed.key.cmp(&b.packed.key));
        batch.iter().for_each(|incoming| self.tally.count_copied_row(incoming.row_bytes));
        self.commit(|txn| {
            for Incoming { mut packed, origin, transcript, revives, .. } in batch {
                if let Some(entry) = revives {
                    txn.dissolve(entry, Some(&packed.key))?;
                }
                if let Some(name) = transcript {
                    packed.transcript = claim(txn, &name, None)?;
                }
                if txn.removed_row(&packed.key)?.is_some() {
                    txn.set_removed_row(Digest::of(&packed.key), None)?;
                }
                txn.put_packed(packed, Some(origin))?;
            }
            Ok(())
        })
    }

    /// Aligns stored logs with the source. If the store follows, a live key's logs leave the trash
    /// and take the source's names. In any role, a log without a session here gets the source's
    /// key.
    fn align_logs(&self, in_source: impl Fn(&str) -> bool) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        let (mut claims, mut moves) = (Vec::new(), Vec::new());
        for theirs in self.source.source_logs()?.iter().map(|found| &found.log) {
            let Some(key) = &theirs.key else { continue };
            let Some(id) = SeenLog::of(&snapshot, &theirs.name)?.and_then(|seen| seen.log) else {
                continue;
            };
            let Some(ours) = snapshot.log_by_id(id)?.map(|log| log.record) else { continue };
            let is_live_history = self.relation.role.follows()
                && theirs.kind() != LogKind::Archive(ArchiveReason::Deleted)
                && in_source(key);
            if is_live_history && (ours.trashed || ours.name != theirs.name) {
                claims.push((&theirs.name, key));
            } else if !ours.trashed && ours.key.as_ref() != Some(key) {
                let owner = ours.key.map(|owner| snapshot.row_state(&owner)).transpose()?;
                moves.extend(owner.flatten().is_none().then_some((id, key)));
            }
        }
        if claims.is_empty() && moves.is_empty() {
            return Ok(());
        }
        self.commit(|txn| {
            for (name, key) in claims {
                claim(txn, name, Some(key))?;
            }
            for (id, key) in moves {
                if let Some(log) = txn.log_by_id(id)? {
                    txn.relabel(&log, |record| record.key = Some(key.clone()))?;
                }
            }
            Ok(())
        })
    }
}

/// Whether the store has an unchanged copy of a row whose text is known.
fn has_as_it_is(
    snapshot: &Snapshot,
    theirs: &Session,
    texts: &RowTexts,
    format: SourceFormat,
) -> Result<bool> {
    Ok(snapshot.row_state(&theirs.key)?.is_some_and(|ours| {
        let seen = ours.origin.map(|origin| (origin.seen.digest, origin.seen.format));
        !ours.is_written_here()
            && seen == texts.digest_of(&theirs.key).zip(Some(format))
            && leads_to_the_same(&ours, theirs.transcript.as_ref(), theirs.header_time_ms)
    }))
}

fn leads_to_the_same(ours: &RowState, theirs: Option<&LogName>, header_ms: Option<i64>) -> bool {
    theirs.is_none() || (theirs == ours.transcript.as_ref() && header_ms == ours.header_time_ms)
}

/// The verdict for a row that a repair made from its transcript, in a store that owns the sessions.
fn judge_remade(
    snapshot: &Snapshot,
    ours: &RowState,
    seen: &SeenRow,
    transcript: Option<&LogName>,
) -> Result<Verdict> {
    let Some(name) = transcript.filter(|name| ours.transcript.as_ref() == Some(name)) else {
        let is_newer = seen.updated_at_ms > ours.updated_at_ms;
        return Ok(if is_newer { Verdict::Take } else { Verdict::Note });
    };
    let copied = SeenLog::of(snapshot, name)?.map(|seen| (seen.log, seen.lines));
    let stored = snapshot.log_named(name)?.map(|log| (Some(log.id), log.record.lines));
    Ok(if copied == stored { Verdict::Take } else { Verdict::Complete })
}

fn sessions_in_trash(snapshot: &Snapshot) -> Result<Revivable> {
    let entries = snapshot.trash()?.into_iter().filter_map(|entry| {
        let session = entry.session?;
        let session_id = session.session_id().map(Into::into);
        Some(((session.key, session_id), entry.id))
    });
    Ok(entries.collect())
}

/// Gives our copy of the source's log `name` that name, and `key` if one is given. The copy leaves
/// the trash, and any other log with the name is renamed. Returns the name if there is a copy.
fn claim(txn: &mut Transaction<'_>, name: &LogName, key: Option<&str>) -> Result<Option<LogName>> {
    let Some(log) = stored_copy(txn, name)? else { return Ok(None) };
    if log.record.name != *name {
        txn.displace(name)?;
    }
    txn.relabel(&log, |record| {
        record.name = name.clone();
        record.trashed = false;
        record.key = key.map(str::to_owned).or(record.key.take());
    })?;
    Ok(Some(name.clone()))
}

/// Runs `scan` on another thread, so that it parses rows while `visit` hashes and stores earlier
/// ones.
fn scan_ahead(
    source: &Source,
    scan: impl FnOnce(&mut dyn FnMut(Session) -> Result<()>) -> Result<()> + Send,
    visit: &mut dyn FnMut(Session) -> Result<()>,
) -> Result<()> {
    if source.is_narrowed() {
        return scan(visit);
    }
    let (sender, parcels) = crossbeam_channel::bounded(1);
    let scan = move || {
        // Sending fails only if `visit` has failed, and then that error is the one reported.
        let send = |parcel| sender.send(Ok(parcel)).map_err(|_| source.changed());
        let (mut parcel, mut parcel_bytes) = (Vec::new(), 0);
        let scanned = scan(&mut |session| {
            parcel_bytes += size_of::<Session>() + session.row.as_bytes().len();
            parcel.push(session);
            if parcel_bytes < PARCEL_BYTES {
                return Ok(());
            }
            parcel_bytes = 0;
            send(std::mem::take(&mut parcel))
        });
        let _ = sender.send(scanned.map(|()| parcel));
    };
    std::thread::scope(|scope| {
        scope.spawn(scan);
        parcels.into_iter().try_for_each(|parcel| parcel?.into_iter().try_for_each(&mut *visit))
    })
}
