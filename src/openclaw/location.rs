//! The paths that follow from one *selector*: the path that `session.store` or `--store` gives.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::database::AgentDatabase;
use super::legacy::LogFile;
use super::sqlite::Suspicion;
use super::stamp::Stamp;
use crate::Result;
use crate::error::IoContext;
use crate::openclaw::Version;
use crate::session::{Digest, LogName};

/// Where OpenClaw keeps one agent's sessions, in either format, and where their store goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    agent_id: String,
    /// An index, or a database outside the default layout.
    selector: PathBuf,
    pub(super) suspicion: Suspicion,
}

impl Location {
    /// `selector` is the absolute path of a `sessions.json` or of a `.sqlite` file.
    pub fn new(agent_id: &str, selector: &Path) -> Self {
        let index = AgentDatabase::archive_folder(selector).join("sessions.json");
        let in_default_layout =
            agent_folder(&index).is_some() && AgentDatabase::default_path(&index) == selector;
        Self {
            agent_id: agent_id.to_owned(),
            selector: if in_default_layout { index } else { selector.to_owned() },
            suspicion: Suspicion::default(),
        }
    }

    /// A location for a selector that several agents use. They share an index, but not a database.
    pub(super) fn shared(agent_id: &str, selector: &Path) -> Result<Self> {
        let own = AgentDatabase::locate(selector, agent_id)?
            .filter(|path| *path != AgentDatabase::default_path(selector));
        Ok(Self::new(agent_id, own.as_deref().unwrap_or(selector)))
    }

    /// The agent.
    pub fn agent_id(&self) -> &str {
        &self.agent_id
    }

    /// The agent that the path itself names, in the default layout.
    pub fn agent_in_path(&self) -> Option<&str> {
        agent_folder(&self.selector)?.file_name()?.to_str()
    }

    /// The state directory that the path lies in, in the default layout.
    pub fn state_dir(&self) -> Option<&Path> {
        agent_folder(&self.selector)?.ancestors().nth(2)
    }

    /// The selector: `sessions.json` or its custom equivalent, unless a database was named.
    pub fn index(&self) -> &Path {
        &self.selector
    }

    pub(crate) fn names_database(&self) -> bool {
        AgentDatabase::is_named_by(&self.selector)
    }

    /// The folder of the transcripts and archives.
    pub fn folder(&self) -> PathBuf {
        if self.names_database() {
            AgentDatabase::archive_folder(&self.selector)
        } else {
            self.selector.parent().unwrap_or(Path::new("")).to_owned()
        }
    }

    /// Where OpenClaw's own migration moves the legacy files.
    pub(crate) fn import_archive(&self) -> Option<PathBuf> {
        agent_folder(&self.selector).map(|agent| agent.join("session-sqlite-import-archive"))
    }

    /// The agent's database, if it exists.
    pub fn database(&self) -> Result<Option<PathBuf>> {
        let own = AgentDatabase::locate(&self.selector, &self.agent_id)?;
        // If the agent has no database of its own, use the selector's, whichever agent owns that.
        Ok(own.or_else(|| {
            Some(AgentDatabase::default_path(&self.selector)).filter(|path| path.exists())
        }))
    }

    /// Whether there is a file that lists the agent's sessions: an index or a database.
    pub(crate) fn has_rows_file(&self) -> Result<bool> {
        Ok(self.index().exists() || self.database()?.is_some())
    }

    /// The agent's database, or where OpenClaw would make it.
    pub(crate) fn database_path(&self) -> PathBuf {
        self.database()
            .ok()
            .flatten()
            .unwrap_or_else(|| AgentDatabase::default_path(&self.selector))
    }

    /// The agent's earlier databases, which OpenClaw renamed when it found them corrupt. Oldest
    /// first.
    pub(crate) fn set_aside_databases(&self) -> Result<Vec<PathBuf>> {
        AgentDatabase::set_aside(&self.database_path())
    }

    /// Marks the database as suspect, so that later reads check it and salvage it if it is damaged.
    pub(crate) fn suspect_database(&self) {
        self.suspicion.raise();
    }

    /// Checks every page of the database's tables, and marks it as suspect if one is damaged.
    pub(crate) fn check_database(&self) -> Result<()> {
        let Some(path) = self.database()?.filter(|_| !self.suspicion.is_raised()) else {
            return Ok(());
        };
        let database = AgentDatabase::open(&path, &self.suspicion, &Default::default())?;
        database.filter(|_| !self.suspicion.is_raised()).map_or(Ok(()), |database| database.check())
    }

    /// The agent's own directory, in the default layout.
    pub(crate) fn agent_dir(&self) -> Option<&Path> {
        agent_folder(&self.selector)
    }

    /// The directory of the store.
    pub fn store_dir(&self) -> PathBuf {
        agent_folder(&self.selector).map_or_else(
            || self.selector.with_extension("clawstore"),
            |agent| agent.join("clawstore"),
        )
    }

    /// Whether there is an index, a database or a store.
    pub(super) fn has_data(&self) -> bool {
        self.selector.exists()
            || AgentDatabase::default_path(&self.selector).exists()
            || self.store_dir().exists()
            || self.set_aside_databases().is_ok_and(|found| !found.is_empty())
    }

    /// Whether any file of OpenClaw's is left, even one that holds no session.
    pub(crate) fn has_any_file(&self) -> bool {
        fn holds_file(path: &Path) -> bool {
            let entries = path.read_dir().into_iter().flatten().flatten();
            path.is_file()
                || entries
                    .map(|entry| entry.path())
                    .any(|path| path.is_symlink() || holds_file(&path))
        }
        holds_file(&self.folder()) || self.database_path().parent().is_some_and(holds_file)
    }

    /// The version that a source would give to the file `name`, if that exists.
    pub(crate) fn file_version(&self, name: &LogName) -> Result<Option<Version>> {
        Ok(LogFile::at(self.folder().join(name.as_str()))?.map(|file| file.stamp.version()))
    }

    /// Changes when a file in the folder comes or goes.
    pub(crate) fn folder_version(&self) -> Result<Option<Version>> {
        Ok(Stamp::settled(&self.folder())?.map(|stamp| stamp.version()))
    }

    /// The names of the logs that are files in the folder.
    pub(crate) fn log_files(&self) -> Result<BTreeSet<LogName>> {
        let folder = self.folder();
        let entries = std::fs::read_dir(&folder).if_present("list", &folder)?.into_iter().flatten();
        let names = entries.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| LogName::parse(name.to_str()?)).collect())
    }

    /// Changes when a row changes or a file comes or goes. Costs a few `stat` calls.
    ///
    /// `database` is the result of [`Location::database`], which stays valid while the fingerprint
    /// is unchanged.
    pub(crate) fn fingerprint_with(&self, database: Option<PathBuf>) -> Result<Digest> {
        let database = database.unwrap_or_else(|| AgentDatabase::default_path(&self.selector));
        let wal = database.exists().then(|| wal_of(&database));
        let mut bytes = Vec::new();
        if crate::platform::HAS_LATE_FILE_TIMES {
            // A `-wal` that is written again from its start keeps its size too.
            bytes.extend(super::sqlite::wal_index_header(&database)?);
        }
        for path in [Some(self.selector.clone()), Some(self.folder()), Some(database), wal] {
            let stamp = path.map(|path| Stamp::settled(&path)).transpose()?.flatten();
            bytes
                .extend(stamp.unwrap_or_default().version().into_iter().flat_map(u64::to_le_bytes));
        }
        Ok(Digest::of(bytes))
    }
}

/// `X/agents/<id>`, if `index` is `X/agents/<id>/sessions/sessions.json`.
pub(super) fn agent_folder(index: &Path) -> Option<&Path> {
    let agent = index.parent()?.parent()?;
    (index.ends_with("sessions/sessions.json") && agent.parent()?.ends_with("agents"))
        .then_some(agent)
}

/// Stays the same if a database's file is renamed, and differs if it is replaced by another.
pub(crate) fn identity_of_database(path: &Path) -> Option<Digest> {
    let file = path.metadata().ok()?;
    let (identity, _) = crate::platform::identity_and_change_ns(&file);
    // File systems reuse a deleted file's inode number, so the creation time is included.
    let created_ns = file.created().map_or(0, crate::platform::to_ns);
    Some(Digest::of([identity.to_le_bytes(), created_ns.to_le_bytes()].concat()))
}

/// The path of a database's `-wal`. If the path is a link, SQLite keeps that beside the real file.
pub(crate) fn wal_of(database: &Path) -> PathBuf {
    super::sqlite::companion(database.canonicalize().as_deref().unwrap_or(database), "-wal")
}
