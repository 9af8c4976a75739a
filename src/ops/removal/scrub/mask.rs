//! Replaces texts wherever a record says them, however it escapes them.

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;

use crate::ops::edit::blocks::{edit_blocks, is_thinking, text_block};
use crate::session::json::layout;
use crate::session::{Chunk, Entry, Json, LogKind, Row, SCRUBBED, lines};
use crate::{Error, Input, Result};

/// A shorter text turns up by chance, as in the base64 of an image.
const MIN_CHARS: usize = 6;
/// These hold a record or a row together, at its top or in its `message`.
const STRUCTURE: [&str; 10] = [
    "type",
    "id",
    "parentId",
    "timestamp",
    "role",
    "toolCallId",
    "stopReason",
    "sessionId",
    "sessionFile",
    "previousSessionId",
];

pub(super) struct Mask {
    /// Each text as it is, and as it stands in JSON and in JSON within that.
    pub spellings: AhoCorasick,
}

impl Mask {
    pub fn of(texts: &BTreeSet<String>) -> Result<Self> {
        if texts.iter().any(|text| text.chars().count() < MIN_CHARS || SCRUBBED.contains(&**text)) {
            let why = format!(
                "a text to scrub needs at least {MIN_CHARS} characters, and cannot be part of {SCRUBBED}"
            );
            return Err(Error::invalid(Input::Argument, why));
        }
        let escaped = |text: &String| {
            let quoted = serde_json::Value::from(text.as_str()).to_string();
            Some(quoted[1..quoted.len() - 1].to_owned())
        };
        let all = texts
            .iter()
            .flat_map(|text| std::iter::successors(Some(text.clone()), escaped).take(3));
        let spellings = AhoCorasick::new(BTreeSet::from_iter(all));
        Ok(Self {
            spellings: spellings
                .map_err(|cause| Error::invalid(Input::Argument, cause.to_string()))?,
        })
    }

    /// `None` if `bytes` have none of the texts. Texts that overlap go as one.
    fn bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut found =
            Vec::from_iter(self.spellings.find_overlapping_iter(bytes).map(|at| at.range()));
        found.sort_by_key(|range| range.start);
        let (mut masked, mut done) = (Vec::new(), 0);
        for range in found {
            if range.start >= done {
                masked.extend([&bytes[done..range.start], SCRUBBED.as_bytes()].concat());
            }
            done = done.max(range.end);
        }
        (done > 0).then(|| [&masked, &bytes[done..]].concat())
    }

    /// For bytes that need not be whole records. Those that are can spell a text with escapes.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.spellings.is_match(bytes)
            || lines(bytes).filter_map(Json::parse).any(|record| self.json(record.raw()).is_some())
    }

    /// Changes only strings, so that the result is JSON too.
    pub fn json(&self, json: &[u8]) -> Option<Vec<u8>> {
        let has = |escape: &[u8]| memchr::memmem::find(json, escape).is_some();
        if !self.spellings.is_match(json) && !has(b"\\u") && !has(b"\\/") {
            return None;
        }
        let (mut masked, mut has_changed, mut depth) = (Vec::new(), false, 0_usize);
        let (mut tokens, mut name) = (layout::tokens(json).peekable(), Json::scanned(b"null"));
        while let Some(token) = tokens.next() {
            let is_name = tokens.peek() == Some(&&b":"[..]);
            match token[0] {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ if is_name => name = Json::scanned(token),
                _ => {}
            }
            let is_structure =
                || depth <= 2 && (is_name || STRUCTURE.iter().any(|kept| name.is_str(kept)));
            let text = Json::scanned(token).as_str().and_then(|text| self.bytes(text.as_bytes()));
            match text.filter(|_| !is_structure()) {
                Some(text) => {
                    has_changed = true;
                    masked.extend(
                        serde_json::Value::from(String::from_utf8_lossy(&text)).to_string().bytes(),
                    );
                }
                None => masked.extend_from_slice(token),
            }
        }
        has_changed.then_some(masked)
    }

    pub fn row(&self, row: &Row) -> Option<Row> {
        Row::parse(&self.json(row.as_bytes())?).ok()
    }

    /// Without a line feed. Reasoning that has a text is masked whole, since its signature would be refused.
    pub fn record(&self, record: &[u8]) -> Option<Vec<u8>> {
        let masked = self.json(record)?;
        let message = Entry::of(Json::scanned(record.trim_ascii())).message();
        let blocks = message
            .and_then(|message| message.json().get("content"))
            .into_iter()
            .flat_map(Json::items);
        let goes = Vec::from_iter(
            blocks.map(|block| is_thinking(block) && self.json(block.raw()).is_some()),
        );
        let without_reasoning = || {
            let mut record = Row::parse(&masked).ok()?;
            let stays = |place: usize, block: Json<'_>| {
                Ok(Some(if goes.get(place) == Some(&true) {
                    text_block(SCRUBBED)
                } else {
                    block.raw().to_vec()
                }))
            };
            edit_blocks(&mut record, stays).ok().map(|()| record.as_bytes().to_vec())
        };
        goes.contains(&true).then(without_reasoning).flatten().or(Some(masked))
    }

    /// Masks a chunk of a log of this `kind`. Returns how many of its records or stretches changed.
    pub fn chunk(&self, kind: LogKind, chunk: &mut Chunk) -> u64 {
        match chunk {
            Chunk::Data(data) if kind.has_records() => {
                let (mut masked, mut count) = (Vec::with_capacity(data.len()), 0);
                for line in lines(data) {
                    match self.record(line) {
                        Some(record) => {
                            masked.extend(record.into_iter().chain([b'\n']));
                            count += 1;
                        }
                        None => masked.extend_from_slice(line),
                    }
                }
                *data = masked;
                count
            }
            Chunk::Data(bytes) | Chunk::Quarantine { bytes, .. } => {
                self.bytes(bytes).map(|masked| *bytes = masked).map_or(0, |()| 1)
            }
        }
    }
}
