//! Keeps a store in step with OpenClaw's data, and knows which of the two owns the sessions.
//!
//! A store that *follows* takes OpenClaw's side in every difference. One that *owns* the sessions
//! only watches the source, and follows again from the moment that OpenClaw runs or writes.
//! `role.rs` has the table of transitions.

mod copy;
mod damage;
mod dropped;
mod gaps;
mod healing;
mod health;
mod line_filter;
mod loss;
mod memory;
mod outgoing;
mod owner;
mod pass;
mod plan;
mod purged;
mod recovery;
mod rehearsal;
mod relation;
mod role;
mod rows;
mod set_aside;
mod shortcut;
mod staleness;
mod tally;
mod texts;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub(crate) use self::dropped::{DROPPED, await_archive, end_intended_removals, intend_removals};
pub(crate) use self::gaps::{GAP_CODE, fillers, offer_filler, use_up_filler};
use self::health::{HealthCheck, RowCheck};
pub(crate) use self::line_filter::lines_of;
pub(crate) use self::loss::{LOSS_CODE, LOST};
pub(crate) use self::memory::{
    SeenLog, copy_forgotten, has_any_forgotten, is_forgotten, mark_forgotten,
};
pub(crate) use self::outgoing::{hand_back, stored_copy};
pub use self::owner::Owner;
pub(crate) use self::pass::lies_with_source;
use self::pass::{Mode, Pass};
pub(crate) use self::purged::{Purged, history_of, marks_of};
pub(crate) use self::recovery::distrust_after_repair;
pub(crate) use self::relation::Relation;
pub(crate) use self::role::{Role, RoleEvent};
pub(crate) use self::staleness::Coverage;
pub(crate) use self::tally::Tally;
pub use self::tally::{ByteCounts, Progress};
use crate::openclaw::{Install, Location, Process, Source};
use crate::session::{Digest, Findings, SourceFormat};
use crate::store::{Maintained, Store};
use crate::{Error, Result};

/// How many times work is attempted if OpenClaw keeps changing a file while it is read.
const MAX_ATTEMPTS: usize = 5;

/// Knows where one agent's source is, and keeps the agent's store up to date with it.
#[derive(Debug)]
pub(crate) struct Mirror {
    pub location: Location,
    /// The install whose processes may be using the source.
    pub install: Option<Arc<Install>>,
    findings: Findings,
    /// A cache of the database's path, valid for as long as the source has this fingerprint.
    database: Mutex<Option<(Option<PathBuf>, Digest)>>,
}

impl Mirror {
    pub fn new(location: Location, install: Option<Arc<Install>>, findings: &Findings) -> Self {
        Self { location, install, findings: findings.clone(), database: Mutex::default() }
    }

    /// OpenClaw's data as it stands now. Drop it soon: it holds up OpenClaw's checkpoints.
    pub fn source(&self) -> Result<Source> {
        Source::open(&self.location, &self.findings)
    }

    /// As [`Source::open_lazily`].
    pub fn lazy_source(&self) -> Result<Source> {
        Source::open_lazily(&self.location, &self.findings)
    }

    /// OpenClaw, if a lock shows that it is running on the install.
    pub fn running_process(&self) -> Option<Process> {
        self.install.as_ref()?.running_process()
    }

    /// Brings a migrated store up to date, unless everything in `coverage` already is.
    pub fn catch_up(&self, store: &Store, coverage: Coverage<'_>) -> Result<()> {
        if self.is_stale(&store.snapshot()?, coverage)? {
            let store = &store.lock_maintenance()?;
            // This checks again, since the lock's previous holder may have caught up.
            self.catch_up_locked(store, coverage)?;
        }
        Ok(())
    }

    /// Whether a following store has stale rows, but cannot catch up because the maintenance lock
    /// is held.
    pub fn is_kept_behind(&self, store: &Store) -> Result<bool> {
        let snapshot = store.snapshot()?;
        let role = Relation::of(&snapshot)?.role;
        Ok(matches!(role, Role::Follows { .. })
            && self.is_stale(&snapshot, Coverage::ROWS)?
            && matches!(store.try_lock_maintenance(), Err(Error::Busy { .. })))
    }

    /// Like `catch_up`, for a caller who holds the maintenance lock.
    pub fn catch_up_locked(&self, store: &Maintained, coverage: Coverage<'_>) -> Result<()> {
        if self.is_stale(&store.snapshot()?, coverage)? {
            self.copy_all(store, Mode::CatchUp, coverage, &|_| {})?;
        }
        Ok(())
    }

    /// Copies all that is new, with full checks. Returns the source as it was last read, and what
    /// was copied.
    pub fn migrate(&self, store: &Store, progress: &dyn Fn(Progress)) -> Result<(Source, Tally)> {
        let store = &store.lock_maintenance()?;
        self.examine()?;
        self.settle_trash(store)?;
        self.copy_all(store, Mode::Migrate, Coverage::Everything, progress)
    }

    /// Catches up after clawstore has itself edited the source, which changes no role.
    pub fn catch_up_with_own_edit(&self, store: &Store) -> Result<()> {
        let store = &store.lock_maintenance()?;
        self.copy_all(store, Mode::OwnEdit, Coverage::Everything, &|_| {}).map(drop)
    }

    /// Logs are copied before the rows that lead to them, and the source's fingerprint is stored
    /// last. Every commit on the way leaves a sound store from which the next run carries on.
    fn copy_all(
        &self,
        store: &Maintained,
        mode: Mode,
        coverage: Coverage<'_>,
        progress: &dyn Fn(Progress),
    ) -> Result<(Source, Tally)> {
        self.recall_damage(&store.snapshot()?)?;
        let mut tally = Tally::default();
        self.rescue_set_aside(store)?;
        let mut attempts_left = MAX_ATTEMPTS;
        loop {
            // The fingerprint is taken first, so that any later write makes the store stale again.
            let fingerprint = self.fingerprint()?;
            let logs_before = tally.logs.len();
            let is_last = attempts_left == 1;
            let opened = self.source_for_pass(&store.snapshot()?, coverage);
            let finished = opened.and_then(|(source, outline)| {
                let mut pass = Pass::new(self, &source, store, mode, progress, &mut tally)?;
                pass.outline = outline;
                pass.copy_everything()?;
                if pass.needs_another && !is_last {
                    return Ok(None);
                }
                pass.finish(Some(fingerprint))?;
                Ok(Some(source))
            });
            // An attempt that copied something made progress, so it does not count.
            if tally.logs.len() == logs_before {
                attempts_left -= 1;
            }
            match finished {
                Ok(Some(source)) => return Ok((source, tally)),
                Ok(None) => {}
                Err(Error::SourceChanged { .. }) if attempts_left > 0 => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The source's format, or its earlier format if the source or its database is missing.
    pub fn format(&self, source: &Source, relation: &Relation) -> Option<SourceFormat> {
        let has_lost_database = relation.has_database()
            && source.format() == SourceFormat::Legacy
            && !self.location.index().exists();
        (source.exists() && !has_lost_database).then(|| source.format()).or(relation.format)
    }
}

/// Runs `attempt` again, a few times, if OpenClaw changes its files meanwhile.
pub(crate) fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match attempt() {
            Err(Error::SourceChanged { path }) => {
                tracing::debug!(?path, "changed while it was read")
            }
            outcome => return outcome,
        }
    }
    attempt()
}
