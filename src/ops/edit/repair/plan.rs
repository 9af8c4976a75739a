//! Finds the faults that make a provider refuse a transcript, and rewrites its records to mend
//! them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::refused::Refused;
use super::{Mend, Mending};
use crate::Result;
use crate::policy::Complaint;
use crate::policy::tool_calls::NO_RESULT;
use crate::session::{
    Checked, Digest, Entry, Facts, Failures, Fault, Header, Health, Json, LOST_RECORD, LogName,
    Row, Sessions, Tree, clock, hash_of,
};

pub(super) struct Plan {
    /// In the order of their records.
    pub mends: Vec<Mending>,
    pub last_error: Option<String>,
    pub mends_last_error: bool,
    refused: Refused,
    checked: Checked,
    /// The records that others are to be linked to.
    new_parents: HashSet<usize>,
}

impl Plan {
    pub fn make(sessions: &dyn Sessions, log: &LogName) -> Result<Self> {
        let mut tree = Tree::default();
        let mut failures = Failures::default();
        sessions.for_each_record(log, &mut |record| {
            tree.push(record);
            failures.push(&Entry::of(record));
            Ok(())
        })?;
        let last_error = failures.last_error;
        let complaint = last_error.as_deref().and_then(Complaint::in_error);
        let remedies = complaint.map_or(&[][..], Mend::for_complaint);

        let mut found = Vec::new();
        let mut refused = Refused::default();
        if let (Some(complaint), Some(error), [mend, ..]) = (complaint, &last_error, remedies) {
            refused = Refused::find(sessions, log, &tree.context(), complaint, error)?;
            found.extend(refused.records().into_iter().map(|at| (at, *mend)));
        }

        // The structure is checked after the provider's mends, since they can change the ids of
        // calls.
        let mut health = Health::default();
        let mut is_empty = true;
        sessions.for_each_record_from(log, 0, &mut |at, record| {
            let mended = refused.mended(at, record.raw())?;
            health.push(Facts::of(mended.as_ref().map_or(record, Row::json)));
            if well_formed(record.raw()).is_some() {
                found.push((at, Mend::BrokenText));
            }
            is_empty = false;
            Ok(())
        })?;
        if is_empty {
            found.push((0, Mend::MissingHeader));
        }
        let checked = health.finish();
        found.extend(checked.faults.iter().filter_map(|&(fault, at)| match fault {
            Fault::NoHeader => Some((at, Mend::MissingHeader)),
            Fault::ParentLater | Fault::ParentMissing => Some((at, Mend::BrokenParent)),
            Fault::CallWithoutResult => Some((at, Mend::CallWithoutResult)),
            Fault::ResultWithoutCall => Some((at, Mend::ResultWithoutCall)),
            Fault::SecondHeader | Fault::RepeatedId => None,
        }));
        found.sort_unstable();
        let relinked = found.iter().filter(|(_, mend)| *mend == Mend::BrokenParent);
        Ok(Self {
            new_parents: relinked.filter_map(|&(at, _)| checked.tree.parent_of(at)).collect(),
            mends_last_error: found.iter().any(|(_, mend)| remedies.contains(mend)),
            mends: found.into_iter().map(|(at, mend)| Mending { mend, record: at + 1 }).collect(),
            last_error,
            refused,
            checked,
        })
    }

    fn wants(&self, mend: Mend, at: usize) -> bool {
        self.mends.binary_search_by_key(&(at + 1, mend), |found| (found.record, found.mend)).is_ok()
    }

    /// Hands each record of the mended transcript to `write`. One that needs no mending keeps its
    /// bytes.
    pub fn apply(
        &self,
        sessions: &dyn Sessions,
        log: &LogName,
        session_id: &str,
        now_ms: i64,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let header = |version: u8, at_ms: Option<i64>| {
            let mut header = Header::new_record(session_id, at_ms.unwrap_or(now_ms));
            header["version"] = version.into();
            header
        };
        let (mut links, mut is_empty) = (Links::default(), true);
        sessions.for_each_record_from(log, 0, &mut |at, record| {
            let is_lost = record.raw() == LOST_RECORD.as_bytes();
            if is_lost && !self.wants(Mend::MissingHeader, at) {
                return Ok(());
            }
            let text = well_formed(record.raw()).map_or(Cow::Borrowed(record.raw()), Cow::Owned);
            let text =
                self.refused.mended(at, &text)?.map_or(text, |row| row.as_bytes().to_vec().into());
            let entry = Entry::of(Json::scanned(&text));
            if self.wants(Mend::MissingHeader, at) {
                // Entries have had ids since version 2.
                let version = if entry.id().is_some() || is_lost { 3 } else { 1 };
                write(header(version, entry.at_ms()).to_string().as_bytes())?;
            }
            is_empty = false;
            if is_lost {
                return Ok(());
            }
            write(self.mended(at, entry, &links)?.as_ref().map_or(&text, Row::as_bytes))?;

            let mut id = entry.id().map(Cow::into_owned);
            for result in self.missing_results(at, entry, now_ms) {
                write(result.to_string().as_bytes())?;
                id = result["id"].as_str().map(Into::into);
                links.added_after.push(at);
            }
            if self.new_parents.contains(&at) || links.added_after.last() == Some(&at) {
                links.ids.insert(at, id);
            }
            Ok(())
        })?;
        if is_empty { write(header(3, None).to_string().as_bytes()) } else { Ok(()) }
    }

    /// `None` if the entry stays as it is.
    fn mended(&self, at: usize, entry: Entry<'_>, links: &Links) -> Result<Option<Row>> {
        let (record, parent) = (entry.record(), self.checked.tree.parent_of(at));
        let is_orphan = self.wants(Mend::ResultWithoutCall, at);
        let is_unlinked = self.wants(Mend::BrokenParent, at);
        let follows_added =
            parent.is_some_and(|parent| links.added_after.binary_search(&parent).is_ok());
        let is_indexed = !links.added_after.is_empty() && entry.kind() == "compaction";
        if !(is_orphan || is_unlinked || follows_added || is_indexed) {
            return Ok(None);
        }
        let mut edited = Row::parse(record.raw())?;
        let relinked = [
            ("parentId", is_unlinked || follows_added),
            ("targetId", follows_added && entry.kind() == "leaf"),
        ];
        for (member, _) in
            relinked.iter().filter(|(member, due)| *due && record.get(member).is_some())
        {
            match parent.map(|parent| links.ids.get(&parent).and_then(Option::as_deref)) {
                // The parent has no id. Without the member, a reader takes the tip as the parent.
                Some(None) => edited.remove(member),
                id => edited.set(member, id.flatten()),
            }
        }
        if let Some(index) = edited.number("firstKeptEntryIndex") {
            let added = links.added_after.partition_point(|&after| (after as i64) < index);
            edited.set("firstKeptEntryIndex", index.saturating_add(added as i64));
        }
        if is_orphan {
            // It keeps its place and its id, as an entry that no model is sent.
            let call = entry.message().and_then(|message| message.answers());
            edited.remove("message");
            edited.set("type", "custom");
            edited.set("customType", "clawstore.repair");
            edited.set("data", json!({"removedResultOf": call}));
        }
        Ok(Some(edited))
    }

    /// A failed result for each of the entry's calls that has none, each the parent of the next.
    fn missing_results(&self, at: usize, entry: Entry<'_>, now_ms: i64) -> Vec<Value> {
        let message = entry.message().filter(|_| self.wants(Mend::CallWithoutResult, at));
        let (mut parent, at_ms) =
            (entry.id().map(Cow::into_owned), entry.at_ms().unwrap_or(now_ms));
        let calls = message.into_iter().flat_map(|message| message.calls());
        let results = calls.filter_map(|call| {
            let call_id =
                call.id().filter(|id| self.checked.unanswered.contains(&(at, hash_of(id))))?;
            let mut result = json!({"type": "message"});
            if let Some(parent) = &mut parent {
                let id = data_encoding::HEXLOWER
                    .encode(&Digest::of(format!("{at} {parent} {call_id}")).0);
                result["id"] = id.as_str().into();
                result["parentId"] = std::mem::replace(parent, id).into();
            }
            result["timestamp"] = clock::to_iso(at_ms).into();
            result["message"] = json!({
                "role": "toolResult",
                "toolCallId": call_id,
                "toolName": call.name().unwrap_or("unknown".into()),
                "content": [{"type": "text", "text": NO_RESULT}],
                "isError": true,
                "timestamp": at_ms,
            });
            Some(result)
        });
        results.collect()
    }
}

/// What later records need to know of earlier ones.
#[derive(Default)]
struct Links {
    /// The id that a child of the record at a position is to name.
    ids: HashMap<usize, Option<String>>,
    /// For each result that was added, the position of its call.
    added_after: Vec<usize>,
}

/// `json` with U+FFFD for each lone surrogate and for bytes that are no UTF-8, if it has any.
fn well_formed(json: &[u8]) -> Option<Vec<u8>> {
    let mut text = match String::from_utf8_lossy(json) {
        Cow::Borrowed(_) => Cow::Borrowed(json),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    };
    let unit_at = |text: &[u8], at: usize| crate::session::json::leading_code_unit(text.get(at..)?);
    let mut at = 0;
    while let Some(ahead) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += ahead;
        at += match (unit_at(&text, at), unit_at(&text, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                text.to_mut()[at..at + 6].copy_from_slice(br"\ufffd");
                6
            }
            _ => 2,
        };
    }
    matches!(text, Cow::Owned(_)).then(|| text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_and_bad_bytes_are_replaced() {
        assert_eq!(well_formed(br#""\ud83d\ude00 \\ud83d \u00e9""#), None);
        let mended = well_formed(br#""\ud83d\ud83d\ude00\uDE00""#).unwrap();
        assert_eq!(mended, br#""\ufffd\ud83d\ude00\ufffd""#);
        assert_eq!(well_formed(b"\"\xff\"").unwrap(), "\"\u{fffd}\"".as_bytes());
    }
}
