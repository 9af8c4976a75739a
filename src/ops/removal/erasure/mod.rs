//! Erasing for good: sessions by a purge, texts by a scrub, and what a cleanup has expired.
//!
//! A purge and a scrub take one path. An [`Erasure`] is planned and shown. Its `steps` say what
//! becomes of each log and row, the `venue` carries them out in OpenClaw's data and in the store,
//! and the `check` then looks for what is left. An `expiry` is a step of a cleanup, and shares the
//! rewriting of the store's files.

mod attachments;
mod check;
mod choice;
mod copies;
pub(super) mod expiry;
mod file_search;
mod in_store;
mod quotations;
mod sightings;
mod steps;
mod tombstones;
mod traces;
mod venue;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

pub use self::check::{Holder, Obstacle};
use self::choice::Choice;
use self::sightings::Sightings;
use self::steps::Steps;
use self::traces::{LogsIn, Traces};
pub(super) use self::venue::Database;
use super::venue::refuse_if_running;
use crate::mirror::{Relation, retrying};
use crate::openclaw::Source;
use crate::ops::{Scope, Target};
use crate::policy::mask::Mask;
use crate::session::{Detail, Log, LogName, Sessions, Severity};
use crate::store::Snapshot;
use crate::{Error, Refusal, Result};

/// What a purge or a scrub erases, or has erased. It quotes no text.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Erasure {
    /// The keys, live or in the trash, that go with all of their history.
    pub keys: BTreeSet<String>,
    /// The keys that stay, and lose their current conversation.
    pub emptied_keys: BTreeSet<String>,
    /// The ids of the generations of which some or all goes.
    pub session_ids: BTreeSet<String>,
    /// How many logs go, from the store and from OpenClaw.
    pub log_count: u64,
    /// Their size where they are kept.
    pub log_bytes: u64,
    /// The photos, voice notes and other files that only those logs name.
    pub attachments: BTreeSet<PathBuf>,
    /// For each text of a scrub, in their sorted order, at how many places it is masked. `None` if
    /// no session has it.
    pub place_counts: Vec<Option<u64>>,
    /// How many records and rows are masked, in all copies.
    pub record_count: u64,
    /// The sessions that have some of the texts, and the logs that have no session, each with the
    /// number of those texts.
    pub masked_sessions: BTreeMap<String, usize>,
    /// Where some of it can still be found afterwards. A plan knows only the other sessions and the
    /// database; the rest is looked for after erasing.
    pub still_held_by: BTreeSet<Holder>,

    choice: Choice,
    texts: BTreeSet<String>,
    mask: Mask,
    sightings: Sightings,
    traces: Traces,
    /// The logs that go, as they were when they were read.
    erased_logs: HashSet<Log>,
    /// The ids under which the sessions' CLI backends keep their own histories.
    cli_session_ids: BTreeSet<String>,
}

/// Plans to erase sessions, live or in the trash, by key; or one generation by its session id; or
/// one log by its name. A name has to fit exactly. Changes nothing.
pub fn plan_purge(target: &Target, names: &[String]) -> Result<Erasure> {
    retrying(|| Erasure::survey(target, Choice::of(target, names)?, BTreeSet::new()))
}

/// Plans to put `[scrubbed]` in the place of `texts` wherever the agent has them. Changes nothing.
pub fn plan_scrub(target: &Target, texts: &BTreeSet<String>) -> Result<Erasure> {
    retrying(|| Erasure::survey(target, Choice::default(), texts.clone()))
}

/// Carries out `plan` in OpenClaw's files, its database and the store, and then looks for what is
/// left. OpenClaw must be stopped. This waits until nobody else has the store open.
///
/// What has been said in the planned generations since goes too. If a purge would now take another
/// generation or attachment, this fails and changes nothing.
///
/// If it is cut short, `verify` says so, and running it again finishes the work.
pub fn erase(target: &Target, plan: &Erasure) -> Result<Erasure> {
    refuse_if_running(target)?;
    let erased = retrying(|| {
        let mut plan = plan.brought_up_to_date(target)?;
        let left = venue::carry_out(target, &plan)?;
        plan.still_held_by.retain(|holder| !matches!(holder, Holder::Database(..)));
        plan.still_held_by.extend(check::after_erasing(target, &plan, left)?);
        Ok(plan)
    });
    if let Err(error) = &erased
        && !matches!(error, Error::Refused(_) | Error::Busy { .. })
    {
        if error.is_disk_full() {
            let message = "the erasure has freed what it could, and needs room for a second copy of \
                           sessions.json, sessions.redb or OpenClaw's database to finish; then run it again";
            warn(target, "purge_cut_short", message);
        }
        // Report the holders now, because a later run may no longer know the text to look for.
        for holder in &plan.still_held_by {
            warn(target, "still_held", format!("some of the text is also in {holder}"));
        }
    }
    erased
}

/// [`plan_purge`] and [`erase`] in one.
pub fn purge(target: &Target, names: &[String]) -> Result<Erasure> {
    erase(target, &plan_purge(target, names)?)
}

/// [`plan_scrub`] and [`erase`] in one.
pub fn scrub(target: &Target, texts: &BTreeSet<String>) -> Result<Erasure> {
    erase(target, &plan_scrub(target, texts)?)
}

/// For each session that has some of `texts`, how many of them. A scrub would name the same.
pub(in crate::ops) fn sessions_with(
    target: &Target,
    texts: &BTreeSet<String>,
) -> Result<BTreeMap<String, usize>> {
    let mask = Mask::of(texts)?;
    target.read(Scope::Everything, |view| Ok(Sightings::in_view(view, &mask)?.text_counts()))
}

impl Erasure {
    fn survey(target: &Target, choice: Choice, texts: BTreeSet<String>) -> Result<Self> {
        let mask = Mask::of(&texts)?;
        let sightings = target.read(Scope::Everything, |view| Sightings::in_view(view, &mask))?;
        let total = sightings.total();
        let count_of = |text| {
            let spared = total.spared.contains(&text).then_some(0);
            total.masked.get(&text).copied().or(spared)
        };
        let mut plan = Self {
            keys: choice.keys.clone(),
            emptied_keys: choice.emptied_keys.clone(),
            place_counts: (0..texts.len()).map(count_of).collect(),
            record_count: total.record_count,
            masked_sessions: sightings.text_counts(),
            choice,
            texts,
            mask,
            sightings,
            ..Self::default()
        };
        plan.cli_session_ids = target.read(Scope::Rows, |view| plan.cli_ids_in(&**view))?;

        let places = StoreAndSource::of(target)?;
        let steps = places.steps(&plan.choice)?;
        plan.erased_logs = steps.erased_logs().cloned().collect();
        plan.log_count = steps.erased_logs().count() as u64;
        plan.log_bytes = steps.erased_logs().map(|log| log.stored_bytes).sum();
        let conversations = steps.erased_logs().filter(|log| log.kind().is_conversation());
        plan.session_ids = conversations.map(|log| log.generation_id().to_owned()).collect();
        plan.traces = places.traces(&plan.choice, &steps)?;
        plan.beside_what_stays(target, &places, &steps)
    }

    /// Fills in the parts of the plan that depend on the other sessions.
    fn beside_what_stays(
        mut self,
        target: &Target,
        places: &StoreAndSource,
        steps: &Steps,
    ) -> Result<Self> {
        self.attachments = attachments::going(target, &self.traces, places, steps)?;
        self.still_held_by = check::before_erasing(target, &self, places, steps)?;
        Ok(self)
    }

    fn cli_ids_in(&self, sessions: &dyn Sessions) -> Result<BTreeSet<String>> {
        let keys = self.keys.iter().chain(&self.emptied_keys).chain(self.masked_sessions.keys());
        let keys = BTreeSet::from_iter(keys.cloned());
        if keys.is_empty() {
            return Ok(keys);
        }
        let rows = sessions.sessions(&keys, Detail::Whole)?.into_values();
        Ok(rows.flat_map(|session| session.row.cli_session_ids()).collect())
    }

    /// The same plan after catching up. People may have chatted while it was being confirmed.
    fn brought_up_to_date(&self, target: &Target) -> Result<Self> {
        target.read(Scope::Everything, |_| Ok(()))?;
        let places = StoreAndSource::of(target)?;
        let steps = places.steps(&self.choice)?;
        let now = if steps.erased_logs().all(|log| self.erased_logs.contains(log)) {
            // Another session may have forked one of the logs, or been sent one of their photos.
            self.clone().beside_what_stays(target, &places, &steps)?
        } else {
            Self::survey(target, self.choice.clone(), self.texts.clone())?
        };
        if now.session_ids.is_subset(&self.session_ids)
            && now.attachments.is_subset(&self.attachments)
        {
            return Ok(now);
        }
        Err(Refusal::PlanOutdated.into())
    }

    /// The names of the logs that go. One that the store and OpenClaw both have is named once.
    pub fn log_names(&self) -> BTreeSet<&str> {
        self.erased_logs.iter().map(|log| log.name.as_str()).collect()
    }

    /// How many of [`Erasure::log_names`] are conversations.
    pub fn transcript_count(&self) -> u64 {
        let transcripts = self.erased_logs.iter().filter(|log| log.kind().is_conversation());
        BTreeSet::from_iter(transcripts.map(|log| log.name.as_str())).len() as u64
    }

    /// Whether it erases some of the conversations of `key`, and leaves the session.
    pub fn takes_part_of(&self, key: &str) -> bool {
        !self.keys.contains(key)
            && self.erased_logs.iter().any(|log| log.key.as_deref() == Some(key))
    }

    fn is_scrub(&self) -> bool {
        !self.texts.is_empty()
    }
}

impl std::fmt::Debug for Erasure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Erasure")
            .field("keys", &self.keys)
            .field("log_count", &self.log_count)
            .field("record_count", &self.record_count)
            .field("still_held_by", &self.still_held_by)
            .finish_non_exhaustive()
    }
}

/// The store and OpenClaw's data as they stand, as far as they exist.
struct StoreAndSource {
    store: Option<Snapshot>,
    source: Option<Source>,
}

impl StoreAndSource {
    fn of(target: &Target) -> Result<Self> {
        let store = target.store()?.map(|store| store.snapshot()).transpose()?;
        Ok(Self { store, source: source_of(target)? })
    }

    fn steps(&self, choice: &Choice) -> Result<Steps> {
        Steps::of(choice, self.store.as_ref(), self.source.as_ref())
    }

    fn is_migrated(&self) -> Result<bool> {
        let relation = self.store.as_ref().map(Relation::of).transpose()?;
        Ok(relation.is_some_and(|relation| relation.role.is_migrated()))
    }

    /// The traces of everything that was named, including logs that stay for another session's
    /// sake.
    fn traces(&self, choice: &Choice, steps: &Steps) -> Result<Traces> {
        let mut traces = Traces::default();
        choice.keys.iter().for_each(|key| traces.names.add_key(key));
        let mut read = HashSet::<&LogName>::new();
        if let Some(store) = &self.store {
            let kept = steps.in_store.staying.iter().filter(|(_, log)| choice.covers(log));
            for (_, log) in steps.in_store.erased.iter().chain(kept) {
                traces.add_log(store, log)?;
                read.insert(&log.name);
            }
        }
        if let Some(source) = &self.source {
            let kept = steps.in_source.staying.iter().filter(|found| choice.covers(&found.log));
            for found in steps.in_source.erased.iter().chain(kept) {
                if !read.contains(&found.log.name) {
                    traces.add_log(source, &found.log)?;
                }
            }
        }
        Ok(traces)
    }

    /// The logs that stay, each conversation once. After a migration the store has them all, and
    /// before it only the trash.
    fn staying<'s>(&'s self, steps: &'s Steps) -> Result<Vec<LogsIn<'s>>> {
        let mut all: Vec<LogsIn<'s>> = Vec::new();
        let is_migrated = self.is_migrated()?;
        if let Some(store) = &self.store {
            let logs = steps.in_store.staying.iter().map(|(_, log)| log);
            all.push((store, logs.filter(|log| is_migrated || log.trashed).collect()));
        }
        if let Some(source) = self.source.as_ref().filter(|_| !is_migrated) {
            all.push((source, steps.in_source.staying.iter().map(|found| &found.log).collect()));
        }
        Ok(all)
    }
}

fn source_of(target: &Target) -> Result<Option<Source>> {
    let source = target.mirror.as_ref().map(|mirror| mirror.source()).transpose()?;
    Ok(source.filter(Source::exists))
}

fn was_cut_short(target: &Target) -> Result<bool> {
    target.store()?.map_or(Ok(false), |store| store.snapshot()?.is_erasing())
}

fn warn(target: &Target, code: &'static str, message: impl Into<String>) {
    target.findings.add(Severity::Warning, code, target.store_dir(), message.into());
}
