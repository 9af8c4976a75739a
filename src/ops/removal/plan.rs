//! Makes plans: by the retention rules, or for sessions that were named.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use super::stock::{self, SourceRows};
use super::{Cleanup, Kept, OverLimit, runs, venue};
use crate::mirror::{Coverage, Relation, retrying};
use crate::openclaw::Location;
use crate::ops::{Owner, Scope, Target};
use crate::policy::retention::{
    Candidate, Census, Holdings, Inventory, Layout, Plan, Rules, Selection,
};
use crate::policy::{Action, Fate, Item, Retention, Selectors};
use crate::session::{
    Chunk, Detail, LogKind, LogName, Query, Session, Sessions, SourceFormat, key, records,
};
use crate::store::Snapshot;
use crate::{Missing, Result, sync};

/// `fix_missing` looks for messages only in transcripts up to this size. A larger one counts as not
/// empty.
const MAX_STUB_BYTES: u64 = 4096;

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

/// The retention settings, with the defaults of the release that wrote the source.
pub fn retention(target: &Target) -> Result<Retention> {
    retention_for(target, venue::source_format(target)?)
}

pub(in crate::ops) fn retention_for(
    target: &Target,
    format: Option<SourceFormat>,
) -> Result<Retention> {
    Retention::new(
        &target.settings.config().session(&["maintenance", "mainKey", "dmScope"])?,
        format,
    )
}

/// A plan that moves the sessions under exactly these keys to the trash, protected or not. As in
/// OpenClaw, the main session is [refused](Cleanup::refusals).
pub fn plan_delete(target: &Target, keys: &[String], now_ms: i64) -> Result<Cleanup> {
    by_name(target, keys, Action::Delete, now_ms)
}

/// Like [`plan_delete`], to archive the sessions in place. One that is archived gets no step.
pub fn plan_archive(target: &Target, keys: &[String], now_ms: i64) -> Result<Cleanup> {
    by_name(target, keys, Action::Archive, now_ms)
}

pub(super) fn is_main(target: &Target, key: &str) -> bool {
    let setting = |name| Some(target.settings.config().get_lenient(name)?.as_str()?.trim());
    let main_key = setting("session.mainKey").filter(|key| !key.is_empty()).unwrap_or("main");
    (key == "global" && setting("session.scope") == Some("global"))
        || key::split(key).is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(main_key))
}

fn by_name(target: &Target, keys: &[String], action: Action, now_ms: i64) -> Result<Cleanup> {
    // No setting affects a removal by name, so defaults are used and a bad setting cannot block it.
    let rules = Rules::new(Retention::new(&serde_json::Value::Null, None)?, now_ms);
    let keys = BTreeSet::from_iter(keys.iter().cloned());
    let (mut path, mut sessions) = target.read(Scope::Rows, |view| {
        Ok((view.path().to_owned(), view.sessions(&keys, Detail::Brief)?))
    })?;
    let mut only_here = HashSet::new();
    if target.owner_after(Coverage::ROWS)? != Owner::Store
        && let Some(source) = venue::whole_source_if_any(target)?
    {
        let theirs = source.sessions(&keys, Detail::Brief)?;
        only_here.extend(keys.iter().filter(|key| !theirs.contains_key(*key)));
        path = source.path().to_owned();
    }

    let no_rows = SourceRows::default();
    let (mut plan, mut refused) = (Plan::new(&rules, &no_rows)?, BTreeMap::new());
    for key in &keys {
        let session = sessions.remove(key).ok_or_else(|| Missing::session(key))?;
        if is_main(target, key) {
            let why = format!("Cannot {} the main session ({key}).", action.as_str());
            refused.insert(key.clone(), Kept::Refused(why));
        } else if !(action == Action::Archive && session.is_archived()) {
            plan.add_session(Candidate::of(&session), action);
        }
    }
    for step in &mut plan.steps {
        if let Item::Session { key, as_planned } = &mut step.item {
            as_planned.is_only_here = only_here.contains(key);
        }
    }
    Ok(Cleanup { kept: refused, ..cleanup_from(&path, plan, keys.len() as u64) })
}

pub(in crate::ops) fn by_rules(
    target: &Target,
    options: &CleanupOptions,
    now_ms: i64,
) -> Result<Cleanup> {
    let planner = Planner { target, options, now_ms };
    retrying(|| {
        // Finding the owner looks at every file. Meanwhile a plan is made on the assumption that
        // the store is the owner, and it is thrown away if that is wrong.
        let (owner, early) = sync::join(|| target.owner(), || planner.in_owning_store());
        let (is_ours, store) = (owner? == Owner::Store, target.store()?);
        let snapshot = store.map(|store| store.snapshot()).transpose()?;
        let relation = snapshot.as_ref().map(Relation::of).transpose()?;
        match (early, snapshot) {
            (Some((then, plan)), _) if is_ours && Some(then) == relation => Ok(plan),
            (_, Some(snapshot)) if is_ours => planner.in_store(&snapshot),
            (_, snapshot) => planner.in_source(snapshot.as_ref()),
        }
    })
}

/// A plan that shows what an enforcing cleanup at `now_ms` would do to `session`. It may lack the
/// steps for other sessions.
pub fn plan_for(target: &Target, session: &Session, now_ms: i64) -> Result<Cleanup> {
    let options = CleanupOptions { enforce: true, ..CleanupOptions::default() };
    let planner = Planner { target, options: &options, now_ms };
    let from_rows = target.read(Scope::Rows, |view| {
        let Some(snapshot) = view.backing.indexed() else { return Ok(None) };
        planner.for_one(view.path(), snapshot, session)
    })?;
    from_rows.map_or_else(|| by_rules(target, &options, now_ms), Ok)
}

struct Planner<'a> {
    target: &'a Target,
    options: &'a CleanupOptions,
    now_ms: i64,
}

impl Planner<'_> {
    /// The plan for a store that owned the sessions when it last caught up, and how it stood to its
    /// source then. A failure is left for the next attempt to report.
    fn in_owning_store(&self) -> Option<(Relation, Cleanup)> {
        let snapshot = self.target.store().ok()??.snapshot().ok()?;
        let relation = Relation::of(&snapshot).ok().filter(|relation| !relation.role.follows())?;
        Some((relation, self.in_store(&snapshot).ok()?))
    }

    fn in_store(&self, snapshot: &Snapshot) -> Result<Cleanup> {
        let rules = self.rules(Relation::of(snapshot)?.format, Some(snapshot))?;
        let plan_with = |packed: bool| {
            let holdings = stock::of_store(snapshot, &rules.retention, packed)?;
            let plan =
                self.plan(self.target.store_dir(), Some(snapshot), snapshot, &holdings, &rules)?;
            Ok(Cleanup { counts_on_packing: packed, ..plan })
        };
        match plan_with(false)? {
            // Plan again with the appends compressed, since that alone may meet the budget.
            plan if plan.budget.is_some_and(|budget| budget.over_budget) => plan_with(true),
            plan => Ok(plan),
        }
    }

    /// Plans for `session` alone, and reads as few rows as it can. `None` if the store's rows are
    /// not enough to decide.
    fn for_one(&self, path: &Path, store: &Snapshot, session: &Session) -> Result<Option<Cleanup>> {
        let relation = Relation::of(store)?;
        let rules = self.rules(relation.format, Some(store))?;
        if rules.retention.budget.is_some() {
            return Ok(None);
        }
        let among =
            |rows: &dyn Inventory| self.plan(path, None, rows, &Holdings::default(), &rules);
        let action_in = |plan: &Cleanup| {
            plan.sessions().find(|(key, _)| *key == session.key).map(|(_, step)| step.action)
        };
        // Every row is counted, but only this one is offered. If the cap spares it even so, it is
        // safe.
        let census = store.census()?;
        let alone = among(&SourceRows::of([session.clone()]).counted_as(census))?;
        let action = action_in(&alone);
        // A cleanup counts OpenClaw's rows, which lack those that were written only here.
        if matches!(action, Some(Action::CapOverflow | Action::PruneModelRun))
            && relation.role.follows()
            && store.has_rows_written_here()?
        {
            return Ok(None);
        }
        if action != Some(Action::CapOverflow) {
            return Ok(Some(alone));
        }
        // If the newest rows and the protected ones push it past the cap, so do all rows together.
        let limit = usize::try_from(rules.retention.max_entries).ok();
        let mut newest = store.list(&Query { limit, ..Query::default() })?.sessions;
        newest.retain(|other| other.key != session.key);
        let rows = SourceRows::of(newest.into_iter().chain([session.clone()]));
        let of_newest = rows.census()?;
        let counted = Census::from_fn(|standing| match rules.retention.protection_of(standing) {
            Some(_) => census.of(standing),
            None => of_newest.of(standing),
        });
        let among_newest = among(&rows.counted_as(counted))?;
        if action_in(&among_newest) == action {
            Ok(Some(among_newest))
        } else {
            among(store).map(Some)
        }
    }

    /// Plans for OpenClaw's own data. `store`, if there is one, supplies the trash.
    fn in_source(&self, store: Option<&Snapshot>) -> Result<Cleanup> {
        let Some(source) = venue::whole_source_if_any(self.target)? else {
            let path = self.target.location().map_or(self.target.store_dir(), |at| at.index());
            let (rows, holdings) = Default::default();
            return self.plan(
                path,
                None,
                &rows as &SourceRows,
                &holdings,
                &self.rules(None, None)?,
            );
        };
        let (rules, rows) = (self.rules(Some(source.format()), store)?, SourceRows::read(&source)?);
        let trash = store.map(Snapshot::trash).transpose()?.unwrap_or_default();
        let mut holdings = stock::of_source(&source, &rows, &trash, &rules.retention)?;
        if holdings.layout == Layout::Database {
            let files = self.target.location().map(Location::log_files).transpose()?;
            // Listing the logs takes a look at every session, so it is done only if a rule needs
            // them.
            if self.options.selectors.keep_last.is_some() {
                holdings.logs =
                    stock::of_database(&source, |log| log.kind() == LogKind::Transcript)?;
            } else if files.iter().flatten().any(LogName::is_repair_copy) {
                holdings.logs = stock::of_database(&source, |log| log.name.is_repair_copy())?;
            }
        }
        self.plan(source.path(), Some(&source), &rows, &holdings, &rules)
    }

    fn rules(&self, format: Option<SourceFormat>, store: Option<&Snapshot>) -> Result<Rules> {
        let mut rules = Rules::new(retention_for(self.target, format)?, self.now_ms);
        rules.active_key = self.options.active_key.as_deref().map(key::fold);
        if let Some(store) = store {
            runs::spare_restored(runs::RESTORED.all(store)?, &mut rules);
        }
        Ok(rules)
    }

    /// Runs the rules in their order.
    fn plan(
        &self,
        path: &Path,
        sessions: Option<&dyn Sessions>,
        inventory: &dyn Inventory,
        holdings: &Holdings,
        rules: &Rules,
    ) -> Result<Cleanup> {
        let CleanupOptions { enforce, ref selectors, .. } = *self.options;
        let by_limits = enforce && !selectors.is_set();
        let mut plan = Plan::new(rules, inventory)?;
        let mut spared = 0;
        if let Some(sessions) = sessions {
            self.fix(&mut plan, sessions)?;
        }
        if by_limits {
            plan.prune_probes()?;
            plan.archive_dashboards()?;
            plan.prune_stale_and_cap()?;
            plan.sweep_leftovers(holdings);
        } else if let Some(sessions) = sessions.filter(|_| enforce) {
            let mut selection = Selection::new(selectors);
            sessions.scan(Detail::Brief, &mut |session| {
                selection.offer(&session, &plan);
                Ok(())
            })?;
            spared = selection.finish(&mut plan);
            for run in selectors.surplus_runs(&holdings.logs, rules) {
                plan.add_log(run, Action::PruneSelected, Fate::Trash);
            }
        }
        if enforce {
            plan.expire(holdings);
        }
        let budget = rules.retention.budget.filter(|_| holdings.layout != Layout::Database);
        let mut budget =
            budget.map(|budget| plan.keep_budget(holdings, budget, enforce)).transpose()?;
        if by_limits {
            plan.sweep_unreferenced(holdings);
        }

        let exceeded = if by_limits && plan.is_over_cap() {
            Some("maxEntries")
        } else {
            let is_over = budget.is_some_and(|used| used.total_bytes_after > used.max_bytes);
            (enforce && is_over).then_some("maxDiskBytes")
        };
        if self.target.is_one_of_several {
            // The limits are those of the whole store, and only this agent's share of the work is
            // done.
            let agent_id = self.target.agent_id();
            let is_own =
                |key: &str| key::split(key).is_some_and(|(id, _)| key::agent_id(id) == agent_id);
            plan.steps.retain(|step| step.owner().is_some_and(is_own));
            budget = None;
        }
        Ok(Cleanup {
            scanned_files: holdings.logs.len() as u64,
            budget,
            over_limit: exceeded.map(|setting| OverLimit { setting, protected: plan.protected() }),
            spared,
            enforces: enforce,
            ..cleanup_from(path, plan, inventory.census()?.total())
        })
    }

    /// The `--fix-*` steps, which happen in any mode.
    fn fix(&self, plan: &mut Plan<'_>, sessions: &dyn Sessions) -> Result<()> {
        let (&CleanupOptions { fix_missing, fix_dm_scope, .. }, rules) = (self.options, plan.rules);
        if !fix_missing && !fix_dm_scope {
            return Ok(());
        }
        let logs = if fix_missing { sessions.logs()? } else { Vec::new() };
        let small = logs.iter().filter(|log| log.stored_bytes <= MAX_STUB_BYTES);
        let small: HashSet<&LogName> = small.map(|log| &log.name).collect();
        let is_missing = |session: &Session| {
            let is_empty = |name| small.contains(name) && is_stub(sessions, name);
            rules.may_be_missing(session) && session.transcript.as_ref().is_none_or(is_empty)
        };
        sessions.scan(Detail::Brief, &mut |session| {
            if fix_missing && is_missing(&session) {
                plan.add_session(Candidate::of(&session), Action::PruneMissing);
            } else if fix_dm_scope && rules.is_retired_direct_chat(&session, self.target.agent_id())
            {
                plan.add_session(Candidate::of(&session), Action::RetireDmScope);
            }
            Ok(())
        })
    }
}

fn cleanup_from(path: &Path, plan: Plan<'_>, before_count: u64) -> Cleanup {
    Cleanup {
        path: path.to_owned(),
        removed: plan.steps,
        kept: BTreeMap::new(),
        gateway_answers: BTreeMap::new(),
        place: None,
        before_count,
        spared: 0,
        scanned_files: 0,
        budget: None,
        over_limit: None,
        reclaimed_bytes: 0,
        rules: plan.rules.clone(),
        enforces: false,
        counts_on_packing: false,
    }
}

/// Whether a transcript is short, sound and without a message. An unreadable one gives `false`.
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
