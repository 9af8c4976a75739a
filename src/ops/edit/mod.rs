//! Changing a conversation: shortening it, mending it, or giving back what it forgot. The
//! transcript as it was is always kept.

pub(super) mod blocks;
pub(super) mod branch;
mod compact;
mod forgotten;
mod repair;
mod rewind;
mod undo;

pub use compact::{Compaction, trim};
#[cfg(feature = "summaries")]
pub use compact::{Summariser, summarise};
pub(super) use forgotten::{each_stay_forgotten, stay_forgotten};
pub use repair::{Mend, Mending, Repair, plan_repair, repair};
pub use rewind::{Rewind, failing_turns, plan_rewind, rewind};
pub use undo::{Forgetting, Undo, plan_undo, undo};

use super::spool::Records;
use crate::ops::Target;
use crate::session::{LogName, Row, Session, Severity};

/// A change to one session, for a venue to make.
pub(crate) struct Rewrite {
    /// The session, with its row as it will be after the change.
    pub session: Session,
    /// The name that its transcript has, or gets if it has none yet.
    pub transcript: LogName,
    /// Whether `records` are added to the transcript. Otherwise they take its place.
    pub appends: bool,
    pub records: Records,
}

/// Takes out of a row what described the context that the model had before a change.
fn forget_context(row: &mut Row, now_ms: i64) {
    for count in ["inputTokens", "outputTokens", "totalTokens", "totalTokensFresh"] {
        row.remove(count);
    }
    row.unbind_from_cli();
    row.set("updatedAt", now_ms);
}

/// Says where a CLI backend keeps the history that `row` is about to be cut loose from.
fn name_cli_history(target: &Target, row: &Row) {
    let ids = row.cli_session_ids().into_iter().collect();
    for path in target.settings.cli_history_files(&ids) {
        let message = "the session's CLI backend keeps the conversation as it was in this file, \
                       which is left alone and which it no longer resumes";
        target.findings.add(Severity::Warning, "cli_history_kept", &path, message);
    }
}
