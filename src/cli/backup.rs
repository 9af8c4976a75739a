//! `clawstore backup`

use std::path::{self, Path, PathBuf};

use clawstore::ops::{Intent, Selection, Target, admin};
use clawstore::{Error, Refusal};

use super::args::Selector;
use super::context::Context;
use super::failure::{Failure, Outcome};
use super::verify::{self, Checked};

/// Back the sessions up while they are in use, and verify the backup
///
/// It works before any migration. Given an earlier backup, it writes only what is new.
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
    /// A new or empty directory, or an earlier backup
    dir: PathBuf,
    #[command(flatten)]
    selector: Selector,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    let at_top = match args.selector.for_reading()? {
        Selection::Everything => None,
        one => context.targets(&one, Intent::Read)?.pop(),
    };
    let is_at_top =
        |target: &Target| at_top.as_ref().is_some_and(|top| top.store_dir() == target.store_dir());
    let mut targets = context.targets(&args.selector.everything()?, Intent::Read)?;
    // That one first, while DIR is still empty.
    targets.sort_by_key(|target| !is_at_top(target));

    let place = |target: &Target| match is_at_top(target) {
        true => args.dir.clone(),
        false => place_of_agent(&args.dir, target.agent_id()),
    };
    if has_files(&args.dir) && !targets.iter().any(|target| has_files(&place(target))) {
        return Err(Error::from(Refusal::NotOurBackup { dir: args.dir.clone() }).into());
    }

    let copy = |target: &Target| {
        let (path, agent_id) = (place(target), target.agent_id().to_owned());
        let found = admin::backup(target, &path).map_err(|error| blame(error, target, &path))?;
        target.release();
        Ok(Checked { agent_id, path, found, repair: None })
    };
    // One agent's failure must not leave the others without a backup.
    let outcomes = Vec::from_iter(targets.iter().map(copy));
    let mut copies: Vec<_> = outcomes.into_iter().collect::<Outcome<_>>()?;
    copies.retain(|copy| copy.found.is_some());
    if copies.is_empty() {
        let hint = "`clawstore status` shows where they are looked for";
        return Err(Failure::refused("there are no sessions to back up", hint));
    }
    verify::report(context, &copies)
}

/// The usual advice about damage is for the store, which is of no help if the backup has it.
fn blame(error: Error, target: &Target, backup: &Path) -> Failure {
    let is_in =
        |path: &Path, dir: &Path| path::absolute(dir).is_ok_and(|dir| path.starts_with(dir));
    match &error {
        Error::Damaged { path, .. } if is_in(path, backup) && !is_in(path, target.store_dir()) => {
            Failure::refused(
                error.with_causes(),
                "the damage is in the backup; back up into a new directory",
            )
        }
        _ => error.into(),
    }
}

/// Where the backup in `dir` has an agent that is not at its top.
pub fn place_of_agent(dir: &Path, agent_id: &str) -> PathBuf {
    dir.join("agents").join(agent_id).join("clawstore")
}

/// Each such place that there is.
pub fn places_of_agents(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let agents = dir.join("agents").read_dir().into_iter().flatten().flatten();
    let places = agents.map(|agent| place_of_agent(dir, &agent.file_name().to_string_lossy()));
    places.filter(|place| place.is_dir())
}

fn has_files(dir: &Path) -> bool {
    dir.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
