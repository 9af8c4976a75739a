//! Reads logs out of their blocks.

use std::ops::Bound::Included;

use super::block::Stream;
use super::logs::{self, StoredLog};
use super::schema::{BLOCKS, BlockKey, BlockRecord, LogId};
use super::segment;
use super::table::{KeyRange, Order, View, prefixed};
use crate::session::{Chunk, LogName, lines, records};
use crate::{Error, Result};

pub(super) fn blocks(
    view: &impl View,
    range: KeyRange,
    order: Order,
) -> impl Iterator<Item = Result<(BlockKey, BlockRecord)>> {
    BLOCKS.scan(view, range, order).map(|entry| {
        let (key, record) = entry?;
        Ok((
            BlockKey::from_bytes(&key).ok_or_else(|| view.damaged("a block has no place"))?,
            record,
        ))
    })
}

/// A log's data, then its quarantined bytes.
pub(super) fn chunks<V: View>(view: &V, log: StoredLog) -> impl Iterator<Item = Result<Chunk>> {
    let quarantine = quarantine(view, log.id)
        .map(|block| block.map(|(offset_bytes, bytes)| Chunk::Quarantine { offset_bytes, bytes }));
    data_from(view, &log, 0).map(|data| data.map(Chunk::Data)).chain(quarantine)
}

pub(super) fn quarantine(
    view: &impl View,
    log: LogId,
) -> impl Iterator<Item = Result<(u64, Vec<u8>)>> {
    blocks(view, prefixed(BlockKey::prefix(log, Stream::Quarantine)), Order::Ascending)
        .map(|entry| entry.and_then(|(key, record)| Ok((key.position, load(view, key, record)?.1))))
}

pub(super) fn last_records(view: &impl View, name: &LogName, count: usize) -> Result<Vec<Vec<u8>>> {
    let log = logs::require(view, name)?;
    let mut last = Vec::new();
    for data in data_from(view, &log, log.record.lines.saturating_sub(count as u64)) {
        last.extend(records(&data?).map(|record| record.raw().to_vec()));
    }
    Ok(last)
}

/// A log's data from line `line` to the end that `log` knows. Ends after the first error.
pub(super) fn data_from<'v, V: View>(
    view: &'v V,
    log: &StoredLog,
    mut line: u64,
) -> impl Iterator<Item = Result<Vec<u8>>> + use<'v, V> {
    let (id, end) = (log.id, log.record.lines);
    std::iter::from_fn(move || {
        let next = (line < end).then(|| lines_at(view, id, line, end))?;
        line = next.as_ref().map_or(end, |(next_line, _)| *next_line);
        Some(next.map(|(_, data)| data))
    })
    .filter(|data| !data.as_ref().is_ok_and(Vec::is_empty))
}

/// The lines from `line` to the end of their block or to `end`, and the number of the next.
fn lines_at(view: &impl View, log: LogId, line: u64, end: u64) -> Result<(u64, Vec<u8>)> {
    let wanted = BlockKey { log, stream: Stream::Data, position: line };
    let record = holding(view, wanted)?.ok_or_else(|| view.damaged("a log lacks a block"))?;
    let (held, mut data) = load_holding(view, wanted, record)?;
    let offset_of = |data: &[u8], line: u64| {
        lines(data).take((line - held.start) as usize).map(<[u8]>::len).sum()
    };
    if held.end > end {
        data.truncate(offset_of(&data, end));
    }
    if line > held.start {
        data.drain(..offset_of(&data, line));
    }
    Ok((held.end.min(end), data))
}

/// The block that holds the position `wanted`.
fn holding(view: &impl View, wanted: BlockKey) -> Result<Option<(BlockKey, BlockRecord)>> {
    if let Some(record) = BLOCKS.get(view, &wanted.to_bytes())? {
        return Ok(Some((wanted, record)));
    }
    let range =
        (Included(BlockKey::prefix(wanted.log, wanted.stream)), Included(wanted.to_bytes()));
    let before = blocks(view, range, Order::Descending).next().transpose()?;
    Ok(before.filter(|(key, record)| wanted.position - key.position < u64::from(record.lines)))
}

/// The positions that a block covers, and its plain bytes.
type Loaded = (std::ops::Range<u64>, Vec<u8>);

pub(super) fn load(view: &impl View, key: BlockKey, record: BlockRecord) -> Result<Loaded> {
    load_holding(view, key, (key, record))
}

fn load_holding(
    view: &impl View,
    wanted: BlockKey,
    (mut key, mut record): (BlockKey, BlockRecord),
) -> Result<Loaded> {
    let engine = view.engine();
    loop {
        let held = key.position..key.position + u64::from(record.lines);
        if record.is_hole() {
            return Ok((held, Vec::new()));
        }
        if let Some(segment) = view.segments().get(engine, record.segment)? {
            let plain = segment.block(key, &record)?.payload.into_plain();
            let plain = plain.map_err(|flaw| segment.flawed(record.offset_bytes, flaw))?;
            return Ok((held, plain));
        }
        // A reclaim has deleted the segment since the view began, so the block is elsewhere now.
        match holding(&engine.snapshot()?, wanted)? {
            Some((_, moved)) if moved.segment == record.segment => {
                return Err(segment::missing(engine, record.segment));
            }
            Some(moved) => (key, record) = moved,
            None => {
                return Err(Error::NotFound("a log was removed while it was being read".into()));
            }
        }
    }
}
