//! `clawstore man`

use std::path::PathBuf;

use clap::CommandFactory;
use clawstore::Error;

use super::args::Cli;
use super::context::Context;
use super::failure::{Failure, Outcome};

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore man | man -l -
  clawstore man ~/.local/share/man/man1")]
pub struct Args {
    /// Where to write clawstore.1, clawstore-sessions.1 and the rest
    dir: Option<PathBuf>,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    let command = Cli::command().disable_help_subcommand(true);
    let Some(dir) = &args.dir else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page).map_err(Failure::Output)?;
        return context.out.line(String::from_utf8_lossy(&page).trim_end());
    };
    let written =
        std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(command, dir));
    Ok(written.map_err(|cause| Error::Io {
        action: "write to",
        path: dir.clone(),
        source: cause.into(),
    })?)
}
