//! OpenClaw's side: its configuration, its paths, its legacy files and its SQLite database.

pub(crate) mod database;
mod sqlite;
