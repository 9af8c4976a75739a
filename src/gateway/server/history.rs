//! `chat.history`

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::Answer;
use super::methods::Call;
use super::recent::Recent;
use super::rows::{self, Line};
use super::service::Located;
use crate::Result;
use crate::openclaw::wire::frame::MAX_PAYLOAD_BYTES;
use crate::ops::read::{end_of_branch, for_each_at};
use crate::ops::{Scope, View};
use crate::session::{Detail, Entry, LogName, Sessions};
use crate::store::LogId;

const DEFAULT_LIMIT: usize = 200;
const MAX_LIMIT: usize = 1000;
/// A page ends early once it is this large.
const PAGE_BYTES: usize = MAX_PAYLOAD_BYTES / 2;
/// For a client that is paging back, messages are found this many times as far back as it has
/// come. Paging through all of them then reads each only a few times.
const LOOK_AHEAD: usize = 8;

/// By store and log, for as long as the log has the same id, lines and bytes.
pub(super) type Histories = Recent<(PathBuf, LogName), (LogId, u64, u64), LastMessages>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Params {
    session_key: String,
    agent_id: Option<String>,
    limit: Option<NonZeroUsize>,
    /// Counted from the newest message.
    #[serde(default)]
    offset: usize,
    max_chars: Option<NonZeroUsize>,
}

pub(super) fn history(call: &Call<'_>) -> Answer {
    let params: Params = call.parse()?;
    let limit = params.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get);
    if limit > MAX_LIMIT {
        return Err(call.invalid(format_args!("limit must be at most {MAX_LIMIT}")));
    }
    let Located { target, key, session } =
        call.service.locate(&params.session_key, params.agent_id.as_deref())?;
    let (messages, has_more) =
        target.read(Scope::Session(&key), |view| page(call, view, &key, &params, limit))?;
    let (config, next_offset) =
        (call.service.install.config(), params.offset.saturating_add(messages.len()));
    let answer = json!({
        "sessionKey": key,
        "sessionId": session.as_ref().and_then(|session| session.session_id()),
        "messages": messages,
        "hasMore": has_more,
        "nextOffset": has_more.then_some(next_offset),
        "sessionInfo": session.as_ref().map(|session| Line::new(config, target.agent_id(), session)),
        "defaults": rows::defaults(config, target.agent_id()),
    });
    Ok(answer.to_string())
}

/// The messages of one page, oldest first, and whether there are earlier ones.
fn page(
    call: &Call<'_>,
    view: &View,
    key: &str,
    params: &Params,
    limit: usize,
) -> Result<(Vec<Value>, bool)> {
    let Some(log) = view.session(key, Detail::Brief)?.and_then(|session| session.transcript) else {
        return Ok(Default::default());
    };
    // One more than the page shows whether there are more.
    let depth = params.offset.saturating_add(limit).saturating_add(1);
    let (histories, store) = (&call.service.histories, view.backing.indexed());
    let question = (view.path().to_owned(), log.clone());
    let state = store.map(|store| store.log_named(&log)).transpose()?.flatten();
    let state = state.map(|log| (log.id, log.record.lines, log.record.plain_bytes));
    let known = state.and_then(|state| histories.find(&question, &state));
    let last = match known.filter(|last| last.are_all || last.positions.len() >= depth) {
        Some(last) => last,
        None => {
            let count = if params.offset == 0 { depth } else { depth.saturating_mul(LOOK_AHEAD) };
            let last = Arc::new(LastMessages::of(&**view, &log, count)?);
            state.inspect(|&state| histories.keep(question, state, &last));
            last
        }
    };

    let end = last.positions.len().saturating_sub(params.offset);
    let (mut messages, mut bytes) = (VecDeque::new(), 0);
    for_each_at(&**view, &log, &last.positions[end.saturating_sub(limit)..end], |at, record| {
        let message = shown(&Entry::of(record), at, params.max_chars);
        let message_bytes = message.to_string().len();
        bytes += message_bytes;
        messages.push_back((message, message_bytes));
        while bytes > PAGE_BYTES && messages.len() > 1 {
            bytes -= messages.pop_front().map_or(0, |(_, bytes)| bytes);
        }
        Ok(())
    })?;
    let has_more = messages.len() < end;
    Ok((messages.into_iter().map(|(message, _)| message).collect(), has_more))
}

/// Where the last messages of the active branch are. None is from before a reset.
pub(super) struct LastMessages {
    positions: Vec<usize>,
    are_all: bool,
}

impl LastMessages {
    fn of(sessions: &dyn Sessions, log: &LogName, count: usize) -> Result<Self> {
        let branch = end_of_branch(sessions, log, Some(count), (None, None))?;
        let (mut messages, mut ids, mut start) = (Vec::new(), HashMap::new(), 0);
        for_each_at(sessions, log, &branch, |at, record| {
            let entry = Entry::of(record);
            messages.extend(entry.message().map(|_| at));
            entry.id().inspect(|id| _ = ids.entry(id.to_string()).or_insert(at));
            if entry.kind() == "reset" {
                // A first kept entry that is not among these is older than all of them.
                let first_kept = record.text("firstKeptEntryId");
                start = first_kept.map_or(at, |id| ids.get(&*id).copied().unwrap_or(0));
            }
            Ok(())
        })?;
        messages.retain(|&at| at >= start);
        Ok(Self { are_all: messages.len() < count, positions: messages })
    }
}

fn shown(entry: &Entry<'_>, position: usize, max_chars: Option<NonZeroUsize>) -> Value {
    let mut message = entry.message().map_or(json!({}), |message| message.json().to_value());
    if let Some((content, max_chars)) = message.get_mut("content").zip(max_chars) {
        shorten(content, max_chars.get());
    }
    // What is there already names the sender.
    let more = &mut message["__openclaw"];
    if !more.is_object() {
        *more = json!({});
    }
    (more["id"], more["seq"]) = (json!(entry.id()), json!(position));
    more["recordTimestampMs"] = json!(entry.at_ms());
    message
}

/// Cuts texts, and leaves out an image's data if that is too long, since a part of it is useless.
fn shorten(content: &mut Value, max_chars: usize) {
    match content {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(max_chars) {
                text.replace_range(end.., "…");
            }
        }
        Value::Array(blocks) => blocks.iter_mut().for_each(|block| shorten(block, max_chars)),
        Value::Object(block) => {
            block.retain(|name, value| {
                name != "data" || value.as_str().is_none_or(|data| data.len() <= max_chars)
            });
            let texts =
                block.iter_mut().filter(|(name, _)| matches!(name.as_str(), "text" | "thinking"));
            texts.for_each(|(_, text)| shorten(text, max_chars));
        }
        _ => {}
    }
}
