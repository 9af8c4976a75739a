//! All that an agent's sessions take up on the disk, in OpenClaw's files and in ours.

use std::path::Path;

use serde::Serialize;

use crate::Result;
use crate::error::IoContext;
use crate::mirror::retrying;
use crate::openclaw::{DatabaseBytes, wal_of};
use crate::ops::Target;

/// The sizes of one agent's files, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Footprint {
    /// OpenClaw's database.
    pub database: u64,
    /// What fills it. This counts pages that are so far only in the `-wal`.
    pub in_database: Option<DatabaseBytes>,
    /// Its `-wal`.
    pub wal: u64,
    /// OpenClaw's index, transcripts and archives.
    pub folder: u64,
    /// The legacy files that OpenClaw put aside when it imported them.
    pub import_archive: u64,
    /// Our store, with the damaged files that it keeps aside.
    pub store: u64,
}

impl Footprint {
    /// The sum of all files.
    pub fn total(&self) -> u64 {
        self.database + self.wal + self.folder + self.import_archive + self.store
    }
}

/// Measures the files as they are, without catching up.
pub fn footprint(target: &Target) -> Result<Footprint> {
    let store = bytes_at(target.store_dir())?;
    let Some(mirror) = &target.mirror else {
        return Ok(Footprint { store, ..Footprint::default() });
    };
    let (location, database) = (&mirror.location, mirror.location.database_path());
    let folder = match location.agent_dir() {
        Some(_) => bytes_at(&location.folder())?,
        // A folder of the user's own choosing can hold anything else too.
        None => {
            let files = super::status::files(target)?.of_source.into_iter();
            let own = files.filter(|(path, _)| ![&database, &wal_of(&database)].contains(&path));
            own.map(|(_, file)| file.len()).sum()
        }
    };
    Ok(Footprint {
        database: bytes_at(&database)?,
        in_database: match database.exists() {
            true => retrying(|| mirror.lazy_source()?.database_bytes())?,
            false => None,
        },
        wal: bytes_at(&wal_of(&database))?,
        folder,
        import_archive: location.import_archive().map_or(Ok(0), |dir| bytes_at(&dir))?,
        store,
    })
}

/// The size of a file, or of all files below a directory. Links below it are not followed.
fn bytes_at(path: &Path) -> Result<u64> {
    let Some(found) = path.metadata().if_present("look at", path)? else { return Ok(0) };
    if !found.is_dir() {
        return Ok(found.len());
    }
    let entries = std::fs::read_dir(path).at("list", path)?.flatten();
    let of_entry = |entry: std::fs::DirEntry| {
        Ok(match entry.metadata().if_present("look at", path)? {
            Some(found) if found.is_dir() => bytes_at(&entry.path())?,
            Some(found) if !found.is_symlink() => found.len(),
            _ => 0,
        })
    };
    entries.map(of_entry).sum()
}
