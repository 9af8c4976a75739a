//! `--max-lines`: a new generation that holds the header and the last lines.

use std::collections::HashMap;
use std::num::NonZeroU64;

use super::outline::{Calls, Kind, Outline};
use super::{Compaction, NO_TRANSCRIPT, existing, forget_token_counts};
use crate::session::{Detail, Entry, Header, Json, LogName, Row, Sessions};
use crate::store::{Store, Transaction};
use crate::{Error, Result};

/// Cuts the transcript of `key` down to `max_lines` records, its header included, less any tool
/// result whose call is cut off. The cost follows `max_lines`, and the change is durable on return.
pub fn trim(store: &Store, key: &str, max_lines: NonZeroU64, now_ms: i64) -> Result<Compaction> {
    let key = key.to_owned();
    store.write(move |txn| trim_in(txn, &key, max_lines.get(), now_ms))
}

fn trim_in(
    txn: &mut Transaction<'_>,
    key: &str,
    max_lines: u64,
    now_ms: i64,
) -> Result<Compaction> {
    let mut session = existing(txn.session(key, Detail::Brief)?, key)?;
    let log = session.transcript.as_ref().map(|name| txn.log_named(name)).transpose()?;
    let Some(log) = log.flatten().map(|log| log.record) else { return Ok(NO_TRANSCRIPT) };
    if log.lines <= max_lines {
        return Ok(Compaction::WithinLimit(log.lines));
    }
    let header =
        txn.first_record(&log.name)?.filter(|line| Header::of(Json::scanned(line)).is_some());
    let mut text = header.ok_or_else(|| {
        Error::refused(
            format!("the transcript of {key} has no header"),
            "run `clawstore sessions repair` on it first",
        )
    })?;
    text.push(b'\n');
    let (mut tail, mut kept) = (Tail::default(), 1);
    for record in txn.last_records(&log.name, (max_lines - 1).try_into().unwrap_or(usize::MAX))? {
        if let Some(line) = tail.relink(record)? {
            text.extend(line.into_iter().chain(*b"\n"));
            kept += 1;
        }
    }

    let session_id = log.session_id.as_deref().unwrap_or(log.name.session_id_hint());
    let archived = txn.supersede_log(&log.name, key, session_id, now_ms)?;
    txn.append(&log.name, &text, now_ms)?;
    forget_token_counts(&mut session.row, now_ms);
    txn.put_session(&session)?;
    Ok(Compaction::Trimmed { kept, archived })
}

/// Mends the links of the kept records, so that none names an entry that is gone.
#[derive(Default)]
struct Tail {
    calls: Calls,
    position: usize,
    /// For each id in the tail, the kept entry that stands for it: itself, or else its parent.
    stand_ins: HashMap<String, Option<String>>,
    /// For each kept entry, the first kept entry of its branch.
    roots: HashMap<String, String>,
}

impl Tail {
    /// The record as it is to be written, or `None` for a result that has lost its call.
    fn relink(&mut self, record: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let entry = Entry::of(Json::scanned(&record));
        let named = |member: &str| entry.record().text(member).map(String::from);
        let stand_in = |id: &str| self.stand_ins.get(id).cloned().flatten();
        let (id, parent) = (named("id"), named("parentId").as_deref().and_then(stand_in));
        self.position += 1;
        if self.calls.classify(self.position, &entry) == (Kind::Result { call_at: None }) {
            self.stand_ins.extend(id.map(|id| (id, parent)));
            return Ok(None);
        }

        let root =
            parent.as_ref().and_then(|parent| self.roots.get(parent)).or(id.as_ref()).cloned();
        let mut changes = Vec::new();
        for member in ["parentId", "targetId", "appendParentId", "firstKeptEntryId"] {
            let Some(old) = named(member).filter(|old| Some(old) != id.as_ref()) else { continue };
            let new = stand_in(&old).or(root.clone().filter(|_| member == "firstKeptEntryId"));
            changes.extend((new.as_ref() != Some(&old)).then_some((member, new)));
        }
        if let Some((id, root)) = id.zip(root) {
            self.stand_ins.insert(id.clone(), Some(id.clone()));
            self.roots.insert(id, root);
        }
        if changes.is_empty() {
            return Ok(Some(record));
        }
        let mut edited = Row::parse(&record)?;
        changes.into_iter().for_each(|(member, new)| edited.set(member, new));
        Ok(Some(edited.as_bytes().to_vec()))
    }
}

/// For OpenClaw, which cuts wherever it is told to: the most lines, up to `max_lines`, that part
/// no result from its call. `None` if the transcript is that short already.
pub(crate) fn lines_without_orphans(
    sessions: &dyn Sessions,
    transcript: &LogName,
    max_lines: NonZeroU64,
) -> Result<Option<u64>> {
    let outline = Outline::read(sessions, transcript)?;
    let all = Vec::from_iter(0..outline.lines.len());
    let with_header = outline.clean_cuts(&all).map(|start| (all.len() - start) as u64 + 1);
    let most = with_header.take_while(|&lines| lines <= max_lines.get()).last();
    Ok((all.len() as u64 > max_lines.get()).then(|| most.unwrap_or(1)))
}
