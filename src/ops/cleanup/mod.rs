//! Removes sessions: by the retention rules, or by name.
//!
//! A plan changes nothing. Applying it removes no more than it showed, and leaves alone whatever
//! has changed since.

mod in_files;
mod in_store;
mod json;
mod planner;
mod report;
mod stock;
mod through;

pub use self::in_store::keep_under_cap;
use self::planner::{Goal, Planner};
pub use self::report::{Cleanup, OverLimit, Removed, Swept};
use super::target::retrying;
use super::{Owner, Target};
use crate::policy::{Retention, Selectors};
use crate::session::SourceFormat;
use crate::store::{Removal, Snapshot};
use crate::{Result, sync};

/// What one cleanup adds to the settings.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CleanupOptions {
    /// Whether the retention rules remove anything. The settings' mode is not consulted.
    pub enforce: bool,
    /// Removes rows whose transcript is absent or has no message.
    pub fix_missing: bool,
    /// Removes the direct chats that `dmScope: main` no longer leads to.
    pub fix_dm_scope: bool,
    /// A session to protect.
    pub active_key: Option<String>,
    /// If any is set, they choose in place of the age and cap rules.
    pub selectors: Selectors,
}

impl Target {
    /// The retention settings, with the defaults of the release that wrote the source.
    pub fn retention(&self) -> Result<Retention> {
        let stored = || {
            Ok(self
                .store()?
                .map(|store| store.snapshot()?.source_state())
                .transpose()?
                .and_then(|state| state.format))
        };
        match stored()? {
            None => self.retention_for(self.source()?.map(|source| source.format())),
            format => self.retention_for(format),
        }
    }

    pub(super) fn retention_for(&self, format: Option<SourceFormat>) -> Result<Retention> {
        let mut session = serde_json::Map::new();
        for name in ["maintenance", "mainKey", "dmScope"] {
            let setting = self
                .settings
                .as_ref()
                .map(|install| install.config().get(&format!("session.{name}")));
            session.extend(
                setting.transpose()?.flatten().map(|value| (name.to_owned(), value.clone())),
            );
        }
        Retention::new(&session.into(), format)
    }

    /// What a cleanup at `now_ms` would do.
    ///
    /// ```
    /// use clawstore::ops::{CleanupOptions, Intent, Selection, Target, write_sample_install};
    /// use clawstore::{openclaw::Install, session::clock, store::Removal};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let now_ms = clock::now_ms();
    /// # write_sample_install(dir.path(), now_ms)?;
    /// let install = Install::at(dir.path())?.into();
    /// let (options, findings) = Default::default();
    /// for target in Target::select(&install, &Selection::Default, Intent::Change, &options, &findings)? {
    ///     let plan = target.plan_cleanup(&CleanupOptions { enforce: true, ..Default::default() }, now_ms)?;
    ///     let done = target.apply_cleanup(&plan, &Removal::new("cleanup", now_ms))?;
    ///     assert_eq!(done.removed, plan.removed);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn plan_cleanup(&self, options: &CleanupOptions, now_ms: i64) -> Result<Cleanup> {
        self.plan(&Goal::Cleanup(options.clone()), now_ms)
    }

    /// A plan that moves the sessions under exactly these keys to the trash, protected or not.
    pub fn plan_delete(&self, keys: &[String], now_ms: i64) -> Result<Cleanup> {
        self.plan(&Goal::Delete(keys.iter().cloned().collect()), now_ms)
    }

    fn plan(&self, goal: &Goal, now_ms: i64) -> Result<Cleanup> {
        let planner = Planner { target: self, goal, now_ms, within: None };
        retrying(|| {
            // Finding the owner looks at every file, so the store is planned meanwhile, in hope.
            let (owner, early) = sync::join(|| self.owner(), || planner.in_migrated_store());
            let owner = owner?;
            let snapshot = self.store()?.map(|store| store.snapshot()).transpose()?;
            let state = snapshot.as_ref().map(Snapshot::source_state).transpose()?;
            if let Some((_, plan)) = early.filter(|(then, _)| Some(*then) == state)
                && owner == Owner::Store
            {
                return Ok(plan);
            }
            let plan = match (owner, &snapshot) {
                (Owner::Store, Some(snapshot)) => planner.in_store(snapshot)?,
                (_, snapshot) if self.source()?.is_some() => {
                    planner.in_source(&self.whole_source()?, snapshot.as_ref())?
                }
                (_, Some(snapshot)) => planner.in_store(snapshot)?,
                (_, None) => planner.in_nothing()?,
            };
            Ok(plan.report)
        })
    }

    /// Carries out `plan` in the [venue](Target::venue), and returns what was done. Everything is
    /// durable then, and what went to the trash has the id and time of `run`.
    pub fn apply_cleanup(&self, plan: &Cleanup, run: &Removal) -> Result<Cleanup> {
        if !plan.changes_anything() && self.store()?.is_none() {
            return self.venue().map(|_| plan.clone());
        }
        let planner =
            Planner { target: self, goal: &plan.goal, now_ms: plan.now_ms, within: Some(plan) };
        retrying(|| {
            let reserved = self.reserve()?;
            let mut done = match &reserved.files {
                Some(source) => in_files::apply(&planner, &reserved, source, run)?,
                None => in_store::apply(&planner, &reserved.store, run)?,
            };
            if plan.goal.enforces() {
                // The removal has happened, so this is no failure of the cleanup.
                match reserved.store.reclaim_locked(done.deletes_anything()) {
                    Ok(bytes) => done.reclaimed_bytes = bytes,
                    Err(error) => {
                        let message = format!(
                            "{}; the next cleanup tries again to give the space back",
                            error.with_causes()
                        );
                        self.findings.add(
                            crate::session::Severity::Warning,
                            "reclaim_failed",
                            self.store_dir(),
                            message,
                        );
                    }
                }
            }
            Ok(done)
        })
    }
}
