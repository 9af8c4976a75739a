//! Brings a store up to date with its source. Migration is the first such run.
//!
//! Logs are copied before the rows that lead to them, and the source's fingerprint is stored
//! last. Every commit on the way leaves a sound store from which the next run carries on.

mod copy;
mod health;
mod plan;
mod purged;
mod rehearsal;
mod rows;
mod sieve;
mod tally;

use self::health::{HealthCheck, RowCheck};
pub(super) use self::purged::{history_of, marks_of};
pub(super) use self::rehearsal::rehearse;
pub(super) use self::tally::Tally;
pub use self::tally::{ByteCounts, Progress};
use super::target::MAX_ATTEMPTS;
use crate::openclaw::{Location, Source, SourceLog};
use crate::session::{Findings, Severity};
use crate::store::{SourceState, Store, Transaction};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Looks at everything that changed in full, reports on it, and makes the store the owner.
    Migrate,
    /// Does as little as it can, and notes that OpenClaw has written.
    CatchUp,
}

struct Import<'a> {
    source: &'a Source,
    store: &'a Store,
    mode: Mode,
    findings: &'a Findings,
    progress: &'a dyn Fn(Progress),
    tally: Tally,
    /// Whether the source moved under this pass, so that another is needed.
    unsettled: bool,
    logs_unread: bool,
}

/// The caller holds the maintenance lock. Returns the source as last read, and what was copied.
pub(super) fn run(
    location: &Location,
    store: &Store,
    mode: Mode,
    findings: &Findings,
    progress: &dyn Fn(Progress),
) -> Result<(Source, Tally)> {
    let (mut tally, mut attempt) = (Tally::default(), 0);
    loop {
        attempt += 1;
        // Taken first: whatever OpenClaw writes from now on makes the store stale again.
        let fingerprint = location.fingerprint()?;
        let outcome = Source::open(location, findings).and_then(|source| {
            let mut import = Import {
                source: &source,
                store,
                mode,
                findings,
                progress,
                tally: tally.clone(),
                unsettled: false,
                logs_unread: false,
            };
            let outcome = import.logs().and_then(|()| import.rows());
            let Import { unsettled, logs_unread, .. } = import;
            tally = import.tally;
            outcome.map(|()| (source, unsettled, logs_unread))
        });
        let (source, unsettled, logs_unread) = match outcome {
            Ok((_, true, _)) | Err(Error::SourceChanged { .. }) if attempt < MAX_ATTEMPTS => {
                continue;
            }
            other => other?,
        };
        source.confirm()?;
        store.transact(|txn| {
            let before = txn.source_state()?;
            if mode == Mode::Migrate {
                txn.take_in_left_files()?;
            }
            let state = SourceState {
                migrated: true,
                written_since: before.written_since && mode == Mode::CatchUp,
                logs_unread,
                fingerprint: (!unsettled).then_some(fingerprint),
                format: source.exists().then(|| source.format()).or(before.format),
            };
            if state == before { Ok(()) } else { txn.set_source_state(&state) }
        })?;
        tracing::debug!(?mode, rows = tally.rows_copied, logs = tally.logs.len(), "up to date");
        return Ok((source, tally));
    }
}

impl Import<'_> {
    /// `work` says whether what it stored shows that OpenClaw has written.
    fn commit(
        store: &Store,
        source: &Source,
        mode: Mode,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<bool>,
    ) -> Result<()> {
        source.confirm()?;
        store.transact(|txn| {
            txn.read_back_before_commit();
            if work(txn)? && mode == Mode::CatchUp {
                txn.set_source_state(&SourceState { written_since: true, ..txn.source_state()? })?;
            }
            Ok(())
        })
    }

    /// One log that cannot be read must not keep the others out.
    fn skip_log(&mut self, log: &SourceLog, error: Error) -> Result<()> {
        match error {
            Error::SourceChanged { .. } => self.unsettled = true,
            _ if lies_with_source(&error, self.store) => {
                report_unreadable(self.findings, log, &error);
                self.tally.unread.insert(log.log.name.clone());
                self.logs_unread = true;
            }
            ours => return Err(ours),
        }
        Ok(())
    }
}

/// Whether `error` is about one of OpenClaw's files, and not one of the store's.
pub(super) fn lies_with_source(error: &Error, store: &Store) -> bool {
    matches!(error, Error::Io { path, .. } | Error::Unreadable { path, .. } if !path.starts_with(store.dir()))
}

fn report_unreadable(findings: &Findings, log: &SourceLog, error: &Error) {
    let message = format!(
        "{}; {} is copied only as far as it can be read; keep the original, and run `doctor --fix` again once it is readable",
        error.with_causes(),
        log.log.name
    );
    findings.add(Severity::Error, "log_unreadable", &log.path, message);
}
