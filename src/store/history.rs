//! Keeps the tables recoverable from the segments alone, in little space: a base, and the commits
//! since, which are folded when their segment is reclaimed.

use std::collections::HashSet;

use super::block::{Block, Packer, Stream};
use super::changes::{self, Change, Changes, Heading, RecordWriter};
use super::events::EventKey;
use super::schema::{
    BASE, BLOCKS, Base, BlockKey, BlockRecord, CHECKPOINT, EVENTS, FORMAT, FORMAT_VERSION,
    FORMER_EVENTS, LogId, Position, REVISION, SegmentId, SegmentKind, TableId,
};
use super::segment::{self, Segment};
use super::shelf::Shelf;
use super::table::{self, ALL, Order, View, prefixed};
use super::{Transaction, log_reader, logs};
use crate::Result;

/// How many bytes of changes are held in memory and folded into one record.
const FOLD_BYTES: usize = 4 << 20;
/// A block's position has the number of its record's last commit, and then this many bits for its part.
const PART_BITS: u32 = 20;

pub(super) type Placed = (BlockKey, BlockRecord);

/// Writes one record to a shelf.
struct Writing<'s> {
    shelf: &'s mut Shelf,
    stream: Stream,
    record: RecordWriter,
    packer: Packer,
    placed: Vec<Placed>,
}

impl<'s> Writing<'s> {
    fn new(shelf: &'s mut Shelf, stream: Stream, first: u64, last: u64) -> Self {
        let (record, packer) = (RecordWriter::new(first, last), Packer::quick());
        Self { shelf, stream, record, packer, placed: Vec::new() }
    }

    fn add(&mut self, change: Change<'_>) -> Result<()> {
        self.record.add(change).map_or(Ok(()), |part| self.write(part))
    }

    fn write(&mut self, (heading, part): (Heading, Vec<u8>)) -> Result<()> {
        let position = heading.last << PART_BITS | u64::from(heading.part);
        let at = BlockKey { log: LogId::NONE, stream: self.stream, position };
        let block = Block::unowned(at, self.packer.compressed(part, 0));
        self.placed.push((at, self.shelf.append(SegmentKind::History, &block)?));
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Placed>> {
        let last = std::mem::replace(&mut self.record, RecordWriter::new(0, 0)).finish(0, None);
        self.write(last).map(|()| self.placed)
    }
}

/// Writes what the commits in a segment of the log come to, leaving out those that the base has.
pub(super) fn fold(
    view: &impl View,
    id: SegmentId,
    file: &Segment,
    len_bytes: u64,
    shelf: &mut Shelf,
) -> Result<Vec<Placed>> {
    let base = BASE.0.require(view, BASE.1)?.commit;
    let (mut placed, mut folded, mut commits) = (Vec::new(), Changes::default(), None);
    let mut write = |folded: Changes, (first, last)| -> Result<()> {
        let mut writing = Writing::new(shelf, Stream::Folded, first, last);
        folded.iter().try_for_each(|change| writing.add(change))?;
        writing.finish().map(|blocks| placed.extend(blocks))
    };
    for found in file.walk(id, segment::HEADER_BYTES..len_bytes) {
        let (record, block) = found?;
        if block.at.stream != Stream::Commit || block.at.position <= base {
            continue;
        }
        let flawed = |flaw| file.flawed(record.offset_bytes, flaw);
        let part = block.payload.into_plain().map_err(flawed)?;
        let (heading, changes) = changes::read_part(&part).map_err(flawed)?;
        for change in changes {
            let change = change.map_err(flawed)?;
            if !change.0.is_derived() {
                folded.set(change);
            }
        }
        let range =
            commits.insert((commits.map_or(heading.first, |(first, _)| first), heading.last));
        if heading.is_last_part && folded.bytes >= FOLD_BYTES {
            write(std::mem::take(&mut folded), *range)?;
            commits = None;
        }
    }
    commits.map_or(Ok(()), |range| write(folded, range)).map(|()| placed)
}

/// A base that has been written, and what it makes needless.
pub(super) struct NewBase {
    commit: u64,
    blocks: Vec<Placed>,
    replaced: Vec<Placed>,
}

/// Copies the tables, which `view` shows as they stood after `commit`.
pub(super) fn write_base(view: &impl View, commit: u64, shelf: &mut Shelf) -> Result<NewBase> {
    let mut writing = Writing::new(shelf, Stream::Base, 0, commit);
    for id in TableId::ALL.into_iter().filter(|id| !id.is_derived()) {
        for entry in table::scan_raw(view, id, ALL, Order::Ascending) {
            let (key, value) = entry?;
            table::unseal(view, id, &key, &value)?;
            writing.add((id, &key, Some(&value)))?;
        }
    }
    let of_stream = |stream| {
        log_reader::blocks(view, prefixed(BlockKey::prefix(LogId::NONE, stream)), Order::Ascending)
    };
    let replaced =
        of_stream(Stream::Folded).chain(of_stream(Stream::Base)).collect::<Result<_>>()?;
    Ok(NewBase { commit, blocks: writing.finish()?, replaced })
}

impl Transaction<'_> {
    /// The shelf that has it must have been adopted.
    pub(super) fn take_base(
        &mut self,
        NewBase { commit, blocks, replaced }: NewBase,
    ) -> Result<()> {
        replaced.iter().try_for_each(|(key, block)| self.forget_block(*key, block))?;
        blocks.iter().try_for_each(|(key, block)| BLOCKS.put(self, &key.to_bytes(), block))?;
        let stored_bytes = blocks.iter().map(|(_, block)| u64::from(block.stored_bytes)).sum();
        BASE.0.put(self, BASE.1, &Base { commit, stored_bytes })
    }

    /// Gives a database that is new, repaired or of format 1 a base and an empty log. This
    /// transaction goes straight to the database, whose commit makes all of it count.
    pub(super) fn start_log(&mut self) -> Result<()> {
        self.clear_leftovers()?;
        let events: Vec<_> =
            FORMER_EVENTS.scan(self, ALL, Order::Ascending).collect::<Result<_>>()?;
        for (key, event) in events {
            FORMER_EVENTS.remove(self, &key)?;
            EVENTS.put(self, &EventKey::of_format_1(&key).0, &event)?;
        }
        for log in logs::all(self).collect::<Result<Vec<_>>>()? {
            self.note_unread(&log, 0)?;
        }
        REVISION.0.remove(self, REVISION.1)?;
        FORMAT.0.put(self, FORMAT.1, &FORMAT_VERSION)?;

        let commit = BASE.0.get(self, BASE.1)?.unwrap_or_default().commit;
        let mut shelf = Shelf::new(self, HashSet::new())?;
        let segment = shelf.start(SegmentKind::Log)?;
        self.adopt(shelf.finish()?)?;
        let mut shelf = Shelf::new(self, HashSet::new())?;
        let base = write_base(self, commit, &mut shelf)?;
        self.adopt(shelf.finish()?)?;
        self.take_base(base)?;
        let chain = uuid::Uuid::new_v4().as_u64_pair().1;
        let start = Position { segment, offset_bytes: segment::HEADER_BYTES, commit, chain };
        CHECKPOINT.0.put(self, CHECKPOINT.1, &start)
    }
}
