//! Gives a chat a new transcript while the Gateway runs, through our plug-in.
//!
//! The transcript is built as a draft, which the chat does not see, and one write of its row then
//! makes it current. So whenever this is cut short, the chat is as it was or whole.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::forgotten::{self, Forgotten};
use crate::mirror::{Mirror, retrying};
use crate::openclaw::Source;
use crate::openclaw::wire::{Chat, Client};
use crate::ops::Target;
use crate::ops::edit::branch::Branch;
use crate::session::{Detail, Digest, Entry, Json, Session, Sessions, Severity};
use crate::{Error, Refusal, Result};

/// How long a turn in progress is waited for.
const TURN_PATIENCE: Duration = Duration::from_secs(180);
const TURN_PAUSE: Duration = Duration::from_millis(100);
/// How often the draft is tried while the chat keeps getting new turns. Each retry sends only
/// those.
const MAX_ATTEMPTS: usize = 20;
/// A call carries no more than this, unless one entry is larger.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_ENTRIES: usize = 100;

/// A chat's next generation.
pub(super) struct Next {
    /// With its whole row, under the new session id.
    pub session: Session,
    pub branch: Branch,
    /// The working directory for its header.
    pub cwd: Option<String>,
    /// The session ids of the generations whose turns it has.
    pub made_from: Vec<String>,
}

/// A callback that gets OpenClaw's data and the chat's session, and returns the next generation.
pub(super) type Prepare<'p> = dyn FnMut(&Source, Option<Session>) -> Result<Option<Next>> + 'p;

pub(super) struct Draft<'a> {
    target: &'a Target,
    mirror: &'a Mirror,
    client: &'a mut Client,
    chat: Chat<'a>,
    /// Set while the Gateway has a draft of ours.
    session_id: Option<String>,
    /// The digest of each record that was sent to the draft.
    sent: Vec<Digest>,
    /// The ids of the entries that the draft has accepted.
    entry_ids: HashSet<String>,
}

impl<'a> Draft<'a> {
    pub fn new(
        target: &'a Target,
        mirror: &'a Mirror,
        client: &'a mut Client,
        key: &'a str,
    ) -> Self {
        let chat = Chat { agent_id: target.agent_id(), key };
        Self {
            target,
            mirror,
            client,
            chat,
            session_id: None,
            sent: Vec::new(),
            entry_ids: HashSet::new(),
        }
    }

    /// Makes the result of `prepare` the chat's current generation, and reads it back from the
    /// database. `prepare` is called again if the chat goes on meanwhile.
    pub fn publish(mut self, prepare: &mut Prepare<'_>) -> Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            let version = self.wait_for_turn()?;
            let (next, marks) = retrying(|| {
                let source = self.mirror.lazy_source()?;
                let next = prepare(&source, source.session(self.chat.key, Detail::Whole)?)?;
                Ok((next, Forgotten::in_database(&source)?))
            })?;
            let Some(mut next) = next else { return Ok(()) };
            let id = self.fill(&next)?;
            let must_remind = marks.pass_on(self.target, &next.made_from, &id)?;
            next.session.row.set("sessionId", id.as_str());
            next.session.row.remove("sessionFile");
            if self.client.commit_draft(self.chat, &id, &next.session.row, &version)? {
                self.session_id = None;
                if must_remind {
                    forgotten::remind(self.target, self.chat.key, &id);
                }
                return self.read_back(&id);
            }
        }
        Err(Refusal::TurnInProgress { key: self.chat.key.to_owned() }.into())
    }

    /// Returns the chat's version once no turn is in progress.
    fn wait_for_turn(&mut self) -> Result<String> {
        let began = Instant::now();
        loop {
            let state = self.client.chat_state(self.chat)?;
            if !state.busy {
                return Ok(state.version);
            }
            if began.elapsed() > TURN_PATIENCE {
                return Err(Refusal::TurnInProgress { key: self.chat.key.to_owned() }.into());
            }
            std::thread::sleep(TURN_PAUSE);
        }
    }

    /// Makes the draft hold the entries of `next`, and returns its session id.
    fn fill(&mut self, next: &Next) -> Result<String> {
        let mut digests = Vec::new();
        next.branch.write(&mut |record| {
            digests.push(Digest::of(record));
            Ok(())
        })?;
        let id = match self.session_id.clone() {
            Some(id) if digests.starts_with(&self.sent) => id,
            _ => self.begin(next)?,
        };
        let mut already_sent = self.sent.len();
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        next.branch.write(&mut |record| {
            if already_sent > 0 {
                already_sent -= 1;
                return Ok(());
            }
            if batch.len() == BATCH_ENTRIES || batch_bytes + record.len() > BATCH_BYTES {
                self.send(&id, &std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
            batch.push(String::from_utf8_lossy(record).into_owned());
            batch_bytes += record.len();
            Ok(())
        })?;
        self.send(&id, &batch)?;
        self.sent = digests;
        Ok(id)
    }

    fn begin(&mut self, next: &Next) -> Result<String> {
        let id = next.session.session_id().unwrap_or_default().into_owned();
        self.session_id = Some(id.clone());
        self.sent.clear();
        self.entry_ids.clear();
        self.client.begin_draft(self.chat, &id, next.cwd.as_deref()).map(|()| id)
    }

    fn send(&mut self, id: &str, entries: &[String]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let entry_id =
            |entry: &String| Json::scanned(entry.as_bytes()).text("id").map(String::from);
        self.entry_ids.extend(entries.iter().filter_map(entry_id));
        for left_out in self.client.append_to_draft(self.chat, id, entries)? {
            self.entry_ids.remove(&left_out);
        }
        Ok(())
    }

    fn read_back(&self, id: &str) -> Result<()> {
        let key = self.chat.key;
        let missing = retrying(|| {
            let source = self.mirror.lazy_source()?;
            let session = source.session(key, Detail::Brief)?;
            let Some(session) = session.filter(|now| now.session_id().as_deref() == Some(id))
            else {
                return Err(Error::ImportFailed {
                    detail: format!("afterwards, {key} is not in the database"),
                });
            };
            let mut missing = self.entry_ids.clone();
            if let Some(transcript) = &session.transcript {
                source.for_each_record(transcript, &mut |record| {
                    missing.remove(&*Entry::of(record).id().unwrap_or_default());
                    Ok(())
                })?;
            }
            Ok(missing.len())
        })?;
        if missing > 0 {
            return Err(Error::ImportFailed {
                detail: format!("afterwards, {key} lacks {missing} of its entries"),
            });
        }
        let left_out = self.sent.len() - self.entry_ids.len();
        if left_out > 0 {
            let message = format!(
                "{left_out} entries of {key} have a form that OpenClaw does not read, and were left out; \
                 the earlier generation still has them"
            );
            self.target.findings.add(
                Severity::Warning,
                "entries_left_out",
                self.mirror.location.index(),
                message,
            );
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(id) = &self.session_id {
            // If this fails, the plug-in discards the draft after a while, or at the chat's next
            // restore.
            _ = self.client.discard_draft(self.chat, id);
        }
    }
}
