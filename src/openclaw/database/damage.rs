//! Describes the tables so that a salvage can recognise their rows, and works out what a damaged
//! database has lost.

use std::collections::BTreeMap;

use super::{AgentDatabase, FORGOTTEN_TABLE, PLACEHOLDER_ROW, tables};
use crate::Result;
use crate::openclaw::sqlite::Kind::{Any, Integer, Text};
use crate::openclaw::sqlite::{Layout, Values};
use crate::session::{Json, Row};

const ZSTD_MAGIC: [u8; 4] = zrip::frame::ZSTD_MAGIC.to_le_bytes();
const SHA256_DIGITS: usize = 64;

/// The tables that a salvage looks for. No row of a table with credentials passes these tests.
pub(super) const LAYOUTS: [Layout; 7] = [
    Layout {
        name: tables::NODES,
        columns: &[("session_key", Text), ("current_session_id", Text), ("entry_json", Text)],
        is_convincing: |value| {
            let row = value("entry_json");
            let id = Json::parse(&row).and_then(|row| row.text("sessionId"));
            has_key(value)
                && (row == PLACEHOLDER_ROW
                    || id.is_some_and(|id| id.as_bytes() == value("current_session_id")))
        },
    },
    Layout {
        name: tables::WINDOWS,
        columns: &[("session_id", Text), ("session_key", Text)],
        is_convincing: has_key,
    },
    Layout {
        name: tables::TRANSCRIPTS,
        columns: &[
            ("session_id", Text),
            ("seq", Integer),
            ("event_json", Any),
            ("created_at", Integer),
            ("event_zstd", Any),
        ],
        is_convincing: |value| has_event(value) || value("event_zstd").starts_with(&ZSTD_MAGIC),
    },
    Layout {
        name: tables::TRAJECTORIES,
        columns: &[
            ("session_id", Text),
            ("seq", Integer),
            ("run_id", Any),
            ("event_json", Text),
            ("created_at", Integer),
        ],
        is_convincing: has_event,
    },
    Layout {
        name: tables::ARCHIVES,
        columns: &[
            ("session_id", Text),
            ("generation", Any),
            ("session_key", Any),
            ("reason", Any),
            ("encoding", Text),
            ("archive_blob", Any),
            ("archive_sha256", Text),
            ("archive_name", Text),
            ("created_at", Any),
        ],
        is_convincing: |value| has_archive(value) && has_key(value),
    },
    Layout {
        name: tables::COLD,
        columns: &[
            ("session_id", Text),
            ("generation", Any),
            ("archive_name", Text),
            ("archive_sha256", Text),
            ("event_count", Integer),
            ("raw_bytes", Any),
            ("archive_bytes", Any),
            ("last_seq", Any),
            ("archived_at", Any),
            ("storage", Any),
            ("archive_blob", Any),
        ],
        is_convincing: has_archive,
    },
    Layout { name: FORGOTTEN_TABLE, columns: &[("session_id", Text)], is_convincing: |_| false },
];

fn has_key(value: Values<'_>) -> bool {
    let key = value("session_key");
    key.starts_with(b"agent:") || key == b"global" || key == b"unknown"
}

fn has_event(value: Values<'_>) -> bool {
    Json::parse(&value("event_json")).is_some_and(|event| event.text("type").is_some())
}

fn has_archive(value: Values<'_>) -> bool {
    value("archive_sha256").len() == SHA256_DIGITS
        && memchr::memmem::find(&value("archive_name"), b".jsonl").is_some()
}

/// A transcript that lacks events.
#[derive(Debug, Clone)]
pub(crate) struct Gap {
    pub session_id: String,
    /// A lower bound on the missing events, since those at the end may have left no trace.
    pub missing: u64,
    pub found: u64,
    /// Whether the transcript's last events are known to be among the missing.
    pub lacks_end: bool,
}

/// What was found of a damaged database.
#[derive(Default)]
pub(crate) struct Damage {
    /// The parts of the file that are damaged.
    parts: String,
    pub gaps: Vec<Gap>,
    /// Substitute rows for the keys whose row was lost, each with its session id.
    pub remade: BTreeMap<String, (String, Row)>,
}

impl Damage {
    /// What is wrong, and what to do. `lacked_by_store` is how many of the missing events a store
    /// has no copy of, once it has caught up.
    pub fn describe(&self, lacked_by_store: Option<u64>) -> String {
        let mut sentences = vec![format!("the database is damaged ({})", self.parts)];
        let missing = self.gaps.iter().fold(0_u64, |sum, gap| sum.saturating_add(gap.missing));
        let in_file = format!(
            "All that is still whole was read, but in this file {} conversation(s) lack at least \
             {missing} event(s)",
            self.gaps.len()
        );
        sentences.push(match lacked_by_store {
            _ if self.gaps.is_empty() => {
                "All that is still whole was read, and no gap was found in any conversation".into()
            }
            None => in_file,
            Some(0) => {
                format!("{in_file}. The store had copied those before, so they are not lost")
            }
            Some(count) => {
                format!("{in_file}. At least {count} of those are not in the store either. The restore looks for them in older copies of the chats, such as a backup")
            }
        });
        if let count @ 1.. = self.remade.len() {
            sentences.push(format!(
                "The file has lost the label and settings of {count} session(s), which come back \
                 only if the store had copied them before"
            ));
        }
        sentences.push(
            "To give OpenClaw a sound database, stop it, run `clawstore doctor --fix` unless you \
             just have, move this file and its -wal and -shm files to another folder, and run \
             `clawstore sessions restore --all`, with --from DIR if you have a backup"
                .into(),
        );
        sentences.join(". ")
    }
}

impl AgentDatabase {
    /// Fails if a table is damaged or differs from its index. This reads every page of the tables.
    pub fn check(&self) -> Result<()> {
        self.sqlite.check(&LAYOUTS)
    }

    /// Works out what has been lost. `None` if the database is sound.
    pub(super) fn assess(&self) -> Result<Option<Damage>> {
        let (sqlite, tables, mut damage) = (&self.sqlite, &self.tables, Damage::default());
        if sqlite.damage().is_empty() {
            return Ok(None);
        }
        // For each key, the generation that was written last.
        let mut latest = BTreeMap::new();
        for (id, generation) in self.generations()? {
            let is_cold = generation.cold_rowid.is_some();
            let gap = tables.transcripts.found_and_missing(sqlite, &id, is_cold)?;
            let at_ms = tables.transcripts.summary(sqlite, &id, i64::MAX)?.modified_at_ms;
            if let Some(key) = generation.key.filter(|_| gap.found > 0 || is_cold) {
                let known = latest.entry(key).or_default();
                *known = (at_ms, gap.session_id.clone()).max(std::mem::take(known));
            }
            if gap.missing > 0 {
                damage.gaps.push(gap);
            }
        }
        for row in sqlite.rows(&tables.nodes.table) {
            latest.remove(&row?.text(tables.nodes.key)?.unwrap_or_default());
        }
        for (key, (at_ms, session_id)) in latest {
            let mut row = Row::default();
            row.set("sessionId", session_id.as_str());
            row.set("updatedAt", at_ms.unwrap_or(0));
            damage.remade.insert(key, (session_id, row));
        }

        damage.parts = sqlite.damage().join(", ");
        Ok(Some(damage))
    }
}
