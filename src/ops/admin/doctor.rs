//! Looks at a target, or migrates it, and says what is there.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use super::{ByteCounts, Progress, failing};
use crate::mirror::{Mirror, Relation, Tally, retrying};
use crate::openclaw::Source;
use crate::ops::removal::venue::{self, Presence};
use crate::ops::{Owner, Scope, Target, losses, removal};
use crate::session::{Detail, Digest, Findings, Log, LogKind, Sessions, Severity, SourceFormat};
use crate::{Error, Result};

/// What a target holds, and what a migration copied or would copy.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The index or database, and its format, if there is one.
    pub source: Option<(PathBuf, SourceFormat)>,
    /// Whether a migration has finished, so that reads go to the store.
    pub migrated: bool,
    /// Whether the store takes OpenClaw's side in every difference, and changes go to OpenClaw.
    pub follows: bool,
    /// Rows in the source, or in the store if there is no source. Likewise the other counts.
    pub rows: u64,
    /// Current, earlier and orphaned transcripts.
    pub transcripts: u64,
    /// Those of the transcripts that no row leads to.
    pub orphans: u64,
    /// `.reset.`, `.deleted.` and `.bak.` transcripts.
    pub archives: u64,
    /// Copies from before a compaction.
    pub checkpoints: u64,
    /// Trajectories.
    pub trajectories: u64,
    /// Skills prompts.
    pub skills_prompts: u64,
    /// Rows that were new or changed.
    pub rows_copied: u64,
    /// Logs that were new or had grown.
    pub logs_copied: u64,
    /// What became of the source's bytes.
    pub bytes: ByteCounts,
    /// The size of the store's files, if there is a store.
    pub store_bytes: Option<u64>,
}

impl Diagnosis {
    fn count(&mut self, log: &Log) {
        self.orphans += u64::from(log.kind() == LogKind::Transcript && log.key.is_none());
        *match log.kind() {
            LogKind::Transcript => &mut self.transcripts,
            LogKind::Archive(_) => &mut self.archives,
            LogKind::Checkpoint => &mut self.checkpoints,
            LogKind::Trajectory => &mut self.trajectories,
            LogKind::SkillsPrompt => &mut self.skills_prompts,
            LogKind::TrajectoryPointer | LogKind::Quarantine => return,
        } += 1;
    }
}

/// Reads all of the source and says what [`Target::migrate`] would do. Changes nothing.
pub fn diagnose(target: &Target) -> Result<Diagnosis> {
    let Some(mirror) = &target.mirror else { return diagnosis(target, None, false) };
    mirror.examine()?;
    retrying(|| {
        let snapshot = target.store()?.map(|store| store.snapshot()).transpose()?;
        let source = mirror.source()?;
        let tally = mirror.rehearse(&source, snapshot.as_ref())?;
        diagnosis(target, source.exists().then_some((mirror, &source, tally)), false)
    })
}

/// Like [`Target::migrate`], and makes the store the owner. OpenClaw must not be running, and takes
/// the sessions back when it runs again.
pub fn take_over(target: &Target, progress: &dyn Fn(Progress)) -> Result<Diagnosis> {
    venue::refuse_if_running(target)?;
    migrate(target, true, progress)
}

/// Undoes a [`take_over`], so that the store follows OpenClaw again. A SQLite install is given each
/// session that was written here, and an install with no data of its own is given them all. Returns
/// the keys of those sessions.
pub fn hand_back(target: &Target, now_ms: i64) -> Result<BTreeSet<String>> {
    venue::refuse_if_running(target)?;
    if let Some(keys) = removal::hand_over(target, now_ms)? {
        return Ok(keys);
    }
    let keys = retrying(|| venue::hand_back(target, now_ms))?;
    if let Some(location) = target.location().filter(|_| !keys.is_empty()) {
        // These sessions now differ from OpenClaw's only by their new ids, so withdraw the
        // conflicts.
        for code in ["row_conflict", "transcript_conflict"] {
            target.findings.retract(code, &location.database_path());
        }
    }
    Ok(keys)
}

/// Ends the alarm about sessions that OpenClaw has lost. They stay in the trash, on its usual
/// terms. Returns how many there are.
pub fn accept_loss(target: &Target) -> Result<u64> {
    target.read(Scope::Rows, |_| Ok(()))?;
    let count = match target.mirror.as_ref().zip(target.store()?) {
        Some((mirror, store)) => mirror.accept_loss(&store)?,
        None => 0,
    };
    target.read(Scope::Rows, |_| Ok(count))
}

pub(in crate::ops) fn migrate(
    target: &Target,
    takes_over: bool,
    progress: &dyn Fn(Progress),
) -> Result<Diagnosis> {
    let Some(mirror) = &target.mirror else { return diagnosis(target, None, false) };
    let has_source = || Ok(Source::open(&mirror.location, &Findings::default())?.exists());
    let has_set_aside = !mirror.location.set_aside_databases()?.is_empty();
    if target.store()?.is_none() && !has_set_aside && !retrying(has_source)? {
        return diagnosis(target, None, false);
    }
    // Whatever answers on its port and cannot be identified may be OpenClaw too.
    let may_be_running = !matches!(venue::look_for_openclaw(target), Ok(Presence::Absent));
    let store = target.create_store()?;
    if may_be_running {
        mirror.give_way(&store)?;
    }
    let (source, tally) = mirror.migrate(&store, progress)?;
    if takes_over {
        mirror.take_over(&store)?;
    }
    let store = store.lock_maintenance()?;
    // The copy is made. Damage elsewhere in the store must not make that look like a failure.
    match crate::derived::update(&store).and_then(|()| store.tidy()) {
        Err(damage @ Error::Damaged { .. }) => losses::report_damage(target, &damage),
        outcome => outcome?,
    }
    let store = store.unlock();
    if tally.rows_copied > 0 {
        store.shrink_database()?;
    }
    mirror.report_loss(&store.snapshot()?, 0)?;
    diagnosis(target, source.exists().then_some((mirror, &source, tally)), true)
}

fn diagnosis(
    target: &Target,
    source: Option<(&std::sync::Arc<Mirror>, &Source, Tally)>,
    is_migration: bool,
) -> Result<Diagnosis> {
    let store = target.store()?;
    let snapshot = store.as_ref().map(|store| store.snapshot()).transpose()?;
    let relation = snapshot.as_ref().map(Relation::of).transpose()?.unwrap_or_default();
    if let Some((mirror, snapshot)) = target.mirror.as_ref().zip(snapshot.as_ref()) {
        mirror.report_gaps(snapshot, || snapshot.logs())?;
        mirror.report_loss_before_take_over(snapshot)?;
    }
    if let Some(mirror) = &target.mirror {
        mirror.report_set_aside(snapshot.as_ref())?;
    }
    if let Some((store, snapshot)) = store.as_ref().zip(snapshot.as_ref()) {
        losses::report_lost_writes(target, store)?;
        losses::report_holes(target, snapshot, None)?;
    }
    let mut diagnosis = Diagnosis {
        migrated: relation.role.is_migrated(),
        store_bytes: store.map(|store| store.disk_bytes()).transpose()?,
        ..Diagnosis::default()
    };
    if let Some(mirror) = target.mirror.as_ref().filter(|_| source.is_some() || diagnosis.migrated)
    {
        diagnosis.follows = mirror.owner(&relation)? != Owner::Store;
    }
    // The archives that a lost database leaves in the folder look like legacy files.
    let source = source
        .filter(|(mirror, source, _)| mirror.format(source, &relation) == Some(source.format()));
    let Some((mirror, source, tally)) = source else {
        if let Some(snapshot) = snapshot {
            target.mirror.iter().try_for_each(|mirror| mirror.report_loss(&snapshot, 0))?;
            failing::report(&snapshot, target.store_dir(), &target.findings)?;
            diagnosis.rows = snapshot.session_count()?;
            snapshot.logs()?.iter().filter(|log| !log.trashed).for_each(|log| diagnosis.count(log));
        }
        return Ok(diagnosis);
    };
    diagnosis.source = Some((source.path().to_owned(), source.format()));
    diagnosis.rows = tally.rows;
    diagnosis.rows_copied = tally.rows_copied;
    diagnosis.logs_copied = tally.logs.len() as u64;
    diagnosis.bytes = tally.bytes(source)?;
    let mut with_row = HashSet::new();
    if source.format() != SourceFormat::Legacy {
        source.scan(Detail::Brief, &mut |session| {
            with_row.insert(Digest::of(session.key));
            Ok(())
        })?;
    }
    // The store may have the keys that a damaged source has lost.
    let knows_better = if source.is_whole()? { None } else { snapshot.as_ref() };
    for found in source.source_logs()? {
        if source.repeated(&found.log.name)?.is_none() {
            // A database keeps a transcript's key even after the row is gone. That is an orphan
            // too.
            let mut key = found
                .log
                .key
                .clone()
                .filter(|key| !found.in_database || with_row.contains(&Digest::of(key)));
            if let Some(store) = knows_better.filter(|_| key.is_none()) {
                key = store.log_named(&found.log.name)?.and_then(|copy| Log::from(copy).key);
            }
            diagnosis.count(&Log { key, ..found.log.clone() });
        }
    }
    if let Some(snapshot) = &snapshot {
        mirror.report_only_here(source, snapshot)?;
        venue::remind_of_all(target, source, snapshot)?;
    }
    if diagnosis.orphans > 0 {
        let message = format!(
            "{} transcript(s) belong to no session. If no chat is missing, they are old conversations \
             that a reset or an upgrade left behind, and need nothing from you. Otherwise `clawstore sessions show \
             --generations` lists them as orphans, and `clawstore sessions restore NAME --as KEY` makes one a session",
            diagnosis.orphans
        );
        target.findings.add(Severity::Info, "transcripts_without_row", source.path(), message);
    }
    // Prefer the store if it is up to date. Reading the source would report again each flaw that an
    // earlier run has dealt with.
    let is_level = diagnosis.migrated && (is_migration || tally.logs.is_empty());
    let sessions: &dyn Sessions = match &snapshot {
        Some(snapshot) if is_level || !diagnosis.follows => snapshot,
        _ => source,
    };
    failing::report(sessions, source.path(), &target.findings)?;
    advise(target, mirror, source, &diagnosis);
    Ok(diagnosis)
}

fn advise(target: &Target, mirror: &Mirror, source: &Source, diagnosis: &Diagnosis) {
    let Some(install) = &mirror.install else { return };
    let policies = ["reset", "resetByType", "resetByChannel", "idleMinutes"];
    let is_unset = |name: &&str| install.config().get_lenient(&format!("session.{name}")).is_none();
    let has_taken_over = diagnosis.migrated && !diagnosis.follows;
    if has_taken_over && source.format() == SourceFormat::Legacy && policies.iter().all(is_unset) {
        let message = "OpenClaw up to 2026.7 resets sessions daily at 4:00 by default, and a bot that is built on \
                       clawstore does not. For it to do so, set session.reset to {mode: \"daily\", atHour: 4}";
        target.findings.add(
            Severity::Info,
            "daily_reset_not_kept",
            install.config().path(),
            message,
        );
    }
    if let Some(process) = install.running_process() {
        let message = format!(
            "OpenClaw is {process}; it keeps its sessions as before, and clawstore only copies them"
        );
        target.findings.add(Severity::Info, "openclaw_running", install.state_dir(), message);
    }
}
