//! One agent's sessions, read from whichever of the source and the store is in charge.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::import::{self, Mode};
use crate::openclaw::{Install, Location, Source};
use crate::session::{Bookmark, Detail, Findings, LogName, Sessions, Severity};
use crate::store::{Options, Snapshot, Store, is_unwritable};
use crate::{Error, Result};

/// How often a read starts again because OpenClaw changed a file under it.
pub(super) const MAX_ATTEMPTS: usize = 5;

/// What a command is about to read, and so what has to be up to date.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope<'k> {
    /// Rows only.
    Rows,
    /// Rows, and the logs of one key.
    Session(&'k str),
    /// Rows and every log.
    Everything,
}

/// Something to read sessions from. It dereferences to [`Sessions`].
pub enum View {
    /// OpenClaw's own data, because it has not been migrated.
    Source(Box<Source>),
    /// The store, caught up with the source.
    Store(Box<Snapshot>),
}

impl Deref for View {
    type Target = dyn Sessions;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Source(source) => source.as_ref(),
            Self::Store(snapshot) => snapshot.as_ref(),
        }
    }
}

/// The sessions of one agent: a source, a store, both or neither.
#[derive(Debug, Clone)]
pub struct Target {
    pub(super) agent_id: String,
    /// `None` if a store's directory was named.
    pub(super) location: Option<Location>,
    /// The install whose processes may be using the source.
    pub(super) install: Option<Arc<Install>>,
    /// The install that was asked, whose settings apply wherever the sessions are.
    pub(super) settings: Option<Arc<Install>>,
    pub(super) store_dir: PathBuf,
    pub(super) options: Options,
    pub(super) findings: Findings,
}

impl Target {
    pub(super) fn new(
        location: Location,
        install: Option<Arc<Install>>,
        options: &Options,
        findings: &Findings,
    ) -> Self {
        let store = Self::of_store(location.agent_id(), &location.store_dir(), options, findings);
        Self { location: Some(location), install, ..store }
    }

    pub(super) fn of_store(
        agent_id: &str,
        dir: &Path,
        options: &Options,
        findings: &Findings,
    ) -> Self {
        let (agent_id, store_dir) = (agent_id.to_owned(), dir.to_owned());
        Self {
            agent_id,
            location: None,
            install: None,
            settings: None,
            store_dir,
            options: options.clone(),
            findings: findings.clone(),
        }
    }

    /// The agent.
    pub fn agent_id(&self) -> &str {
        &self.agent_id
    }

    /// Where OpenClaw keeps the sessions, unless a store's directory was named.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// The install whose processes may be using the source.
    pub(crate) fn install(&self) -> Option<&Install> {
        self.install.as_deref()
    }

    /// Where the store is, or would be.
    pub fn store_dir(&self) -> &Path {
        &self.store_dir
    }

    /// The file or directory that `view` reads.
    pub fn path_of(&self, view: &View) -> PathBuf {
        match view {
            View::Source(source) => source.path().to_owned(),
            View::Store(_) => self.store_dir.clone(),
        }
    }

    /// The store as it is, if there is one, whether or not it is in charge.
    pub fn store(&self) -> Result<Option<Store>> {
        let store = self.options.open(&self.store_dir)?;
        if store.is_none() && self.location.is_none() {
            let path = self.store_dir.display();
            return Err(Error::NotFound(format!(
                "{path} is no store; name a sessions.json, a .sqlite file or a store's directory"
            )));
        }
        Ok(store)
    }

    /// Runs `read` on the sessions, again if OpenClaw changes its files meanwhile.
    ///
    /// Before migration this creates and changes no file. Afterwards it first brings the store up
    /// to date, in memory if the store cannot be written.
    pub fn read<T>(&self, scope: Scope<'_>, mut read: impl FnMut(&View) -> Result<T>) -> Result<T> {
        retrying(|| read(&self.view(scope)?))
    }

    pub(super) fn view(&self, scope: Scope<'_>) -> Result<View> {
        let store = self.store()?;
        let of_store = |store: &Store| Ok(View::Store(Box::new(store.snapshot()?)));
        let (location, store) = match (&self.location, store) {
            (Some(location), Some(store)) if store.snapshot()?.source_state()?.migrated => {
                (location, store)
            }
            (Some(location), store) => {
                let source = Source::open(location, &self.findings)?;
                return match store.filter(|_| !source.exists()) {
                    Some(store) => of_store(&store),
                    None => Ok(View::Source(Box::new(source))),
                };
            }
            (None, store) => {
                return of_store(
                    &store.ok_or_else(|| Error::NotFound("there is no store".into()))?,
                );
            }
        };
        match self.catch_up(location, &store, scope) {
            Err(error) if import::lies_with_source(&error, &store) => {
                let message = format!(
                    "{}; this answer is from the store, and lacks whatever OpenClaw has written since it was last read",
                    error.with_causes()
                );
                self.findings.add(Severity::Error, "source_unreadable", location.index(), message);
                of_store(&store)
            }
            Err(error) if is_unwritable(&error) => {
                tracing::debug!(%error, "catching up in memory");
                let store = self.options.in_memory().open(&self.store_dir)?.ok_or(error)?;
                self.catch_up(location, &store, scope).and_then(|()| of_store(&store))
            }
            outcome => outcome.and_then(|()| of_store(&store)),
        }
    }

    pub(super) fn catch_up(
        &self,
        location: &Location,
        store: &Store,
        scope: Scope<'_>,
    ) -> Result<()> {
        if is_stale(location, &store.snapshot()?, scope)? {
            let _maintenance = store.lock_maintenance()?;
            // Whoever held the lock may have done it.
            self.catch_up_locked(location, store, scope)?;
        }
        Ok(())
    }

    /// For a caller who holds the maintenance lock.
    pub(super) fn catch_up_locked(
        &self,
        location: &Location,
        store: &Store,
        scope: Scope<'_>,
    ) -> Result<()> {
        if is_stale(location, &store.snapshot()?, scope)? {
            import::run(location, store, Mode::CatchUp, &self.findings, &|_| {})?;
        }
        Ok(())
    }
}

pub(super) fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match attempt() {
            Err(Error::SourceChanged { path }) => {
                tracing::debug!(?path, "changed while it was read")
            }
            outcome => return outcome,
        }
    }
    attempt()
}

/// Appending to a file changes neither the index nor the folder, so each log has its own check.
fn is_stale(location: &Location, snapshot: &Snapshot, scope: Scope<'_>) -> Result<bool> {
    let state = snapshot.source_state()?;
    if state.fingerprint != Some(location.fingerprint()?) {
        return Ok(true);
    }
    let names = |logs: Vec<crate::session::Log>| logs.into_iter().map(|log| log.name);
    let logs: Vec<LogName> = match scope {
        Scope::Rows => return Ok(false),
        _ if state.logs_unread => return Ok(true),
        Scope::Everything => names(snapshot.logs()?).collect(),
        Scope::Session(key) => {
            let transcript =
                snapshot.session(key, Detail::Brief)?.and_then(|session| session.transcript);
            names(snapshot.logs_of(key)?).chain(transcript).collect()
        }
    };
    for name in logs {
        if has_changed(location, snapshot, &name)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the source has a file `name` that differs from the one that was last read.
pub(super) fn has_changed(
    location: &Location,
    snapshot: &Snapshot,
    name: &LogName,
) -> Result<bool> {
    match snapshot.seen_log(name)? {
        Some(seen) if !matches!(seen.bookmark, Some(Bookmark::Database(_))) => {
            Ok(location.file_version(name)?.is_some_and(|version| Some(version) != seen.version))
        }
        _ => Ok(false),
    }
}
