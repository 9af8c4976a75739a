//! Drops the last turns of a conversation.

use std::num::NonZeroUsize;

use super::branch::{Branch, Kind, Line, Transcript};
use super::{Forgetting, endings};
use crate::mirror::retrying;
use crate::ops::removal::venue;
use crate::ops::{Scope, Target};
use crate::session::{Author, Detail, LogKind, LogName};
use crate::{Missing, Refusal, Result};

/// What a rewind dropped, or would.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewind {
    /// How many prompts and answers.
    pub messages: usize,
    /// When the first of them was written.
    pub from_ms: Option<i64>,
    /// The name under which the transcript as it was is kept, if it was replaced.
    pub kept_as: Option<LogName>,
}

/// What [`rewind`] would drop. Changes nothing.
pub fn plan_rewind(target: &Target, key: &str, turns: NonZeroUsize) -> Result<Rewind> {
    cut(&mut conversation(target, key)?, key, turns)
}

/// How many turns a rewind has to drop for the chat to be as it was before its turns began to fail.
/// `None` if its last turn did not fail, or no person's message led to that.
pub fn failing_turns(target: &Target, key: &str) -> Result<Option<NonZeroUsize>> {
    let branch = conversation(target, key)?;
    let is_sound = |line: &Line| matches!(line.kind, Kind::Answer | Kind::Reset);
    let after_sound = branch.lines.iter().rposition(is_sound).map_or(0, |at| at + 1);
    let failure =
        (after_sound..branch.lines.len()).find(|&at| branch.lines[at].kind == Kind::Failure);
    let turns = starts_of_turns(&branch);
    let first_failing = failure.and_then(|failure| turns.iter().rposition(|&at| at < failure));
    Ok(first_failing.and_then(|first| NonZeroUsize::new(turns.len() - first)))
}

fn conversation(target: &Target, key: &str) -> Result<Branch> {
    target.read(Scope::Session(key), |view| {
        let session = view.session(key, Detail::Brief)?.ok_or(Missing::session(key))?;
        Ok(Transcript::of(&**view, session.transcript.as_ref())?.active())
    })
}

/// Drops a person's last `turns` messages and all that followed them, as a new generation.
/// [`undo`](super::undo()) takes it back. It is done where the owner sees it, and durable on
/// return.
pub fn rewind(target: &Target, key: &str, turns: NonZeroUsize, now_ms: i64) -> Result<Rewind> {
    let mut dropped = plan_rewind(target, key, turns)?;
    let kept_as = retrying(|| {
        let mut venue = venue::choose(target)?;
        let place = venue.place();
        venue.rewrite(key, now_ms, &mut |sessions, session| {
            let current = Transcript::of(sessions, session.transcript.as_ref())?;
            let mut branch = current.active();
            // Refuse if a message has come since the plan, or the wrong one would be dropped.
            let now = cut(&mut branch, key, turns)?;
            if now.from_ms != dropped.from_ms {
                return Err(Refusal::WentOn { key: key.to_owned() }.into());
            }
            dropped = now;
            branch.lighten_for(&place);
            current.replace_with(&branch, session, now_ms).map(Some)
        })
    })?;
    // Only in OpenClaw's database does the generation keep its name, which then tells nothing.
    let in_database = kept_as.as_ref().filter(|name| name.kind() == LogKind::Transcript);
    endings::note(target, in_database, Forgetting::Rewind, now_ms)?;
    Ok(Rewind { kept_as, ..dropped })
}

/// The indexes of a person's messages since the last reset. A cut before that reset would remove
/// it, and so bring the older conversation back.
fn starts_of_turns(branch: &Branch) -> Vec<usize> {
    let reset = branch.lines.iter().rposition(|line| line.kind == Kind::Reset).unwrap_or(0);
    let is_by_person = |&at: &usize| branch.lines[at].kind == Kind::Prompt(Author::Person);
    (reset..branch.lines.len()).filter(is_by_person).collect()
}

fn cut(branch: &mut Branch, key: &str, turns: NonZeroUsize) -> Result<Rewind> {
    let starts = starts_of_turns(branch);
    let Some(&first) = starts.iter().nth_back(turns.get() - 1) else {
        return Err(Refusal::TooFewTurns { key: key.to_owned(), count: starts.len() }.into());
    };
    let dropped = branch.lines.split_off(first);
    let from_ms = dropped[0].at_ms;
    Ok(Rewind {
        messages: dropped.into_iter().filter(Line::is_message).count(),
        from_ms,
        kept_as: None,
    })
}
