//! Runs the retention rules, in their order, over a store or a source.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::stock::{SourceRows, Stock};
use super::{Cleanup, CleanupOptions, OverLimit, Removed};
use crate::openclaw::Source;
use crate::ops::Target;
use crate::policy::retention::{FilePlan, Holdings, Inventory, RowPlan, Rules, plan_files};
use crate::policy::{Action, Retention};
use crate::session::clock::MINUTE_MS;
use crate::session::{Chunk, Detail, LogName, Session, Sessions, SourceFormat, key, records};
use crate::store::{Snapshot, SourceState};
use crate::{Error, Result};

/// A longer transcript is never taken for an empty one.
const MAX_STUB_BYTES: u64 = 4096;
const UNFINISHED_INDEX_LIFE_MS: i64 = 5 * MINUTE_MS;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Goal {
    Cleanup(CleanupOptions),
    Delete(BTreeSet<String>),
}

impl Goal {
    pub fn enforces(&self) -> bool {
        matches!(self, Self::Cleanup(options) if options.enforce)
    }
}

pub(super) struct Planner<'a> {
    pub target: &'a Target,
    pub goal: &'a Goal,
    pub now_ms: i64,
    /// An earlier plan that this one must not go beyond.
    pub within: Option<&'a Cleanup>,
}

/// A plan with all that is needed to carry it out.
pub(super) struct Plan {
    pub report: Cleanup,
    pub files: FilePlan,
    pub stock: Stock,
}

/// What holds the sessions.
struct Subject<'a> {
    path: &'a Path,
    sessions: Option<&'a dyn Sessions>,
    inventory: &'a dyn Inventory,
    stock: Stock,
    /// `None` in a database, whose logs only OpenClaw can remove.
    trash_is_inside: Option<bool>,
}

impl Planner<'_> {
    pub fn in_store(&self, snapshot: &Snapshot) -> Result<Plan> {
        let retention = self.retention(snapshot.source_state()?.format)?;
        let stock = Stock::of_store(snapshot, &retention)?;
        let subject = Subject {
            path: self.target.store_dir(),
            sessions: Some(snapshot),
            inventory: snapshot,
            stock,
            trash_is_inside: Some(true),
        };
        self.plan(subject, &self.rules(&retention))
    }

    /// The plan for a store that OpenClaw had not written to when it last caught up, and how it
    /// stood to its source then. A failure is left for the next attempt to report.
    pub fn in_migrated_store(&self) -> Option<(SourceState, Cleanup)> {
        let snapshot = self.target.store().ok()??.snapshot().ok()?;
        let state =
            snapshot.source_state().ok().filter(|state| state.migrated && !state.written_since)?;
        Some((state, self.in_store(&snapshot).ok()?.report))
    }

    /// `store` has the trash, if there is any.
    pub fn in_source(&self, source: &Source, store: Option<&Snapshot>) -> Result<Plan> {
        let retention = self.retention(Some(source.format()))?;
        let (mut rules, mut rows) = (self.rules(&retention), SourceRows::default());
        if let (Some(store), Goal::Cleanup(_)) = (store, self.goal) {
            // The source's row says nothing of how recently these were used.
            rules.spared = store.keys_changed_here().collect::<Result<_>>()?;
        }
        source.scan(Detail::Brief, &mut |session| {
            rows.add(&session, &rules);
            Ok(())
        })?;
        rows.sort();
        let stock = Stock::of_source(source, &rows, store, &retention)?;
        let trash_is_inside = (source.format() == SourceFormat::Legacy).then_some(false);
        self.plan(
            Subject {
                path: source.path(),
                sessions: Some(source),
                inventory: &rows,
                stock,
                trash_is_inside,
            },
            &rules,
        )
    }

    pub fn in_nothing(&self) -> Result<Plan> {
        let path =
            self.target.location().map_or(self.target.store_dir(), |location| location.index());
        let subject = Subject {
            path,
            sessions: None,
            inventory: &SourceRows::default(),
            stock: Stock::default(),
            trash_is_inside: Some(false),
        };
        self.plan(subject, &self.rules(&self.retention(None)?))
    }

    fn retention(&self, format: Option<SourceFormat>) -> Result<Retention> {
        match self.goal {
            Goal::Cleanup(_) => self.target.retention_for(format),
            // No setting has a say in it, so a mistake in one does not matter.
            Goal::Delete(_) => Retention::new(&serde_json::Value::Null, format),
        }
    }

    fn rules<'r>(&'r self, retention: &'r Retention) -> Rules<'r> {
        let active_key = match self.goal {
            Goal::Cleanup(options) => options.active_key.as_deref(),
            Goal::Delete(_) => None,
        };
        let only = self.within.map(|plan| {
            plan.removed.iter().map(|removed| (removed.key.as_str(), removed.row)).collect()
        });
        Rules { active_key: active_key.map(key::fold), only, ..Rules::new(retention, self.now_ms) }
    }

    fn plan(&self, mut subject: Subject<'_>, rules: &Rules<'_>) -> Result<Plan> {
        let mut rows = RowPlan::new(subject.inventory)?;
        let before_count = rows.census.total();
        let mut by_limits = false;
        match (self.goal, subject.sessions) {
            (Goal::Cleanup(options), Some(sessions)) => {
                self.fix(&mut rows, sessions, &subject.stock, options, rules)?;
                by_limits = options.enforce && !options.selectors.is_set();
                if by_limits {
                    rows.prune_probes(subject.inventory, rules)?;
                    rows.prune_stale_and_cap(subject.inventory, rules)?;
                } else if options.enforce {
                    sessions.scan(Detail::Brief, &mut |session| {
                        rows.offer(&session, &options.selectors, rules);
                        Ok(())
                    })?;
                    rows.finish_selection(&options.selectors);
                }
            }
            (Goal::Cleanup(_), None) => {}
            (Goal::Delete(keys), sessions) => self.pick(&mut rows, sessions, keys, rules)?,
        }

        let stock = &mut subject.stock;
        stock.unfinished_indexes.retain(|file| {
            by_limits && file.modified_at_ms <= self.now_ms - UNFINISHED_INDEX_LIFE_MS
        });
        let unfinished = || stock.unfinished_indexes.iter().map(|file| file.bytes);
        let mut files = FilePlan::default();
        if let Some(trash_is_inside) = subject.trash_is_inside {
            let holdings = Holdings {
                files: &stock.files,
                trash: &stock.trashed,
                trash_is_inside,
                row_bytes: &stock.row_bytes,
                other_bytes: stock.other_bytes.saturating_sub(unfinished().sum()),
                only: self.within.map(|plan| &plan.logs),
            };
            files =
                plan_files(&mut rows, subject.inventory, &holdings, rules, self.goal.enforces())?;
            // That is an age rule too, and the selectors stand in its place.
            files.unreferenced.retain(|_| by_limits);
        }

        let log = |index: &usize| &stock.files[*index].log;
        let over_cap = by_limits && rows.counted(rules.retention) > rules.retention.max_entries;
        let over_budget = self.goal.enforces()
            && files.budget.is_some_and(|budget| budget.total_bytes_after > budget.max_bytes);
        let exceeded = [(over_cap, "maxEntries"), (over_budget, "maxDiskBytes")]
            .into_iter()
            .find(|(over, _)| *over);
        let expired_trash = files.expired_trash.iter().map(|&index| stock.trashed[index].bytes);
        let report = Cleanup {
            path: subject.path.to_owned(),
            retention: rules.retention.clone(),
            before_count,
            scanned_files: stock.files.len() as u64,
            unreferenced: files
                .unreferenced
                .iter()
                .map(|index| log(index).stored_bytes)
                .chain(unfinished())
                .collect(),
            expired: files
                .expired
                .iter()
                .map(|index| log(index).stored_bytes)
                .chain(expired_trash)
                .chain(files.thinned_trash.iter().map(|_| 0))
                .collect(),
            budget: files.budget,
            over_limit: exceeded.map(|(_, setting)| OverLimit {
                setting,
                protected: rows.protected(rules.retention),
            }),
            removed: rows
                .removals
                .into_iter()
                .map(|(found, action)| Removed {
                    key: found.key,
                    updated_at_ms: found.updated_at_ms,
                    action,
                    row: found.row,
                })
                .collect(),
            reclaimed_bytes: 0,
            goal: self.goal.clone(),
            now_ms: self.now_ms,
            logs: files
                .unreferenced
                .iter()
                .chain(&files.expired)
                .chain(&files.evicted)
                .map(|index| log(index).name.clone())
                .collect(),
        };
        Ok(Plan { report, files, stock: subject.stock })
    }

    /// The `--fix-*` steps, which happen in any mode.
    fn fix(
        &self,
        rows: &mut RowPlan,
        sessions: &dyn Sessions,
        stock: &Stock,
        options: &CleanupOptions,
        rules: &Rules<'_>,
    ) -> Result<()> {
        if !options.fix_missing && !options.fix_dm_scope {
            return Ok(());
        }
        let small: HashSet<&LogName> = stock
            .files
            .iter()
            .filter(|file| file.log.stored_bytes <= MAX_STUB_BYTES)
            .map(|file| &file.log.name)
            .collect();
        let is_missing = |session: &Session| {
            options.fix_missing
                && rules.may_be_missing(session)
                && session
                    .transcript
                    .as_ref()
                    .is_none_or(|name| small.contains(name) && is_stub(sessions, name))
        };
        sessions.scan(Detail::Brief, &mut |session| {
            let action = match is_missing(&session) {
                true => Some(Action::PruneMissing),
                false => (options.fix_dm_scope
                    && rules.is_retired_direct_chat(&session, self.target.agent_id()))
                .then_some(Action::RetireDmScope),
            };
            if let Some((action, candidate)) =
                action.and_then(|action| Some((action, rules.candidate(&session)?)))
            {
                rows.remove(candidate, action);
            }
            Ok(())
        })
    }

    fn pick(
        &self,
        rows: &mut RowPlan,
        sessions: Option<&dyn Sessions>,
        keys: &BTreeSet<String>,
        rules: &Rules<'_>,
    ) -> Result<()> {
        let found: HashMap<String, Session> = sessions
            .map(|sessions| sessions.sessions(keys, Detail::Brief))
            .transpose()?
            .unwrap_or_default();
        for key in keys {
            match found.get(key) {
                Some(session) => rules
                    .candidate(session)
                    .into_iter()
                    .for_each(|candidate| rows.remove(candidate, Action::Delete)),
                None if self.within.is_some() => {}
                None => {
                    return Err(Error::NotFound(format!(
                        "the owner of these sessions has none under {key}"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Whether a transcript is short, sound and without a message. One that cannot be read is not.
fn is_stub(sessions: &dyn Sessions, name: &LogName) -> bool {
    let mut bytes = 0;
    sessions.read(name).is_ok_and(|mut chunks| {
        chunks.all(|chunk| {
            let Ok(Chunk::Data(data)) = chunk else { return false };
            bytes += data.len() as u64;
            bytes <= MAX_STUB_BYTES
                && records(&data)
                    .all(|record| record.get("message").is_none() && record.get("role").is_none())
        })
    })
}
