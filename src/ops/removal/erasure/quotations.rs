//! Finds where the agent has looked a purged chat up from another, so that a tool's result quotes it.

use std::collections::{BTreeSet, HashSet};

use crate::Result;
use crate::derived::Need;
use crate::ops::read::agent_tool;
use crate::policy::mask::Texts;
use crate::session::{Entry, Log, Role};

/// What a tool's result calls the purged chats.
#[derive(Clone, Default)]
pub(super) struct Names {
    /// Their keys and session ids, which OpenClaw's own tools give.
    plain: BTreeSet<String>,
    /// How our own tool starts a reference to one of their logs.
    references: BTreeSet<String>,
}

impl Names {
    pub fn add_key(&mut self, key: &str) {
        self.plain.insert(key.to_owned());
    }

    pub fn add_log(&mut self, log: &Log) {
        if log.kind().is_conversation() {
            self.plain.insert(log.generation_id().to_owned());
            self.references.insert(agent_tool::start_of_reference(&log.name));
        }
    }

    /// What the word index can tell of a passage that has one of them.
    pub fn need(&self) -> Need {
        Need::Any(self.plain.union(&self.references).map(|name| Need::of_text(name)).collect())
    }

    pub fn finder(&self) -> Result<Finder> {
        Ok(Finder {
            plain: Texts::literal(&self.plain)?,
            references: Texts::literal(&self.references)?,
        })
    }
}

pub(super) struct Finder {
    plain: Texts,
    references: Texts,
}

/// A tool's result that names a purged chat.
pub(super) struct Mention<'l> {
    pub log: &'l Log,
    /// Its number in the log, counted from 1.
    pub record: usize,
    identity: u64,
    /// Its bytes, unless it is from our own tool. That names a log only to quote it, whereas another
    /// tool may only have listed the sessions.
    in_doubt: Option<Vec<u8>>,
}

impl Finder {
    pub fn mention_in<'l>(
        &self,
        log: &'l Log,
        record: usize,
        entry: Entry<'_>,
    ) -> Option<Mention<'l>> {
        let bytes = (entry.role() == Some(Role::Tool)).then(|| entry.record().raw())?;
        let is_ours = !self.references.find(bytes).is_empty();
        (is_ours || !self.plain.find(bytes).is_empty()).then(|| Mention {
            log,
            record,
            identity: entry.identity(),
            in_doubt: (!is_ours).then(|| bytes.to_vec()),
        })
    }
}

/// The mentions that repeat something from the chats, going by `samples` of what was said there. One
/// that several generations have is given once, in the latest.
pub(super) fn among<'l>(
    mut mentions: Vec<Mention<'l>>,
    samples: &BTreeSet<Vec<u8>>,
) -> Result<Vec<Mention<'l>>> {
    if mentions.iter().any(|mention| mention.in_doubt.is_some()) {
        let said = Texts::new(samples)?;
        mentions.retain(|it| it.in_doubt.as_ref().is_none_or(|bytes| !said.find(bytes).is_empty()));
    }
    mentions.sort_by_key(|it| (it.log.trashed, std::cmp::Reverse(it.log.modified_at_ms)));
    let mut seen = HashSet::new();
    mentions.retain(|mention| seen.insert(mention.identity));
    Ok(mentions)
}
