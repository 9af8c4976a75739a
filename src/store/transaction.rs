//! A write transaction, and the one commit point.

use std::cell::OnceCell;

use redb::ReadableTableMetadata;

use super::append::Unsynced;
use super::database::guard;
use super::engine::Engine;
use super::schema::{BlockKey, BlockRecord, COUNTERS, Counters, REVISION, Revision, TableId};
use super::segment::SegmentReader;
use super::table::{self, Bytes, KeyRange, Order, RawEntry, View};
use crate::Result;

/// A table, a key, and the value that it had.
type Replaced = (TableId, Vec<u8>, Option<Vec<u8>>);
type OpenTable<'t> = redb::Table<'t, Bytes, Bytes>;

/// Changes that become durable and visible together, or not at all.
///
/// It is handed to the closure of [`Store::write`](super::Store::write), and reads its own writes.
pub struct Transaction<'t> {
    engine: &'t Engine,
    redb: &'t redb::WriteTransaction,
    tables: [OnceCell<OpenTable<'t>>; TableId::ALL.len()],
    segments: SegmentReader,
    /// The entries replaced since [`Transaction::all_or_nothing`] began.
    undo: Option<Vec<Replaced>>,
    changed: bool,
    pub(super) unsynced: Unsynced,
    pub(super) read_back: Option<Vec<(BlockKey, BlockRecord)>>,
}

/// Runs `work` in `redb` and commits: segments first, then the database that points into them.
pub(super) fn run<T>(
    engine: &Engine,
    redb: redb::WriteTransaction,
    work: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
) -> Result<T> {
    let mut txn = Transaction {
        engine,
        redb: &redb,
        tables: Default::default(),
        segments: SegmentReader::default(),
        undo: None,
        changed: false,
        unsynced: Unsynced::default(),
        read_back: None,
    };
    let outcome = work(&mut txn).and_then(|value| {
        if txn.changed {
            REVISION.0.put(&mut txn, REVISION.1, &Revision(uuid::Uuid::new_v4().into_bytes()))?;
        }
        txn.unsynced.sync(engine).inspect_err(|_| engine.stop_writes())?;
        txn.check_read_back()?;
        Ok(value)
    });
    if outcome.is_err() {
        txn.unsynced.take_back();
    }
    let commit = outcome.is_ok() && txn.changed;
    let closed = txn.close();
    let ended = guard(&engine.database_path, || match commit && closed.is_ok() {
        true => Ok(redb.commit()?),
        false => Ok(redb.abort()?),
    });
    let ended = closed.and(ended).inspect_err(|_| engine.stop_writes());
    outcome.and_then(|value| ended.map(|()| value))
}

impl<'t> Transaction<'t> {
    fn table(&self, id: TableId) -> Result<&OpenTable<'t>, redb::Error> {
        let cell = &self.tables[id as usize];
        if let Some(table) = cell.get() {
            return Ok(table);
        }
        let table = self.redb.open_table(id.definition())?;
        Ok(cell.get_or_init(|| table))
    }

    /// After a panic on a bad page, closing any table panics too, and two at once would abort.
    fn close(self) -> Result<()> {
        let close = |table| {
            guard(&self.engine.database_path, || {
                drop(table);
                Ok(())
            })
        };
        self.tables.map(close).into_iter().collect()
    }

    pub(super) fn create_tables(&mut self) -> Result<()> {
        self.changed = true;
        guard(&self.engine.database_path, || {
            TableId::ALL.iter().try_for_each(|&id| self.table(id).map(drop))
        })
    }

    /// Inserts a sealed value, or with `None` removes the entry.
    pub(super) fn set_raw(&mut self, id: TableId, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.changed = true;
        guard(&self.engine.database_path, || {
            self.table(id)?;
            let Some(table) = self.tables[id as usize].get_mut() else {
                return Err(redb::Error::DatabaseClosed);
            };
            let old = match value {
                Some(value) => table.insert(key, value)?,
                None => table.remove(key)?,
            };
            if let Some(undo) = &mut self.undo {
                undo.push((id, key.to_vec(), old.map(|old| old.value().to_vec())));
            }
            Ok(())
        })
    }

    /// Takes back what `work` did if it returns false, so that one failed write in a batch does
    /// not fail the others. redb has no savepoints when several processes may write.
    pub(super) fn all_or_nothing(&mut self, work: impl FnOnce(&mut Self) -> bool) -> Result<()> {
        self.undo = Some(Vec::new());
        let succeeded = work(self);
        let undo = self.undo.take().unwrap_or_default();
        if !succeeded {
            for (id, key, old) in undo.into_iter().rev() {
                self.set_raw(id, &key, old.as_deref())?;
            }
            self.cut_undone_blocks()?;
        }
        Ok(())
    }

    pub(super) fn counters(&self) -> Result<Counters> {
        COUNTERS.0.require(self, COUNTERS.1)
    }

    pub(super) fn next_id(&mut self, counter: fn(&mut Counters) -> &mut u64) -> Result<u64> {
        let mut counters = self.counters()?;
        *counter(&mut counters) += 1;
        COUNTERS.0.put(self, COUNTERS.1, &counters)?;
        Ok(*counter(&mut counters))
    }
}

impl View for Transaction<'_> {
    fn engine(&self) -> &Engine {
        self.engine
    }

    fn segments(&self) -> &SegmentReader {
        &self.segments
    }

    fn get_raw(&self, id: TableId, key: &[u8]) -> Result<Option<Vec<u8>>> {
        guard(&self.engine.database_path, || table::get_from(self.table(id)?, key))
    }

    fn fetch(
        &self,
        id: TableId,
        range: &KeyRange,
        order: Order,
        limit: usize,
    ) -> Result<Vec<RawEntry>> {
        guard(&self.engine.database_path, || {
            table::fetch_from(self.table(id)?, range, order, limit)
        })
    }

    fn count(&self, id: TableId) -> Result<u64> {
        guard(&self.engine.database_path, || Ok(self.table(id)?.len()?))
    }
}
