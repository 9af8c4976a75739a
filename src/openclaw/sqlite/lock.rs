//! Keeps the main file from changing, with the locks that SQLite's own readers take.
//!
//! The shared lock on the main file keeps out a rollback-mode commit, and the last connection's
//! checkpoint and removal of the `-wal` and `-shm`. Read lock 0 in the `-shm` keeps out every other
//! checkpoint. Commits to the `-wal` go on: see [`super::wal`].

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::file::{SharedFile, companion};
use crate::error::IoContext;
use crate::{Error, Result};

const PENDING: Range<u64> = 0x4000_0000..0x4000_0001;
const RESERVED: Range<u64> = 0x4000_0001..0x4000_0002;
const SHARED: Range<u64> = 0x4000_0002..0x4000_0200;
const SHM_READ_LOCK_0: Range<u64> = 123..124;
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

/// What keeps checkpoints from going unnoticed.
pub(super) enum CheckpointGuard {
    Locked {
        _shm: SharedFile,
    },
    /// There is no `-shm` to lock. A connection must create one before it can checkpoint, and
    /// cannot remove it under our shared lock, so its absence proves that none did.
    Watched {
        shm_path: PathBuf,
    },
}

impl CheckpointGuard {
    /// Locks `main` too, until it is dropped. Companion files lie beside `real_path`.
    pub fn acquire(main: &SharedFile, real_path: &Path, timeout: Duration) -> Result<Self> {
        let started = Instant::now();
        let lock = |file: &SharedFile, bytes: Range<u64>| {
            while !file.try_lock_shared(bytes.clone())? {
                let waited = started.elapsed();
                if waited >= timeout {
                    return Err(Error::Busy { path: main.path().to_owned(), waited });
                }
                thread::sleep(RETRY_INTERVAL);
            }
            Ok(())
        };
        // Passing through the pending byte lets a writer that is already waiting go first.
        lock(main, PENDING)?;
        lock(main, SHARED)?;
        main.unlock(PENDING)?;
        refuse_hot_journal(main, &companion(real_path, "-journal"))?;

        let shm_path = companion(real_path, "-shm");
        let Some(shm) = SharedFile::open_if_present(&shm_path)? else {
            return Ok(Self::Watched { shm_path });
        };
        lock(&shm, SHM_READ_LOCK_0)?;
        Ok(Self::Locked { _shm: shm })
    }

    /// Whether the main file is certain to be as it was.
    pub fn holds(&self) -> Result<bool> {
        match self {
            Self::Locked { .. } => Ok(true),
            Self::Watched { shm_path } => Ok(!shm_path.try_exists().at("look for", shm_path)?),
        }
    }
}

/// A journal whose writer died means that the main file holds half a transaction.
fn refuse_hot_journal(main: &SharedFile, path: &Path) -> Result<()> {
    let is_in_use = || -> Result<bool> {
        let Some(journal) = SharedFile::open_if_present(path)? else { return Ok(false) };
        let mut first_byte = [0];
        Ok(journal.read(0, &mut first_byte)? && first_byte != [0])
    };
    // The second look tells a dead writer from one that has just rolled back.
    if is_in_use()? && !main.is_locked_elsewhere(RESERVED)? && is_in_use()? {
        let detail = "a write to it was interrupted and left a -journal file; \
                      let OpenClaw open it once, which rolls that write back";
        return Err(Error::unreadable(main.path(), detail));
    }
    Ok(())
}
