//! Compaction by a model. The store is free while the model works.

use serde_json::json;

use super::history::History;
use super::outline::{Outline, estimate_text};
use super::{Compaction, NO_TRANSCRIPT, Summariser, existing, forget_token_counts};
use crate::session::{Detail, Json, Sessions, clock};
use crate::store::{Store, StoredLog, Transaction};
use crate::{Error, Result};

/// Appends to the transcript of `key` a summary of all but its recent tail.
///
/// Messages that arrive meanwhile become part of the tail. If the session is reset, rewound or
/// compacted meanwhile, or the model fails, nothing is changed. The change is durable on return.
pub fn summarise(store: &Store, key: &str, summariser: &Summariser) -> Result<Compaction> {
    let snapshot = store.snapshot()?;
    let transcript = existing(snapshot.session(key, Detail::Brief)?, key)?.transcript;
    let log = transcript.map(|name| snapshot.log_named(&name)).transpose()?;
    let Some(log) = log.flatten() else { return Ok(NO_TRANSCRIPT) };
    let outline = Outline::read(&snapshot, &log.record.name)?;
    let context = outline.tree.context();
    if context.iter().all(|&at| outline.lines[at].id.is_none()) && !context.is_empty() {
        let reason = format!("the entries of {key} have no ids, which a summary has to name");
        return Err(Error::refused(reason, "use --max-lines"));
    }
    let Some(tail_start) = outline.start_of_tail(&context, summariser.tail_tokens) else {
        return Ok(Compaction::Needless("nothing is older than the recent tail"));
    };
    let earlier = outline.latest_compaction(&context);
    let history = History::read(&snapshot, &log.record.name, &context[..tail_start], earlier)?;
    drop(snapshot);

    let (summary, details) = (summariser.summarise(&history.text)?, history.details());
    let draft = Draft { key: key.to_owned(), log, outline, context, tail_start, summary, details };
    store.write(move |txn| draft.commit(txn, clock::now_ms()))
}

/// A summary, and the transcript as it was when that was asked for.
struct Draft {
    key: String,
    log: StoredLog,
    outline: Outline,
    context: Vec<usize>,
    tail_start: usize,
    summary: String,
    details: serde_json::Value,
}

impl Draft {
    fn commit(self, txn: &mut Transaction<'_>, now_ms: i64) -> Result<Compaction> {
        let Self { key, log, mut outline, context, tail_start, summary, details } = self;
        let overtaken = || {
            let reason = format!("{key} was reset, rewound or compacted while the model worked");
            Error::refused(reason, "nothing was changed; try again")
        };
        let mut session = existing(txn.session(&key, Detail::Brief)?, &key)?;
        let current = session.transcript.as_ref().map(|name| txn.log_named(name)).transpose()?;
        let current =
            current.flatten().filter(|current| current.id == log.id).ok_or_else(overtaken)?;
        let arrived = current.record.lines.saturating_sub(log.record.lines) as usize;
        for record in txn.last_records(&current.record.name, arrived)? {
            outline.push(Json::scanned(&record));
        }
        let now = outline.tree.context();
        if !now.starts_with(&context[..=tail_start])
            || outline.latest_compaction(&now) != outline.latest_compaction(&context)
        {
            return Err(overtaken());
        }

        let id_at = |at: usize| outline.lines[at].id.as_deref();
        let first_kept_entry_id = id_at(now[tail_start]).unwrap_or_default().to_owned();
        let tokens_before = outline.context_tokens(&now);
        let tokens_after = estimate_text(&summary) + outline.tokens_of(&now[tail_start..]);
        let mut record = json!({"type": "compaction", "id": new_entry_id(&outline)});
        // Null would start a new branch; without the member, a reader takes the tip.
        if let Some(tip) = now.last().and_then(|&at| id_at(at)) {
            record["parentId"] = tip.into();
        }
        record["timestamp"] = clock::to_iso(now_ms).into();
        record["summary"] = summary.as_str().into();
        record["firstKeptEntryId"] = first_kept_entry_id.as_str().into();
        record["tokensBefore"] = tokens_before.into();
        (record["details"], record["fromHook"]) = (details, false.into());
        txn.append(&current.record.name, format!("{record}\n").as_bytes(), now_ms)?;

        let row = &mut session.row;
        forget_token_counts(row, now_ms);
        row.set("totalTokens", tokens_after);
        row.set("totalTokensFresh", true);
        row.set("compactionCount", row.number("compactionCount").unwrap_or(0).saturating_add(1));
        txn.put_session(&session)?;
        Ok(Compaction::Summarised { summary, first_kept_entry_id, tokens_before, tokens_after })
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
