//! The crate's one error type.

mod missing;
mod refusal;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::missing::Missing;
pub use self::refusal::Refusal;

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each variant calls for a different response, and none quotes a transcript.
///
/// Errors are `Clone` because one failed commit answers every write in its batch.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what each field is")]
pub enum Error {
    /// The operating system refused.
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: Arc<io::Error> },

    /// One of the store's own files fails a check. Nothing damaged was returned as data.
    #[error("{} is damaged: {detail}", path.display())]
    Damaged { path: PathBuf, detail: String },

    /// One of OpenClaw's files cannot be understood.
    #[error("cannot read {}: {detail}", path.display())]
    Unreadable { path: PathBuf, detail: String },

    /// The store was written by a later release.
    #[error("{} has format version {found}, and this clawstore reads up to {supported}", path.display())]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },

    /// Another process held a lock for too long. Nothing was changed; try again.
    #[error("{} is in use by another process (waited {waited:.1?})", path.display())]
    Busy { path: PathBuf, waited: Duration },

    /// Another process changed a file while it was being read, and did so again on each of several
    /// tries. Nothing was changed; try again.
    #[error("{} changed while it was being read", path.display())]
    SourceChanged { path: PathBuf },

    /// A sync failed, so what reached the disk is unknown. Open the store again to go on.
    #[error("writes to {} were stopped, because the disk failed to save an earlier one", path.display())]
    WritesStopped { path: PathBuf },

    /// A key, row or record is past its limit.
    #[error("{what} is larger than the limit of {limit_bytes} bytes")]
    TooLarge { what: &'static str, limit_bytes: usize },

    /// A setting in OpenClaw's configuration has a value that cannot be used.
    #[error("bad setting {setting}: {detail}")]
    Setting { setting: String, detail: String },

    /// A setting in OpenClaw's configuration is written with `${name}`, which has no value.
    #[error("{setting} needs the environment variable {name}, which is not set")]
    UnsetVariable { setting: String, name: String },

    /// A Gateway could not be reached, or the connection failed before its answer came.
    #[error("no answer from the Gateway at {url}: {detail}")]
    Connection { url: String, detail: String },

    /// A Gateway answered with an error. `code` is the most exact one that it gave.
    #[error("the Gateway at {url} refused: {message}")]
    Rejected { url: String, code: String, message: String },

    /// OpenClaw's import failed, or did not leave in the database what it was given.
    #[error("OpenClaw's import failed: {detail}")]
    ImportFailed { detail: String },

    /// One of OpenClaw's own commands failed.
    #[error("`openclaw {command}` failed: {detail}")]
    ProgramFailed { command: &'static str, detail: String },

    /// Nothing could be set up to run the watcher, or what was set up does not run it.
    #[error("the watcher could not be set to run in the background: {detail}")]
    NoWatcher { detail: String },

    /// A model wrote no usable summary. Nothing was changed.
    #[error("{model} gave no summary: {detail}")]
    NoSummary { model: String, detail: String },

    /// Something that the caller gave makes no sense.
    #[error("{detail}")]
    Invalid { input: Input, detail: String },

    /// A name fits several sessions equally well.
    #[error("{given} could mean {}", candidates.join(" or "))]
    Ambiguous { given: String, candidates: Vec<String> },

    /// The named session, agent or file does not exist.
    #[error(transparent)]
    NotFound(#[from] Missing),

    /// The change would be unsafe, so nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// The kind of thing that is [invalid](Error::Invalid).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// An event for `ingest`, or one of its members.
    Event,
    /// A session key, or an id that would be part of one.
    Key,
    /// A row, or a record of a log.
    Json,
    /// A search pattern.
    Pattern,
    /// A Gateway's URL.
    Url,
    /// A frame of the Gateway protocol.
    Frame,
    /// Any other argument.
    Argument,
}

impl Error {
    pub(crate) fn damaged(path: &Path, detail: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.to_string() }
    }

    pub(crate) fn unreadable(path: &Path, detail: impl ToString) -> Self {
        Self::Unreadable { path: path.to_owned(), detail: detail.to_string() }
    }

    pub(crate) fn setting(setting: impl Into<String>, detail: impl ToString) -> Self {
        Self::Setting { setting: setting.into(), detail: detail.to_string() }
    }

    pub(crate) fn invalid(input: Input, detail: impl Into<String>) -> Self {
        Self::Invalid { input, detail: detail.into() }
    }

    /// The message, followed by its cause if it has one.
    pub fn with_causes(&self) -> String {
        match self {
            Self::Io { source, .. } => format!("{self}: {source}"),
            _ => self.to_string(),
        }
    }

    /// The operating system's reason, if this is an [`Error::Io`].
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

/// Adds the path, which `io::Error` lacks.
pub(crate) trait IoContext<T> {
    /// `action` completes "cannot ... PATH".
    fn at(self, action: &'static str, path: &Path) -> Result<T>;

    /// Like `at`, for a file that may be absent.
    fn if_present(self, action: &'static str, path: &Path) -> Result<Option<T>>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), source: Arc::new(cause) })
    }

    fn if_present(self, action: &'static str, path: &Path) -> Result<Option<T>> {
        match self {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).at(action, path),
        }
    }
}

/// Turns damage into `None`. Any other error could pass, and must not be taken for lost data.
pub(crate) fn if_sound<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}
