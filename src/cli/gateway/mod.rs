//! `clawstore gateway` and its subcommands.

mod call;
mod run;

use std::time::Duration;

use clawstore::gateway::{Client, Credentials, Endpoint};
use clawstore::openclaw::Secret;
use clawstore::ops::{Target, Venue};

use super::args::{Selector, positive};
use super::context::Context;
use super::failure::{Failure, Outcome};

/// Serve the sessions over OpenClaw's Gateway protocol, or call a Gateway
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore gateway run
  clawstore gateway call health")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Args),
    Call(call::Args),
}

pub fn run(context: &mut Context, args: Args) -> Outcome {
    match args.command {
        Command::Run(args) => run::run(context, &args),
        Command::Call(args) => call::run(context, &args),
    }
}

#[derive(clap::Args, Default)]
pub struct Secrets {
    /// The Gateway's token [default: gateway.auth.token, else OPENCLAW_GATEWAY_TOKEN]
    #[arg(long, allow_hyphen_values = true)]
    token: Option<String>,
    /// Its password, if it has one in place of a token
    #[arg(long, allow_hyphen_values = true)]
    password: Option<String>,
}

impl Secrets {
    pub fn credentials(&self) -> Credentials {
        let secret = |given: &Option<String>| given.as_deref().and_then(Secret::new);
        Credentials { token: secret(&self.token), password: secret(&self.password) }
    }
}

/// How a command reaches a Gateway.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Reaching a Gateway")]
pub struct Reach {
    /// The Gateway to use, as ws://HOST:PORT or wss://HOST:PORT. Needs --token or --password
    #[arg(long)]
    pub url: Option<String>,
    #[command(flatten)]
    pub secrets: Secrets,
    /// How many milliseconds to wait for the answer
    #[arg(long, value_name = "MS", value_parser = |text: &str| positive(text).map(Duration::from_millis))]
    pub timeout: Option<Duration>,
}

impl Reach {
    /// The Gateway that `--url` names, if it is given.
    pub fn named(&self, context: &mut Context, selector: &Selector) -> Outcome<Option<Client>> {
        let Some(url) = &self.url else { return Ok(None) };
        if selector.store.is_some() {
            return Err(Failure::Usage("use only one of --url and --store".into()));
        }
        let endpoint = Endpoint::at(&*context.install()?, url, self.secrets.credentials())?;
        Ok(Some(Client::connect(&endpoint, self.timeout)?))
    }

    /// OpenClaw's Gateway, if a change to `target` has to go through it.
    pub fn owning(&self, target: &Target, selector: &Selector) -> Outcome<Option<Client>> {
        match Client::owning(target, self.secrets.credentials(), self.timeout)? {
            Some(client) if selector.store.is_some() => {
                Err(in_use(&client, "leave out --store, so that the change goes through it"))
            }
            client => Ok(client),
        }
    }
}

/// For a change that no Gateway can make. Its lock file may be out of sight, so its port is tried.
pub fn refuse_files_in_use(target: &Target) -> Outcome {
    if !matches!(target.venue(), Ok(Venue::Files)) {
        return Ok(());
    }
    let gateway = Client::owning(target, Credentials::default(), None)?;
    gateway.map_or(Ok(()), |gateway| Err(in_use(&gateway, "stop it first; nothing was changed")))
}

fn in_use(client: &Client, way_forward: &str) -> Failure {
    let reason = format!("OpenClaw's Gateway at {} is using these sessions", client.url());
    Failure::refused(reason, way_forward)
}
