//! OpenClaw's side: its configuration, its paths, its legacy files and its SQLite database.

mod sqlite;
