//! Stops OpenClaw's Gateway for a change that cannot be made beside it, and starts it again.

use std::time::{Duration, Instant};

use super::Target;
use super::removal::venue::{self, Presence};
use crate::openclaw::Program;
use crate::session::Severity;
use crate::{Error, Result};

/// How long a Gateway may take to start or stop once OpenClaw's command has returned.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);

/// A Gateway that has been stopped. Dropping this runs `openclaw gateway start`, so the Gateway
/// comes back after an error or a panic too. If it does not, the target's findings get an error.
#[must_use = "the Gateway starts again when this is dropped"]
pub struct StoppedGateway<'t> {
    target: &'t Target,
    program: Program<'t>,
}

impl<'t> StoppedGateway<'t> {
    /// Runs `openclaw gateway stop`, and waits until OpenClaw has let go of the sessions.
    ///
    /// `None` if OpenClaw is using none of `targets`: a Gateway that was not running is not
    /// started.
    pub fn stop(targets: impl IntoIterator<Item = &'t Target>) -> Result<Option<Self>> {
        for target in targets {
            let install = target.mirror.as_ref().and_then(|mirror| mirror.install.as_ref());
            let Some(install) = install.filter(|_| is_in_use(target)) else { continue };
            let program = Program::find(target.reach.program.as_deref(), install)?;
            // A stop that reports a failure may still have ended the Gateway.
            let stopped = Self { target, program };
            stopped.program.stop_gateway()?;
            if !comes_true(|| !is_in_use(target)) {
                let detail = "the Gateway is still running".to_owned();
                return Err(Error::ProgramFailed { command: "gateway stop", detail });
            }
            return Ok(Some(stopped));
        }
        Ok(None)
    }

    fn start(&self) -> Result<()> {
        // Close the store first, because the Gateway's plug-in opens it as it starts.
        self.target.release();
        let started = self.program.start_gateway();
        if is_in_use(self.target) {
            return Ok(());
        }
        started?;
        // The command also succeeds when there is no service to start.
        if comes_true(|| is_in_use(self.target)) {
            return Ok(());
        }
        let detail = "no Gateway has come up; it may not be installed as a service".to_owned();
        Err(Error::ProgramFailed { command: "gateway start", detail })
    }
}

impl Drop for StoppedGateway<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.start() {
            let message = format!(
                "{}; the Gateway is still stopped, so start it as you usually do",
                error.with_causes()
            );
            let state_dir = self.target.settings.state_dir();
            self.target.findings.add(Severity::Error, "gateway_not_started", state_dir, message);
        }
    }
}

/// A Gateway that answers and refuses us, as for a wrong token, is running too.
fn is_in_use(target: &Target) -> bool {
    match venue::look_for_openclaw(target) {
        Ok(presence) => !matches!(presence, Presence::Absent),
        Err(error) => matches!(
            error,
            Error::Rejected { .. }
                | Error::Connection { .. }
                | Error::Setting { .. }
                | Error::UnsetVariable { .. }
                | Error::Refused(_)
        ),
    }
}

fn comes_true(condition: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(PAUSE);
    }
    true
}
