//! What a store remembers of its source. Names and keys are hashed, so a purge need not erase these
//! notes.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::openclaw::{Bookmark, Version};
use crate::session::{Digest, LogName};
use crate::store::{LogId, Notes, Snapshot, Store, Transaction};

/// The state of each source log when it was last read, by the digest of its name in the source.
pub(super) const SEEN_LOGS: Notes<SeenLog> = Notes::per_log();
/// The digests of the session ids that `openclaw memory forget` has named.
pub(super) const FORGOTTEN: Notes<()> = Notes::named("forgotten/");

/// How one of the source's logs stood when it was last read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SeenLog {
    /// The store's copy. It may since have been renamed, extended or removed.
    pub log: Option<LogId>,
    /// The source log's version, or `None` until the log has been read to its end.
    pub version: Option<Version>,
    pub bookmark: Option<Bookmark>,
    /// How many lines the store's copy had then.
    pub lines: u64,
    /// How many bytes of the source's log had been read.
    pub settled_bytes: u64,
    /// Quarantined blocks from this position on are a last line that may yet be completed.
    pub unfinished_at: Option<u64>,
}

impl SeenLog {
    /// The value of `lines` if a repair cannot tell how many lines came from the source.
    pub const UNKNOWN_LINES: u64 = u64::MAX;

    /// A record that makes the next pass compare the log with the source again.
    pub fn unverified(log: LogId, lines: u64) -> Self {
        Self { log: Some(log), lines, ..Self::default() }
    }

    pub fn may_have_had(&self, lines: u64) -> bool {
        [lines, Self::UNKNOWN_LINES].contains(&self.lines)
    }

    pub fn of(snapshot: &Snapshot, name: &LogName) -> Result<Option<Self>> {
        SEEN_LOGS.get(snapshot, &Digest::of(name.as_str()).0)
    }

    pub fn in_transaction(txn: &Transaction<'_>, name: &LogName) -> Result<Option<Self>> {
        SEEN_LOGS.get(txn, &Digest::of(name.as_str()).0)
    }

    /// Every record, by the digest of the log's name in the source.
    pub fn all(snapshot: &Snapshot) -> Result<HashMap<Digest, Self>> {
        let by_digest = |(key, seen): (Vec<u8>, _)| Some((Digest(key.try_into().ok()?), seen));
        Ok(SEEN_LOGS.all(snapshot)?.into_iter().filter_map(by_digest).collect())
    }

    pub fn save(&self, txn: &mut Transaction<'_>, name: &LogName) -> Result<()> {
        SEEN_LOGS.put(txn, &Digest::of(name.as_str()).0, self)
    }

    /// Forgets the source's log `name`, so that the next pass treats it as new.
    pub fn forget(txn: &mut Transaction<'_>, name: &LogName) -> Result<()> {
        SEEN_LOGS.remove(txn, &Digest::of(name.as_str()).0)
    }
}

/// Whether `openclaw memory forget` has named this session id.
pub(crate) fn is_forgotten(snapshot: &Snapshot, session_id: &str) -> Result<bool> {
    Ok(FORGOTTEN.get(snapshot, &Digest::of(session_id).0)?.is_some())
}

pub(crate) fn has_any_forgotten(snapshot: &Snapshot) -> Result<bool> {
    Ok(!FORGOTTEN.all(snapshot)?.is_empty())
}

/// Marks a session id as `openclaw memory forget` does, but only in the store.
pub(crate) fn mark_forgotten(txn: &mut Transaction<'_>, session_id: &str) -> Result<()> {
    FORGOTTEN.put(txn, &Digest::of(session_id).0, &())
}

/// Gives `store` the marks of `openclaw memory forget` that `other` has.
pub(crate) fn copy_forgotten(other: &Snapshot, store: &Store) -> Result<()> {
    let marks = FORGOTTEN.all(other)?;
    if marks.is_empty() {
        return Ok(());
    }
    store.transact(|txn| marks.iter().try_for_each(|(id, ())| FORGOTTEN.put(txn, id, &())))
}
