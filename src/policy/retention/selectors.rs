//! Choosing sessions by hand, in place of the age and cap rules.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::{Action, Candidate, HeldLog, Plan, Rules, Standing};
use crate::policy::Glob;
use crate::session::clock::DAY_MS;
use crate::session::{LogKind, Newest, Session, key};

/// A row that has said "running" for this long was left so by a crash.
const LONGEST_RUN_MS: i64 = DAY_MS;

/// Chooses sessions in place of the age and cap rules. A session must meet all that are set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selectors {
    /// Its key matches.
    pub pattern: Option<Glob>,
    /// It was last updated longer ago than this.
    pub older_than_ms: Option<i64>,
    /// This many newer runs of its cron job exist, or else newer sessions with its label.
    pub keep_last: Option<usize>,
    /// Groups and threads are not protected from `pattern`.
    pub include_durable: bool,
}

impl Selectors {
    /// Whether any is set.
    pub fn is_set(&self) -> bool {
        self.pattern.is_some() || self.older_than_ms.is_some() || self.keep_last.is_some()
    }

    /// Whether `pattern` lets the key through.
    pub(crate) fn covers(&self, key: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches_key(key))
    }

    fn judge(&self, session: &Session, rules: &Rules) -> Verdict {
        let found = Candidate::of(session);
        let is_older_than = |found: &Candidate, age_ms: i64| {
            found.updated_at_ms.is_some_and(|at_ms| at_ms < rules.now_ms - age_ms)
        };
        let mut judged = found.clone();
        if self.older_than_ms.is_some()
            && found.standing == Standing::Running
            && is_older_than(&found, LONGEST_RUN_MS)
        {
            let mut ended = session.clone();
            ended.row.remove("status");
            judged.standing = Standing::of(&ended);
        }
        let is_main =
            key::split(&session.key).is_none_or(|(_, rest)| rest.eq_ignore_ascii_case("main"));
        let is_admitted_room = self.include_durable
            && self.pattern.is_some()
            && judged.standing == Standing::Durable
            && !is_main
            && rules.protection_by_use(&judged).is_none();
        // A restore can give a session the present time, so its age says nothing.
        if rules.was_restored(&session.key) {
            Verdict::Protected
        } else if self.older_than_ms.is_some_and(|age_ms| !is_older_than(&found, age_ms)) {
            Verdict::TooRecent
        } else if is_admitted_room || rules.protection(&judged).is_none() {
            Verdict::MayGo(found)
        } else {
            Verdict::Protected
        }
    }
}

enum Verdict {
    TooRecent,
    Protected,
    MayGo(Candidate),
}

/// Applies [`Selectors`] to sessions that come in any order.
pub(crate) struct Selection<'s> {
    selectors: &'s Selectors,
    chosen: Vec<Candidate>,
    /// How many sessions meet the selectors, and stay because they are protected.
    spared: u64,
    /// For `keep_last`: the members of each group.
    groups: HashMap<String, Vec<Newest<Verdict>>>,
}

impl<'s> Selection<'s> {
    pub fn new(selectors: &'s Selectors) -> Self {
        Self { selectors, chosen: Vec::new(), spared: 0, groups: HashMap::new() }
    }

    pub fn offer(&mut self, session: &Session, plan: &Plan<'_>) {
        if plan.has_step_for(&session.key) || !self.selectors.covers(&session.key) {
            return;
        }
        let verdict = self.selectors.judge(session, plan.rules);
        if self.selectors.keep_last.is_none() {
            return self.take(verdict);
        }
        let Some(group) = group_of(session) else { return };
        // A restore can give an old run the present time, which must not push out a newer one.
        if plan.rules.was_restored(&session.key) {
            return self.take(verdict);
        }
        let member = Newest::new(session.updated_at_ms(), session.key.clone(), verdict);
        self.groups.entry(group).or_default().push(member);
    }

    fn take(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::TooRecent => {}
            Verdict::Protected => self.spared += 1,
            Verdict::MayGo(found) => self.chosen.push(found),
        }
    }

    /// Adds the chosen sessions to `plan`, oldest first. Returns how many more would have been
    /// chosen if they were not protected.
    pub fn finish(mut self, plan: &mut Plan<'_>) -> u64 {
        for mut members in std::mem::take(&mut self.groups).into_values() {
            members.sort();
            let surplus = members.into_iter().skip(self.selectors.keep_last.unwrap_or(usize::MAX));
            surplus.for_each(|member| self.take(member.item));
        }
        self.chosen.sort_by(|a, b| a.age_order().cmp(&b.age_order()));
        self.chosen.into_iter().for_each(|found| plan.add_session(found, Action::PruneSelected));
        self.spared
    }
}

impl Selectors {
    /// From OpenClaw 2026.9 on, a finished run is an earlier generation of its job's key. Gives
    /// those among `logs` that `keep_last` has no room for. The current one counts as the newest.
    pub(crate) fn surplus_runs<'h>(&self, logs: &'h [HeldLog], rules: &Rules) -> Vec<&'h HeldLog> {
        let Some(kept) = self.keep_last else { return Vec::new() };
        let mut by_job: BTreeMap<&str, Vec<&HeldLog>> = BTreeMap::new();
        for held in logs.iter().filter(|held| held.log.kind() == LogKind::Transcript) {
            if let Some(job) = held.log.key.as_deref().filter(|key| is_job(key) && self.covers(key))
            {
                by_job.entry(job).or_default().push(held);
            }
        }
        let may_go = |held: &&HeldLog| {
            let age_ms = rules.now_ms - held.log.modified_at_ms;
            held.users.is_empty()
                && !held.is_shared
                && !rules.was_restored(held.log.name.as_str())
                && self.older_than_ms.is_none_or(|least_ms| age_ms > least_ms)
        };
        let surplus = by_job.into_values().flat_map(|mut runs| {
            runs.sort_by_key(|held| (held.users.is_empty(), Reverse(held.log.modified_at_ms)));
            runs.into_iter().skip(kept)
        });
        surplus.filter(may_go).collect()
    }
}

fn is_job(key: &str) -> bool {
    let job = key::split(key).and_then(|(_, rest)| rest.strip_prefix("cron:"));
    job.is_some_and(|job| !job.contains(':'))
}

/// A run's job, else the label. A job's own row is no run, and belongs to no group.
fn group_of(session: &Session) -> Option<String> {
    let folded = key::fold(&session.key);
    match key::split(&folded).and_then(|(agent, rest)| Some((agent, rest.strip_prefix("cron:")?))) {
        Some((agent, job_and_run)) => job_and_run
            .rsplit_once(":run:")
            .or(job_and_run.split_once(':'))
            .map(|(job, _)| format!("job {agent} {job}")),
        None => session.row.text("label").map(|label| format!("label {label}")),
    }
}
