//! One piece of the watcher's work, and the report on it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::known_backups;
use crate::error::IoContext;
use crate::mirror::{Coverage, Relation, RoleEvent, retrying};
use crate::openclaw::Install;
use crate::ops::admin::{self, AgentBackup, Check};
use crate::ops::{Intent, Selection, Target, view};
use crate::session::{Finding, Findings, Severity};
use crate::store::{Options, Store};
use crate::{Error, Input, Result, derived};

/// How long a catch-up waits for another command, before the watcher tries again.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// A report has to fit in a pipe, which nobody reads until its worker has ended.
const MAX_PROBLEMS: usize = 12;
const MAX_PROBLEMS_PER_CODE: usize = 3;
const MAX_MESSAGE_BYTES: usize = 1000;

/// One piece of work. An agent is identified by the directory of its store.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Job {
    CatchUp {
        store_dir: OsString,
        reads_every_row: bool,
    },
    /// Brings the word index and the totals up to date.
    Index {
        store_dir: OsString,
    },
    BackUp {
        dir: OsString,
        reads_it_back: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    pub outcome: Outcome,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Done,
    /// Another command or OpenClaw was at work, or there is nothing to back up yet.
    NotNow,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Problem {
    pub is_error: bool,
    pub message: String,
}

impl Report {
    pub fn new(outcome: Result<Outcome>, findings: Vec<Finding>) -> Self {
        let mut report = match outcome {
            Ok(outcome) => Self { outcome, problems: Vec::new() },
            Err(Error::Busy { .. } | Error::SourceChanged { .. }) => {
                Self { outcome: Outcome::NotNow, problems: Vec::new() }
            }
            Err(error) => Self::failure(&with_next_step(&error)),
        };
        let mut counts = HashMap::new();
        for Finding { severity, path, message, code, .. } in findings {
            let count = counts.entry(code).or_insert(0);
            *count += 1;
            if severity > Severity::Info && *count <= MAX_PROBLEMS_PER_CODE {
                let message = format!("{}: {message} [{code}]", path.display());
                report.problems.push(Problem::new(severity == Severity::Error, &message));
            }
        }
        report.problems.truncate(MAX_PROBLEMS);
        report
    }

    pub fn failure(message: &str) -> Self {
        Self { outcome: Outcome::Failed, problems: vec![Problem::new(true, message)] }
    }
}

fn with_next_step(error: &Error) -> String {
    let next_step = match error {
        _ if error.is_disk_full() => "free some space, and the watcher goes on",
        Error::Damaged { .. } => "run `clawstore verify`",
        Error::Refused(crate::Refusal::OnlyInBackup { .. }) => {
            "bring them back with `clawstore sessions restore --all --from DIR`, where DIR is the backup"
        }
        Error::Refused(crate::Refusal::NotOurBackup { .. }) => {
            "give --backup a new or empty directory"
        }
        _ => "trying again",
    };
    format!("{}; {next_step}", error.with_causes())
}

impl Problem {
    fn new(is_error: bool, message: &str) -> Self {
        let start = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        // A key or a file name can hold a line break, which would forge a line of the log.
        Self { is_error, message: start.replace(char::is_control, " ") }
    }
}

/// The other side of [`Watcher::with_workers`](super::Watcher::with_workers): does the job that
/// `input` describes, and writes the report on it to `output`.
pub fn work(
    install: &Install,
    options: &Options,
    input: impl Read,
    output: impl Write,
) -> Result<()> {
    let job: Job = serde_json::from_reader(input).map_err(|cause| {
        Error::invalid(Input::Json, format!("this is no watcher's job: {cause}"))
    })?;
    let report = job.run(install, options);
    serde_json::to_writer(output, &report)
        .map_err(std::io::Error::from)
        .at("write", Path::new("the report"))
}

impl Job {
    pub fn run(&self, install: &Install, options: &Options) -> Report {
        let findings = Findings::default();
        let outcome = self.try_run(&Arc::new(install.clone()), options, &findings);
        Report::new(outcome, findings.take())
    }

    fn try_run(
        &self,
        install: &Arc<Install>,
        options: &Options,
        findings: &Findings,
    ) -> Result<Outcome> {
        let mut options = options.clone();
        if !matches!(self, Self::BackUp { .. }) {
            options.lock_timeout = options.lock_timeout.min(LOCK_TIMEOUT);
        }
        let select =
            |selection| Target::select(install, selection, Intent::Read, &options, findings);
        let targets = select(&Selection::Everything)?;
        let default = select(&Selection::Default).unwrap_or_default().pop();
        // Drop the findings about the configuration, which the watcher reports itself.
        findings.take();
        let with_store = |dir: &OsString| targets.iter().find(|target| target.store_dir() == dir);
        match self {
            Self::CatchUp { store_dir, reads_every_row } => {
                let coverage =
                    if *reads_every_row { Coverage::Everything } else { Coverage::Moved };
                if let Some(target) = with_store(store_dir) {
                    retrying(|| catch_up(target, coverage))?;
                }
            }
            Self::Index { store_dir } => {
                if let Some(target) = with_store(store_dir)
                    && let Some(store) = target.store()?
                {
                    derived::update_if_free(&store)?;
                }
            }
            Self::BackUp { dir, reads_it_back } => {
                refuse_if_vanished(install, dir.as_ref())?;
                let check = if *reads_it_back { Check::Everything } else { Check::OnlyNew };
                return outcome_of(admin::back_up_all(
                    &targets,
                    default.as_ref(),
                    dir.as_ref(),
                    check,
                )?);
            }
        }
        Ok(Outcome::Done)
    }
}

/// Catches up, and fails unless the store on the disk is then up to date. An ordinary read would
/// fall back to catching up in memory.
fn catch_up(target: &Target, coverage: Coverage<'_>) -> Result<()> {
    let Some(mirror) = &target.mirror else { return Ok(()) };
    if let Some(store) = target.store()?
        && Relation::of(&store.snapshot()?)?.role.is_migrated()
    {
        note_watched(&store)?;
        view::clear_staged_import(mirror, &store)?;
        mirror.catch_up(&store, coverage)?;
        return mirror.report_loss(&store.snapshot()?, 0);
    }
    let copy = target.migrate(&|_| {})?;
    if copy.migrated {
        tracing::info!("copied the {} session(s) of agent {}", copy.rows, target.agent_id());
        note_watched(&*target.create_store()?)?;
    }
    Ok(())
}

/// After this, files of OpenClaw's that vanish count as a loss, and not as its retirement.
fn note_watched(store: &Store) -> Result<()> {
    let role = Relation::of(&store.snapshot()?)?.role;
    if role.after(RoleEvent::Watched) == role {
        return Ok(());
    }
    Relation::record(&store.lock_maintenance()?, RoleEvent::Watched)
}

/// Fails if an earlier backup's directory is now empty. Its disk may be unmounted, and a new backup
/// would then be written under the mount point, on the wrong disk.
fn refuse_if_vanished(install: &Install, dir: &Path) -> Result<()> {
    let was_there = known_backups(install)?.iter().any(|known| known.dir == dir.to_string_lossy());
    if was_there && !admin::backup::has_files(dir) {
        let detail =
            "the backup is gone: mount its disk, or start a new one with `clawstore backup DIR`";
        return Err(Error::unreadable(dir, detail));
    }
    Ok(())
}

fn outcome_of(backups: Vec<AgentBackup>) -> Result<Outcome> {
    let mut overall = Outcome::NotNow;
    for AgentBackup { dir, outcome, .. } in backups {
        let Some(found) = outcome? else { continue };
        if let Some(problem) = found.problems.first() {
            return Err(Error::damaged(&dir, &problem.message));
        }
        overall = Outcome::Done;
    }
    Ok(overall)
}
