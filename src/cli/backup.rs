//! `clawstore backup`

use std::path::PathBuf;

use clawstore::ops::{Intent, Selection, Target};

use super::args::Selector;
use super::context::Context;
use super::failure::Outcome;
use super::output;
use super::verify::{self, Checked};

/// Copy a store while it is in use, and verify the copy
///
/// DIR becomes a store that opens with --store DIR. With --all-agents it becomes a state
/// directory, with each store in agents/<id>/clawstore.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  clawstore backup ~/backups/monday\n  clawstore sessions --store ~/backups/monday"
)]
pub struct Args {
    /// A new or empty directory
    dir: PathBuf,
    #[command(flatten)]
    selector: Selector,
}

pub fn run(context: &mut Context, args: &Args) -> Outcome {
    let selection = args.selector.configured()?;
    let mut with_store = context.targets(&args.selector.everything()?, Intent::Read)?;
    with_store.retain(|target| target.store_dir().exists());
    let targets = match selection {
        Selection::Configured if !with_store.is_empty() => with_store.clone(),
        Selection::Default => context.targets(&selection, Intent::Read)?,
        _ => context.targets(&args.selector.everything()?, Intent::Read)?,
    };
    let copy = |target: &Target| {
        let path = if args.selector.all_agents {
            args.dir.join("agents").join(target.agent_id()).join("clawstore")
        } else {
            args.dir.clone()
        };
        Ok(Checked {
            agent_id: target.agent_id().to_owned(),
            found: Some(target.backup(&path)?),
            path,
            repair: None,
        })
    };
    let copies: Vec<_> = targets.iter().map(copy).collect::<Outcome<_>>()?;
    if with_store
        .iter()
        .any(|other| targets.iter().all(|target| target.store_dir() != other.store_dir()))
    {
        output::to_stderr("note: other agents have stores too; --all-agents backs up all of them");
    }
    verify::report(context, &copies)
}
