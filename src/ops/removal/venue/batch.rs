//! Runs OpenClaw's import once, and checks in its database that every message has arrived.

use std::collections::{HashMap, HashSet};

use super::forgotten::{self, Forgotten};
use crate::mirror::Mirror;
use crate::openclaw::{Importer, Source, Staging};
use crate::ops::Target;
use crate::session::{Chunk, Chunks, Detail, Digest, Entry, LogName, Session, Sessions, records};
use crate::store::Maintained;
use crate::{Error, Result};

/// The messages of a transcript, in a form that the import does not change.
#[derive(Default)]
pub(super) struct Messages {
    ids: HashSet<Digest>,
    /// How many messages have no id. The import gives each of them one.
    without_id: usize,
    /// Whether the transcript has bytes that are no records, which the import is not given.
    has_quarantine: bool,
}

impl Messages {
    fn add(&mut self, chunk: &Chunk) {
        self.has_quarantine |= chunk.data().is_none();
        let entries = chunk.data().into_iter().flat_map(records).map(Entry::of);
        for entry in entries.filter(|entry| entry.message().is_some()) {
            match entry.id() {
                Some(id) => _ = self.ids.insert(Digest::of(&*id)),
                None => self.without_id += 1,
            }
        }
    }

    pub fn of(sessions: &dyn Sessions, transcript: Option<&LogName>) -> Result<Self> {
        let mut messages = Self::default();
        for chunk in transcript.map(|name| sessions.read(name)).transpose()?.into_iter().flatten() {
            messages.add(&chunk?);
        }
        Ok(messages)
    }

    pub fn include(&self, others: &Self) -> bool {
        self.ids.is_superset(&others.ids)
            && self.ids.len() + self.without_id >= others.ids.len() + others.without_id
    }
}

/// One run of the import.
pub(super) struct Batch<'t> {
    target: &'t Target,
    mirror: &'t Mirror,
    importer: Importer<'t>,
    staging: Staging<'t>,
    /// The source's fingerprint from before it was read. `None` while there is no database, since
    /// staging may then change the folder itself.
    fingerprint: Option<Digest>,
    /// What the database has to hold afterwards, by key.
    expected: HashMap<String, Staged>,
}

struct Staged {
    session_id: String,
    /// The session ids of the generations whose turns it has.
    made_from: Vec<String>,
    messages: Messages,
}

impl<'t> Batch<'t> {
    /// The lock keeps other imports away from the staged files.
    pub fn new(
        target: &'t Target,
        mirror: &'t Mirror,
        importer: Importer<'t>,
        _lock: &'t Maintained,
    ) -> Result<Self> {
        let (staging, fingerprint) = (importer.stage()?, fingerprint_of_database(mirror)?);
        Ok(Self { target, mirror, importer, staging, fingerprint, expected: HashMap::new() })
    }

    /// Whether all of the transcript of `key` was staged, and no part of it is in quarantine.
    pub fn has_whole(&self, key: &str) -> bool {
        self.expected.get(key).is_some_and(|staged| !staged.messages.has_quarantine)
    }

    pub fn add(
        &mut self,
        session: Session,
        transcript: Option<Chunks<'_>>,
        made_from: Vec<String>,
    ) -> Result<()> {
        let key = session.key.clone();
        let session_id = session.session_id().unwrap_or_default().into_owned();
        let mut messages = Messages::default();
        let noted = transcript.map(|chunks| {
            chunks.inspect(|chunk| chunk.iter().for_each(|chunk| messages.add(chunk)))
        });
        self.staging.add(session, noted.map(|chunks| Box::new(chunks) as Chunks<'_>))?;
        self.expected.insert(key, Staged { session_id, made_from, messages });
        Ok(())
    }

    /// Imports, and reads the result back. `source` is dropped first, since OpenClaw would wait.
    pub fn run(self, source: Source) -> Result<HashMap<String, Session>> {
        if fingerprint_of_database(self.mirror)? != self.fingerprint {
            return Err(source.changed());
        }
        if self.expected.is_empty() {
            return Ok(HashMap::new());
        }
        let marks = Forgotten::in_database(&source)?;
        drop(source);
        let mut to_remind_of = Vec::new();
        for (key, Staged { session_id, made_from, .. }) in &self.expected {
            if marks.pass_on(self.target, made_from, session_id)? {
                to_remind_of.push((key, session_id));
            }
        }
        self.importer.import(self.staging)?;
        let source = self.mirror.source()?;
        let live = source.sessions(&self.expected.keys().cloned().collect(), Detail::Brief)?;
        for (key, Staged { session_id, messages, .. }) in &self.expected {
            let problem = match live
                .get(key)
                .filter(|now| now.session_id().unwrap_or_default() == *session_id)
            {
                None => "is not in the database",
                Some(now) if Messages::of(&source, now.transcript.as_ref())?.include(messages) => {
                    continue;
                }
                Some(_) => "lacks some of its messages",
            };
            return Err(Error::ImportFailed { detail: format!("afterwards, {key} {problem}") });
        }
        to_remind_of.into_iter().for_each(|(key, id)| forgotten::remind(self.target, key, id));
        Ok(live)
    }
}

fn fingerprint_of_database(mirror: &Mirror) -> Result<Option<Digest>> {
    match mirror.location.database()? {
        Some(_) => mirror.fingerprint().map(Some),
        None => Ok(None),
    }
}
