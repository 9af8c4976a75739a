//! Where a change has to be made for the owner of the sessions to see it.
//!
//! [`choose`] picks the venue. An erasure has to reach every place, and has its own code for that.

mod arrival;
mod batch;
#[cfg(feature = "gateway")]
mod draft;
mod files;
mod folder;
mod forgotten;
#[cfg(feature = "gateway")]
mod gateway;
mod generation;
mod import;
#[cfg(feature = "gateway")]
mod live;
mod old_logs;
mod presence;
mod store;
mod survey;

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU64;

use serde_json::Value;

pub(super) use self::arrival::{Arrival, Origin};
pub(super) use self::folder::{Folder, RowChange};
pub(in crate::ops) use self::forgotten::remind_of_all;
pub(crate) use self::presence::{Presence, look_for_openclaw, refuse_if_running};
pub(super) use self::store::carry_out as carry_out_in_store;
use super::Cleanup;
use crate::mirror::{Coverage, Mirror, Relation};
use crate::openclaw::Source;
use crate::ops::edit::Rewrite;
use crate::ops::{Owner, Target};
use crate::policy::{Retention, Step};
use crate::session::{LogName, Session, Sessions, SourceFormat};
use crate::store::{Maintained, Removal};
use crate::{Error, Refusal, Result};

/// Where a change is made.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// In the store, which owns the sessions.
    Store,
    /// In OpenClaw's legacy files, which no process is using.
    Files,
    /// By OpenClaw's Gateway at this address, or by our plug-in in it.
    Gateway(String),
    /// By OpenClaw's own import into its database, while its Gateway is stopped.
    Import,
}

/// A callback that gets a session as it stands, and returns the change to its transcript, if any.
pub(crate) type Edit<'e> = dyn FnMut(&dyn Sessions, Session) -> Result<Option<Rewrite>> + 'e;

/// The changes that can be asked for. Each is durable, and seen by the owner, when it returns
/// `Ok`. A venue that has no way to make one refuses it.
pub(crate) trait Venue {
    fn place(&self) -> Place;

    /// Fails if [`Venue::remove`] would refuse these steps.
    fn check_can_remove(&self, _steps: &[Step]) -> Result<()> {
        Ok(())
    }

    /// Fails if [`Venue::put_back`] and [`Venue::rewrite`] would be refused whatever they are
    /// given.
    fn check_can_write(&mut self) -> Result<()> {
        Ok(())
    }

    /// For a full disk: does the part of `steps` that frees space and takes none. [`Venue::remove`]
    /// then does the rest, and reports all of it.
    fn make_room(&mut self, _steps: &[Step], _retention: &Retention) -> Result<()> {
        Ok(())
    }

    /// Carries out those of `steps` whose item is as it was planned, and records each in `done`.
    fn remove(&mut self, steps: &[Step], run: &Removal, done: &mut Cleanup) -> Result<()>;

    fn put_back(&mut self, arrivals: &[Arrival], now_ms: i64) -> Result<()>;

    fn unarchive(&mut self, sessions: &[Session], now_ms: i64) -> Result<()>;

    /// Applies `edit` to the session `key`. Returns the name under which a transcript that was
    /// replaced is kept.
    fn rewrite(&mut self, key: &str, now_ms: i64, edit: &mut Edit<'_>) -> Result<Option<LogName>>;

    /// Like [`Venue::rewrite`] for each of `keys`, in one go where that is quicker.
    fn rewrite_each(&mut self, keys: &[&str], now_ms: i64, edit: &mut Edit<'_>) -> Result<()> {
        keys.iter().try_for_each(|key| self.rewrite(key, now_ms, edit).map(drop))
    }

    /// Lets a venue compact in its own way, and returns its answer. `None` means that the caller
    /// has to compact by a rewrite.
    fn compact(&mut self, _key: &str, _max_lines: Option<NonZeroU64>) -> Result<Option<Value>> {
        Ok(None)
    }
}

/// The venue for a change to `target`.
pub(crate) fn choose(target: &Target) -> Result<Box<dyn Venue + '_>> {
    let Some(mirror) = &target.mirror else {
        target.refuse_if_a_copy()?;
        return Ok(Box::new(store::InStore(target)));
    };
    match look_for_openclaw(target)? {
        Presence::Absent => {}
        Presence::Running(how) if has_gateway_in_container(mirror) => {
            return Err(Refusal::ContainerOutOfReach { how }.into());
        }
        Presence::Running(how) => return Err(Refusal::OpenClawRunning { how }.into()),
        #[cfg(feature = "gateway")]
        Presence::Gateway(client) if target.is_named_by_path => {
            return Err(Refusal::GatewayBypassed { url: client.url().to_owned() }.into());
        }
        #[cfg(feature = "gateway")]
        Presence::Gateway(client) => {
            return Ok(Box::new(gateway::ThroughGateway { target, mirror, client: *client }));
        }
    }
    Ok(if target.owner_after(Coverage::ROWS)? == Owner::Store {
        Box::new(store::InStore(target))
    } else if source_format(target)? == Some(SourceFormat::Legacy) {
        Box::new(files::InFiles { target, mirror, has_made_room: false })
    } else {
        Box::new(import::ThroughImport { target, mirror })
    })
}

fn has_gateway_in_container(mirror: &Mirror) -> bool {
    mirror.running_process().is_some_and(|it| it.container.is_some() && it.port.is_some())
}

/// Has OpenClaw import what was written in the store while that was the owner. See
/// [`hand_back`](crate::ops::admin::hand_back).
pub(in crate::ops) fn hand_back(target: &Target, now_ms: i64) -> Result<BTreeSet<String>> {
    match (target.owner()?, &target.mirror, source_format(target)?) {
        (Owner::Store, Some(mirror), Some(SourceFormat::Sqlite { .. })) => {
            import::ThroughImport { target, mirror }.hand_back(now_ms)
        }
        (Owner::Store, ..) if target.store()?.is_some() => {
            Err(Refusal::NoDatabase { agent_id: target.agent_id().to_owned() }.into())
        }
        _ => Ok(BTreeSet::new()),
    }
}

/// Takes `arrivals` out of the trash, once their conversations are in live sessions.
pub(super) fn let_go_of(target: &Target, arrivals: &[Arrival]) -> Result<()> {
    if arrivals.iter().all(|arrival| arrival.entry().is_none() && arrival.session().is_none()) {
        return Ok(());
    }
    let store = target.create_store()?;
    let store = &store.lock_maintenance()?;
    store::let_go(store, arrivals.iter(), &HashMap::new(), &[])
}

/// The source's format, as it is or as the store last saw it.
pub(in crate::ops) fn source_format(target: &Target) -> Result<Option<SourceFormat>> {
    let relation = match target.store()? {
        Some(store) => Relation::of(&store.snapshot()?)?,
        None => Relation::default(),
    };
    match &target.mirror {
        Some(mirror) if !relation.role.is_migrated() => {
            Ok(mirror.format(&mirror.source()?, &relation))
        }
        _ => Ok(relation.format),
    }
}

/// OpenClaw's data, unless there is none. Fails if its rows cannot all be read, since their
/// transcripts would then look like orphans.
pub(super) fn whole_source_if_any(target: &Target) -> Result<Option<Source>> {
    let source = target.mirror.as_ref().map(|mirror| mirror.source()).transpose()?;
    match source.filter(Source::exists) {
        Some(source) if !source.is_whole()? => {
            // The archives that a lost database leaves look like legacy files without an index.
            let path = match (source_format(target)?, target.location()) {
                (Some(SourceFormat::Sqlite { .. }), Some(location)) => {
                    target.findings.retract("index_missing", location.index());
                    location.database_path()
                }
                _ => source.path().to_owned(),
            };
            Err(if path.exists() {
                Refusal::SourceIncomplete { path }
            } else {
                Refusal::SourceMissing { path }
            }
            .into())
        }
        source => Ok(source),
    }
}

fn whole_source(target: &Target, mirror: &Mirror) -> Result<Source> {
    let gone = || Refusal::SourceMissing { path: mirror.location.index().to_owned() }.into();
    whole_source_if_any(target)?.ok_or_else(gone)
}

/// The store, locked and up to date. It is created if there is none.
///
/// `is_owner` is what was found when the venue was chosen. If OpenClaw has come or gone since, this
/// fails as any read of a changing source does, and the next attempt chooses again.
fn locked_store(target: &Target, is_owner: bool) -> Result<Maintained> {
    let store = target.create_store()?.lock_maintenance()?;
    if !is_owner {
        // Originals are about to be removed because the store has copies, so check that it is
        // sound.
        store.check_pages()?;
    }
    if let Some(mirror) = &target.mirror {
        mirror.settle_trash(&store)?;
        if Relation::of(&store.snapshot()?)?.role.is_migrated() {
            mirror.catch_up_locked(&store, Coverage::Everything)?;
        }
        if (mirror.owner(&Relation::of(&store.snapshot()?)?)? == Owner::Store) != is_owner {
            return Err(Error::SourceChanged { path: mirror.location.index().to_owned() });
        }
    }
    Ok(store)
}
