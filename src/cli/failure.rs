//! Why a command failed, what to do about it, and the exit code.

use std::io;
use std::process::ExitCode;

use clawstore::Error;
use serde_json::json;

use super::output::{self, Output, safe};

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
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
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl Failure {
    pub fn report(self, as_json: bool) -> ExitCode {
        let (code, kind, message, hint) = match self {
            // Whoever closed the pipe has what they wanted.
            Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Self::Answered => return ExitCode::from(FAILED),
            Self::Output(cause) => {
                (FAILED, "io", format!("cannot write the answer: {cause}"), None)
            }
            Self::Usage(message) => (BAD_USAGE, "usage", message, None),
            Self::Library(error) => {
                let (kind, hint) = explain(&error);
                (
                    if matches!(error, Error::Busy { .. }) { BUSY } else { FAILED },
                    kind,
                    error.with_causes(),
                    hint,
                )
            }
        };
        output::to_stderr(&format!("error: {}", safe(&message)));
        hint.iter().for_each(|hint| output::to_stderr(&format!("hint: {}", safe(hint))));
        if as_json {
            print_json(kind, &message, hint.as_deref());
        }
        ExitCode::from(code)
    }
}

fn print_json(kind: &str, message: &str, hint: Option<&str>) {
    let mut out = Output::new(false);
    // Stderr has the message if stdout cannot take it.
    let _ = out
        .json(&json!({"ok": false, "error": {"type": kind, "message": message, "hint": hint}}))
        .and_then(|()| out.flush());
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

/// Also handles `--help` and `--version`, which clap delivers as errors.
pub fn report_usage(usage: &clap::Error) -> ExitCode {
    if !usage.use_stderr() {
        // A closed pipe is no failure.
        let _ = usage.print();
        return ExitCode::SUCCESS;
    }
    // The message quotes the arguments, which may hold anything.
    let message = usage.render().to_string();
    message.trim_end().split('\n').for_each(|line| output::to_stderr(&safe(line)));
    if std::env::args_os().any(|argument| argument == "--json") {
        print_json(
            "usage",
            message.lines().next().unwrap_or_default().trim_start_matches("error: "),
            None,
        );
    }
    ExitCode::from(BAD_USAGE)
}

/// The store turns redb's panics on damaged pages into errors, which say all there is to say.
pub fn quieten_database_panics() {
    let default = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !clawstore::store::is_guarded() {
            default(panic);
        }
    }));
}
