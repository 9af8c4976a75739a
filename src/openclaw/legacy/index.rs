//! `sessions.json`: which of its rows count, and what is wrong with it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use super::file_reader::{SharedFile, decoded};
use super::index_scanner::{IndexScanner, Item};
use crate::error::IoContext;
use crate::openclaw::salvage::MAX_FLAWS_PER_FILE;
use crate::openclaw::stamp::Stamp;
use crate::session::json::scan::Member;
use crate::session::{Detail, Digest, Findings, Row, Severity};
use crate::{Error, Result, platform};

/// One row as it stands in the file.
pub(in crate::openclaw) struct RawRow<'b> {
    pub key: String,
    /// From the key's opening quote to the row's closing brace.
    pub text: &'b [u8],
    members: &'b [Member],
}

impl RawRow<'_> {
    pub fn row(&self, detail: Detail) -> Row {
        Row::from_members(self.text, self.members, detail)
    }
}

/// One file, of which every pass reads the same bytes even if OpenClaw replaces it.
struct IndexFile {
    path: PathBuf,
    contents: Contents,
    stamp: Stamp,
}

enum Contents {
    Open(Mutex<File>),
    /// A copy in memory, for systems on which an open file cannot be replaced.
    Copied(Vec<u8>),
}

impl IndexFile {
    fn open(path: &Path) -> Result<Option<Self>> {
        let Some(mut file) = platform::open_to_read(path).if_present("open", path)? else {
            return Ok(None);
        };
        let stamp = Stamp::of(&file.metadata().at("read", path)?);
        let contents = if platform::CAN_REPLACE_OPEN_FILES {
            Contents::Open(Mutex::new(file))
        } else {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).at("read", path)?;
            confirm(&file, &stamp, path)?;
            Contents::Copied(bytes)
        };
        Ok(Some(Self { path: path.to_owned(), contents, stamp }))
    }

    fn scanner(&self) -> IndexScanner<impl Read + Send> {
        let input: Box<dyn Read + Send> = match &self.contents {
            Contents::Open(file) => Box::new(SharedFile::new(file)),
            Contents::Copied(bytes) => Box::new(bytes.as_slice()),
        };
        IndexScanner::new(decoded(input))
    }

    fn scan(&self, mut visit: impl FnMut(u64, Item<'_>) -> Result<()>) -> Result<()> {
        let mut scanner = self.scanner();
        while let Some((offset_bytes, item)) = scanner.next().at("read", &self.path)? {
            visit(offset_bytes, item)?;
        }
        match &self.contents {
            Contents::Open(file) => confirm(&crate::sync::locked(file), &self.stamp, &self.path),
            Contents::Copied(_) => Ok(()),
        }
    }
}

/// Fails if `file` has been written in place since it had `stamp`.
fn confirm(file: &File, stamp: &Stamp, path: &Path) -> Result<()> {
    if Stamp::of(&file.metadata().at("read", path)?).same_contents(stamp) {
        Ok(())
    } else {
        Err(Error::SourceChanged { path: path.to_owned() })
    }
}

struct Leftovers<'i, R> {
    scanner: IndexScanner<R>,
    superseded: &'i HashSet<u64>,
    pending: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Leftovers<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.pending.fill_buf()?.is_empty() {
            let bytes = match self.scanner.next()? {
                None => break,
                Some((offset, Item::Row { text, .. })) if self.superseded.contains(&offset) => text,
                Some((_, Item::Row { .. })) => continue,
                Some((_, Item::Unusable(bytes, _) | Item::Garbage(bytes))) => bytes,
            };
            self.pending = Cursor::new(bytes.to_vec());
        }
        self.pending.read(out)
    }
}

/// What one complete pass over the index has found.
#[derive(Default)]
struct Survey {
    damaged: bool,
    /// The offsets of rows whose key has a better row.
    superseded: HashSet<u64>,
    /// The backup that lost rows are taken from, and their offsets in it.
    backup: Option<(IndexFile, HashSet<u64>)>,
}

/// An index that may be damaged or missing.
pub(in crate::openclaw) struct Index {
    path: PathBuf,
    file: Option<IndexFile>,
    /// Newest first.
    pub backups: Vec<PathBuf>,
    survey: OnceLock<Survey>,
    findings: Findings,
}

impl Index {
    pub fn open(path: &Path, findings: &Findings) -> Result<Self> {
        let file = IndexFile::open(path)?;
        Ok(Self {
            path: path.to_owned(),
            file,
            backups: Vec::new(),
            survey: OnceLock::new(),
            findings: findings.clone(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if the file is missing.
    pub fn stamp(&self) -> Option<Stamp> {
        self.file.as_ref().map(|file| file.stamp)
    }

    pub fn is_damaged(&self) -> Result<bool> {
        Ok(self.survey()?.damaged)
    }

    fn survey(&self) -> Result<&Survey> {
        match self.survey.get() {
            Some(survey) => Ok(survey),
            None => self.survey_visiting(&mut |_| Ok(())),
        }
    }

    /// Visits each key's row once.
    pub fn rows(&self, visit: &mut dyn FnMut(RawRow<'_>) -> Result<()>) -> Result<()> {
        let survey = self.survey()?;
        let mut pass = |file: &IndexFile, wanted: &dyn Fn(u64) -> bool| {
            file.scan(|offset_bytes, item| match item {
                Item::Row { key, text, members, .. } if wanted(offset_bytes) => {
                    visit(RawRow { key, text, members })
                }
                _ => Ok(()),
            })
        };
        self.file
            .iter()
            .try_for_each(|file| pass(file, &|offset| !survey.superseded.contains(&offset)))?;
        survey
            .backup
            .iter()
            .try_for_each(|(file, taken)| pass(file, &|offset| taken.contains(&offset)))
    }

    /// Like [`Index::rows`] in half the time, since it does not check the index first. Returns
    /// false if the index turned out to be damaged, and the caller must then discard what was
    /// visited.
    pub fn rows_if_sound(&self, visit: &mut dyn FnMut(RawRow<'_>) -> Result<()>) -> Result<bool> {
        match self.survey.get() {
            Some(_) => self.rows(visit).map(|()| true),
            None => Ok(!self.survey_visiting(visit)?.damaged),
        }
    }

    /// The bytes that [`Index::rows`] leaves out.
    pub fn leftovers(&self) -> Result<Option<impl Read + Send>> {
        let Survey { damaged, superseded, .. } = self.survey()?;
        let file = self.file.as_ref().filter(|_| *damaged);
        Ok(file.map(|file| Leftovers {
            scanner: file.scanner(),
            superseded,
            pending: Cursor::default(),
        }))
    }

    fn survey_visiting(&self, visit: &mut dyn FnMut(RawRow<'_>) -> Result<()>) -> Result<&Survey> {
        let mut survey = Survey { damaged: self.file.is_none(), ..Survey::default() };
        // These sort so that each key's best row comes first. That is its last one, as in
        // JavaScript.
        let mut keys: Vec<(Digest, bool, Reverse<u64>)> = Vec::new();
        let mut garbage: Vec<(u64, u64)> = Vec::new();
        let mut flaw_count = 0;
        let mut report = |code, offset_bytes, what: &str, done: &str| {
            flaw_count += 1;
            if flaw_count <= MAX_FLAWS_PER_FILE {
                self.report(code, offset_bytes, what, done);
            }
        };
        if let Some(file) = &self.file {
            file.scan(|offset_bytes, item| {
                match (item, garbage.last_mut()) {
                    (Item::Row { key, text, members, after_end }, _) => {
                        keys.push((Digest::of(&key), after_end, Reverse(offset_bytes)));
                        return visit(RawRow { key, text, members });
                    }
                    (Item::Unusable(_, why), _) => {
                        report("row_unusable", offset_bytes, why, "it is quarantined")
                    }
                    (Item::Garbage(bytes), Some((start, len))) if *start + *len == offset_bytes => {
                        *len += bytes.len() as u64
                    }
                    (Item::Garbage(bytes), _) => garbage.push((offset_bytes, bytes.len() as u64)),
                }
                survey.damaged = true;
                Ok(())
            })?;
        }
        keys.sort_unstable();
        for (_, _, Reverse(offset_bytes)) in
            keys.chunk_by(|a, b| a.0 == b.0).flat_map(|same_key| &same_key[1..])
        {
            report(
                "key_repeated",
                *offset_bytes,
                "a key has a second row",
                "the one that OpenClaw uses is listed and this one is quarantined",
            );
            survey.superseded.insert(*offset_bytes);
            survey.damaged = true;
        }
        for &(offset_bytes, len) in &garbage {
            let what = match len {
                0 if keys.is_empty() && offset_bytes == 0 => "the index is empty".to_owned(),
                0 => "the index is cut short or lacks a comma".to_owned(),
                _ => format!("{len} bytes cannot be read as a session, and are kept apart"),
            };
            report(
                "index_damaged",
                offset_bytes,
                &what,
                "every whole row and every transcript is kept. To give OpenClaw a sound file, stop it, run \
                 `clawstore doctor --fix` unless you just have, move this file out of its folder, and run \
                 `clawstore sessions restore --all`",
            );
        }
        if let Some(more @ 1..) = flaw_count.checked_sub(MAX_FLAWS_PER_FILE) {
            let message = format!(
                "it has {more} more flaws; every whole row is kept and the rest is quarantined"
            );
            self.findings.add(Severity::Warning, "index_damaged", &self.path, message);
        }
        if self.file.is_none() || !garbage.is_empty() {
            survey.backup = self.rows_from_backup(|key| {
                keys.binary_search_by_key(&key, |(key, ..)| *key).is_ok()
            })?;
        }
        Ok(self.survey.get_or_init(|| survey))
    }

    fn report(&self, code: &'static str, offset_bytes: u64, what: &str, done: &str) {
        let message = format!("at byte {offset_bytes}: {what}; {done}");
        self.findings.add_damage(code, &self.path, offset_bytes, message);
    }

    /// The newest backup that has any row, and those of its rows that the index lacks.
    fn rows_from_backup(
        &self,
        in_index: impl Fn(Digest) -> bool,
    ) -> Result<Option<(IndexFile, HashSet<u64>)>> {
        for path in &self.backups {
            let Some(file) = IndexFile::open(path)? else { continue };
            let mut last_of_key = std::collections::HashMap::new();
            file.scan(|offset_bytes, item| {
                if let Item::Row { key, .. } = item {
                    last_of_key.insert(Digest::of(key), offset_bytes);
                }
                Ok(())
            })?;
            if last_of_key.is_empty() {
                continue;
            }
            last_of_key.retain(|key, _| !in_index(*key));
            if !last_of_key.is_empty() {
                let count = last_of_key.len();
                let message = format!(
                    "{count} row(s) that the index lacks are taken from this backup; they may be out of date"
                );
                self.findings.add(Severity::Warning, "rows_from_backup", path, message);
            }
            return Ok(Some((file, last_of_key.into_values().collect())));
        }
        Ok(None)
    }
}
