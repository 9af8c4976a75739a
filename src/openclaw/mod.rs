//! OpenClaw's side: its configuration, its paths, its legacy files, its SQLite database and its
//! Gateway.
//!
//! An [`Install`] finds each agent's [`Location`], and a [`Source`] reads what is there without
//! creating or changing a file.

mod bookmark;
mod channels;
mod config;
mod database;
mod env_file;
mod environment;
pub(crate) mod erasing;
mod importer;
mod install;
mod legacy;
mod location;
mod media;
mod outside;
mod plugin;
mod prices;
mod program;
mod release;
mod running;
mod salvage;
mod secret;
mod source;
mod sqlite;
mod stamp;
pub(crate) mod wire;
pub(crate) mod zstd;

pub(crate) use bookmark::{Bookmark, Version};
pub(crate) use channels::{ANYONE, Account};
pub use config::{Agents, Config, Model};
pub use database::DatabaseBytes;
pub(crate) use database::{DAMAGE_CODE, Gap};
pub(crate) use database::{Outline, OutlineStamp, OutlineSummary};
pub use environment::Environment;
pub(crate) use importer::{Importer, Staging, clear_staged, has_staged};
pub use install::Install;
pub(crate) use legacy::{
    EMPTY_INDEX_BYTES, IndexWriter, bytes_in_index, covers_all, index_member, named_file,
};
pub use location::Location;
pub(crate) use location::identity_of_database;
pub(crate) use location::wal_of;
#[cfg(feature = "gateway")]
pub(crate) use plugin::draft_key;
pub use plugin::is_plugin_enabled;
pub(crate) use plugin::{PluginInstaller, has_plugin};
pub(crate) use prices::{Price, Prices};
pub(crate) use program::Program;
pub use running::Process;
pub use secret::Secret;
pub use source::Source;
pub(crate) use source::{LogEnd, LogReader, SourceLog, same_record};
