//! Changing a conversation: shortening it, mending it, or giving back what it forgot. The
//! transcript as it was is always kept.

pub(super) mod blocks;
pub(super) mod branch;
mod compact;
pub(super) mod endings;
mod repair;
mod rewind;
mod undo;

pub use compact::{Compaction, trim};
#[cfg(feature = "summaries")]
pub use compact::{Summariser, summarise};
pub use repair::{Mend, Mending, Repair, plan_repair, repair};
pub use rewind::{Rewind, failing_turns, plan_rewind, rewind};
pub use undo::{Forgetting, Undo, plan_undo, undo};

use super::spool::Records;
use crate::ops::Target;
use crate::session::{Log, LogName, Row, Session, Severity};

/// A change to one session, for a venue to make.
pub(crate) struct Rewrite {
    /// The session, with its row as it will be after the change.
    pub session: Session,
    /// The name that its transcript has, or gets if it has none yet.
    pub transcript: LogName,
    /// Whether `records` are added to the transcript. Otherwise they take its place.
    pub appends: bool,
    pub records: Records,
    /// The session ids of the generations whose turns it will have.
    pub made_from: Vec<String>,
}

impl Rewrite {
    /// Puts `records`, which come from the session's own transcript, in the place of that.
    fn replacing(session: Session, transcript: LogName, records: Records) -> Self {
        let made_from = Vec::from_iter(session.session_id().map(String::from));
        Self { session, transcript, appends: false, records, made_from }
    }

    /// Notes that the records also have turns from `logs`.
    pub fn joining<'l>(mut self, logs: impl IntoIterator<Item = &'l Log>) -> Self {
        self.made_from.extend(logs.into_iter().map(|log| log.generation_id().to_owned()));
        self
    }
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
