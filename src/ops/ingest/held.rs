//! A store that stays open for writing, while OpenClaw may take the install back at any time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;

use super::request::Request;
use crate::Result;
use crate::openclaw::Location;
use crate::ops::{Owner, Target};
use crate::policy::Retention;
use crate::session::Digest;
use crate::store::{Snapshot, SourceState, Store};
use crate::sync::locked;

pub(super) struct Held {
    target: Target,
    pub store: Store,
    pub retention: Retention,
    vouched: Mutex<Option<Vouched>>,
}

/// How things stood when the store was last found to be the owner.
#[derive(Clone)]
struct Vouched {
    database: Option<PathBuf>,
    fingerprint: Digest,
    state: SourceState,
}

impl Held {
    /// Creates the store if there is nothing here at all.
    pub fn open(target: Target) -> Result<Self> {
        // A bad setting is reported before anything is created.
        target.retention_for(None)?;
        let is_empty_dir =
            || target.store_dir().read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let store = match target.location() {
            None if is_empty_dir() => target.options.create(target.store_dir())?,
            _ => match target.store()? {
                Some(store) if store.snapshot()?.source_state()?.migrated => store,
                _ => target.owned_store()?,
            },
        };
        let retention = target.retention_for(store.snapshot()?.source_state()?.format)?;
        let held = Self { target, store, retention, vouched: Mutex::default() };
        held.confirm(&[]).map(|()| held)
    }

    /// Fails unless the store is still the owner. While nothing has changed this costs a few `stat`
    /// calls, and one for each session of `requests`.
    pub fn confirm(&self, requests: &[Request]) -> Result<()> {
        let Some(location) = self.target.location() else { return Ok(()) };
        if let Some(process) =
            self.target.install.as_ref().and_then(|install| install.running_process())
        {
            return Err(Owner::Running(process).refusal());
        }
        let (state, transcripts_stand) = {
            let snapshot = self.store.snapshot()?;
            let state = snapshot.source_state()?;
            (state, state.format.is_none() || transcripts_stand(location, &snapshot, requests)?)
        };
        let vouched = locked(&self.vouched).clone();
        if let Some(vouched) = vouched.filter(|vouched| transcripts_stand && vouched.state == state)
            && location.fingerprint_with(vouched.database)? == vouched.fingerprint
        {
            return Ok(());
        }

        let (fingerprint, database) = (location.fingerprint()?, location.database()?);
        if !transcripts_stand || state.written_since || state.fingerprint != Some(fingerprint) {
            match self.target.owner()? {
                Owner::Store => {}
                openclaw => return Err(openclaw.refusal()),
            }
        }
        *locked(&self.vouched) = Some(Vouched { database, fingerprint, state });
        Ok(())
    }
}

/// Appending to a transcript changes neither the index nor the folder.
fn transcripts_stand(
    location: &Location,
    snapshot: &Snapshot,
    requests: &[Request],
) -> Result<bool> {
    for key in BTreeSet::from_iter(requests.iter().map(|request| &request.route.session_key)) {
        if let Some(name) = snapshot.row_state(key)?.and_then(|row| row.transcript)
            && crate::ops::target::has_changed(location, snapshot, &name)?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
