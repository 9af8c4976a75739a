//! Mends a transcript that a model provider refuses, as a new generation.

mod plan;

use self::plan::Plan;
use super::{Scope, Target};
use crate::session::{CHUNK_BYTES, Detail, LogName, Session, Sessions};
use crate::store::Store;
use crate::{Error, Result};

/// Something that can wedge a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mend {
    /// The transcript does not start with a header. It gets one.
    MissingHeader,
    /// An entry's parent is missing or comes later. It is linked to the entry that it is read after.
    BrokenParent,
    /// A tool call has no result. It gets one that reports a failure.
    CallWithoutResult,
    /// A tool result has no call. A note that no model is sent takes its place.
    ResultWithoutCall,
    /// A string holds half a surrogate pair, or bytes that are no UTF-8. They become U+FFFD.
    BrokenText,
}

/// One thing to mend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mending {
    /// What is wrong.
    pub mend: Mend,
    /// The number of its record in the transcript as it was, counted from 1.
    pub record: usize,
}

/// What a repair did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Repair {
    /// Nothing, if the transcript is sound.
    pub mends: Vec<Mending>,
    /// The name under which the transcript as it was is kept, if it was replaced.
    pub kept_as: Option<LogName>,
}

impl Target {
    /// What [`Target::repair`] would mend. Changes nothing, and needs no migration.
    pub fn plan_repair(&self, key: &str) -> Result<Repair> {
        self.read(Scope::Session(key), |view| match existing(&**view, key)?.transcript {
            Some(log) => Ok(Repair { mends: Plan::make(&**view, &log)?.mends, kept_as: None }),
            None => Ok(Repair::default()),
        })
    }

    /// Gives the session `key` a mended transcript and keeps the old one, durably. The row stays
    /// as it is. Fails with [`Error::Refused`] if there is something to mend and OpenClaw is the
    /// owner.
    pub fn repair(&self, key: &str, now_ms: i64) -> Result<Repair> {
        match self.plan_repair(key)? {
            sound if sound.mends.is_empty() => Ok(sound),
            _ => repair(&self.owned_store()?, key, now_ms),
        }
    }
}

fn existing(sessions: &dyn Sessions, key: &str) -> Result<Session> {
    let unknown = || Error::NotFound(format!("there is no session {key}"));
    sessions.session(key, Detail::Brief)?.ok_or_else(unknown)
}

fn repair(store: &Store, key: &str, now_ms: i64) -> Result<Repair> {
    store.transact(|txn| {
        // No other write can commit now, so this is the state that the transaction starts from.
        let before = store.snapshot()?;
        let session = existing(&before, key)?;
        let Some(log) = &session.transcript else { return Ok(Repair::default()) };
        let plan = Plan::make(&before, log)?;
        if plan.mends.is_empty() {
            return Ok(Repair::default());
        }
        let session_id = session.session_id().unwrap_or(log.session_id_hint().into());
        let kept_as = txn.supersede_log(log, key, &session_id, now_ms)?;
        let mut lines = Vec::new();
        plan.apply(&before, log, &session_id, now_ms, |record| {
            lines.extend_from_slice(record);
            lines.push(b'\n');
            match lines.len() {
                ..CHUNK_BYTES => Ok(()),
                _ => txn.append(log, &std::mem::take(&mut lines), now_ms),
            }
        })?;
        txn.append(log, &lines, now_ms)?;
        Ok(Repair { mends: plan.mends, kept_as: Some(kept_as) })
    })
}
