//! Finds the last thing that made a chat forget, by comparing its conversation with earlier ones.
//!
//! Nothing records what a reset or a trim did, and OpenClaw makes most of them. So the earlier
//! states of the key are looked at, latest first, until one has a prompt that the chat now lacks.

use super::Forgetting;
use crate::Result;
use crate::ops::edit::branch::{Branch, Kind, Known, Line, Transcript};
use crate::ops::edit::endings;
use crate::ops::read::succession::order_deleted;
use crate::ops::{Target, View};
use crate::session::{ArchiveReason, Author, Log, LogKind, Session, Sessions};

/// A conversation as it would be if the last forgetting had not happened.
pub(super) struct Undone {
    pub forgetting: Forgetting,
    pub at_ms: Option<i64>,
    pub branch: Branch,
    /// How many more messages the model is sent.
    pub messages: usize,
    /// The earlier generations that it was made from.
    pub sources: Vec<Log>,
}

/// The conversation as it once stood.
struct Earlier {
    branch: Branch,
    /// The generation that ended in this state. `None` if a rewind within a transcript abandoned
    /// it.
    log: Option<Log>,
}

/// `current` is the transcript of `session`. `None` if the chat has forgotten nothing.
pub(super) fn last_forgetting(
    target: &Target,
    view: &View,
    session: &Session,
    current: Transcript,
) -> Result<Option<Undone>> {
    let mut branch = current.active();
    let remembered = Known::of(branch.context());
    let mut states = EarlierStates {
        sessions: &**view,
        abandoned: Box::new(current.into_abandoned()),
        logs: earlier_generations(view, session)?,
    };
    let mut earlier = states.next_with_more_than(&branch)?;
    let mut sources = Vec::new();
    // A step that brings no message back, such as a second reset in a row, is undone together with
    // the next step.
    loop {
        // A reset or compaction that the earlier state has too is older than that state's end, so
        // it is not the next thing to undo.
        let inherited = Known::of(earlier.as_ref().map_or(&[], |earlier| &earlier.branch.lines));
        let log = earlier.as_ref().and_then(|earlier| earlier.log.as_ref());
        let noted = log.map(|log| endings::of(target, &log.name)).transpose()?.flatten();
        // Those that a replacement brought along would hide the replaced conversation again, so
        // they go with it.
        if let Some((Forgetting::Replacement, replaced_at_ms)) = noted
            && !branch
                .lines
                .iter()
                .any(|line| line.is_boundary() && line.at_ms > Some(replaced_at_ms))
        {
            branch.lines.retain(|line| !line.is_boundary());
        }
        let boundary = branch.lines.iter().rposition(Line::is_boundary);
        let (forgetting, at_ms);
        if let Some(at) = boundary.filter(|&at| !inherited.has(&branch.lines[at])) {
            let boundary = branch.lines.remove(at);
            at_ms = boundary.at_ms;
            forgetting = match boundary.kind {
                Kind::Reset => Forgetting::Reset,
                _ => Forgetting::Compaction,
            };
        } else if let Some(state) = earlier {
            (forgetting, at_ms) = match noted {
                Some((how, at_ms)) => (how, Some(at_ms)),
                None => (state.how_it_ended(&branch), state.log.as_ref().and_then(when_put_aside)),
            };
            sources.extend(state.log);
            branch = state.branch.followed_by(&branch);
            earlier = states.next_with_more_than(&branch)?;
        } else {
            return Ok(None);
        }
        let is_back = |line: &&Line| line.is_message() && !remembered.has(line);
        let messages = branch.context().iter().filter(is_back).count();
        if messages > 0 {
            return Ok(Some(Undone { forgetting, at_ms, branch, messages, sources }));
        }
    }
}

/// `None` for a transcript that was only found replaced, since that is named after its last write.
fn when_put_aside(log: &Log) -> Option<i64> {
    log.name.archived_at_ms().filter(|&at_ms| !log.is_copy() || at_ms != log.modified_at_ms)
}

/// The other conversations that the key has had, oldest first.
fn earlier_generations(view: &View, session: &Session) -> Result<Vec<Log>> {
    let mut logs = view.logs_of(&session.key)?;
    logs.retain(|log| {
        matches!(log.kind(), LogKind::Transcript | LogKind::Archive(_))
            && Some(&log.name) != session.transcript.as_ref()
    });
    // Several generations can end in one millisecond. The order of the row's ids breaks the tie.
    let ids = session.session_ids();
    let place_in_row = |log: &Log| ids.iter().rposition(|id| id == log.generation_id());
    logs.sort_by_cached_key(|log| (log.ended_at_ms(), place_in_row(log)));
    order_deleted(view, &mut logs)?;
    Ok(logs)
}

/// Reads the earlier states of a key, latest first, and no more of them than are asked for.
struct EarlierStates<'s> {
    sessions: &'s dyn Sessions,
    /// The abandoned branches of the transcript that was read last.
    abandoned: Box<dyn Iterator<Item = Branch>>,
    logs: Vec<Log>,
}

impl EarlierStates<'_> {
    fn next(&mut self) -> Result<Option<Earlier>> {
        if let Some(branch) = self.abandoned.next() {
            return Ok(Some(Earlier { branch, log: None }));
        }
        let Some(log) = self.logs.pop() else { return Ok(None) };
        let transcript = Transcript::of(self.sessions, Some(&log.name))?;
        let branch = transcript.active();
        self.abandoned = Box::new(transcript.into_abandoned());
        Ok(Some(Earlier { branch, log: Some(log) }))
    }

    /// Passes over the states that lost nothing, such as the one before a repair or an undo.
    /// OpenClaw takes idle heartbeats out by itself, and nobody misses them.
    fn next_with_more_than(&mut self, now: &Branch) -> Result<Option<Earlier>> {
        let known = Known::of(&now.lines);
        let is_missed = |line: &Line| {
            matches!(line.kind, Kind::Prompt(author) if author != Author::Heartbeat)
                && !known.has(line)
        };
        while let Some(earlier) = self.next()? {
            if earlier.branch.lines.iter().any(is_missed) {
                return Ok(Some(earlier));
            }
        }
        Ok(None)
    }
}

impl Earlier {
    fn how_it_ended(&self, now: &Branch) -> Forgetting {
        let Some(log) = &self.log else { return Forgetting::Rewind };
        let known = Known::of(&now.lines);
        let lines = &self.branch.lines;
        let shares_lines = lines.iter().any(|line| known.has(line));
        // A chat that was deleted and restored has its earlier generations among the removed.
        if log.is_removed() && !shares_lines {
            Forgetting::Deletion
        } else if log.kind() == LogKind::Archive(ArchiveReason::Reset) {
            Forgetting::Reset
        } else if lines.first().is_some_and(|line| known.has(line)) {
            // A rewind takes the last message.
            match lines.iter().rfind(|line| line.is_message()) {
                Some(last) if known.has(last) => Forgetting::MessageLoss,
                _ => Forgetting::Rewind,
            }
        } else if shares_lines {
            Forgetting::Trim
        } else if log.is_copy() {
            // A trim keeps the last lines, so an empty chat was rewound to its start. Otherwise the
            // generation that linked the two states may have been purged.
            if now.lines.iter().any(Line::is_message) {
                Forgetting::TrimOrRewind
            } else {
                Forgetting::Rewind
            }
        } else {
            Forgetting::Reset
        }
    }
}
