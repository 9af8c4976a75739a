//! What damage has destroyed for good. It is recorded so that later commands can still report it.

use std::ops::Range;

use serde::Serialize;

use super::logs::StoredLog;
use crate::Result;
use crate::session::LogName;
use crate::store::Notes;
use crate::store::blocks::block::Stream;
use crate::store::blocks::log_reader;
use crate::store::tables::schema::{BLOCKS, BlockKey};
use crate::store::tables::table::{Order, View, prefixed};

/// How many acknowledged commits a writer found missing from the journal. A repair removes it.
pub const LOST_COMMITS: Notes<u64> = Notes::named("lost_commits");
/// Present if a repair has lost an attachment that cannot be made again.
pub const LOST_KEPT: Notes<()> = Notes::named("lost_kept");
/// Present if a repair has left holes. Without it, a read need not look for any.
pub const HAS_HOLES: Notes<()> = Notes::named("holes");

/// What a repair could not recover of one log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Holes {
    /// The key of its session, unless it is an orphan.
    pub session: Option<String>,
    /// The log.
    pub file: LogName,
    /// Whole records that are missing.
    pub records: u64,
    /// Images and other long strings that are missing from records which are there.
    pub strings: u64,
    /// The lines that the missing records had.
    #[serde(skip)]
    pub(crate) lines: Vec<Range<u64>>,
}

impl std::fmt::Display for Holes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.session {
            Some(key) => write!(f, "{key} ({})", self.file)?,
            None => write!(f, "{}", self.file)?,
        }
        match (self.records, self.strings) {
            (records, 0) => write!(f, " has lost {records} record(s)")?,
            (0, strings) => write!(f, " has lost {strings} image(s) or long text(s)")?,
            (records, strings) => {
                write!(f, " has lost {records} record(s) and {strings} image(s) or long text(s)")?
            }
        }
        f.write_str(" to damage")
    }
}

/// `None` if the log is whole.
pub fn holes_of(view: &impl View, log: &StoredLog) -> Result<Option<Holes>> {
    let (mut lines, mut strings) = (Vec::new(), 0);
    let range = prefixed(BlockKey::prefix(log.id, Stream::Data));
    for entry in log_reader::blocks(view, range, Order::Ascending) {
        let (at, block) = entry?;
        if block.is_hole() {
            lines.push(at.position..at.position + u64::from(block.lines));
        }
        for id in &block.pieces {
            strings += u64::from(BLOCKS.require(view, &id.key().to_bytes())?.is_hole());
        }
    }
    let (session, file) = (log.record.key.clone(), log.record.name.clone());
    let records = lines.iter().map(|lost| lost.end - lost.start).sum();
    Ok((records + strings > 0).then_some(Holes { session, file, records, strings, lines }))
}
