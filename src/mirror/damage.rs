//! Remembers that OpenClaw's database is damaged.

use super::{Mirror, Pass, gaps};
use crate::Result;
use crate::openclaw::DAMAGE_CODE;
use crate::session::Severity;
use crate::store::{Notes, Snapshot};

/// The latest message about the database's damage. It is removed once the database is sound.
const DAMAGE: Notes<String> = Notes::named("damage");

impl Pass<'_> {
    pub(super) fn note_damage(&self) -> Result<()> {
        let snapshot = self.store.snapshot()?;
        let Some(damage) = self.source.damage() else {
            let was_damaged = DAMAGE.get(&snapshot, &[])?.is_some();
            return if was_damaged { self.commit(|txn| DAMAGE.remove(txn, &[])) } else { Ok(()) };
        };
        // The file that OpenClaw once imported has the start of the conversation.
        let archive = self.mirror.location.import_archive();
        let found = self.source.source_logs()?.iter();
        let found = found.filter(|it| archive.as_ref().is_some_and(|dir| it.path.starts_with(dir)));
        let imported = Vec::from_iter(found.map(|it| &it.log).filter(|log| log.is_copy()));
        self.commit(|txn| {
            let lacked = gaps::note(txn, &snapshot, &damage.gaps)?;
            for log in &imported {
                gaps::offer_filler_if_needed(txn, log)?;
            }
            DAMAGE.put(txn, &[], &damage.describe(Some(lacked)))
        })
    }
}

impl Mirror {
    /// Checks every page of the database's tables. If one is damaged, later reads salvage the
    /// database.
    pub fn examine(&self) -> Result<()> {
        super::retrying(|| self.location.check_database())
    }

    /// Marks the database as suspect if an earlier run found damage, which an ordinary read might
    /// miss.
    pub(super) fn recall_damage(&self, snapshot: &Snapshot) -> Result<()> {
        if DAMAGE.get(snapshot, &[])?.is_some() {
            self.location.suspect_database();
        }
        Ok(())
    }

    pub(super) fn report_damage(&self, snapshot: &Snapshot) -> Result<()> {
        if let Some(message) = DAMAGE.get(snapshot, &[])? {
            let path = self.location.database_path();
            self.findings.retract(DAMAGE_CODE, &path);
            self.findings.add(Severity::Error, DAMAGE_CODE, &path, message);
        }
        Ok(())
    }
}
