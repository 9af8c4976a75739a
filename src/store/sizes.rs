//! How many bytes each row takes.

use std::collections::HashMap;

use super::schema::{RowRecord, SHARED, SHARED_USES};
use super::table::View;
use super::{Snapshot, TrashId, bulky, rows, trash};
use crate::Result;

impl Snapshot {
    /// The stored bytes of each live row and of each in the trash. A value that rows share is
    /// divided among them.
    pub(crate) fn row_bytes(&self) -> Result<(HashMap<String, u64>, HashMap<TrashId, u64>)> {
        let mut shares = HashMap::new();
        let mut bytes_of = |key: &str, row: &RowRecord| -> Result<u64> {
            let mut bytes = (key.len()
                + postcard::to_stdvec(row).map_err(|cause| self.damaged(cause))?.len())
                as u64;
            for digest in bulky::digests(&row.bulky) {
                if let std::collections::hash_map::Entry::Vacant(share) = shares.entry(digest) {
                    let stored = SHARED.require(self, &digest.0)?.bytes.len() as u64;
                    share.insert(stored.div_ceil(SHARED_USES.require(self, &digest.0)?.max(1)));
                }
                bytes += shares[&digest];
            }
            Ok(bytes)
        };
        let (mut live, mut trashed) = (HashMap::new(), HashMap::new());
        for found in rows::records(self) {
            let (key, row) = found?;
            let bytes = bytes_of(&key, &row)?;
            live.insert(key, bytes);
        }
        for found in trash::records(self) {
            let (id, record) = found?;
            if let Some((key, row)) = record.session {
                trashed.insert(id, bytes_of(&key, &row)?);
            }
        }
        Ok((live, trashed))
    }
}
