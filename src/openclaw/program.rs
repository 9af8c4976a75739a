//! Runs the `openclaw` program on one install.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::Install;
use super::release::Release;
use crate::error::IoContext;
use crate::{Error, Refusal, Result, platform};

const MAX_QUOTED_CHARS: usize = 400;

/// The `openclaw` program, and the install that it is to work on.
pub(crate) struct Program<'a> {
    path: PathBuf,
    install: &'a Install,
}

impl<'a> Program<'a> {
    /// Uses the program that is `given`, or else the `openclaw` on `PATH`.
    pub fn find(given: Option<&Path>, install: &'a Install) -> Result<Self> {
        let wanted = given.unwrap_or(Path::new("openclaw"));
        let missing = |_| Refusal::NoOpenClawProgram { program: wanted.to_owned() };
        Ok(Self { path: which::which(wanted).map_err(missing)?, install })
    }

    /// A command that finds this install, and runs as its owner.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command
            .env("OPENCLAW_STATE_DIR", self.install.state_dir())
            .env("OPENCLAW_CONFIG_PATH", self.install.config().path())
            .stdin(Stdio::null());
        platform::run_as_owner_of(self.install.state_dir(), &mut command);
        command
    }

    /// Runs `openclaw <words> <args>`, and returns what it prints.
    pub fn run(&self, words: &'static str, args: &[&str]) -> Result<String> {
        let output = self.output(words, args)?;
        succeeded(words, &output).map(|()| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn release(&self) -> Result<Release> {
        let unknown =
            || Error::ProgramFailed { command: "--version", detail: "it named no release".into() };
        Release::named_in(&self.run("--version", &[])?).ok_or_else(unknown)
    }

    /// Asks the Gateway's service to stop. Its process can outlive this call by a moment.
    pub fn stop_gateway(&self) -> Result<()> {
        let mut output = self.output("gateway stop", &[])?;
        // Without a terminal, later releases want this flag, which earlier ones do not have.
        if !output.status.success() && all_said(&output).contains("--force") {
            output = self.output("gateway stop", &["--force"])?;
        }
        succeeded("gateway stop", &output)
    }

    pub fn start_gateway(&self) -> Result<()> {
        self.run("gateway start", &[]).map(drop)
    }

    fn output(&self, words: &str, args: &[&str]) -> Result<Output> {
        let mut command = self.command();
        // OpenClaw chooses the service by the profile, and not by the state directory.
        let folder = self.install.state_dir().file_name().and_then(|name| name.to_str());
        if let Some(profile) = folder.and_then(|name| name.strip_prefix(".openclaw-")) {
            command.env("OPENCLAW_PROFILE", profile);
        }
        command.args(words.split(' ')).args(args).output().at("run", &self.path)
    }
}

fn all_said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], b"\n", &output.stderr[..]].concat()).into_owned()
}

fn succeeded(command: &'static str, output: &Output) -> Result<()> {
    if output.status.success() {
        return Ok(());
    }
    let said = all_said(output);
    // OpenClaw follows the line with its reason by lines of general advice.
    let labelled = said.lines().find_map(|line| Some(line.split_once("Reason: ")?.1));
    let line = labelled.or(said.trim().lines().next_back()).unwrap_or("no reason");
    let reason = String::from_iter(line.chars().take(MAX_QUOTED_CHARS));
    Err(Error::ProgramFailed { command, detail: format!("{reason} ({})", output.status) })
}
