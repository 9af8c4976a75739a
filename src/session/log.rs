//! Logs: transcripts, trajectories and the small files that go with them.

use super::{ArchiveReason, Json, LogKind, LogName, clock};
use crate::Result;

/// The longest transcript or trajectory record that a store accepts.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// Readers end a chunk at the first record boundary past this size; a chunk becomes one block.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

/// Stands for a record that damage has destroyed, so that later ones keep their positions. It is
/// on no branch, and no export has it.
pub(crate) const LOST_RECORD: &str = r#"{"type":"clawstore.lost"}"#;
/// Stands within a record for an image, or another long string, that damage has destroyed.
pub(crate) const LOST_TEXT: &str = "[lost to damage]";

/// Describes one file's worth of history.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Log {
    /// Unique among the logs of one [`Sessions`](super::Sessions).
    pub name: LogName,
    /// The key whose history it is, if that is known. Two keys can share a current transcript;
    /// this names one of them.
    pub key: Option<String>,
    /// From the header, else the row, else the name.
    pub session_id: Option<String>,
    /// When it was last written.
    pub modified_at_ms: i64,
    /// Its size where it is kept: compressed in a store.
    pub stored_bytes: u64,
    /// Whether it is in a store's trash.
    pub trashed: bool,
}

impl Log {
    /// What it holds.
    pub fn kind(&self) -> LogKind {
        self.name.kind()
    }

    /// Whether it is in the trash, or OpenClaw deleted its session.
    pub fn is_removed(&self) -> bool {
        self.trashed || self.kind() == LogKind::Archive(ArchiveReason::Deleted)
    }

    /// Whether it is a copy from before a trim, a repair or a compaction.
    pub(crate) fn is_copy(&self) -> bool {
        matches!(self.kind(), LogKind::Checkpoint | LogKind::Archive(ArchiveReason::Backup))
    }

    /// When it was put aside, or else last written.
    pub(crate) fn ended_at_ms(&self) -> i64 {
        self.name.archived_at_ms().unwrap_or(self.modified_at_ms)
    }

    /// Its session id, from its name if nothing else tells.
    pub(crate) fn generation_id(&self) -> &str {
        self.session_id.as_deref().unwrap_or(self.name.session_id_hint())
    }
}

/// A piece of a log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Chunk {
    /// Whole [`records`], each a JSON object and a line feed; or any bytes, in a log of a kind
    /// that has no records.
    Data(Vec<u8>),
    /// Bytes that were no whole record.
    Quarantine {
        /// Where they stood in the file that they came from.
        offset_bytes: u64,
        /// The bytes themselves.
        bytes: Vec<u8>,
    },
}

impl Chunk {
    /// Its bytes, unless they are quarantined.
    pub fn data(&self) -> Option<&[u8]> {
        match self {
            Self::Data(data) => Some(data),
            Self::Quarantine { .. } => None,
        }
    }
}

/// A log being read. Memory is bounded by one chunk.
pub type Chunks<'a> = Box<dyn Iterator<Item = Result<Chunk>> + Send + 'a>;

/// The records of a [`Chunk::Data`], without their line feeds.
pub fn records(data: &[u8]) -> impl Iterator<Item = Json<'_>> {
    lines(data).map(|line| Json::scanned(line.trim_ascii()))
}

/// The lines of a [`Chunk::Data`] exactly as they are, line feeds included.
pub(crate) fn lines(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', data)
        .map(move |end| &data[std::mem::replace(&mut start, end + 1)..=end])
}

/// The first record of a transcript.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    /// The generation's id.
    pub session_id: Option<String>,
    /// When the generation began.
    pub started_at_ms: Option<i64>,
}

impl Header {
    /// The first record of a transcript that begins at `at_ms`.
    pub(crate) fn new_record(session_id: &str, at_ms: i64) -> serde_json::Value {
        let time = crate::session::clock::to_iso(at_ms);
        serde_json::json!({"type": "session", "version": 3, "id": session_id, "timestamp": time, "cwd": "."})
    }

    /// `None` if `record` is no header.
    pub fn of(record: Json<'_>) -> Option<Self> {
        record.get("type")?.is_str("session").then(|| Self {
            session_id: record.text("id").map(Into::into),
            started_at_ms: record.get("timestamp").and_then(clock::from_json),
        })
    }
}
