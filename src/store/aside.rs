//! Copies of bytes that the store is about to give up. Nothing reads them again.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::disk::{copy_file, create_dirs};
use super::engine::Engine;
use crate::Result;
use crate::error::IoContext;
use crate::session::clock;

const DIR_NAME: &str = "damaged";

/// Durably copies part of a file, and says where to.
pub(super) fn keep(engine: &Engine, path: &Path, bytes: Range<u64>) -> Result<PathBuf> {
    let (disk, dir) = (engine.options.disk.as_ref(), engine.dir.join(DIR_NAME));
    let name = path.file_name().unwrap_or_default().display();
    let from = if bytes.start > 0 { format!(".from-{}", bytes.start) } else { String::new() };
    let copy = dir.join(format!("{name}{from}.{}", clock::to_stamp(clock::now_ms())));
    create_dirs(disk, &dir)?;
    // Half a copy would only fill a full disk further.
    copy_file(disk, path, &copy, bytes).inspect_err(|_| _ = disk.remove(&copy))?;
    disk.sync_dir(&dir).at("sync", &dir).map(|()| copy)
}

pub(super) fn list(engine: &Engine) -> Result<Vec<PathBuf>> {
    let dir = engine.dir.join(DIR_NAME);
    let mut names = engine.options.disk.list(&dir).if_present("list", &dir)?.unwrap_or_default();
    names.sort();
    Ok(names.iter().map(|name| dir.join(name)).collect())
}

/// For a purge: the copies cannot be searched, so they may hold anything.
pub(super) fn delete_all(engine: &Engine) -> Result<()> {
    let (disk, dir) = (engine.options.disk.as_ref(), engine.dir.join(DIR_NAME));
    list(engine)?.iter().try_for_each(|path| disk.remove(path).at("remove", path))?;
    disk.sync_dir(&dir).if_present("sync", &dir).map(drop)
}
