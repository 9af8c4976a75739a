//! `--restart`, for the commands that cannot work beside a running Gateway.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clawstore::ops::{StoppedGateway, Target};
use clawstore::{Error, Refusal};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Restart {
    /// If the Gateway is running, stop it for this and start it again afterwards
    #[arg(long)]
    restart: bool,
}

impl Restart {
    /// With `--restart`, keeps the Gateway stopped for as long as the result lives. Ask the
    /// person first, and leave this out of a dry run.
    pub fn stop<'t>(
        &self,
        targets: impl IntoIterator<Item = &'t Target>,
    ) -> Outcome<Option<StoppedGateway<'t>>> {
        if !self.restart {
            return Ok(None);
        }
        // Ending at the first signal would leave the Gateway stopped. A second one ends us at once.
        let was_signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&was_signalled))
                .and_then(|_| flag::register(signal, Arc::clone(&was_signalled)))
                .map_err(Failure::Output)?;
        }
        Ok(StoppedGateway::stop(targets)?)
    }
}

/// Has `failure` advise `--restart` if that would help. Only for a command that has the option.
pub fn advise(failure: Failure) -> Failure {
    match failure {
        Failure::Library(error @ Error::Refused(Refusal::OpenClawRunning { .. })) => {
            Failure::refused(
                error.to_string(),
                "add --restart, which stops the Gateway for a moment; no chat was changed",
            )
        }
        other => other,
    }
}
