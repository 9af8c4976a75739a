//! OpenClaw's database while its Gateway is stopped. Sessions get in through OpenClaw's own import,
//! which overwrites a row without asking, and mixes two transcripts that have one id.

use std::collections::{BTreeSet, HashMap};

use super::arrival::mark_unarchived;
use super::batch::{Batch, Messages};
use super::generation::{Ids, session_and_log, succeed};
use super::{Arrival, Edit, Place, Venue, locked_store, old_logs, store, whole_source};
use crate::mirror::Mirror;
use crate::openclaw::Importer;
use crate::ops::Target;
use crate::ops::removal::Cleanup;
use crate::policy::Step;
use crate::session::{Chunk, Chunks, Detail, LogName, Session, Sessions};
use crate::store::Maintained;
use crate::store::Removal;
use crate::{Error, Missing, Refusal, Result};

pub(super) struct ThroughImport<'t> {
    pub target: &'t Target,
    pub mirror: &'t Mirror,
}

impl<'t> ThroughImport<'t> {
    fn importer(&self) -> Result<Importer<'t>> {
        let (location, program) = (&self.mirror.location, self.target.reach.program.as_deref());
        let alone = || Refusal::NoInstall { database: location.database_path() };
        Importer::find(program, self.mirror.install.as_ref().ok_or_else(alone)?, location)
    }

    fn lock(&self, store_is_owner: bool) -> Result<Maintained> {
        // Look for OpenClaw before a store is created, so that a refusal leaves nothing behind.
        self.importer()?;
        locked_store(self.target, store_is_owner)
    }

    /// Gives OpenClaw every session that was written in the store, which has owned them until now.
    /// Returns their keys.
    pub fn hand_back(&self, now_ms: i64) -> Result<BTreeSet<String>> {
        let store = self.lock(true)?;
        let mut batch = Batch::new(self.target, self.mirror, self.importer()?, &store)?;
        let (snapshot, source) = (store.snapshot()?, self.mirror.source()?);
        let mut keys = BTreeSet::new();
        for row in snapshot.row_states() {
            let (key, row) = row?;
            keys.extend(row.is_written_here().then_some(key));
        }
        let (live, mut ids) = (source.sessions(&keys, Detail::Brief)?, Ids::in_use(&source)?);
        for key in &keys {
            let mut session = snapshot.session(key, Detail::Whole)?.ok_or(Missing::session(key))?;
            let made_from = Vec::from_iter(session.session_id().map(String::from));
            ids.assign(&mut session, live.get(key), now_ms);
            let transcript =
                session.transcript.as_ref().map(|name| snapshot.read(name)).transpose()?;
            batch.add(session, transcript, made_from)?;
        }
        drop(snapshot);
        batch.run(source)?;
        let store = store.unlock();
        self.mirror.give_way(&store)?;
        self.mirror.migrate(&store, &|_| {}).map(|_| keys)
    }
}

impl Venue for ThroughImport<'_> {
    fn place(&self) -> Place {
        Place::Import
    }

    fn check_can_remove(&self, steps: &[Step]) -> Result<()> {
        if steps.iter().all(|step| store::is_for_the_store(step) || old_logs::is_old_log(step)) {
            return Ok(());
        }
        Err(Refusal::GatewayStopped { database: self.mirror.location.database_path() }.into())
    }

    fn check_can_write(&mut self) -> Result<()> {
        self.importer().map(drop)
    }

    fn remove(&mut self, steps: &[Step], run: &Removal, done: &mut Cleanup) -> Result<()> {
        self.check_can_remove(steps)?;
        old_logs::remove(self.target, self.mirror, true, steps, run, done)?;
        let ours = Vec::from_iter(steps.iter().filter(|step| store::is_for_the_store(step)));
        let store = locked_store(self.target, false)?;
        store::remove(&store, &ours, run, done)
    }

    /// The trash entries are removed only once the database has been seen to hold every message.
    fn put_back(&mut self, arrivals: &[Arrival], now_ms: i64) -> Result<()> {
        let store = self.lock(false)?;
        let mut batch = Batch::new(self.target, self.mirror, self.importer()?, &store)?;
        let (snapshot, source) = (store.snapshot()?, self.mirror.source()?);
        let arrivals = Vec::from_iter(arrivals.iter().filter_map(|one| Some((one.key()?, one))));
        let keys = arrivals.iter().map(|(key, _)| (*key).to_owned()).collect();
        let live = source.sessions(&keys, Detail::Brief)?;
        let (mut ids, mut placed) = (Ids::in_use(&source)?, HashMap::new());
        for &(key, arrival) in &arrivals {
            let (mut session, log) = session_and_log(arrival, key, &snapshot, &source, now_ms)?;
            let id = session.session_id().unwrap_or_default().into_owned();
            if let Some(holder) = live.get(key) {
                let ours = log.as_ref().map(|(sessions, name)| Messages::of(*sessions, Some(name)));
                let ours = ours.transpose()?.unwrap_or_default();
                let theirs = Messages::of(&source, holder.transcript.as_ref())?;
                if !arrival.is_session(holder) || !(theirs.include(&ours) || ours.include(&theirs))
                {
                    return Err(Refusal::KeyInUse { key: key.to_owned() }.into());
                }
                // An earlier restore was cut short, after its import or during it.
                if theirs.include(&ours) {
                    continue;
                }
            }
            ids.assign(&mut session, live.get(key), now_ms);
            arrival.protect_from_openclaw(&mut session, self.target, now_ms);
            let keeps_id = session.session_id().as_deref() == Some(&id);
            batch.add(
                session,
                log.as_ref().map(|(sessions, name)| sessions.read(name)).transpose()?,
                arrival.made_from(),
            )?;
            let log =
                log.filter(|_| keeps_id && batch.has_whole(key) && arrival.generation().is_none());
            placed.extend(log.map(|(_, name)| (name, LogName::for_session(&id))));
        }
        drop(snapshot);
        batch.run(source)?;
        let arrivals = arrivals.into_iter().map(|(_, arrival)| arrival);
        store::let_go(&store, arrivals, &placed, &[])
    }

    /// Each session keeps its id, which is safe because the database has its whole transcript
    /// already.
    fn unarchive(&mut self, sessions: &[Session], now_ms: i64) -> Result<()> {
        let store = self.lock(false)?;
        let mut batch = Batch::new(self.target, self.mirror, self.importer()?, &store)?;
        let source = whole_source(self.target, self.mirror)?;
        let keys: BTreeSet<_> = sessions.iter().map(|session| session.key.clone()).collect();
        for mut session in source.sessions(&keys, Detail::Whole)?.into_values() {
            mark_unarchived(&mut session.row, now_ms);
            let transcript =
                session.transcript.as_ref().map(|name| source.read(name)).transpose()?;
            batch.add(session, transcript, Vec::new())?;
        }
        match batch.run(source)?.into_values().find(Session::is_archived) {
            Some(Session { key, .. }) => {
                Err(Error::ImportFailed { detail: format!("afterwards, {key} is still archived") })
            }
            None => Ok(()),
        }
    }

    fn rewrite(&mut self, key: &str, now_ms: i64, edit: &mut Edit<'_>) -> Result<Option<LogName>> {
        let mut kept_as = None;
        self.rewrite_each(&[key], now_ms, &mut |sessions, session| {
            let before = session.transcript.clone();
            let rewrite = edit(sessions, session)?;
            kept_as = before.filter(|_| rewrite.as_ref().is_some_and(|change| !change.appends));
            Ok(rewrite)
        })?;
        Ok(kept_as)
    }

    fn rewrite_each(&mut self, keys: &[&str], now_ms: i64, edit: &mut Edit<'_>) -> Result<()> {
        let store = self.lock(false)?;
        let mut batch = Batch::new(self.target, self.mirror, self.importer()?, &store)?;
        let source = whole_source(self.target, self.mirror)?;
        let wanted = keys.iter().map(|&key| key.to_owned()).collect();
        let mut sessions = source.sessions(&wanted, Detail::Whole)?;
        for &key in keys {
            let live = sessions.remove(key).ok_or(Missing::session(key))?;
            let Some(mut rewrite) = edit(&source, live.clone())? else { continue };
            succeed(&mut rewrite.session, &live, now_ms);
            let mut chunks: Chunks<'_> =
                Box::new(rewrite.records.map(|chunk| chunk.map(Chunk::Data)));
            if rewrite.appends {
                chunks = Box::new(source.read(&rewrite.transcript)?.chain(chunks));
            }
            batch.add(rewrite.session, Some(chunks), rewrite.made_from)?;
        }
        batch.run(source).map(drop)
    }
}
