//! Why a command failed, what to do about it, and the exit code.

use std::io;
use std::process::ExitCode;

use clawstore::Error;
use serde_json::json;

use super::output::{self, Output, safe};

const FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const MET_DAMAGE: u8 = 3;
const BUSY: u8 = 4;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    Library(Error),
    Usage(String),
    /// Stdout could not be written.
    Output(io::Error),
    /// The command has printed its answer, and the answer is a failure.
    Answered,
    /// Part of the work failed, and that has been reported.
    Reported(ExitCode),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    pub fn refused(reason: impl Into<String>, way_forward: &str) -> Self {
        Error::Refused { reason: reason.into(), way_forward: way_forward.into() }.into()
    }

    /// Prints what is still to be said, and gives the exit code.
    pub fn report(&self, as_json: bool) -> ExitCode {
        if let Some((_, message, hint)) = self.describe() {
            output::to_stderr(&format!("error: {}", safe(&message)));
            hint.iter().for_each(|hint| output::to_stderr(&format!("hint: {}", safe(hint))));
            if as_json {
                self.print_json();
            }
        }
        match self {
            // Whoever closed the pipe has what they wanted.
            Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            Self::Reported(code) => *code,
            Self::Usage(_) => BAD_USAGE.into(),
            Self::Library(Error::Busy { .. }) => BUSY.into(),
            _ => FAILED.into(),
        }
    }

    /// Its name in JSON, its message, and what to do next.
    fn describe(&self) -> Option<(&'static str, String, Option<String>)> {
        match self {
            Self::Answered | Self::Reported(_) => None,
            Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe => None,
            Self::Output(cause) => Some(("io", format!("cannot write the answer: {cause}"), None)),
            Self::Usage(message) => Some(("usage", message.clone(), None)),
            Self::Library(error) => {
                let (kind, hint) = explain(error);
                Some((kind, error.with_causes(), hint))
            }
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        self.describe()
            .map(|(kind, message, hint)| json!({"type": kind, "message": message, "hint": hint}))
            .into()
    }

    pub fn print_json(&self) {
        let mut out = Output::new(false);
        // Stderr has the message if stdout cannot take it.
        let _ = out.json(&json!({"ok": false, "error": self.to_json()})).and_then(|()| out.flush());
    }
}

/// The error's name in JSON, and what to do next.
pub fn explain(error: &Error) -> (&'static str, Option<String>) {
    let (kind, hint) = match error {
        Error::Refused { way_forward, .. } => ("refused", way_forward.as_str()),
        Error::Damaged { .. } => {
            ("damaged", "run `clawstore verify` to see which sessions are affected")
        }
        Error::NewerFormat { .. } => ("newer_format", "upgrade clawstore"),
        Error::Busy { .. } => ("busy", "try again, or wait longer with --lock-timeout SECONDS"),
        Error::SourceChanged { .. } => ("source_changed", "try again, or stop OpenClaw first"),
        Error::WritesStopped { .. } => ("io", "check the disk, then try again"),
        Error::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
            ("io", "free some space, then try again")
        }
        Error::Io { source, .. } if source.kind() == io::ErrorKind::PermissionDenied => {
            ("io", "run clawstore as the user who owns these files")
        }
        Error::Io { .. } => ("io", ""),
        Error::Setting { .. } => {
            ("bad_setting", "correct it in openclaw.json; nothing was changed")
        }
        Error::Unreadable { .. } => {
            ("unreadable", "mend the file or restore it from a backup; nothing was changed")
        }
        Error::Connection { .. } => {
            ("gateway_unreachable", "check that it is running, and its address")
        }
        Error::Rejected { code, .. } if code.starts_with("AUTH_") => {
            ("gateway_refused", "give that Gateway's secret with --token or --password")
        }
        Error::Rejected { .. } => ("gateway_refused", ""),
        Error::NoSummary { .. } => {
            ("no_summary", "nothing was changed; --max-lines needs no model")
        }
        Error::TooLarge { .. } => ("too_large", ""),
        Error::NotFound(_) => ("not_found", ""),
        _ => ("invalid", ""),
    };
    (kind, (!hint.is_empty()).then(|| hint.to_owned()))
}
