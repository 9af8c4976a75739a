//! Writes agent databases as OpenClaw does, with real SQLite and only the columns that matter.

#![allow(dead_code, clippy::unwrap_used, reason = "each test binary uses a part, and may panic")]

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};
use serde_json::json;
use sha2::{Digest, Sha256};

/// The time given to everything that is written.
pub const WRITTEN_AT_MS: i64 = 1_767_323_045_678;

const TABLES: &str = "
    CREATE TABLE schema_meta (meta_key TEXT NOT NULL PRIMARY KEY, role TEXT,
        schema_version INTEGER, agent_id TEXT);
    CREATE TABLE session_nodes (session_key TEXT NOT NULL PRIMARY KEY,
        current_session_id TEXT NOT NULL, entry_json TEXT NOT NULL);
    CREATE TABLE session_windows (session_id TEXT NOT NULL PRIMARY KEY, session_key TEXT NOT NULL,
        transcript_updated_at INTEGER);
    CREATE TABLE transcript_events (session_id TEXT NOT NULL, seq INTEGER NOT NULL,
        event_json TEXT, created_at INTEGER NOT NULL, PRIMARY KEY (session_id, seq));
    CREATE TABLE transcript_rewrite_watermarks (session_id TEXT NOT NULL PRIMARY KEY,
        generation TEXT NOT NULL);
    CREATE TABLE trajectory_runtime_events (session_id TEXT NOT NULL, seq INTEGER NOT NULL,
        run_id TEXT, event_json TEXT NOT NULL, created_at INTEGER, PRIMARY KEY (session_id, seq));
    CREATE TABLE session_transcript_archives (session_id TEXT NOT NULL, generation TEXT NOT NULL,
        session_key TEXT, reason TEXT, encoding TEXT, archive_blob BLOB, archive_sha256 TEXT,
        archive_name TEXT UNIQUE, created_at INTEGER, PRIMARY KEY (session_id, generation));
    CREATE TABLE auth_profile_store (store_key TEXT NOT NULL PRIMARY KEY, store_json TEXT);";

const ADDED_BY_SCHEMA_23: &str = "
    ALTER TABLE transcript_events ADD COLUMN event_zstd BLOB;
    ALTER TABLE transcript_events ADD COLUMN event_utf8_bytes INTEGER;
    CREATE TABLE session_transcript_cold_archives (session_id TEXT NOT NULL PRIMARY KEY,
        archive_name TEXT UNIQUE, archive_sha256 TEXT, event_count INTEGER, archive_bytes INTEGER,
        last_seq INTEGER, archived_at INTEGER, storage TEXT, archive_blob BLOB);";

/// OpenClaw's code does what these triggers do.
const TIMES: &str = "
    ALTER TABLE session_nodes ADD COLUMN updated_at INTEGER;
    UPDATE session_nodes SET updated_at = entry_json ->> 'updatedAt';
    CREATE INDEX idx_agent_session_nodes_updated_at ON session_nodes (updated_at DESC, session_key);
    CREATE TRIGGER row_moves AFTER INSERT ON session_nodes BEGIN
        UPDATE session_nodes SET updated_at = NEW.entry_json ->> 'updatedAt' WHERE rowid = NEW.rowid;
    END;
    CREATE TRIGGER transcript_moves AFTER INSERT ON transcript_events BEGIN
        UPDATE session_windows
        SET transcript_updated_at = coalesce(transcript_updated_at + 1, NEW.created_at)
        WHERE session_id = NEW.session_id;
    END;";

/// An open database in WAL mode. Each call commits, unless `run("BEGIN")` came before it.
/// Dropping it checkpoints, and removes the `-wal` and `-shm`.
pub struct AgentDatabaseWriter {
    /// For whatever has no method here.
    pub sql: Connection,
    /// The database file.
    pub path: PathBuf,
    /// Where archive files and `cold/` go.
    pub sessions_folder: PathBuf,
}

impl AgentDatabaseWriter {
    /// Creates `state/agents/<agent_id>/agent/openclaw-agent.sqlite`, with schema 19 or 23.
    pub fn create(state: &Path, agent_id: &str, schema: u32) -> Self {
        let agent = state.join("agents").join(agent_id);
        let writer = Self::create_at(&agent.join("agent/openclaw-agent.sqlite"), agent_id, schema);
        Self { sessions_folder: agent.join("sessions"), ..writer }
    }

    /// Creates a database for a custom selector, with its files beside it.
    pub fn create_at(path: &Path, agent_id: &str, schema: u32) -> Self {
        let sessions_folder = path.parent().unwrap().to_owned();
        fs::create_dir_all(&sessions_folder).unwrap();
        let writer =
            Self { sql: Connection::open(path).unwrap(), path: path.into(), sessions_folder };
        writer.run(&format!(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;
             PRAGMA user_version = {schema}; {TABLES} {}",
            if schema >= 23 { ADDED_BY_SCHEMA_23 } else { "" }
        ));
        writer.execute(
            "INSERT INTO schema_meta VALUES ('primary', 'agent', ?, ?)",
            (schema, agent_id),
        );
        writer
    }

    /// From now on the database has the times by which a reader can tell what has moved.
    pub fn keep_times(&self) {
        self.run(TIMES);
    }

    /// Runs any statements.
    pub fn run(&self, sql: &str) {
        self.sql.execute_batch(sql).unwrap();
    }

    /// Does what `openclaw memory forget` does.
    pub fn forget(&self, id: &str) {
        self.run(&format!(
            "CREATE TABLE IF NOT EXISTS memory_session_tombstones (session_id TEXT PRIMARY KEY);
             INSERT INTO memory_session_tombstones (session_id) VALUES ('{id}')"
        ));
    }

    /// The answer to a query for one number.
    pub fn number(&self, sql: &str) -> usize {
        self.sql.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap() as usize
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) {
        self.sql.prepare_cached(sql).unwrap().execute(values).unwrap();
    }

    /// Sets a key's row, and gives its current generation a window. `{}` is a placeholder.
    pub fn put_row(&self, key: &str, session_id: &str, row: &str) {
        self.execute(
            "INSERT OR REPLACE INTO session_nodes (session_key, current_session_id, entry_json)
             VALUES (?, ?, ?)",
            (key, session_id, row),
        );
        self.add_window(key, session_id);
    }

    /// Records that a generation, current or earlier, belongs to a key.
    pub fn add_window(&self, key: &str, session_id: &str) {
        self.execute(
            "INSERT OR IGNORE INTO session_windows VALUES (?, ?, NULL)",
            (session_id, key),
        );
    }

    fn append_to(&self, table: &str, column: &str, session_id: &str, value: impl rusqlite::ToSql) {
        let sql = format!(
            "INSERT INTO {table} (session_id, seq, {column}, created_at)
             SELECT ?1, coalesce(max(seq) + 1, 0), ?2, ?3 FROM {table} WHERE session_id = ?1"
        );
        self.execute(&sql, (session_id, value, WRITTEN_AT_MS));
    }

    /// Appends a transcript event as text.
    pub fn append(&self, session_id: &str, event: &str) {
        self.append_to("transcript_events", "event_json", session_id, event);
    }

    /// Appends a transcript event as a zstd frame. Needs schema 23.
    pub fn append_compressed(&self, session_id: &str, event: &str) {
        self.append_to("transcript_events", "event_zstd", session_id, compress(event));
        let sql =
            "UPDATE transcript_events SET event_utf8_bytes = ? WHERE rowid = last_insert_rowid()";
        self.execute(sql, [event.len() as i64]);
    }

    /// Appends a trajectory event.
    pub fn append_trajectory(&self, session_id: &str, event: &str) {
        self.append_to("trajectory_runtime_events", "event_json", session_id, event);
    }

    /// Replaces all of a transcript's events, and its watermark with them.
    pub fn rewrite(&self, session_id: &str, events: &[&str]) {
        self.execute("DELETE FROM transcript_events WHERE session_id = ?", [session_id]);
        events.iter().for_each(|event| self.append(session_id, event));
        let sql =
            "INSERT OR REPLACE INTO transcript_rewrite_watermarks VALUES (?, hex(randomblob(16)))";
        self.execute(sql, [session_id]);
    }

    /// Adds a deleted transcript as both a blob and a file, whose path is returned.
    pub fn add_archive(&self, key: &str, session_id: &str, events: &[&str]) -> PathBuf {
        let blob = compress(&events.iter().map(|event| format!("{event}\n")).collect::<String>());
        let hash = sha256(&blob);
        let generation = &hash[..32];
        let name = format!("{session_id}.jsonl.deleted.2026-01-02T03-04-05.678Z.{generation}.zst");
        self.execute(
            "INSERT INTO session_transcript_archives VALUES (?, ?, ?, 'deleted', 'zstd', ?, ?, ?, ?)",
            params![session_id, generation, key, blob, hash, name, WRITTEN_AT_MS],
        );
        write_file(&self.sessions_folder, &name, &blob)
    }

    /// Replaces a transcript's rows by a cold file, whose path is returned. Needs schema 23.
    pub fn make_cold(&self, session_id: &str, events: &[&str]) -> PathBuf {
        let mut text =
            format!("{}\n", json!({"kind": "header", "version": 1, "sessionId": session_id}));
        for (seq, event) in events.iter().enumerate() {
            text += &format!(
                "{}\n",
                json!({"kind": "event", "row": {"seq": seq, "event_json": event}})
            );
            text += &format!("{}\n", json!({"kind": "identity", "row": {"seq": seq}}));
        }
        let blob = compress(&text);
        let hash = sha256(&blob);
        let name = format!("{hash}.jsonl.zst");
        self.execute("DELETE FROM transcript_events WHERE session_id = ?", [session_id]);
        self.execute(
            "INSERT INTO session_transcript_cold_archives
             VALUES (?1, ?2, ?3, ?4, ?5, ?4 - 1, ?6, 'file', NULL)",
            params![session_id, name, hash, events.len() as i64, blob.len() as i64, WRITTEN_AT_MS],
        );
        write_file(&self.sessions_folder.join("cold"), &name, &blob)
    }
}

fn compress(text: &str) -> Vec<u8> {
    zrip::compress(text.as_bytes(), 1).unwrap()
}

/// In lower-case hex.
pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join(name), bytes).unwrap();
    folder.join(name)
}
