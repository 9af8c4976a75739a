//! Changes OpenClaw's legacy files, through the disk seam. Each change is atomic by itself.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::error::IoContext;
use crate::openclaw::Source;
use crate::session::json::layout;
use crate::session::{ArchiveReason, Chunk, Chunks, LogName, Session, clock};
use crate::store::{Access, Disk, DiskFile};
use crate::{Error, Result};

/// Writers hold the maintenance lock, so one name does for all, and a leftover is overwritten.
const SCRATCH_SUFFIX: &str = ".clawstore-new";

/// A row as it stands in an index that OpenClaw writes, from the line break before its key.
pub(super) fn index_member(session: &Session) -> Vec<u8> {
    let mut member =
        format!("\n  {}: ", serde_json::Value::from(session.key.as_str())).into_bytes();
    layout::write_indented(session.row.as_bytes(), 1, &mut member);
    member
}

pub(super) struct Folder<'a> {
    disk: &'a dyn Disk,
    source: &'a Source,
    dir: PathBuf,
}

impl<'a> Folder<'a> {
    pub fn new(disk: &'a dyn Disk, source: &'a Source) -> Self {
        Self { disk, source, dir: source.folder() }
    }

    pub fn path(&self, name: &LogName) -> PathBuf {
        self.dir.join(name.as_str())
    }

    /// Whether anything at all has this name.
    pub fn has(&self, name: &LogName) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    pub fn free_archive_name(
        &self,
        name: &LogName,
        reason: ArchiveReason,
        mut at_ms: i64,
    ) -> LogName {
        at_ms = at_ms.clamp(0, clock::LATEST_MS / 2);
        while self.has(&name.archived(reason, at_ms)) {
            at_ms += 1;
        }
        name.archived(reason, at_ms)
    }

    /// Rows that are kept stay byte for byte as they are. The new index is durable only after
    /// [`Folder::sync_index`], and if this fails the old one is still in place.
    pub fn replace_index(
        &self,
        keep: impl Fn(&str) -> bool,
        mut added: impl Iterator<Item = Result<Session>>,
    ) -> Result<()> {
        let index = self.index()?;
        self.replace(
            &index,
            |out, scratch| {
                let mut separator = "{";
                let mut member = |parts: &[&[u8]]| {
                    let separator = std::mem::replace(&mut separator, ",").as_bytes();
                    [&[separator], parts]
                        .concat()
                        .iter()
                        .try_for_each(|part| out.write_all(part))
                        .at("write", scratch)
                };
                self.source.raw_rows(&mut |key, text| {
                    if keep(key) { member(&[b"\n  ", text]) } else { Ok(()) }
                })?;
                added.try_for_each(|session| member(&[&index_member(&session?)]))?;
                out.write_all(if separator == "{" { b"{}" } else { b"\n}" })
                    .at("write", scratch)?;
                self.disk.copy_access(&index, scratch).at("set the owner of", scratch)
            },
            || self.source.confirm_index(),
        )
    }

    pub fn sync_index(&self) -> Result<()> {
        let index = self.index()?;
        let dir = index.parent().unwrap_or(&self.dir);
        self.disk.sync_dir(dir).at("sync", dir)
    }

    /// The real file, so that a link to it stays a link.
    fn index(&self) -> Result<PathBuf> {
        self.source.path().canonicalize().at("find", self.source.path())
    }

    /// Writes a log under a free name, and its quarantined bytes beside it.
    pub fn write_log(&self, name: &LogName, chunks: Chunks<'_>, modified_at_ms: i64) -> Result<()> {
        let mut quarantined = Vec::new();
        self.replace(
            &self.path(name),
            |out, scratch| {
                for chunk in chunks {
                    match chunk? {
                        Chunk::Data(data) => out.write_all(&data).at("write", scratch)?,
                        Chunk::Quarantine { bytes, .. } => quarantined.push(Ok(Chunk::Data(bytes))),
                    }
                }
                // Cleanup goes by the age of files.
                out.flush()
                    .and_then(|()| self.disk.set_modified(scratch, modified_at_ms))
                    .at("write", scratch)
            },
            || Ok(()),
        )?;
        let mut names =
            std::iter::successors(Some(name.quarantine()), |taken| Some(taken.quarantine()));
        match names.find(|name| !self.has(name)).filter(|_| !quarantined.is_empty()) {
            Some(name) => self.write_log(&name, Box::new(quarantined.into_iter()), modified_at_ms),
            None => Ok(()),
        }
    }

    fn replace(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut dyn Write, &Path) -> Result<()>,
        confirm: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let owner = self.source.path().file_name().unwrap_or_default().to_string_lossy();
        let scratch = path.with_file_name(format!(".{owner}{SCRATCH_SUFFIX}"));
        self.remove(&scratch)?;
        let write = || -> Result<(), Error> {
            let file = self.disk.open(&scratch, Access::Create).at("create", &scratch)?;
            let mut out = BufWriter::with_capacity(
                256 << 10,
                Appender { file: file.as_ref(), offset_bytes: 0 },
            );
            fill(&mut out, &scratch)?;
            // Synced first: after a power cut the name must not lead to bytes that were lost.
            out.flush().and_then(|()| file.sync()).at("write", &scratch)?;
            confirm()?;
            self.disk.rename(&scratch, path).at("replace", path)
        };
        write().inspect_err(|_| drop(self.remove(&scratch)))
    }

    pub fn rename(&self, from: &Path, to: &LogName) -> Result<()> {
        self.disk.rename(from, &self.path(to)).at("rename", from)
    }

    /// A file that is gone already is no error.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.disk.remove(path).if_present("remove", path).map(drop)
    }

    /// Makes the changes to logs durable.
    pub fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.dir).at("sync", &self.dir)
    }
}

struct Appender<'f> {
    file: &'f dyn DiskFile,
    offset_bytes: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset_bytes, bytes)?;
        self.offset_bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
