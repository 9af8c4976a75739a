//! Makes a sound store of a damaged one.
//!
//! A new database is built from what still passes its checksum in the old one and from the blocks
//! in the segments. Indexes are never copied. Nothing is changed before the new database replaces
//! the old, so a repair that is cut short can be run again.

mod rebuild;
mod remains;
mod survey;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::remains::Remains;
use self::survey::Survey;
use super::disk::{Access, Disk, OverlayDisk, copy_file, create_dirs};
use super::engine::Engine;
use super::lock::Lock;
use super::reclaim::Thoroughness;
use super::{Options, Store, segment};
use crate::Result;
use crate::error::IoContext;
use crate::session::clock;

/// Where damaged files are kept.
pub(super) const ASIDE_DIR_NAME: &str = "damaged";

/// What [`Options::repair`] had to do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Repair {
    /// Rows that were whole.
    pub rows_kept: u64,
    /// Keys whose row was lost, and has been made anew from the transcript.
    pub rows_remade: BTreeSet<String>,
    /// Sessions, or names of orphans, that have lost lines.
    pub incomplete: BTreeSet<String>,
    /// Copies of the files as they were.
    pub set_aside: Vec<PathBuf>,
}

impl Options {
    /// Rebuilds the store in `dir`, even if its database is gone. Waits until nobody else has it
    /// open. What was purged stays purged.
    pub fn repair(&self, dir: impl AsRef<Path>) -> Result<Repair> {
        let (dir, disk) = (dir.as_ref(), self.disk.as_ref());
        let engine = Engine::new(dir, self, Some(Lock::alone(dir, self)?));
        // Through an overlay, since even opening a database may write to it.
        let untouched =
            Self { disk: Arc::new(OverlayDisk::new(Arc::clone(&self.disk))), ..self.clone() };
        let remains = Remains::open(&Engine::new(dir, &untouched, None))?;
        let survey = Survey::take(&engine, &remains)?;

        create_dirs(disk, &dir.join(segment::DIR_NAME))?;
        let mut repair = Repair::default();
        let rebuilt = engine.build_database(|new| {
            new.write(|txn| rebuild::run(txn, &remains, &survey, &mut repair))
        })?;
        let flawed = || survey.flawed.iter().map(|&id| segment::path(dir, id));
        for path in flawed().chain([engine.database_path.clone()]) {
            repair.set_aside.extend(set_aside(disk, dir, &path)?);
        }
        drop(remains);
        engine.install(rebuilt)?;

        for path in flawed() {
            let file = disk.open(&path, Access::Write).at("open", &path)?;
            file.write_at(0, &segment::header()).and_then(|()| file.sync()).at("write", &path)?;
        }
        // Nothing points at the damaged bytes now, so this leaves them behind.
        Store::checked(engine)?.reclaim_segments(Thoroughness::Complete)?;
        Ok(repair)
    }
}

fn set_aside(disk: &dyn Disk, dir: &Path, path: &Path) -> Result<Option<PathBuf>> {
    let Some(file) = disk.open(path, Access::Read).if_present("open", path)? else {
        return Ok(None);
    };
    let aside = dir.join(ASIDE_DIR_NAME);
    let copy = aside.join(format!(
        "{}.{}",
        path.file_name().unwrap_or_default().display(),
        clock::to_stamp(clock::now_ms())
    ));
    create_dirs(disk, &aside)?;
    copy_file(disk, path, &copy, file.size().at("read", path)?)?;
    disk.sync_dir(&aside).at("sync", &aside).map(|()| Some(copy))
}
