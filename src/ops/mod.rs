//! What an operator does: find the sessions, read them, migrate them, export them.
//!
//! Start from [`Target::select`].

mod audit;
mod bundle;
mod cleanup;
mod compact;
mod demo;
mod doctor;
mod export;
mod folder;
mod generations;
mod import;
pub mod ingest;
mod listing;
mod owner;
mod recall;
mod repair;
mod resolve;
mod safekeeping;
mod search;
mod select;
mod show;
mod spool;
mod status;
mod tail;
mod target;
mod trash;
mod usage;
mod venue;
mod with_trash;

pub use audit::{Risk, RiskLevel, audit};
pub use bundle::{Bundle, BundleRequest};
pub use cleanup::{Cleanup, CleanupOptions, OverLimit, Removed, Swept, keep_under_cap};
pub(crate) use compact::lines_without_orphans;
pub use compact::{Compaction, Summariser, summarise, trim};
pub use demo::write_sample_install;
pub use doctor::Diagnosis;
pub use export::{Exported, export};
pub use generations::{Generation, Subject};
pub use import::{ByteCounts, Progress};
pub use listing::{Listed, Listing, list};
pub use owner::Owner;
pub use recall::Recall;
pub use repair::{Mend, Mending, Repair};
pub use resolve::{resolve, resolve_each};
pub use search::{Case, Hit, Hits, Pattern, Search};
pub use select::{Intent, Selection};
pub use show::{Conversation, Extent};
pub use status::Status;
pub use tail::{Activity, Tail};
pub use target::{Scope, Target, View};
pub use trash::{Holder, Purge, Restore, Restored};
pub use usage::{BytesByContent, BytesByKind, DiskUsage};
pub use venue::Venue;
