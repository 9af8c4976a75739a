//! Copies a store as it stood at one commit.

use std::collections::BTreeMap;
use std::path::Path;

use super::disk::{Access, copy_file, create_dirs};
use super::engine::{Engine, if_writable, is_unwritable};
use super::schema::{CHECKPOINT, Revision, SegmentId, SegmentKind, SegmentRecord, TableId};
use super::table::{self, ALL, Order, View};
use super::{Notes, Snapshot, Store, Transaction, Verification, segment};
use crate::error::IoContext;
use crate::{Refusal, Result};

/// How much of a segment's end shows that a copy of it is a true beginning.
const COMPARED_BYTES: u64 = 4096;

/// A random name for the store's history. A repair drops it: an earlier backup may then hold the
/// only copy of some lines, and must not be brought up to date.
pub(super) const LINEAGE: Notes<Lineage> = Notes::named("lineage");
type Lineage = [u8; 16];

/// In a backup: the lineage of its store, and its own revision unless an update is under way.
const MARK_NAME: &str = "backup-of";
type Mark = (Lineage, Option<Revision>);

impl Store {
    /// Makes a durable copy in `dir`, and verifies it. Writers go on meanwhile.
    ///
    /// `dir` must be absent, empty, or an earlier backup of this store that has not been written
    /// to. Only what is new is then written, and nothing if this store is damaged: the result has
    /// the problems. The database comes last, so a copy that is cut short stays as it was.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Verification> {
        let (dir, options) =
            (std::path::absolute(&dir).at("find", dir.as_ref())?, &self.engine.options);
        let disk = options.disk.as_ref();
        // Keeps reclaim from deleting a segment. Where nothing can be written, nothing reclaims.
        let maintenance = if_writable(self.lock_maintenance())?;
        let lineage = self.lineage()?;
        let is_empty =
            disk.list(&dir).if_present("list", &dir)?.is_none_or(|names| names.is_empty());
        let earlier = if is_empty { None } else { self.earlier_backup(&dir, lineage)? };
        if earlier.is_some()
            && let Some(damaged) = Some(self.verify()?).filter(|found| !found.problems.is_empty())
        {
            return Ok(damaged);
        }
        let snapshot = self.snapshot()?;
        let copied = earlier.as_ref().map(|backup| copied_lengths(&backup.snapshot()?, &snapshot));
        let copied = copied.transpose()?.unwrap_or_default();
        let lengths = segment::lengths(&snapshot)?;
        if !self.continues(&dir, &lengths, &copied)? {
            return Err(Refusal::NotOurBackup { dir }.into());
        }

        let segments = dir.join(segment::DIR_NAME);
        create_dirs(disk, &segments)?;
        self.mark(&dir, &(lineage, None))?;
        for (&id, &len) in &lengths {
            let from = snapshot.segments().require(&self.engine, id)?;
            from.check_size(len)?;
            let start = copied.get(&id).copied().unwrap_or(0);
            if start < len {
                copy_file(disk, &from.path, start..len, &segment::path(&dir, id), start)?;
            }
        }
        disk.sync_dir(&segments).at("sync", &segments)?;
        let copy = earlier
            .map_or_else(|| Engine::new(&dir, options, None), |backup| backup.engine.clone());
        let database = copy.build_database(|new| copy_tables(&snapshot, new))?;
        drop((snapshot, maintenance));
        copy.install(database)?;
        // With them goes whatever has been purged since.
        for id in segment::on_disk(disk, &dir)? {
            let path = segment::path(&dir, id);
            let Some(&len) = lengths.get(&id) else {
                disk.remove(&path).at("remove", &path)?;
                continue;
            };
            let file = disk.open(&path, Access::Write).at("open", &path)?;
            if file.size().at("read", &path)? > len {
                file.resize(len).and_then(|()| file.sync()).at("cut", &path)?;
            }
        }
        disk.sync_dir(&segments).at("sync", &segments)?;
        let copy = Store::checked(copy)?;
        self.mark(&dir, &(lineage, copy.snapshot()?.revision()?))?;
        copy.verify()
    }

    pub(crate) fn is_backup(&self) -> bool {
        self.engine.is_backup()
    }

    /// A store that cannot be written has a new one each time.
    fn lineage(&self) -> Result<Lineage> {
        if let Some(lineage) = LINEAGE.get(&self.snapshot()?, &[])? {
            return Ok(lineage);
        }
        let lineage = uuid::Uuid::new_v4().into_bytes();
        match self.transact(|txn| LINEAGE.put(txn, &[], &lineage)) {
            Err(error) if !is_unwritable(&error) => Err(error),
            _ => Ok(lineage),
        }
    }

    /// The backup in `dir`, opened alone. `None` if its first copy was cut short.
    fn earlier_backup(&self, dir: &Path, lineage: Lineage) -> Result<Option<Store>> {
        let (options, path) = (&self.engine.options, dir.join(MARK_NAME));
        let refusal = || Refusal::NotOurBackup { dir: dir.to_owned() }.into();
        let file = options.disk.open(&path, Access::Read).if_present("open", &path)?;
        let mut bytes = [0; size_of::<Mark>()];
        let mark = file.and_then(|file| file.read_at(0, &mut bytes).ok());
        let mark = mark.and_then(|()| postcard::from_bytes::<Mark>(&bytes).ok());
        let is_itself =
            dir.canonicalize().is_ok_and(|dir| Some(dir) == self.dir().canonicalize().ok());
        let Some((_, revision)) = mark.filter(|mark| mark.0 == lineage && !is_itself) else {
            return Err(refusal());
        };
        if revision.is_none()
            && !options
                .disk
                .list(dir)
                .at("list", dir)?
                .iter()
                .any(|name| name == super::engine::DATABASE_NAME)
        {
            return Ok(None);
        }
        let backup = options.open_alone(dir)?;
        let is_unchanged = revision.is_none() || backup.snapshot()?.revision()? == revision;
        if is_unchanged { Ok(Some(backup)) } else { Err(refusal()) }
    }

    fn mark(&self, dir: &Path, mark: &Mark) -> Result<()> {
        let (disk, path) = (self.engine.options.disk.as_ref(), dir.join(MARK_NAME));
        let mut bytes = [0; size_of::<Mark>()];
        postcard::to_slice(mark, &mut bytes).map_err(std::io::Error::other).at("write", &path)?;
        let file = disk.open(&path, Access::Create).at("create", &path)?;
        file.write_at(0, &bytes).and_then(|()| file.sync()).at("write", &path)?;
        disk.sync_dir(dir).at("sync", dir)
    }

    /// Whether this store goes on from what was `copied`. One that was put back from an older
    /// backup has the same lineage, and does not.
    fn continues(
        &self,
        dir: &Path,
        lengths: &BTreeMap<SegmentId, u64>,
        copied: &BTreeMap<SegmentId, u64>,
    ) -> Result<bool> {
        for (&id, &len) in copied.iter().filter(|(id, _)| lengths.contains_key(id)) {
            let end_of = |dir: &Path| {
                let (path, mut end) =
                    (segment::path(dir, id), vec![0; len.min(COMPARED_BYTES) as usize]);
                let file = self.engine.options.disk.open(&path, Access::Read).at("open", &path)?;
                file.read_at(len - end.len() as u64, &mut end).at("read", &path).map(|()| end)
            };
            if lengths[&id] < len || end_of(dir)? != end_of(self.dir())? {
                return Ok(false);
            }
        }
        Ok(lengths.is_empty() || copied.keys().next_back() <= lengths.keys().next_back())
    }
}

/// How much of each segment a backup has, less what `store` has since cut off on a full disk.
fn copied_lengths(backup: &Snapshot, store: &Snapshot) -> Result<BTreeMap<SegmentId, u64>> {
    let (mut lengths, now) = (segment::lengths(backup)?, segment::all(store)?);
    let is_closed = |record: &SegmentRecord| record.kind == SegmentKind::Closed;
    for (id, then) in segment::all(backup)? {
        if let Some(cut) = now.get(&id).filter(|now| is_closed(now) && !is_closed(&then)) {
            lengths.insert(id, cut.len_bytes.min(then.len_bytes));
        }
    }
    Ok(lengths)
}

impl Engine {
    pub(super) fn is_backup(&self) -> bool {
        self.options.disk.open(&self.dir.join(MARK_NAME), Access::Read).is_ok()
    }
}

/// Entry by entry, so that no freed page comes along, and no entry that fails its checksum.
pub(super) fn copy_tables(from: &Snapshot, to: &mut Transaction<'_>) -> Result<()> {
    for id in TableId::ALL {
        for entry in table::scan_raw(from, id, ALL, Order::Ascending) {
            let (key, value) = entry?;
            table::unseal(from, id, &key, &value)?;
            to.set_raw(id, &key, Some(&value))?;
        }
    }
    from.end.map_or(Ok(()), |end| CHECKPOINT.0.put(to, CHECKPOINT.1, &end))
}
