//! What a source says about itself, and a store remembers, so that a change can be noticed.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The first 16 bytes of a SHA-256.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let hash = Sha256::digest(bytes);
        Self(std::array::from_fn(|index| hash[index]))
    }
}

/// How OpenClaw keeps an agent's sessions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceFormat {
    /// `sessions.json` and JSONL files, up to 2026.7.
    Legacy,
    /// A SQLite database.
    Sqlite {
        /// Its `user_version`.
        schema: u32,
    },
}

/// Differs whenever one of a source's logs has changed. Only the source knows how to read it.
pub(crate) type Version = [u64; 4];

/// Where a source can resume reading a log that has grown. Only the source knows how to read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Bookmark {
    File([u64; 3]),
    Database([u64; 4]),
}
