//! Adds blocks to the newest segment, within a transaction.

use std::collections::BTreeMap;

use super::block::Block;
use super::disk::Access;
use super::engine::Engine;
use super::schema::{BLOCKS, BlockKey, BlockRecord, SEGMENTS, SegmentId, id_key};
use super::segment::{self, Segment};
use super::table::View;
use super::transaction::Transaction;
use crate::Result;
use crate::error::IoContext;

/// The segments that a transaction has written to.
#[derive(Default)]
pub(super) struct Unsynced {
    pub segments: BTreeMap<SegmentId, Segment>,
    pub changed_dir: bool,
    /// Where the first new block of each starts.
    first_offsets: BTreeMap<SegmentId, u64>,
}

impl Unsynced {
    /// The database must never point at bytes, or at a file, that a power cut could take back.
    pub fn sync(&self, engine: &Engine) -> Result<()> {
        for segment in self.segments.values() {
            segment.file.sync().at("sync", &segment.path)?;
        }
        if self.changed_dir {
            let dir = engine.dir.join(segment::DIR_NAME);
            engine.options.disk.sync_dir(&dir).at("sync", &dir)?;
        }
        Ok(())
    }

    /// For a transaction that will not commit, so that the next does not take it for a crash. If
    /// this fails, the next one does, which is safe too.
    pub fn take_back(&self) {
        for (id, &offset_bytes) in &self.first_offsets {
            let longer = |segment: &&Segment| segment.size().is_ok_and(|size| size > offset_bytes);
            _ = self
                .segments
                .get(id)
                .filter(longer)
                .map(|segment| segment.file.resize(offset_bytes));
        }
    }
}

impl Transaction<'_> {
    /// Appends a block and points its key at it.
    pub(super) fn put_block(&mut self, block: &Block) -> Result<BlockRecord> {
        let bytes = block.encode();
        let (id, offset_bytes) = self.segment_with_room()?;
        self.unsynced.first_offsets.entry(id).or_insert(offset_bytes);
        let segment =
            self.unsynced.segments.get(&id).ok_or_else(|| segment::missing(self.engine(), id))?;
        segment.file.write_at(offset_bytes, &bytes).at("write", &segment.path)?;
        let record = BlockRecord::of(block, id, offset_bytes, bytes.len());
        SEGMENTS.put(self, &id_key(id.0), &(offset_bytes + bytes.len() as u64))?;
        BLOCKS.put(self, &block.at.to_bytes(), &record)?;
        if let Some(written) = &mut self.read_back {
            written.push((block.at, record));
        }
        Ok(record)
    }

    /// Reads the blocks of this transaction from their files again before it commits.
    pub(crate) fn read_back_before_commit(&mut self) {
        self.read_back.get_or_insert_default();
    }

    pub(super) fn check_read_back(&self) -> Result<()> {
        let check = |(key, record): &(BlockKey, BlockRecord)| {
            self.segments().require(self.engine(), record.segment)?.block(*key, record).map(drop)
        };
        self.read_back.iter().flatten().try_for_each(check)
    }

    /// The segment to append to, and its committed length.
    fn segment_with_room(&mut self) -> Result<(SegmentId, u64)> {
        let id = SegmentId(self.counters()?.segment);
        if self.unsynced.segments.is_empty() {
            self.clear_leftovers()?;
        }
        match SEGMENTS.get(self, &id_key(id.0))? {
            Some(len)
                if len < self.engine().options.segment_bytes
                    && self.open_for_append(id, len)? =>
            {
                Ok((id, len))
            }
            _ => Ok((self.start_segment()?, segment::HEADER_BYTES)),
        }
    }

    /// False if the file is missing or short. That is damage, which is left for `verify` to
    /// report while writing goes on in a new segment.
    fn open_for_append(&mut self, id: SegmentId, committed_bytes: u64) -> Result<bool> {
        if self.unsynced.segments.contains_key(&id) {
            return Ok(true);
        }
        let Some(segment) = Segment::open(self.engine(), id, Access::Write)? else {
            return Ok(false);
        };
        let is_whole = segment.size()? >= committed_bytes;
        if is_whole {
            self.unsynced.segments.insert(id, segment);
        }
        Ok(is_whole)
    }

    /// Cuts off what was appended since the lengths in this transaction were last true.
    pub(super) fn cut_undone_blocks(&mut self) -> Result<()> {
        for (id, segment) in &self.unsynced.segments {
            let len = SEGMENTS.get(self, &id_key(id.0))?.unwrap_or(0);
            segment.file.resize(len).at("cut", &segment.path)?;
        }
        Ok(())
    }

    pub(super) fn start_segment(&mut self) -> Result<SegmentId> {
        let id = SegmentId(self.next_id(|counters| &mut counters.segment)?);
        let path = segment::path(&self.engine().dir, id);
        let file = self.engine().options.disk.open(&path, Access::Create).at("create", &path)?;
        // A file of this name can only be left from a transaction that never committed.
        file.resize(0).and_then(|()| file.write_at(0, &segment::header())).at("write", &path)?;
        self.unsynced.segments.insert(id, Segment { file, path });
        self.unsynced.changed_dir = true;
        SEGMENTS.put(self, &id_key(id.0), &segment::HEADER_BYTES)?;
        Ok(id)
    }
}
