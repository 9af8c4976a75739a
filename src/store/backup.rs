//! Copies a store as it stood at one commit.

use std::path::Path;

use super::disk::{copy_file, create_dirs};
use super::engine::{Engine, NewDatabase, is_unwritable};
use super::schema::TableId;
use super::table::{self, ALL, Order, View};
use super::{Snapshot, Store, Verification, segment};
use crate::error::IoContext;
use crate::{Error, Result};

const COPY_BATCH_BYTES: usize = 8 << 20;

impl Store {
    /// Makes a durable copy in `dir`, which must be absent or empty, and verifies it. Writers go on
    /// meanwhile. The database comes last, so a copy that was cut short does not open.
    pub fn backup(&self, dir: impl AsRef<Path>) -> Result<Verification> {
        let (dir, disk) = (
            std::path::absolute(&dir).at("find", dir.as_ref())?,
            self.engine.options.disk.as_ref(),
        );
        if disk.list(&dir).if_present("list", &dir)?.is_some_and(|names| !names.is_empty()) {
            return Err(Error::refused(
                format!("{} is not empty", dir.display()),
                "back up to a new or empty directory",
            ));
        }
        // Keeps reclaim from deleting a segment. Where nothing can be written, nothing reclaims.
        let maintenance = match self.lock_maintenance() {
            Err(error) if is_unwritable(&error) => None,
            lock => Some(lock?),
        };
        let (snapshot, segments) = (self.snapshot()?, dir.join(segment::DIR_NAME));
        let copy = Engine::new(&dir, &self.engine.options, None);
        create_dirs(disk, &segments)?;
        for (id, len) in segment::lengths(&snapshot)? {
            let from = snapshot.segments().require(&self.engine, id)?;
            from.check_size(len)?;
            copy_file(disk, &from.path, &segment::path(&dir, id), 0..len)?;
        }
        disk.sync_dir(&segments).at("sync", &segments)?;
        let database = copy.build_database(|new| copy_tables(&snapshot, new))?;
        drop((snapshot, maintenance));
        copy.install(database)?;
        Store::checked(copy)?.verify()
    }
}

/// Entry by entry, so that no freed page comes along, and no entry that fails its checksum.
pub(super) fn copy_tables(from: &Snapshot, to: &NewDatabase<'_>) -> Result<()> {
    let tables = TableId::ALL
        .into_iter()
        .map(|id| table::scan_raw(from, id, ALL, Order::Ascending).map(move |entry| (id, entry)));
    let mut entries = tables.flatten().peekable();
    while entries.peek().is_some() {
        to.write(|txn| {
            let mut batch_bytes = 0;
            while batch_bytes < COPY_BATCH_BYTES
                && let Some((id, entry)) = entries.next()
            {
                let (key, value) = entry?;
                table::unseal(from, id, &key, &value)?;
                txn.set_raw(id, &key, Some(&value))?;
                batch_bytes += key.len() + value.len();
            }
            Ok(())
        })?;
    }
    Ok(())
}
