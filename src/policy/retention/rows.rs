//! Which rows go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::iter::Peekable;

use super::{Census, Protection, Retention, Standing};
use crate::Result;
use crate::policy::Glob;
use crate::session::clock::DAY_MS;
use crate::session::{Digest, Newest, Session, key};

const PROBE_LIFE_MS: i64 = DAY_MS;

/// Why a session is removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// Its transcript is absent or has no message.
    PruneMissing,
    /// It is a direct chat from before `dmScope` became `main`.
    RetireDmScope,
    /// It is a probe over a day old, in a store that is over its cap.
    PruneModelRun,
    /// It is older than `pruneAfter`.
    PruneStale,
    /// The [`Selectors`] chose it.
    PruneSelected,
    /// It is the oldest in a store that is over its cap.
    CapOverflow,
    /// The disk budget needs its bytes. This one cannot be undone.
    EvictBudget,
    /// It was named.
    Delete,
}

impl Action {
    /// Its name in tables and in the trash.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PruneMissing => "prune-missing",
            Self::RetireDmScope => "retire-dm-scope",
            Self::PruneModelRun => "prune-model-run",
            Self::PruneStale => "prune-stale",
            Self::PruneSelected => "prune-selected",
            Self::CapOverflow => "cap-overflow",
            Self::EvictBudget => "evict-budget",
            Self::Delete => "delete",
        }
    }
}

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
}

/// What a plan remembers of a session: enough to tell later whether it has changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Candidate {
    pub key: String,
    pub updated_at_ms: Option<i64>,
    pub standing: Standing,
    pub row: Digest,
}

impl Candidate {
    pub fn of(session: &Session) -> Self {
        let key = session.key.clone();
        Self {
            key,
            updated_at_ms: session.updated_at_ms(),
            standing: Standing::of(session),
            row: Digest::of(session.row.as_bytes()),
        }
    }

    /// The reverse of listing order: undated first, and on a tie the greater key.
    pub fn age_order(&self) -> impl Ord + '_ {
        (self.updated_at_ms, Reverse(&self.key))
    }
}

pub(crate) type Candidates<'a> = Box<dyn Iterator<Item = Result<Candidate>> + 'a>;

/// The rows of a store or of an index, as the planner asks for them.
pub(crate) trait Inventory {
    fn census(&self) -> Result<Census>;
    /// The rows of one removable standing that `rules` [admit](Rules::admit), by [`Candidate::age_order`].
    fn oldest_first<'a>(&'a self, standing: Standing, rules: &'a Rules<'_>) -> Candidates<'a>;
}

/// The settings, and what one run adds to them.
pub(crate) struct Rules<'a> {
    pub retention: &'a Retention,
    pub now_ms: i64,
    /// [Folded](key::fold), with or without `agent:<id>:`.
    pub active_key: Option<String>,
    /// If set, only these rows may go, and only while they have these digests.
    pub only: Option<HashMap<&'a str, Digest>>,
    /// These may not go for any reason.
    pub spared: HashSet<String>,
}

impl<'a> Rules<'a> {
    pub fn new(retention: &'a Retention, now_ms: i64) -> Self {
        Self { retention, now_ms, active_key: None, only: None, spared: HashSet::new() }
    }

    fn is_active(&self, session: &Session) -> bool {
        self.active_key.as_ref().is_some_and(|active| {
            let folded = key::fold(&session.key);
            folded == *active || key::split(&folded).is_some_and(|(_, rest)| rest == active)
        })
    }

    /// The session as a candidate, unless `only` or `spared` rules it out.
    pub fn candidate(&self, session: &Session) -> Option<Candidate> {
        Some(Candidate::of(session)).filter(|found| {
            !self.spared.contains(&found.key)
                && self.only.as_ref().is_none_or(|only| only.get(&*found.key) == Some(&found.row))
        })
    }

    /// The session as a candidate, unless it is protected.
    pub fn admit(&self, session: &Session) -> Option<Candidate> {
        self.candidate(session).filter(|found| {
            self.retention.protection_of(found.standing).is_none()
                && !self.is_in_use(session, found)
        })
    }

    fn is_in_use(&self, session: &Session, found: &Candidate) -> bool {
        self.is_active(session) || self.retention.is_in_use(session, found.standing, self.now_ms)
    }

    /// Whether `--fix-missing` may take the session if its transcript has no message.
    pub fn may_be_missing(&self, session: &Session) -> bool {
        session.row.get("archivedAt").is_none() && !session.row.flag("modelSelectionLocked")
    }

    /// Whether `--fix-dm-scope` takes the session.
    pub fn is_retired_direct_chat(&self, session: &Session, agent_id: &str) -> bool {
        let Some((agent, rest)) = key::split(&session.key) else { return false };
        let parts: Vec<&str> = rest.split(':').collect();
        let is_direct =
            parts.len() <= 4 && matches!(parts[..], [.., "direct", _]) && !parts.contains(&"");
        is_direct
            && self.retention.dm_scope_is_main
            && key::agent_id(agent) == agent_id
            && !self.is_active(session)
            && session.row.get("archivedAt").is_none()
    }
}

/// The rows that go, in the order in which the rules reached them.
#[derive(Default)]
pub(crate) struct RowPlan {
    pub removals: Vec<(Candidate, Action)>,
    /// The rows that stay.
    pub census: Census,
    keys: HashSet<String>,
    /// For `keep_last`: the members of each group, and those of them that may go.
    groups: HashMap<String, Vec<Newest<Option<Candidate>>>>,
}

impl RowPlan {
    pub fn new(inventory: &dyn Inventory) -> Result<Self> {
        Ok(Self { census: inventory.census()?, ..Self::default() })
    }

    pub fn removes(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    pub fn remove(&mut self, candidate: Candidate, action: Action) {
        if self.keys.insert(candidate.key.clone()) {
            self.census.remove(candidate.standing);
            self.removals.push((candidate, action));
        }
    }

    /// The number of rows that the cap applies to.
    pub fn counted(&self, retention: &Retention) -> u64 {
        self.census.total()
            - if retention.since_2026_9 { self.census.of(Standing::Archived) } else { 0 }
    }

    fn is_over_cap(&self, rules: &Rules<'_>) -> bool {
        self.counted(rules.retention) > rules.retention.max_entries
    }

    pub fn prune_probes(&mut self, inventory: &dyn Inventory, rules: &Rules<'_>) -> Result<()> {
        if self.is_over_cap(rules) {
            let mut probes = inventory.oldest_first(Standing::Probe, rules);
            self.prune_older(&mut probes, rules.now_ms - PROBE_LIFE_MS, Action::PruneModelRun)?;
        }
        Ok(())
    }

    /// The age rule and then the cap, which goes on where that stopped.
    pub fn prune_stale_and_cap(
        &mut self,
        inventory: &dyn Inventory,
        rules: &Rules<'_>,
    ) -> Result<()> {
        let mut rest = oldest_first(inventory, rules);
        let before_ms = rules.now_ms - rules.retention.prune_after_ms;
        let passed = self.prune_older(&mut rest, before_ms, Action::PruneStale)?;
        self.cap_among(passed.into_iter().map(Ok).chain(rest), rules)
    }

    /// Returns the candidates that it drew and left: the undated, and the first that is too young.
    fn prune_older(
        &mut self,
        candidates: &mut dyn Iterator<Item = Result<Candidate>>,
        before_ms: i64,
        action: Action,
    ) -> Result<Vec<Candidate>> {
        let mut passed = Vec::new();
        for candidate in candidates {
            let candidate = candidate?;
            match candidate.updated_at_ms {
                Some(at_ms) if at_ms < before_ms => self.remove(candidate, action),
                None => passed.push(candidate),
                Some(_) => {
                    passed.push(candidate);
                    break;
                }
            }
        }
        Ok(passed)
    }

    pub fn cap(&mut self, inventory: &dyn Inventory, rules: &Rules<'_>) -> Result<()> {
        self.cap_among(oldest_first(inventory, rules), rules)
    }

    fn cap_among(
        &mut self,
        mut candidates: impl Iterator<Item = Result<Candidate>>,
        rules: &Rules<'_>,
    ) -> Result<()> {
        while self.is_over_cap(rules)
            && let Some(candidate) = candidates.next()
        {
            self.remove(candidate?, Action::CapOverflow);
        }
        Ok(())
    }

    /// Shows one session to the selectors. [`RowPlan::finish_selection`] follows the last.
    pub fn offer(&mut self, session: &Session, selectors: &Selectors, rules: &Rules<'_>) {
        if self.removes(&session.key)
            || selectors.pattern.as_ref().is_some_and(|pattern| !pattern.matches_key(&session.key))
        {
            return;
        }
        let is_main =
            || key::split(&session.key).is_none_or(|(_, rest)| rest.eq_ignore_ascii_case("main"));
        let room = || {
            rules.candidate(session).filter(|found| {
                found.standing == Standing::Durable
                    && !is_main()
                    && !rules.is_in_use(session, found)
            })
        };
        let candidate = rules.admit(session).or_else(|| {
            (selectors.include_durable && selectors.pattern.is_some()).then(room).flatten()
        });
        let is_old = |found: &Candidate| {
            selectors.older_than_ms.is_none_or(|age_ms| {
                found.updated_at_ms.is_some_and(|at_ms| at_ms < rules.now_ms - age_ms)
            })
        };
        match (candidate.filter(is_old), selectors.keep_last) {
            (Some(candidate), None) => self.remove(candidate, Action::PruneSelected),
            (None, None) => {}
            (candidate, Some(_)) => {
                if let Some(group) = group_of(session) {
                    self.groups.entry(group).or_default().push(Newest {
                        updated_at_ms: session.updated_at_ms(),
                        key: session.key.clone(),
                        item: candidate,
                    });
                }
            }
        }
    }

    pub fn finish_selection(&mut self, selectors: &Selectors) {
        for mut members in std::mem::take(&mut self.groups).into_values() {
            members.sort();
            let surplus = members.into_iter().skip(selectors.keep_last.unwrap_or(usize::MAX));
            surplus
                .filter_map(|member| member.item)
                .for_each(|candidate| self.remove(candidate, Action::PruneSelected));
        }
        // Neither a scan nor the groups have an order of their own.
        self.removals.sort_by(|a, b| a.0.age_order().cmp(&b.0.age_order()));
    }

    /// After the cap or the budget has taken all that it could: how many rows stay, and why.
    pub fn protected(&self, retention: &Retention) -> BTreeMap<Protection, u64> {
        let mut counts = BTreeMap::new();
        for standing in Standing::ALL.into_iter().filter(|&standing| self.census.of(standing) > 0) {
            *counts
                .entry(retention.protection_of(standing).unwrap_or(Protection::InUse))
                .or_default() += self.census.of(standing);
        }
        counts
    }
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

/// Every unprotected row, oldest first. Protected standings are never looked at.
pub(super) fn oldest_first<'a>(
    inventory: &'a dyn Inventory,
    rules: &'a Rules<'_>,
) -> impl Iterator<Item = Result<Candidate>> + 'a {
    let unprotected = Standing::ALL
        .into_iter()
        .filter(|&standing| rules.retention.protection_of(standing).is_none());
    let mut queues: Vec<Peekable<Candidates<'a>>> =
        unprotected.map(|standing| inventory.oldest_first(standing, rules).peekable()).collect();
    std::iter::from_fn(move || {
        // An error sorts first.
        let heads = queues.iter_mut().enumerate().filter_map(|(index, queue)| {
            Some((queue.peek()?.as_ref().ok().map(Candidate::age_order), index))
        });
        let oldest = heads.min()?.1;
        queues[oldest].next()
    })
}
