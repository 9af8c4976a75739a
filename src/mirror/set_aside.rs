//! Rescues the sessions of a corrupt database that OpenClaw has renamed, to start afresh.
//!
//! Such a file is copied as an earlier state of the source. The next pass, over the present state,
//! then finds its sessions lost, as it does for any database that was replaced.

use std::path::Path;

use super::{Mirror, Mode, Pass, Relation, Tally, gaps};
use crate::Result;
use crate::error::Error;
use crate::openclaw::{Location, Source, identity_of_database};
use crate::session::{Digest, Findings, Severity};
use crate::store::{Maintained, Notes, Snapshot};

/// By the digest of a file's name: the databases that have been copied.
const RESCUED: Notes<()> = Notes::named("rescued/");
const CODE: &str = "database_set_aside";

fn note_key(path: &Path) -> [u8; 16] {
    Digest::of(path.file_name().unwrap_or_default().as_encoded_bytes()).0
}

impl Mirror {
    /// Copies each set-aside database that is due. The caller copies the present source next.
    pub(super) fn rescue_set_aside(&self, store: &Maintained) -> Result<()> {
        let relation = Relation::of(&store.snapshot()?)?;
        for path in self.location.set_aside_databases()? {
            // Only the database that the store last followed is copied into a migrated store. An
            // older one would take the store back in time.
            let is_next = !relation.role.is_migrated()
                || (relation.role.follows() && relation.database == identity_of_database(&path));
            if !is_next || RESCUED.get(&store.snapshot()?, &note_key(&path))?.is_some() {
                continue;
            }
            let location = Location::new(self.location.agent_id(), &path);
            location.suspect_database();
            let source = match Source::open(&location, &Findings::default()) {
                // An unreadable file is left alone, and `doctor` goes on reporting it.
                Err(Error::Unreadable { .. }) => continue,
                source => source?,
            };
            let mut tally = Tally::default();
            let mut pass = Pass::new(self, &source, store, Mode::Migrate, &|_| {}, &mut tally)?;
            pass.copy_everything()?;
            pass.finish(None)?;
            store.transact(|txn| RESCUED.put(txn, &note_key(&path), &()))?;

            let gaps = source.damage().map_or(&[][..], |damage| &damage.gaps);
            if let count @ 1.. = gaps::lacked(&store.snapshot()?, gaps)? {
                let message = format!(
                    "at least {count} event(s) in this file are too damaged to read; if you have a \
                     backup, `clawstore sessions restore --all --from DIR` brings them back"
                );
                self.findings.add(Severity::Warning, gaps::GAP_CODE, &path, message);
            }
        }
        Ok(())
    }

    /// Adds a finding for each set-aside database, with what to do about it.
    pub fn report_set_aside(&self, snapshot: Option<&Snapshot>) -> Result<()> {
        for path in self.location.set_aside_databases()? {
            let (is_migrated, is_rescued) = match snapshot {
                Some(snapshot) => (
                    Relation::of(snapshot)?.role.is_migrated(),
                    RESCUED.get(snapshot, &note_key(&path))?.is_some(),
                ),
                None => (false, false),
            };
            let (severity, advice) = if is_rescued {
                (Severity::Info, "the store has all that could be read of it")
            } else if is_migrated {
                (
                    Severity::Warning,
                    "if you miss any of its sessions, run `clawstore backup --store THIS_FILE DIR` \
                     and then `clawstore sessions restore --all --from DIR`",
                )
            } else {
                (Severity::Warning, "`clawstore doctor --fix` rescues its sessions")
            };
            let message =
                format!("OpenClaw found this database corrupt and no longer reads it; {advice}");
            self.findings.retract(CODE, &path);
            self.findings.add(severity, CODE, &path, message);
        }
        Ok(())
    }
}
