//! `clawstore backup`

use std::path::PathBuf;

use clawstore::ops::{Intent, Selection, Target};

use super::args::Selector;
use super::context::Context;
use super::failure::{Failure, Outcome};
use super::verify::{self, Checked};

/// Copy the stores while they are in use, and verify the copies
///
/// DIR becomes the default or the chosen agent's store, which opens with --store DIR. Unless one is
/// chosen, the other agents' go to DIR/agents/ID/clawstore. With --all-agents all go there, which
/// makes DIR a state directory.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  clawstore backup ~/backups/monday
  clawstore sessions --store ~/backups/monday")]
pub struct Args {
    /// A new or empty directory
    dir: PathBuf,
    #[command(flatten)]
    selector: Selector,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    if args.dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        let reason = format!("{} is not empty", args.dir.display());
        return Err(Failure::refused(reason, "back up to a new or empty directory"));
    }
    let at_top = match args.selector.for_reading()? {
        Selection::Everything => None,
        one => context.targets(&one, Intent::Read)?.pop(),
    };
    let is_at_top =
        |target: &Target| at_top.as_ref().is_some_and(|top| top.store_dir() == target.store_dir());
    let mut targets = context.targets(&args.selector.everything()?, Intent::Read)?;
    // That one first, while DIR is still empty.
    targets.sort_by_key(|target| !is_at_top(target));

    let copy = |target: &Target| {
        let path = match is_at_top(target) {
            true => args.dir.clone(),
            false => args.dir.join("agents").join(target.agent_id()).join("clawstore"),
        };
        let (agent_id, found) = (target.agent_id().to_owned(), target.backup(&path)?);
        Ok(Checked { agent_id, path, found, repair: None })
    };
    let copies: Vec<_> = targets.iter().map(copy).collect::<Outcome<_>>()?;
    if copies.iter().all(|copy| copy.found.is_none()) {
        return Err(Failure::refused(
            "there is no migrated store to back up",
            "run `clawstore doctor --fix` first, or copy OpenClaw's data with `clawstore export`",
        ));
    }
    verify::report(context, &copies)
}
