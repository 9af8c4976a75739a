//! Takes back the last thing that made a chat forget.

mod search;

use std::slice;

use self::search::Undone;
use super::branch::{Known, Transcript};
use crate::mirror::retrying;
use crate::ops::read::Subject;
use crate::ops::removal::{self, Restore, venue};
use crate::ops::{Scope, Target};
use crate::session::{Detail, LogName};
use crate::{Missing, Refusal, Result};

/// What can make a chat forget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Forgetting {
    /// `/new`, `/reset`, or a reset by the clock.
    Reset,
    /// A summary took the place of the older messages.
    Compaction,
    /// The first lines of the transcript were cut off.
    Trim,
    /// The last turns were dropped.
    Rewind,
    /// One of those two: nothing is left of the earlier conversation to tell which.
    TrimOrRewind,
    /// Messages went missing from the middle, as with a damaged database.
    MessageLoss,
    /// A restore put another generation in the conversation's place.
    Replacement,
    /// The session was deleted, or OpenClaw lost it.
    Deletion,
}

impl Forgetting {
    /// `reset`, `compaction`, `trim`, `rewind`, `trim or rewind`, `message loss`, `replacement` or
    /// `deletion`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Compaction => "compaction",
            Self::Trim => "trim",
            Self::Rewind => "rewind",
            Self::TrimOrRewind => "trim or rewind",
            Self::MessageLoss => "message loss",
            Self::Replacement => "replacement",
            Self::Deletion => "deletion",
        }
    }
}

/// What an undo took back, or would.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Undo {
    /// What had happened.
    pub forgetting: Forgetting,
    /// When, if that is known.
    pub at_ms: Option<i64>,
    /// How many prompts and answers the model is sent again.
    pub messages: usize,
    /// The name under which the transcript as it was is kept, if it was replaced.
    pub kept_as: Option<LogName>,
}

/// What [`undo`] would take back. Changes nothing.
pub fn plan_undo(target: &Target, key: &str) -> Result<Undo> {
    match plan_for_live(target, key)? {
        Some(plan) => Ok(plan.outcome(None)),
        None => plan_for_deleted(target, key),
    }
}

/// Takes back the last reset, compaction, trim, rewind or deletion of the chat `key`. What was said
/// since stays, after the rest. It is done where the owner sees it, and durable on return.
///
/// The result is a new generation, and the old one is kept. Each call goes one step further back,
/// and the last fails with [`Refusal::NothingToUndo`].
pub fn undo(target: &Target, key: &str, now_ms: i64) -> Result<Undo> {
    let Some(plan) = plan_for_live(target, key)? else {
        let undo = plan_for_deleted(target, key)?;
        let request = Restore::Named { names: vec![key.to_owned()], new_key: None };
        return removal::restore(target, &request, now_ms).map(|_| undo);
    };
    let kept_as = retrying(|| {
        let mut venue = venue::choose(target)?;
        let place = venue.place();
        venue.rewrite(key, now_ms, &mut |sessions, session| {
            // The chat may have gone on since the plan was made.
            let current = Transcript::of(sessions, session.transcript.as_ref())?;
            let mut branch = plan.undone.branch.clone();
            branch.add_new(&current.active(), &plan.before);
            branch.lighten_for(&place);
            Ok(Some(current.replace_with(&branch, session, now_ms)?.joining(&plan.undone.sources)))
        })
    })?;
    removal::release_joined(target, key, &plan.undone.sources)?;
    Ok(plan.outcome(kept_as))
}

struct Plan {
    undone: Undone,
    /// The entries that the conversation had when the plan was made.
    before: Known,
}

impl Plan {
    fn outcome(&self, kept_as: Option<LogName>) -> Undo {
        let Undone { forgetting, at_ms, messages, .. } = self.undone;
        Undo { forgetting, at_ms, messages, kept_as }
    }
}

/// `None` if no session has the key.
fn plan_for_live(target: &Target, key: &str) -> Result<Option<Plan>> {
    target.read(Scope::Session(key), |view| {
        let Some(session) = view.session(key, Detail::Brief)? else { return Ok(None) };
        let current = Transcript::of(&**view, session.transcript.as_ref())?;
        let before = Known::of(&current.active().lines);
        let undone = search::last_forgetting(target, view, &session, current)?;
        let undone = undone.ok_or_else(|| Refusal::NothingToUndo { key: key.to_owned() })?;
        Ok(Some(Plan { undone, before }))
    })
}

fn plan_for_deleted(target: &Target, key: &str) -> Result<Undo> {
    let log = match Subject::find(slice::from_ref(target), key, true)? {
        // A key in another case can be another person's.
        (_, Subject::Log(log)) if log.key.as_deref() == Some(key) => log,
        _ => return Err(Missing::session(key).into()),
    };
    let transcript =
        target.read(Scope::Everything, |view| Transcript::of(&**view, Some(&log.name)))?;
    let messages = transcript.active().context().iter().filter(|line| line.is_message()).count();
    let at_ms = log.name.archived_at_ms();
    Ok(Undo { forgetting: Forgetting::Deletion, at_ms, messages, kept_as: None })
}
