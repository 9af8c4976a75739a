//! Sessions that OpenClaw has lost by accident: noticing that, raising the alarm, and ending it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::dropped::{DROPPED, INTENDED, mirrors, trash};
use super::{Mirror, Pass, Relation, Role, RoleEvent, SeenLog};
use crate::openclaw::{Location, Program, Source};
use crate::policy::KeyClass;
use crate::session::{
    Detail, Digest, Log, LogKind, LogName, Session, Sessions, Severity, SourceFormat, clock,
};
use crate::store::{Removal, Snapshot, Store};
use crate::{Error, Result};

/// The trash's reason for a session that OpenClaw lost. Such an entry never expires.
pub(crate) const LOST: &str = "lost-by-openclaw";

pub(crate) const LOSS_CODE: &str = "sessions_lost";
const DELETED_AGENT_CODE: &str = "store_of_deleted_agent";

/// The keys of the sessions that OpenClaw has lost. There is a loss if the database was replaced,
/// or if most of the conversations have vanished without an archive. It then takes in every session
/// that has vanished, except those that OpenClaw has just deleted or reset.
pub(super) fn lost_keys(
    source: &Source,
    snapshot: &Snapshot,
    relation: &Relation,
) -> Result<Vec<String>> {
    if !relation.role.is_migrated() || !source.is_whole()? {
        return Ok(Vec::new());
    }
    let logs = source.source_logs()?;
    let current: HashSet<&LogName> =
        logs.iter().filter(|found| found.is_current).map(|found| &found.log.name).collect();
    let (mut suspects, mut conversations) = (BTreeSet::new(), 0);
    let is_conversation =
        |key: &str| !KeyClass::of(&Session::new(key, Default::default())).synthetic;
    for row in snapshot.row_states() {
        let (key, row) = row?;
        // A row without a transcript counts too: damage may have taken all of its events.
        if mirrors(&row, source) {
            conversations += usize::from(row.transcript.is_some() && is_conversation(&key));
            let is_there = row.transcript.as_ref().is_some_and(|name| current.contains(name));
            suspects.extend((!is_there).then_some(key));
        }
    }

    let mut by_id = HashMap::<&str, Vec<&Log>>::new();
    for found in logs.iter().filter(|found| found.log.kind().is_conversation()) {
        // The transcripts that an upgrade to SQLite has moved aside outlast the database, and say
        // nothing of what has happened to their sessions since.
        let is_from_before = source.format() != SourceFormat::Legacy
            && !found.in_database
            && found.log.kind() == LogKind::Transcript;
        if !is_from_before {
            by_id.entry(found.log.generation_id()).or_default().push(&found.log);
        }
    }
    let theirs = source.sessions(&suspects, Detail::Brief)?;
    let (mut vanished, mut without_archive) = (Vec::new(), 0);
    for (key, ours) in snapshot.sessions(&suspects, Detail::Brief)? {
        let is_accounted_for = match theirs.get(&key) {
            Some(theirs) => theirs.session_id() == ours.session_id(),
            None => INTENDED.get(snapshot, &Digest::of(&key).0)?.is_some(),
        };
        let mut left =
            by_id.get(&*ours.session_id().unwrap_or_default()).cloned().unwrap_or_default();
        // A transcript is an earlier generation only if its key is still there.
        left.retain(|log| theirs.contains_key(&key) || matches!(log.kind(), LogKind::Archive(_)));
        if is_accounted_for || shows_a_deliberate_end(&left, snapshot)? {
            continue;
        }
        let had_transcript = ours.transcript.is_some();
        without_archive += usize::from(had_transcript && left.is_empty() && is_conversation(&key));
        vanished.push(key);
    }
    let identities = relation.database.zip(source.database_identity());
    let was_replaced = identities.is_some_and(|(before, now)| before != now)
        && vanished.iter().any(|key| is_conversation(key));
    if !(was_replaced || (without_archive > 1 && 2 * without_archive > conversations)) {
        vanished.clear();
    }
    vanished.sort();
    Ok(vanished)
}

/// Whether the logs that a session has left show that OpenClaw deleted or reset it. An archive that
/// the store knows already is from an earlier deletion, which has been undone since.
fn shows_a_deliberate_end(logs: &[&Log], snapshot: &Snapshot) -> Result<bool> {
    for log in logs.iter().filter(|log| !log.is_copy()) {
        if log.kind() == LogKind::Transcript || SeenLog::of(snapshot, &log.name)?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn all_keys(snapshot: &Snapshot) -> Result<Vec<String>> {
    snapshot.row_states().map(|row| Ok::<_, Error>(row?.0)).collect()
}

impl Pass<'_> {
    /// Trashes the sessions of a loss. This runs first, because the later steps of a pass would
    /// treat them as ordinary deletions.
    pub(super) fn trash_lost_sessions(&mut self) -> Result<()> {
        let lost = lost_keys(self.source, &self.store.snapshot()?, &self.relation)?;
        if lost.is_empty() {
            return Ok(());
        }
        self.note_write()?;
        self.record(RoleEvent::LossFound)?;
        let removal = Removal::new(LOST, clock::now_ms());
        self.commit(|txn| lost.iter().try_for_each(|key| trash(txn, key, &removal).map(drop)))
    }
}

/// `LossFound` if the trash holds lost sessions, and otherwise `LossEnded`.
pub(super) fn loss_event(snapshot: &Snapshot) -> Result<RoleEvent> {
    Ok(if lost_in_trash(snapshot)? > 0 { RoleEvent::LossFound } else { RoleEvent::LossEnded })
}

fn lost_in_trash(snapshot: &Snapshot) -> Result<u64> {
    Ok(snapshot.trash()?.iter().filter(|entry| entry.removal.reason == LOST).count() as u64)
}

impl Mirror {
    /// Whether the source that the store follows is gone altogether. Its sessions then stay listed,
    /// since the cause may only be a disk that is not mounted.
    pub fn is_gone(&self, relation: &Relation) -> Result<bool> {
        let had_one = relation.role.is_migrated() && relation.place == Some(self.place());
        Ok(had_one && relation.role.follows() && !self.location.has_rows_file()?)
    }

    /// The sessions that a following store lists, and OpenClaw does not have.
    pub fn keys_that_openclaw_lacks(&self, snapshot: &Snapshot) -> Result<Vec<String>> {
        match Relation::of(snapshot)? {
            relation if self.is_gone(&relation)? => all_keys(snapshot),
            relation if relation.role.is_migrated() && relation.role.follows() => {
                let source = self.source()?;
                if source.exists() {
                    Self::keys_only_here(&source, snapshot)
                } else {
                    Ok(Vec::new())
                }
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Leaves `store` as if OpenClaw had been using a source and had then lost it, so that a restore
    /// goes to OpenClaw. That source is of the kind that OpenClaw's `program` reads, since it would
    /// not start beside the other. If it cannot be asked, the source is of the `earlier` kind.
    pub fn expect_source(
        &self,
        store: &Store,
        program: Option<&Path>,
        earlier: Option<SourceFormat>,
    ) -> Result<()> {
        let ask = |install| Program::find(program, install)?.release();
        let format = match self.install.as_deref().and_then(|install| ask(install).ok()) {
            // The schema is known once the import has made the database.
            Some(release) if release.has_database() => SourceFormat::Sqlite { schema: 0 },
            Some(_) => SourceFormat::Legacy,
            None => earlier.unwrap_or(SourceFormat::Legacy),
        };
        let store = &store.lock_maintenance()?;
        let relation = Relation::of(&store.snapshot()?)?;
        let mut relation = relation.after(RoleEvent::Migrated).after(RoleEvent::OpenClawWrote);
        (relation.format, relation.place) = (Some(format), Some(self.place()));
        store.transact(|txn| relation.save(txn))
    }

    /// Whether the source was legacy files, and someone has removed those of every agent.
    pub fn were_legacy_files_removed(&self, relation: &Relation) -> Result<bool> {
        let was_legacy = relation.format == Some(SourceFormat::Legacy);
        Ok(was_legacy && self.is_gone(relation)? && self.were_originals_removed()?)
    }

    /// Whether OpenClaw's files are gone for every agent. An accident would have removed fewer
    /// files, or the stores too, so they were most likely removed on purpose after a migration.
    fn were_originals_removed(&self) -> Result<bool> {
        let Some(install) = &self.install else { return Ok(false) };
        Ok(!install.locations_on_disk()?.iter().chain([&self.location]).any(Location::has_any_file))
    }

    /// Whether the agent is no longer configured. `openclaw agents delete` removes OpenClaw's data
    /// for an agent, but leaves the store.
    fn is_agent_deleted(&self) -> bool {
        let agents = self.install.as_ref().and_then(|install| install.config().agents().ok());
        agents.is_some_and(|agents| agents.ids.iter().all(|id| id != self.location.agent_id()))
    }

    /// Adds a finding if OpenClaw has lost sessions that the store has, and otherwise retracts it.
    /// `also_lost` counts the losses that the next catch-up will find.
    pub fn report_loss(&self, snapshot: &Snapshot, also_lost: u64) -> Result<()> {
        let relation = Relation::of(snapshot)?;
        let path = &match relation.format {
            Some(SourceFormat::Sqlite { .. }) => {
                // Archives without a database look like legacy files that have lost their index.
                self.findings.retract("index_missing", self.location.index());
                self.location.database_path()
            }
            _ => self.location.index().to_owned(),
        };
        self.report_damage(snapshot)?;
        let mut count = also_lost;
        if relation.role == Role::HasLoss {
            count += lost_in_trash(snapshot)?;
        }
        self.findings.retract(LOSS_CODE, path);
        self.findings.retract(DELETED_AGENT_CODE, &self.location.store_dir());
        if self.is_gone(&relation)? {
            if self.is_agent_deleted() {
                let (id, dir) = (self.location.agent_id(), self.location.store_dir());
                let message = format!(
                    "agent {id} was deleted, and this store still has its conversations; delete the \
                     directory to be rid of them, or keep them with `clawstore export --agent {id} DIR`"
                );
                self.findings.add(Severity::Warning, DELETED_AGENT_CODE, &dir, message);
                return Ok(());
            }
            let listed = snapshot.session_count()?;
            if listed > 0
                && !relation.role.has_openclaw_written()
                && self.were_originals_removed()?
            {
                let message = "OpenClaw's sessions are gone, and the store has them; run `clawstore sessions \
                               restore --all` to put them back, or if you no longer use OpenClaw, \
                               `clawstore doctor --fix --take-over`";
                self.findings.add(Severity::Warning, LOSS_CODE, path, message);
            } else {
                count += listed;
            }
        }
        if count > 0 {
            let message = format!(
                "OpenClaw has lost {count} session(s), which are in the store; run \
                 `clawstore sessions restore --all` to put them back, or accept the loss with \
                 `clawstore doctor --fix --accept-loss`"
            );
            self.findings.add(Severity::Error, LOSS_CODE, path, message);
        }
        Ok(())
    }

    /// Reports lost sessions that are still in the trash of a store that now owns the sessions. A
    /// take-over ends the loss without restoring them.
    pub fn report_loss_before_take_over(&self, snapshot: &Snapshot) -> Result<()> {
        if Relation::of(snapshot)?.role.follows() {
            return Ok(());
        }
        let count = lost_in_trash(snapshot)?;
        if count > 0 {
            let message = format!(
                "the trash holds {count} session(s) that OpenClaw had lost; \
                 run `clawstore sessions restore --all` to bring them back"
            );
            self.findings.add(Severity::Error, LOSS_CODE, &self.location.store_dir(), message);
        }
        Ok(())
    }

    /// Like [`Mirror::report_loss`], for sessions that only the backup in `dir` still has.
    pub fn report_loss_to_backup(&self, backup: &Snapshot, dir: &Path) -> Result<()> {
        let mut ids = HashSet::new();
        for entry in backup.trash()?.iter().filter(|entry| entry.removal.reason == LOST) {
            ids.extend(entry.session.iter().filter_map(|row| row.session_id().map(String::from)));
        }
        if self.is_gone(&Relation::of(backup)?)? && !self.is_agent_deleted() {
            ids.extend(all_keys(backup)?);
        } else if !ids.is_empty() {
            // They may have been restored since.
            self.source()?.logs()?.iter().for_each(|log| _ = ids.remove(log.generation_id()));
        }
        if !ids.is_empty() {
            let message = format!(
                "OpenClaw has lost {} session(s), which this backup still has; run \
                 `clawstore sessions restore --all --from DIR`, where DIR is what you gave to `backup`, \
                 or back up to a new directory",
                ids.len()
            );
            self.findings.add(Severity::Error, LOSS_CODE, dir, message);
        }
        Ok(())
    }

    /// Turns the sessions that OpenClaw has lost into ordinary trash, and returns how many.
    pub fn accept_loss(&self, store: &Store) -> Result<u64> {
        let store = &store.lock_maintenance()?;
        let (snapshot, removal) = (store.snapshot()?, Removal::new(DROPPED, clock::now_ms()));
        let mut keys = Vec::new();
        if self.is_gone(&Relation::of(&snapshot)?)? {
            keys = all_keys(&snapshot)?;
        }
        store.transact(|txn| {
            for entry in snapshot.trash()?.iter().filter(|entry| entry.removal.reason == LOST) {
                txn.set_removal(entry.id, &removal)?;
            }
            keys.iter().try_for_each(|key| trash(txn, key, &removal).map(drop))
        })?;
        Relation::record(store, RoleEvent::LossEnded)?;
        Ok(lost_in_trash(&snapshot)? + keys.len() as u64)
    }
}
