//! Has OpenClaw itself remove the rows of a plan, after saving a restorable copy of each.

use std::collections::{HashMap, HashSet};

use super::planner::Planner;
use super::{Cleanup, Removed, Swept};
use crate::Result;
use crate::ops::target::retrying;
use crate::ops::trash::{self, Outgoing};
use crate::ops::{Scope, Target};
use crate::policy::Action;
use crate::session::{Detail, Digest, Session, Sessions, Severity};
use crate::store::Removal;

impl Target {
    /// Like [`Target::apply_cleanup`], with `remove` to take each row out of the source and say
    /// whether it did. It gets only rows that have just been found unchanged. Files, expiry and the
    /// disk budget are left to OpenClaw.
    ///
    /// If `remove` fails, what it has removed so far is in the trash under `run`.
    pub fn apply_cleanup_through(
        &self,
        plan: &Cleanup,
        run: &Removal,
        remove: &mut dyn FnMut(&Session) -> Result<bool>,
    ) -> Result<Cleanup> {
        let mut done = Cleanup {
            removed: Vec::new(),
            unreferenced: Swept::default(),
            expired: Swept::default(),
            budget: None,
            ..plan.clone()
        };
        if plan.removed.is_empty() {
            return Ok(done);
        }
        let store = self.options.create(self.store_dir())?;
        let planner =
            Planner { target: self, goal: &plan.goal, now_ms: plan.now_ms, within: Some(plan) };
        // The source and the lock are let go before OpenClaw is asked for anything.
        let saved = retrying(|| {
            self.read(Scope::Everything, |_| Ok(()))?;
            let (_maintenance, source) = (store.lock_maintenance()?, self.whole_source()?);
            let mut rows = planner.in_source(&source, Some(&store.snapshot()?))?.report.removed;
            rows.retain(|row| row.action != Action::EvictBudget);
            let mut logs: HashMap<_, Vec<_>> = HashMap::new();
            source
                .source_logs()?
                .iter()
                .for_each(|found| logs.entry(found.log.key.as_deref()).or_default().push(found));
            let outgoing = |row: &Removed| Outgoing {
                key: Some(row.key.clone()),
                removal: run.because(row.action.as_str()),
                logs: logs.get(&Some(&*row.key)).cloned().unwrap_or_default(),
                renamed: Vec::new(),
            };
            let outgoing: Vec<_> = rows.iter().map(outgoing).collect();
            let copies = store.transact(|txn| trash::save(txn, &source, &outgoing))?;
            Ok(Vec::from_iter(
                rows.into_iter().zip(outgoing.iter().map(Outgoing::parting)).zip(copies),
            ))
        })?;

        let (mut outcome, mut gone, mut needless) = (Ok(()), Vec::new(), HashSet::new());
        for ((row, parting), copy) in saved {
            let mut attempt =
                || self.as_planned(&row)?.map_or(Ok(false), |session| remove(&session));
            match outcome.is_ok().then(&mut attempt) {
                Some(Ok(true)) => {
                    done.removed.push(row);
                    gone.push(parting);
                }
                // Whether this one went is not known, so its copy stays.
                Some(Err(error)) => outcome = Err(error),
                Some(Ok(false)) | None => needless.extend(copy),
            }
        }
        let _maintenance = store.lock_maintenance()?;
        store.transact(|txn| {
            txn.discard(&needless)
                .and_then(|()| gone.iter().try_for_each(|parting| trash::follow(txn, parting)))
        })?;
        if outcome.is_err() && !gone.is_empty() {
            let message = format!(
                "{} of the sessions had been removed when this failed; to undo that, run `clawstore sessions restore --run {}`",
                gone.len(),
                run.run_id
            );
            self.findings.add(Severity::Warning, "cleanup_cut_short", &plan.path, message);
        }
        outcome.map(|()| done)
    }

    /// The session as the source has it now, unless that differs from the plan.
    fn as_planned(&self, planned: &Removed) -> Result<Option<Session>> {
        let found = retrying(|| self.whole_source()?.session(&planned.key, Detail::Brief))?;
        Ok(found.filter(|session| Digest::of(session.row.as_bytes()) == planned.row))
    }

    /// Puts a copy of a session and its transcript in the trash, before OpenClaw trims that. A
    /// migrated store needs none: it will keep what it has as an earlier generation.
    pub(crate) fn save_before_trim(&self, key: &str, run: &Removal) -> Result<()> {
        let store = self.options.create(self.store_dir())?;
        retrying(|| {
            self.read(Scope::Session(key), |_| Ok(()))?;
            let (_maintenance, source) = (store.lock_maintenance()?, self.whole_source()?);
            let transcript =
                source.session(key, Detail::Brief)?.and_then(|session| session.transcript);
            let logs = source
                .source_logs()?
                .iter()
                .filter(|found| Some(&found.log.name) == transcript.as_ref());
            let outgoing = Outgoing {
                key: Some(key.to_owned()),
                removal: run.clone(),
                logs: logs.collect(),
                renamed: Vec::new(),
            };
            store.transact(|txn| trash::save(txn, &source, &[outgoing])).map(drop)
        })
    }
}
