//! Puts `[scrubbed]` in the place of texts, and leaves every other byte as it is.

#[cfg(test)]
mod tests;
mod texts;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::json;

pub(crate) use self::texts::Texts;
use crate::session::json::layout;
use crate::session::{Chunk, Json, LogKind, Row, SCRUBBED};
use crate::{Error, Input, Result};

/// A shorter text turns up by chance, as in the base64 of an image.
const MIN_CHARS: usize = 6;

/// What a JSON value is, which decides what of it has to stay.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Record,
    Message,
    /// A message's list of blocks, or its text.
    Content,
    Block,
    Row,
    /// Says where replies go.
    Route,
    /// Holds a transcript or a session together, or routes a reply. It is never masked.
    Structure,
    /// Anything else. The names of its members are masked too.
    Free,
}

impl Part {
    #[rustfmt::skip]
    fn of_member(self, name: &str, value: Json<'_>) -> Self {
        match (self, name) {
            (Self::Record, "message") => Self::Message,
            (Self::Message, "content") => Self::Content,
            (Self::Row, "origin" | "delivery" | "deliveryContext" | "deliverTo" | "route") => Self::Route,
            (Self::Route, "label") => Self::Free,
            (Self::Route, "origin") => Self::Route,
            (Self::Route, _)
            | (Self::Record, "type" | "id" | "parentId" | "timestamp" | "ts" | "firstKeptEntryId"
                | "targetId" | "sessionId")
            | (Self::Message, "role" | "timestamp" | "toolCallId" | "stopReason" | "usage")
            | (Self::Block, "type" | "id")
            | (Self::Row, "sessionKey" | "sessionId" | "sessionFile" | "previousSessionId" | "usageFamilyKey"
                | "usageFamilySessionIds" | "parentSessionKey" | "spawnedBy" | "channel" | "groupId"
                | "lastChannel" | "lastTo" | "lastAccountId" | "lastThreadId" | "clawstoreChats")
                => Self::Structure,
            (Self::Row, _) if value.as_f64().is_some() => Self::Structure,
            _ => Self::Free,
        }
    }
}

/// What a mask has met.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally {
    /// For each text, by its place in their sorted order, how often it was masked.
    pub masked: BTreeMap<usize, u64>,
    /// The texts that were left somewhere, since a session would break without them.
    pub spared: BTreeSet<usize>,
    /// How many records, rows and other stretches changed.
    pub record_count: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        for (&text, count) in &other.masked {
            *self.masked.entry(text).or_default() += count;
        }
        self.spared.extend(&other.spared);
        self.record_count += other.record_count;
    }

    pub fn is_empty(&self) -> bool {
        self.masked.is_empty() && self.spared.is_empty()
    }
}

/// A range of some bytes, and what takes its place.
type Edit = (Range<usize>, Vec<u8>);

/// The texts to mask. The default has none, and changes nothing.
#[derive(Clone, Default)]
pub(crate) struct Mask {
    pub texts: Texts,
}

impl Mask {
    pub fn of(texts: &BTreeSet<String>) -> Result<Self> {
        if texts.iter().any(|text| text.chars().count() < MIN_CHARS || SCRUBBED.contains(&**text)) {
            let why = format!(
                "each text to scrub needs at least {MIN_CHARS} characters, and must not be a part of {SCRUBBED}; nothing was changed"
            );
            return Err(Error::invalid(Input::Argument, why));
        }
        Ok(Self { texts: Texts::new(texts)? })
    }

    /// For bytes of any kind. Like each of the methods below, `None` if nothing changes.
    pub fn bytes(&self, bytes: &[u8], tally: &mut Tally) -> Option<Vec<u8>> {
        let mut edits: Vec<Edit> = Vec::new();
        for hit in self.texts.find(bytes) {
            *tally.masked.entry(hit.text).or_default() += 1;
            match edits.last_mut().filter(|(last, _)| hit.bytes.start < last.end) {
                Some((overlapped, _)) => overlapped.end = overlapped.end.max(hit.bytes.end),
                None => edits.push((hit.bytes, SCRUBBED.into())),
            }
        }
        edited(bytes, edits)
    }

    /// For any JSON value. The result is JSON too.
    pub fn json(&self, json: &[u8], tally: &mut Tally) -> Option<Vec<u8>> {
        self.document(json, Part::Free, tally)
    }

    pub fn record(&self, record: &[u8], tally: &mut Tally) -> Option<Vec<u8>> {
        self.document(record, Part::Record, tally)
    }

    pub fn row(&self, row: &Row, tally: &mut Tally) -> Option<Row> {
        Row::parse(&self.like_a_row(row.as_bytes(), tally)?).ok()
    }

    /// For JSON that names a session and its chat as a row does, such as the answer to an event.
    pub fn like_a_row(&self, json: &[u8], tally: &mut Tally) -> Option<Vec<u8>> {
        self.document(json, Part::Row, tally)
    }

    /// For a file of any kind. Those of its lines that are records stay whole.
    pub fn lines(&self, text: &[u8], tally: &mut Tally) -> Option<Vec<u8>> {
        if self.texts.find(text).is_empty() {
            return None;
        }
        let mut masked = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let changed = self.record(line, tally);
            masked.extend_from_slice(changed.as_deref().unwrap_or(line));
        }
        (masked != text).then_some(masked)
    }

    /// Masks a chunk of a log of this `kind`.
    pub fn chunk(&self, kind: LogKind, chunk: &mut Chunk, tally: &mut Tally) {
        match chunk {
            Chunk::Data(data) if kind.has_records() => {
                if let Some(masked) = self.lines(data, tally) {
                    *data = masked;
                }
            }
            Chunk::Data(bytes) | Chunk::Quarantine { bytes, .. } => {
                if let Some(masked) = self.bytes(bytes, tally) {
                    *bytes = masked;
                    tally.record_count += 1;
                }
            }
        }
    }

    /// What turns out to be no JSON is masked as plain bytes.
    fn document(&self, json: &[u8], part: Part, tally: &mut Tally) -> Option<Vec<u8>> {
        if self.texts.find(json).is_empty() {
            return None;
        }
        let masked = match Json::parse(json) {
            Some(value) => {
                let mut walk = Walk { mask: self, document: json, edits: Vec::new(), tally };
                walk.visit(value, part);
                edited(json, walk.edits)?
            }
            None => self.bytes(json, tally)?,
        };
        tally.record_count += 1;
        Some(masked)
    }
}

/// Collects the edits of one JSON document, from its start to its end.
struct Walk<'w> {
    mask: &'w Mask,
    document: &'w [u8],
    edits: Vec<Edit>,
    tally: &'w mut Tally,
}

impl Walk<'_> {
    fn visit(&mut self, value: Json<'_>, part: Part) {
        let edit_count = self.edits.len();
        match part {
            Part::Structure => {
                // The digits of a time or a count are in it by chance.
                for string in layout::tokens(value.raw()).filter(|token| token[0] == b'"') {
                    let hits = self.mask.texts.find(&string[1..string.len() - 1]);
                    self.tally.spared.extend(hits.iter().map(|hit| hit.text));
                }
            }
            Part::Content if value.raw().starts_with(b"[") => {
                value.items().for_each(|block| self.visit(block, Part::Block));
            }
            _ if part != Part::Free && value.is_object() => {
                for (name, member) in value.members() {
                    self.visit(member, part.of_member(&name, member));
                }
            }
            _ => layout::tokens(value.raw()).for_each(|token| self.visit_token(token)),
        }
        // A provider refuses reasoning that no longer fits its signature, so all of it goes.
        let is_reasoning =
            || matches!(value.text("type").as_deref(), Some("thinking" | "redacted_thinking"));
        if part == Part::Block && self.edits.len() > edit_count && is_reasoning() {
            self.edits.truncate(edit_count);
            self.replace(value.raw(), json!({"type": "text", "text": SCRUBBED}).to_string().into());
        }
    }

    /// A number that has one of the texts becomes a string.
    fn visit_token(&mut self, token: &[u8]) {
        let string = Json::scanned(token).as_str();
        let text = string.as_deref().map_or(token, str::as_bytes);
        if let Some(masked) = self.mask.bytes(text, self.tally) {
            let quoted = serde_json::Value::from(String::from_utf8_lossy(&masked)).to_string();
            self.replace(token, quoted.into_bytes());
        }
    }

    /// `old` is a part of the document.
    fn replace(&mut self, old: &[u8], new: Vec<u8>) {
        let start = old.as_ptr().addr() - self.document.as_ptr().addr();
        self.edits.push((start..start + old.len(), new));
    }
}

fn edited(bytes: &[u8], edits: Vec<Edit>) -> Option<Vec<u8>> {
    if edits.is_empty() {
        return None;
    }
    let (mut out, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for (range, new) in edits {
        out.extend_from_slice(&bytes[done..range.start]);
        out.extend(new);
        done = range.end;
    }
    out.extend_from_slice(&bytes[done..]);
    Some(out)
}
