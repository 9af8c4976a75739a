//! Room that a store holds back, since on a full disk even giving space back takes some: a commit,
//! and a place for the live blocks of a segment.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::Options;
use super::disk::Access;
use super::engine::Engine;
use crate::Result;
use crate::error::IoContext;

const FILE_NAME: &str = "reserve";
/// The reserve is this part of the store, within the bounds below.
const DIVISOR: u64 = 100;
/// Enough for a few blocks and a checkpoint. A store that is smaller needs less.
const MIN_BYTES: u64 = 384 << 10;
const MAX_BYTES: u64 = 16 << 20;
const STEP_BYTES: u64 = 128 << 10;

impl Options {
    /// Gives up the reserve of the store in `dir`, for work that will free more. Says whether there
    /// was one.
    pub(crate) fn spend_reserve(&self, dir: &Path) -> Result<bool> {
        let path = dir.join(FILE_NAME);
        Ok(self.disk.remove(&path).if_present("remove", &path)?.is_some())
    }
}

impl Engine {
    /// Fills the reserve as far as the disk allows. Nothing that has been written depends on it, so
    /// a failure is no error.
    pub(super) fn keep_reserve(&self) {
        if !self.is_backup()
            && let Err(error) = self.fill_reserve()
        {
            tracing::debug!(%error, "the reserve is short");
        }
    }

    /// A purge has given it up until it closes the store.
    pub(super) fn keep_reserve_unless_alone(&self) {
        if !self.options.is_alone {
            self.keep_reserve();
        }
    }

    fn fill_reserve(&self) -> Result<()> {
        let (store_bytes, path) = (self.disk_bytes()?, self.dir.join(FILE_NAME));
        // The log cannot be emptied in steps, and packs to less than half.
        let log_bytes = self.snapshot()?.end.map_or(0, |end| end.offset_bytes);
        let share = (store_bytes / DIVISOR).clamp(MIN_BYTES, MAX_BYTES).min(2 * store_bytes);
        let wanted = share + log_bytes.min(self.options.tail_bytes) / 2;
        let file = self.options.disk.open(&path, Access::Create).at("create", &path)?;
        let size = file.size().at("read", &path)?;
        if size > 3 * wanted {
            return file.resize(wanted).at("cut", &path);
        }
        // It is not written for each small growth of the store.
        for start in (size..wanted).step_by(STEP_BYTES as usize).filter(|_| size < wanted / 8 * 7) {
            // Zeros would take no room on a file system that compresses.
            let words = (start / 8..wanted.min(start + STEP_BYTES) / 8).map(u64::to_le_bytes);
            let noise = Vec::from_iter(words.flat_map(|word| xxh3_64(&word).to_le_bytes()));
            file.write_at(start, &noise).at("write", &path)?;
        }
        Ok(())
    }
}
