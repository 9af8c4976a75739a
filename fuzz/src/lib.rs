//! What the targets share.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use clawstore::Result;
use clawstore::openclaw::{Install, Source};
use clawstore::ops::{Intent, Scope, Selection, Target};
use clawstore::session::{Chunk, Detail, Findings, Json, LogName, Session, Sessions};
use serde_json::Value;
use tempfile::TempDir;

#[path = "../../tests/support/model.rs"]
pub mod model;
#[path = "../../tests/support/sim_disk.rs"]
pub mod sim_disk;

/// A migration costs as much as many reads, so only one input in this many gets one.
const MIGRATE_ONE_IN: u32 = 32;
const BLOCK_MAGIC: &[u8] = b"\xc1blk";
const BLOCK_HEADER_BYTES: usize = 52;

/// An install whose agent `main` has the given files.
pub struct Agent {
    pub state_dir: TempDir,
    pub findings: Findings,
    install: Arc<Install>,
}

impl Agent {
    pub fn with(files: &[(&str, &[u8])]) -> Self {
        let state_dir = tempfile::tempdir().unwrap();
        for (name, bytes) in files {
            let path = state_dir.path().join("agents/main").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        let install = Arc::new(Install::at(&state_dir).unwrap());
        Self { state_dir, findings: Findings::default(), install }
    }

    pub fn read(&self) -> Result<Contents> {
        let location = self.install.default_location("main");
        let read = || Contents::of(&Source::open(&location, &self.findings)?);
        match read() {
            // It has met damage in a database, which the next read salvages.
            Err(clawstore::Error::SourceChanged { .. }) => read(),
            outcome => outcome,
        }
    }

    /// A store must hold all that reading in place gave.
    pub fn sometimes_migrate(&self, input: &[u8], in_place: &Contents) {
        if !crc32fast::hash(input).is_multiple_of(MIGRATE_ONE_IN) {
            return;
        }
        let (options, all) = (Default::default(), Selection::Default);
        let target = Target::select(&self.install, &all, Intent::Change, &options, &self.findings);
        let target = target.unwrap().remove(0);
        target.migrate(&|_| {}).unwrap();
        assert_eq!(
            clawstore::ops::admin::verify(&target)
                .unwrap()
                .map_or(Vec::new(), |found| found.problems),
            []
        );
        assert_eq!(
            target.read(Scope::Everything, |view| Contents::of(&**view)).unwrap(),
            *in_place
        );
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub sessions: BTreeMap<String, Session>,
    pub logs: BTreeMap<LogName, LogContents>,
}

#[derive(Debug, Default, PartialEq)]
pub struct LogContents {
    pub data: Vec<u8>,
    /// By offset.
    pub quarantine: BTreeMap<u64, Vec<u8>>,
}

impl Contents {
    pub fn of(sessions: &dyn Sessions) -> Result<Self> {
        let mut all = Self::default();
        sessions.scan(Detail::Whole, &mut |session| {
            all.sessions.insert(session.key.clone(), session);
            Ok(())
        })?;
        for log in sessions.logs()? {
            let mut contents = LogContents::default();
            for chunk in sessions.read(&log.name)? {
                match chunk? {
                    Chunk::Data(data) => contents.data.extend(data),
                    Chunk::Quarantine { offset_bytes, bytes } => {
                        assert_eq!(contents.quarantine.insert(offset_bytes, bytes), None);
                    }
                }
            }
            assert_eq!(all.logs.insert(log.name, contents), None);
        }
        Ok(all)
    }
}

/// What `serde_json` reads, unless it may be deeper than [`Json::to_value`] goes.
pub fn strict(text: &[u8]) -> Option<Value> {
    let openers = text.iter().filter(|byte| b"{[".contains(byte)).count();
    serde_json::from_slice(text).ok().filter(|_| openers <= 100)
}

/// By `serde_json`'s grammar, with no limit on depth or numbers and no check of the encoding.
pub fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok()
}

pub fn assert_is_record(line: &[u8]) {
    let is_object = Json::parse(line).is_some_and(Json::is_object);
    assert!(is_object && is_json(line), "no record: {}", line.escape_ascii());
}

pub fn is_space(byte: u8) -> bool {
    b" \n\r\t".contains(&byte)
}

/// JSON values without white space, and with the control characters in their strings escaped.
pub fn compact(text: &[u8]) -> Vec<u8> {
    let (mut out, mut in_string, mut escaped) = (Vec::new(), false, false);
    for &byte in text {
        match byte {
            ..b' ' if in_string => out.extend(format!("\\u{byte:04x}").bytes()),
            _ if in_string || !is_space(byte) => out.push(byte),
            _ => {}
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
    }
    out
}

/// A file with such a mark is decoded first, so that its bytes are not its text's.
pub fn has_byte_order_mark(file: &[u8]) -> bool {
    matches!(file, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0xef, 0xbb, 0xbf, ..])
}

pub fn contains(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}

/// Corrects the checksums in a segment, and returns where its blocks seem to start.
pub fn seal_blocks(segment: &mut [u8]) -> Vec<usize> {
    let starts = Vec::from_iter(memchr::memmem::find_iter(segment, BLOCK_MAGIC));
    starts.iter().rev().for_each(|&at| _ = seal(&mut segment[at..]));
    starts
}

/// Gives a block its checksum, unless a reserved byte asks to leave it damaged.
fn seal(block: &mut [u8]) -> Option<()> {
    let header = block.first_chunk::<BLOCK_HEADER_BYTES>().filter(|header| header[18] == 0)?;
    let number = |at: usize, len: usize| {
        header[at..at + len].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    let end = BLOCK_HEADER_BYTES + number(8, 4) + number(12, 2) + number(14, 2);
    let checksum = crc32fast::hash(block.get(8..end)?);
    block[4..8].copy_from_slice(&checksum.to_le_bytes());
    Some(())
}
