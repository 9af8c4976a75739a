//! Has OpenClaw itself remove the rows of a plan, after saving a restorable copy of each.

use std::collections::{HashMap, HashSet};

use super::planner::Planner;
use super::{Cleanup, Removed, Swept};
use crate::Result;
use crate::ops::target::retrying;
use crate::ops::trash::{self, Outgoing};
use crate::ops::{Scope, Target};
use crate::policy::Action;
use crate::store::Removal;

impl Target {
    /// Like [`Target::apply_cleanup`], with `remove` to take each row out of the source and say
    /// whether it did. Files, expiry and the disk budget are left to OpenClaw.
    ///
    /// If `remove` fails, what it has removed so far is in the trash under `run`.
    pub fn apply_cleanup_through(
        &self,
        plan: &Cleanup,
        run: &Removal,
        remove: &mut dyn FnMut(&Removed) -> Result<bool>,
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
            match outcome.is_ok().then(|| remove(&row)) {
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
        outcome.map(|()| done)
    }
}
