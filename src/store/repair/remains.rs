//! Reads from a damaged database whatever still passes its checksum.

use std::collections::HashSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::session::Digest;
use crate::store::Snapshot;
use crate::store::engine::Engine;
use crate::store::table::{self, ALL, Order, Table};
use crate::{Error, Result};

type Entries<T> = Vec<(Vec<u8>, T)>;

/// `None` inside if the database cannot be opened at all.
pub(super) struct Remains(pub Option<Snapshot>);

/// Turns damage into `None`. Any other error could pass, and must not be taken for lost data.
pub(super) fn if_sound<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl Remains {
    pub fn open(engine: &Engine) -> Result<Self> {
        let snapshot = match engine.snapshot() {
            Err(missing) if missing.io_kind() == Some(std::io::ErrorKind::NotFound) => None,
            other => if_sound(other)?,
        };
        snapshot.as_ref().map(|snapshot| if_sound(snapshot.check_format())).transpose()?;
        Ok(Self(snapshot))
    }

    pub fn get<T: Serialize + DeserializeOwned>(
        &self,
        table: Table<T>,
        key: &[u8],
    ) -> Result<Option<T>> {
        Ok(self
            .0
            .as_ref()
            .map(|view| if_sound(table.get(view, key)))
            .transpose()?
            .flatten()
            .flatten())
    }

    /// Visits each sound entry once, and says whether that is all that the table had.
    ///
    /// A scan ends at a bad page, so the table is read from both ends, and what lies between is
    /// looked up under the keys that `likely` gives.
    pub fn each<T: Serialize + DeserializeOwned>(
        &self,
        table: Table<T>,
        likely: impl FnOnce() -> Result<Vec<Vec<u8>>>,
        mut visit: impl FnMut(Vec<u8>, T) -> Result<()>,
    ) -> Result<bool> {
        let Some(view) = &self.0 else { return Ok(false) };
        let (mut seen, mut is_whole) = (HashSet::new(), true);
        let mut once = |key: Vec<u8>, value| {
            if seen.insert(Digest::of(&key)) { visit(key, value) } else { Ok(()) }
        };
        for order in [Order::Ascending, Order::Descending] {
            for entry in table::scan_raw(view, table.id, ALL, order) {
                match if_sound(
                    entry.and_then(|(key, value)| Ok((table.decode(view, &key, &value)?, key))),
                )? {
                    Some((value, key)) => once(key, value)?,
                    None => is_whole = false,
                }
            }
            if is_whole {
                return Ok(true);
            }
        }
        for key in likely()? {
            self.get(table, &key)?.map(|value| once(key, value)).transpose()?;
        }
        Ok(false)
    }

    /// Like [`Remains::each`] with nothing to go by, for a table that fits in memory.
    pub fn all<T: Serialize + DeserializeOwned>(
        &self,
        table: Table<T>,
    ) -> Result<(Entries<T>, bool)> {
        let mut entries = Vec::new();
        let is_whole = self.each(
            table,
            || Ok(Vec::new()),
            |key, value| {
                entries.push((key, value));
                Ok(())
            },
        )?;
        Ok((entries, is_whole))
    }
}
