//! Whether an OpenClaw process is using an install, as far as its lock files tell.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Install, Location};
use crate::platform;
use crate::session::{Digest, Json};

const MAX_LOCK_BYTES: u64 = 64 << 10;

/// A live OpenClaw process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    /// Its process id.
    pub pid: u32,
    /// The port that it listens on, if it is a Gateway.
    pub port: Option<u16>,
    /// The file that shows it.
    pub lock: PathBuf,
}

impl Install {
    /// The Gateway, or another process that holds its lock.
    ///
    /// `None` is evidence and not proof: up to 2026.7 the lock lies in the Gateway's own temporary
    /// directory, which need not be ours.
    pub fn running_process(&self) -> Option<Process> {
        let [a, b, c, d, ..] = Digest::of(self.config().path().as_os_str().as_encoded_bytes()).0;
        let by_config = format!("gateway.{:08x}.lock", u32::from_be_bytes([a, b, c, d]));
        let temp_dirs =
            [self.env().path("TMPDIR"), Some("/tmp".into()), Some(self.state_dir().join("tmp"))];
        let lock_dirs = temp_dirs
            .into_iter()
            .flatten()
            .flat_map(|dir| entries(&dir, |name| name.starts_with("openclaw")));
        let mut locks =
            lock_dirs.flat_map(|dir| [dir.join(&by_config), dir.join("gateway.state.lock")]);
        // A copy of a state directory has the original's lock in it.
        let is_ours = |lock: Json<'_>| {
            lock.text("stateDir").is_none_or(|dir| same_dir(Path::new(&*dir), self.state_dir()))
        };
        locks.find_map(|path| holder(path, is_ours))
    }
}

impl Location {
    /// A process that is in the middle of a turn, and so holds a transcript's lock.
    pub fn process_in_turn(&self) -> Option<Process> {
        entries(&self.folder(), |name| name.ends_with(".jsonl.lock"))
            .into_iter()
            .find_map(|path| holder(path, |_| true))
    }
}

fn same_dir(a: &Path, b: &Path) -> bool {
    // A path that does not exist here may be this directory as a container sees it.
    a.canonicalize().ok().is_none_or(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn entries(dir: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(dir).into_iter().flatten().flatten();
    all.filter(|entry| wanted(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

fn holder(path: PathBuf, applies: impl Fn(Json<'_>) -> bool) -> Option<Process> {
    let mut text = Vec::new();
    platform::open_to_read(&path).ok()?.take(MAX_LOCK_BYTES).read_to_end(&mut text).ok()?;
    let lock = Json::parse(&text).filter(|lock| applies(*lock))?;
    let number = |name| lock.get(name).and_then(Json::as_i64);
    let pid = number("pid")?.try_into().ok()?;
    let port = number("port").and_then(|port| port.try_into().ok());
    platform::may_be_running(pid, number("startTime").or(number("starttime"))).then_some(Process {
        pid,
        port,
        lock: path,
    })
}
