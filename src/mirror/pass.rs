//! One pass over one state of the source.

use std::collections::{BTreeSet, HashSet};

use super::memory::FORGOTTEN;
use super::texts::RowTexts;
use super::{Mirror, Progress, Relation, TakeOver, Tally};
use crate::openclaw::{Source, SourceLog};
use crate::session::{Digest, Findings, LogName, Severity, SourceFormat};
use crate::store::{Store, Transaction};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Looks in full at everything that changed, and reports on it.
    Migrate(TakeOver),
    /// Does as little as it can.
    CatchUp,
    /// Like that, for changes that were not OpenClaw's.
    OwnEdit,
}

impl Mode {
    pub fn is_migration(self) -> bool {
        matches!(self, Self::Migrate(_))
    }
}

/// The part of a source that is copied into a store that has not been migrated.
pub(super) struct Subset<'a> {
    pub keys: &'a BTreeSet<String>,
    pub logs: &'a HashSet<LogName>,
}

pub(super) struct Pass<'a> {
    pub mirror: &'a Mirror,
    pub source: &'a Source,
    pub store: &'a Store,
    pub mode: Mode,
    pub subset: Option<Subset<'a>>,
    pub progress: &'a dyn Fn(Progress),
    pub tally: &'a mut Tally,
    /// As it is stored.
    pub relation: Relation,
    /// Whether the source moved under this pass, so that another is needed.
    pub is_unsettled: bool,
    logs_unread: bool,
}

impl<'a> Pass<'a> {
    /// The caller holds the maintenance lock.
    pub fn new(
        mirror: &'a Mirror,
        source: &'a Source,
        store: &'a Store,
        mode: Mode,
        progress: &'a dyn Fn(Progress),
        tally: &'a mut Tally,
    ) -> Result<Self> {
        let relation = Relation::of(&store.snapshot()?)?;
        let (subset, is_unsettled, logs_unread) = (None, false, false);
        Ok(Self {
            mirror,
            source,
            store,
            mode,
            subset,
            progress,
            tally,
            relation,
            is_unsettled,
            logs_unread,
        })
    }

    pub fn findings(&self) -> &'a Findings {
        &self.mirror.findings
    }

    pub fn copy_everything(&mut self) -> Result<()> {
        let is_running = || {
            self.mode == Mode::Migrate(TakeOver::Never) || self.mirror.running_process().is_some()
        };
        if !self.relation.follows() && self.source.exists() && is_running() {
            self.update(|relation| relation.role.follows = true)?;
        }
        let texts = RowTexts::of(&self.store.snapshot()?)?;
        if !self.mode.is_migration() {
            self.source.hold_rows(&|key, text| texts.detail_for(key, text))?;
        }
        self.trash_lost_sessions()?;
        let vanished = self.copy_logs()?;
        self.copy_rows(&texts)?;
        self.commit(|txn| texts.save(txn))?;
        self.start_expiries(&vanished)?;
        self.note_damage()?;
        self.note_forgotten()
    }

    /// Changes the relation, durably. Until the pass has finished, the store counts as stale.
    pub fn update(&mut self, change: impl FnOnce(&mut Relation)) -> Result<()> {
        change(&mut self.relation);
        self.relation.source.fingerprint = None;
        self.store.transact(|txn| self.relation.save(txn))
    }

    /// To be called before a change of OpenClaw's is copied. If the store was the owner, it now
    /// follows, and this fails so that the pass starts again under that role.
    pub fn note_write(&mut self) -> Result<()> {
        if self.relation.source.written_since
            || !self.relation.source.migrated
            || self.mode == Mode::OwnEdit
        {
            return Ok(());
        }
        let was_owner = !self.relation.follows();
        self.source.confirm()?;
        self.update(|relation| relation.source.written_since = true)?;
        if was_owner { Err(self.source.changed()) } else { Ok(()) }
    }

    pub fn commit(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<()>) -> Result<()> {
        self.source.confirm()?;
        self.store.transact(work)
    }

    /// One log that cannot be read must not keep the others out.
    pub fn skip_log(&mut self, log: &SourceLog, error: Error) -> Result<()> {
        match error {
            Error::SourceChanged { .. } => self.is_unsettled = true,
            // A log that is about to be removed has to be copied whole.
            _ if lies_with_source(&error, self.store) && self.subset.is_none() => {
                report_unreadable(self.findings(), log, &error);
                self.tally.unread.insert(log.log.name.clone());
                self.logs_unread = true;
            }
            other => return Err(other),
        }
        Ok(())
    }

    /// They are kept here too, so that they outlast the database.
    fn note_forgotten(&self) -> Result<()> {
        let known: HashSet<_> = FORGOTTEN.all(&self.store.snapshot()?)?.into_iter().collect();
        let mut new = Vec::from_iter(self.source.forgotten()?.iter().map(Digest::of));
        new.retain(|id| !known.contains(&(id.0.to_vec(), ())));
        if new.is_empty() {
            return Ok(());
        }
        self.commit(|txn| new.iter().try_for_each(|id| FORGOTTEN.put(txn, &id.0, &())))
    }

    /// Records that the store is up to date with the source under `fingerprint`.
    pub fn finish(self, fingerprint: Digest) -> Result<()> {
        self.source.confirm()?;
        let (before, mut after) = (self.relation, self.relation);
        after.source.migrated = true;
        after.source.logs_unread = self.logs_unread;
        after.source.fingerprint = (!self.is_unsettled).then_some(fingerprint);
        after.source.format = self.mirror.format(self.source, &before);
        if self.source.exists() {
            after.role.place = Some(self.mirror.place());
        }
        after.role.database = self.source.database_identity().or(before.role.database);
        after.role.has_loss &= self.has_lost_sessions()?;
        (after.role.is_recovering, after.role.is_guessed) = (false, false);
        if before.role.is_guessed
            && self.source.exists()
            && !self.store.snapshot()?.has_rows_written_here()?
        {
            // Nothing shows that the store was the owner, and following loses nothing.
            (after.role.follows, after.source.fingerprint) = (true, None);
        }
        if let Mode::Migrate(take_over) = self.mode {
            after.role.follows = match take_over {
                TakeOver::Always => false,
                TakeOver::Never => true,
                TakeOver::IfFirst if before.source.migrated => after.follows(),
                TakeOver::IfFirst => self.source.format() != SourceFormat::Legacy,
            };
            after.source.written_since = false;
        }
        tracing::debug!(mode = ?self.mode, rows = self.tally.rows_copied, "up to date");
        if after == before { Ok(()) } else { self.store.transact(|txn| after.save(txn)) }
    }
}

/// Whether `error` is about one of OpenClaw's files, and not one of the store's.
pub(crate) fn lies_with_source(error: &Error, store: &Store) -> bool {
    matches!(error, Error::Io { path, .. } | Error::Unreadable { path, .. } if !path.starts_with(store.dir()))
}

pub(super) fn report_unreadable(findings: &Findings, log: &SourceLog, error: &Error) {
    let message = format!(
        "{}; {} is copied only as far as it can be read; keep the original, and run `doctor --fix` again once it is readable",
        error.with_causes(),
        log.log.name
    );
    findings.add(Severity::Error, "log_unreadable", &log.path, message);
}
