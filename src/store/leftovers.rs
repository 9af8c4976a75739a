//! Bytes in the segments that follow the last commit, as when a writer died.
//!
//! In a store without a log, a database that was replaced by an older copy looks the same, and then
//! they are the only copy of acknowledged lines.

use std::ops::Range;

use super::block::Stream;
use super::disk::Access;
use super::engine::Engine;
use super::head::Head;
use super::schema::{BLOCKS, COUNTERS, Position, SEGMENTS, SegmentId, id_key};
use super::segment::{self, Segment};
use super::table::View;
use super::{Transaction, aside};
use crate::Result;
use crate::error::{IoContext, if_sound};

pub(super) struct Leftover {
    id: SegmentId,
    /// From 0 if the database does not know the file.
    bytes: Range<u64>,
    /// The size of the sound blocks among them.
    pub block_bytes: u64,
    /// Whether one of them proves that the database is out of date.
    pub was_committed: bool,
}

/// Like [`find`], with a database that is out of date as damage.
pub(super) fn uncommitted(view: &impl View) -> Result<Vec<Leftover>> {
    let found = find(view)?;
    match found.iter().any(|leftover| leftover.was_committed) {
        true => Err(view.damaged("it is older than the segments")),
        false => Ok(found),
    }
}

/// For a store whose log has not been started. No writer may be at work.
pub(super) fn find(view: &impl View) -> Result<Vec<Leftover>> {
    let (engine, mut found) = (view.engine(), Vec::new());
    let newest = SegmentId(COUNTERS.0.require(view, COUNTERS.1)?.segment);
    let on_disk = segment::on_disk(engine.options.disk.as_ref(), &engine.dir)?;
    let is_gone = |id: &SegmentId| on_disk.binary_search(id).is_err();
    for &id in on_disk.iter().filter(|&&id| id >= newest) {
        let Some(segment) = Segment::open(engine, id, Access::Read)? else { continue };
        let bytes =
            SEGMENTS.get(view, &id_key(id.0))?.unwrap_or_default().len_bytes..segment.size()?;
        if bytes.start > 0 && bytes.is_empty() {
            continue;
        }
        let (mut block_bytes, mut was_committed) = (0, false);
        for walked in segment.walk(id, bytes.start.max(segment::HEADER_BYTES)..bytes.end) {
            let Some((record, block)) = if_sound(walked)? else { continue };
            if block.at.stream == Stream::Base {
                // From a start of the log that was cut short.
                continue;
            }
            // A reclaim or a purge deletes a segment only after it has committed.
            was_committed |= match BLOCKS.get(view, &block.at.to_bytes())? {
                Some(known) => !known.is_hole() && is_gone(&known.segment),
                None => {
                    block.at.stream == Stream::Tombstone
                        && segment::lengths(view)?.keys().any(is_gone)
                }
            };
            block_bytes += u64::from(record.stored_bytes);
        }
        found.push(Leftover { id, bytes, block_bytes, was_committed });
    }
    Ok(found)
}

impl Transaction<'_> {
    /// Takes them out of the segments, where their ids and line numbers, which are about to be
    /// given out again, would mislead a recovery. Whole blocks are kept aside.
    pub(super) fn clear_leftovers(&mut self) -> Result<()> {
        let leftovers = uncommitted(self)?;
        if leftovers.iter().any(|leftover| leftover.block_bytes > 0) {
            // One stale page can make committed blocks look like these.
            self.engine().check_pages_locked()?;
        }
        for Leftover { id, bytes, block_bytes, .. } in leftovers {
            let engine = self.engine();
            let path = segment::path(&engine.dir, id);
            if block_bytes > 0 {
                keep_if_there_is_room(engine, &path, bytes.clone())?;
            }
            if bytes.start == 0 {
                engine.options.disk.remove(&path).at("remove", &path)?;
            } else if let Some(segment) = Segment::open(engine, id, Access::Write)? {
                segment
                    .file
                    .resize(bytes.start)
                    .and_then(|()| segment.file.sync())
                    .at("cut", &path)?;
            }
        }
        Ok(())
    }
}

/// On a full disk they are what did not fit, and a cleanup has to get past them.
fn keep_if_there_is_room(engine: &Engine, path: &std::path::Path, bytes: Range<u64>) -> Result<()> {
    match aside::keep(engine, path, bytes) {
        Err(full) if full.is_disk_full() => Ok(()),
        kept => kept.map(drop),
    }
}

/// The size of the sound blocks after the end of the log.
pub(super) fn torn_bytes(head: &Segment, end: Position) -> Result<u64> {
    let blocks = head.walk(end.segment, end.offset_bytes..head.size()?);
    blocks
        .map(|found| Ok(if_sound(found)?.map_or(0, |(record, _)| u64::from(record.stored_bytes))))
        .sum()
}

/// Cuts the log after its last whole commit. What follows is kept aside if it has whole blocks,
/// since rot in the last commit looks the same as a write that was cut short.
pub(super) fn clear_torn_commit(engine: &Engine, head: &mut Head) -> Result<()> {
    let file = head.segment();
    if torn_bytes(file, head.end)? > 0 {
        keep_if_there_is_room(engine, &file.path, head.end.offset_bytes..file.size()?)?;
    }
    head.cut()
}
