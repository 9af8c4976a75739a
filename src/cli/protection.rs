//! The head of `clawstore status`: whether a loss today would cost anything, and what to do if so.

use clawstore::openclaw::Install;
use clawstore::ops::admin::Status;
use clawstore::ops::watch::{self, KnownBackup};
use clawstore::ops::{Owner, protect};
use clawstore::session::clock::{DAY_MS, MINUTE_MS};

use super::failure::Outcome;
use super::format;
use super::output::{Output, Style, safe};

/// A watcher that has not copied a change of this age is stuck.
const STUCK_MS: i64 = MINUTE_MS;
/// Long enough for a nightly backup that runs late.
const STALE_BACKUP_MS: i64 = 2 * DAY_MS;

pub struct Protection {
    pub is_watched: bool,
    awaits_gateway: bool,
    /// Of the agent that is furthest behind. `None` if one has sessions that were never copied.
    pub caught_up_at_ms: Option<i64>,
    pub last_backup: Option<KnownBackup>,
    has_sessions: bool,
    has_loss: bool,
    is_unused: bool,
    is_behind: bool,
    /// The oldest change of OpenClaw's that this command had to copy itself.
    was_behind_since_ms: Option<i64>,
    /// False if only a runtime writes, straight to the stores.
    follows_openclaw: bool,
}

impl Protection {
    pub fn of<'s>(install: &Install, agents: impl Iterator<Item = &'s Status>) -> Outcome<Self> {
        let has_data =
            |agent: &&Status| agent.store_bytes.is_some() || agent.source_bytes.is_some();
        let agents = Vec::from_iter(agents.filter(has_data));
        Ok(Self {
            is_watched: watch::is_watched(install)?,
            awaits_gateway: protect::awaits_gateway(install),
            caught_up_at_ms: agents.iter().map(|agent| agent.caught_up_at_ms).min().flatten(),
            last_backup: watch::known_backups(install)?.into_iter().next(),
            has_loss: agents.iter().any(|agent| agent.has_loss),
            is_unused: agents.iter().any(|agent| agent.is_unused),
            is_behind: agents.iter().any(|agent| agent.is_behind),
            was_behind_since_ms: agents.iter().filter_map(|agent| agent.was_behind_since_ms).min(),
            has_sessions: !agents.is_empty(),
            follows_openclaw: agents.iter().any(|agent| agent.owner != Owner::Store),
        })
    }

    fn lacks_watcher(&self) -> bool {
        self.follows_openclaw && !self.is_watched && !self.awaits_gateway
    }

    /// The most urgent complaint, with the step that ends it.
    pub fn advice(&self, now_ms: i64) -> Option<String> {
        let is_older = |at_ms: i64, limit_ms| now_ms.saturating_sub(at_ms) > limit_ms;
        let advice = match (self.caught_up_at_ms, &self.last_backup) {
            _ if !self.has_sessions => return None,
            _ if self.has_loss => {
                "OpenClaw has lost sessions. Run `clawstore sessions restore --all`."
            }
            _ if self.is_unused => {
                "OpenClaw's sessions are gone, and only clawstore has them now. If you still use OpenClaw, stop its Gateway and run `clawstore doctor --fix --hand-back`."
            }
            (None, _) if self.is_watched => {
                "The first copy is not finished. If it stays so, run `clawstore doctor --fix` to see why."
            }
            (None, _) => "The sessions have no copy. Run `clawstore protect`.",
            _ if self.is_behind => {
                "The newest turns cannot be copied. Run `clawstore doctor --fix` to see why."
            }
            _ if self.lacks_watcher() => {
                "New turns are copied only when you run a command. Run `clawstore protect`."
            }
            _ if self.is_watched
                && self.was_behind_since_ms.is_some_and(|at_ms| is_older(at_ms, STUCK_MS)) =>
            {
                "The watcher had fallen behind. Read its log, and restart it."
            }
            (_, None) => {
                "The only copy is on this disk. Run `clawstore protect --backup DIR`, with DIR on another disk."
            }
            (_, Some(KnownBackup { dir, at_ms, .. })) if is_older(*at_ms, STALE_BACKUP_MS) => {
                let dir = shlex::try_quote(dir).unwrap_or_default();
                return Some(format!("The backup is out of date. Run `clawstore backup {dir}`."));
            }
            _ => return None,
        };
        Some(advice.to_owned())
    }

    pub fn print(&self, out: &mut Output, now_ms: i64) -> Outcome {
        match self.caught_up_at_ms {
            Some(at_ms) => {
                // "Protected" would read as an all-clear.
                let is_at_risk =
                    self.has_loss || self.is_unused || self.is_behind || self.lacks_watcher();
                let title = if is_at_risk { "Copied:" } else { "Protected:" };
                out.line(format!("{title:<10} up to {}", format::age(now_ms, Some(at_ms))))?
            }
            None if self.has_sessions => out.line("Copied:    nothing yet")?,
            None => out.line("Copied:    there are no sessions yet")?,
        }
        out.line(match (self.is_watched, self.awaits_gateway) {
            (true, _) => "Watcher:   running",
            (false, true) => "Watcher:   starts with the Gateway",
            (false, false) => "Watcher:   not running",
        })?;
        match &self.last_backup {
            Some(KnownBackup { dir, at_ms, .. }) => out
                .safe_line(format!("Backup:    {}, in {dir}", format::age(now_ms, Some(*at_ms))))?,
            None => out.line("Backup:    none")?,
        }
        if let Some(advice) = self.advice(now_ms) {
            out.line(out.paint(Style::Bold, &safe(&advice)))?;
        }
        out.line("")
    }
}
