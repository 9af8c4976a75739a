//! Where a removal or a restore has to happen for the owner to see it.

use super::{Owner, Target};
use crate::openclaw::Source;
use crate::session::SourceFormat;
use crate::store::{Lock, Store};
use crate::{Error, Result};

/// Where a change can be made without a Gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Venue {
    /// In the store.
    Store,
    /// In OpenClaw's legacy files, which no process is using.
    Files,
}

/// The store, with other imports and cleanups kept away.
pub(super) struct Reserved {
    _maintenance: Lock,
    pub store: Store,
    /// OpenClaw's legacy files, if the change has to be made there.
    pub files: Option<Source>,
    pub migrated: bool,
}

impl Target {
    /// Fails with [`Error::Refused`] if only OpenClaw itself can make a change.
    pub fn venue(&self) -> Result<Venue> {
        Ok(if self.files_to_change(self.owner()?)?.is_some() { Venue::Files } else { Venue::Store })
    }

    /// OpenClaw's data. Fails if its rows cannot all be read, since their transcripts would then
    /// look like orphans.
    pub(super) fn whole_source(&self) -> Result<Source> {
        let source = self
            .source()?
            .ok_or_else(|| Error::SourceChanged { path: self.store_dir().to_owned() })?;
        if source.is_whole()? {
            return Ok(source);
        }
        Err(Error::refused(
            format!(
                "{} is damaged or missing, so it cannot be told which transcripts are in use",
                source.path().display()
            ),
            "run `clawstore doctor --fix`, which salvages it into a store, and then try again",
        ))
    }

    /// `None` if OpenClaw keeps nothing here.
    pub(super) fn source(&self) -> Result<Option<Source>> {
        let source = self.location.as_ref().map(|location| Source::open(location, &self.findings));
        Ok(source.transpose()?.filter(Source::exists))
    }

    fn files_to_change(&self, owner: Owner) -> Result<Option<Source>> {
        let in_turn = || self.location.as_ref()?.process_in_turn();
        match owner {
            Owner::Store => Ok(None),
            Owner::Running(_) => Err(owner.refusal()),
            _ if let Some(process) = in_turn() => Err(Owner::Running(process).refusal()),
            _ => match self.whole_source()? {
                source if source.format() == SourceFormat::Legacy => Ok(Some(source)),
                source => Err(Error::refused(
                    format!(
                        "{} belongs to OpenClaw, and clawstore never writes to it",
                        source.path().display()
                    ),
                    "start OpenClaw's Gateway so that the change can go through it, or run `clawstore doctor --fix` to take the sessions over",
                )),
            },
        }
    }

    /// Creates a store if there is none. One that only holds trash is no migration.
    pub(super) fn reserve(&self) -> Result<Reserved> {
        let owner = self.owner()?;
        let store = match self.store()? {
            Some(store) => store,
            None => self
                .files_to_change(owner.clone())
                .and_then(|_| self.options.create(self.store_dir()))?,
        };
        store.check_pages()?;
        let migrated = store.snapshot()?.source_state()?.migrated;
        let maintenance = store.lock_maintenance()?;
        // Whoever held the lock may have migrated, or changed the files.
        if let Some(location) = self.location.as_ref().filter(|_| migrated) {
            self.catch_up_locked(location, &store, super::Scope::Everything)?;
        }
        let state = store.snapshot()?.source_state()?;
        if state.migrated != migrated
            || (owner == Owner::Store && state.written_since && self.source()?.is_some())
        {
            return Err(Error::SourceChanged { path: self.store_dir().to_owned() });
        }
        let owner = if migrated && !state.written_since && owner == Owner::WrittenSinceMigration {
            Owner::Store
        } else {
            owner
        };
        Ok(Reserved {
            files: self.files_to_change(owner)?,
            _maintenance: maintenance,
            store,
            migrated,
        })
    }
}
