//! Findings about rows and transcripts that parse, but are inconsistent.

use crate::openclaw::{Source, SourceLog};
use crate::session::{
    Digest, Facts, Fault, Findings, Health, Log, LogKind, Session, Severity, key,
};

const WEDGED: &str =
    "a model provider may refuse the session until `sessions repair` mends it or it is reset";
const NOT_IN_USE: &str = "no chat uses this transcript any more, so you need do nothing";
const HARMLESS: &str = "nothing is left to do";

#[derive(Default)]
pub(super) struct HealthCheck(Health);

impl HealthCheck {
    pub fn push(&mut self, facts: impl IntoIterator<Item = Facts>) {
        facts.into_iter().for_each(|facts| self.0.push(facts));
    }

    /// Reports the faults that were found. `log` carries the session id from the transcript's
    /// header.
    pub fn report(self, source: &SourceLog, log: &Log, findings: &Findings) {
        let label = if source.in_database { format!("{}: ", log.name) } else { String::new() };
        let warn = |code, what: &str, left: &str| {
            let left = if source.is_current { left } else { NOT_IN_USE };
            findings.add(
                Severity::Warning,
                code,
                &source.path,
                format!("{label}{what}; every record is kept as it is; {left}"),
            );
        };
        // For a current transcript, the source's id is the row's. The two can differ because one
        // OpenClaw release gives a new session the old file.
        if log.session_id != source.log.session_id && log.kind() == LogKind::Transcript {
            let named_by = if source.is_current { "its row" } else { "the file's name" };
            warn(
                "header_id_mismatch",
                &format!("the header has another session id than {named_by}"),
                HARMLESS,
            );
        }
        for same in self.0.finish().faults.chunk_by(|a, b| a.0 == b.0) {
            let (code, what, left) = match same[0].0 {
                Fault::NoHeader => {
                    ("header_missing", "is no session header", "`sessions repair` can add one")
                }
                Fault::SecondHeader => ("header_repeated", "is a second session header", HARMLESS),
                Fault::RepeatedId => {
                    ("entry_id_repeated", "has the id of an earlier one", HARMLESS)
                }
                Fault::ParentLater => (
                    "parent_cycle",
                    "names a later record or itself as its parent",
                    "it is read in file order",
                ),
                Fault::ParentMissing => (
                    "parent_missing",
                    "names a parent that is not there",
                    "it is read in file order",
                ),
                // An unmatched tool call matters only in a transcript that is still sent to a
                // model.
                _ if !source.is_current => continue,
                Fault::CallWithoutResult => {
                    ("tool_call_unanswered", "has a tool call without a result", WEDGED)
                }
                Fault::ResultWithoutCall => {
                    ("tool_result_unmatched", "is a tool result without a call", WEDGED)
                }
            };
            let more = if same.len() > 1 {
                format!(" (and {} more)", same.len() - 1)
            } else {
                String::new()
            };
            warn(code, &format!("record {}{more} {what}", same[0].1 + 1), left);
        }
    }
}

/// Looks for oddities in rows that were read without errors.
#[derive(Default)]
pub(super) struct RowCheck {
    /// The digest of every key after case folding.
    folded: Vec<Digest>,
    /// The keys that case folding changes.
    unfolded: Vec<String>,
    relocated: u64,
}

impl RowCheck {
    pub fn push(&mut self, source: &Source, session: &Session, findings: &Findings) {
        let (key, named) = (&session.key, session.row.text("sessionFile"));
        let folded = key
            .chars()
            .any(char::is_uppercase)
            .then(|| key::fold(key))
            .filter(|folded| folded != key);
        self.folded.push(Digest::of(folded.as_ref().unwrap_or(key)));
        self.unfolded.extend(folded.map(|_| key.clone()));
        match (&session.transcript, named) {
            (None, Some(path)) if !path.starts_with("sqlite:") => {
                let message = format!(
                    "{key} names a transcript that is not in the sessions folder; its row is kept; `sessions cleanup --fix-missing` removes such rows"
                );
                findings.add(Severity::Warning, "transcript_missing", source.path(), message);
            }
            (Some(name), Some(path)) => {
                self.relocated +=
                    u64::from(source.folder().join(&*path) != source.folder().join(name.as_str()))
            }
            _ => {}
        }
        if session.transcript.is_some() && session.session_id().is_none() {
            let message =
                format!("{key} has a transcript and no sessionId; both are kept; {HARMLESS}");
            findings.add(Severity::Warning, "session_id_missing", source.path(), message);
        }
    }

    pub fn report(mut self, source: &Source, findings: &Findings) {
        self.folded.sort_unstable();
        for key in self.unfolded {
            let folded = Digest::of(key::fold(&key));
            if self.folded.get(self.folded.partition_point(|other| *other < folded) + 1)
                == Some(&folded)
            {
                let message = format!(
                    "{key} differs from another key only in case, and OpenClaw uses just one; both are kept; {HARMLESS}"
                );
                findings.add(Severity::Warning, "keys_differ_in_case", source.path(), message);
            }
        }
        if self.relocated > 0 {
            let message = format!(
                "{} row(s) have a stale sessionFile, as after a move; their transcripts were found here; {HARMLESS}",
                self.relocated
            );
            findings.add(Severity::Info, "session_file_stale", source.path(), message);
        }
    }
}
