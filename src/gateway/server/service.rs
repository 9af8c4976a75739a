//! The install behind the server: which agents are served, and which session a call means.

use std::fs;
use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};

use super::ServerOptions;
use super::fault::Answer;
use super::history::Histories;
use super::pages::Pages;
use crate::openclaw::{Install, Location};
use crate::ops::ingest::{Event, Ingest, Receipt};
use crate::ops::removal::venue;
use crate::ops::{Intent, Owner, Reach, Scope, Selection, Target, admin, owned_store};
use crate::policy::{Routing, check_given_key};
use crate::session::{Detail, Findings, Session};
use crate::store::Options;
use crate::{Missing, Result};

pub(super) struct Service {
    pub install: Arc<Install>,
    pub routing: Routing,
    /// Disconnects when the server stops.
    pub stop: Receiver<()>,
    /// Held from the check that a label is free until it is taken.
    pub labelling: std::sync::Mutex<()>,
    pub pages: Pages,
    pub histories: Histories,
    pub ingest: Ingest,
    options: Options,
    findings: Findings,
}

/// A key, in the spelling under which it is or would be stored.
pub(super) struct Located {
    pub target: Target,
    pub key: String,
    pub session: Option<Session>,
}

impl Service {
    /// Takes the sessions over, unless OpenClaw has written since they were migrated.
    pub fn open(
        install: &Arc<Install>,
        options: &Options,
        findings: &Findings,
        stop: Receiver<()>,
    ) -> Result<Self> {
        for target in served(install, &Selection::Everything, options, findings)? {
            match target.owner()? {
                Owner::Store => {}
                Owner::NotMigrated => _ = admin::take_over(&target, &|_| {})?,
                _ => _ = owned_store(&target)?,
            }
        }
        Ok(Self {
            routing: install.config().routing()?,
            ingest: Ingest::open_reaching(
                install,
                &Selection::Default,
                options,
                findings,
                own_reach(),
            )?,
            labelling: std::sync::Mutex::default(),
            pages: Pages::default(),
            histories: Histories::default(),
            install: Arc::clone(install),
            options: options.clone(),
            findings: findings.clone(),
            stop,
        })
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub fn targets(&self, selection: &Selection) -> Result<Vec<Target>> {
        served(&self.install, selection, &self.options, &self.findings)
    }

    fn target_of(&self, agent_id: &str) -> Result<Target> {
        let targets = self.targets(&Selection::AnyAgent(agent_id.to_owned()))?;
        let agents = self.install.config().agents()?.ids;
        Ok(targets.into_iter().next().ok_or(Missing::Agent { id: agent_id.to_owned(), agents })?)
    }

    /// `given` may be a whole key, what follows `agent:<id>:` in one, or an alias such as `main`.
    pub fn locate(&self, given: &str, agent_id: Option<&str>) -> Result<Located> {
        check_given_key(agent_id, given)?;
        let route = self.routing.route_key(agent_id, given)?;
        let target = self.target_of(&route.agent_id)?;
        let session =
            target.read(Scope::Rows, |view| match view.session(given, Detail::Brief)? {
                None => view.session(&route.session_key, Detail::Brief),
                exact => Ok(exact),
            })?;
        let key = session.as_ref().map_or(route.session_key, |session| session.key.clone());
        Ok(Located { target, key, session })
    }

    /// Fails for an event that is bound for an agent that is not served.
    pub fn admit(&self, event: &Event) -> Result<()> {
        let route = event.to.route(&self.routing, event.id.as_deref())?;
        if self.routing.is_configured(&route.agent_id) {
            Ok(())
        } else {
            self.target_of(&route.agent_id).map(drop)
        }
    }

    pub fn record(&self, events: impl IntoIterator<Item = Answer<Event>>) -> Vec<Answer<Receipt>> {
        self.ingest.record_checked(events)
    }
}

/// Fails if a lock file or the port that the install declares shows OpenClaw at work on it.
pub(super) fn refuse_if_in_use(
    install: &Arc<Install>,
    options: &ServerOptions,
    findings: &Findings,
) -> Result<()> {
    let targets = served(install, &Selection::Everything, &options.store, findings)?;
    targets
        .into_iter()
        .try_for_each(|target| venue::refuse_if_running(&target.with_reach(Reach::default())))
}

/// An agent that only the disk knows of is served only if its data lies in its own folder.
fn served(
    install: &Arc<Install>,
    selection: &Selection,
    options: &Options,
    findings: &Findings,
) -> Result<Vec<Target>> {
    let mut targets = Target::select(install, selection, Intent::Change, options, findings)?;
    let configured = install.config().agents()?.ids;
    let is_configured = |location: &Location| {
        configured
            .iter()
            .any(|id| install.configured_location(id).is_ok_and(|known| known == *location))
    };
    targets.retain(|target| {
        target.location().is_some_and(|location| is_configured(location) || has_no_links(location))
    });
    Ok(targets.into_iter().map(|target| target.with_reach(own_reach())).collect())
}

/// The port that the install declares may be this server's own.
fn own_reach() -> Reach {
    Reach { never_connects: true, ..Reach::default() }
}

fn has_no_links(location: &Location) -> bool {
    let (store_dir, database) = (location.store_dir(), location.database().ok().flatten());
    let files =
        [Some(location.index().to_owned()), Some(store_dir.join("sessions.redb")), database];
    let mut paths = files.iter().flatten().flat_map(|file| file.ancestors().take(2));
    !paths.any(|path| fs::symlink_metadata(path).is_ok_and(|found| found.is_symlink()))
}
