//! Copies rows. The side that changed a key wins; if both did, the newer row does.

use super::{Import, Mode, RowCheck};
use crate::openclaw::Source;
use crate::session::{Detail, Digest, LogName, Session, Sessions, Severity, SourceFormat, clock};
use crate::store::{PackedSession, Removal, RowOrigin, RowState, SeenRow, Snapshot, Transaction};
use crate::{Error, Result};

/// Bounds memory. Larger batches touch each page of an index fewer times.
const BATCH_BYTES: usize = 24 << 20;
/// Rows pass between threads in parcels of this size.
const PARCEL_BYTES: usize = 256 << 10;
const KEYS_PER_COMMIT: usize = 10_000;

/// A row of the source that the store may not have as it is.
struct Incoming {
    packed: PackedSession,
    seen: SeenRow,
    /// Its transcript's name in the source.
    transcript: Option<LogName>,
    row_bytes: u64,
    /// Whether it stands in for a lost row that had been changed here.
    went_on_here: bool,
}

impl Import<'_> {
    pub(super) fn rows(&mut self) -> Result<()> {
        let (source, store) = (self.source, self.store);
        let is_whole = source.is_whole()?;
        let mut snapshot = store.snapshot()?;
        let (mut keys, mut batch, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
        (self.tally.rows, self.tally.row_bytes) = (0, 0);
        let mut check = (self.mode == Mode::Migrate).then(RowCheck::default);
        scan_ahead(source, &mut |session| {
            keys.push(Digest::of(&session.key));
            self.tally.count_row(&session);
            check.iter_mut().for_each(|check| check.push(source, &session, self.findings));
            if let Some(incoming) = self.incoming(&snapshot, session)? {
                batch_bytes += incoming.packed.memory_bytes();
                batch.push(incoming);
            }
            if batch_bytes >= BATCH_BYTES {
                self.put_rows(std::mem::take(&mut batch), is_whole)?;
                // An old snapshot would keep the database from reusing its pages.
                (snapshot, batch_bytes) = (store.snapshot()?, 0);
            }
            Ok(())
        })?;
        drop(snapshot);
        check.into_iter().for_each(|check| check.report(source, self.findings));
        self.put_rows(batch, is_whole)?;
        self.tally.row_bytes_copied = self.tally.row_bytes_copied.min(self.tally.row_bytes);
        if is_whole {
            keys.sort_unstable();
            self.trash_missing(&keys)?;
        }
        self.update_owners()
    }

    /// `None` if the store is up to date with it.
    fn incoming(&self, snapshot: &Snapshot, mut session: Session) -> Result<Option<Incoming>> {
        let state = snapshot.row_state(&session.key)?;
        let transcript = session.transcript.take();
        // A file that has gone takes nothing with it.
        if let Some((state, name)) =
            state.as_ref().and_then(|state| Some((state, state.transcript.as_ref()?)))
            && transcript.is_none()
            && snapshot.log_named(name)?.is_some_and(|log| {
                log.record.session_id.as_deref() == session.session_id().as_deref()
            })
        {
            (session.transcript, session.header_time_ms) =
                (Some(name.clone()), state.header_time_ms);
        }
        let packed = PackedSession::new(&session)?;
        let seen = SeenRow {
            digest: packed.digest(),
            updated_at_ms: packed.updated_at_ms,
            format: self.source.format(),
        };
        if let Some(remade) = state.as_ref().filter(|state| state.origin == Some(RowOrigin::REMADE))
            && let Some(name) =
                transcript.as_ref().filter(|name| remade.transcript.as_ref() == Some(name))
            && snapshot.seen_log(name)?.map(|seen| (seen.log, seen.lines))
                != snapshot.log_named(name)?.map(|log| (Some(log.id), log.record.lines))
        {
            // The conversation went on here, so the source has only the rest of the row to give.
            session.row.set("updatedAt", remade.updated_at_ms);
            session.transcript = transcript;
            return Ok(Some(Incoming {
                packed: PackedSession::new(&session)?,
                seen,
                transcript: None,
                row_bytes: 0,
                went_on_here: true,
            }));
        }
        let is_current = state.is_some_and(|state| {
            let leads_to_the_same = transcript.is_none()
                || (transcript == state.transcript
                    && packed.header_time_ms == state.header_time_ms);
            state.origin.is_some_and(|origin| {
                origin.seen == seen && (origin.changed_here || leads_to_the_same)
            })
        });
        Ok((!is_current).then(|| Incoming {
            packed,
            seen,
            transcript,
            row_bytes: session.row.as_bytes().len() as u64,
            went_on_here: false,
        }))
    }

    fn put_rows(&mut self, mut batch: Vec<Incoming>, is_whole: bool) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        batch.sort_unstable_by(|a, b| a.packed.key.cmp(&b.packed.key));
        Self::commit(self.store, self.source, self.mode, |txn| {
            batch.into_iter().try_fold(false, |written, incoming| {
                Ok(self.put_row(txn, incoming, is_whole)? | written)
            })
        })
    }

    /// Says whether the source's row had changed.
    fn put_row(
        &mut self,
        txn: &mut Transaction<'_>,
        incoming: Incoming,
        is_whole: bool,
    ) -> Result<bool> {
        let (key, seen) = (incoming.packed.key.clone(), incoming.seen);
        let Some(state) = txn.row_state(&key)? else {
            match txn.removed_row(&key)? {
                Some(before)
                    if !has_changed(&before, &seen)
                        || (!is_whole && seen.updated_at_ms <= before.updated_at_ms) =>
                {
                    return if before == seen || !is_whole {
                        Ok(false)
                    } else {
                        txn.set_removed_row(Digest::of(&key), Some(&seen)).map(|()| false)
                    };
                }
                Some(_) => revive(txn, &key)?,
                None => {}
            }
            return self.take_row(txn, incoming).map(|()| true);
        };
        if state.origin == Some(RowOrigin::REMADE) {
            match incoming.went_on_here
                || incoming.transcript == state.transcript
                || seen.updated_at_ms > state.updated_at_ms
            {
                true => self.take_row(txn, incoming)?,
                false => txn.set_row_origin(&key, RowOrigin { seen, changed_here: true })?,
            }
            return Ok(false);
        }
        let changed_there = state.origin.is_none_or(|origin| has_changed(&origin.seen, &seen));
        let changed_here = state.origin.is_none_or(|origin| origin.changed_here);
        let is_newer = seen.updated_at_ms > state.updated_at_ms;
        if changed_here && changed_there {
            let winner = if is_newer { "OpenClaw's" } else { "the store's" };
            let message = format!(
                "{key} was changed both here and by OpenClaw; {winner} row is the newer and is kept, and so are both transcripts"
            );
            self.findings.add(Severity::Warning, "row_conflict", self.source.path(), message);
        }
        if changed_here && !(changed_there && is_newer) {
            txn.set_row_origin(&key, RowOrigin { seen, changed_here })?;
        } else if seen.updated_at_ms >= state.updated_at_ms
            || (is_whole && !self.has_fallen_back(&state))
        {
            self.take_row(txn, incoming)?;
        } else {
            // An older row, from a backup or from files that a database had replaced.
            return Ok(false);
        }
        Ok(changed_there)
    }

    /// Whether the row came from a database, and only legacy files are left now.
    fn has_fallen_back(&self, state: &RowState) -> bool {
        self.source.format() == SourceFormat::Legacy
            && state.origin.is_some_and(|origin| origin.seen.format != SourceFormat::Legacy)
    }

    fn take_row(
        &mut self,
        txn: &mut Transaction<'_>,
        Incoming { mut packed, seen, transcript, row_bytes, went_on_here }: Incoming,
    ) -> Result<()> {
        if let Some(name) = transcript {
            packed.transcript = self.claim(txn, &name)?;
        }
        self.tally.count_copied_row(row_bytes);
        txn.put_packed(packed, Some(RowOrigin { seen, changed_here: went_on_here }))
    }

    /// Gives the source's log `name` that name here too, out of the trash or from a rival.
    fn claim(&mut self, txn: &mut Transaction<'_>, name: &LogName) -> Result<Option<LogName>> {
        let Some(id) = txn.seen_log(name)?.and_then(|seen| seen.log) else { return Ok(None) };
        let Some(log) = txn.log_by_id(id)? else {
            // It expired here, and the source's row has come back to life: read it again.
            self.unsettled = true;
            return txn.set_seen_log(Digest::of(name.as_str()), None).map(|()| None);
        };
        if log.record.name != *name {
            txn.displace(name)?;
        }
        txn.relabel(&log, |record| (record.name, record.trashed) = (name.clone(), false))?;
        Ok(Some(name.clone()))
    }

    /// `in_source` is sorted.
    fn trash_missing(&self, in_source: &[Digest]) -> Result<()> {
        let is_missing = |key: &Result<String>| {
            key.as_ref().map_or(true, |key| in_source.binary_search(&Digest::of(key)).is_err())
        };
        let missing: Vec<String> =
            self.store.snapshot()?.keys_from_source().filter(is_missing).collect::<Result<_>>()?;
        let removal = Removal::new(Removal::BY_OPENCLAW, clock::now_ms());
        missing.chunks(KEYS_PER_COMMIT).try_for_each(|keys| {
            Self::commit(self.store, self.source, self.mode, |txn| {
                let mut written = false;
                for key in keys {
                    let is_as_it_came = |state: RowState| {
                        state.origin.is_some_and(|origin| !origin.changed_here)
                            && !self.has_fallen_back(&state)
                    };
                    if txn.row_state(key)?.is_some_and(is_as_it_came) {
                        txn.trash_session(key, &removal)?;
                        // It was not we who removed it, so nothing holds it back if it returns.
                        txn.set_removed_row(Digest::of(key), None)?;
                        written = true;
                    }
                }
                Ok(written)
            })
        })
    }

    /// A log without a session here goes to the key that the source gives it.
    fn update_owners(&self) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        let mut moves = Vec::new();
        for source in self.source.source_logs()? {
            let Some((key, id)) = source
                .log
                .key
                .as_ref()
                .zip(snapshot.seen_log(&source.log.name)?.and_then(|seen| seen.log))
            else {
                continue;
            };
            let Some(log) = snapshot
                .log_by_id(id)?
                .filter(|log| log.record.key.as_ref() != Some(key) && !log.record.trashed)
            else {
                continue;
            };
            if log
                .record
                .key
                .map(|owner| snapshot.row_state(&owner))
                .transpose()?
                .flatten()
                .is_none()
            {
                moves.push((id, key));
            }
        }
        if moves.is_empty() {
            return Ok(());
        }
        self.store.transact(|txn| {
            moves.into_iter().try_for_each(|(id, key)| {
                txn.log_by_id(id)?
                    .map(|log| txn.relabel(&log, |record| record.key = Some(key.clone())))
                    .transpose()
                    .map(drop)
            })
        })
    }
}

/// A scan of whole rows that parses the next ones while `visit` hashes and stores the last.
fn scan_ahead(source: &Source, visit: &mut dyn FnMut(Session) -> Result<()>) -> Result<()> {
    let (sender, parcels) = crossbeam_channel::bounded(1);
    let scan = move || {
        let send = |parcel| {
            sender.send(Ok(parcel)).map_err(|_| Error::Invalid("nobody waits for the rows".into()))
        };
        let (mut parcel, mut parcel_bytes) = (Vec::new(), 0);
        let scanned = source.scan(Detail::Whole, &mut |session| {
            parcel_bytes += size_of::<Session>() + session.row.as_bytes().len();
            parcel.push(session);
            if parcel_bytes < PARCEL_BYTES {
                return Ok(());
            }
            parcel_bytes = 0;
            send(std::mem::take(&mut parcel))
        });
        // Fails only if `visit` has, whose error is the one to report.
        let _ = sender.send(scanned.map(|()| parcel));
    };
    std::thread::scope(|scope| {
        scope.spawn(scan);
        parcels.into_iter().try_for_each(|parcel| parcel?.into_iter().try_for_each(&mut *visit))
    })
}

/// An upgrade of OpenClaw rewrites every row, and that is no change to the session.
fn has_changed(before: &SeenRow, now: &SeenRow) -> bool {
    before.digest != now.digest
        && (before.format == now.format || before.updated_at_ms != now.updated_at_ms)
}

/// A session that was removed here and has changed in the source comes back with its history.
fn revive(txn: &mut Transaction<'_>, key: &str) -> Result<()> {
    txn.set_removed_row(Digest::of(key), None)?;
    txn.logs_of(key)?
        .iter()
        .try_for_each(|log| txn.relabel(log, |record| record.trashed = false).map(drop))
}
