//! Copies a store as it stood at one commit.

use std::collections::BTreeMap;
use std::path::Path;

use super::disk::{Access, copy_file, create_dirs};
use super::engine::{DATABASE_NAME, Engine, if_writable, is_unwritable};
use super::schema::{CHECKPOINT, SegmentId, SegmentKind, SegmentRecord, TableId};
use super::table::{self, ALL, Order, View};
use super::{Notes, Options, Snapshot, Store, Transaction, Verification, lock, segment};
use crate::error::IoContext;
use crate::{Error, Refusal, Result};

/// How much of a segment's end shows that a copy of it is a true beginning.
const COMPARED_BYTES: u64 = 4096;

/// A random name for one run of a backup. A store that has it goes on from what that run copied, and
/// so can bring that backup up to date. One that was put back from an earlier copy lacks it.
type Token = [u8; 16];
/// By token, each with the one that its directory had before.
const TOKENS: Notes<Option<Token>> = Notes::named("backup/");
/// A backup's token. The first commit in the backup removes this file.
const MARK_NAME: &str = "backup-of";
/// A segment of the log that is being copied.
pub(super) const NEW_LOG_NAME: &str = "log.new";

impl Store {
    /// Makes a durable copy in `dir`, and verifies it. Writers go on meanwhile.
    ///
    /// `dir` must be absent, empty, or an earlier backup of this store that has not been written
    /// to. Only what is new is then written, and nothing if this store is damaged. An update that is
    /// cut short leaves a backup of the old state or of the new.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Verification> {
        let (dir, options) =
            (std::path::absolute(&dir).at("find", dir.as_ref())?, &self.engine.options);
        // Keeps reclaim from deleting a segment. Where nothing can be written, nothing reclaims.
        let maintenance = if_writable(self.lock_maintenance())?;
        let names = options.disk.list(&dir).if_present("list", &dir)?.unwrap_or_default();
        // A first run that was cut short early has left only these.
        let is_new = names.iter().all(|name| [lock::FILE_NAME, MARK_NAME].contains(&&**name));
        let earlier = (!is_new).then(|| self.token_in(&dir)).transpose()?;
        create_dirs(options.disk.as_ref(), &dir)?;
        // It goes by its database alone, whatever an update that was cut short has added.
        let copy = Options { is_salvaging: true, ..options.clone() }.engine_alone(&dir)?;
        let mut copied = BTreeMap::new();
        if options.disk.list(&dir).at("list", &dir)?.iter().any(|name| name == DATABASE_NAME) {
            if !self.verify()?.problems.is_empty() {
                let detail = format!("its backup in {} has been left as it was", dir.display());
                return Err(Error::damaged(self.dir(), detail));
            }
            // It may have been written to while this waited for its lock.
            self.token_in(&dir)?;
            copy.check_pages()?;
            copied = segment::lengths(&copy.snapshot()?)?;
        }

        let token = self.next_token(earlier)?;
        let snapshot = self.engine.settled_snapshot()?;
        let segments = segment::all(&snapshot)?;
        if !self.continues(&dir, &segments, &copied)? {
            return Err(Refusal::NotOurBackup { dir }.into());
        }
        copy.mark(&token)?;
        copy.take_segments(&snapshot, &segments, &copied)?;
        let database = copy.build_database(|new| copy_tables(&snapshot, new))?;
        drop((snapshot, maintenance));
        copy.install(database)?;
        copy.keep_only(&segments)?;
        drop(copy);
        Store::checked(options.engine_alone(&dir)?)?.verify()
    }

    pub(crate) fn is_backup(&self) -> bool {
        self.engine.is_backup()
    }

    /// The token of the backup in `dir`. Fails unless this store has it.
    fn token_in(&self, dir: &Path) -> Result<Token> {
        let (path, mut token) = (dir.join(MARK_NAME), Token::default());
        let file = self.engine.options.disk.open(&path, Access::Read).if_present("open", &path)?;
        let has_mark = file.is_some_and(|file| file.read_at(0, &mut token).is_ok());
        let is_itself =
            dir.canonicalize().is_ok_and(|dir| Some(dir) == self.dir().canonicalize().ok());
        match has_mark && !is_itself && TOKENS.get(&self.snapshot()?, &token)?.is_some() {
            true => Ok(token),
            false => Err(Refusal::NotOurBackup { dir: dir.to_owned() }.into()),
        }
    }

    /// The store remembers it, unless that would upgrade it or change a backup, or cannot be done.
    /// The copy then cannot be brought up to date again.
    fn next_token(&self, earlier: Option<Token>) -> Result<Token> {
        let token = uuid::Uuid::new_v4().into_bytes();
        let remember = |txn: &mut Transaction<'_>| {
            // The earlier one itself is needed until the mark has been replaced.
            if let Some(earlier) = earlier
                && let Some(outdated) = TOKENS.get(txn, &earlier)?.flatten()
            {
                TOKENS.remove(txn, &outdated)?;
            }
            TOKENS.put(txn, &token, &earlier)
        };
        let may_write = !self.is_backup() && self.snapshot()?.has_log();
        match may_write.then(|| self.transact(remember)) {
            Some(Err(error)) if !is_unwritable(&error) => Err(error),
            _ => Ok(token),
        }
    }

    /// Whether what was `copied` ends as this store's segments do in those places. One can have
    /// become shorter, by being cut on a full disk.
    fn continues(
        &self,
        dir: &Path,
        segments: &BTreeMap<SegmentId, SegmentRecord>,
        copied: &BTreeMap<SegmentId, u64>,
    ) -> Result<bool> {
        for (&id, &copied_bytes) in copied {
            let Some(record) = segments.get(&id) else { continue };
            let len = copied_bytes.min(record.len_bytes);
            let end_of = |dir: &Path| {
                let (path, mut end) =
                    (segment::path(dir, id), vec![0; len.min(COMPARED_BYTES) as usize]);
                let file = self.engine.options.disk.open(&path, Access::Read).at("open", &path)?;
                file.read_at(len - end.len() as u64, &mut end).at("read", &path).map(|()| end)
            };
            let is_whole = len == copied_bytes || record.kind == SegmentKind::Closed;
            if !is_whole || end_of(dir)? != end_of(self.dir())? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Of a backup.
impl Engine {
    pub(super) fn is_backup(&self) -> bool {
        self.options.disk.open(&self.dir.join(MARK_NAME), Access::Read).is_ok()
    }

    /// To be called before a commit, after which this may hold the only copy of something.
    pub(super) fn stop_being_a_backup(&self) -> Result<()> {
        let (disk, path) = (&self.options.disk, self.dir.join(MARK_NAME));
        match disk.remove(&path).if_present("remove", &path)? {
            Some(()) => disk.sync_dir(&self.dir).at("sync", &self.dir),
            None => Ok(()),
        }
    }

    fn mark(&self, token: &Token) -> Result<()> {
        let (disk, path) = (&self.options.disk, self.dir.join(MARK_NAME));
        let file = disk.open(&path, Access::Create).at("create", &path)?;
        file.write_at(0, token).and_then(|()| file.sync()).at("write", &path)?;
        disk.sync_dir(&self.dir).at("sync", &self.dir)
    }

    /// The old database replays whatever its log gains. So the log comes last, from its end back,
    /// and each of its segments in one step.
    fn take_segments(
        &self,
        from: &Snapshot,
        segments: &BTreeMap<SegmentId, SegmentRecord>,
        copied: &BTreeMap<SegmentId, u64>,
    ) -> Result<()> {
        let (disk, dir) = (self.options.disk.as_ref(), self.dir.join(segment::DIR_NAME));
        create_dirs(disk, &dir)?;
        let mut newest_first = Vec::from_iter(segments.iter().rev());
        newest_first.sort_by_key(|(_, record)| record.kind == SegmentKind::Log);
        for (&id, record) in newest_first {
            let source = from.segments().require(from.engine(), id)?;
            source.check_size(record.len_bytes)?;
            let (start, path) =
                (copied.get(&id).copied().unwrap_or(0), segment::path(&self.dir, id));
            if start >= record.len_bytes {
                continue;
            }
            if record.kind == SegmentKind::Log {
                let new = self.dir.join(NEW_LOG_NAME);
                copy_file(disk, &source.path, 0..record.len_bytes, &new, 0)?;
                disk.sync_dir(&dir).and_then(|()| disk.rename(&new, &path)).at("rename", &new)?;
            } else {
                copy_file(disk, &source.path, start..record.len_bytes, &path, start)?;
            }
        }
        disk.sync_dir(&dir).at("sync", &dir)
    }

    /// With the other bytes goes whatever has been purged since the last update.
    fn keep_only(&self, segments: &BTreeMap<SegmentId, SegmentRecord>) -> Result<()> {
        let (disk, dir) = (self.options.disk.as_ref(), self.dir.join(segment::DIR_NAME));
        for id in segment::on_disk(disk, &self.dir)? {
            let path = segment::path(&self.dir, id);
            let Some(record) = segments.get(&id) else {
                disk.remove(&path).at("remove", &path)?;
                continue;
            };
            let file = disk.open(&path, Access::Write).at("open", &path)?;
            if file.size().at("read", &path)? > record.len_bytes {
                file.resize(record.len_bytes).and_then(|()| file.sync()).at("cut", &path)?;
            }
        }
        disk.sync_dir(&dir).at("sync", &dir)
    }
}

/// After a repair an earlier backup may hold the only copy of some lines, and must stay as it is.
pub(super) fn forget_backups(txn: &mut Transaction<'_>) -> Result<()> {
    TOKENS.all(txn)?.iter().try_for_each(|(token, _)| TOKENS.remove(txn, token))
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
