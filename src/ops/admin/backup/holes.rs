//! Puts the records that a repair could not recover back in their places, from a backup of the
//! same log. The log is then whole again, and is no longer reported as damaged.

use std::collections::{BTreeMap, HashSet};

use super::contents::marks_in;
use crate::error::if_sound;
use crate::mirror::{history_of, lines_of};
use crate::session::{Chunk, Sessions, lines};
use crate::store::{Packer, Snapshot, Store, StoredLog};
use crate::{Result, derived};

/// By the first line of a hole: as many of its lines as the backup has.
type Patches = BTreeMap<u64, Vec<u8>>;

/// Returns how many records came back.
pub(super) fn fill(backup: &Snapshot, store: &Store) -> Result<u64> {
    let (holed, mut filled) = (store.snapshot()?.holes(None)?, 0);
    for name in holed.iter().map(|holes| &holes.file).filter(|name| name.kind().has_records()) {
        let store = &store.lock_maintenance()?;
        let before = store.snapshot()?;
        let Some(ours) = before.log_named(name)? else { continue };
        let patches = if_sound(patches_for(&ours, &before, backup))?.flatten().unwrap_or_default();
        if patches.is_empty() {
            continue;
        }
        store.transact(|txn| {
            txn.bypass_journal(store)?;
            let mut packer = Packer::default();
            for (line, data) in &patches {
                txn.fill_hole(name, *line, packer.pack_lines(data, true))?;
            }
            // The word index has passed over those lines, and would not look at them again.
            derived::forget_deleted(&before, txn, &HashSet::from([ours.id]))
        })?;
        filled += patches.values().map(|data| lines(data).count() as u64).sum::<u64>();
    }
    Ok(filled)
}

/// `None` unless the backup has the same log, whole, with each surviving record on the same line.
fn patches_for(ours: &StoredLog, store: &Snapshot, backup: &Snapshot) -> Result<Option<Patches>> {
    let Some((holes, theirs)) = store.holes_in(ours)?.zip(backup.log_by_id(ours.id)?) else {
        return Ok(None);
    };
    if history_of(&theirs.clone().into()) != history_of(&ours.clone().into())
        || backup.holes_in(&theirs)?.is_some()
    {
        return Ok(None);
    }
    let kind = ours.record.name.kind();
    let marks = |line| marks_in(kind, &Chunk::Data(line));
    let our_lines = lines_of(kind, store.read_from(&ours.record.name, 0)?);
    let their_lines = lines_of(kind, backup.chunks(&theirs));
    let mut patches = Patches::new();
    for ((our_line, their_line), at) in our_lines.zip(their_lines).zip(0..) {
        let next_hole = holes.lines.get(holes.lines.partition_point(|hole| hole.end <= at));
        if let Some(hole) = next_hole.filter(|hole| hole.contains(&at)) {
            patches.entry(hole.start).or_default().extend(their_line?);
        } else if marks(our_line?) != marks(their_line?) {
            return Ok(None);
        }
    }
    Ok(Some(patches))
}
