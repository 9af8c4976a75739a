//! Compaction by a model. No lock is held, and the store is closed, while the model works.

use serde_json::json;

use super::history::History;
use super::outline::{Outline, estimate_text};
use super::{Compaction, NO_TRANSCRIPT, Summariser};
use crate::mirror::retrying;
use crate::ops::edit::{Rewrite, forget_context, name_cli_history};
use crate::ops::removal::venue;
use crate::ops::spool::Records;
use crate::ops::{Scope, Target};
use crate::session::{Detail, LogName, Session, Sessions, clock};
use crate::{Missing, Refusal, Result};

/// Appends to the transcript of `key` a summary of all but its recent tail. `summariser` is asked
/// for the model, given the session, unless OpenClaw's Gateway runs and does it all.
///
/// Messages that arrive meanwhile become part of the tail. If the session is reset, rewound,
/// scrubbed or compacted meanwhile, or the model fails, nothing is changed. The change is durable
/// on return.
pub fn summarise(
    target: &Target,
    key: &str,
    summariser: impl FnOnce(&Session) -> Result<Summariser>,
) -> Result<Compaction> {
    let mut venue = venue::choose(target)?;
    if let Some(answer) = venue.compact(key, None)? {
        return Ok(Compaction::ByGateway(answer));
    }
    venue.check_can_write()?;
    let session = target.read(Scope::Rows, |view| view.session(key, Detail::Brief))?;
    let session = session.ok_or(Missing::session(key))?;
    let Some(transcript) = session.transcript.clone() else { return Ok(NO_TRANSCRIPT) };
    let summariser = summariser(&session)?;
    let read = target.read(Scope::Session(key), |view| {
        let outline = Outline::read(&**view, &transcript)?;
        let context = outline.tree.context();
        if context.iter().all(|&at| outline.lines[at].id.is_none()) && !context.is_empty() {
            return Err(Refusal::NoEntryIds { key: key.to_owned() }.into());
        }
        let Some(tail_start) = outline.start_of_tail(&context, summariser.tail_tokens) else {
            return Ok(None);
        };
        let earlier = outline.latest_compaction(&context);
        let history = History::read(&**view, &transcript, &context[..tail_start], earlier)?;
        Ok(Some((outline, context, tail_start, history)))
    })?;
    let Some((outline, context, tail_start, history)) = read else {
        return Ok(Compaction::Needless("nothing is older than the recent tail"));
    };
    target.release();

    let summary = summariser.summarise(&history.text)?;
    let draft = Draft { transcript, outline, context, tail_start, history, summary };
    let (mut outcome, now_ms) = (NO_TRANSCRIPT, clock::now_ms());
    // OpenClaw may have started while the model worked.
    retrying(|| {
        venue::choose(target)?.rewrite(key, now_ms, &mut |sessions, session| {
            let rewrite;
            let row = session.row.clone();
            (rewrite, outcome) = draft.complete(sessions, session, now_ms)?;
            name_cli_history(target, &row);
            Ok(Some(rewrite))
        })
    })?;
    Ok(outcome)
}

/// A summary, and the state of the transcript when the summary was requested.
struct Draft {
    transcript: LogName,
    outline: Outline,
    context: Vec<usize>,
    tail_start: usize,
    history: History,
    summary: String,
}

impl Draft {
    fn complete(
        &self,
        sessions: &dyn Sessions,
        mut session: Session,
        now_ms: i64,
    ) -> Result<(Rewrite, Compaction)> {
        let Self { transcript, outline: then, context, history, summary, .. } = self;
        let tail_start = self.tail_start;
        let overtaken = || Refusal::Overtaken { key: session.key.clone() }.into();
        if session.transcript.as_ref() != Some(transcript) {
            return Err(overtaken());
        }
        let outline = Outline::read(sessions, transcript)?;
        let ids =
            |outline: &'_ Outline| Vec::from_iter(outline.lines.iter().map(|line| line.id.clone()));
        let now = outline.tree.context();
        if !ids(&outline).starts_with(&ids(then))
            || !now.starts_with(&context[..=tail_start])
            || outline.latest_compaction(&now) != then.latest_compaction(context)
        {
            return Err(overtaken());
        }
        // A scrub keeps the ids. The summary could repeat the text that it has masked.
        let earlier = then.latest_compaction(context);
        if History::read(sessions, transcript, &context[..tail_start], earlier)? != *history {
            return Err(overtaken());
        }

        let id_at = |at: usize| outline.lines[at].id.as_deref();
        let first_kept_entry_id = id_at(now[tail_start]).unwrap_or_default().to_owned();
        let tokens_before = outline.context_tokens(&now);
        let tokens_after = estimate_text(summary) + outline.tokens_of(&now[tail_start..]);
        let mut record = json!({"type": "compaction", "id": new_entry_id(&outline)});
        // Null would start a new branch; without the member, a reader takes the tip.
        if let Some(tip) = now.last().and_then(|&at| id_at(at)) {
            record["parentId"] = tip.into();
        }
        record["timestamp"] = clock::to_iso(now_ms).into();
        record["summary"] = summary.as_str().into();
        record["firstKeptEntryId"] = first_kept_entry_id.as_str().into();
        record["tokensBefore"] = tokens_before.into();
        record["details"] = history.details();
        record["fromHook"] = false.into();
        let mut records = Records::default();
        records.push(record.to_string().as_bytes())?;

        let row = &mut session.row;
        forget_context(row, now_ms);
        row.set("totalTokens", tokens_after);
        row.set("totalTokensFresh", true);
        row.set("compactionCount", row.number("compactionCount").unwrap_or(0).saturating_add(1));
        let summary = summary.clone();
        Ok((
            Rewrite { appends: true, ..Rewrite::replacing(session, transcript.clone(), records) },
            Compaction::Summarised { summary, first_kept_entry_id, tokens_before, tokens_after },
        ))
    }
}

/// Eight hex digits, as OpenClaw's are.
fn new_entry_id(outline: &Outline) -> String {
    use std::hash::{BuildHasher, RandomState};
    loop {
        let id = format!("{:08x}", RandomState::new().hash_one(()) as u32);
        if outline.lines.iter().all(|line| line.id.as_deref() != Some(&id)) {
            return id;
        }
    }
}
