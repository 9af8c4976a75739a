//! What was noticed on the way, short of failing.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Serialize, Serializer};

use crate::sync::locked;

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing is wrong.
    Info,
    /// Something is wrong, and everything that could be kept was kept.
    Warning,
    /// Some data could not be reached.
    Error,
}

/// One thing noticed in one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// Names the kind of finding, in `snake_case`. Stable across releases.
    pub code: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// The file concerned.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// What was wrong, what was done, and what is left to do. Never quotes a transcript.
    pub message: String,
    /// Where in the file, if it concerns bytes that could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset_bytes: Option<u64>,
}

fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Finding {
    /// Whether some bytes could not be read, so that an answer may be incomplete.
    pub fn is_damage(&self) -> bool {
        self.severity == Severity::Error || self.offset_bytes.is_some()
    }
}

/// Collects findings. Clones share one list, across threads too.
#[derive(Debug, Clone, Default)]
pub struct Findings(Arc<Mutex<Vec<Finding>>>);

impl Findings {
    pub(crate) fn add(
        &self,
        severity: Severity,
        code: &'static str,
        path: &Path,
        message: impl Into<String>,
    ) {
        let (path, message) = (path.to_owned(), message.into());
        locked(&self.0).push(Finding { code, severity, path, message, offset_bytes: None });
    }

    /// Bytes from `offset_bytes` on could not be read.
    pub(crate) fn add_damage(
        &self,
        code: &'static str,
        path: &Path,
        offset_bytes: u64,
        message: impl Into<String>,
    ) {
        let (path, message, offset_bytes) = (path.to_owned(), message.into(), Some(offset_bytes));
        locked(&self.0).push(Finding {
            code,
            severity: Severity::Warning,
            path,
            message,
            offset_bytes,
        });
    }

    /// Takes back what no longer holds.
    pub(crate) fn retract(&self, code: &str, path: &Path) {
        locked(&self.0).retain(|finding| finding.code != code || finding.path != path);
    }

    /// Whether any finding so far has this code.
    pub fn has(&self, code: &str) -> bool {
        locked(&self.0).iter().any(|finding| finding.code == code)
    }

    /// Whether any finding so far [is damage](Finding::is_damage).
    pub fn has_damage(&self) -> bool {
        locked(&self.0).iter().any(Finding::is_damage)
    }

    /// Everything collected so far, worst first and without repeats. Leaves the list empty.
    pub fn take(&self) -> Vec<Finding> {
        fn order(f: &Finding) -> impl Ord + '_ {
            (std::cmp::Reverse(f.severity), f.code, &f.path, f.offset_bytes, &f.message)
        }
        let mut findings = std::mem::take(&mut *locked(&self.0));
        findings.sort_by(|a, b| order(a).cmp(&order(b)));
        findings.dedup();
        findings
    }
}
