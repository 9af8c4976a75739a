//! OpenClaw's agent database, read by table and column name. Only the tables that are named in
//! this module are read: the file also holds credentials.

mod damage;
mod event_table;
mod events;
mod locate;
mod logs;
mod nodes;
mod outline;
mod packed;
mod sizes;
mod tables;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

pub(crate) use damage::{Damage, Gap};
pub(crate) use events::Events;
pub(crate) use logs::{DatabaseLog, Extent};
pub(crate) use nodes::Node;
pub(crate) use outline::{
    Comparison, Moved, Outline, Stamp as OutlineStamp, Summary as OutlineSummary,
};
pub use sizes::DatabaseBytes;
use tables::Tables;

use super::sqlite::{Database, Suspicion};
use crate::Result;
use crate::session::{Findings, Severity};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_SCHEMA_WITH_SESSIONS: u32 = 4;
const LATEST_KNOWN_SCHEMA: u32 = 23;
pub(crate) const DAMAGE_CODE: &str = "database_damaged";
const FORGOTTEN_TABLE: &str = "memory_session_tombstones";
/// The row of a key that exists only to keep its history alive.
const PLACEHOLDER_ROW: &[u8] = b"{}";

/// One snapshot of an agent's database. OpenClaw's checkpoints wait until it is dropped.
pub(crate) struct AgentDatabase {
    sqlite: Database,
    tables: Tables,
    findings: Findings,
    /// `None` unless it had to be salvaged.
    pub damage: Option<Damage>,
    /// If set, only these rows and generations are shown, and no archives.
    pub only: Option<Moved>,
}

impl AgentDatabase {
    /// Opens the database. `None` if it is new, or from a release that kept no sessions in it. It
    /// is salvaged if `suspicion` is raised, which happens when a read meets damage.
    pub fn open(path: &Path, suspicion: &Suspicion, findings: &Findings) -> Result<Option<Self>> {
        let sqlite = Database::open_or_salvage(path, LOCK_TIMEOUT, suspicion, &damage::LAYOUTS)?;
        let Some(sqlite) = sqlite else { return Ok(None) };
        let version = sqlite.user_version();
        let is_early =
            (1..FIRST_SCHEMA_WITH_SESSIONS).contains(&version) && !sqlite.has_table(tables::NODES);
        if is_early || (version == 0 && !sqlite.has_tables()) {
            return sqlite.confirm().map(|()| None);
        }
        let tables = Tables::find(&sqlite)?;
        if version > LATEST_KNOWN_SCHEMA {
            let message = format!(
                "schema {version} is later than {LATEST_KNOWN_SCHEMA}, the latest that this \
                 clawstore knows; the known tables were read, and anything kept elsewhere was not"
            );
            findings.add(Severity::Warning, "database_schema_newer", path, message);
        }
        tables.transcripts.check_last_row(&sqlite)?;
        let mut database =
            Self { sqlite, tables, findings: findings.clone(), damage: None, only: None };
        database.damage = database.assess()?;
        if let Some(damage) = &database.damage {
            findings.add(Severity::Error, DAMAGE_CODE, path, damage.describe(None));
        }
        Ok(Some(database))
    }

    pub fn schema_version(&self) -> u32 {
        tables::schema_version(&self.sqlite, &self.tables)
    }

    /// The session ids that `openclaw memory forget` has named.
    pub fn forgotten(&self) -> Result<Vec<String>> {
        if !self.sqlite.has_table(FORGOTTEN_TABLE) {
            return Ok(Vec::new());
        }
        let table = self.sqlite.table(FORGOTTEN_TABLE)?;
        let session_id = self.sqlite.column(&table, "session_id")?;
        self.sqlite.rows(&table).map(|row| Ok(row?.text(session_id)?.unwrap_or_default())).collect()
    }

    /// Fails with [`SourceChanged`](crate::Error::SourceChanged) if what was read so far cannot be
    /// trusted, because OpenClaw started meanwhile. Costs one `stat` at most.
    pub fn confirm(&self) -> Result<()> {
        self.sqlite.confirm()
    }
}
